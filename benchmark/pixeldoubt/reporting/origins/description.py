"""A record's method, and the revisions of the code behind it, in words."""

from collections.abc import Mapping
from typing import Any

from pixeldoubt.evaluation.record import Record
from pixeldoubt.reporting.origins.settings import (
    as_typed,
    base_recipe_of,
    changed_settings,
    shipped_settings,
)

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
_NOT_LISTED = (
    "likelihood.name",
    "model.dropout",
    "model.encoder",
    "train.validate_every",
    "train.keep",
)
"""The settings that a description already gives in words, or that are too minor for it."""
_MAX_CHANGES_LENGTH = 70
"""Changed settings that take this many characters are counted, and not listed."""


def description_of(record: Record) -> str:
    """Return a sentence on a record's likelihood, weight samples, network and changed settings.

    The changes are those from the shipped recipe that the record's name begins with.
    """
    if not record.training:
        return f"From outside, with {record.samples} sample(s) for each image."
    parts = [_likelihood(record), _weight_samples(record), _network(record), *_changes(record)]
    text = "; ".join(parts)
    if text[0].isascii():  # β must not become a capital.
        text = text[0].upper() + text[1:]
    return f"{text}."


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


def _likelihood(record: Record) -> str:
    name = record.settings["likelihood.name"]
    if "distilled" in name:
        return "a distilled student"
    return _LIKELIHOODS.get(name, name)


def _weight_samples(record: Record) -> str:
    sources = record.method.get("weight_samples")
    if not sources:
        return "one pass"
    samplers = " and ".join(_SAMPLERS.get(source, source) for source in sources.split(" and "))
    return f"{samplers} (T\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}{record.samples})"


def _network(record: Record) -> str:
    """Return the user's own module or else the encoder, without any folder or hub account."""
    name = record.settings["model.module"] or record.settings["model.encoder"]
    network = str(name).split("/")[-1]
    is_light = record.settings["model.decoder"] == "light"
    if is_light and record.settings["model.options"].get("guide"):
        return f"{network} with guided upsampling"
    return network


def _changes(record: Record) -> list[str]:
    """Return a phrase for each changed setting.

    If the phrases would be long, only the changes to the data are listed, and the rest are counted.
    """
    base = base_recipe_of(record.recipe)
    if base is None:
        return []
    phrases = [
        f"{key} {as_typed(value)}"
        for key, value in changed_settings(record.settings, shipped_settings(base)).items()
        if value is not None and key not in _NOT_LISTED
    ]
    if sum(len(phrase) for phrase in phrases) < _MAX_CHANGES_LENGTH:
        return phrases
    listed = [phrase for phrase in phrases if phrase.startswith("data.")]
    if len(listed) == len(phrases):
        return listed
    return [*listed, f"{len(phrases) - len(listed)} changed setting(s)"]


def _revision(code: Mapping[str, Any]) -> str | None:
    """Return the commit in words, or None if the code did not run from a git checkout."""
    if not code.get("commit"):
        return None
    revision = f"commit {code['commit'][:7]}"
    if code.get("modified"):
        revision += ", with uncommitted changes"
    return revision
