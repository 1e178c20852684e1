"""Draws the streets of the built-in scenes: a picture, and what each pixel really shows."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from pixeldoubt.common.resampling import Size

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Colour = tuple[float, float, float]
Range = tuple[float, float]

FAR = 45.0
"""Metres to the end of the street."""
_CAMERA_HEIGHT = 1.8
_HAZE = np.array([0.72, 0.80, 0.90])
_VISIBILITY = 70.0
"""Metres over which haze takes all but 1/e of the contrast."""


class Label(IntEnum):
    SKY = 0
    BUILDING = 1
    ROAD = 2
    PAVEMENT = 3
    TREE = 4
    POLE = 5
    CAR = 6
    PEDESTRIAN = 7
    CYCLIST = 8
    UNSEEN = 9


@dataclass(frozen=True)
class Kind:
    """A kind of upright, flat object. Lengths are in metres.

    `outline` and `markings` are masks over u, from −1 to 1 across the object, and v, from 0 at the
    ground to 1 at its top.
    """

    label: Label
    mean_count: float
    width: Range
    height: Range
    distance: Range
    beyond_kerb: Range
    """How far its centre is from the road's edge; negative is on the road."""
    colours: list[Colour]
    marking_colour: Colour
    outline: Callable[[Floats, Floats], Mask]
    markings: Callable[[Floats, Floats], Mask]


def _box(u: Floats, v: Floats, half_width: float = 1, low: float = 0, high: float = 1) -> Mask:
    return (abs(u) <= half_width) & (v >= low) & (v <= high)


def _oval(u: Floats, v: Floats, half_width: float, low: float, high: float) -> Mask:
    return (u / half_width) ** 2 + ((2 * v - low - high) / (high - low)) ** 2 <= 1


# fmt: off
SEEN = [
    Kind(Label.BUILDING, 7, (6, 12), (5, 14), (12, FAR), (6, 11),
         [(0.60, 0.45, 0.36), (0.66, 0.60, 0.50), (0.48, 0.42, 0.42)], (0.25, 0.27, 0.33),
         _box, lambda u, v: (np.cos(11 * u) > 0.3) & (np.sin(27 * v) < -0.3)),
    Kind(Label.TREE, 3, (2.5, 5), (4, 8), (8, 38), (1.5, 4),
         [(0.22, 0.42, 0.18), (0.33, 0.46, 0.20)], (0.15, 0.27, 0.13),
         lambda u, v: _oval(u, v, 1, 0.3, 1) | _box(u, v, 0.12, 0, 0.4),
         lambda u, v: np.sin(13 * u + 9 * v) * np.sin(31 * v - 5 * u) > 0.3),
    Kind(Label.POLE, 2, (0.2, 0.35), (3.5, 6), (5, 28), (0.2, 0.6),
         [(0.24, 0.24, 0.22)], (0.40, 0.40, 0.36),
         _box, lambda u, v: _box(u, v, 1, 0.9, 1)),
    Kind(Label.CAR, 2.5, (1.7, 2.2), (1.3, 1.8), (5, 30), (-4, -1),
         [(0.15, 0.22, 0.50), (0.50, 0.14, 0.14), (0.75, 0.75, 0.76)], (0.10, 0.12, 0.15),
         lambda u, v: _box(u, v, 1, 0, 0.6) | _box(u, v, 0.75, 0.6, 1),
         lambda u, v: _box(u, v, 0.6, 0.62, 0.92) | _box(u, v, 1, 0, 0.15)),
    Kind(Label.PEDESTRIAN, 2, (0.5, 0.75), (1.5, 1.9), (4, 22), (0.3, 2),
         [(0.45, 0.22, 0.25), (0.22, 0.25, 0.35)], (0.80, 0.62, 0.50),
         lambda u, v: _oval(u, v, 1, -0.1, 0.85) | _oval(u, v, 0.5, 0.8, 1),
         lambda u, v: _box(u, v, 1, 0.82, 1)),
    Kind(Label.CYCLIST, 0.1, (0.7, 0.9), (1.6, 1.9), (4, 18), (-1.2, -0.4),
         [(0.75, 0.48, 0.18)], (0.12, 0.12, 0.12),
         lambda u, v: _oval(u, v, 1, 0.4, 1) | _box(u, v, 0.35, 0, 0.5),
         lambda u, v: _box(u, v, 1, 0, 0.42)),
]
# A balloon, a barrier and an animal. Their pixels are on average as far off as all the others,
# because variance in square metres grows with distance whatever is there.
UNSEEN = [
    Kind(Label.UNSEEN, 1, (2.5, 5), (5, 8), (9, 40), (-4, 0),
         [(0.95, 0.10, 0.85), (0.10, 0.95, 0.90)], (1.00, 0.95, 0.10),
         lambda u, v: _oval(u, v, 1, 0.45, 1), lambda u, v: np.sin(8 * u) > 0.3),
    Kind(Label.UNSEEN, 1, (3, 5.5), (2, 3.5), (9, 40), (-4, 0),
         [(1.00, 0.95, 0.05), (0.20, 1.00, 0.15)], (0.35, 0.00, 0.75),
         lambda u, v: _box(u, v) & (abs(u) < 1 - 0.7 * v), lambda u, v: np.sin(9 * (u + v)) > 0),
    Kind(Label.UNSEEN, 1, (3, 5), (2.5, 3.5), (9, 40), (-4, 0),
         [(1.00, 1.00, 1.00)], (0.00, 0.00, 0.00),
         lambda u, v: _oval(u, v, 1, 0.35, 1) | (_box(u, v, 0.7, 0, 0.5) & (abs(u) > 0.4)),
         lambda u, v: np.sin(14 * u + 3 * v) > 0),
]
# fmt: on


