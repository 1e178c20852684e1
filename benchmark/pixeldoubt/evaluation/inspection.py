"""Reading a whole copy of a data set, to find what is wrong with it before training does."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pixeldoubt.console import progress_bar
from pixeldoubt.data import Copy, Frame, Spec, Split
from pixeldoubt.data.fingerprint import Fingerprint, combined, digest_of, fingerprint_of
from pixeldoubt.errors import UserError
from pixeldoubt.evaluation.scoring import metrics_for
from pixeldoubt.targets import Task, has_depth

FORMAT = 1
_NAMED = 5
"""How many cases a warning names."""


@dataclass(frozen=True)
class Inspection:
    copy: Copy
    splits: dict[str, dict[str, Any]]
    """The figures of each split that has frames."""
    warnings: list[str]
    errors: list[str]
    """One for each frame that cannot be read."""
    readable: dict[str, list[Frame]]

    def as_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "dataset": self.copy.spec.name,
            "folder": self.copy.folder and str(self.copy.folder),
            "layout": self.copy.layout,
            "splits": self.splits,
            "warnings": self.warnings,
            "errors": self.errors,
        }


@dataclass(frozen=True)
class _Reading:
    frame: Frame
    image: str
    """A digest of its pixels."""
    fingerprint: Fingerprint
    size: tuple[int, ...]
    valid: int
    stray: int
    summary: NDArray[Any]


def inspect_copy(copy: Copy, only: str | None = None) -> Inspection:
    """Read every frame of a copy, or of one split of it."""
    spec, warnings, errors = copy.spec, list(copy.remarks), []
    splits = [split for split in copy.splits.values() if split.frames]
    if only or not splits:
        name = only or next(iter(spec.splits))
        splits = [split for split in splits if split.name == name] or [copy.split(name)]
    else:
        warnings += _about_missing_splits(copy)

    figures, readings = {}, {}
    for split in splits:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool, progress_bar() as progress:
            outcomes = pool.map(partial(_read, spec), split.frames)
            found = list(progress.track(outcomes, len(split.frames), description=split.name))
        errors += [outcome for outcome in found if isinstance(outcome, str)]
        readings[split.name] = read = [x for x in found if isinstance(x, _Reading)]
        figures[split.name] = _figures(split, read)
        warnings += [*split.notes, *_about_split(split, read, figures[split.name])]
    warnings += _about_repeats(readings)
    readable = {name: [reading.frame for reading in read] for name, read in readings.items()}
    return Inspection(copy, figures, list(dict.fromkeys(warnings)), errors, readable)


def _read(spec: Spec, frame: Frame) -> _Reading | str:
    try:
        sample = frame.read()
    except UserError as error:
        return str(error)
    valid = metrics_for(spec, spec.protocol()).valid(torch.from_numpy(sample.target)).numpy()
    return _Reading(
        frame,
        digest_of(sample.image),
        fingerprint_of(frame.id, sample),
        sample.target.shape,
        int(valid.sum()),
        sample.stray_pixels,
        _TASKS[spec.task].summarise(spec, sample.target, valid),
    )


def _figures(split: Split, read: list[_Reading]) -> dict[str, Any]:
    spec, valid = split.spec, sum(reading.valid for reading in read)
    figures = {
        "images": len(split.frames),
        "official_images": spec.splits.get(split.name),
        "complete": split.complete and len(read) == len(split.frames),
        **split.copy,
        "unpaired": [str(path) for path in split.unpaired],
        "unreadable": len(split.frames) - len(read),
        "sizes": [list(size) for size in sorted({reading.size for reading in read})],
        "valid_share": valid / max(sum(int(np.prod(reading.size)) for reading in read), 1),
        "stray_pixels": sum(reading.stray for reading in read),
        "fingerprint": combined(x.fingerprint for x in read).targets if read else None,
    }
    summaries = [reading.summary for reading in read]
    return figures | (_TASKS[spec.task].figures(np.stack(summaries), valid) if read else {})


def _about_missing_splits(copy: Copy) -> Iterator[str]:
    for name in copy.spec.splits:
        try:
            if not ((stored := copy.splits.get(name)) and stored.frames):
                yield from copy.split(name).notes[-1:]  # held out, if that raises nothing
        except UserError as error:
            yield str(error)
    if copy.holds_out and copy.spec.validation_split not in copy.spec.splits:
        yield "There is no validation split, so training will hold out a tenth of its frames."


def _about_split(split: Split, read: list[_Reading], figures: dict[str, Any]) -> Iterator[str]:
    if split.unpaired:
        yield f"Without a partner in {split.name}: {_some([str(x) for x in split.unpaired])}."
    if stray := [reading.frame.id for reading in read if reading.stray]:
        yield (
            f"{figures['stray_pixels']:,} pixels of {split.name} have a stray colour, which is no "
            f"class's, and are void: {_some(stray)}."
        )
    if empty := [reading.frame.id for reading in read if not reading.valid]:
        yield f"{len(empty)} {split.name} frame(s) have no valid pixel: {_some(empty)}."
    if read:
        yield from _TASKS[split.spec.task].doubts(split, figures)


def _about_repeats(readings: dict[str, list[_Reading]]) -> Iterator[str]:
    places: dict[str, dict[str, str]] = defaultdict(dict)
    for name, read in readings.items():
        for reading in read:
            places[reading.image][name] = f"{reading.frame.id} in {name}"
    if repeats := [" = ".join(found.values()) for found in places.values() if len(found) > 1]:
        yield (
            f"{len(repeats)} image(s) occur in two splits, which flatters a model's scores: "
            f"{_some(repeats)}. Keep each in one."
        )


def _some(cases: list[str]) -> str:
    more = f", and {len(cases) - _NAMED} more" if len(cases) > _NAMED else ""
    return ", ".join(cases[:_NAMED]) + more


@dataclass(frozen=True)
class _TaskChecks:
    summarise: Callable[[Spec, NDArray[Any], NDArray[np.bool_]], NDArray[Any]]
    """A few numbers about one target, given its valid pixels."""
    figures: Callable[[NDArray[Any], int], dict[str, Any]]
    """From those of a split's frames, and its count of valid pixels."""
    doubts: Callable[[Split, dict[str, Any]], Iterator[str]]


