"""The commands that make a record again."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pixeldoubt.data.description.spec_files import dataset_names
from pixeldoubt.errors import UserError, command_line
from pixeldoubt.evaluation.record import Record, Shift
from pixeldoubt.methods.class_matching import matched_classes, shipped_mapping
from pixeldoubt.reporting.origins.settings import (
    Settings,
    as_typed,
    base_recipe_of,
    changed_settings,
    shipped_recipe,
    shipped_settings,
)
from pixeldoubt.runs import RunFolder
from pixeldoubt.runs.recipe import with_defaults

_FALLBACK_RECIPE = "scenes/tiny"
"""Where the command for a recipe that is not shipped starts. Its flags state all that differs."""
_NOVELTY = "eval.novelty"
_NOT_INHERITED = (
    "train.steps",
    "train.learning_rate",
    "train.schedule",
    "train.frozen_norm",
    "train.keep",
    "train.snapshots",
    "train.swag",
)
"""The settings that `distill` gives a default of its own, whatever the teacher has."""
_MAY_FORBID_CACHING = "augmentation.", "model.encoder", "model.module"
"""Prefixes of settings whose change can rule out the cached features of the base recipe."""


def commands_of(record: Record, suffix: str = "") -> list[str]:
    """Return the commands that make the record again with today's shipped recipes.

    Words in capitals stand for folders and files, which a record does not know.

    Args:
        suffix: Added to the folders of one seed, so that several seeds' commands can all be run.
    """
    if not record.training:
        return [_outside_method_command(record, suffix)]

    run = f"RUN{suffix}"
    commands = _training_commands(record, out=run)
    weights = _weights_path(run, record.training)
    calibrated_on = record.method.get("calibrated_on")
    if calibrated_on:
        flags = ["--split", calibrated_on["split"], *_sampling_flags(record)]
        commands.append(command_line("calibrate", weights, *flags))
    commands.append(command_line("eval", weights, *_scoring_flags(record)))
    return commands


def _outside_method_command(record: Record, suffix: str) -> str:
    """Return the command for a method that was not trained here, or for a folder of predictions."""
    source = record.method.get("source")
    start = ["eval", source] if source else ["score", f"PREDICTIONS{suffix}"]
    identity = _flags({"name": record.recipe, "seed": record.seed, "out": f"DIR{suffix}"})
    return command_line(*start, *_scoring_flags(record), *identity)


def _weights_path(run: str, training: Mapping[str, Any]) -> str:
    """Return the path of the snapshot that was scored, or else the run's own folder."""
    if not training.get("is_snapshot"):
        return run
    return str(RunFolder(Path(run)).snapshot(training["kept_step"] or 0).path)


def _training_commands(record: Record, out: str) -> list[str]:
    """Return the commands that leave the record's run in the folder `out`."""
    assert record.training
    settings = record.settings | {_NOVELTY: record.method.get("novelty")}
    if record.method.get("members"):
        return _ensemble_commands(record, settings, out)
    origin = record.training["started_from"]
    if origin and origin.get("teacher"):
        return _distillation_commands(record, settings, origin, out)
    return [_train_command(record.recipe, settings, record.seed, out)]


def _ensemble_commands(record: Record, settings: Settings, out: str) -> list[str]:
    """Return the commands that train each member and join them. Snapshots share one training."""
    name, _, _ = record.recipe.partition(", ensemble of ")
    commands = []
    runs: dict[str, str] = {}  # the folder of each distinct training
    weights = []
    for member in record.method["members"]:
        training = json.dumps([member["settings"], member["seed"]], sort_keys=True)
        if training not in runs:
            runs[training] = f"{out}_MEMBER{len(runs)}"
            member_settings = {**settings, **member["settings"]}
            commands.append(_train_command(name, member_settings, member["seed"], runs[training]))
        weights.append(_weights_path(runs[training], member))

    has_dropout = "mc_dropout" in str(record.method["weight_samples"])
    flags = [] if has_dropout else ["--no-dropout"]
    commands.append(command_line("ensemble", *weights, *flags, "--out", out))
    return commands


def _distillation_commands(
    record: Record, settings: Settings, origin: Mapping[str, Any], out: str
) -> list[str]:
    """Return the commands that train the teacher, where that is known, and distil the student.

    Args:
        origin: What the record holds on the run that the student started from.
    """
    teacher_settings = with_defaults(origin["teacher"]["settings"])
    commands = []
    if origin["teacher"]["run"] == origin["run"]:
        teacher = f"{out}_TEACHER"
        train_teacher = _train_command(
            origin["recipe"],
            teacher_settings | {_NOVELTY: settings[_NOVELTY]},
            record.seed,
            out=teacher,
            # A student learns the epistemic uncertainty that its teacher has at this many samples.
            extra_flags=["--eval.samples", teacher_settings["eval.samples"]],
        )
        commands.append(train_teacher)
    else:  # A student's record knows only the first member of the ensemble that taught it.
        teacher = f"{out}_TEACHER_ENSEMBLE"

    values = changed_settings(settings, teacher_settings)
    values |= {key: settings[key] for key in _NOT_INHERITED}
    identity = {"name": record.recipe, "seed": record.seed, "out": out}
    commands.append(command_line("distill", teacher, *_flags(values), *_flags(identity)))
    return commands


