"""Measure what each part of `object_novelty` adds, on objects pasted into validation frames.

    pixeldoubt train camvid/quick --data.held_out '[Car, Bicyclist]' --train.steps 700 --out RUN
    python scripts/object_choices.py RUN [--images 32]

It prints an average precision for each group of objects, first in CamVid's own scenery and then in
new scenery. Each group is set against all the normal pixels of its images. The last columns are the
means over all groups. Nothing is stored with the run. The script needs scikit-learn.
"""

import argparse
import math
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from pasted_objects import GROUPS, HELD_OUT, IGNORED, NORMAL, pasted_images
from sklearn.metrics import average_precision_score, roc_curve
from torch import Tensor

from pixeldoubt.common.resampling import resample
from pixeldoubt.distributed import World
from pixeldoubt.evaluation.training_data import TrainingData
from pixeldoubt.methods.fitted import FittedStates
from pixeldoubt.runs import Method, load_run
from pixeldoubt.runs.features import scores_of
from pixeldoubt.scores import Activations
from pixeldoubt.scores.objects import ObjectNovelty

CANDIDATES = {
    "novelty": "combined",
    "novelty with the guide": "object_novelty(scenery=0,border=0,things=0,weight=0.5,suspects=0)",
    "object_novelty": "object_novelty",
    "without close-ups": "object_novelty(suspects=0)",
    "  and the finer pass": "object_novelty(suspects=0,zoom=1)",
    "  and the guide": "object_choices:Unguided(suspects=0)",
    "  and the scenery term": "object_novelty(suspects=0,scenery=0)",
    "  and the border term": "object_novelty(suspects=0,border=0)",
    "  and the things term": "object_novelty(suspects=0,things=0)",
    "  with things=1": "object_novelty(suspects=0,things=1)",
    "  with weight=0.5": "object_novelty(suspects=0,weight=0.5)",
}
NORMAL_PIXEL_STEP = 20
"""Only every so many normal pixels are kept, and each then counts so many times."""


class Unguided(ObjectNovelty):
    """`object_novelty` with bilinear upsampling."""

    def __call__(
        self, activations: Activations, upsample: Callable[[Tensor], Tensor] | None = None
    ) -> Tensor:
        """Return the map, without the guide's upsampling."""
        return super().__call__(activations)


def precision_and_fpr95(objects: np.ndarray, normal: np.ndarray) -> tuple[float, float]:
    """Return the average precision and the FPR95, from the scores of both kinds of pixel."""
    values = np.concatenate([objects, normal])
    is_object = np.arange(len(values)) < len(objects)
    weights = np.where(is_object, 1, NORMAL_PIXEL_STEP)
    false_positive_rates, recalls, _ = roc_curve(is_object, values, drop_intermediate=False)
    precision = average_precision_score(is_object, values, sample_weight=weights)
    return precision, false_positive_rates[recalls >= 0.95][0]


@torch.no_grad()
def main() -> None:
    """Fit every candidate, score the pasted images, and print the table."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("run", type=Path, help="The folder of a run of CamVid.")
    parser.add_argument("--images", type=int, default=32, help="How many (default: 32).")
    flags = parser.parse_args()

    run = load_run(flags.run)
    if set(run.recipe.data.held_out) != set(HELD_OUT):
        raise SystemExit(f"The run must hold out {' and '.join(HELD_OUT)}. See --help.")
    run.model.fitted = FittedStates()  # It has no folder, so nothing is read or stored.
    run.use_caches()
    data = TrainingData(Method(run).info, World(run.device))
    names = list(CANDIDATES.values())
    scores = scores_of(run.model, names)
    scores.fit_scores(data.fit_data())

    values = defaultdict(list)  # by the candidate, whether the scenery is new, and the group
    for image in pasted_images(data.dataset.split("val"), flags.images):
        for name, score_map in scores.raw_maps(image.photo, "", names, most_zoom=math.inf).items():
            pixels = resample(score_map, image.groups.shape)[0, 0].cpu().numpy()
            for group in set(np.unique(image.groups)) - {IGNORED}:
                step = NORMAL_PIXEL_STEP if group == NORMAL else 1
                kept = pixels[image.groups == group][::step]
                values[name, image.has_new_scenery, group].extend(kept)

    print(f"AP of the groups {', '.join(GROUPS)}: in own scenery | in new scenery | means")
    for title, name in CANDIDATES.items():
        results = []
        line = f"{title:24}"
        for is_new in False, True:
            normal = np.array(values[name, is_new, NORMAL])
            for group in range(len(GROUPS)):
                precision, fpr95 = precision_and_fpr95(
                    np.array(values[name, is_new, group]), normal
                )
                results.append((precision, fpr95))
                line += f" {precision:.2f}"
            line += " |"
        mean_precision, mean_fpr95 = np.mean(results, axis=0)
        print(f"{line} AP {mean_precision:.3f}, FPR95 {mean_fpr95:.3f}")


if __name__ == "__main__":
    main()
