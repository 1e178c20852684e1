"""What a record's method is, in words, and the commands that would make the record again."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from pixeldoubt.common.shipped import shipped_recipes
from pixeldoubt.data.description.spec_files import dataset_names
from pixeldoubt.errors import command_line
from pixeldoubt.evaluation.record import Record, Shift
from pixeldoubt.runs import RunFolder, load_recipe
from pixeldoubt.runs.recipe import Recipe, with_defaults

_LIKELIHOODS = {
    "softmax": "plain softmax",
    "logit_noise": "learnt logit noise",
    "ssn": "spatially correlated logit noise",
    "mse": "squared error with a constant σ",
    "l1": "absolute error with a constant σ",
    "gaussian": "Gaussian with a learnt σ",
    "laplace": "Laplace with a learnt σ",
    "beta_nll": "β-NLL with a learnt σ",
    "faithful": "learnt σ on detached features",
    "evidential": "evidential regression",
}
_SAMPLERS = {
    "mc_dropout": "Monte Carlo dropout",
    "laplace": "last-layer Laplace",
    "swag": "SWAG",
    "tta": "test-time augmentation",
    "ensemble": "an ensemble",
}
_ANY_RECIPE = "scenes/tiny"
"""The base of one that is not shipped. Flags state all that differs."""
_SAID_OTHERWISE = "seed", "data.name", "data.classes"
_UNSAID = "likelihood.name", "model.dropout", "model.encoder", "train.validate_every", "train.keep"
_LONGEST = 70
_NOVELTY = "eval.novelty"
_NOT_INHERITED = (
    *("train.steps", "train.learning_rate", "train.schedule", "train.frozen_norm"),
    *("train.keep", "train.snapshots", "train.swag"),
)
"""The keys that `distill` gives a default of its own, whatever the teacher has."""


def description_of(record: Record) -> str:
    """With the settings in which it differs from the shipped recipe of its name."""
    method = record.method
    if not record.training:
        return f"From outside, with {record.samples} sample(s) for each image."
    name = record.settings["likelihood.name"]
    words = [_LIKELIHOODS.get(name, "a distilled student" if "distilled" in name else name)]
    if sources := method.get("weight_samples"):
        kinds = " and ".join(_SAMPLERS.get(x, x) for x in sources.split(" and "))
        words.append(f"{kinds} (T\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}{record.samples})")
    else:
        words.append("one pass")
    words.append(
        str(record.settings["model.module"] or record.settings["model.encoder"]).split("/")[-1]
    )
    changes = _changes(record.settings, base) if (base := _base_of(record.recipe)) else {}
    others = [f"{k} {_flag(x)}" for k, x in changes.items() if x is not None and k not in _UNSAID]
    words += others if len("".join(others)) < _LONGEST else [f"{len(others)} changed setting(s)"]
    text = "; ".join(words)
    return f"{text[0].upper() if text[0].isascii() else text[0]}{text[1:]}."


def commands_of(record: Record, suffix: str = "") -> list[str]:
    """Return the commands that make the record again with today's shipped recipes.

    Words in capitals stand for folders and files, which a record does not know. `suffix` is added
    to the folders that belong to one seed, so that the commands of several seeds can all be run.
    """
    if not record.training:
        source = record.method.get("source")
        start = ["eval", source] if source else ["score", f"PREDICTIONS{suffix}"]
        flags = [*_scoring(record), "--name", record.recipe, "--seed", record.seed]
        return [command_line(*start, *flags, "--out", f"DIR{suffix}")]

    run = f"RUN{suffix}"
    commands = list(_training(record, run))
    weights = _weights(run, record.training.get("is_snapshot"), record.training["kept_step"])
    if calibrated_on := record.method.get("calibrated_on"):
        split = calibrated_on["split"]
        commands.append(command_line("calibrate", weights, "--split", split, *_sampling(record)))
    commands.append(command_line("eval", weights, *_scoring(record)))
    return commands


def revisions_of(record: Record) -> list[str]:
    """Return a sentence for each revision of the code that trained or scored the record."""
    training: Mapping[str, Any] = record.training or {}
    sentences = []
    for job in training.get("jobs", ()):
        if revision := _revision(job["code"]):
            sentences.append(f"Trained at {revision}.")
    if revision := _revision(record.code):
        sentences.append(f"Scored at {revision}.")
    return list(dict.fromkeys(sentences))


def _revision(code: Mapping[str, Any]) -> str | None:
    """Return the commit in words, or None if the code did not run from a git checkout."""
    if not code.get("commit"):
        return None
    revision = f"commit {code['commit'][:7]}"
    if code.get("modified"):
        revision += ", with uncommitted changes"
    return revision


def _weights(run: str, is_snapshot: object, step: int | None) -> str:
    return str(RunFolder(Path(run)).snapshot(step or 0).path) if is_snapshot else run


def _training(record: Record, out: str) -> Iterator[str]:
    """Yield the commands that leave the record's run in the folder `out`."""
    assert record.training
    settings = record.settings | {_NOVELTY: record.method.get("novelty")}
    origin = record.training["started_from"] or {}
    if record.method.get("members"):
        yield from _ensembling(record, settings, out)
    elif origin.get("teacher"):
        yield from _distilling(record, settings, origin, out)
    else:
        yield _train(record.recipe, settings, record.seed, out)


