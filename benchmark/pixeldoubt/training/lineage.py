"""What a run takes over from the one whose weights it starts with."""

from dataclasses import dataclass, field
from typing import Any, Self

from pixeldoubt.runs import Recipe, Run


@dataclass(frozen=True)
class Lineage:
    """It is kept in each checkpoint, since the other run may be gone before this one ends."""

    seen: dict[str, list[str]] = field(default_factory=dict)
    """Hashes of the images that those weights have met, by their use."""
    classes: list[str] = field(default_factory=list)
    """Those that they have learnt."""
    notes: list[str] = field(default_factory=list)
    complete: bool = True

    @classmethod
    def of_teacher(cls, run: Run) -> Self:
        warnings = [f"Its teacher was warned: {warning['message']}" for warning in run.warnings]
        notes = [*run.training["notes"], *warnings]
        return cls(_seen(run), _classes(run), notes, run.training["complete"])

    @classmethod
    def of_start(cls, run: Run, recipe: Recipe) -> Self:
        learnt = [name for name in recipe.data.held_out if name in _classes(run)]
        note = f"It holds out {' and '.join(learnt)}, which the run that it started from learnt."
        return cls(_seen(run), _classes(run), [note] if learnt else [], complete=not learnt)


def origin_of(run: Run) -> dict[str, Any]:
    """What the record must say of that run."""
    facts = {key: run.training[key] for key in ("dataset", "images", "fingerprint", "kept_step")}
    return {
        "run": run.id,
        "recipe": run.recipe.name,
        **facts,
        "pretrained": run.pretrained,
        "started_from": run.training["started_from"],
    }


def _seen(run: Run) -> dict[str, list[str]]:
    return {use: sorted(images) for use, images in run.seen.items()}


def _classes(run: Run) -> list[str]:
    own = set(run.recipe.spec.classes) - set(run.recipe.data.held_out)
    return sorted(own.union(run.training.get("inherited_classes", ())))
