"""The data behind the explorer: the maps of some evaluations, packed as JSON for explorer.js."""

import base64
from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np
from matplotlib.colors import LogNorm
from numpy.typing import NDArray

from pixeldoubt.common.byte_planes import deflated_planes
from pixeldoubt.data import Spec
from pixeldoubt.evaluation import Example, Record
from pixeldoubt.inference.prediction import SCORE_PREFIX
from pixeldoubt.metrics.components import ANOMALY
from pixeldoubt.options import NOVELTY, OBJECT_NOVELTY
from pixeldoubt.reporting.colours import Colouring, colouring_for, in_display_order, is_mask
from pixeldoubt.reporting.map_names import TOTAL, map_title
from pixeldoubt.reporting.markup import jpeg_url

_DROPPED_BITS = 10
"""How many of a float32's 23 bits of mantissa are dropped. Four significant digits remain."""
_DERIVED_LAYERS = "error", "total"
"""The layers that the page works out for itself."""
_NOVELTY_UNIT = (
    "−log₁₀ of the share of the method's own validation pixels that score higher, "
    "extrapolated past 4"
)
_NOVELTY_MAPS = {
    SCORE_PREFIX + NOVELTY: ("Novelty", "Is this unlike the training images?"),
    SCORE_PREFIX + OBJECT_NOVELTY: (
        "Object novelty",
        "Is this an object that training never showed?",
    ),
}
"""The name of each novelty map, and the question that it answers."""


class _ScaleData(TypedDict):
    layer: str
    title: str
    """What the menus call the layer."""
    question: str
    colours: list[list[int]]
    names: list[str] | None
    low: float
    high: float
    log: bool
    unit: str


class _ViewData(TypedDict):
    """One evaluation's maps of one image."""

    blobs: dict[str, int]
    """The index in `ExplorerData.blobs` of the photo, of each layer, and of any `unknown` mask."""
    means: dict[str, float | None]


class _ImageData(TypedDict):
    id: str
    reasons: list[str]
    step: int
    height: int
    width: int
    views: list[_ViewData]


class ExplorerData(TypedDict):
    """All that the explorer shows."""

    task: str
    scored: int
    """How many images the split has."""
    names: list[str]
    """The evaluations, in the order of each image's views."""
    first_layer: str | None
    """The layer that the page opens on, in place of its usual one."""
    scales: list[_ScaleData]
    images: list[_ImageData]
    blobs: list[str]
    """The encoded photos and layers. One that several evaluations share is held once."""


def explorer_data(
    spec: Spec,
    names: Sequence[str],
    examples: Sequence[Sequence[Example]],
    records: Sequence[Record],
    first_layer: str | None = None,
) -> ExplorerData | None:
    """Return some evaluations' maps on shared colour scales, or None if there are no examples.

    Args:
        names: The name of each evaluation.
        examples: The examples of each evaluation: the same images, in the same order.
        records: The record of each evaluation.
        first_layer: The layer to open on, such as `score_knn`.
    """
    if not examples[0]:
        return None
    all_examples = [example for evaluation in examples for example in evaluation]
    colouring = colouring_for(spec, all_examples)
    titles: dict[str, None] = {}  # a set that keeps its order
    for example in all_examples:
        titles |= dict.fromkeys(colouring.layers(example, with_total=True))

    scales = [_scale_data(title, colouring, records) for title in in_display_order(titles)]
    blob_indices: dict[str, int] = {}
    images = [_image_data(views, colouring, blob_indices) for views in zip(*examples, strict=True)]
    return ExplorerData(
        task=spec.task,
        scored=records[0].images,
        names=list(names),
        first_layer=first_layer,
        scales=scales,
        images=images,
        blobs=list(blob_indices),
    )


def _image_data(
    views: Sequence[Example], colouring: Colouring, blob_indices: dict[str, int]
) -> _ImageData:
    """Pack each evaluation's example of one image, and add any new blobs to `blob_indices`."""
    first = views[0]
    return _ImageData(
        id=first.id,
        reasons=list(first.reasons) if len(views) == 1 else [],  # Each evaluation has its own.
        step=first.step,
        height=first.image.shape[0],
        width=first.image.shape[1],
        views=[_view_data(view, colouring, blob_indices) for view in views],
    )


def _view_data(example: Example, colouring: Colouring, blob_indices: dict[str, int]) -> _ViewData:
    layers = colouring.layers(example, with_total=True)
    blobs = {title: _pack(layer) for title, layer in layers.items() if title not in _DERIVED_LAYERS}
    blobs["photo"] = jpeg_url(example.image, quality=92, subsampling=0)
    if colouring.spec.is_anomaly:
        blobs["unknown"] = _pack(layers["truth"] == ANOMALY)
    elif example.unknown is not None:
        blobs["unknown"] = _pack(example.unknown.numpy())
    for blob in blobs.values():
        blob_indices.setdefault(blob, len(blob_indices))

    has_target = np.isfinite(layers["truth"])
    counted = has_target if has_target.any() else np.ones_like(has_target)
    means = {
        title: float(layer[counted].mean()) for title, layer in layers.items() if not is_mask(title)
    }
    if np.isfinite(example.error):  # It is of all the image's pixels, not only of those shown.
        means["error"] = example.error
    return _ViewData(
        blobs={title: blob_indices[blob] for title, blob in blobs.items()},
        means={title: mean if np.isfinite(mean) else None for title, mean in means.items()},
    )


def _pack(layer: NDArray[Any]) -> str:
    """Return a layer as rounded float32 values: their `deflated_planes`, in base64."""
    bits = np.ascontiguousarray(layer, "<f4").view("<u4")
    half = 1 << (_DROPPED_BITS - 1)
    rounded = ((bits + half) >> _DROPPED_BITS) << _DROPPED_BITS
    return base64.b64encode(deflated_planes(rounded.astype("<u4"))).decode()


def _scale_data(title: str, colouring: Colouring, records: Sequence[Record]) -> _ScaleData:
    scale = colouring.scale(title)
    rgba = scale.colours(np.arange(scale.colours.N), bytes=True)
    name, question = _NOVELTY_MAPS.get(title, (title.removeprefix(SCORE_PREFIX), ""))
    if title == TOTAL:
        names = {map_title(TOTAL, record.task, record.overall) for record in records}
        name = names.pop() if len(names) == 1 else "total uncertainty"
    return _ScaleData(
        layer=title,
        title=name,
        question=question,
        colours=rgba[:, :3].tolist(),
        names=scale.names,
        low=float(scale.norm.vmin or 0),
        high=float(1 if scale.norm.vmax is None else scale.norm.vmax),
        log=isinstance(scale.norm, LogNorm),
        unit=_NOVELTY_UNIT if title in _NOVELTY_MAPS else scale.unit,
    )
