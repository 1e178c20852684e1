"""A method's maps for a user's own photos and videos, and their ranking by doubt."""

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np
from rich.markup import escape

from pixeldoubt.common.console import progress_bar, say
from pixeldoubt.common.files import check_writable
from pixeldoubt.common.locking import locked
from pixeldoubt.common.prefetching import prefetched
from pixeldoubt.common.resampling import size_of
from pixeldoubt.common.seeding import hash_of
from pixeldoubt.common.spooling import SpoolError
from pixeldoubt.data import Photo
from pixeldoubt.data.files.photos import PhotoSet
from pixeldoubt.data.files.videos import Video, has_mark, is_video, write_video
from pixeldoubt.distributed import World
from pixeldoubt.errors import UserError, require
from pixeldoubt.evaluation import Example, photos
from pixeldoubt.evaluation.ranking_file import Ranking
from pixeldoubt.evaluation.requests import RequestMaker
from pixeldoubt.evaluation.training_data import TrainingData
from pixeldoubt.evaluation.validation import Validation
from pixeldoubt.inference import Prediction
from pixeldoubt.methods import MethodInfo, PreparedMethod, Request
from pixeldoubt.opening import open_method
from pixeldoubt.options import Options
from pixeldoubt.reporting import colouring_for, draw_panel, save_png
from pixeldoubt.reporting.panels import pictures_of

T = TypeVar("T")
Output = Literal["maps", "labels", "ranking"]
_SCALE_FRAMES = 8
"""Of a video, at even steps. They fix its colour scales."""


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
    """Write the maps with their ranking, or only one of label ids and ranking.

    Gives the number of photos and frames.
    """
    paths = photos.find_photos(sources, out)
    videos = {key: Video(x) for key, x in paths.items() if is_video(x)}
    require(
        output != "labels" or not (videos or rank_by or region),
        "--label-ids writes only a PNG for each photo. Leave out videos, --rank-by and --region.",
    )
    regions = photos.Regions(region)
    check_writable(out)
    method = open_method(given, options, world.device)
    _check(method.info, options, output == "labels")
    stills = {key: path for key, path in paths.items() if key not in videos}
    photo_set = photos.photo_set(list(stills.values()), method.info.levels)
    first_id = next(iter(stills or videos))
    first_image = photo_set.read(stills[first_id]) if stills else videos[first_id].first

    data = TrainingData(method.info, world)
    request_maker = RequestMaker(scored_ids=list(paths))
    validation = Validation(method, data, request_maker, (first_image, Request(first_id)))
    for note in validation.prepared.fit.notes:
        say(note)
    job = _Job(validation.prepared, stills, photo_set, videos, regions, out)
    with locked(out):
        if output == "labels":
            job.write_labels()
        else:
            thresholds = _thresholds(validation, data, bool(region))
            job.write(thresholds, rank_by, with_maps=output == "maps")
    return len(stills) + sum(video.count for video in videos.values())


