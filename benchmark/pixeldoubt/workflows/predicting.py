"""`predict`: a method's maps of a user's own photos and videos, and their ranking."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from pixeldoubt.common.console import say
from pixeldoubt.common.files import check_writable
from pixeldoubt.common.locking import locked
from pixeldoubt.common.seeding import hash_of
from pixeldoubt.common.spooling import SpoolError
from pixeldoubt.data.files.videos import Video, is_video
from pixeldoubt.distributed import World
from pixeldoubt.errors import UserError, require
from pixeldoubt.evaluation.photos import Regions, find_photos, photo_set
from pixeldoubt.evaluation.ranking_file import Ranking
from pixeldoubt.evaluation.requests import RequestMaker
from pixeldoubt.evaluation.training_data import TrainingData
from pixeldoubt.evaluation.validation import Validation
from pixeldoubt.methods import MethodInfo, Request
from pixeldoubt.opening import open_method
from pixeldoubt.options import Options
from pixeldoubt.workflows.photo_jobs import PhotoJob, VideoJob

Output = Literal["maps", "labels", "ranking"]
"""What is written: the maps with their ranking, only PNGs of label ids, or only the ranking."""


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
    paths = find_photos(sources, out)
    videos = {key: Video(path) for key, path in paths.items() if is_video(path)}
    stills = {key: path for key, path in paths.items() if key not in videos}
    if output == "labels":
        require(
            not (videos or rank_by or region),
            "--label-ids writes only a PNG for each photo. Leave out videos, --rank-by and "
            "--region.",
        )
    regions = Regions(region)
    check_writable(out)

    opened = open_method(given, options, world.device)
    _check_options(opened.info, options, output)
    reader = photo_set(list(stills.values()), opened.info.levels)
    first_id = next(iter(stills or videos))
    first_image = reader.read(stills[first_id]) if stills else videos[first_id].first
    data = TrainingData(opened.info, world)
    request_maker = RequestMaker(scored_ids=list(paths))
    first = first_image, Request(first_id)
    validation = Validation(opened, data, request_maker, first, fit_on=options.fit_on_location)
    method = validation.prepared
    for note in method.fit.notes:
        say(note)

    photo_job = PhotoJob(method, stills, reader, regions, out)
    with locked(out):
        if output == "labels":
            photo_job.write_labels()
            return len(stills)
        thresholds = _ranking_thresholds(validation, data, has_region=region is not None)
        validation.forget_samples()
        samples = method.signature.samples
        method_hash = hash_of(method.definition, samples, *method.info.scores, region is not None)
        with_maps = output == "maps"
        photo_job.check_files(with_maps)
        ranking = Ranking(out, method_hash, thresholds, rank_by, may_change=method.info.is_opaque)
        photo_job.check_ranking(ranking)
        video_jobs = [
            VideoJob(method, key, video, method_hash, regions, out) for key, video in videos.items()
        ]
        for job in video_jobs:
            job.check(ranking, with_maps)

        photo_job.write(ranking, with_maps)
        for job in video_jobs:
            job.write(ranking, with_maps)
        photo_job.progress.clear()
        for job in video_jobs:
            job.progress.clear()
    return len(stills) + sum(video.count for video in videos.values())


def _check_options(info: MethodInfo, options: Options, output: Output) -> None:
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
    if output == "labels":
        require(
            info.data.spec.task == "segmentation",
            "This method predicts depth. Leave out --label-ids.",
        )
        require(
            not options.conformal, "A PNG of label ids cannot hold sets. Leave out --conformal."
        )


def _ranking_thresholds(
    validation: Validation, data: TrainingData, has_region: bool
) -> Mapping[str, float]:
    """Return the thresholds of the ranking's `above` columns, or none if their data is lacking."""
    thresholds: Mapping[str, float] = {}
    try:
        if data.validation is not None and not has_region:
            sample = data.validation.split.frames[0].read()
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
