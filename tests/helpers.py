"""Small data sets and recipes for the tests."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from pixeldoubt.data import load_spec, open_split
from pixeldoubt.data.resizing import resize_photo, resize_target
from pixeldoubt.likelihoods import LIKELIHOODS
from pixeldoubt.runs import load_recipe

REPOSITORY = Path(__file__).parents[1]
LIGHT = {
    "model__encoder": "facebook/dinov2-small",
    "model__decoder": "light",
    "model__options": {"blocks": [0], "guide": 4},
    "model__cache_features": True,
    "model__stride": 2,
}
TRAINED_ON_TARGETS = [name for name in LIKELIHOODS if not name.startswith("distilled")]
NARROW = {
    "model.options.decoder_pyramid_channels": 16,
    "model.options.decoder_segmentation_channels": 32,
}
"""The tiny recipes' decoder with few channels, which most tests can do with."""
OWN_MODULE = {
    "model.module": "own_networks:Small",
    "model.options": {},
    "model.dropout_placement": "own",
}
"""The quickest network of all."""


def save(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(array).save(path)
    return path


def scenes_at(dataset, size):
    for frame in open_split(dataset, "train").frames:
        sample = frame.read()
        yield resize_photo(sample.image, size), resize_target(sample.target, size)


def make_camvid(root, train=6, val=2, test=5):
    """Scenes under CamVid's names, in SegNet's layout, with a void top row."""
    scenes = scenes_at("scenes", (48, 64))
    for split, count in {"train": train, "val": val, "test": test}.items():
        for name in load_spec("camvid").official_ids(split)[::12][:count]:
            image, labels = next(scenes)
            labels[0] = 11
            save(root / split / f"{name}.png", image)
            save(root / f"{split}annot" / f"{name}.png", labels)
    return root


def make_nyuv2(root, train=4, val=2, test=3, size=(480, 640)):
    """Scenes under NYUv2's names, shrunk to indoor distances; some are beyond 10 m."""
    scenes = scenes_at("scenes-depth", size)
    for split, count in {"train": train, "val": val, "test": test}.items():
        folder = root / ("test" if split == "test" else "train")
        for name in load_spec("nyuv2").official_ids(split)[:count]:
            image, depth = next(scenes)
            save(folder / "rgb" / f"{name}.jpg", image)
            save(folder / "depth" / f"{name}.png", (depth * 300).astype(np.uint16))
    return root


def small_settings(dataset, root, **overrides):
    """A shipped recipe and overrides that train on such a folder in a second or two."""
    base = {"camvid": "scenes/tiny", "nyuv2": "scenes-depth/tiny"}[dataset]
    settings = {
        "data.name": dataset,
        "data.root": str(root),
        "data.size": [48, 64],
        "train.steps": 4,
        "eval.novelty": None,
    }
    if not {"model__decoder", "model.module"} & overrides.keys():
        settings |= NARROW
    return base, settings | {key.replace("__", "."): value for key, value in overrides.items()}


def small_recipe(dataset, root, **overrides):
    return load_recipe(*small_settings(dataset, root, **overrides))


def train_command(dataset, root, out, **overrides):
    base, settings = small_settings(dataset, root, **overrides)
    return [
        "train",
        base,
        "--out",
        str(out),
        *(f"--{k}={'null' if v is None else v}" for k, v in settings.items()),
    ]


def read_log(run):
    """The log without its timings."""
    entries = [json.loads(line) for line in (run / "log.jsonl").read_text().splitlines()]
    return [
        {key: value for key, value in entry.items() if "seconds" not in key} for entry in entries
    ]


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def stored_sums(folder):
    """The sums of per_image.npz, added up over the images."""
    with np.load(folder / "per_image.npz") as arrays:
        others = "format", "ids", "blocks", "replicate", "strata/"
        return {name: arrays[name].sum(0) for name in arrays if not name.startswith(others)}
