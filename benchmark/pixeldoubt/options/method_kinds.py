"""What kind of method a user has named, and which options each kind refuses."""

import os
from pathlib import Path
from typing import Any

from pixeldoubt.errors import require
from pixeldoubt.options.flags import NOVELTY_MAPS, Options, OutsideOptions, names_of
from pixeldoubt.options.score_names import is_novelty_map

HUGGING_FACE_PREFIX = "hf:"
RUN_WEIGHTS = "model.safetensors"
RUN_ENSEMBLE = "ensemble.json"
RUN_LOG = "log.jsonl"

_FOR_NETWORKS = "samples", "sampler", "memory", "size", "tile"
_FOR_FILES = "seconds_per_image", "validation", "in_distribution"
_DECLARED_OF_OUTSIDE = [name for name in names_of(OutsideOptions) if name != "classes"]
_WRAP_IT = "Give its network to pixeldoubt.wrap, which has every sampler and score."
_PREDICTED_HERE = "It is predicted and timed here. Use `pixeldoubt score` for stored predictions."


def names_a_run(given: str | os.PathLike[str]) -> bool:
    """Whether a path is to be opened as a run.

    So is a path that holds nothing of use, because a run's error is the likeliest to help.
    """
    if names_code(given):
        return False
    folder = Path(given)
    return _holds_a_run(folder) or not any(folder.rglob("*.npz"))


def names_a_class(given: Any) -> bool:
    """Whether this is text of the form `module:Class` or `module:function`."""
    return names_code(given) and not given.startswith(HUGGING_FACE_PREFIX)


def names_code(given: Any) -> bool:
    """Whether this is text such as `module:Class` or `hf:ID`, and not an existing path."""
    return isinstance(given, str) and ":" in given and not os.path.exists(given)  # noqa: PTH110


def _holds_a_run(folder: Path) -> bool:
    return any((folder / name).exists() for name in (RUN_WEIGHTS, RUN_ENSEMBLE, RUN_LOG))


def check_for_name(given: Any, options: Options) -> None:
    """Refuse the options that do not suit a method, as far as is known before it is loaded.

    Args:
        given: Anything that `open_method` takes.
    """
    if names_code(given) and not names_a_class(given):  # a Hugging Face model
        check_for_network(options)
        return
    _refuse_metres(options)
    if names_a_class(given):
        options.refuse("your own class or network", *_FOR_FILES, instead=_PREDICTED_HERE)
    elif isinstance(given, str | os.PathLike):
        if _holds_a_run(Path(given)):
            check_for_run(options)
        elif not names_a_run(given):
            check_for_files(options)


def check_for_run(options: Options) -> None:
    """Refuse the options that do not apply to a run or an ensemble."""
    options.refuse("a run", *_FOR_FILES, instead=_PREDICTED_HERE)
    options.refuse("a run", *_DECLARED_OF_OUTSIDE, instead="A run has this in its recipe.")
    options.refuse(
        "a run",
        "size",
        instead="A run works at the size of its recipe. Use --tile to save memory, or give "
        "load_run(RUN).model.network to pixeldoubt.wrap.",
    )
    options.refuse(
        "a run",
        "fit_on",
        instead="A run is fitted on its training split. To fit on other photos, give "
        "load_run(RUN).model.network to pixeldoubt.wrap.",
    )


def check_for_files(options: Options) -> None:
    """Refuse the options that do not apply to a folder of stored predictions."""
    options.refuse(
        "stored predictions",
        *_FOR_NETWORKS,
        "mirror",
        instead=f"Store more samples in each file, or score the model itself. {_WRAP_IT}",
    )
    _refuse_network_scores("stored predictions", options)
    _refuse_metres(options)
    require(
        len(options.corruptions) < 2,
        "Stored predictions are of one set of images. Give one --corruption and one --severity.",
    )


def check_for_network(options: Options) -> None:
    """Refuse the options that do not apply to a wrapped network or a Hugging Face model."""
    options.refuse("a network", *_FOR_FILES, instead=_PREDICTED_HERE)


def check_for_own_class(options: Options) -> None:
    """Refuse the options that do not apply to an object with `predict`."""
    options.refuse("your own class", *_FOR_NETWORKS, instead=_WRAP_IT)
    options.refuse("your own class", *_FOR_FILES, instead=_PREDICTED_HERE)
    _refuse_network_scores("your own class", options)


def _refuse_metres(options: Options) -> None:
    instead = "Its depth is taken for metres already, unless you add --align."
    options.refuse("a method that is no Hugging Face model", "metres", instead=instead)


def _refuse_network_scores(what: str, options: Options) -> None:
    others = [name for name in options.scores or () if not is_novelty_map(name)]
    require(
        not others,
        f"--scores {','.join(others)} does not apply to {what}, whose features are unknown. Only "
        f"{' and '.join(NOVELTY_MAPS)} do. Give your own map as score_NAME. {_WRAP_IT}",
    )
