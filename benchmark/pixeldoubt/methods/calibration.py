"""A fitted recalibration with its conformal thresholds, and the file that `calibrate` stores."""

import math
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Self

from pixeldoubt.common.files import reading_json, write_json
from pixeldoubt.errors import UserError, require
from pixeldoubt.inference.conformal import images_needed
from pixeldoubt.inference.recalibration import FACTOR_BOUNDS
from pixeldoubt.options.variant import LEVELS, check_level

FORMAT = 1


@dataclass(frozen=True)
class Calibration:
    """The recalibration and conformal thresholds of one method, sampled in one way."""

    run: str
    """The identity of the method that it was fitted to."""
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
    """Under `plain` and `recalibrated`, the conformal threshold for each of the `LEVELS`."""
    seen: list[str]
    """Hashes of the images that it was fitted on."""

    def threshold(self, level: float, recalibrated: bool) -> float:
        """Return the conformal threshold for a coverage, rounded up to a stored one."""
        check_level(level)
        index = math.ceil(level * 1000 - 1e-6) - round(LEVELS[0] * 1000)
        threshold = self.thresholds["recalibrated" if recalibrated else "plain"][index]
        if threshold is None:
            raise UserError(
                f"The {self.data['images']} calibration images cannot promise a coverage of "
                f"{level}, which takes at least {images_needed(LEVELS[index])}. Lower --conformal, "
                "or calibrate on a larger --split."
            )
        return threshold

    def factor_notes(self) -> list[str]:
        """Return a note for each factor that has run to its bound."""
        low, high = FACTOR_BOUNDS
        return [
            f"Recalibration's {name} is {factor:.2g}, at or near its bound, so that part of the "
            "model's own uncertainty says little."
            for name, factor in self.factors.items()
            if not 2 * low < factor < high / 2
        ]

    @classmethod
    def load(cls, path: Path, run: str) -> Self:
        """Read a stored calibration, which must be of the weights with the hash `run`."""
        fix = "Delete it, and calibrate again."
        with reading_json(path, FORMAT, fix) as stored:
            calibration = cls(**{field.name: stored[field.name] for field in fields(cls)})
        require(
            calibration.run == run, f"{path} was fitted to other weights than this run's. {fix}"
        )
        return calibration

    def save(self, path: Path) -> None:
        """Write the calibration as JSON."""
        write_json(path, {"format": FORMAT, **asdict(self)})
