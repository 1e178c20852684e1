"""`ece` and `ause` alone, for those who want no more and want it fast."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pixeldoubt.common.targets import VOID, has_label
from pixeldoubt.errors import require
from pixeldoubt.metrics.ranking import PARTS, ause, means_of_kept
from pixeldoubt.metrics.segmentation import TOP_CLASS_BINS
from pixeldoubt.metrics.sketches import Ranked
from pixeldoubt.metrics.sums import Packed, Statistics, bin_index, ratio


class EceAndAuse:
    """Use it as a `Metrics`: `statistics` for each image, and then `estimate`."""

    @torch.no_grad()
    def statistics(self, probabilities: Tensor, uncertainty: Tensor, target: Tensor) -> Statistics:
        """From (C, H, W) probabilities, and an uncertainty and labels of (H, W), on any device."""
        if not probabilities.shape[1:] == uncertainty.shape == target.shape:
            shapes = (tuple(x.shape) for x in (probabilities, uncertainty, target))
            raise ValueError("Pass (C, H, W), (H, W) and (H, W), not {}, {} and {}".format(*shapes))
        probabilities, valid = probabilities.flatten(1).float(), has_label(target).flatten()
        labels = (target.flatten() * valid).long()[None]
        least, greatest = labels.aminmax()
        require(
            bool(least >= 0 and greatest < len(probabilities)),
            f"Labels must be from 0 to {len(probabilities) - 1}, or {VOID} for void.",
        )
        require(
            bool(((probabilities.sum(0) - 1).abs_() < 0.01).all()),
            "Probabilities must be normalised to sum to 1. If these are logits, apply softmax.",
        )
        of_label = probabilities.gather(0, labels)[0]
        gaps = probabilities.scatter(0, labels, of_label[None] - 1)
        rival = gaps.amax(0)
        confidence, hits = torch.maximum(of_label, rival), of_label > rival
        (tied,) = (of_label == rival).nonzero(as_tuple=True)  # argmax is slow, and rarely needed
        hits[tied] = probabilities[:, tied].argmax(0) == labels[0, tied]

        excess = (confidence.double() - hits.double()).masked_fill_(~valid, 0)
        bins = bin_index(confidence, TOP_CLASS_BINS)
        brier = _chosen(gaps.square_().sum(0), valid)
        keys = _chosen(uncertainty.flatten().float(), valid)
        require(
            bool(((keys >= 0) & (keys < np.inf)).all()),
            "The uncertainty must be finite and at least 0.",
        )
        best = np.sort(brier)
        return Packed(
            {
                "overconfidence": bins.bincount(excess, TOP_CLASS_BINS).cpu().numpy(),
                "ranked/total": _ranked(*_sorted_together(keys, brier)),
                "ranked/oracle": _ranked(best, best),
            }
        )

    def values(self, total: Statistics) -> dict[str, float]:
        (error,), (best,) = (means_of_kept(total[f"ranked/{x}"]) for x in ("total", "oracle"))
        pixels = round(total["ranked/total"][0].sum())
        return {
            "ece": ratio(np.abs(total["overconfidence"]).sum(), pixels),
            "ause": ause(error, best),
        }


def _ranked(keys: NDArray[np.float32], losses: NDArray[np.float32]) -> Ranked:
    return Ranked.of(keys.astype(float), (np.ones(len(keys)), losses.astype(float)), PARTS[:2])


def _chosen(values: Tensor, valid: Tensor) -> NDArray[np.float32]:
    return values.cpu().numpy()[valid.cpu().numpy()]


def _sorted_together(
    keys: NDArray[np.float32], values: NDArray[np.float32]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Both in the order of the keys, as one sort of 64-bit words: a third of an argsort's time.

    With a key in its upper half, a word is ordered as that key is, unless the key is negative.
    """
    pairs = np.stack([values, np.abs(keys)], axis=1).astype("<f4", copy=False)  # −0 has a sign
    pairs.view("<i8").ravel().sort()
    return pairs[:, 1], pairs[:, 0]
