"""Turning whatever a user names as a method into a `BaseMethod`.

Only this module and `options/method_kinds.py` ask what kind of method they have.
"""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from pixeldoubt.common.plugins import Plugin, search_working_folder
from pixeldoubt.common.secrets import without_secrets
from pixeldoubt.common.seeding import seeded
from pixeldoubt.common.targets import Task
from pixeldoubt.data import Spec
from pixeldoubt.data.config import DataConfig
from pixeldoubt.errors import UserError, require
from pixeldoubt.methods import BaseMethod, MethodInfo
from pixeldoubt.methods.class_matching import shipped_mapping
from pixeldoubt.methods.files import FileMethod
from pixeldoubt.methods.huggingface import wrap_hugging_face
from pixeldoubt.methods.huggingface_loading import name_of_model
from pixeldoubt.methods.interface import Role
from pixeldoubt.methods.mapping import MappedMethod
from pixeldoubt.methods.novelty import NoveltyMethod
from pixeldoubt.methods.objects import ObjectMethod
from pixeldoubt.methods.wrapped import WrappedMethod
from pixeldoubt.methods.wrapping import Wrapped
from pixeldoubt.options import Options, SamplingOptions, names_of
from pixeldoubt.options.method_kinds import (
    HUGGING_FACE_PREFIX,
    check_for_files,
    check_for_name,
    check_for_network,
    check_for_own_class,
    check_for_run,
    names_a_class,
    names_a_run,
    names_code,
)
from pixeldoubt.options.score_names import is_novelty_map, with_scores
from pixeldoubt.runs import Method, Run, load_run


def open_method(
    given: Any, options: Options, device: torch.device, needed_scores: Sequence[str] = ()
) -> BaseMethod:
    """Return the method that `given` stands for, and refuse the options that do not apply to it.

    Args:
        given: What `wrap` returns, an object with `predict`, a `Run`, a `Method`, the path of a
            run or of a folder of predictions, `hf:ID`, `module:Class` or `module:function`.
        needed_scores: Built-in scores that a threshold needs. They are added to the method's other
            scores, except that a `Method` keeps the scores that it was made with.
    """
    check_for_name(given, options)
    if isinstance(given, str | os.PathLike) and not names_code(given):
        if not names_a_run(given):
            return open_files(Path(given), options, device, needed_scores)
        given = load_run(Path(given), device)
    # The working folder joins the import path only after a run is loaded, so that the run's recipe
    # cannot import from there.
    if options.sampler or options.scores or options.metrics:
        search_working_folder()

    if isinstance(given, BaseMethod | Run):
        return _open_run(given, options, needed_scores)
    options = _with_needed_scores(options, needed_scores)
    plugin = None
    if names_a_class(given):
        plugin = Plugin.named(given)
        given = _build(plugin, options, device)
    elif isinstance(given, str):
        given = _load_hugging_face(given.removeprefix(HUGGING_FACE_PREFIX), options)
    if isinstance(given, Wrapped):
        check_for_network(options)
        return _open_wrapped(given, plugin, options, device)
    return _open_object(given, plugin, options, device)


def open_files(
    folder: Path, options: Options, device: torch.device, needed_scores: Sequence[str] = ()
) -> BaseMethod:
    """Return a folder of stored predictions as a method. `needed_scores` is as in `open_method`."""
    options = _with_needed_scores(options, needed_scores)
    check_for_files(options)
    if options.metrics:
        search_working_folder()
    folders: dict[Role, Path] = {"scored": folder}
    if options.validation:
        folders["validation"] = Path(options.validation)
    if options.in_distribution:
        folders["in_distribution"] = Path(options.in_distribution)
    info = MethodInfo(_training_data(options), options.seed or 0, device, options.variant)
    target = _mapping_target(info.data.spec.classes, info.data, options)
    method = FileMethod(folders, info, options, target.spec if target else None)
    return _with_additions(method, target, options)


def device_of(given: Any) -> torch.device | None:
    """Return the device of a run or a method that has been loaded already, or else None."""
    if isinstance(given, Run):
        return given.device
    if isinstance(given, BaseMethod):
        return given.info.device
    return None


