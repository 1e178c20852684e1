"""Small copies of the images that are kept to be looked at, and their file, examples.npz."""

import math
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pixeldoubt.common.array_files import ArrayFile
from pixeldoubt.common.files import atomic_write, check_format
from pixeldoubt.common.targets import Task, has_label
from pixeldoubt.data import Photo, Spec
from pixeldoubt.data.resizing import resize_photo
from pixeldoubt.inference import Prediction
from pixeldoubt.inference.prediction import MAPS, MASKS
from pixeldoubt.metrics.pixels import names_under
from pixeldoubt.metrics.raters import disagreement

FORMAT = 1
DISAGREEMENT = "disagreement"
CLOSE_UP = 192
"""The side of a close-up, in pixels."""
_LONGEST_SIDE = 512
_MASKS_SHOWN = 3
_MOST_BYTES = 2**30


@dataclass(frozen=True)
class Example:
    """An image with its maps."""

    id: str
    image: Photo
    prediction: Prediction
    target: Tensor | None = None
    step: int = 1
    """The maps hold every `step`th row and column of the image."""
    extras: Mapping[str, Tensor] = field(default_factory=dict)
    """Where there are raters: each one's labels, some sampled masks, and their `disagreement`."""
    close_up: "Example | None" = None
    """Where there are raters: the part on which they differ most, unthinned. It is not stored."""
    reasons: Sequence[str] = ()
    """Why a `Gallery` kept the image."""
    error: float = math.nan
    """The prediction's error over the whole image."""
    unknown: Tensor | None = None
    """Where the split marks unknown objects: the (H, W) mask of their pixels."""


def make_example(
    image_id: str,
    image: Photo,
    prediction: Prediction,
    target: Tensor,
    raters: Mapping[int, Tensor],
) -> Example:
    """Return a small copy of an image and its maps, on the CPU.

    Pixels are picked and not blended, so that each value is one that was scored.
    """
    extras = _rater_maps(prediction, raters)

    def crop(rows: slice, columns: slice) -> Example:
        def copy_of(plane: Tensor) -> Tensor:
            return plane[rows, columns].float().cpu().clone()

        return Example(
            image_id,
            image[rows, columns].copy(),
            Prediction.from_planes(
                {name: copy_of(plane) for name, plane in prediction.planes.items()}
            ),
            copy_of(target),
            extras={name: copy_of(plane) for name, plane in extras.items()},
        )

    step = math.ceil(max(target.shape) / _LONGEST_SIDE)
    thinned = crop(slice(None, None, step), slice(None, None, step))
    close_up = None
    if extras:
        close_up = crop(*_highest_window(extras.get(DISAGREEMENT, prediction.total)))
    photo = resize_photo(image, thinned.image.shape[:2])
    return replace(thinned, image=photo, step=step, close_up=close_up)


def _rater_maps(prediction: Prediction, raters: Mapping[int, Tensor]) -> dict[str, Tensor]:
    """Return an example's `extras`, which are empty unless it has raters and sampled masks."""
    masks = getattr(prediction, MASKS, None)
    if not raters or masks is None:
        return {}
    maps = {f"rater {number}": labels for number, labels in raters.items()}
    shown = np.linspace(0, len(masks) - 1, min(len(masks), _MASKS_SHOWN), dtype=int)
    for number, index in enumerate(shown.tolist(), start=1):
        maps[f"sample {number}"] = masks[index]
    if len(raters) > 1:
        labels = torch.stack(list(raters.values()))
        is_labelled_by_all = has_label(labels).all(0)
        maps[DISAGREEMENT] = disagreement(labels).masked_fill(~is_labelled_by_all, torch.nan)
    return maps


def _highest_window(plane: Tensor) -> tuple[slice, slice]:
    """Return the rows and columns of the close-up in which a map has its highest mean."""
    height = min(plane.shape[0], CLOSE_UP)
    width = min(plane.shape[1], CLOSE_UP)
    stride = CLOSE_UP // 4
    means = F.avg_pool2d(plane.nan_to_num(0)[None], (height, width), stride)[0]
    row, column = divmod(int(means.argmax()), means.shape[1])
    top = row * stride
    left = column * stride
    return slice(top, top + height), slice(left, left + width)


def save_examples(path: Path, spec: Spec, examples: Sequence[Example]) -> None:
    """Write the examples, with as much of their data set's facts as it takes to draw them."""
    arrays: dict[str, Any] = {
        "format": FORMAT,
        "ids": [example.id for example in examples],
        "steps": [example.step for example in examples],
        "reasons": [", ".join(example.reasons) for example in examples],
        "errors": [example.error for example in examples],
        "classes": spec.classes,
        "palette": spec.class_colours,
        "is_anomaly": spec.is_anomaly,
    }
    for index, example in enumerate(examples):
        planes = example.prediction.planes
        arrays["names"] = list(planes)  # the same for all examples
        arrays[f"image_{index}"] = example.image
        arrays[f"maps_{index}"] = np.array([example.target, *planes.values()])
        if example.unknown is not None:
            arrays[f"unknown_{index}"] = example.unknown.numpy()
        for name, plane in example.extras.items():
            arrays[f"extra_{index}/{name}"] = plane.numpy()
    with atomic_write(path) as temporary:
        _save_quickly(temporary, arrays)


def _save_quickly(path: Path, arrays: Mapping[str, Any]) -> None:
    """Write what `np.savez_compressed` would, in under half the time, with 2% more bytes."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, values, allow_pickle=False)


def load_examples(path: Path) -> tuple[Spec, list[Example]]:
    """Return what `save_examples` wrote. Files of the first release lack some of the arrays."""
    file = ArrayFile(path, _MOST_BYTES)
    check_format(path, file.load("format").item(), FORMAT)
    examples = [_load_example(file, index) for index in range(len(file.load("ids")))]
    classes = file.load("classes").tolist()
    task: Task = "segmentation" if classes else "depth"
    is_anomaly = "is_anomaly" in file.headers and bool(file.load("is_anomaly"))
    palette = file.load("palette").tolist()
    return Spec("", task, is_anomaly=is_anomaly, classes=classes, palette=palette), examples


def _load_example(file: ArrayFile, index: int) -> Example:
    names = file.load("names").tolist() if "names" in file.headers else MAPS
    target, *planes = torch.from_numpy(file.load(f"maps_{index}"))
    prefix = f"extra_{index}/"
    example = Example(
        id=str(file.load("ids")[index]),
        image=file.load(f"image_{index}"),
        prediction=Prediction.from_planes(dict(zip(names, planes, strict=True))),
        target=target,
        step=int(file.load("steps")[index]),
        extras={
            name: torch.from_numpy(file.load(prefix + name))
            for name in names_under(prefix, file.headers)
        },
    )
    if f"unknown_{index}" in file.headers:
        example = replace(example, unknown=torch.from_numpy(file.load(f"unknown_{index}")))
    if "errors" not in file.headers:
        return example
    reasons = str(file.load("reasons")[index]).split(", ")
    return replace(example, reasons=reasons, error=float(file.load("errors")[index]))
