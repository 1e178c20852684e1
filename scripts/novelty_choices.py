"""Measure how well each score, and each change to the default, finds out-of-distribution pixels.

    python scripts/novelty_choices.py RUN [--split val] [--every 5]

RUN must have held-out classes, or be a run of the scenes with `--split ood`. Nothing is stored
with the run. The script needs scikit-learn.
"""

import argparse
import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.metrics import average_precision_score, roc_curve
from torch import Tensor

from pixeldoubt.common.resampling import resample, size_of
from pixeldoubt.data import Frame, Photo
from pixeldoubt.data.fit_data import FitData
from pixeldoubt.distributed import World
from pixeldoubt.evaluation.training_data import TrainingData
from pixeldoubt.methods.fitted import FittedStates
from pixeldoubt.methods.scoring import NetworkScores
from pixeldoubt.runs import Method, Run, load_run
from pixeldoubt.runs.features import scores_of

DEFAULT = "combined"
SCORES = (
    "max_softmax",
    "max_logit",
    "energy",
    "mahalanobis",
    "knn",
    DEFAULT,
    "combined(weight=0)",
    "combined(weight=0.25)",
    "combined(weight=1)",
    "combined(pooling=0)",
    "combined(pooling=0.2)",
)
GRID_SHIFT = 7
"""Half of the backbone's patch, in pixels."""
WINDOW_RADIUS = 3
SHARPNESS = 30
"""Multiplies the cosine similarities before their softmax, in `sharpen`."""


def default_map(scores: NetworkScores, image: Photo, most_zoom: float = 1) -> Tensor:
    """Return the default score's (1, 1, h, w) map. A high `most_zoom` allows its finer pass."""
    return scores.raw_maps(image, "", [DEFAULT], most_zoom)[DEFAULT]


def map_on_shifted_grid(scores: NetworkScores, image: Photo) -> Tensor:
    """Return the default score of the image moved by half a patch, and then moved back."""
    shift = GRID_SHIFT
    padded = np.pad(image, ((shift, 0), (shift, 0), (0, 0)), "edge")
    shifted_image = padded[:-shift, :-shift].copy()
    shifted_map = resample(default_map(scores, shifted_image), image.shape[:2])
    return F.pad(shifted_map[..., shift:, shift:], (0, shift, 0, shift), "replicate")


def windows_of(maps: Tensor) -> Tensor:
    """Return the (C, K, h, w) values of the K places around each place of (1, C, h, w) maps."""
    padded = F.pad(maps, [WINDOW_RADIUS] * 4, "replicate")
    windows = F.unfold(padded, kernel_size=2 * WINDOW_RADIUS + 1)
    return windows.view(maps.shape[1], -1, *size_of(maps))


def sharpen(score_map: Tensor, features: Tensor) -> Tensor:
    """Return each place's mean score over the neighbours whose (D, h, w) features are alike."""
    features = F.normalize(features, dim=0)
    similarities = (windows_of(features[None]) * features[:, None]).sum(0)
    weights = (SHARPNESS * similarities).softmax(0)
    neighbour_scores = windows_of(resample(score_map, size_of(features)))
    return (weights * neighbour_scores).sum(1, keepdim=True)


def candidate_maps(scores: NetworkScores, image: Photo) -> dict[str, Tensor]:
    """Return the (1, 1, h, w) map of each score, and of each change to the default, by name."""
    maps = scores.raw_maps(image, "", SCORES, most_zoom=1)
    plain = resample(maps[DEFAULT], image.shape[:2])
    maps["with the finer pass"] = default_map(scores, image, most_zoom=math.inf)
    maps["with a shifted grid"] = plain + map_on_shifted_grid(scores, image)
    decoder = scores.source.activations(scores.source.input(image)[None], layer=None)
    maps["sharpened by the decoder"] = sharpen(plain, decoder.features)
    return maps


def score_pixels(
    run: Run, scores: NetworkScores, frames: Sequence[Frame]
) -> tuple[np.ndarray, dict[str, list[np.ndarray]]]:
    """Return which pixels are out of distribution, and each candidate's values for each frame.

    A pixel counts if it has a target, or is out of distribution.
    """
    is_ood = []
    values = defaultdict(list)
    for frame in frames:
        sample = frame.read()
        if sample.unseen is None:
            raise SystemExit("This split has no pixels out of distribution. See --help.")
        has_target = run.model.likelihood.valid(torch.tensor(sample.target)).numpy()
        counts = sample.unseen | has_target
        is_ood.append(sample.unseen[counts])
        for name, score_map in candidate_maps(scores, sample.image).items():
            values[name].append(resample(score_map, counts.shape)[0, 0].cpu().numpy()[counts])
    return np.concatenate(is_ood), values


def main() -> None:
    """Fit every score, and print its average precision and its false positive rate."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("run", type=Path, help="The folder of a run.")
    parser.add_argument("--split", default="val", help="The split to score (default: val).")
    parser.add_argument(
        "--every", type=int, default=5, metavar="N", help="Take every Nth frame (default: 5)."
    )
    flags = parser.parse_args()

    run = load_run(flags.run)
    run.model.fitted = FittedStates()  # It has no folder, so nothing is read or stored.
    run.use_caches()
    data = TrainingData(Method(run).info, World(run.device))
    scores = scores_of(run.model, SCORES)
    split = data.split(flags.split).split
    scores.fit(FitData(data.world, train=data.split("train").split, validation=lambda: split))

    frames = split.frames[:: flags.every]
    is_ood, values_by_name = score_pixels(run, scores, frames)
    print(f"{len(frames)} images, of which {is_ood.mean():.2%} is out of distribution.")
    print(f"{'':28}AP     FPR95")
    for name, per_frame in values_by_name.items():
        values = np.concatenate(per_frame)
        false_positive_rates, recalls, _ = roc_curve(is_ood, values)
        fpr95 = false_positive_rates[recalls >= 0.95][0]
        print(f"{name:28}{average_precision_score(is_ood, values):.3f}  {fpr95:.3f}")


if __name__ == "__main__":
    main()
