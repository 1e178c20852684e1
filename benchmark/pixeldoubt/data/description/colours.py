"""Colours for the classes of a data set that names none."""

from collections.abc import Sequence
from functools import cache
from itertools import product

import cv2
import numpy as np

_OKABE_ITO = "#56b4e9", "#e69f00", "#009e73", "#f0e442", "#0072b2", "#d55e00", "#cc79a7"
_BLACK, _NO_TARGET = "#000000", "#d9d9d9"
_EYES = [
    np.eye(3),
    [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
]
"""Linear RGB as it looks to most, and in protanopia, deuteranopia and tritanopia (Machado et al.
2009)."""


def rgb_of(colour: str) -> list[int]:
    """From "#rrggbb"."""
    return list(bytes.fromhex(colour[1:]))


def default_colours(classes: int, background: int | None) -> list[list[int]]:
    """They stay apart for a colour-blind reader. The background, or else the first, is black."""
    black, *others = _palette(max(classes, 1))
    others.insert(background or 0, black)
    return others[:classes]


@cache
def _palette(count: int) -> list[list[int]]:
    """Okabe and Ito's, and then each time the colour that no eye takes for an earlier one."""
    chosen = list(map(rgb_of, (_NO_TARGET, _BLACK, *_OKABE_ITO)))
    candidates = [list(x) for x in product(np.linspace(0, 255, 8, dtype=int).tolist(), repeat=3)]
    seen = _as_seen(candidates)
    nearest = np.linalg.norm(seen[:, :, None] - _as_seen(chosen)[:, None], axis=-1).min((0, 2))
    while len(chosen) <= count:
        chosen.append(candidates[best := int(nearest.argmax())])
        nearest = np.minimum(nearest, np.linalg.norm(seen - seen[:, [best]], axis=-1).min(0))
    return chosen[1 : count + 1]


def _as_seen(colours: Sequence[Sequence[int]]) -> np.ndarray:
    """(eyes, colours, 3), in CIELAB."""
    linear = (np.array(colours) / 255) ** 2.2 @ np.array(_EYES).transpose(0, 2, 1)
    return cv2.cvtColor(linear.clip(0, 1).astype(np.float32), cv2.COLOR_LRGB2Lab)
