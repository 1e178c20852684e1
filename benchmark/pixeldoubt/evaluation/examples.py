"""The images that are kept to be looked at, and examples.npz."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pixeldoubt.common.array_files import ArrayFile
from pixeldoubt.common.files import check_format, replacing
from pixeldoubt.common.resampling import size_of
from pixeldoubt.common.targets import Task
from pixeldoubt.data import Photo, Spec
from pixeldoubt.data.resizing import resize_photo
from pixeldoubt.inference import Prediction
from pixeldoubt.inference.prediction import MAPS

FORMAT = 1
_LONGEST_SIDE = 512
_MOST_BYTES = 2**30


@dataclass(frozen=True)
class Example:
    """An image with its maps."""

    id: str
    image: Photo
    prediction: Prediction
    target: Tensor | None = None
    step: int = 1
    """The maps hold every so-manyth row and column."""


def thinned(key: str, image: Photo, prediction: Prediction, target: Tensor) -> Example:
    """A small example. Pixels are picked and not blended, so each value is one that was scored."""
    step = math.ceil(max(target.shape) / _LONGEST_SIDE)
    planes = {"target": target} | prediction.planes
    planes = {name: x[::step, ::step].float().cpu().clone() for name, x in planes.items()}
    target = planes.pop("target")
    return Example(key, resize_photo(image, size_of(target)), Prediction.of(planes), target, step)


def save_examples(path: Path, spec: Spec, examples: Sequence[Example]) -> None:
    arrays = {"format": np.array(FORMAT), "ids": np.array([example.id for example in examples])}
    arrays["steps"] = np.array([example.step for example in examples])
    arrays |= {"classes": np.array(spec.classes), "palette": np.array(spec.class_colours)}
    arrays["is_anomaly"] = np.array(spec.is_anomaly)
    for index, example in enumerate(examples):
        arrays["names"] = np.array(list(example.prediction.planes))
        planes = example.target, *example.prediction.planes.values()
        arrays |= {f"image_{index}": example.image, f"maps_{index}": np.array(planes)}
    with replacing(path) as temporary:
        np.savez_compressed(temporary, **arrays)  # type: ignore[arg-type]


def load_examples(path: Path) -> tuple[Spec, list[Example]]:
    """The examples, with as much of their data set's facts as it takes to draw them."""
    load = (file := ArrayFile(path, _MOST_BYTES)).load
    check_format(path, load("format").item(), FORMAT)
    examples, names = [], load("names").tolist() if "names" in file.headers else MAPS
    for index, (key, step) in enumerate(zip(load("ids"), load("steps"), strict=True)):
        target, *maps = torch.from_numpy(load(f"maps_{index}"))
        image, planes = load(f"image_{index}"), dict(zip(names, maps, strict=True))
        examples.append(Example(str(key), image, Prediction.of(planes), target, int(step)))
    classes, palette = load("classes").tolist(), load("palette").tolist()
    is_anomaly = "is_anomaly" in file.headers and bool(load("is_anomaly"))
    task: Task = "segmentation" if classes else "depth"
    return Spec("", task, is_anomaly=is_anomaly, classes=classes, palette=palette), examples