def origin_of(text: str) -> str:
    """Return the `source` that a record stores for `hf:ID` or `module:Class`."""
    if text.startswith(HUGGING_FACE_PREFIX):
        return HUGGING_FACE_PREFIX + name_of_model(text.removeprefix(HUGGING_FACE_PREFIX))
    return str(without_secrets(str(Plugin.named(text))))


def name_of(given: Any, options: Options) -> str:
    """Return a short name for what `open_method` takes, without loading it."""
    if options.name:
        return options.name
    if names_code(given):
        return origin_of(given)
    if isinstance(given, Method):
        given = given.run
    if isinstance(given, Run):
        given = given.folder
    if isinstance(given, str | os.PathLike):
        return Path(given).resolve().name
    return given.name if isinstance(given, Wrapped) else type(given).__name__


def _with_needed_scores(options: Options, needed_scores: Sequence[str]) -> Options:
    if not needed_scores:
        return options
    return replace(options, scores=with_scores(options.scores or (), needed_scores))


def _scores_of_run(run: Run, options: Options, needed_scores: Sequence[str]) -> Sequence[str]:
    """Return the scores of `--scores`, or else those of the recipe, with the needed ones added."""
    if options.scores is not None:
        return with_scores(options.scores, needed_scores)
    # A needed score that has settings takes the place of the recipe's score of that name.
    replaced = {score.name for score in map(Plugin.named, needed_scores) if score.settings}
    kept = [score for score in run.recipe.eval.scores if Plugin.named(score).name not in replaced]
    return with_scores(kept, needed_scores)


def _open_run(
    given: Run | BaseMethod, options: Options, needed_scores: Sequence[str]
) -> BaseMethod:
    check_for_run(options)
    if isinstance(given, BaseMethod):
        instead = "Give it to Method(run, ...), or evaluate the run itself."
        options.refuse("a Method", *names_of(SamplingOptions), instead=instead)
        method = given
    else:
        method = Method(
            given,
            options.samples,
            options.variant,
            options.memory,
            _scores_of_run(given, options, needed_scores),
            fit_novelty=not given.recipe.eval.stores_novelty,
        )
    data = method.info.data
    target = _mapping_target(data.spec.classes, data, options)
    return method if target is None else MappedMethod(method, target, _classes_file(options))


def _build(plugin: Plugin, options: Options, device: torch.device) -> Any:
    """Return the instance of a user's class, or what their function returns."""
    search_working_folder()
    with seeded(device, options.seed or 0, "initial weights"):
        maker = plugin.resolve("method")
        is_method_class = isinstance(maker, type) and hasattr(maker, "predict")
        require(
            is_method_class or (callable(maker) and not isinstance(maker, type)),
            f"{plugin.name} is no method. Give it predict(image), or name a function that returns "
            "pixeldoubt.wrap(...).",
        )
        return plugin.build(maker)


def _load_hugging_face(source: str, options: Options) -> Wrapped:
    tasks: list[Task] = ["segmentation", "depth"]
    classes: Sequence[str] = ()
    if options.dataset or options.trained_on:
        spec = _training_data(options).spec
        if not spec.is_anomaly:
            tasks = [spec.task]
            classes = () if options.classes else spec.classes  # A file uses the model's own names.
    return wrap_hugging_face(source, tasks, options.variant, classes, options.metres)


def _open_wrapped(
    wrapped: Wrapped, plugin: Plugin | None, options: Options, device: torch.device
) -> BaseMethod:
    require(
        not (options.tile and options.align),
        "Each tile of a relative depth would have a scale of its own. Leave out --tile, and use "
        "--size for a large photo.",
    )
    if plugin is not None:
        wrapped = replace(wrapped, name=str(plugin).partition(":")[2], origin=str(plugin))
    if options.size is not None:
        settings = {**wrapped.settings, "size": list(options.size)}
        wrapped = replace(wrapped, size=options.size, settings=settings)
    data = _training_data(options, wrapped)
    require(
        data.spec.is_anomaly or data.spec.task == wrapped.task,
        f"{wrapped.name} is for {wrapped.task}, and {data.spec.name} is for {data.spec.task}. "
        "If it was trained on another data set, name that with --trained-on.",
    )
    info = MethodInfo(
        data,
        options.seed or 0,
        device,
        options.variant,
        scores=[name for name in dict.fromkeys(options.scores or ()) if not is_novelty_map(name)],
        plugins=[str(plugin)] if plugin else [],
    )
    method = WrappedMethod(wrapped, info, options, options.samples, options.memory)
    return _with_additions(method, _mapping_target(wrapped.classes, data, options), options)


