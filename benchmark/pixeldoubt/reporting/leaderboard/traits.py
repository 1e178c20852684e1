"""What decides whether two records are seeds of one method, and what tells namesakes apart."""

import json
from collections.abc import Sequence
from typing import Any

from pixeldoubt.evaluation.record import Member, Record, Training
from pixeldoubt.runs.recipe import with_defaults

Traits = dict[str, Any]
"""All that makes a method what it is, but for its name and its seed. Labels show these keys."""

_DECLARED_FACTS = (
    "source",
    "trained_on",
    "classes",
    "preprocessing",
    "fitted_on",
    "family",
    "epistemic_given",
    "pretrained",
    "parameters",
)
"""What tells apart two methods from outside. What was fitted differs between the seeds of one."""


def traits_of(record: Record) -> Traits:
    """Return the traits of a record's method, which are the same for each of its seeds."""
    traits: Traits = {"T": record.samples}
    if record.scores:
        traits["scores"] = sorted(record.scores)
    if novelty := record.method.get("novelty"):
        traits["novelty"] = novelty
    if calibration := record.method.get("calibrated_on"):
        traits["calibrated on"] = f"{calibration['split']} {calibration['fingerprint']}"
    if classes := record.method.get("classes"):
        traits["classes"] = classes
    if record.training:
        return traits | _traits_of_run(record, record.training)
    return traits | {key: value for key, value in record.method.items() if key in _DECLARED_FACTS}


def _traits_of_run(record: Record, training: Training) -> Traits:
    """Return a run's recipe, its training data, and any members or teacher."""
    recipe_keys = with_defaults({}).keys() - {"seed", "eval.samples"}
    traits = {key: record.settings[key] for key in sorted(recipe_keys)}
    traits["training copy"] = training["copy"]
    # The members of an ensemble draw fractions of the data that overlap by chance.
    if "members" not in record.method:
        traits["training images"] = training["images"]
    if members := record.method.get("members"):
        member_traits = [_traits_of_member(member) for member in members]
        traits["members"] = sorted(member_traits, key=json.dumps)
        traits["weight samples"] = record.method["weight_samples"]

    started_from = training["started_from"] or {}
    if teacher := started_from.get("teacher"):
        traits |= _traits_of_teacher(teacher)

    # Each seed draws a fraction of its own, with another fingerprint.
    is_whole = record.settings["data.fraction"] == 1
    traits["training data"] = training["fingerprint"] if is_whole else "a fraction"
    return traits


def _traits_of_member(member: Member) -> Traits:
    step = member["kept_step"] if member["is_snapshot"] else False
    return member["settings"] | {"step": step}


def _traits_of_teacher(teacher: dict[str, Any]) -> Traits:
    """Return a teacher's number of passes, and the settings that are not at their defaults."""
    defaults = with_defaults({})
    traits = {"teacher's passes": teacher["samples"]}
    for key, value in teacher["settings"].items():
        if key in defaults and value != defaults[key]:
            traits[f"teacher's {key}"] = value
    return traits


def label_for(name: str, traits: Traits, keys: Sequence[str]) -> str:
    """Return a method's name, with the traits that tell it from others, such as "mine (T=5)".

    Args:
        name: The name that the methods share.
        traits: The traits of the method to label.
        keys: The `distinguishing_keys` of all the methods of that name.
    """
    differences = []
    for key in keys:
        value = traits.get(key)
        shown = value if isinstance(value, str) else json.dumps(value)
        differences.append(f"{key}={shown}")
    return f"{name} ({', '.join(differences)})" if differences else name


def distinguishing_keys(methods: Sequence[Traits]) -> list[str]:
    """Return a few keys whose values tell the methods apart, chosen greedily.

    Names and numbers of steps are tried first, since they say most to a reader.
    """
    all_keys = dict.fromkeys(key for traits in methods for key in traits)
    chosen: list[str] = []
    for key in sorted(all_keys, key=lambda key: not key.endswith((".name", ".steps"))):
        if _count_distinct(methods, [*chosen, key]) > _count_distinct(methods, chosen):
            chosen.append(key)
    return chosen


def _count_distinct(methods: Sequence[Traits], keys: Sequence[str]) -> int:
    """Return how many kinds of method there are, judged by these keys alone."""
    kinds = set()
    for traits in methods:
        kinds.add(json.dumps([traits.get(key) for key in keys], sort_keys=True))
    return len(kinds)
