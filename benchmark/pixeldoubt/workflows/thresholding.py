"""`threshold`: the value of a map that gives a rate of false alarms or of errors."""

import math
import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import torch

from pixeldoubt.common.console import progress_bar, say
from pixeldoubt.common.prefetching import prefetched
from pixeldoubt.common.resampling import Size, size_of
from pixeldoubt.data import Photo
from pixeldoubt.data.checks.fingerprint import image_hash_of
from pixeldoubt.data.checks.survey import image_hashes_in_split
from pixeldoubt.data.config import DataConfig
from pixeldoubt.data.dataset import evenly_spaced
from pixeldoubt.data.files.photos import PhotoSet
from pixeldoubt.distributed import Device, World, choose_device
from pixeldoubt.errors import first_few, require
from pixeldoubt.evaluation.passes import LoadedFrame, Outcome, SplitPass
from pixeldoubt.evaluation.requests import RequestMaker
from pixeldoubt.evaluation.scored_split import ScoredSplit
from pixeldoubt.evaluation.setting import Setting
from pixeldoubt.evaluation.validation import Validation
from pixeldoubt.methods import BaseMethod, PreparedMethod, Request
from pixeldoubt.methods.thresholds import LIKE_SIZE, identify
from pixeldoubt.metrics.flagging import is_score, map_named
from pixeldoubt.metrics.pixels import MetricChoice, flat
from pixeldoubt.metrics.threshold_search import PixelBins, ThresholdSearch
from pixeldoubt.opening import device_of, name_of, open_method
from pixeldoubt.options import NOVELTY_MAPS, Options
from pixeldoubt.options.thresholds import FittedOn, Goal, Threshold, check_free_for
from pixeldoubt.workflows.predicting import Sources, check_for_photos

_SECONDS_PER_GROUP = 2
"""The frames of a video within so many seconds are never divided between blocks."""
_ONLY_OF_EVAL = "threshold", "corruption", "severity", "metrics", "examples", "export", "conformal"
_TRAINED = "The method was trained"
_FITTED = "The method's scores were fitted"

PathLike = str | os.PathLike[str]


def fit_threshold(
    method: Any,
    photos: PathLike | Sequence[PathLike] = (),
    *,
    map: str,
    out: PathLike,
    false_alarms: float | None = None,
    error_rate: float | None = None,
    device: Device = "auto",
    **flags: Any,
) -> Threshold:
    """Fit a threshold and write its file, as `pixeldoubt threshold` does.

    Args:
        method: Anything that `evaluate` takes.
        photos: Normal photos, folders or videos. Without any, a labelled split is used.
        map: `total`, `aleatoric`, `epistemic`, or the name of a score.
        out: The JSON file, which `evaluate` takes as `threshold`.
        false_alarms: The share of normal pixels to flag.
        error_rate: The share of the kept pixels that may be wrong.
        flags: The other options of the command, with `_` for `-`, and `root` for `--data.root`.
    """
    paths = [Path(photos)] if isinstance(photos, str | os.PathLike) else [Path(x) for x in photos]
    goal = Goal.of(false_alarms, error_rate, has_photos=bool(paths))
    options = Options.of(**flags)
    options.refuse("a threshold's fit", *_ONLY_OF_EVAL, instead="It is an option of `eval`.")
    name = name_of(method, options)
    check_free_for(Path(out), name, map)
    sources = None
    if paths:
        instead = "To fit on a data set, leave out the photos."
        options.refuse("photos", "split", "protocol", "align", instead=instead)
        sources = Sources(paths, Path(out))

    own_device = device_of(method)
    world = World(choose_device(cast(Device, own_device.type) if own_device else device))
    needed_scores = [map] if map in NOVELTY_MAPS else []
    opened = open_method(method, options, world.device, needed_scores)
    if sources is None:
        images = _labelled_images(opened, options, world, map, goal)
    else:
        images = _unlabelled_images(opened, sources, options, world, map)

    search = ThresholdSearch(goal)
    count = 0
    for image in images.binned:
        search.add(image.id, image.group, image.bins)
        count += 1
    fit = search.find()

    sizes = sorted(images.sizes, key=lambda size: (math.prod(size), size))
    notes = [*fit.notes, *images.method.fit.notes]
    if is_score(map) and math.prod(sizes[-1]) > LIKE_SIZE * math.prod(sizes[0]):
        notes.append(
            "The photos differ in size, and a score's values depend on the size. The rate holds "
            "for this mix of sizes, and not for each size."
        )
    threshold = Threshold(
        map=map,
        value=fit.value,
        goal=goal.name,
        wanted=goal.rate,
        reached=fit.reached,
        held_out=fit.held_out,
        notes=notes,
        method=identify(images.method, name, options.scores or (), map, sizes[0], images.align),
        fitted_on=FittedOn(
            images.name, count, fit.blocks, fit.pixels, sizes, sorted(images.hashes)
        ),
    )
    threshold.write(Path(out))
    return threshold


