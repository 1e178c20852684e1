"""How well each score, and each change to the default, finds pixels that training never labelled.

    python scripts/novelty_choices.py RUN [--split val] [--every 5]

RUN has held-out classes, or is of the scenes with `--split ood`. Nothing is stored with it. This
needs scikit-learn.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.metrics import average_precision_score, roc_curve
from torch import Tensor

from pixeldoubt.common.resampling import resample, size_of
from pixeldoubt.data import Photo
from pixeldoubt.data.fit_data import FitData
from pixeldoubt.distributed import World
from pixeldoubt.evaluation.training_data import TrainingData
from pixeldoubt.methods.fitted import FittedStates
from pixeldoubt.methods.scoring import NetworkScores
from pixeldoubt.runs import Method, load_run
from pixeldoubt.runs.features import scores_of

DEFAULT = "combined"
NAMES = [
    *("max_softmax", "max_logit", "energy", "mahalanobis", "knn", DEFAULT),
    *(
        f"combined({x})"
        for x in ("weight=0", "weight=0.25", "weight=1", "pooling=0", "pooling=0.2")
    ),
]
HALF_A_PATCH, REACH, SHARPNESS = 7, 3, 30


def on_a_shifted_grid(scores: NetworkScores, image: Photo) -> Tensor:
    by, size = HALF_A_PATCH, image.shape[:2]
    moved = np.pad(image, ((by, 0), (by, 0), (0, 0)), "edge")[:-by, :-by].copy()
    found = resample(scores.raw_maps(moved, "", [DEFAULT], 1)[DEFAULT], size)
    return F.pad(found[..., by:, by:], (0, by, 0, by), "replicate")


def sharpened(found: Tensor, guide: Tensor) -> Tensor:
    """Each place's mean over those neighbours whose features in the decoder are like its own."""

    def neighbours(maps: Tensor) -> Tensor:
        windows = F.unfold(F.pad(maps, [REACH] * 4, "replicate"), 2 * REACH + 1)
        return windows.view(maps.shape[1], -1, *size_of(maps))

    guide = F.normalize(guide, dim=0)
    weights = (SHARPNESS * (neighbours(guide[None]) * guide[:, None]).sum(0)).softmax(0)
    return (weights * neighbours(resample(found, size_of(guide)))).sum(1, keepdim=True)


def maps_of(scores: NetworkScores, image: Photo) -> dict[str, Tensor]:
    maps = scores.raw_maps(image, "", NAMES, 1)
    plain = resample(maps[DEFAULT], image.shape[:2])
    return maps | {
        "with the finer pass": scores.raw_maps(image, "", [DEFAULT], np.inf)[DEFAULT],
        "with a shifted grid": plain + on_a_shifted_grid(scores, image),
        "sharpened by the decoder": sharpened(
            plain, scores.source.activations(scores.source.input(image)[None], None).features
        ),
    }


def main(folder: Path, split: str, every: int) -> None:
    run = load_run(folder)
    run.model.fitted = FittedStates()
    run.use_caches()
    data, scores = TrainingData(Method(run).info, World(run.device)), scores_of(run.model, NAMES)
    scored = data.split(split).split
    scores.fit(FitData(data.world, data.split("train").split, lambda: scored))

    values, truths = defaultdict(list), []
    for sample in (frame.read() for frame in scored.frames[::every]):
        counts = sample.unseen | run.model.likelihood.valid(torch.tensor(sample.target)).numpy()
        truths.append(sample.unseen[counts])
        for name, found in maps_of(scores, sample.image).items():
            values[name].append(resample(found, counts.shape)[0, 0].cpu().numpy()[counts])

    truth = np.concatenate(truths)
    print(f"{len(truths)} images, of which {truth.mean():.2%} is unseen.\n{'':28}AP     FPR95")
    for name, parts in values.items():
        false_alarms, recall, _ = roc_curve(truth, found := np.concatenate(parts))
        precision = average_precision_score(truth, found)
        print(f"{name:28}{precision:.3f}  {false_alarms[recall >= 0.95][0]:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--split", default="val")
    parser.add_argument("--every", type=int, default=5, help="take every so many frames")
    flags = parser.parse_args()
    main(flags.run, flags.split, flags.every)