@dataclass(frozen=True)
class Street:
    colour: Floats
    """RGB from 0 to 1, (H, W, 3)."""
    label: NDArray[np.uint8]
    depth: Floats
    """Metres; infinite in the sky."""


def draw_street(rng: np.random.Generator, size: Size, with_unseen: bool) -> Street:
    height, width = size
    focal_length = 0.9 * width
    horizon, centre = height * rng.uniform(0.46, 0.54), width * rng.uniform(0.4, 0.6)
    # Each pixel's ray, as metres down and to the right for each metre ahead.
    down = (np.arange(height)[:, None] + 0.5 - horizon) / focal_length
    right = (np.arange(width)[None, :] + 0.5 - centre) / focal_length
    kerb = rng.uniform(2.5, 4)
    street = _draw_ground(rng, down, right, kerb)

    kinds = [kind for kind in SEEN for _ in range(rng.poisson(kind.mean_count))]
    if with_unseen:
        kinds += [kind for kind in UNSEEN for _ in range(rng.poisson(kind.mean_count))]
    for kind in kinds:
        _draw_object(rng, street, kind, down, right, kerb)

    clarity = np.exp(-street.depth / _VISIBILITY)[..., None]
    street.colour[:] = rng.uniform(0.85, 1.05) * (clarity * street.colour + (1 - clarity) * _HAZE)
    return street


def _draw_object(
    rng: np.random.Generator, street: Street, kind: Kind, down: Floats, right: Floats, kerb: float
) -> None:
    distance = np.exp(rng.uniform(*np.log(kind.distance)))
    offset = (-1) ** rng.integers(2) * (kerb + rng.uniform(*kind.beyond_kerb))
    u = 2 * (right[0] * distance - offset) / rng.uniform(*kind.width)
    v = (_CAMERA_HEIGHT - down[:, 0] * distance) / rng.uniform(*kind.height)
    colour = kind.colours[rng.integers(len(kind.colours))] + rng.uniform(-0.05, 0.05, 3)

    box = rows, columns = slice(*np.searchsorted(-v, [-1, 0])), slice(*np.searchsorted(u, [-1, 1]))
    u, v = u[None, columns], v[rows, None]
    visible = kind.outline(u, v) & (distance < street.depth[box])
    street.colour[box][visible] = colour
    street.colour[box][visible & kind.markings(u, v)] = kind.marking_colour
    street.label[box][visible] = kind.label
    street.depth[box][visible] = distance


def _draw_ground(rng: np.random.Generator, down: Floats, right: Floats, kerb: float) -> Street:
    ahead = _CAMERA_HEIGHT / np.maximum(down, 1e-6)
    aside = abs(right * ahead)
    sky, road = np.broadcast_to(ahead > FAR, aside.shape), aside < kerb
    label = np.select([sky, road], [Label.SKY, Label.ROAD], Label.PAVEMENT).astype(np.uint8)
    colour = np.where(road[..., None], (0.33, 0.33, 0.35), (0.52, 0.50, 0.46))
    colour[(aside < 0.08) & (ahead % 4 < 2)] = 0.8
    return Street(colour + rng.uniform(-0.03, 0.03, 3), label, np.where(sky, np.inf, ahead))
