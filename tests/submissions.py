"""A small data set of one's own, and predictions for it as another framework would save them."""

import json
from pathlib import Path

import numpy as np

from helpers import save
from pixeldoubt.cli import main

SIZE, CLASSES = (8, 12), ["road", "<i>car</i>", "=person"]


class Small:
    """The targets are (images, H, W): class indices, or metres."""

    def __init__(self, folder, task, images=3, seed=0):
        rng = np.random.default_rng(seed)
        self.file, self.ids = Path(folder, "small.yaml"), [f"a/{i:02}" for i in range(images)]
        self.task, is_depth = task, task == "depth"
        stored = rng.integers(*((1000, 9000) if is_depth else (0, 3)), (images, *SIZE))
        self.targets = stored / 1000 if is_depth else stored
        for key, target in zip(self.ids, stored, strict=True):
            save(folder / f"images/{key}.png", rng.integers(256, size=(*SIZE, 3), dtype=np.uint8))
            save(folder / f"targets/{key}.png", target.astype(np.uint16 if is_depth else np.uint8))
        facts = {"units_per_metre": 1000} if is_depth else {"classes": CLASSES}
        splits = {"test": {"images": "images", "targets": "targets"}}
        self.file.write_text(json.dumps({"task": task, "splits": splits, **facts}))

    def mark_anomalies(self):
        """Makes it a set of anomalies. Returns where they are."""
        self.targets = np.zeros_like(self.targets)
        self.targets[:, 3:6, 4:8] = 1
        for key, target in zip(self.ids, self.targets, strict=True):
            save(self.file.parent / f"targets/{key}.png", target.astype(np.uint8))
        splits = json.loads(self.file.read_text())["splits"]
        self.file.write_text(
            json.dumps({"task": "anomaly", "normal": [0], "anomaly": [1], "splits": splits})
        )
        return self.targets == 1

    def guessed(self, seed=0, samples=2):
        """Each array with a leading axis of images."""
        rng = np.random.default_rng(seed)
        if self.task == "depth":
            shape = len(self.ids), samples, *SIZE
            mean = self.targets[:, None] + rng.normal(0, 0.5, shape)
            return {"mean": mean.clip(0.5), "variance": rng.uniform(0.1, 0.5, shape)}
        one_hot = np.eye(3)[self.targets].transpose(0, 3, 1, 2)[:, None]
        return {"logits": one_hot + rng.normal(size=(len(self.ids), samples, 3, *SIZE))}

    def submit(self, folder, arrays, **common):
        (folder / "a").mkdir(parents=True, exist_ok=True)
        for index, key in enumerate(self.ids):
            np.savez(folder / f"{key}.npz", **{k: x[index] for k, x in arrays.items()}, **common)
        return folder

    def command(self, predictions, out, *flags):
        return [
            str(x) for x in ("score", predictions, "--dataset", self.file, "--out", out, *flags)
        ]

    def score(self, out, arrays, *flags, examples=0, **common):
        """The record's values by name."""
        predictions = self.submit(self.file.parent / "predictions" / out.name, arrays, **common)
        assert main(self.command(predictions, out, f"--examples={examples}", *flags)) == 0
        return values_in(out)


def record_in(folder):
    return json.loads((folder / "result.json").read_text())


def values_in(folder):
    return {name: found["value"] for name, found in record_in(folder)["metrics"].items()}
