"""Whatever a user names as a method."""

import copy
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from pixeldoubt.common.plugins import Plugin, search_working_folder
from pixeldoubt.common.secrets import without_secrets
from pixeldoubt.common.seeding import seeded
from pixeldoubt.common.user_code import code_hash
from pixeldoubt.data.config import DataConfig
from pixeldoubt.errors import UserError, require
from pixeldoubt.evaluation.options import Background, Options, Sampling, Scoring, names_of
from pixeldoubt.methods import BaseMethod, FileMethod, ObjectMethod
from pixeldoubt.methods.base import Use
from pixeldoubt.methods.huggingface import PREFIX, HuggingFaceMethod, name_of_model
from pixeldoubt.runs import Method, Recipe, Run, RunFolder, load_run

_OF_RUNS = "sampler", "scores", "memory", "tile"
_OF_FILES = "seconds_per_image", "validation", "in_distribution"


def open_method(given: Any, options: Options, device: torch.device) -> BaseMethod:
    """An object, a run, a run's or a prediction folder's path, `hf:ID` or `module:Class`."""
    is_text = _names_code(given)
    if isinstance(given, str | os.PathLike) and not is_text:
        if not names_a_run(given):
            return open_files(Path(given), options, device)
        given = load_run(Path(given), device)
    if options.sampler or options.scores or options.metrics:
        search_working_folder()  # only now, when a run has imported what it names
    if isinstance(given, BaseMethod):
        options.refuse("a Method", *names_of(Sampling), *names_of(Background))
        return copy.copy(given)
    if isinstance(given, Run):
        options.refuse("a run", *names_of(Background))
        sampling = options.samples, options.variant, options.memory, options.scores
        return Method(given, *sampling, fit_novelty=not given.recipe.eval.stores_novelty)
    common = _training_data(options), device, options.variant
    if is_text and given.startswith(PREFIX):
        options.refuse("a Hugging Face model", *_OF_RUNS, *_OF_FILES)
        classes = Path(options.classes) if options.classes else None
        return HuggingFaceMethod(given[len(PREFIX) :], options, *common, options.samples, classes)
    options.refuse("your own class", *_OF_RUNS, *_OF_FILES, "samples", "classes")
    if not is_text:
        return ObjectMethod(given, options, *common)
    search_working_folder()
    plugin = Plugin.named(given)
    with seeded(device, options.seed or 0, "initial weights"):
        kind = plugin.find("method", object)
        require(hasattr(kind, "predict"), f"{plugin.name} is no method. Give it predict(image).")
        name = options.name or str(plugin).partition(":")[2]
        method = ObjectMethod(plugin.build(kind), replace(options, name=name), *common)
    method.origin = str(plugin)
    method.code = code_hash(given)
    return method


def open_files(folder: Path, options: Options, device: torch.device) -> FileMethod:
    options.refuse("stored predictions", *_OF_RUNS, "samples", "classes", "mirror")
    require(
        len(options.corruptions) < 2,
        "Stored predictions are of one set of images. Give one --corruption and one --severity.",
    )
    if options.metrics:
        search_working_folder()
    given: dict[Use, Path | str | None] = {
        "scored": folder,
        "validation": options.validation,
        "in_distribution": options.in_distribution,
    }
    folders = {use: Path(path) for use, path in given.items() if path}
    return FileMethod(folders, options, _training_data(options), device, options.variant)


def origin_of(text: str) -> str:
    """The `source` in the record of the method that `hf:ID` or `module:Class` names."""
    if text.startswith(PREFIX):
        return PREFIX + name_of_model(text.removeprefix(PREFIX))
    return without_secrets(str(Plugin.named(text)))


def plugin_hashes(method: object, options: Scoring, recipe: Recipe | None) -> dict[str, str]:
    """Return a hash of the code of each `module:Class` that an evaluation uses, by its name."""
    names = [options.sampler, *(options.scores or ()), *(options.metrics or ())]
    if _names_code(method) and not str(method).startswith(PREFIX):
        names.append(str(method))
    if any(":" in name for name in names if name):
        search_working_folder()
    if recipe:
        config = recipe.eval
        names += [config.sampler, config.novelty, *config.scores, *config.metrics]
    plugins = (str(Plugin.named(name)) for name in names if name and ":" in name)
    hashes = {without_secrets(plugin): code_hash(plugin) for plugin in plugins}
    return {plugin: code for plugin, code in hashes.items() if code}


def names_a_run(given: str | os.PathLike[str]) -> bool:
    """Also if it names nothing at all, for which a run's message is the likeliest to help."""
    if _names_code(given):
        return False
    folder = RunFolder(Path(given))
    is_run = folder.weights.exists() or folder.ensemble.exists() or folder.log.exists()
    return is_run or not any(folder.path.rglob("*.npz"))


def _names_code(given: Any) -> bool:
    return isinstance(given, str) and ":" in given and not os.path.exists(given)  # noqa: PTH110


def _training_data(options: Options) -> DataConfig:
    if not options.dataset:
        raise UserError("Only a run knows its data set. Give --dataset NAME or FILE.")
    name, root = options.dataset, options.root
    if options.trained_on:
        name, root = options.trained_on, options.trained_on_root
    data = DataConfig(name, root, fold=options.fold or 0, held_out=list(options.held_out))
    data.check_held_out()
    return data
