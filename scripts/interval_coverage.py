"""Measure how often a metric's 95% interval holds its true value.

    python scripts/interval_coverage.py segmentation

The script simulates a population of images, in blocks that share their difficulty. The metrics of
the whole population are the true values. Each trial draws a test set from the population, and asks
whether each interval holds its true value. The simulated models are overconfident, so their
calibration errors are well above 0.
"""

import argparse
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pixeldoubt.inference import Prediction, combine_classes, combine_depths
from pixeldoubt.likelihoods import ClassDistribution
from pixeldoubt.likelihoods.distributions import Normal
from pixeldoubt.metrics import (
    DepthMetrics,
    DepthSuite,
    SegmentationMetrics,
    SegmentationSuite,
    Statistics,
    Suite,
    Truth,
    estimate,
    summed,
)

POPULATION_BLOCKS = 1000
IMAGES_PER_BLOCK = 2
SIZE = (24, 32)
SAMPLES = 3
CLASSES = ("a", "b", "c", "d")
OOD_SHARE = 0.1
"""The share of pixels that are out of distribution. The samples disagree more on those."""

Block = list[Statistics]
"""The sums of each image in a block."""


def simulate_classes(difficulty: float, is_ood: Tensor) -> tuple[Prediction, Tensor]:
    """Return a prediction and its labels. The predicted logits are twice the true ones."""
    true_logits = 2 * torch.randn(1, len(CLASSES), *SIZE) / difficulty
    labels = torch.distributions.Categorical(logits=true_logits[0].permute(1, 2, 0)).sample()
    samples = []
    for _ in range(SAMPLES):
        logits = 2 * true_logits + (0.5 + is_ood) * torch.randn_like(true_logits)
        samples.append(ClassDistribution(logits.softmax(1)))
    return combine_classes(samples), labels


def simulate_depths(difficulty: float, is_ood: Tensor) -> tuple[Prediction, Tensor]:
    """Return a prediction and its log-normal depths. The predicted σ is 0.6 of the true one."""
    true_mean = 2 + 6 * torch.rand(1, *SIZE)
    true_sigma = 0.12 * true_mean * difficulty * (0.5 + torch.rand_like(true_mean))
    log_error = true_sigma / true_mean * torch.randn_like(true_mean)
    target = (true_mean * log_error.exp())[0]
    samples = []
    for _ in range(SAMPLES):
        mean = true_mean + 0.2 * (1 + is_ood) * torch.randn_like(true_mean)
        samples.append(Normal(mean, (0.6 * true_sigma).log()))
    return combine_depths(samples, target), target


SIMULATORS = {"segmentation": simulate_classes, "depth": simulate_depths}
SUITES: dict[str, Suite[Any]] = {
    "segmentation": SegmentationSuite(SegmentationMetrics(CLASSES), threshold=0.5),
    "depth": DepthSuite(DepthMetrics(), threshold=0.2),
}


def simulate_block(task: str, difficulty: float) -> Block:
    """Return the sums of a few images of one difficulty."""
    block = []
    for _ in range(IMAGES_PER_BLOCK):
        is_ood = torch.rand(SIZE) < OOD_SHARE
        prediction, target = SIMULATORS[task](difficulty, is_ood)
        block.append(SUITES[task].statistics(prediction, Truth(target, unseen=is_ood.numpy())))
    return block


def images_in(blocks: list[Block]) -> list[Statistics]:
    """Return the sums of every image in these blocks."""
    return [image for block in blocks for image in block]


def measure_coverage(task: str, trials: int, test_blocks: int) -> dict[str, float]:
    """Return, for each metric, the share of trials whose interval holds the true value."""
    suite = SUITES[task]
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    difficulties = rng.uniform(0.7, 1.4, POPULATION_BLOCKS)
    population = [simulate_block(task, difficulty) for difficulty in difficulties]
    true_values = {
        name: value
        for name, value in suite.values(summed(images_in(population))).items()
        if "/" not in name and np.isfinite(value)  # A name with a slash is of a class or a stratum.
    }

    hits = dict.fromkeys(true_values, 0)
    block_of_image = np.arange(test_blocks).repeat(IMAGES_PER_BLOCK).tolist()
    for drawn in rng.integers(POPULATION_BLOCKS, size=(trials, test_blocks)):
        test_set = images_in([population[index] for index in drawn])
        estimates = estimate(suite, test_set, block_of_image)
        for name, true_value in true_values.items():
            low = estimates[name]["low"]
            high = estimates[name]["high"]
            if low is not None and high is not None and low <= true_value <= high:
                hits[name] += 1
    return {name: count / trials for name, count in hits.items()}


def main() -> None:
    """Print the coverage of each metric."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("task", choices=SUITES, help="The task whose metrics are tried.")
    parser.add_argument("--trials", type=int, default=400, help="Test sets to draw (default: 400).")
    parser.add_argument(
        "--blocks", type=int, default=50, help="Blocks in each test set (default: 50)."
    )
    flags = parser.parse_args()

    coverage = measure_coverage(flags.task, flags.trials, flags.blocks)
    for name, share in coverage.items():
        print(f"{name:24}{share:.3f}")
    shares = coverage.values()
    print(f"{len(shares)} metrics, from {min(shares):.3f} to {max(shares):.3f}")


if __name__ == "__main__":
    main()
