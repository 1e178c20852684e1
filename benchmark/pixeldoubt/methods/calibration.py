"""A fitted recalibration with its conformal thresholds, and the file that `calibrate` stores."""

import math
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Self

from pixeldoubt.common.files import reading_json, write_json
from pixeldoubt.errors import UserError, require
from pixeldoubt.inference.conformal import images_needed
from pixeldoubt.inference.recalibration import FACTOR_BOUNDS

FORMAT = 1
LEVELS = [thousandths / 1000 for thousandths in range(500, 1000)]
"""Those for which a conformal threshold is stored."""


@dataclass(frozen=True)
class Calibration:
    """It holds for one method, one number of samples, and mirroring on or off."""

    run: str
    data: dict[str, Any]
    """The `split`, `protocol`, `fingerprint`, `content_hash` and `images` that it was fitted on."""
    complete: bool
    notes: list[str]
    code: dict[str, Any]
    factors: dict[str, float]
    """The fields of the task's `Recalibration`."""
    fit: dict[str, float]
    """On how many `pixels` the factors rest, and the `nll_before` and `nll_after` of those."""
    thresholds: dict[str, list[float | None]]
    """For each of the levels, of the `plain` and of the `recalibrated` predictions."""
    seen: list[str]
    """Hashes of its images."""

    def threshold(self, level: float, recalibrated: bool) -> float:
        """A level between two thousandths gets the higher one's."""
        check_level(level)
        index = math.ceil(level * 1000 - 1e-6) - 500
        found = self.thresholds["recalibrated" if recalibrated else "plain"][index]
        if found is None:
            raise UserError(
                f"The {self.data['images']} calibration images cannot promise a coverage of "
                f"{level}, which takes at least {images_needed(LEVELS[index])}. Lower --conformal, "
                "or calibrate on a larger --split."
            )
        return found

    def factor_notes(self) -> list[str]:
        low, high = FACTOR_BOUNDS
        return [
            f"Recalibration's {name} is {factor:.2g}, at or near its bound, so that part of the "
            "model's own uncertainty says little."
            for name, factor in self.factors.items()
            if not 2 * low < factor < high / 2
        ]

    @classmethod
    def load(cls, path: Path, run: str) -> Self:
        fix = "Delete it, and calibrate again."
        with reading_json(path, FORMAT, fix) as stored:
            found = cls(**{field.name: stored[field.name] for field in fields(cls)})
        require(found.run == run, f"{path} was fitted to other weights than this run's. {fix}")
        return found

    def save(self, path: Path) -> None:
        write_json(path, {"format": FORMAT, **asdict(self)})


def check_level(level: float) -> None:
    require(
        LEVELS[0] <= level <= LEVELS[-1],
        f"--conformal must be a level from {LEVELS[0]} to {LEVELS[-1]}, such as 0.9, not {level}.",
    )