class _BinnedImage(NamedTuple):
    id: str
    group: str
    bins: PixelBins


@dataclass(frozen=True)
class _Images:
    """The images to fit on, which have been checked, and the method that is ready for them."""

    name: str
    method: PreparedMethod
    sizes: Collection[Size]
    hashes: Collection[str]
    binned: Iterator[_BinnedImage]
    """Predicts the images one at a time."""
    align: str | None = None


def _unlabelled_images(
    opened: BaseMethod, sources: Sources, options: Options, world: World, map_name: str
) -> _Images:
    """Return a user's normal photos and videos, of which every pixel counts."""
    check_for_photos(opened.info, options)
    reader = sources.reader(opened.info)
    # Frames that were saved as 9.png and 10.png are neighbours.
    photo_ids = sorted(sources.stills, key=_natural_order)
    frames = [(photo_id, 0) for photo_id in photo_ids]
    for video_id, video in sources.videos.items():
        video.warn_if_cut_off()
        frames += [(video_id, index) for index in range(video.count)]
    chosen: dict[str, set[int]] = {}  # The indices of a video's frames. A photo has only 0.
    for source_id, index in evenly_spaced(frames, options.limit or len(frames)):
        chosen.setdefault(source_id, set()).add(index)

    sizes = {video.size for video_id, video in sources.videos.items() if video_id in chosen}
    hashes: set[str] = set()
    paths = [path for photo_id, path in sources.stills.items() if photo_id in chosen]
    for image in prefetched(reader.read, paths):
        sizes.add((image.shape[0], image.shape[1]))
        hashes.add(image_hash_of(image))
    if opened.info.history is not None:
        _refuse_seen(hashes, opened.info.history.seen["training"], _TRAINED)

    fits_score_on_photos = is_score(map_name) and opened.needs_photos
    validation = sources.validation(opened, reader, options, world)
    method = validation.prepared
    if fits_score_on_photos:
        fitted_on = method.fit.seen.get("fitting")
        if fitted_on is None:  # Without --fit-on, the training split has served.
            fitted_on = image_hashes_in_split(validation.training_data.dataset, "train", world)
        _refuse_seen(hashes, fitted_on, _FITTED)

    def binned() -> Iterator[_BinnedImage]:
        count = sum(len(indices) for indices in chosen.values())
        with progress_bar() as bar:
            images = _read_chosen(sources, reader, chosen)
            for image_id, group, image in bar.track(images, count, description="Predicting"):
                # Each frame has draws of its own, so that the threshold suits any other draws.
                maps = method.predict(image, image_id, probabilities=False)
                if not maps.is_finite:
                    raise opened.not_finite_error(Request(image_id))
                values = map_named(maps, map_name).flatten().numpy()
                yield _BinnedImage(image_id, group, PixelBins.of(values))

    name = first_few([path.resolve().name for path in sources.given])
    return _Images(name, method, sizes, hashes, binned())


def _read_chosen(
    sources: Sources, reader: PhotoSet, chosen: dict[str, set[int]]
) -> Iterator[tuple[str, str, Photo]]:
    """Yield the id, the group and the pixels of each chosen photo and frame."""
    for source_id, indices in chosen.items():
        if source_id in sources.stills:
            yield source_id, source_id, reader.read(sources.stills[source_id])
            continue
        frames = sources.videos[source_id].frames(indices)
        for index, (seconds, image) in zip(sorted(indices), frames, strict=True):
            group = f"{source_id} at {seconds // _SECONDS_PER_GROUP}"
            yield f"{source_id}/{index:06d}", group, image


