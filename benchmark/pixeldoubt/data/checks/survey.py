"""What a whole split shows that no single file does. Every command that uses a split takes one."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, starmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixeldoubt.common.targets import HOLE, VOID, Task
from pixeldoubt.data.checks.fingerprint import Fingerprint, combine_fingerprints, fingerprint_of
from pixeldoubt.data.dataset import Dataset, Frame, Sample, Split
from pixeldoubt.data.description.spec import OwnSpec, Spec
from pixeldoubt.distributed import World
from pixeldoubt.errors import UserError, first_few

_OTHER_UNITS = 200
"""No camera sees one scene so many times deeper than its usual one."""
_LEAST_AGREEMENT = 0.25


@dataclass(frozen=True)
class Reading:
    """What is kept of one frame."""

    frame_id: str
    fingerprint: Fingerprint
    size: tuple[int, ...]
    stray: int
    looks: Mapping[int, str]
    valid: int
    """Pixels with a target, within the default protocol's range of depths, for each rater."""
    summary: NDArray[Any]
    area: int
    """The pixels of its region, likewise for each rater."""
    raters: int
    is_disputed: bool
    """Whether two raters agree on so little that they cannot mean the same by their values."""


class Survey(ABC):
    """A split's readings, in the order of its frames."""

    def __init__(self, split: Split, readings: Sequence[Reading]) -> None:
        self.split, self.readings = split, readings
        self.valid = sum(reading.valid for reading in readings)
        self._summaries = np.array([reading.summary for reading in readings])

    @staticmethod
    @abstractmethod
    def summarise(spec: Spec, target: NDArray[Any]) -> tuple[int, NDArray[Any]]:
        """The count of valid pixels, and a few numbers about them."""

    @cached_property
    def fingerprint(self) -> Fingerprint:
        return combine_fingerprints(reading.fingerprint for reading in self.readings)

    @cached_property
    def originals(self) -> list[int]:
        """For each frame, the index of the first one with the same image and target."""
        first: dict[object, int] = {}
        prints = (reading.fingerprint for reading in self.readings)
        return [first.setdefault((x.images, x.targets), i) for i, x in enumerate(prints)]

    @property
    @abstractmethod
    def figures(self) -> dict[str, Any]: ...

    @property
    @abstractmethod
    def degeneracy(self) -> str | None:
        """Why a constant prediction would be perfect here, if it would."""

    def faults(self) -> Iterator[str]:
        """Signs that the files do not mean what they were read as."""
        if not self.valid:
            yield (
                f"No pixel of the {self.split.name} split has a valid target: each is ignored, "
                "or is no positive depth within the range."
            )

    def caveats(self) -> Iterator[str]:
        """What a reader of the scores should know."""
        name, readings = self.split.name, self.readings
        if stray := [reading.frame_id for reading in readings if reading.stray]:
            yield (
                f"{sum(x.stray for x in readings):,} pixels of {name} have a stray colour, which "
                f"is no class's, and are void: {first_few(stray)}."
            )
        if empty := [reading.frame_id for reading in readings if not reading.valid]:
            yield f"{len(empty)} {name} frame(s) have no valid pixel: {first_few(empty)}."
        pairs = ((readings[i], readings[first]) for i, first in enumerate(self.originals))
        if repeats := [f"{x.frame_id} = {y.frame_id}" for x, y in pairs if x is not y]:
            yield f"{len(repeats)} {name} frame(s) repeat another: {first_few(repeats)}."
        most = max(reading.raters for reading in readings)
        if fewer := [reading.frame_id for reading in readings if reading.raters < most]:
            yield f"{len(fewer)} {name} frame(s) have fewer than {most} raters: {first_few(fewer)}."
        if self.degeneracy:
            yield self.degeneracy

    def check(self) -> None:
        """Refuse a split that cannot be trained on or scored."""
        for fault in self.faults():
            raise UserError(fault)