def _open_object(
    given: Any, plugin: Plugin | None, options: Options, device: torch.device
) -> BaseMethod:
    if isinstance(given, nn.Module) and not hasattr(given, "predict"):
        raise UserError(
            f"{type(given).__name__} is a network, and no method yet. Give it to pixeldoubt.wrap, "
            "with its classes and its normalisation."
        )
    info = MethodInfo(_training_data(options), options.seed or 0, device, options.variant)
    check_for_own_class(options)
    target = _mapping_target(info.data.spec.classes, info.data, options)
    origin = str(plugin) if plugin else None
    method = ObjectMethod(given, info, options, origin, target.spec if target else None)
    return _with_additions(method, target, options)


def _with_additions(method: BaseMethod, target: DataConfig | None, options: Options) -> BaseMethod:
    """Return a method from outside with its classes mapped and a novelty map, where they apply."""
    if target is not None:
        method = MappedMethod(method, target, _classes_file(options))
    novelty_maps = [score for score in options.scores or () if is_novelty_map(score)]
    if novelty_maps:
        method = NoveltyMethod(method, novelty_maps)
    if not method.needs_photos:
        instead = "Or add something to fit, such as --scores novelty."
        options.refuse("a method that fits nothing on photos", "fit_on", instead=instead)
    return method


def _classes_file(options: Options) -> Path | None:
    return Path(options.classes) if options.classes else None


def _mapping_target(
    classes: Sequence[str], trained_on: DataConfig, options: Options
) -> DataConfig | None:
    """Return the data set onto whose classes a method's are mapped, or None if they stay.

    That is the scored data set if `--classes` or a shipped mapping leads there. Otherwise it is
    the training data set, if the method names its classes otherwise than that does.
    """
    if not trained_on.name:  # A wrapped network predicts photos without any data set.
        require(not options.classes, "--classes needs the --dataset whose classes it lists.")
        return None
    scored = DataConfig(*trained_on.located(options.dataset, options.root))
    if scored.spec.name == trained_on.spec.name:
        scored = trained_on
    has_classes = bool(classes) and bool(scored.spec.classes) and not scored.spec.is_anomaly
    if options.classes:
        require(has_classes, f"{scored.spec.name} has no classes to match. Leave out --classes.")
        return scored
    if has_classes and not trained_on.held_out and shipped_mapping(classes, scored.spec.name):
        return scored
    own = trained_on.spec
    if classes and own.classes and not own.is_anomaly and list(classes) != own.classes:
        return trained_on
    return None


def _training_data(options: Options, wrapped: Wrapped | None = None) -> DataConfig:
    """Return the training data of a method from outside. By default it is the scored data set."""
    trained_on = options.trained_on or (wrapped.trained_on if wrapped else None)
    if trained_on and not (options.dataset and _is_same(trained_on, options.dataset)):
        # Without --dataset, --data.root is the training set's.
        root = options.trained_on_root if options.dataset else options.root
        data = DataConfig(trained_on, root)
    elif options.dataset:
        data = DataConfig(options.dataset, options.trained_on_root or options.root)
    elif wrapped is not None:  # It can still predict photos.
        data = DataConfig("")
        data.spec = Spec("", wrapped.task, classes=wrapped.classes)
        return data
    else:
        raise UserError("Only a run knows its data set. Give --dataset NAME or FILE.")
    data = replace(data, fold=options.fold or 0, held_out=list(options.held_out))
    data.check_held_out()
    return data


def _is_same(trained_on: str, dataset: str) -> bool:
    return DataConfig(trained_on).name == DataConfig(dataset).name
