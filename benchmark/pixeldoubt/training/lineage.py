"""What a run inherits from the earlier run whose weights it starts with."""

from dataclasses import dataclass, field
from typing import Any, Self

from pixeldoubt.runs import Recipe, Run


@dataclass(frozen=True)
class Lineage:
    """What the first weights of a run have already seen and learnt.

    Each checkpoint stores these fields, since the earlier run may be deleted before this one ends.
    """

    seen: dict[str, list[str]] = field(default_factory=dict)
    """Hashes of the images that the earlier run used, under `training` and `validation`."""
    classes: list[str] = field(default_factory=list)
    """The names of the classes that the earlier run learnt."""
    notes: list[str] = field(default_factory=list)
    """Notes for the record."""
    complete: bool = True
    """False if the earlier run is a reason not to rank this one."""

    @classmethod
    def from_teacher(cls, teacher: Run) -> Self:
        """Return a student's lineage, which includes its teacher's notes and warnings."""
        warnings = [f"Its teacher was warned: {warning['message']}" for warning in teacher.warnings]
        return cls(
            seen=_seen_images(teacher),
            classes=_learnt_classes(teacher),
            notes=[*teacher.training["notes"], *warnings],
            complete=teacher.training["complete"],
        )

    @classmethod
    def from_start(cls, source: Run, recipe: Recipe) -> Self:
        """Return the lineage of a recipe whose `train.start_from` is `source`."""
        classes = _learnt_classes(source)
        leaked_classes = [name for name in recipe.data.held_out if name in classes]
        notes = []
        if leaked_classes:
            names = " and ".join(leaked_classes)
            notes.append(f"It holds out {names}, which the run that it started from learnt.")
        return cls(_seen_images(source), classes, notes, complete=not leaked_classes)


def origin_of(run: Run) -> dict[str, Any]:
    """Return what a record must say of the run that gave the first weights."""
    return {
        "run": run.id,
        "recipe": run.recipe.name,
        "dataset": run.training["dataset"],
        "images": run.training["images"],
        "fingerprint": run.training["fingerprint"],
        "kept_step": run.training["kept_step"],
        "pretrained": run.pretrained,
        "started_from": run.training["started_from"],
    }


def _seen_images(run: Run) -> dict[str, list[str]]:
    return {use: sorted(hashes) for use, hashes in run.seen.items()}


def _learnt_classes(run: Run) -> list[str]:
    """Return the classes that a run was trained on, and those that it inherited in its turn."""
    trained_on = set(run.recipe.spec.classes) - set(run.recipe.data.held_out)
    return sorted(trained_on.union(run.training.get("inherited_classes", ())))
