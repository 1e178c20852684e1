"""The metrics that rank pixels, from their definitions: all pixels at once, sorted, in float64."""

import numpy as np
import torch
from scipy import ndimage, stats
from scipy.integrate import trapezoid

from pixeldoubt.common.seeding import seeded


def in_order(key, values):
    """The values from the least key up, each replaced by the mean of those that tie with it."""
    _, group, counts = np.unique(key, return_inverse=True, return_counts=True)
    return (np.bincount(group, values) / counts).repeat(counts)


def retained(key, values):
    """The mean of the values that remain when 0%, 1% … 99% of the greatest keys are dropped."""
    ordered, means = in_order(key, values), []
    for kept in np.arange(100, 0, -1) / 100 * len(key):
        means.append(np.average(ordered, weights=(kept - np.arange(len(key))).clip(0, 1)))
    return np.array(means)


def ause(key, loss, power=1):
    curve, best = retained(key, loss) ** power, retained(loss, loss) ** power
    return trapezoid(curve - best, dx=0.01) / best[0]


def aurc(key, wrong):
    return (in_order(key, wrong).cumsum() / np.arange(1, len(key) + 1)).mean()


def poggi(uncertainty, errors, by_error, power):
    """One image's AUSE and AURG."""

    def area(key):
        thresholds = np.percentile(key, np.arange(100, 0, -2))
        return trapezoid([errors[key <= x].mean() ** power for x in thresholds] + [0], dx=0.02)

    return area(uncertainty) - area(by_error), errors.mean() ** power - area(uncertainty)


def pavpu(valid, wrong, uncertainty, threshold):
    """From arrays of (images, H, W)."""
    good = []
    for image, row, column in np.ndindex(len(valid), *(-(-n // 4) for n in valid.shape[1:])):
        patch = image, slice(4 * row, 4 * row + 4), slice(4 * column, 4 * column + 4)
        if (inside := valid[patch]).any():
            is_accurate = (~wrong[patch][inside]).mean() > 0.5
            good.append(is_accurate == (uncertainty[patch][inside].mean() <= threshold))
    return np.mean(good)


def spearman(one, other):
    return stats.spearmanr(one, other).statistic


def distance_to_boundary(values, differ):
    """`differ` says whether there is a boundary between two neighbours."""
    marked = np.zeros(values.shape, bool)
    for here in np.ndindex(values.shape):
        for there in (here[0] + 1, here[1]), (here[0], here[1] + 1):
            if np.less(there, values.shape).all() and differ(values[here], values[there]):
                marked[here] = marked[there] = True
    return ndimage.distance_transform_edt(~marked) if marked.any() else np.full(values.shape, 1e9)


def region_share(labels):
    shares = np.zeros(labels.shape)
    for label in np.unique(labels):
        regions, count = ndimage.label(labels == label, np.ones((3, 3)))
        for region in range(1, count + 1):
            shares[regions == region] = (regions == region).mean()
    return shares


@torch.no_grad()
def whole_passes(module, images, seed, count):
    """MC dropout as everyone writes it."""
    for layer in module.eval().modules():
        if isinstance(layer, torch.nn.modules.dropout._DropoutNd):
            layer.train()
    found = []
    for index in range(count):
        with seeded(images.device, seed, index):
            found.append(module(images))
    module.eval()
    return found
