"""A small medical data set: both eyes of some children, each drawn by several raters."""

import numpy as np
import yaml

from helpers import OWN_MODULE, save
from pixeldoubt.data import open_dataset
from pixeldoubt.runs import load_recipe, load_run
from pixeldoubt.training import train

SIZE = 12, 20
NAMES = ["background", "vessel", "lesion"]


class Clinic:
    """`labels` has each id's masks by rater. With `partial`, later raters skip some images."""

    def __init__(self, folder, raters=2, children=3, classes=2, seed=0, partial=False):
        rng, self.folder, self.file = np.random.default_rng(seed), folder, folder / "eyes.yaml"
        self.ids = [f"Image_{child:02}{eye}" for child in range(children) for eye in "LR"]
        self.labels, self.regions, self.classes = {}, {}, classes
        for index, key in enumerate(self.ids):
            truth = rng.integers(classes, size=SIZE)
            self.regions[key], self.labels[key] = rng.random(SIZE) < 0.8, {}
            save(folder / f"images/{key}.png", rng.integers(256, size=(*SIZE, 3), dtype=np.uint8))
            save(folder / f"fov/{key}.png", self.regions[key])
            for rater in range(raters):
                if not (partial and rater and (index + rater) % 3 == 0):
                    drawn = np.where(
                        rng.random(SIZE) < 0.3, rng.integers(classes, size=SIZE), truth
                    )
                    self.labels[key][rater] = drawn
                    save(folder / f"r{rater}/{key}_{rater}.png", drawn.astype(np.uint8))
        self.keys = {
            "task": "segmentation",
            "classes": NAMES[:classes],
            "groups": r"Image_(\d+)",
            "images": "images",
            "targets": [{"folder": f"r{x}", "suffix": f"_{x}"} for x in range(raters)],
            "region": "fov",
        }
        self.describe(test={})

    def describe(self, keys=None, **splits):
        self.file.write_text(yaml.safe_dump(self.keys | (keys or {}) | {"splits": splits}))
        return self

    def shares(self, fold=0):
        splits = open_dataset(self.file, fold=fold).splits
        return {name: [frame.id for frame in split.frames] for name, split in splits.items()}

    def train(self, name="run", world=None, **settings):
        given = {key.replace("__", "."): value for key, value in settings.items()}
        usual = {"data.name": str(self.file), "train.steps": 2, "eval.novelty": None}
        train(load_recipe("scenes/tiny", OWN_MODULE | usual | given), self.folder / name, world)
        return load_run(self.folder / name)


class Lookup:
    """A method that has its arrays for each id."""

    def __init__(self, arrays):
        self.arrays = arrays

    def predict(self, image, key):
        return self.arrays[key]
