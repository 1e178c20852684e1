"""What a record says of a run."""

from collections.abc import Mapping
from typing import Any

from pixeldoubt.methods.interface import SINGLE_PASS, Description, MethodInfo
from pixeldoubt.runs.run import Run


def describe_run(
    run: Run, info: MethodInfo, sample_count: int, shift: Mapping[str, Any]
) -> Description:
    """Return the description of a run that is sampled as `info` says, under a shift."""
    recipe = run.recipe
    was_taught_on_corruptions = bool(recipe.distill.teacher and recipe.distill.altered)
    has_met_the_shift = was_taught_on_corruptions and "corruption" in shift
    notes = _notes(run, info.variant.sampler, sample_count)
    if has_met_the_shift:
        notes.insert(0, "A student has met this kind of corruption; its teacher has not.")
    return Description(
        recipe=recipe.name,
        seed=recipe.seed,
        method=_summary(run, info),
        notes=notes,
        complete=run.training["complete"] and not has_met_the_shift,
        warnings=run.warnings,
        settings=recipe.essentials(),
        training={key: value for key, value in run.training.items() if key != "ids"},
    )


def _summary(run: Run, info: MethodInfo) -> dict[str, Any]:
    """Return the record's `method`."""
    recipe = run.recipe
    summary: dict[str, Any] = {
        "likelihood": {"name": recipe.likelihood.name, **recipe.likelihood.settings()},
        "weight_samples": _source_of_samples(run, info.variant.sampler),
    }
    if recipe.model.module:
        summary["module"] = recipe.model.module
    else:
        summary["encoder"] = recipe.model.encoder
        summary["decoder"] = recipe.model.decoder

    parameters = [parameter for model in run.models for parameter in model.parameters()]
    summary["pretrained"] = run.pretrained
    summary["parameters"] = sum(parameter.numel() for parameter in parameters)
    summary["trained_parameters"] = sum(x.numel() for x in parameters if x.requires_grad)

    summary["variant"] = info.variant.words
    if run.training.get("is_snapshot"):
        summary["variant"].insert(0, f"snapshot of step {run.training['kept_step']}")
    if run.members:
        summary["members"] = [_member_summary(run, member) for member in run.members]
    if info.novelty:
        summary["novelty"] = info.novelty
    return summary


def _source_of_samples(run: Run, sampler: str | None) -> str | None:
    sources = []
    if run.members:
        sources.append("ensemble")
    if sampler is None and run.uses_dropout:
        sources.append("mc_dropout")
    elif sampler is not None and sampler != SINGLE_PASS:
        sources.append(sampler)
    return " and ".join(sources) or None


def _member_summary(ensemble: Run, member: Run) -> dict[str, Any]:
    """Return a member's entry. Its `settings` are those in which it differs from the first."""
    common = ensemble.recipe.essentials() | {"seed": member.recipe.seed}
    settings = member.recipe.essentials()
    return {
        "run": member.id,
        "seed": member.recipe.seed,
        "kept_step": member.training["kept_step"],
        "is_snapshot": bool(member.training.get("is_snapshot")),
        "settings": {key: value for key, value in settings.items() if value != common.get(key)},
    }


def _notes(run: Run, sampler: str | None, sample_count: int) -> list[str]:
    notes = list(run.training["notes"])
    is_random = sampler != SINGLE_PASS and bool(run.uses_dropout or sampler)
    if sample_count == 1 and is_random:
        draw = f"draw of {sampler}" if sampler else "dropout mask"
        notes.append(f"One sample is one random {draw}, and has no epistemic uncertainty.")
    origin = run.training["started_from"]
    if origin and run.recipe.distill.teacher:
        teacher = origin["teacher"]
        notes.append(
            f"Its teacher takes {teacher['samples']} passes. The {teacher['seconds']:.0f} s that "
            "trained the teacher are not in this run's cost."
        )
    elif origin:
        notes.append(
            f"Training started from the weights of {origin['recipe']}, after its "
            f"{origin['kept_step']} steps on {origin['dataset']}."
        )
    return notes
