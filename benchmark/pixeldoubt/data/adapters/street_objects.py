"""The classes of the built-in scenes, and the kinds of object that stand in their streets.

An object is an upright, flat cut-out that faces the camera. Its shape is a function of two
coordinates: `u` runs from −1 to 1 across the object, and `v` from 0 at the ground to 1 at its top.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Colour = tuple[float, float, float]
"""RGB, from 0 to 1."""
Range = tuple[float, float]
"""The least and the greatest value of a random draw."""

STREET_LENGTH = 45.0
"""In metres. Beyond it there is only sky."""


class Label(IntEnum):
    """What a pixel of a street shows. All but the last are the classes of the data set."""

    SKY = 0
    BUILDING = 1
    ROAD = 2
    PAVEMENT = 3
    TREE = 4
    POLE = 5
    CAR = 6
    PEDESTRIAN = 7
    CYCLIST = 8
    OUT_OF_DISTRIBUTION = 9


@dataclass(frozen=True, kw_only=True)
class ObjectKind:
    """A kind of object, with the ranges that each one is drawn from. Lengths are in metres."""

    label: Label
    mean_count: float
    """The mean of the Poisson distribution of their number in one street."""
    width: Range
    height: Range
    distance: Range
    beyond_kerb: Range
    """How far the object's centre is from the road's edge. A negative value is on the road."""
    colours: list[Colour]
    """Each object has one of these."""
    outline: Callable[[Floats, Floats], Mask]
    """The points (u, v) that the object covers."""
    marking_colour: Colour
    markings: Callable[[Floats, Floats], Mask]
    """The points (u, v) that have `marking_colour`, such as windows or stripes."""


def _box(u: Floats, v: Floats, half_width: float = 1, low: float = 0, high: float = 1) -> Mask:
    """Return a centred rectangle that reaches from the height `low` to `high`."""
    return (abs(u) <= half_width) & (v >= low) & (v <= high)


def _oval(u: Floats, v: Floats, half_width: float = 1, low: float = 0, high: float = 1) -> Mask:
    """Return the ellipse that fills the `_box` with the same arguments."""
    return (u / half_width) ** 2 + ((2 * v - low - high) / (high - low)) ** 2 <= 1


_BUILDING = ObjectKind(
    label=Label.BUILDING,
    mean_count=7,
    width=(6, 12),
    height=(5, 14),
    distance=(12, STREET_LENGTH),
    beyond_kerb=(6, 11),
    colours=[(0.60, 0.45, 0.36), (0.66, 0.60, 0.50), (0.48, 0.42, 0.42)],
    outline=_box,
    marking_colour=(0.25, 0.27, 0.33),
    markings=lambda u, v: (np.cos(11 * u) > 0.3) & (np.sin(27 * v) < -0.3),
)
_TREE = ObjectKind(
    label=Label.TREE,
    mean_count=3,
    width=(2.5, 5),
    height=(4, 8),
    distance=(8, 38),
    beyond_kerb=(1.5, 4),
    colours=[(0.22, 0.42, 0.18), (0.33, 0.46, 0.20)],
    outline=lambda u, v: _oval(u, v, low=0.3) | _box(u, v, half_width=0.12, high=0.4),
    marking_colour=(0.15, 0.27, 0.13),
    markings=lambda u, v: np.sin(13 * u + 9 * v) * np.sin(31 * v - 5 * u) > 0.3,
)
_POLE = ObjectKind(
    label=Label.POLE,
    mean_count=2,
    width=(0.2, 0.35),
    height=(3.5, 6),
    distance=(5, 28),
    beyond_kerb=(0.2, 0.6),
    colours=[(0.24, 0.24, 0.22)],
    outline=_box,
    marking_colour=(0.40, 0.40, 0.36),
    markings=lambda u, v: _box(u, v, low=0.9),
)
_CAR = ObjectKind(
    label=Label.CAR,
    mean_count=2.5,
    width=(1.7, 2.2),
    height=(1.3, 1.8),
    distance=(5, 30),
    beyond_kerb=(-4, -1),
    colours=[(0.15, 0.22, 0.50), (0.50, 0.14, 0.14), (0.75, 0.75, 0.76)],
    outline=lambda u, v: _box(u, v, high=0.6) | _box(u, v, half_width=0.75, low=0.6),
    marking_colour=(0.10, 0.12, 0.15),
    markings=lambda u, v: _box(u, v, half_width=0.6, low=0.62, high=0.92) | _box(u, v, high=0.15),
)
_PEDESTRIAN = ObjectKind(
    label=Label.PEDESTRIAN,
    mean_count=2,
    width=(0.5, 0.75),
    height=(1.5, 1.9),
    distance=(4, 22),
    beyond_kerb=(0.3, 2),
    colours=[(0.45, 0.22, 0.25), (0.22, 0.25, 0.35)],
    outline=lambda u, v: _oval(u, v, low=-0.1, high=0.85) | _oval(u, v, half_width=0.5, low=0.8),
    marking_colour=(0.80, 0.62, 0.50),
    markings=lambda u, v: _box(u, v, low=0.82),
)
_CYCLIST = ObjectKind(
    label=Label.CYCLIST,
    mean_count=0.1,
    width=(0.7, 0.9),
    height=(1.6, 1.9),
    distance=(4, 18),
    beyond_kerb=(-1.2, -0.4),
    colours=[(0.75, 0.48, 0.18)],
    outline=lambda u, v: _oval(u, v, low=0.4) | _box(u, v, half_width=0.35, high=0.5),
    marking_colour=(0.12, 0.12, 0.12),
    markings=lambda u, v: _box(u, v, high=0.42),
)
IN_DISTRIBUTION_KINDS = [_BUILDING, _TREE, _POLE, _CAR, _PEDESTRIAN, _CYCLIST]

_BALLOON = ObjectKind(
    label=Label.OUT_OF_DISTRIBUTION,
    mean_count=1,
    width=(2.5, 5),
    height=(5, 8),
    distance=(9, 40),
    beyond_kerb=(-4, 0),
    colours=[(0.95, 0.10, 0.85), (0.10, 0.95, 0.90)],
    outline=lambda u, v: _oval(u, v, low=0.45),
    marking_colour=(1.00, 0.95, 0.10),
    markings=lambda u, v: np.sin(8 * u) > 0.3,
)
_BARRIER = ObjectKind(
    label=Label.OUT_OF_DISTRIBUTION,
    mean_count=1,
    width=(3, 5.5),
    height=(2, 3.5),
    distance=(9, 40),
    beyond_kerb=(-4, 0),
    colours=[(1.00, 0.95, 0.05), (0.20, 1.00, 0.15)],
    outline=lambda u, v: _box(u, v) & (abs(u) < 1 - 0.7 * v),
    marking_colour=(0.35, 0.00, 0.75),
    markings=lambda u, v: np.sin(9 * (u + v)) > 0,
)
_ZEBRA = ObjectKind(
    label=Label.OUT_OF_DISTRIBUTION,
    mean_count=1,
    width=(3, 5),
    height=(2.5, 3.5),
    distance=(9, 40),
    beyond_kerb=(-4, 0),
    colours=[(1.00, 1.00, 1.00)],
    outline=lambda u, v: (
        _oval(u, v, low=0.35) | (_box(u, v, half_width=0.7, high=0.5) & (abs(u) > 0.4))
    ),
    marking_colour=(0.00, 0.00, 0.00),
    markings=lambda u, v: np.sin(14 * u + 3 * v) > 0,
)
OUT_OF_DISTRIBUTION_KINDS = [_BALLOON, _BARRIER, _ZEBRA]
"""Their pixels are on average as far off as all the others, because a variance in square metres
grows with distance whatever is there."""
