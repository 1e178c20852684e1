"""How a method is sampled and recalibrated, as far as that changes its name."""

from typing import NamedTuple

from pixeldoubt.errors import require

LEVELS = [thousandths / 1000 for thousandths in range(500, 1000)]
"""The coverages for which a conformal threshold is stored."""


class Variant(NamedTuple):
    """How a method is sampled and recalibrated, where that is not its plain way."""

    mirror: bool = False
    """Sample the mirror image too."""
    recalibrated: bool = False
    """Apply temperature scaling, or two scales for depth."""
    conformal: float | None = None
    """The coverage of conformal class sets or depth intervals."""
    tile: int | None = None
    """The longest side, in pixels, that the network sees at once."""
    sampler: str | None = None
    """The name of a sampler that takes the place of Monte Carlo dropout."""
    size: tuple[int, int] | None = None
    """The (height, width) of a wrapped network's input, in place of its own choice."""

    @property
    def needs_calibration(self) -> bool:
        """Whether a `Calibration` is needed to predict."""
        return self.recalibrated or self.conformal is not None

    @property
    def words(self) -> list[str]:
        """What the variant adds to the method's name."""
        words = []
        if self.sampler:
            words.append(self.sampler)
        if self.size:
            words.append(f"at {self.size[0]}x{self.size[1]}")
        if self.tile:
            words.append(f"tiles of {self.tile}")
        if self.mirror:
            words.append("mirrored")
        if self.recalibrated:
            words.append("recalibrated")
        if self.conformal is not None:
            words.append(f"conformal {self.conformal:g}")
        return words


PLAIN = Variant()


def check_level(level: float) -> None:
    """Refuse a conformal coverage for which no threshold is stored."""
    require(
        LEVELS[0] <= level <= LEVELS[-1],
        f"--conformal must be a level from {LEVELS[0]} to {LEVELS[-1]}, such as 0.9, not {level}.",
    )