def _ensembling(record: Record, settings: dict[str, Any], out: str) -> Iterator[str]:
    name = record.recipe.partition(", ensemble of ")[0]
    runs: dict[str, str] = {}  # by training, which the snapshots of one run share
    weights = []
    for member in record.method["members"]:
        training = json.dumps([member["settings"], member["seed"]], sort_keys=True)
        if training not in runs:
            runs[training] = f"{out}_MEMBER{len(runs)}"
            yield _train(name, settings | member["settings"], member["seed"], runs[training])
        weights.append(_weights(runs[training], member["is_snapshot"], member["kept_step"]))
    flags = ["--out", out]
    if "mc_dropout" not in str(record.method["weight_samples"]):
        flags.insert(0, "--no-dropout")
    yield command_line("ensemble", *weights, *flags)


def _distilling(
    record: Record, settings: Mapping[str, Any], origin: Mapping[str, Any], out: str
) -> Iterator[str]:
    teacher_settings = with_defaults(origin["teacher"]["settings"])
    if origin["teacher"]["run"] == origin["run"]:
        teacher = f"{out}_TEACHER"
        novelty = {_NOVELTY: settings[_NOVELTY]}
        # A student learns the epistemic uncertainty that its teacher has at this many samples.
        samples = "--eval.samples", teacher_settings["eval.samples"]
        yield _train(origin["recipe"], teacher_settings | novelty, record.seed, teacher, *samples)
    else:  # a student's record knows only the first member of the ensemble that taught it
        teacher = f"{out}_TEACHER_ENSEMBLE"
    changes = _differing(settings, teacher_settings)
    changes |= {key: settings[key] for key in _NOT_INHERITED}
    flags = [*_flags(changes), "--name", record.recipe, "--seed", record.seed]
    yield command_line("distill", teacher, *flags, "--out", out)


def _train(name: str, settings: Mapping[str, Any], seed: int, out: str, *flags: object) -> str:
    base = _base_of(name) or _ANY_RECIPE
    changes = _changes(settings, base)
    if "train.start_from" in changes:
        changes["train.start_from"] = "EARLIER_RUN"
    if "train.optimiser" in changes:  # or else the decay would follow the optimiser
        changes["train.weight_decay"] = settings["train.weight_decay"]
    if any(key.startswith(("augmentation.", "model.encoder", "model.module")) for key in changes):
        changes["model.cache_features"] = False
    if settings[_NOVELTY] != _recipe(base).eval.novelty:
        changes[_NOVELTY] = settings[_NOVELTY]
    if name != base:
        changes["name"] = name
    if settings["data.name"] != _essentials(base)["data.name"]:
        changes = {"dataset": _dataset(settings["data.name"])} | changes
    return command_line("train", base, *_flags(changes), *flags, "--seed", seed, "--out", out)


def _sampling(record: Record) -> list[object]:
    method: Mapping[str, Any] = record.method
    if not record.training:
        return ["--mirror"] * bool(method.get("mirrored") and method.get("source"))
    passes = record.samples // len(method.get("members", [0])) // (1 + method.get("mirrored", 0))
    flags: list[object] = ["--samples", passes] * (
        method.get("weight_samples") not in (None, "ensemble")
    )
    usual = (base := _base_of(record.recipe)) and _recipe(base).eval.sampler
    if sampler := method.get("sampler") or (usual and "dropout"):
        flags += ["--sampler", sampler]
    return flags + ["--mirror"] * bool(method.get("mirrored"))


def _scoring(record: Record) -> list[object]:
    method: Mapping[str, Any] = record.method
    shift, (protocol, _, align) = record.shift or Shift(), record.protocol.partition("+")
    is_own = record.training and record.settings["data.name"] == record.dataset
    plugins = dict.fromkeys(own["plugin"] for own in record.own_metrics.values())
    flags = {
        "dataset": None if is_own else _dataset(record.dataset),
        "split": record.split,
        "protocol": protocol,
        "align": align,
        "corruption": shift.get("corruption"),
        "severity": shift.get("severity"),
        "tile": method.get("tile"),
        "conformal": method.get("conformal", {}).get("level"),
        "scores": ",".join(record.scores),
        "metrics": ",".join([*record.chosen_metrics, *plugins]),
    }
    if not record.training:
        flags |= {"trained-on": shift.get("trained_on"), "data.fold": record.copy.get("fold")}
        flags["held-out"] = ",".join(shift.get("held_out", ()))
    given = _flags({name: value for name, value in flags.items() if value})
    return [*given, *_sampling(record), *["--recalibrated"] * ("recalibration" in method)]


def _base_of(name: str) -> str | None:
    first = re.split("[ ,]", name)[0]
    return first if first in shipped_recipes() else None


def _dataset(name: str) -> str:
    return name if name in dataset_names() else "DATA.yaml"


@cache
def _recipe(name: str) -> Recipe:
    return load_recipe(name)


@cache
def _essentials(recipe: str) -> dict[str, Any]:
    return _recipe(recipe).essentials()


def _changes(settings: Mapping[str, Any], base: str) -> dict[str, Any]:
    return _differing(settings, _essentials(base))


def _differing(settings: Mapping[str, Any], base: Mapping[str, Any]) -> dict[str, Any]:
    keys = (key for key in base if key not in (*_SAID_OTHERWISE, "eval.samples"))
    return {key: settings[key] for key in keys if settings.get(key, base[key]) != base[key]}


def _flags(values: Mapping[str, Any]) -> list[object]:
    return [word for key, value in values.items() for word in (f"--{key}", _flag(value))]


def _flag(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
