"""The data behind the explorer: the maps of some evaluations, packed into their page."""

import base64
import io
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm
from numpy.typing import NDArray
from PIL import Image

from pixeldoubt.data import Photo, Spec
from pixeldoubt.evaluation import Example
from pixeldoubt.reporting.colours import Colouring, Scale, colouring_for, in_order, is_mask
from pixeldoubt.reporting.markup import data_url

_DROPPED_BITS = 10
"""Of a float32's 23, which leaves four significant digits at any scale."""


def explorer_data(
    spec: Spec, names: Sequence[str], examples: Sequence[Sequence[Example]], scored: int
) -> dict[str, Any] | None:
    """`examples` has the same images for each of the named evaluations. They share their scales.

    Args:
        scored: How many images the split has.
    """
    if not examples[0]:
        return None
    colouring = colouring_for(spec, [example for each in examples for example in each])
    titles = in_order(
        {x: None for each in examples for y in each for x in colouring.layers(y, True)}
    )
    blobs: dict[str, int] = {}  # so that a photo or a target that they share is held once
    images = [
        {
            "id": views[0].id,
            "reasons": list(views[0].reasons) if len(views) == 1 else [],
            "step": views[0].step,
            "height": views[0].image.shape[0],
            "width": views[0].image.shape[1],
            "views": [_view(view, colouring, blobs) for view in views],
        }
        for views in zip(*examples, strict=True)
    ]
    return {
        "task": spec.task,
        "scored": scored,
        "names": list(names),
        "scales": [{"layer": title, **_scale(colouring.scale(title))} for title in titles],
        "images": images,
        "blobs": list(blobs),
    }


def _view(example: Example, colouring: Colouring, blobs: dict[str, int]) -> dict[str, Any]:
    layers = colouring.layers(example, with_total=True)
    packed = {
        title: _packed(layer) for title, layer in layers.items() if title not in ("error", "total")
    }
    packed["photo"] = _jpeg(example.image)
    valid = np.isfinite(layers["truth"])
    counted = valid if valid.any() else ~valid
    means = {title: float(x[counted].mean()) for title, x in layers.items() if not is_mask(title)}
    if np.isfinite(example.error):  # the same, but of all its pixels
        means["error"] = example.error
    return {
        "blobs": {title: blobs.setdefault(blob, len(blobs)) for title, blob in packed.items()},
        "means": {title: mean if np.isfinite(mean) else None for title, mean in means.items()},
    }


def _packed(layer: NDArray[Any]) -> str:
    """Rounded float32, with all the first bytes first, and so on: deflate does well on that."""
    bits = np.ascontiguousarray(layer, "<f4").view("<u4")
    rounded = (bits + (1 << _DROPPED_BITS - 1)) >> _DROPPED_BITS << _DROPPED_BITS
    planes = rounded.astype("<u4").view(np.uint8).reshape(-1, 4).T
    return base64.b64encode(zlib.compress(planes.tobytes())).decode()


def _jpeg(photo: Photo) -> str:
    file = io.BytesIO()
    Image.fromarray(photo).save(file, "JPEG", quality=92, subsampling=0)
    return data_url("image/jpeg", file.getvalue())


def _scale(scale: Scale) -> dict[str, Any]:
    return {
        "colours": scale.colours(np.arange(scale.colours.N), bytes=True)[:, :3].tolist(),
        "names": scale.names,
        "low": float(scale.norm.vmin or 0),
        "high": float(1 if scale.norm.vmax is None else scale.norm.vmax),
        "log": isinstance(scale.norm, LogNorm),
        "unit": scale.unit,
    }
