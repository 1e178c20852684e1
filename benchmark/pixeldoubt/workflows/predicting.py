"""`predict`: a method's maps of a user's own photos and videos, and their ranking."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from pixeldoubt.common.console import say
from pixeldoubt.common.files import check_writable
from pixeldoubt.common.locking import locked
from pixeldoubt.common.seeding import hash_of
from pixeldoubt.common.spooling import SpoolError
from pixeldoubt.data.files.photos import PhotoSet
from pixeldoubt.data.files.videos import Video, is_video
from pixeldoubt.distributed import World
from pixeldoubt.errors import UserError, require
from pixeldoubt.evaluation.flagged_files import FlaggedFiles
from pixeldoubt.evaluation.photos import Regions, find_photos, photo_set, what_decides_maps
from pixeldoubt.evaluation.ranking_file import Ranking
from pixeldoubt.evaluation.requests import RequestMaker
from pixeldoubt.evaluation.training_data import TrainingData
from pixeldoubt.evaluation.validation import Validation
from pixeldoubt.methods import BaseMethod, MethodInfo, Request
from pixeldoubt.methods.thresholds import check_method, check_sizes, size_note
from pixeldoubt.metrics.threshold_search import percent
from pixeldoubt.opening import name_of, open_method
from pixeldoubt.options import Options
from pixeldoubt.options.thresholds import Threshold
from pixeldoubt.workflows.photo_jobs import PhotoJob
from pixeldoubt.workflows.video_job import VideoJob

Output = Literal["maps", "labels", "ranking"]
"""What is written: the maps with their ranking, only PNGs of label ids, or only the ranking."""


class Sources:
    """The photos and the videos in some files and folders, by id.

    Args:
        out: Where the command writes. Files there are not taken for photos.
    """

    def __init__(self, given: Sequence[Path], out: Path) -> None:
        self.given = given
        paths = find_photos(given, out)
        self.videos = {key: Video(path) for key, path in paths.items() if is_video(path)}
        self.stills = {key: path for key, path in paths.items() if key not in self.videos}

    def reader(self, info: MethodInfo) -> PhotoSet:
        """Return the reader of the photos for a method."""
        return photo_set(list(self.stills.values()), info.levels)

    def validation(
        self, method: BaseMethod, reader: PhotoSet, options: Options, world: World
    ) -> Validation:
        """Fit what the method needs before it can predict these photos."""
        first_id = next(iter(self.stills or self.videos))
        image = reader.read(self.stills[first_id]) if self.stills else self.videos[first_id].first
        return Validation(
            method,
            TrainingData(method.info, world),
            RequestMaker(scored_ids=[*self.stills, *self.videos]),
            first_image=(image, Request(first_id)),
            fit_on=options.fit_on_location,
        )


def predict(
    given: Any,
    sources: Sequence[Path],
    out: Path,
    options: Options,
    world: World,
    output: Output = "maps",
    rank_by: str | None = None,
    region: Path | None = None,
) -> int:
    """Predict some photos and videos into a folder, and return the number of photos and frames.

    Every file is read before any is written, so that a bad one leaves nothing half done. What
    an earlier command has finished in `out` is not predicted again.

    Args:
        given: Anything that `open_method` takes.
        rank_by: The column that orders the ranking.
        region: A mask, or a folder of masks, of the pixels by which the images are ranked.
    """
    found = Sources(sources, out)
    if output == "labels":
        require(
            not (found.videos or rank_by or region or options.threshold),
            "--label-ids writes only a PNG for each photo. Leave out videos, --rank-by, --region "
            "and --threshold.",
        )
    regions = Regions(region)
    check_writable(out)
    threshold = None
    needed_scores = []
    if options.threshold is not None:
        threshold = Threshold.read(options.threshold)
        needed_scores = threshold.method.built_in_scores

    opened = open_method(given, options, world.device, needed_scores)
    check_for_photos(opened.info, options)
    if output == "labels":
        _check_for_labels(opened.info, options)
    reader = found.reader(opened.info)
    validation = found.validation(opened, reader, options, world)
    method = validation.prepared
    for note in method.fit.notes:
        say(note)
    if threshold is not None:
        check_method(threshold, method, name_of(given, options))

    photo_job = PhotoJob(method, found.stills, reader, regions, out, threshold)
    with locked(out):
        if output == "labels":
            photo_job.write_labels()
            return len(found.stills)
        with_maps = output == "maps"
        photo_job.check_files(with_maps)
        if threshold is not None:
            sizes = photo_job.sizes | {video.size for video in found.videos.values()}
            check_sizes(threshold, sizes)
            if remark := size_note(threshold, sizes):
                say(remark)

        has_region = region is not None
        above = _ranking_thresholds(validation, has_region)
        validation.forget_samples()
        method_hash = hash_of(*what_decides_maps(method, threshold), has_region)
        ranking = Ranking(out, method_hash, above, rank_by, method.info.is_opaque, threshold)
        flagged = FlaggedFiles(out, threshold) if threshold is not None and with_maps else None
        photo_job.check_outputs(ranking, flagged)
        video_jobs = [
            VideoJob(method, key, video, method_hash, regions, out, flagged)
            for key, video in found.videos.items()
        ]
        for job in video_jobs:
            job.check(ranking, with_maps, found.stills)

        photo_job.write(ranking, with_maps, flagged)
        for job in video_jobs:
            job.write(ranking, with_maps)
        photo_job.progress.clear()
        for job in video_jobs:
            job.progress.clear()
    if threshold is not None:
        say(
            f"Flagged {percent(ranking.mean_of('flagged_share'))} of the pixels of the images in "
            f"{ranking.path}, against {percent(1 - threshold.reached.kept_share)} on the images "
            "that the threshold was fitted on."
        )
    return len(found.stills) + sum(video.count for video in found.videos.values())


def check_for_photos(info: MethodInfo, options: Options) -> None:
    """Refuse a method, or an option, that cannot serve for photos without ground truth."""
    require(not info.is_precomputed, "Stored predictions cannot predict. Name a method.")
    require(
        info.depth_scale != "inverse",
        "This model gives depth only up to a scale and a shift, and a photo has no ground truth to "
        "find them by. Name a metric model, or add --metres if this one was trained for metres.",
    )
    if info.history is not None:  # It knows its own data set.
        instead = "It predicts its own classes, unless --classes maps them onto those of --dataset."
        if info.mapped_to is None:
            options.refuse("a run's predict", "dataset", "root", instead=instead)


def _check_for_labels(info: MethodInfo, options: Options) -> None:
    require(
        info.data.spec.task == "segmentation", "This method predicts depth. Leave out --label-ids."
    )
    require(not options.conformal, "A PNG of label ids cannot hold sets. Leave out --conformal.")


def _ranking_thresholds(validation: Validation, has_region: bool) -> Mapping[str, float]:
    """Return the thresholds of the ranking's `above` columns, or none if their data is lacking."""
    thresholds: Mapping[str, float] = {}
    try:
        split = validation.training_data.validation
        if split is not None and not has_region:
            sample = split.split.frames[0].read()
            if sample.region is not None:
                say(
                    "It has learnt only a region of each image. To rank by that alone, give "
                    "--region."
                )
        thresholds = validation.map_thresholds
    except SpoolError:
        raise
    except UserError:
        pass  # A fault in the validation data is no reason not to predict.
    if not thresholds:
        say("The ranking has no `above` columns, which need the validation data of this method.")
    return thresholds
