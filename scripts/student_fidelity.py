"""Compare a student with its teacher: on the test split, and on shifted images.

python scripts/student_fidelity.py runs/camvid runs/camvid-student --other nyuv2
"""

import argparse
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr
from torch import Tensor

from pixeldoubt.data import Photo, Split, open_split
from pixeldoubt.data.dataset import evenly_spaced
from pixeldoubt.data.shifts import CORRUPTIONS, corrupted_photo
from pixeldoubt.distributed import World
from pixeldoubt.evaluation.scored_split import ScoredSplit
from pixeldoubt.evaluation.suites import suite_for
from pixeldoubt.inference import Prediction
from pixeldoubt.metrics import Truth, estimate
from pixeldoubt.options.corruptions import Corruption
from pixeldoubt.runs import Method, load_run

METRICS = ("miou", "abs_rel", "nll", "ause", "ause_epistemic", "epistemic_mean")
PIXELS_PER_IMAGE = 5000
"""How many random pixels the rank correlations take. The metrics take all."""
REPEAT_EVERY = 4
"""The teacher predicts one image in so many twice, to show how well it agrees with itself."""
SEVERITY = 3


def epistemic_pairs(first: Prediction, second: Prediction, valid: Tensor) -> np.ndarray:
    """Return the (N, 2) epistemic uncertainties of two predictions, at random valid pixels."""
    columns = [prediction.epistemic[valid].cpu().numpy() for prediction in (first, second)]
    pairs = np.stack(columns, axis=1)
    return np.random.default_rng(0).choice(pairs, min(PIXELS_PER_IMAGE, len(pairs)), replace=False)


def print_correlation(name: str, pairs_per_image: Sequence[np.ndarray]) -> None:
    """Print Spearman's correlation over all pixels, and its mean within an image."""
    pooled = spearmanr(np.concatenate(pairs_per_image)).statistic
    within = np.nanmean([spearmanr(pairs).statistic for pairs in pairs_per_image])
    print(f"  {name}: {pooled:.3f}, and within an image {within:.3f}")


def compare_on_split(teacher: Method, student: Method, split: Split) -> None:
    """Print how the epistemic maps correlate, and the metrics of both methods."""
    scored_split = ScoredSplit(split, split.spec.protocol(), World(teacher.run.device))
    suite = suite_for(split.spec, scored_split.protocol)
    predict_teacher = teacher.run.predictor(sampler=teacher.info.variant.sampler)
    predict_student = student.run.predictor(sampler=student.info.variant.sampler)

    teacher_sums = []
    student_sums = []
    student_pairs = []
    repeat_pairs = []
    for index, frame in enumerate(split.frames):
        sample, target, valid = scored_split.read(frame)
        image = teacher.run.input(sample.image)
        by_teacher = predict_teacher(image, frame.id, target)
        by_student = predict_student(image, frame.id, target)
        teacher_sums.append(suite.statistics(by_teacher, Truth(target, valid)))
        student_sums.append(suite.statistics(by_student, Truth(target, valid)))
        student_pairs.append(epistemic_pairs(by_teacher, by_student, valid))
        if index % REPEAT_EVERY == 0:
            repeated = predict_teacher(
                image, f"{frame.id} again", target
            )  # The id seeds the draws.
            repeat_pairs.append(epistemic_pairs(by_teacher, repeated, valid))

    print("Rank correlation with the teacher's epistemic map:")
    print_correlation("student", student_pairs)
    print_correlation("teacher under other draws", repeat_pairs)
    blocks = [frame.block for frame in split.frames]
    for role, sums in ("teacher", teacher_sums), ("student", student_sums):
        estimates = estimate(suite, sums, blocks)
        values = [f"{name} {estimates[name]['value']:.4g}" for name in METRICS if name in estimates]
        print(role, *values, sep=", ")


def read_photos(split: Split, count: int) -> dict[str, Photo]:
    """Return some evenly spaced photos of a split, by id."""
    return {frame.id: frame.read().image for frame in evenly_spaced(split.frames, count)}


def mean_epistemic(methods: Sequence[Method], photos: Iterable[Photo]) -> np.ndarray:
    """Return each method's mean epistemic uncertainty over the photos."""
    per_photo = []
    for photo in photos:
        per_photo.append([float(method.predict(photo).epistemic.mean()) for method in methods])
    return np.mean(per_photo, axis=0)


def corrupt(photos: dict[str, Photo]) -> dict[str, list[Photo]]:
    """Return the photos under each corruption, by the title of its row."""
    corrupted = {}
    for name in CORRUPTIONS:
        corruption = Corruption(name, SEVERITY)
        title = f"{corruption}, a kind that it was taught on"
        corrupted[title] = [
            corrupted_photo(photo, corruption, image_id) for image_id, photo in photos.items()
        ]
    return corrupted


def print_rises(
    methods: Sequence[Method], clean: Iterable[Photo], shifted: dict[str, list[Photo]]
) -> None:
    """Print how far each method's epistemic uncertainty rises on each set of shifted photos."""
    on_clean = mean_epistemic(methods, clean)
    print("Mean epistemic uncertainty, as a multiple of that on clean images (teacher, student):")
    for title, photos in shifted.items():
        rises = mean_epistemic(methods, photos) / on_clean
        print(f"  {title:42}", *(f"{rise:6.2f}" for rise in rises))


def main() -> None:
    """Compare the two runs on a split, and then under shifts."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("teacher", type=Path, help="The teacher's folder.")
    parser.add_argument("student", type=Path, help="The student's folder.")
    parser.add_argument("--split", default="test", help="The split to score (default: test).")
    parser.add_argument(
        "--other", metavar="DATASET", help="Another data set under $PIXELDOUBT_DATA, as a shift."
    )
    parser.add_argument("--other-split", default="test", help="Its split (default: test).")
    parser.add_argument(
        "--images",
        type=int,
        default=16,
        help="Images for each shift (default: 16). 0 leaves the shifts out.",
    )
    flags = parser.parse_args()

    teacher = Method(load_run(flags.teacher))
    student = Method(load_run(flags.student))
    teacher.run.use_caches()
    student.run.use_caches()
    data = teacher.run.recipe.data
    split = open_split(data.name, flags.split, data.root)
    compare_on_split(teacher, student, split)
    if flags.images == 0:
        return

    clean = read_photos(split, flags.images)
    shifted = corrupt(clean)
    if flags.other:
        other_split = open_split(flags.other, flags.other_split)
        shifted[flags.other] = list(read_photos(other_split, flags.images).values())
    print_rises([teacher, student], clean.values(), shifted)


if __name__ == "__main__":
    main()
