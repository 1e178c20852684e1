"""Finding the great values that sensors and renderers write for "no reading", or for the sky."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

_LIMITS = {"u2": [65535], "i2": [32767], "f2": [65504], "i4": [65535, 2**31 - 1]}
"""By type, the values at which a measurement is saturated. Any other may come of a 16-bit file."""
_SCENE = 16
"""With no more distinct depths than this, a picture is of a few flat things, and nothing is odd."""
_PILE, _MOST_PILES, _STRAY = 0.005, 3, 0.01
_PILE_GAP, _LONE_GAP = 2, 20
_RIM = np.ones((7, 7), np.uint8)
"""As far as resizing blends a pixel into its neighbours."""


def saturated(measured: NDArray[Any]) -> Any | None:
    top = measured.max()
    return top if float(top) in _LIMITS.get(measured.dtype.str[1:], _LIMITS["u2"]) else None


def far_mark(measured: NDArray[Any]) -> Any | None:
    """A value that lies beyond the scene: twice as far if it is common, or else twenty times."""
    distinct, counts = np.unique(measured, return_counts=True)
    depths, shares, nearer = distinct.astype(np.float64), counts / measured.size, counts.cumsum()
    is_pile = shares >= _PILE
    for index in np.flatnonzero(is_pile)[::-1][:_MOST_PILES]:
        if index >= _SCENE and shares[index:][~is_pile[index:]].sum() < _STRAY:
            edge = depths[np.searchsorted(nearer, (1 - _STRAY) * nearer[index - 1])]
            if depths[index] > _PILE_GAP * edge:
                return distinct[index]
    ends_scene = (depths[1:] > _LONE_GAP * depths[:-1]) & (2 * nearer[:-1] > measured.size)
    return distinct[-1] if ends_scene[_SCENE - 1 :].any() else None


def are_blended(metres: NDArray[Any], is_measured: NDArray[Any], is_mark: NDArray[Any]) -> bool:
    """Whether the pixels around the declared marks lie far beyond all the others."""
    inner = metres[is_measured & (cv2.dilate(is_mark.astype(np.uint8), _RIM) == 0)]
    if 4 * inner.size <= is_measured.sum():  # a sparse map is all rim
        return False
    return bool(metres[is_measured].max() > _PILE_GAP * inner.max())
