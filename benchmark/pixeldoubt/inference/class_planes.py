"""What the metrics need of class probabilities: a few planes, and one histogram.

The functions take (C, N) probabilities of N pixels, which are fastest if they fit in the cache.
"""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from pixeldoubt.common.binning import bin_index

PROBABILITY_BINS = 20
"""The number of bins of `calibration_mse`."""


def top_class(probabilities: Tensor) -> tuple[Tensor, Tensor]:
    """Return each pixel's greatest probability and its class. Of equal classes it is the first."""
    if not probabilities.is_cpu or torch.compiler.is_exporting():
        return probabilities.max(0)
    # On a CPU, pooling over the classes with the pixels as channels is ten times as fast.
    pixels_as_channels = probabilities.contiguous()[None, :, None].permute(0, 3, 1, 2)
    window = len(probabilities), 1
    greatest, index = F.max_pool2d(pixels_as_channels, window, return_indices=True)
    return greatest.flatten(), index.flatten()


def against_labels(probabilities: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return the probability of each pixel's label, and each pixel's Brier score.

    Args:
        labels: (N,). Where a label is no class, the results mean nothing.
    """
    class_count, pixel_count = probabilities.shape
    probabilities = probabilities.contiguous()
    places = torch.arange(pixel_count, device=labels.device)
    places.add_(labels.long().clamp(0, class_count - 1), alpha=pixel_count)
    of_label = probabilities.view(-1).index_select(0, places)
    squares = probabilities * probabilities
    squares.view(-1).scatter_(0, places, (1 - of_label).square_())
    return of_label, squares.sum(0)


def probability_histogram(probabilities: Tensor, valid: Tensor) -> NDArray[np.int64]:
    """Return how many probabilities, of every class at every valid pixel, are in each bin.

    Most are in the first bin, so only the others are picked out and counted.
    """
    least = 0.99 / PROBABILITY_BINS
    if probabilities.is_cpu:  # NumPy picks them seven times as fast.
        values = probabilities.numpy()
        larger = torch.from_numpy(values[(values > least) & valid.numpy()])
    else:
        larger = probabilities[(probabilities > least) & valid]
    bins = bin_index(larger, PROBABILITY_BINS)
    counts = bins.bincount(minlength=PROBABILITY_BINS).numpy(force=True)
    counts[0] += len(probabilities) * int(valid.count_nonzero()) - len(larger)
    return counts
