"""Turning whatever a user names as a method into a `BaseMethod`.

This is the only place that asks what kind of method it has.
"""

import os
from pathlib import Path
from typing import Any

import torch

from pixeldoubt.common.plugins import Plugin, search_working_folder
from pixeldoubt.common.secrets import without_secrets
from pixeldoubt.common.seeding import seeded
from pixeldoubt.data.config import DataConfig
from pixeldoubt.errors import UserError, require
from pixeldoubt.methods import BaseMethod, MethodInfo
from pixeldoubt.methods.files import FileMethod
from pixeldoubt.methods.huggingface import HuggingFaceMethod
from pixeldoubt.methods.huggingface_loading import PREFIX, name_of_model
from pixeldoubt.methods.interface import Role
from pixeldoubt.methods.objects import ObjectMethod
from pixeldoubt.options import Options, OutsideOptions, SamplingOptions, names_of
from pixeldoubt.runs import Method, Run, RunFolder, load_run

_ONLY_FOR_RUNS = "sampler", "scores", "memory", "tile"
_ONLY_FOR_FILES = "seconds_per_image", "validation", "in_distribution"


def open_method(given: Any, options: Options, device: torch.device) -> BaseMethod:
    """Return the method that `given` stands for, and refuse the options that do not apply to it.

    Args:
        given: An object with `predict`, a `Run`, a `Method`, the path of a run or of a folder of
            predictions, `hf:ID`, or `module:Class`.
    """
    if isinstance(given, str | os.PathLike) and not _names_code(given):
        if not names_a_run(given):
            return open_files(Path(given), options, device)
        given = load_run(Path(given), device)
    # The working folder joins the import path only after a run is loaded, so that the run's recipe
    # cannot import from there.
    if options.sampler or options.scores or options.metrics:
        search_working_folder()

    if isinstance(given, BaseMethod):
        options.refuse("a Method", *names_of(SamplingOptions), *names_of(OutsideOptions))
        return given
    if isinstance(given, Run):
        return _open_run(given, options)
    if isinstance(given, str) and given.startswith(PREFIX):
        return _open_hugging_face(given.removeprefix(PREFIX), options, device)
    return _open_object(given, options, device)


def open_files(folder: Path, options: Options, device: torch.device) -> FileMethod:
    """Return a folder of stored predictions as a method."""
    options.refuse("stored predictions", *_ONLY_FOR_RUNS, "samples", "classes", "mirror")
    require(
        len(options.corruptions) < 2,
        "Stored predictions are of one set of images. Give one --corruption and one --severity.",
    )
    if options.metrics:
        search_working_folder()
    folders: dict[Role, Path] = {"scored": folder}
    if options.validation:
        folders["validation"] = Path(options.validation)
    if options.in_distribution:
        folders["in_distribution"] = Path(options.in_distribution)
    return FileMethod(folders, _declared_info(options, device), options)


def device_of(given: Any) -> torch.device | None:
    """Return the device of a run or a method that has been loaded already, or else None."""
    if isinstance(given, Run):
        return given.device
    if isinstance(given, BaseMethod):
        return given.info.device
    return None


def origin_of(text: str) -> str:
    """Return the `source` that a record stores for `hf:ID` or `module:Class`."""
    if text.startswith(PREFIX):
        return PREFIX + name_of_model(text.removeprefix(PREFIX))
    return str(without_secrets(str(Plugin.named(text))))


def names_a_run(given: str | os.PathLike[str]) -> bool:
    """Whether a path is to be opened as a run.

    So is a path that holds nothing of use, because a run's error is the likeliest to help.
    """
    if _names_code(given):
        return False
    folder = RunFolder(Path(given))
    is_run = folder.weights.exists() or folder.ensemble.exists() or folder.log.exists()
    return is_run or not any(folder.path.rglob("*.npz"))


def names_a_class(given: Any) -> bool:
    """Whether this is text of the form `module:Class`."""
    return _names_code(given) and not given.startswith(PREFIX)


def _names_code(given: Any) -> bool:
    """Whether this is text such as `module:Class` or `hf:ID`, and not an existing path."""
    return isinstance(given, str) and ":" in given and not os.path.exists(given)  # noqa: PTH110


def _open_run(run: Run, options: Options) -> Method:
    options.refuse("a run", *names_of(OutsideOptions))
    return Method(
        run,
        options.samples,
        options.variant,
        options.memory,
        options.scores,
        fit_novelty=not run.recipe.eval.stores_novelty,
    )


def _open_hugging_face(source: str, options: Options, device: torch.device) -> HuggingFaceMethod:
    info = _declared_info(options, device)
    options.refuse("a Hugging Face model", *_ONLY_FOR_RUNS, *_ONLY_FOR_FILES)
    classes = Path(options.classes) if options.classes else None
    return HuggingFaceMethod(source, info, options, options.samples, classes)


def _open_object(given: Any, options: Options, device: torch.device) -> ObjectMethod:
    info = _declared_info(options, device)
    options.refuse("your own class", *_ONLY_FOR_RUNS, *_ONLY_FOR_FILES, "samples", "classes")
    if not isinstance(given, str):
        return ObjectMethod(given, info, options)
    search_working_folder()
    plugin = Plugin.named(given)
    with seeded(device, info.seed, "initial weights"):
        kind = plugin.find("method", object)
        require(hasattr(kind, "predict"), f"{plugin.name} is no method. Give it predict(image).")
        return ObjectMethod(plugin.build(kind), info, options, str(plugin))


def _declared_info(options: Options, device: torch.device) -> MethodInfo:
    """Return the info of a method from outside, as the options declare it."""
    if not options.dataset:
        raise UserError("Only a run knows its data set. Give --dataset NAME or FILE.")
    if options.trained_on:
        name, root = options.trained_on, options.trained_on_root
    else:
        name, root = options.dataset, options.root
    data = DataConfig(name, root, fold=options.fold or 0, held_out=list(options.held_out))
    data.check_held_out()
    return MethodInfo(data, options.seed or 0, device, options.variant)