def _class_doubts(split: Split, figures: dict[str, Any]) -> Iterator[str]:
    spec = split.spec
    shares = zip(spec.classes, figures["class_shares"], strict=True)
    if absent := [name for name, share in shares if not share and name not in spec.void_classes]:
        yield f"No pixel of {split.name} has the class {_some(absent)}."


def _depth_summary(_: Spec, target: NDArray[Any], valid: NDArray[np.bool_]) -> NDArray[Any]:
    """The sum of valid depths; and the least, median and greatest of all that were measured."""
    measured = target[has_depth(torch.from_numpy(target)).numpy()]
    spread = np.quantile(measured, [0, 0.5, 1]) if measured.size else np.full(3, np.nan)
    return np.array([target[valid].sum(dtype=np.float64), *spread])


def _depth_figures(summaries: NDArray[Any], valid: int) -> dict[str, Any]:
    sums, least, medians, greatest = summaries[np.isfinite(summaries[:, 1])].T
    return {
        "depth_mean": float(sums.sum() / valid) if valid else None,
        "depth_range": [float(least.min()), float(greatest.max())] if sums.size else None,
        "depth_median": float(np.median(medians)) if sums.size else None,
    }


def _depth_doubts(split: Split, figures: dict[str, Any]) -> Iterator[str]:
    (low, high), median = split.spec.usual_depth, figures["depth_median"]
    if median is not None and not low <= median <= high:
        yield (
            f"The depth scale of {split.name} looks wrong: its typical depth is {median:.4g} m, "
            f"where {low:g} to {high:g} m is usual. Check the files' units and, in a data set of "
            "your own, units_per_metre."
        )


_TASKS: dict[Task, _TaskChecks] = {
    "segmentation": _TaskChecks(
        lambda spec, target, valid: np.bincount(target[valid], minlength=len(spec.classes)),
        lambda counts, valid: {"class_shares": (counts.sum(0) / max(valid, 1)).tolist()},
        _class_doubts,
    ),
    "depth": _TaskChecks(_depth_summary, _depth_figures, _depth_doubts),
}