def _train_command(
    name: str, settings: Settings, seed: int, out: str, extra_flags: Sequence[object] = ()
) -> str:
    """Return a `train` command: a shipped recipe, and a flag for each setting that differs."""
    base = base_recipe_of(name) or _FALLBACK_RECIPE
    changes = changed_settings(settings, shipped_settings(base))
    if "train.start_from" in changes:
        changes["train.start_from"] = "EARLIER_RUN"
    if "train.optimiser" in changes:  # Unless it is given, the decay follows the optimiser.
        changes["train.weight_decay"] = settings["train.weight_decay"]
    if any(key.startswith(_MAY_FORBID_CACHING) for key in changes):
        changes["model.cache_features"] = False
    if settings[_NOVELTY] != shipped_recipe(base).eval.novelty:
        changes[_NOVELTY] = settings[_NOVELTY]
    if name != base:
        changes["name"] = name
    if settings["data.name"] != shipped_settings(base)["data.name"]:
        changes = {"dataset": _dataset_argument(settings["data.name"]), **changes}
    return command_line("train", base, *_flags(changes), *extra_flags, "--seed", seed, "--out", out)


def _scoring_flags(record: Record) -> list[str]:
    """Return the flags of `eval` or `score` that say what is scored, and how."""
    method: Mapping[str, Any] = record.method
    shift = record.shift or Shift()
    protocol, _, alignment = record.protocol.partition("+")
    is_training_dataset = bool(record.training) and record.settings["data.name"] == record.dataset
    plugins = dict.fromkeys(metric["plugin"] for metric in record.own_metrics.values())
    values = {
        "dataset": None if is_training_dataset else _dataset_argument(record.dataset),
        "split": record.split,
        "protocol": protocol,
        "align": alignment,
        "corruption": shift.get("corruption"),
        "severity": shift.get("severity"),
        "limit": record.limit,
        "classes": "CLASSES.yaml" if _needs_classes_file(record) else None,
        "size": "x".join(map(str, method.get("size", ()))),
        "threshold": "THRESHOLD.json" if record.threshold else None,
        "tile": method.get("tile"),
        "conformal": method.get("conformal", {}).get("level"),
        "scores": ",".join(record.scores),
        "metrics": ",".join([*record.chosen_metrics, *plugins]),
    }
    if not record.training:  # A run knows these itself.
        values["trained-on"] = shift.get("trained_on") or method.get("trained_on")
        if "novelty" in method:
            values["scores"] = ",".join([*record.scores, "novelty"])
        if "fitted_on" in method and not method["fitted_on"]["is_training_split"]:
            name = method["fitted_on"]["name"]
            values["fit-on"] = name if name in dataset_names() else "PHOTOS"
        values["data.fold"] = record.copy.get("fold")
        values["held-out"] = ",".join(shift.get("held_out", ()))

    flags = _flags({name: value for name, value in values.items() if value})
    flags += _sampling_flags(record)
    if method.get("preprocessing", {}).get("metres"):
        flags.append("--metres")
    if "recalibration" in method:
        flags.append("--recalibrated")
    return flags


def _needs_classes_file(record: Record) -> bool:
    """Whether the record's classes were mapped otherwise than by name or by a shipped file."""
    mapping = record.method.get("classes", {})
    own_classes = [name for group in mapping.values() for name in group]
    if not own_classes:
        return False
    try:
        groups = matched_classes(
            list(mapping), own_classes, shipped_mapping(own_classes, record.dataset)
        )
    except UserError:
        return True
    return [[own_classes[index] for index in group] for group in groups] != list(mapping.values())


def _sampling_flags(record: Record) -> list[str]:
    """Return the flags that say how weight samples are drawn."""
    method: Mapping[str, Any] = record.method
    is_mirrored = bool(method.get("mirrored"))
    is_wrapped = "preprocessing" in method
    if not record.training and not is_wrapped:
        return ["--mirror"] if is_mirrored and method.get("source") else []

    flags = []
    if method.get("weight_samples") not in (None, "ensemble") or not record.training:
        members = len(method["members"]) if "members" in method else 1
        views = 2 if is_mirrored else 1
        flags += ["--samples", str(record.samples // members // views)]

    base = base_recipe_of(record.recipe) if record.training else None
    if method.get("sampler"):
        flags += ["--sampler", method["sampler"]]
    elif base and shipped_recipe(base).eval.sampler:  # The recipe's own sampler was not used.
        flags += ["--sampler", "dropout"]

    if is_mirrored:
        flags.append("--mirror")
    return flags


def _dataset_argument(name: str) -> str:
    """Return the name of a built-in data set, or a stand-in for the file of a user's own."""
    return name if name in dataset_names() else "DATA.yaml"


def _flags(values: Mapping[str, object]) -> list[str]:
    """Return the words `--key value` for each entry."""
    words = []
    for key, value in values.items():
        words += [f"--{key}", as_typed(value)]
    return words
