"""The images that are kept to be looked at, and examples.npz."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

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
_LONGEST_SIDE, CLOSE_UP, _MASKS_SHOWN = 512, 192, 3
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
    extras: Mapping[str, Tensor] = field(default_factory=dict)
    """Where there are raters: each one's labels, some sampled masks, and the `disagreement`."""
    close_up: "Example | None" = None
    """Likewise: every pixel of the part on which they differ most. It is not stored."""
    reasons: Sequence[str] = ()
    """Why it was kept, as a `Gallery` says."""
    error: float = math.nan
    """That of its `Faults`, over all its pixels."""


def make_example(
    key: str, image: Photo, prediction: Prediction, target: Tensor, raters: Mapping[int, Tensor]
) -> Example:
    """A small example. Pixels are picked and not blended, so each value is one that was scored."""
    step, extras = math.ceil(max(target.shape) / _LONGEST_SIDE), _extras(prediction, raters)

    def part(*at: slice) -> Example:
        planes, others, known = (
            {name: x[at].float().cpu().clone() for name, x in each.items()}
            for each in (prediction.planes, extras, {"target": target})
        )
        return Example(key, image[at].copy(), Prediction.of(planes), known["target"], 1, others)

    whole = part(slice(None, None, step), slice(None, None, step))
    return replace(
        whole,
        image=resize_photo(image, whole.image.shape[:2]),
        step=step,
        close_up=part(*_most_disputed(extras.get(DISAGREEMENT, prediction.total)))
        if extras
        else None,
    )


def _extras(prediction: Prediction, raters: Mapping[int, Tensor]) -> dict[str, Tensor]:
    if not raters or (masks := getattr(prediction, MASKS, None)) is None:
        return {}
    shown = np.linspace(0, len(masks) - 1, min(len(masks), _MASKS_SHOWN), dtype=int).tolist()
    found = {f"rater {number}": labels for number, labels in raters.items()}
    found |= {f"sample {number}": masks[index] for number, index in enumerate(shown, start=1)}
    if len(labels := torch.stack(list(raters.values()))) > 1:
        found[DISAGREEMENT] = disagreement(labels).masked_fill(~has_label(labels).all(0), torch.nan)
    return found


def _most_disputed(plane: Tensor) -> tuple[slice, ...]:
    window = min(len(plane), CLOSE_UP), min(plane.shape[1], CLOSE_UP)
    stride = CLOSE_UP // 4
    means = F.avg_pool2d(plane.nan_to_num(0)[None], window, stride)[0]
    corner = np.array(divmod(int(means.argmax()), means.shape[1])) * stride
    return tuple(map(slice, corner.tolist(), (corner + window).tolist()))


def save_examples(path: Path, spec: Spec, examples: Sequence[Example]) -> None:
    arrays = {"format": np.array(FORMAT), "ids": np.array([example.id for example in examples])}
    arrays["steps"] = np.array([example.step for example in examples])
    arrays["reasons"] = np.array([", ".join(example.reasons) for example in examples])
    arrays["errors"] = np.array([example.error for example in examples])
    arrays |= {"classes": np.array(spec.classes), "palette": np.array(spec.class_colours)}
    arrays["is_anomaly"] = np.array(spec.is_anomaly)
    for index, example in enumerate(examples):
        arrays["names"] = np.array(list(example.prediction.planes))
        planes = example.target, *example.prediction.planes.values()
        arrays |= {f"image_{index}": example.image, f"maps_{index}": np.array(planes)}
        arrays |= {f"extra_{index}/{name}": x.numpy() for name, x in example.extras.items()}
    with atomic_write(path) as temporary:
        np.savez_compressed(temporary, **arrays)  # type: ignore[arg-type]


def load_examples(path: Path) -> tuple[Spec, list[Example]]:
    """The examples, with as much of their data set's facts as it takes to draw them."""
    load = (file := ArrayFile(path, _MOST_BYTES)).load
    check_format(path, load("format").item(), FORMAT)
    examples, names = [], load("names").tolist() if "names" in file.headers else MAPS
    for index, (key, step) in enumerate(zip(load("ids"), load("steps"), strict=True)):
        target, *maps = torch.from_numpy(load(f"maps_{index}"))
        image, planes = load(f"image_{index}"), dict(zip(names, maps, strict=True))
        stored = names_under(prefix := f"extra_{index}/", file.headers)
        extras = {name: torch.from_numpy(load(prefix + name)) for name in stored}
        examples.append(Example(str(key), image, Prediction.of(planes), target, int(step), extras))
    if "errors" in file.headers:
        known = zip(examples, load("reasons").tolist(), load("errors").tolist(), strict=True)
        examples = [replace(x, reasons=why.split(", "), error=error) for x, why, error in known]
    classes, palette = load("classes").tolist(), load("palette").tolist()
    is_anomaly = "is_anomaly" in file.headers and bool(load("is_anomaly"))
    task: Task = "segmentation" if classes else "depth"
    return Spec("", task, is_anomaly=is_anomaly, classes=classes, palette=palette), examples