class _OfLabels(Survey):
    @staticmethod
    def summarise(spec: Spec, target: NDArray[Any]) -> tuple[int, NDArray[Any]]:
        """The count of each class."""
        counts = np.bincount(target.ravel(), minlength=VOID + 1)[: len(spec.classes)]
        return int(counts.sum()), counts

    @property
    def figures(self) -> dict[str, Any]:
        return {"class_shares": (self._summaries.sum(0) / max(self.valid, 1)).tolist()}

    @property
    def degeneracy(self) -> str | None:
        if len(self._present) != 1:
            return None
        return f"Every labelled pixel of {self.split.name} is {self._present[0]}."

    def faults(self) -> Iterator[str]:
        spec = self.split.spec
        has_void = self.valid < sum(reading.area for reading in self.readings)
        if isinstance(spec, OwnSpec) and not spec.labels and has_void and self.degeneracy:
            value = max(spec.ignore)
            example = f"{{0: {spec.classes[0]}, {value:g}: {spec.classes[-1]}}}"
            yield (
                f"{self.degeneracy} The others hold a value that {spec.file} lists under `ignore`. "
                f"If that is a class, take it out of there and write `labels: {example}`. If it "
                "does mean no label, say so by giving each class its value in `labels`."
            )
        if spec.is_anomaly and self._present == spec.classes[:1]:
            yield (
                f"No pixel of {self.split.name} is an anomaly. If the masks mark them with a value "
                "that is ignored, such as 255, list that under `anomaly` in a file of your own."
            )
        if 2 * len(self._disputed) > sum(reading.raters > 1 for reading in self.readings):
            yield f"{self._dispute} Save each rater's masks with the same values for the classes."
        yield from self._disagreements()
        yield from super().faults()

    def caveats(self) -> Iterator[str]:
        yield from super().caveats()
        spec = self.split.spec
        lacking = (x for x in self.readings if x.valid < x.area and not x.summary[-1])
        if spec.is_anomaly and (frames := [reading.frame_id for reading in lacking]):
            yield (
                f"{len(frames)} frame(s) have ignored pixels and no anomaly: {first_few(frames)}. Check "
                "that their anomalies do not have the ignored value."
            )
        if self._disputed:
            yield f"{self._dispute} Check that no mask is inverted."
        absent = [name for name in spec.classes if name not in self._present + spec.void_classes]
        if absent and len(self._present) > 1:
            yield f"No pixel of {self.split.name} has the class {first_few(absent)}."

    @cached_property
    def _present(self) -> list[str]:
        counts = zip(self.split.spec.classes, self._summaries.sum(0), strict=True)
        return [name for name, count in counts if count]

    @cached_property
    def _disputed(self) -> list[str]:
        return [reading.frame_id for reading in self.readings if reading.is_disputed]

    @property
    def _dispute(self) -> str:
        return f"Two raters agree on under a quarter of the pixels of {first_few(self._disputed)}."

    def _disagreements(self) -> Iterator[str]:
        frames: dict[int, dict[str, str]] = defaultdict(dict)  # by label, and then by look
        for reading in self.readings:
            for label, look in reading.looks.items():
                frames[label].setdefault(look, reading.frame_id)
        if {"1", "white"} <= frames[1].keys():
            yield (
                f"The mask of {frames[1]['1']} holds 0 and 1, and that of {frames[1]['white']} "
                "holds white. Add 255 to `ignore` if it means no label, or give each value its "
                "class in `labels`."
            )
        for frame in self.split.neighbours:
            with suppress(UserError):  # it will be named when it is read for use
                for label, look in frame.read().looks.items():
                    frames[label].setdefault(look, f"{frame.id} in another split")
        for one, other in combinations(frames.values(), 2):
            shared = sorted(x for x in one.keys() & other.keys() if one[x] != other[x])
            if shared and len(one) + len(other) > 2:
                yield (
                    f"The colour {shared[0]} has one value in the mask of {one[shared[0]]} "
                    f"and another in that of {other[shared[0]]}, so the values are not the "
                    f'labels. Give each colour its class, as in `labels: {{"{shared[0]}": NAME}}`.'
                )
                return


