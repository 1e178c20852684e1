"""Finding the threshold that gives a rate, and cross-validating it over blocks of images."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pixeldoubt.common.spooling import Spool
from pixeldoubt.errors import UserError, require
from pixeldoubt.metrics.bootstrap import ENOUGH_BLOCKS, bca_interval, resample, widened
from pixeldoubt.metrics.sums import Statistics, ratio, ratios
from pixeldoubt.options.thresholds import Goal, HeldOut, Rates

_RANK_STEP = 1.005
"""Bins end at the ranks 1.005ⁿ, counted from the lowest pixel up and from the highest down."""
_IMAGES_OF_CANDIDATES = 64
"""Each bin's top is a candidate threshold. With more images than this, the tops are thinned out."""
_LEAST_KEPT = 0.01
"""An error rate counts as reached only with this share kept. A few pixels are right by chance."""
_FAR_BELOW = 0.9
"""A rate on the images of the fit gets a note if it is under this share of the wanted rate."""
_FAR_ABOVE = 1.5
"""A cross-validated rate gets a note if it is over this multiple of the wanted rate."""

Counts = NDArray[np.int64]
"""(2, ...): numbers of pixels, and of the wrong pixels among them."""


class PixelBins(NamedTuple):
    """One image's pixels, sorted by their map and cut into a few thousand bins.

    A pixel is taken to have the greatest value in its bin, and equal values share a bin. The bins
    narrow to single pixels at both ends. So the flagged and the kept pixels at any threshold are
    both counted to within 0.5%.
    """

    tops: NDArray[np.float32]
    """Each bin's greatest value, rising."""
    counts: Counts

    @classmethod
    def of(cls, values: NDArray[np.float32], wrong: NDArray[np.bool_] | None = None) -> Self:
        """Return the bins of (N,) values. `wrong` says which of those pixels are wrong."""
        ordered = np.sort(values)
        if not len(ordered):
            return cls(ordered, np.zeros((2, 0), np.int64))
        steps = np.arange(math.log(len(ordered), _RANK_STEP) + 1)
        ranks = (_RANK_STEP**steps).astype(np.int64)
        ranks = ranks[ranks <= len(ordered) // 2 + 1]
        tops = np.unique(np.concatenate([ordered[ranks - 1], ordered[-ranks]]))

        wrong_values = ordered[:0] if wrong is None else np.sort(values[wrong])
        up_to_tops = [pixels.searchsorted(tops, "right") for pixels in (ordered, wrong_values)]
        return cls(tops, np.diff(up_to_tops, prepend=0))

    def sums_at(self, threshold: float) -> Statistics:
        """Return the numbers of pixels, of kept pixels, and of kept pixels that are wrong."""
        kept, kept_wrong = self.counts[:, self.tops <= threshold].sum(1)
        return {"pixels": self.counts[0].sum(), "kept": kept, "kept_wrong": kept_wrong}


class ThresholdFit(NamedTuple):
    """A threshold, with the rates that it gives."""

    value: float
    reached: Rates
    held_out: HeldOut | None
    blocks: int
    pixels: int
    notes: list[str]


class ThresholdSearch:
    """Collects each image's `PixelBins` in a temporary file, and then finds the threshold."""

    def __init__(self, goal: Goal) -> None:
        self._goal = goal
        self._images = Spool[PixelBins]()
        self._ids: list[str] = []
        self._groups: list[str] = []

    def add(self, image_id: str, group: str, bins: PixelBins) -> None:
        """Add an image. Neighbouring frames must be added one after another.

        Args:
            group: A name shared by images that must stay in one block, as a patient's do.
        """
        if len(bins.tops):
            self._images.append(bins)
            self._ids.append(image_id)
            self._groups.append(group)

    def find(self) -> ThresholdFit:
        """Return the threshold of all the images, or refuse a rate that no threshold reaches."""
        require(bool(self._ids), "No pixel of these images counts. Check their labels.")
        blocks = _blocks_of(self._groups)
        candidates = self._candidates()
        # (blocks, 2, candidates): the pixels, and the wrong pixels, that each candidate keeps.
        kept_by_block = np.zeros((max(blocks) + 1, 2, len(candidates)), np.int64)
        for block, image in zip(blocks, self._images, strict=True):
            places = candidates.searchsorted(image.tops)
            np.add.at(kept_by_block[block].T, places, image.counts.T)
        kept_by_block = kept_by_block.cumsum(-1)

        kept = kept_by_block.sum(0)
        index = self._best_index(kept)
        rates = self._rates(kept)
        reached = Rates(float(rates[index]), float(kept[0, index] / kept[0, -1]))
        self._check_reached(reached, rates, index)

        held_out = None
        if len(kept_by_block) > 1:
            thresholds = [candidates[self._best_index(kept - own)] for own in kept_by_block]
            held_out = self._cross_validate(thresholds, blocks)
        return ThresholdFit(
            value=float(candidates[index]),
            reached=reached,
            held_out=held_out,
            blocks=len(kept_by_block),
            pixels=int(kept[0, -1]),
            notes=self._notes(reached, held_out, len(kept_by_block)),
        )

    def values(self, total: Statistics) -> dict[str, float]:
        """Return the `rate` and the `kept_share`, from the sum of some images' `sums_at`."""
        kept_share = ratio(total["kept"], total["pixels"])
        if self._goal.name == "false_alarms":
            return {"rate": 1 - kept_share, "kept_share": kept_share}
        return {"rate": ratio(total["kept_wrong"], total["kept"]), "kept_share": kept_share}

    def _candidates(self) -> NDArray[np.float32]:
        """Return the thresholds to try, rising. The last is the greatest value of all."""
        stride = math.ceil(len(self._images) / _IMAGES_OF_CANDIDATES)
        parts = []
        for index, image in enumerate(self._images):
            parts.append(np.append(image.tops[index % stride :: stride], image.tops[-1]))
        return np.unique(np.concatenate(parts))

    def _rates(self, kept: Counts) -> NDArray[np.float64]:
        """Return the rate at each candidate, from the (2, candidates) counts that each keeps."""
        pixels = kept[0, -1]
        if self._goal.name == "false_alarms":
            return (pixels - kept[0]) / pixels
        return np.where(kept[0] >= _LEAST_KEPT * pixels, ratios(kept[1], kept[0]), np.inf)

    def _best_index(self, kept: Counts) -> int:
        """Return the candidate that comes nearest to the wanted rate without exceeding it.

        An error rate need not rise with the threshold, so the allowed candidate that keeps most
        pixels is taken. If every candidate exceeds the wanted rate, the one with the least rate is.
        """
        rates = self._rates(kept)
        (allowed,) = np.nonzero(rates <= self._goal.rate)
        if not len(allowed):
            return int(rates.argmin())
        return int(allowed[0] if self._goal.name == "false_alarms" else allowed[-1])

    def _check_reached(self, reached: Rates, rates: NDArray[np.float64], index: int) -> None:
        """Refuse the candidate at `index` if it misses the goal, or if the map is too coarse."""
        wanted = percent(self._goal.rate)
        require(
            len(rates) > 1,
            "The map has one value at every pixel, so no threshold can divide them. Choose "
            "another --map.",
        )
        require(
            reached.rate <= self._goal.rate,
            f"No threshold reaches an error rate of {wanted} and keeps at least "
            f"{percent(_LEAST_KEPT)} of the pixels. The least is {percent(reached.rate)}, with "
            f"{percent(reached.kept_share)} kept. Allow more errors, or choose another --map.",
        )
        if self._goal.name == "false_alarms" and reached.rate == 0:
            raise UserError(
                f"No threshold flags as few as {wanted} of the pixels, since "
                f"{percent(rates[index - 1])} of them have the map's greatest value. Allow more "
                "false alarms, add images, or choose another --map."
            )

    def _cross_validate(self, thresholds: Sequence[float], blocks: list[int]) -> HeldOut | None:
        """Return the rates when each block has its own threshold, or None if nothing is kept."""
        images = [
            image.sums_at(thresholds[block])
            for block, image in zip(blocks, self._images, strict=True)
        ]
        figures = resample(self, images, [blocks])
        if math.isnan(figures.values["rate"]):
            return None

        def interval_of(name: str) -> tuple[float, float] | None:
            ends = bca_interval(widened(figures.replicates[name], len(thresholds)))
            return None if ends is None else (max(ends[0], 0.0), min(ends[1], 1.0))

        image_rates = [self.values(image)["rate"] for image in images]
        worst = int(np.nanargmax(image_rates))
        return HeldOut(
            rate=figures.values["rate"],
            kept_share=figures.values["kept_share"],
            rate_interval=interval_of("rate"),
            kept_share_interval=interval_of("kept_share"),
            worst_image=self._ids[worst],
            worst_rate=image_rates[worst],
        )

    def _notes(self, reached: Rates, held_out: HeldOut | None, blocks: int) -> list[str]:
        wanted = self._goal.rate
        notes = []
        if reached.kept_share == 1:
            notes.append(
                f"Only {percent(reached.rate)} of all pixels are wrong, so this threshold flags "
                "none of them."
            )
        elif reached.rate < _FAR_BELOW * wanted:
            notes.append(
                f"No threshold gives {percent(wanted)}, because too many pixels have equal values "
                f"or the pixels are too few. This one gives {percent(reached.rate)}."
            )
        if held_out is None:
            notes.append(
                "There are too few independent images to check the rate on any that are left out "
                "of the fit. On new images it may be far off."
            )
        elif blocks < ENOUGH_BLOCKS:
            notes.append(
                f"The images form only {blocks} independent blocks, too few for a rate and an "
                f"interval that can be trusted. That takes {ENOUGH_BLOCKS}."
            )
        if held_out is not None and held_out.rate > _FAR_ABOVE * wanted:
            notes.append(
                f"On images left out of the fit, the rate is {held_out.rate / wanted:.1f} times "
                "the wanted one. The images differ much from each other, so give more of them."
            )
        return notes


def percent(share: float) -> str:
    """Return a share in percent, with three significant digits."""
    digits = np.format_float_positional(100 * share, precision=3, fractional=False, trim="-")
    return f"{digits}%"


def _blocks_of(groups: Sequence[str]) -> list[int]:
    """Return each image's block. Neighbouring groups are joined into `ENOUGH_BLOCKS` blocks."""
    numbers = {group: number for number, group in enumerate(dict.fromkeys(groups))}
    blocks = min(len(numbers), ENOUGH_BLOCKS)
    return [numbers[group] * blocks // len(numbers) for group in groups]
