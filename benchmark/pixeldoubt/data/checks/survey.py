"""What a whole split shows that no single file does. Every command that uses a split takes one.

Each frame is reduced to a `Reading`, so that no image has to stay in memory. A `Survey` of the
readings gives the split's fingerprint, its figures, and signs that its files are misread.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from typing_extensions import override

from pixeldoubt.common.targets import HOLE, VOID
from pixeldoubt.data.checks.fingerprint import Fingerprint, combine_fingerprints, fingerprint_of
from pixeldoubt.data.checks.mask_conflicts import mask_conflicts
from pixeldoubt.data.dataset import Dataset, Frame, Sample, Split
from pixeldoubt.data.description.spec import ANOMALY_CLASSES, OwnSpec, Spec
from pixeldoubt.distributed import World
from pixeldoubt.errors import UserError, first_few

_OTHER_UNITS_RATIO = 200
"""A frame this many times deeper or shallower than its split's typical frame is in other units."""
_LEAST_AGREEMENT = 0.25
"""Two raters who agree on a smaller share of pixels cannot mean the same by their values."""
_ANOMALY = ANOMALY_CLASSES.index("anomaly")


class DepthSummary(NamedTuple):
    """The depths of one frame, in metres."""

    valid_count: int
    """The number of depths within the range of the default protocol."""
    valid_sum: float
    least: float
    """This and the next two are of all measured depths, whether in that range or not."""
    median: float
    greatest: float


@dataclass(frozen=True)
class Reading:
    """What a survey keeps of one frame. `area` and the valid pixels count once for each rater."""

    frame_id: str
    fingerprint: Fingerprint
    size: tuple[int, ...]
    """(height, width)."""
    raters: int
    area: int
    """The number of pixels in the frame's region, or in the whole frame if it has no region."""
    valid_pixels: int
    """The number of pixels with a label, or with a depth in the default protocol's range."""
    stray_pixels: int
    """The number of pixels that are void because their colour belongs to no class."""
    looks: Mapping[int, str]
    """How the mask's file shows each class."""
    is_disputed: bool
    """Whether two raters agree on so little that they cannot mean the same by their values."""
    class_counts: list[int]
    """The number of pixels of each class. Empty for depth."""
    depths: DepthSummary | None
    """None for segmentation, and for a frame without a measured depth."""


def reading_of(spec: Spec, frame: Frame, sample: Sample) -> Reading:
    """Reduce a frame that has been read to what a survey needs of it."""
    targets = sample.targets
    stacked = np.concatenate(targets)
    class_counts: list[int] = []
    depths = None
    if spec.task == "depth":
        depths = _summarise_depths(spec, stacked)
        valid_pixels = 0 if depths is None else depths.valid_count
    else:
        counts = np.bincount(stacked.ravel(), minlength=VOID + 1)
        class_counts = counts[: len(spec.classes)].tolist()
        valid_pixels = sum(class_counts)

    area = sample.target.size if sample.region is None else int(sample.region.sum())
    return Reading(
        frame_id=frame.id,
        fingerprint=fingerprint_of(frame.id, sample),
        size=sample.target.shape,
        raters=len(targets),
        area=len(targets) * area,
        valid_pixels=valid_pixels,
        stray_pixels=sample.stray_pixels,
        looks=sample.looks,
        is_disputed=any(_barely_agree(first, second) for first, second in combinations(targets, 2)),
        class_counts=class_counts,
        depths=depths,
    )


def _summarise_depths(spec: Spec, depth: NDArray[Any]) -> DepthSummary | None:
    measured = depth[depth > HOLE]
    if measured.size == 0:
        return None
    nearest, farthest = spec.protocol().depth_range or (HOLE, math.inf)
    valid = measured[(measured > nearest) & (measured < farthest)]
    least, median, greatest = np.quantile(measured, [0, 0.5, 1]).tolist()
    return DepthSummary(valid.size, float(valid.sum(dtype=np.float64)), least, median, greatest)


def _barely_agree(first: NDArray[Any], second: NDArray[Any]) -> bool:
    """Return whether two raters agree on too few of the pixels that both have labelled."""
    labelled = (first != VOID) & (second != VOID)
    agreeing = labelled & (first == second)
    return bool(agreeing.sum() < _LEAST_AGREEMENT * labelled.sum())


