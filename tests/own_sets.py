"""A small data set of a user's own, whose targets a test chooses."""

import json

import numpy as np
from PIL import Image

from helpers import OWN_MODULE, save
from pixeldoubt.data import open_split
from pixeldoubt.evaluation import Submission
from pixeldoubt.runs import load_recipe, load_run
from pixeldoubt.training import train

SIZE = 16, 24
RNG = np.random.default_rng(0)
VESSEL = RNG.random(SIZE) < 0.3
WHITE = VESSEL * np.uint8(255)
THREE = RNG.integers(3, size=SIZE, dtype=np.uint8)
ROOM = RNG.integers(2000, 4000, SIZE, dtype=np.uint16)
HOLES = RNG.random(SIZE) < 0.09
COLOURS = np.array([[0, 0, 0], [255, 0, 0], [0, 128, 255]], np.uint8)
BINARY = {"task": "segmentation", "classes": ["background", "vessel"]}
CLASSES = {"task": "segmentation", "classes": ["a", "b", "c"]}
DEPTH = {"task": "depth", "units_per_metre": 1000}


class Own:
    """Each split has the same targets, and photos of its own."""

    def __init__(self, folder):
        self.folder, self.file = folder, folder / "mine.yaml"

    def make(self, keys, *targets, suffix=".png", **options):
        for split in "train", "val", "test":
            for index, target in enumerate(targets):
                photo = RNG.integers(256, size=(*SIZE, 3), dtype=np.uint8)
                save(self.folder / f"{split}/{index}.png", photo)
                path = self.folder / f"targets/{index}{suffix}"
                path.parent.mkdir(exist_ok=True)
                if suffix == ".npy":
                    np.save(path, target)
                elif isinstance(target, bytes):
                    path.write_bytes(target)
                else:
                    is_array = isinstance(target, np.ndarray)
                    (Image.fromarray(target) if is_array else target).save(path, **options)
        return self.describe(keys)

    def describe(self, keys):
        splits = {x: {"images": x, "targets": "targets"} for x in ("train", "val", "test")}
        self.file.write_text(json.dumps(keys | {"splits": splits}))
        return self

    def read(self, split="test"):
        return [frame.read() for frame in open_split(self.file, split).frames]

    def score(self, **arrays):
        (self.folder / "mine").mkdir(exist_ok=True)
        for frame in open_split(self.file, "test").frames:
            np.savez(self.folder / f"mine/{frame.id}.npz", **arrays)
        return Submission(self.folder / "mine", str(self.file), examples=0).perform().record

    def train(self):
        is_depth = "depth" in self.file.read_text()
        settings = OWN_MODULE | {"data.name": str(self.file), "train.steps": 2}
        train(load_recipe(f"scenes{'-depth' * is_depth}/tiny", settings), self.folder / "run")
        return load_run(self.folder / "run")