class _OfDepths(Survey):
    @staticmethod
    def summarise(spec: Spec, target: NDArray[Any]) -> tuple[int, NDArray[Any]]:
        """The sum of valid depths; and the least, median and greatest of all that were measured."""
        measured = target[target > HOLE]
        nearest, farthest = spec.protocol().depth_range or (HOLE, math.inf)
        valid = measured[(measured > nearest) & (measured < farthest)]
        spread = np.quantile(measured, [0, 0.5, 1]) if measured.size else np.full(3, np.nan)
        return valid.size, np.array([valid.sum(dtype=np.float64), *spread])

    @cached_property
    def figures(self) -> dict[str, Any]:
        sums, least, medians, greatest = self._summaries[np.isfinite(self._summaries[:, 1])].T
        return {
            "depth_mean": float(sums.sum() / self.valid) if self.valid else None,
            "depth_range": [float(least.min()), float(greatest.max())] if sums.size else None,
            "depth_median": float(np.median(medians)) if sums.size else None,
        }

    @property
    def degeneracy(self) -> str | None:
        if len(ends := set(self.figures["depth_range"] or ())) != 1:
            return None
        return f"Every measured pixel of {self.split.name} is at {ends.pop():.4g} m."

    def faults(self) -> Iterator[str]:
        spec, medians = self.split.spec, self._summaries[:, 2]
        if self._wrong_scale and isinstance(spec, OwnSpec) and spec.units_per_metre is None:
            yield (
                f"{self._wrong_scale} Floats are taken for metres unless {spec.file} declares "
                "units_per_metre: 1000 for millimetres, or 1 if they really are metres."
            )
        typical = self.figures["depth_median"] or math.nan
        for index in np.flatnonzero(abs(np.log(medians / typical)) > math.log(_OTHER_UNITS))[:1]:
            yield (
                f"The typical depth of {self.readings[index].frame_id} is {medians[index]:.4g} m, "
                f"and that of {self.split.name} is {typical:.4g} m. Save all in the same units."
            )
        yield from super().faults()

    def caveats(self) -> Iterator[str]:
        yield from super().caveats()
        if self._wrong_scale:
            yield (
                f"{self._wrong_scale} Check the files' units and, in a data set of your own, "
                "units_per_metre."
            )

    @property
    def _wrong_scale(self) -> str | None:
        (low, high), median = self.split.spec.usual_depth, self.figures["depth_median"]
        if median is None or low <= median <= high:
            return None
        return (
            f"The depth scale of {self.split.name} looks wrong: its typical depth is "
            f"{median:.4g} m, where {low:g} to {high:g} m is usual."
        )


_SURVEYS: dict[Task, type[Survey]] = {"segmentation": _OfLabels, "depth": _OfDepths}


def reading_of(spec: Spec, frame: Frame, sample: Sample) -> Reading:
    found = fingerprint_of(frame.id, sample)
    summary = _SURVEYS[spec.task].summarise(spec, np.concatenate(sample.targets))
    size, raters = sample.target.shape, len(sample.targets)
    area = raters * int(math.prod(size) if sample.region is None else sample.region.sum())
    is_disputed = any(starmap(_are_at_odds, combinations(sample.targets, 2)))
    looks = sample.stray_pixels, sample.looks
    return Reading(frame.id, found, size, *looks, *summary, area, raters, is_disputed)


def _are_at_odds(one: NDArray[Any], other: NDArray[Any]) -> bool:
    both = (one != VOID) & (other != VOID)
    return bool((both & (one == other)).sum() < _LEAST_AGREEMENT * both.sum())


def survey_of(split: Split, readings: Sequence[Reading]) -> Survey:
    return _SURVEYS[split.spec.task](split, readings)


def images_in(dataset: Dataset, name: str, world: World) -> frozenset[str]:
    """The hashes of a split's images, as far as it is there and can be read. All ranks must ask."""
    frames: list[Frame] = []
    with suppress(UserError):
        frames = dataset.split(name).frames
    return images_of(frames, world)


def images_of(frames: list[Frame], world: World) -> frozenset[str]:
    """The same of some frames."""

    def images(frame: Frame) -> frozenset[str]:
        with suppress(UserError):  # it will be named when it is read for use
            return fingerprint_of(frame.id, frame.read()).images
        return frozenset()

    return frozenset().union(*world.gather(list(map(images, world.share(frames)))))