class Survey(ABC):
    """What the readings of a split show together. They are in the order of its frames."""

    def __init__(self, split: Split, readings: Sequence[Reading]) -> None:
        self.split = split
        self.readings = readings
        self.valid = sum(reading.valid_pixels for reading in readings)
        """The number of valid pixels in the split, counted once for each rater."""

    @cached_property
    def fingerprint(self) -> Fingerprint:
        """The fingerprint of the whole split."""
        return combine_fingerprints(reading.fingerprint for reading in self.readings)

    @cached_property
    def first_occurrences(self) -> list[int]:
        """For each frame, the index of the first frame with the same image and target."""
        first_index: dict[tuple[frozenset[str], str], int] = {}
        indices = []
        for index, reading in enumerate(self.readings):
            content = reading.fingerprint.images, reading.fingerprint.targets
            indices.append(first_index.setdefault(content, index))
        return indices

    @property
    @abstractmethod
    def figures(self) -> dict[str, Any]:
        """The task's statistics of the targets, under the keys of `data check --json`."""

    @property
    @abstractmethod
    def degeneracy(self) -> str | None:
        """A sentence that says why a constant prediction would be perfect here, if it would."""

    def check(self) -> None:
        """Refuse a split that cannot be trained on or scored, with the first of its `faults`."""
        for fault in self.faults():
            raise UserError(fault)

    def faults(self) -> Iterator[str]:
        """Yield a message for each sign that the files do not mean what they were read as."""
        if self.valid == 0:
            yield (
                f"No pixel of the {self.split.name} split has a valid target: each is ignored, "
                "or is no positive depth within the range."
            )

    def caveats(self) -> Iterator[str]:
        """Yield what a reader of the scores should know about the split."""
        name = self.split.name
        readings = self.readings

        with_strays = [reading.frame_id for reading in readings if reading.stray_pixels]
        if with_strays:
            stray_pixels = sum(reading.stray_pixels for reading in readings)
            yield (
                f"{stray_pixels:,} pixels of {name} have a stray colour, which is no class's, and "
                f"are void: {first_few(with_strays)}."
            )

        empty = [reading.frame_id for reading in readings if reading.valid_pixels == 0]
        if empty:
            yield f"{len(empty)} {name} frame(s) have no valid pixel: {first_few(empty)}."

        repeats = [
            f"{readings[index].frame_id} = {readings[original].frame_id}"
            for index, original in enumerate(self.first_occurrences)
            if original != index
        ]
        if repeats:
            yield f"{len(repeats)} {name} frame(s) repeat another: {first_few(repeats)}."

        most_raters = max(reading.raters for reading in readings)
        with_fewer = [reading.frame_id for reading in readings if reading.raters < most_raters]
        if with_fewer:
            yield (
                f"{len(with_fewer)} {name} frame(s) have fewer than {most_raters} raters: "
                f"{first_few(with_fewer)}."
            )

        if self.degeneracy:
            yield self.degeneracy


class _LabelSurvey(Survey):
    """The survey of a segmentation or anomaly split."""

    def __init__(self, split: Split, readings: Sequence[Reading]) -> None:
        super().__init__(split, readings)
        self._class_counts = np.sum([reading.class_counts for reading in readings], axis=0)
        counts = zip(split.spec.classes, self._class_counts, strict=True)
        self._present_classes = [name for name, count in counts if count > 0]
        self._disputed_ids = [reading.frame_id for reading in readings if reading.is_disputed]

    @property
    @override
    def figures(self) -> dict[str, Any]:
        return {"class_shares": (self._class_counts / max(self.valid, 1)).tolist()}

    @property
    @override
    def degeneracy(self) -> str | None:
        if len(self._present_classes) != 1:
            return None
        return f"Every labelled pixel of {self.split.name} is {self._present_classes[0]}."

    @override
    def faults(self) -> Iterator[str]:
        spec = self.split.spec
        has_void = self.valid < sum(reading.area for reading in self.readings)
        if isinstance(spec, OwnSpec) and not spec.labels and has_void and self.degeneracy:
            example = f"{{0: {spec.classes[0]}, {max(spec.ignore):g}: {spec.classes[-1]}}}"
            yield (
                f"{self.degeneracy} The others hold a value that {spec.file} lists under `ignore`. "
                f"If that is a class, take it out of there and write `labels: {example}`. If it "
                "does mean no label, say so by giving each class its value in `labels`."
            )
        if spec.is_anomaly and self._present_classes == ["normal"]:
            yield (
                f"No pixel of {self.split.name} is an anomaly. If the masks mark them with a value "
                "that is ignored, such as 255, list that under `anomaly` in a file of your own."
            )
        frames_with_raters = sum(reading.raters > 1 for reading in self.readings)
        if len(self._disputed_ids) > frames_with_raters / 2:
            yield f"{self._dispute} Save each rater's masks with the same values for the classes."

        looks_by_frame = {reading.frame_id: reading.looks for reading in self.readings}
        yield from mask_conflicts(looks_by_frame, self.split.neighbours)
        yield from super().faults()

    @override
    def caveats(self) -> Iterator[str]:
        yield from super().caveats()
        spec = self.split.spec
        if spec.is_anomaly:
            suspect_ids = [
                reading.frame_id
                for reading in self.readings
                if reading.valid_pixels < reading.area and reading.class_counts[_ANOMALY] == 0
            ]
            if suspect_ids:
                yield (
                    f"{len(suspect_ids)} frame(s) have ignored pixels and no anomaly: "
                    f"{first_few(suspect_ids)}. Check that their anomalies do not have the ignored "
                    "value."
                )
        if self._disputed_ids:
            yield f"{self._dispute} Check that no mask is inverted."

        accounted_for = self._present_classes + spec.void_classes
        absent = [name for name in spec.classes if name not in accounted_for]
        if absent and len(self._present_classes) > 1:
            yield f"No pixel of {self.split.name} has the class {first_few(absent)}."

    @property
    def _dispute(self) -> str:
        """The sentence that names the frames whose raters barely agree."""
        frames = first_few(self._disputed_ids)
        return f"Two raters agree on under a quarter of the pixels of {frames}."


