"""Does the peak memory of scoring depend on the number of images?

    python scripts/metric_memory.py

Streams 50 and then 500 generated images of 1024×2048 with 19 classes through every metric and its
intervals, each time in a process of its own, and prints their peak resident memory. For Linux.
"""

import argparse
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch
import torch.nn.functional as F

from pixeldoubt.inference import SegmentationPrediction, combine_classes
from pixeldoubt.likelihoods import ClassDistribution
from pixeldoubt.metrics import SegmentationMetrics, SegmentationSuite, Truth, estimate

CLASSES, SIZE = 19, (1024, 2048)


def generated(seed: int) -> tuple[SegmentationPrediction, Truth]:
    """Smooth random logits, two weight samples near them, and all that a scene can be known by."""
    torch.manual_seed(seed)
    coarse = 4 * torch.randn(1, CLASSES, 16, 32)

    def logits(spread: float) -> torch.Tensor:
        return F.interpolate(coarse + spread * torch.randn_like(coarse), SIZE, mode="bilinear")

    labels, depth = logits(1)[0].max(0).indices, 80 * torch.rand(SIZE).numpy()
    prediction = combine_classes(ClassDistribution(logits(0.5).softmax(1)) for _ in range(2))
    return prediction, Truth(labels, unseen=depth > 78, noise=depth / 80, true_depth=depth)


def stream(images: int) -> tuple[int, float]:
    """How many metrics have an interval, and the peak memory in MB."""
    metrics = SegmentationMetrics([str(index) for index in range(CLASSES)])
    suite = SegmentationSuite(metrics, threshold=0.5, class_shares=[1 / CLASSES] * CLASSES)
    scores = estimate(suite, [suite.statistics(*generated(seed)) for seed in range(images)])
    count = sum(score["low"] is not None for score in scores.values())
    return count, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[50, 500])
    peaks = []
    for images in parser.parse_args().images:
        start = time.perf_counter()
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            count, peak = process.submit(stream, images).result()
        peaks.append(peak)
        print(
            f"{images} images, {count} metrics: {peak:.0f} MB ({peak / peaks[0] - 1:+.1%}), "
            f"{time.perf_counter() - start:.0f} s",
            flush=True,
        )