def _labelled_images(
    opened: BaseMethod, options: Options, world: World, map_name: str, goal: Goal
) -> _Images:
    """Return a held-out split, of which the pixels count that `eval` would score."""
    setting = _held_out_setting(opened, options, world)
    split = ScoredSplit(setting.split, setting.protocol, world)
    frames = split.split.frames
    hashes = setting.survey.fingerprint.images
    trained_on = setting.seen.get("training", frozenset())
    _refuse_seen(hashes, trained_on, _TRAINED)

    request_maker = RequestMaker([frame.id for frame in frames], split.split)
    requests = request_maker.for_split(split.split)
    first = frames[0].read().image, requests[frames[0].id]
    validation = Validation(
        opened, setting.training_data, request_maker, first, trained_on, options.fit_on_location
    )
    validation.forget_samples()
    method = validation.prepared.under(split.protocol)
    if is_score(map_name):
        _refuse_seen(hashes, method.fit.seen.get("fitting", ()), _FITTED)
    needs_errors = goal.name == "error_rate"
    require(
        not (needs_errors and "prediction" in method.missing),
        "It gives scores alone, and so has no errors. Use --false-alarms.",
    )

    def bins_of(frame: LoadedFrame) -> Outcome:
        samples = method.samples(frame.sample.image, frame.request)
        maps = method.combine(samples, frame.request, size_of(frame.target), frame.target)
        if not maps.is_finite:
            raise opened.not_finite_error(frame.request)
        plane = map_named(maps, map_name).flatten()
        values = []
        wrong = []
        for truth in frame.truth.by_rater:
            counted = split.metrics.counted(truth.target, truth.region).flatten()
            out_of_distribution = flat(truth.unseen)
            if needs_errors:
                wrong.append(split.metrics.pixels(maps, truth, MetricChoice())["wrong"][counted])
            elif out_of_distribution is not None and not setting.is_other_dataset:
                counted = counted & ~out_of_distribution
            values.append(plane[counted])
        is_wrong = torch.cat(wrong).cpu().numpy() if wrong else None
        return Outcome(PixelBins.of(torch.cat(values).cpu().numpy(), is_wrong))

    # A frame that repeats another joins that frame's block.
    groups = [frames[index].block for index in setting.survey.first_occurrences]
    outcomes = SplitPass(method, split, requests).values("Predicting", bins_of)
    binned = (
        _BinnedImage(frame.id, group, bins)
        for group, (frame, bins) in zip(groups, outcomes, strict=True)
    )
    name = f"{split.split.spec.name} {split.split.name}"
    return _Images(name, method, setting.photo_sizes, hashes, binned, split.protocol.align)


def _held_out_setting(opened: BaseMethod, options: Options, world: World) -> Setting:
    """Return the method's setting on `--split`, or else on the calibration or validation split."""
    data = opened.info.data
    require(bool(options.dataset or data.name), "Give some normal photos, or a --dataset.")
    spec = DataConfig(*data.located(options.dataset, options.root)).spec
    require(
        not spec.is_anomaly,
        f"{spec.name} only tests. Fit the threshold on normal photos, or on another --dataset.",
    )
    split_name = options.split or spec.calibration_split or spec.validation_split
    require(
        split_name != "train",
        "A method is surer of its training images than of new ones, so the rate would not hold. "
        "Leave out --split.",
    )
    setting = Setting(opened, replace(options, split=split_name), world)
    require(
        setting.labels_apply,
        f"The labels of {spec.name} are not those that this method predicts. Map them with "
        "--classes, or give its photos with --false-alarms.",
    )
    for note in setting.notes:
        say(note)
    return setting


def _refuse_seen(hashes: Collection[str], seen: Collection[str], use: str) -> None:
    """Refuse images that the method has learnt from. `use` begins the message."""
    shared = set(hashes).intersection(seen)
    require(
        not shared,
        f"{use} on {len(shared)} of these images. Its maps are lower there than on new images, so "
        "the rate would not hold. Give other images.",
    )


def _natural_order(name: str) -> list[str | int]:
    """Return a key that sorts the numbers in a name by their value."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]