class _DepthSurvey(Survey):
    """The survey of a depth split. Its *typical* depth is the median of the frames' medians."""

    @cached_property
    @override
    def figures(self) -> dict[str, Any]:
        frames = [reading.depths for reading in self.readings if reading.depths is not None]
        if not frames:
            return {"depth_mean": None, "depth_range": None, "depth_median": None}
        valid_sum = np.sum([frame.valid_sum for frame in frames])
        least = min(frame.least for frame in frames)
        greatest = max(frame.greatest for frame in frames)
        return {
            "depth_mean": float(valid_sum / self.valid) if self.valid else None,
            "depth_range": [least, greatest],
            "depth_median": float(np.median([frame.median for frame in frames])),
        }

    @property
    @override
    def degeneracy(self) -> str | None:
        if self.figures["depth_range"] is None:
            return None
        least, greatest = self.figures["depth_range"]
        if least != greatest:
            return None
        return f"Every measured pixel of {self.split.name} is at {least:.4g} m."

    @override
    def faults(self) -> Iterator[str]:
        spec = self.split.spec
        if self._wrong_scale and isinstance(spec, OwnSpec) and spec.units_per_metre is None:
            yield (
                f"{self._wrong_scale} Floats are taken for metres unless {spec.file} declares "
                "units_per_metre: 1000 for millimetres, or 1 if they really are metres."
            )
        if self._mixed_units:
            yield f"{self._mixed_units} Save all in the same units."
        yield from super().faults()

    @override
    def caveats(self) -> Iterator[str]:
        yield from super().caveats()
        if self._wrong_scale:
            yield (
                f"{self._wrong_scale} Check the files' units and, in a data set of your own, "
                "units_per_metre."
            )

    @property
    def _wrong_scale(self) -> str | None:
        """A sentence that says that the typical depth is not a usual one, if it is not."""
        low, high = self.split.spec.usual_depth
        typical = self.figures["depth_median"]
        if typical is None or low <= typical <= high:
            return None
        return (
            f"The depth scale of {self.split.name} looks wrong: its typical depth is "
            f"{typical:.4g} m, where {low:g} to {high:g} m is usual."
        )

    @property
    def _mixed_units(self) -> str | None:
        """A sentence that names the first frame that is in other units than the rest, if any is."""
        typical = self.figures["depth_median"]
        for reading in self.readings:
            if reading.depths is None:
                continue
            median = reading.depths.median
            if abs(np.log(median / typical)) > math.log(_OTHER_UNITS_RATIO):
                return (
                    f"The typical depth of {reading.frame_id} is {median:.4g} m, and that of "
                    f"{self.split.name} is {typical:.4g} m."
                )
        return None


def survey_of(split: Split, readings: Sequence[Reading]) -> Survey:
    """Return the survey of a split, from the readings of its frames in their order."""
    if split.spec.task == "depth":
        return _DepthSurvey(split, readings)
    return _LabelSurvey(split, readings)


def image_hashes_in_split(dataset: Dataset, name: str, world: World) -> frozenset[str]:
    """Return the hashes of the readable images of a split, or none if the split is missing.

    Every rank must call this.
    """
    try:
        frames = dataset.split(name).frames
    except UserError:
        frames = []
    return image_hashes_of(frames, world)


def image_hashes_of(frames: list[Frame], world: World) -> frozenset[str]:
    """Return the hashes of the frames' readable images. Every rank must call this."""
    hashes_by_frame = []
    for frame in world.share(frames):
        hashes: frozenset[str] = frozenset()
        with suppress(UserError):  # The file will be named when it is read for use.
            hashes = fingerprint_of(frame.id, frame.read()).images
        hashes_by_frame.append(hashes)
    return frozenset().union(*world.gather(hashes_by_frame))
