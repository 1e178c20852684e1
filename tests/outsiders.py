"""Methods as a user would write them, and a data set whose photos give their targets away."""

import json

import numpy as np
import torch

from helpers import save
from pixeldoubt.inference import Sampler
from pixeldoubt.metrics import Metric
from pixeldoubt.scores import Score

SIZE, CLASSES = (16, 24), ["road", "car", "person"]


class Legible:
    def __init__(self, folder, task, seed=0, **counts):
        rng, self.file = np.random.default_rng(seed), folder / f"{task}{seed}.yaml"
        self.images, self.targets, splits = {}, {}, {}
        for split, count in ({"train": 2, "val": 4, "test": 3} | counts).items():
            images = self.images[split] = rng.integers(256, size=(count, *SIZE, 3), dtype=np.uint8)
            targets = self.targets[split] = (depth_of if task == "depth" else labels_of)(images)
            stored = (1000 * targets).round().astype(np.uint16) if task == "depth" else targets
            splits[split] = {
                kind: f"{self.file.stem}/{split}/{kind}" for kind in ("images", "targets")
            }
            for index in range(count):
                save(folder / splits[split]["images"] / f"{index}.png", images[index])
                save(folder / splits[split]["targets"] / f"{index}.png", stored[index])
        facts = {"units_per_metre": 1000} if task == "depth" else {"classes": CLASSES}
        self.file.write_text(json.dumps({"task": task, "splits": splits, **facts}))


def labels_of(image):
    return image[..., 0] % 3


def depth_of(image):
    return 1 + image[..., 0] / 40


def noise_of(image):
    """Uniform, from −1 to 1."""
    return image[..., 1] / 127.5 - 1


def logits_of(image):
    return np.moveaxis(np.eye(3)[labels_of(image)] + image / 128, -1, -3)


class Of:
    """A function of the image, as a method."""

    def __init__(self, predict):
        self.predict = predict


class Classifier:
    def __init__(self, sharpness=1.0, samples=2):
        self.sharpness, self.samples = sharpness, samples

    def predict(self, image):
        for _ in range(self.samples):
            logits = self.sharpness * torch.tensor(logits_of(image)) + torch.randn(3, *SIZE) / 4
            yield {"logits": logits, "score_red": labels_of(image) + noise_of(image)}


class Ranger:
    """Its depth needs the offset that it finds in the training split, and it has no variance."""

    def fit(self, samples):
        self.offset = np.mean([(target - image[..., 0] / 40).mean() for image, target in samples])

    def predict(self, image):
        return {
            "mean": self.offset + image[..., 0] / 40 + np.random.normal(0, 0.1, image.shape[:2])
        }


class WeightNoise(Sampler):
    def __init__(self, network, samples, sigma=0.01):
        super().__init__(network, samples)
        self.sigma = sigma

    def __call__(self, images, seed):
        for _ in range(self.samples):
            weights = self.network.named_parameters()
            moved = {name: x + self.sigma * torch.randn_like(x) for name, x in weights}
            yield torch.func.functional_call(self.network, moved, (images,))


class FromTheMean(Score):
    name = "far"

    def __init__(self, power=2):
        self.power = power

    def fit(self, samples):
        self.mean = torch.stack([found.features.mean((1, 2)) for found, _ in samples]).mean(0)

    def __call__(self, found):
        return (found.features - self.mean[:, None, None]).abs().pow(self.power).sum(0)


class SureAndWrong(Metric):
    better = {"sure_and_wrong": "lower"}  # noqa: RUF012

    def __init__(self, above=0.5):
        self.above = above

    def statistics(self, pixels):
        wrong, sure = pixels.values["wrong"], pixels.values["confidence"] > self.above
        return {"both": (wrong & sure).sum(), "pixels": wrong.size}

    def values(self, total):
        return {"sure_and_wrong": total["both"] / total["pixels"]}
