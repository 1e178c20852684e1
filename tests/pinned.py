"""One evaluation for each kind of method and each step of the evaluator, and seeded trainings.

`test_pinned.py` compares them with `pinned.json`. After a change that is meant to alter a figure,
write that file again: `python tests/pinned.py`.
"""

import json
import re
import tempfile
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from clinic import Clinic
from helpers import OWN_MODULE
from outsiders import Classifier, Legible, Of, Ranger, depth_of, noise_of
from pixeldoubt import evaluate, load_recipe, load_run, train
from pixeldoubt.evaluation import calibrate
from pixeldoubt.runs import make_ensemble
from tiny_models import depth_anything, saved, segformer

FILE = Path(__file__).with_suffix(".json")
FOG = {"corruption": "fog", "severity": 2}
CALIBRATED = {"recalibrated": True, "conformal": 0.6}
ORDER_OF_TIES = re.compile(r"_epistemic$|^kind_correlation$|^image_")
"""Metrics that rank near-equal values, whose order depends on a processor's rounding."""
FIELDS = (
    *("task", "split", "protocol", "shift", "samples", "images", "pixels", "blocks", "complete"),
    *("fingerprint", "content_hash", "familiar", "notes", "scores", "pavpu_threshold", "method"),
)


def draws_masks(image):
    for _ in range(2):
        probabilities = np.random.dirichlet([1, 1], image.shape[:2]).transpose(2, 0, 1)
        masks = np.random.random((3, *image.shape[:2])) < probabilities[1]
        yield {"probs": probabilities, "masks": masks}


def relative_depth(image):
    for _ in range(2):
        mean = depth_of(image) / 3 + noise_of(image) / 9 + np.random.normal(0, 0.02)
        yield {"mean": mean, "variance": np.full(mean.shape, 0.01), "family": "laplace"}


class Bench:
    """The data sets and methods of the cases. Each is made when it is first needed."""

    def __init__(self, folder):
        self.folder = folder
        self.classes = Legible(folder, "segmentation").file
        self.depths = Legible(folder, "depth").file
        self.other = Legible(folder, "depth", seed=1).file
        self.eyes = Clinic(folder / "clinic", children=5)
        self.eyes.describe(train={}, val={"fraction": 0.2}, test={"fraction": 0.4})

    def run(self, dataset, seed=0):
        folder = self.folder / f"{dataset.stem}-run{seed}"
        if not folder.exists():
            recipe = "scenes-depth/tiny" if dataset == self.depths else "scenes/tiny"
            settings = {"data.name": str(dataset), "seed": seed, "train.steps": 4}
            train(load_recipe(recipe, OWN_MODULE | settings | {"eval.samples": 3}), folder)
            calibrate(load_run(folder))
        return load_run(folder)

    def ensemble(self, dataset):
        members = [self.run(dataset, seed).folder for seed in (0, 1)]
        ensemble = make_ensemble(members, self.folder / f"{dataset.stem}-ensemble")
        calibrate(ensemble, samples=2, mirror=True)
        return ensemble

    @cached_property
    def segformer(self):
        torch.manual_seed(0)
        return saved(self.folder / "segformer", *segformer())

    @cached_property
    def depth_anything(self):
        torch.manual_seed(0)
        return saved(self.folder / "anything", *depth_anything(depth_estimation_type="relative"))

    def files(self, method, dataset, name, **flags):
        evaluate(method, dataset, export=self.folder / name, metrics="nll,ged", **flags)
        return self.folder / name


CASES = {
    "run, classes": lambda b: evaluate(b.run(b.classes), scores="knn,energy", **CALIBRATED),
    "run, depth": lambda b: evaluate(b.run(b.depths), **CALIBRATED, **FOG),
    "run, aligned": lambda b: evaluate(b.run(b.depths), align="scale", recalibrated=True),
    "run, laplace": lambda b: evaluate(b.run(b.classes), b.other, sampler="laplace"),
    "run, raters": lambda b: evaluate(b.run(b.eyes.file), recalibrated=True),
    "ensemble, classes": lambda b: evaluate(b.ensemble(b.classes), sampler="tta", **FOG),
    "ensemble, depth": lambda b: evaluate(
        b.ensemble(b.depths), samples=2, mirror=True, **CALIBRATED
    ),
    "class, classes": lambda b: evaluate(
        Classifier(), b.classes, held_out="car", mirror=True, **CALIBRATED
    ),
    "class, depth": lambda b: evaluate(Ranger(), b.depths, **CALIBRATED, **FOG),
    "class, aligned": lambda b: evaluate(Of(relative_depth), b.depths, align="median"),
    "class, other data": lambda b: evaluate(Classifier(), b.other, trained_on=b.classes),
    "class, raters": lambda b: evaluate(Of(draws_masks), b.eyes.file),
    "hugging face, classes": lambda b: evaluate(
        b.segformer, b.classes, samples=3, mirror=True, recalibrated=True, **FOG
    ),
    "hugging face, depth": lambda b: evaluate(b.depth_anything, b.depths, align="inverse"),
    "files, classes": lambda b: evaluate(
        b.files(Classifier(), b.classes, "foggy", **FOG),
        b.classes,
        validation=b.files(Classifier(), b.classes, "val", split="val"),
        **CALIBRATED,
        **FOG,
    ),
    "files, depth": lambda b: evaluate(b.files(b.run(b.depths), None, "depths"), b.depths),
    "files, raters": lambda b: evaluate(b.files(b.run(b.eyes.file), None, "eyes"), b.eyes.file),
}


def pinned_part(record):
    """Return what must not change in a record. Hashes of floats differ between machines."""
    pinned = json.loads(json.dumps({name: record[name] for name in FIELDS}))
    for member in pinned["method"].get("members", ()):
        del member["run"]
    metrics = {name: x for name, x in record.overall.items() if not ORDER_OF_TIES.search(name)}
    return pinned | {"metrics": metrics}


def weights_of(bench):
    """Return the sum and the length of each tensor of two seeded trainings."""
    return {
        f"{dataset.stem} {name}": [float(tensor.sum()), float(tensor.norm())]
        for dataset in (bench.classes, bench.depths)
        for name, tensor in bench.run(dataset).model.network.state_dict().items()
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder))
        records = {name: pinned_part(case(bench)) for name, case in CASES.items()}
        content = {"weights": weights_of(bench), "records": records}
    rounded = json.loads(json.dumps(content), parse_float=lambda text: float(f"{float(text):.7g}"))
    FILE.write_text(json.dumps(rounded, indent=1) + "\n")