class _Job:
    """Every file is read before any is written, so that a bad one leaves nothing half done."""

    def __init__(
        self,
        method: PreparedMethod,
        paths: Mapping[str, Path],
        photo_set: PhotoSet,
        videos: Mapping[str, Video],
        regions: photos.Regions,
        out: Path,
    ) -> None:
        self._method, self._paths, self._videos, self._out = method, paths, videos, out
        self._regions = regions
        self._read = photo_set.read

    def write_labels(self) -> None:
        method = self._method
        require(not method.missing, "It gives scores alone. Leave out --label-ids.")
        marks = self._marks("labels")

        def save(found: tuple[str, Prediction]) -> None:
            key, maps = found
            path = self._out / f"{key}.png"
            if method.info.is_opaque:
                photos.check_same_labels(path, maps, method.info.data.spec)
            photos.save_label_ids(path, maps, method.info.data.spec, method.definition, marks[key])

        list(prefetched(save, self._predictions()))

    def write(self, thresholds: Mapping[str, float], rank_by: str | None, with_maps: bool) -> None:
        method, marks = self._method, self._marks("maps" if with_maps else "ranking")
        has_region = bool(self._regions.place)
        identity = hash_of(
            method.definition, method.signature.samples, *method.info.scores, has_region
        )
        ranking = Ranking(
            self._out, identity, thresholds, rank_by, may_change=method.info.is_opaque
        )
        for key, path in self._paths.items():
            ranking.check_free_for(key, marks[key], path)
        for key, video in self._videos.items():
            marks[key] = self._checked(key, video, ranking, identity, with_maps)

        def save(found: tuple[str, Prediction]) -> None:
            key, maps = found
            region = self._regions.of(key, size_of(maps.prediction), self._paths[key])
            ranking.add(key, marks[key], maps, region)
            if with_maps:
                photos.save_maps(self._out / f"{key}.npz", maps, method.definition, marks[key])

        list(prefetched(save, self._predictions()))
        ranking.write()
        if with_maps and self._paths:
            self._draw_panels()
        for key, video in self._videos.items():
            frames = self._frames(key, video, ranking, marks[key])
            if with_maps:
                film = self._film(key, video, frames)
                write_video(self._out / f"{key}.mp4", film, video.timing.rate, marks[key])
            else:
                deque(frames, maxlen=0)
            ranking.write()

    def _marks(self, output: Output) -> dict[str, str]:
        marks = {}
        for key, path in _tracked(self._paths.items(), len(self._paths), "Reading"):
            marks[key] = photos.source_of(image := self._read(path), self._method)
            self._regions.of(key, image.shape[:2], path)
            if output != "ranking":
                photos.check_free_for(self._out, key, path, marks[key], output == "labels")
        return marks

    def _maps(self, image: Photo, key: str) -> Prediction:
        return self._method.predict(image, key, probabilities=False)

    def _frame_maps(self, image: Photo, key: str, seconds: float) -> Prediction:
        """The frames of a video share its id, and so its draws. Their time tells them apart."""
        return self._method.predict(image, key, probabilities=False, view=f"{seconds:.3f}s")

    def _predictions(self) -> Iterator[tuple[str, Prediction]]:
        keys = _tracked(self._paths, len(self._paths), "Predicting")
        for key, image in zip(keys, prefetched(self._read, self._paths.values()), strict=True):
            yield key, self._maps(image, key)

    def _draw_panels(self) -> None:
        """The colour scales are shared, so no panel can be drawn until all the maps are known."""

        def examples(description: str) -> Iterator[Example]:
            for key, path in _tracked(self._paths.items(), len(self._paths), description):
                yield Example(key, self._read(path), photos.load_maps(self._out / f"{key}.npz"))

        colouring = colouring_for(self._method.info.data.spec, examples("Choosing scales"))
        panels = ((f"{x.id}.png", draw_panel([x], colouring)) for x in examples("Drawing"))
        list(prefetched(lambda pair: save_png(self._out / pair[0], pair[1]), panels))

    def _checked(
        self, key: str, video: Video, ranking: Ranking, identity: str, with_maps: bool
    ) -> str:
        """A video's mark, unless its files would replace anything but themselves."""
        with video.path.open("rb") as file:
            mark = hash_of(hashlib.file_digest(file, "sha256").hexdigest(), identity)
        video.warn_if_cut_off()
        for index in range(video.count):
            ranking.check_free_for(_frame_id(key, index), mark, video.path)
        self._regions.of(key, video.size, video.path)
        if with_maps and (film := self._out / f"{key}.mp4").exists():
            require(
                has_mark(film, mark),
                f"{film} exists, and is not of this method's maps of {video.path}. Choose another "
                "--out.",
            )
        return mark

    def _frames(self, key: str, video: Video, ranking: Ranking, mark: str) -> Iterator[Example]:
        """All have the same draws, so that only a change in the picture changes the maps."""
        region = self._regions.of(key, video.size, video.path)
        for index, (seconds, image) in enumerate(_tracked(video.frames(), video.count, key)):
            maps = self._frame_maps(image, key, seconds)
            ranking.add(_frame_id(key, index), mark, maps, region, seconds=round(seconds, 3))
            yield Example(key, image, maps)

    def _film(self, key: str, video: Video, frames: Iterator[Example]) -> Iterator[Photo]:
        chosen = set(np.linspace(0, video.count - 1, _SCALE_FRAMES, dtype=int).tolist())
        some = (
            Example(key, image, self._frame_maps(image, key, seconds))
            for seconds, image in video.frames(chosen)
        )
        panels = pictures_of(frames, colouring_for(self._method.info.data.spec, some))
        for panel, repeats in zip(panels, video.timing.repeats, strict=True):
            yield from repeat(panel, repeats)


def _frame_id(key: str, index: int) -> str:
    return f"{key}/{index:06d}"


def _tracked(items: Iterable[T], count: int, description: str) -> Iterator[T]:
    with progress_bar() as progress:
        yield from progress.track(items, count, description=escape(description))


def _thresholds(validation: Validation, data: TrainingData, has_region: bool) -> dict[str, float]:
    try:
        known = data.validation and data.validation.split.frames[0].read()
        if known and known.region is not None and not has_region:
            say("It has learnt only a region of each image. To rank by that alone, give --region.")
        if found := validation.map_thresholds:
            return found
    except SpoolError:
        raise
    except UserError:
        pass  # a fault in that data is no reason to stop
    say("The ranking has no `above` columns, which need the validation data of this method.")
    return {}


def _check(info: MethodInfo, options: Options, labels: bool) -> None:
    require(not info.is_precomputed, "Stored predictions cannot predict. Name a method.")
    require(
        info.depth_scale != "inverse",
        "This model gives depth only up to a scale and a shift, and a photo has no ground truth to "
        "find them by. Name a metric model.",
    )
    if info.history is not None:
        options.refuse("a run's predict", "dataset", "root")
    if labels:
        require(
            info.data.spec.task == "segmentation",
            "This method predicts depth. Leave out --label-ids.",
        )
        require(
            not options.conformal, "A PNG of label ids cannot hold sets. Leave out --conformal."
        )
