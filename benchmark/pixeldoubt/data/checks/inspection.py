"""Reading a whole copy of a data set, to find what is wrong with it before training does."""

from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import torch

from pixeldoubt.common.console import progress_bar
from pixeldoubt.data.checks.survey import Reading, Survey, reading_of, survey_of
from pixeldoubt.data.dataset import Dataset, Frame, Split
from pixeldoubt.data.description.partition import REGROUPING
from pixeldoubt.data.description.spec import Spec
from pixeldoubt.data.files.photos import Levels
from pixeldoubt.errors import UserError, first_few

FORMAT = 1


@dataclass(frozen=True)
class Inspection:
    dataset: Dataset
    splits: dict[str, dict[str, Any]]
    """The figures of each split that has frames."""
    warnings: list[str]
    errors: list[str]
    """One for each frame that cannot be read, and for each sign that a split is misread."""
    readable: dict[str, list[Frame]]
    levels: Levels | None
    """Of its 16-bit photos, if it has any."""

    def as_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "dataset": self.dataset.spec.name,
            "folder": self.dataset.folder and str(self.dataset.folder),
            "layout": self.dataset.layout,
            "photo_range": self.levels and self.levels[:2],
            "splits": self.splits,
            "warnings": self.warnings,
            "errors": self.errors,
        }


def inspect_dataset(dataset: Dataset, only: str | None = None) -> Inspection:
    """Read every frame of a copy, or of one split of it."""
    spec, warnings, errors = dataset.spec, list(dataset.remarks), []
    splits = [split for split in dataset.splits.values() if split.frames]
    if only or not splits:
        name = only or next(iter(spec.splits))
        splits = [split for split in splits if split.name == name] or [dataset.split(name)]
    else:
        warnings += _about_missing_splits(dataset)

    figures, surveys, readable = {}, [], {}
    for split in splits:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool, progress_bar() as progress:
            outcomes = pool.map(partial(_read, spec), split.frames)
            found = list(progress.track(outcomes, len(split.frames), description=split.name))
        errors += [outcome for outcome in found if isinstance(outcome, str)]
        read = {x.frame_id: x for x in found if isinstance(x, Reading)}
        readable[split.name] = [frame for frame in split.frames if frame.id in read]
        figures[split.name] = _figures(split, list(read.values()))
        warnings += split.notes
        if split.unpaired:
            warnings.append(f"Without a partner in {split.name}: {first_few(split.unpaired)}.")
        if read:
            surveys.append(survey := survey_of(split, list(read.values())))
            figures[split.name] |= {"fingerprint": survey.fingerprint.targets, **survey.figures}
            errors += survey.faults()
            warnings += survey.caveats()
    warnings += [*_about_repeats(surveys), *_about_groups(dataset, splits)]
    levels = splits[0].photos.levels
    warnings, errors = list(dict.fromkeys(warnings)), list(dict.fromkeys(errors))
    return Inspection(dataset, figures, warnings, errors, readable, levels)


def _read(spec: Spec, frame: Frame) -> Reading | str:
    try:
        return reading_of(spec, frame, frame.read())
    except UserError as error:
        return str(error)


def _figures(split: Split, read: list[Reading]) -> dict[str, Any]:
    return {
        "images": len(split.frames),
        "official_images": split.spec.splits.get(split.name),
        "complete": split.complete and len(read) == len(split.frames),
        **split.copy,
        "unpaired": [str(path) for path in split.unpaired],
        "unreadable": len(split.frames) - len(read),
        "sizes": [list(size) for size in sorted({reading.size for reading in read})],
        "valid_share": sum(x.valid for x in read)
        / max(sum(prod(x.size) * x.raters for x in read), 1),
        "raters": max((reading.raters for reading in read), default=0),
        "blocks": len({frame.block for frame in split.frames}),
        "stray_pixels": sum(reading.stray for reading in read),
        "fingerprint": None,
    }


def _about_missing_splits(dataset: Dataset) -> Iterator[str]:
    for name in dataset.spec.splits:
        try:
            if not ((stored := dataset.splits.get(name)) and stored.frames):
                yield from dataset.split(name).notes[-1:]  # held out, if that raises nothing
        except UserError as error:
            yield str(error)
    if dataset.holds_out and dataset.spec.validation_split not in dataset.spec.splits:
        yield "There is no validation split, so training will hold out a tenth of its frames."


def _about_repeats(surveys: list[Survey]) -> Iterator[str]:
    places: dict[object, dict[str, str]] = defaultdict(dict)
    for survey in surveys:
        for reading in survey.readings:
            name = survey.split.name
            places[reading.fingerprint.images][name] = f"{reading.frame_id} in {name}"
    if repeats := [" = ".join(found.values()) for found in places.values() if len(found) > 1]:
        yield (
            f"{len(repeats)} image(s) occur in two splits, which flatters a model's scores: "
            f"{first_few(repeats)}. Keep each in one."
        )


def _about_groups(dataset: Dataset, splits: list[Split]) -> Iterator[str]:
    if groups := sorted({frame.block for split in splits for frame in dataset.relatives(split)}):
        yield (
            f"{len(groups)} group(s) occur in two splits, a leak that flatters a model's scores: "
            f"{first_few(groups)}. Keep each in one. {REGROUPING}"
        )
