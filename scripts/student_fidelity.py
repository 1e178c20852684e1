"""How like its teacher a student is: on the test split, and in its rise on shifted images.

python scripts/student_fidelity.py runs/camvid runs/camvid-student --other nyuv2
"""

import argparse
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.stats import spearmanr
from torch import Tensor

from pixeldoubt.data import Photo, open_split
from pixeldoubt.data.dataset import evenly_spaced
from pixeldoubt.data.shifts import CORRUPTIONS, Corruption
from pixeldoubt.distributed import World
from pixeldoubt.evaluation.scored_split import ScoredSplit
from pixeldoubt.evaluation.suites import suite_for
from pixeldoubt.inference import Prediction
from pixeldoubt.metrics import Truth, estimate
from pixeldoubt.runs import Method, load_run

PIXELS = 5000
"""Of each image, chosen at random for the rank correlations. The metrics take all."""
SCORES = "miou", "abs_rel", "nll", "ause", "ause_epistemic", "epistemic_mean"


def some_pixels(predictions: Sequence[Prediction], valid: Tensor) -> np.ndarray:
    maps = np.stack([x.epistemic[valid].cpu().numpy() for x in predictions], axis=1)
    return np.random.default_rng(0).choice(maps, min(PIXELS, len(maps)), replace=False)


def likeness(methods: Sequence[Method], scorer: ScoredSplit) -> None:
    suite = suite_for(scorer.split.spec, scorer.protocol)
    predictors = [method.run.predictor(sampler=method.info.variant.sampler) for method in methods]
    statistics, maps, repeats = [], [], []
    for index, frame in enumerate(scorer.split.frames):
        sample, target, valid = scorer.read(frame)
        image = methods[0].run.input(sample.image)
        found = [predictor(image, frame.id, target) for predictor in predictors]
        statistics.append([suite.statistics(x, Truth(target, valid)) for x in found])
        maps.append(some_pixels(found, valid))
        if index % 4 == 0:
            again = predictors[0](image, f"{frame.id} again", target)
            repeats.append(some_pixels([found[0], again], valid))

    print("Rank correlation with the teacher's epistemic map:")
    for name, pairs in {"student": maps, "teacher under other draws": repeats}.items():
        pooled = spearmanr(np.concatenate(pairs)).statistic
        within = np.nanmean([spearmanr(each).statistic for each in pairs])
        print(f"  {name}: {pooled:.3f}, and within an image {within:.3f}")
    blocks = [frame.block for frame in scorer.split.frames]
    for name, each in zip(("teacher", "student"), zip(*statistics, strict=True), strict=True):
        scores = estimate(suite, each, blocks)
        print(name, *(f"{x} {scores[x]['value']:.4g}" for x in SCORES if x in scores), sep=", ")


def mean_epistemic(methods: Sequence[Method], photos: Iterable[Photo]) -> np.ndarray:
    means = [[float(x.predict(photo).epistemic.mean()) for x in methods] for photo in photos]
    return np.mean(means, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("teacher")
    parser.add_argument("student")
    parser.add_argument("--split", default="test")
    parser.add_argument("--other", metavar="DATASET", help="found under $PIXELDOUBT_DATA")
    parser.add_argument("--other-split", default="test")
    parser.add_argument("--images", type=int, default=16, help="for each rise; 0 leaves them out")
    flags = parser.parse_args()

    methods = [Method(load_run(path)) for path in (flags.teacher, flags.student)]
    for method in methods:
        method.run.use_caches()
    run = methods[0].run
    split = open_split(run.recipe.data.name, flags.split, run.recipe.data.root)
    likeness(methods, ScoredSplit(split, split.spec.protocol(), World(run.device)))
    if not flags.images:
        return

    photos = {frame.id: frame.read().image for frame in evenly_spaced(split.frames, flags.images)}
    shifted = {
        f"{damage}, a kind that it was taught on": [
            damage(photo, key) for key, photo in photos.items()
        ]
        for damage in (Corruption(name, 3) for name in CORRUPTIONS)
    }
    if flags.other:
        frames = open_split(flags.other, flags.other_split).frames
        shifted[flags.other] = [x.read().image for x in evenly_spaced(frames, flags.images)]
    usual = mean_epistemic(methods, photos.values())
    print("Mean epistemic uncertainty, as a multiple of that on clean images (teacher, student):")
    for name, others in shifted.items():
        print(f"  {name:42}", *(f"{x:6.2f}" for x in mean_epistemic(methods, others) / usual))


if __name__ == "__main__":
    main()
