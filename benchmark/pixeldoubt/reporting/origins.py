"""What a record's method is, in words, and the commands that would make the record again."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

from pixeldoubt.common.shipped import shipped_recipes
from pixeldoubt.data.spec_files import dataset_names
from pixeldoubt.errors import command_line
from pixeldoubt.evaluation.record import Record, Shift
from pixeldoubt.runs import RunFolder, load_recipe
from pixeldoubt.runs.recipe import in_full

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


def commands_of(record: Record) -> list[str]:
    """Words in capitals stand for folders and files, which a record does not know."""
    if not record.training:
        source = record.method.get("source")
        start = ["eval", source] if source else ["score", "PREDICTIONS"]
        flags = [*_scoring(record), "--name", record.recipe, "--seed", record.seed]
        return [command_line(*start, *flags, "--out", "DIR")]
    run = _weights("RUN", record.training.get("is_snapshot"), record.training["kept_step"])
    calibrating = [command_line("calibrate", run, *_sampling(record))]
    calibrating *= "calibrated_on" in record.method
    return [*_training(record), *calibrating, command_line("eval", run, *_scoring(record))]


def _weights(run: str, is_snapshot: object, step: int | None) -> str:
    return str(RunFolder(Path(run)).snapshot(step or 0).path) if is_snapshot else run


def _training(record: Record) -> Iterator[str]:
    assert record.training
    settings, origin = record.settings, record.training["started_from"] or {}
    if members := record.method.get("members"):
        runs, weights = dict[str, str](), []  # snapshots share a training
        for member in members:
            train = partial(_train, record.recipe, settings | member["settings"], member["seed"])
            if train("") not in runs:
                yield train(runs.setdefault(train(""), f"RUN{len(runs)}"))
            weights.append(_weights(runs[train("")], member["is_snapshot"], member["kept_step"]))
        plain = ["--no-dropout"] * ("mc_dropout" not in str(record.method["weight_samples"]))
        yield command_line("ensemble", *weights, *plain, "--out", "RUN")
    elif teacher := origin.get("teacher"):
        theirs = in_full(teacher["settings"])
        yield _train(origin["recipe"], theirs, record.seed, "TEACHER")
        changes = _flags(_differing(settings, theirs))
        yield command_line("distill", "TEACHER", *changes, "--out", "RUN")
    else:
        yield _train(record.recipe, settings, record.seed, "RUN")


def _train(name: str, settings: Mapping[str, Any], seed: int, out: str) -> str:
    base = _base_of(name) or _ANY_RECIPE
    changes, dataset = _changes(settings, base), settings["data.name"]
    if "train.start_from" in changes:
        changes["train.start_from"] = "EARLIER_RUN"
    if any(key.startswith(("augmentation.", "model.encoder", "model.module")) for key in changes):
        changes["model.cache_features"] = False
    data = ["--dataset", _dataset(dataset)] * (dataset != _essentials(base)["data.name"])
    return command_line("train", base, *data, *_flags(changes), "--seed", seed, "--out", out)


def _sampling(record: Record) -> list[object]:
    method: Mapping[str, Any] = record.method
    if not record.training:
        return ["--mirror"] * bool(method.get("mirrored") and method.get("source"))
    passes = record.samples // len(method.get("members", [0])) // (1 + method.get("mirrored", 0))
    flags: list[object] = ["--samples", passes] * (
        method.get("weight_samples") not in (None, "ensemble")
    )
    usual = (base := _base_of(record.recipe)) and load_recipe(base).eval.sampler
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
def _essentials(recipe: str) -> dict[str, Any]:
    return load_recipe(recipe).essentials()


def _changes(settings: Mapping[str, Any], base: str) -> dict[str, Any]:
    return _differing(settings, _essentials(base))


def _differing(settings: Mapping[str, Any], base: Mapping[str, Any]) -> dict[str, Any]:
    keys = (key for key in base if key not in (*_SAID_OTHERWISE, "eval.samples"))
    return {key: settings[key] for key in keys if settings.get(key, base[key]) != base[key]}


def _flags(values: Mapping[str, Any]) -> list[object]:
    return [word for key, value in values.items() for word in (f"--{key}", _flag(value))]


def _flag(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
