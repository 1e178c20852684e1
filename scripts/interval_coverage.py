"""How often does a 95% interval hold the true value?

    python scripts/interval_coverage.py segmentation

Simulates a population of images, in blocks that share their difficulty. Its own metrics are the
true values. Each trial draws a test set from it, and asks whether each interval holds them.
The simulated models are overconfident, so their calibration errors are well above 0.
"""

import argparse

import numpy as np
import torch

from pixeldoubt.inference import Prediction, combine_classes, combine_depths
from pixeldoubt.likelihoods import ClassDistribution
from pixeldoubt.likelihoods.distributions import Normal
from pixeldoubt.metrics import (
    DepthMetrics,
    DepthSuite,
    SegmentationMetrics,
    SegmentationSuite,
    Truth,
    estimate,
    summed,
)

POPULATION, PER_BLOCK, SIZE, SAMPLES = 1000, 2, (24, 32), 3


def classes(difficulty: float, unseen: torch.Tensor) -> tuple[Prediction, torch.Tensor]:
    logits = 2 * torch.randn(1, 4, *SIZE) / difficulty
    labels = torch.distributions.Categorical(logits=logits[0].permute(1, 2, 0)).sample()
    samples = (2 * logits + (0.5 + unseen) * torch.randn_like(logits) for _ in range(SAMPLES))
    return combine_classes(ClassDistribution(sample.softmax(1)) for sample in samples), labels


def depths(difficulty: float, unseen: torch.Tensor) -> tuple[Prediction, torch.Tensor]:
    mean = 2 + 6 * torch.rand(1, *SIZE)
    sigma = 0.12 * mean * difficulty * (0.5 + torch.rand_like(mean))
    target = (mean * (sigma / mean * torch.randn_like(mean)).exp())[0]
    means = (mean + 0.2 * (1 + unseen) * torch.randn_like(mean) for _ in range(SAMPLES))
    return combine_depths((Normal(x, (0.6 * sigma).log()) for x in means), target), target


TASKS = {
    "segmentation": (classes, SegmentationSuite(SegmentationMetrics("abcd"), threshold=0.5)),
    "depth": (depths, DepthSuite(DepthMetrics(), threshold=0.2)),
}


def coverages(task: str, trials: int, blocks: int) -> dict[str, float]:
    simulate, suite = TASKS[task]
    torch.manual_seed(0)
    rng, population = np.random.default_rng(0), []
    for difficulty in rng.uniform(0.7, 1.4, POPULATION).repeat(PER_BLOCK):
        unseen = torch.rand(SIZE) < 0.1
        prediction, target = simulate(difficulty, unseen)
        population.append(suite.statistics(prediction, Truth(target, unseen=unseen.numpy())))
    true = suite.values(summed(population))
    hits = {name: 0 for name, value in true.items() if "/" not in name and np.isfinite(value)}

    for drawn in rng.integers(POPULATION, size=(trials, blocks)):
        images = [population[PER_BLOCK * block + i] for block in drawn for i in range(PER_BLOCK)]
        found = estimate(suite, images, np.arange(blocks).repeat(PER_BLOCK).tolist())
        for name in hits:
            hits[name] += found[name]["low"] <= true[name] <= found[name]["high"]
    return {name: count / trials for name, count in hits.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--trials", type=int, default=400)
    parser.add_argument("--blocks", type=int, default=50, help="in a test set")
    shares = coverages(**vars(parser.parse_args()))
    for name, share in shares.items():
        print(f"{name:24}{share:.3f}")
    print(f"{len(shares)} metrics, from {min(shares.values()):.3f} to {max(shares.values()):.3f}")
