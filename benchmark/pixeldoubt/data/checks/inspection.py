"""`data check`: reading a whole copy of a data set, to find what is wrong before training does."""

from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from math import prod
from typing import Any

import torch

from pixeldoubt.common.console import progress_bar
from pixeldoubt.data.checks.survey import Reading, Survey, reading_of, survey_of
from pixeldoubt.data.dataset import Dataset, Frame, Split
from pixeldoubt.data.description.partition import GROUPING_ADVICE
from pixeldoubt.data.files.photos import Levels
from pixeldoubt.errors import UserError, first_few

FORMAT = 1
"""The version of the JSON that `data check --json` prints."""


@dataclass(frozen=True)
class Inspection:
    """All that was found by reading a copy of a data set."""

    dataset: Dataset
    splits: dict[str, dict[str, Any]]
    """The figures of each split that has frames, as they are in the JSON."""
    warnings: list[str]
    errors: list[str]
    """One for each frame that cannot be read, and for each sign that a split is misread."""
    readable: dict[str, list[Frame]]
    """The frames of each split that could be read."""
    levels: Levels | None
    """The black and white of the 16-bit photos, if there are any."""

    def as_json(self) -> dict[str, Any]:
        """Return what `data check --json` prints."""
        folder = self.dataset.folder
        return {
            "format": FORMAT,
            "dataset": self.dataset.spec.name,
            "folder": None if folder is None else str(folder),
            "layout": self.dataset.layout,
            "photo_range": None if self.levels is None else (self.levels.black, self.levels.white),
            "splits": self.splits,
            "warnings": self.warnings,
            "errors": self.errors,
        }


def inspect_dataset(dataset: Dataset, only: str | None = None) -> Inspection:
    """Read every frame of a copy, or of the split named `only`, and return what was found."""
    splits = _splits_to_inspect(dataset, only)
    errors: list[str] = []
    warnings = list(dataset.remarks)
    if not only:
        warnings += _missing_split_warnings(dataset)

    figures = {}
    readable = {}
    surveys = []
    for split in splits:
        readings, read_errors = _read_frames(split)
        read_ids = {reading.frame_id for reading in readings}
        readable[split.name] = [frame for frame in split.frames if frame.id in read_ids]
        figures[split.name] = _figures(split, readings)
        errors += read_errors
        warnings += split.notes
        if split.unpaired:
            warnings.append(f"Without a partner in {split.name}: {first_few(split.unpaired)}.")
        if readings:
            survey = survey_of(split, readings)
            surveys.append(survey)
            figures[split.name] |= {"fingerprint": survey.fingerprint.targets, **survey.figures}
            errors += survey.faults()
            warnings += survey.caveats()
    warnings += _shared_image_warnings(surveys)
    warnings += _shared_group_warnings(dataset, splits)

    return Inspection(
        dataset,
        figures,
        warnings=list(dict.fromkeys(warnings)),  # without repeats
        errors=list(dict.fromkeys(errors)),
        readable=readable,
        levels=splits[0].photos.levels,  # All the splits share their levels.
    )


def _splits_to_inspect(dataset: Dataset, only: str | None) -> list[Split]:
    """Return the splits on disk that have frames, or else the one named `only`."""
    splits = [split for split in dataset.splits.values() if split.frames]
    if only:
        splits = [split for split in splits if split.name == only]
    if splits:
        return splits
    # The split is held out of the training frames, or else this raises an error that says why not.
    return [dataset.split(only or next(iter(dataset.spec.splits)))]


def _read_frames(split: Split) -> tuple[list[Reading], list[str]]:
    """Return the readings of the frames that can be read, and an error message for each other."""

    def try_to_read(frame: Frame) -> Reading | str:
        try:
            return reading_of(split.spec, frame, frame.read())
        except UserError as error:
            return str(error)

    readings = []
    errors = []
    with ThreadPoolExecutor(torch.get_num_threads()) as pool, progress_bar() as progress:
        outcomes = pool.map(try_to_read, split.frames)
        for outcome in progress.track(outcomes, len(split.frames), description=split.name):
            if isinstance(outcome, Reading):
                readings.append(outcome)
            else:
                errors.append(outcome)
    return readings, errors


def _figures(split: Split, readings: list[Reading]) -> dict[str, Any]:
    """Return the entries of a split's JSON that every task has."""
    valid_pixels = sum(reading.valid_pixels for reading in readings)
    all_pixels = sum(prod(reading.size) * reading.raters for reading in readings)
    return {
        "images": len(split.frames),
        "official_images": split.spec.splits.get(split.name),
        "complete": split.complete and len(readings) == len(split.frames),
        **split.copy,  # facts about this copy of the data set, such as its layout
        "unpaired": [str(path) for path in split.unpaired],
        "unreadable": len(split.frames) - len(readings),
        "sizes": [list(size) for size in sorted({reading.size for reading in readings})],
        "valid_share": valid_pixels / max(all_pixels, 1),
        "raters": max((reading.raters for reading in readings), default=0),
        "blocks": len({frame.block for frame in split.frames}),
        "stray_pixels": sum(reading.stray_pixels for reading in readings),
        "fingerprint": None,  # A survey gives it, if any frame can be read.
    }


def _missing_split_warnings(dataset: Dataset) -> Iterator[str]:
    """Yield, for each split without frames on disk, why it is missing or what replaces it."""
    spec = dataset.spec
    for name in spec.splits:
        stored = dataset.splits.get(name)
        if stored is not None and stored.frames:
            continue
        try:
            held_out = dataset.split(name)
        except UserError as error:
            yield str(error)
        else:
            yield held_out.notes[-1]  # It says how many training frames are held out.
    if dataset.holds_out and spec.validation_split not in spec.splits:
        yield "There is no validation split, so training will hold out a tenth of its frames."


def _shared_image_warnings(surveys: list[Survey]) -> Iterator[str]:
    """Yield a warning if any image is in two splits."""
    places_by_image: dict[frozenset[str], dict[str, str]] = defaultdict(dict)
    for survey in surveys:
        name = survey.split.name
        for reading in survey.readings:
            places_by_image[reading.fingerprint.images][name] = f"{reading.frame_id} in {name}"
    shared = [" = ".join(places.values()) for places in places_by_image.values() if len(places) > 1]
    if shared:
        yield (
            f"{len(shared)} image(s) occur in two splits, which flatters a model's scores: "
            f"{first_few(shared)}. Keep each in one."
        )


def _shared_group_warnings(dataset: Dataset, splits: list[Split]) -> Iterator[str]:
    """Yield a warning if any group, such as a patient, is in two splits."""
    groups: set[str] = set()
    for split in splits:
        groups.update(frame.block for frame in dataset.frames_sharing_groups(split))
    if groups:
        yield (
            f"{len(groups)} group(s) occur in two splits, a leak that flatters a model's scores: "
            f"{first_few(sorted(groups))}. Keep each in one. {GROUPING_ADVICE}"
        )
