"""Colours for the classes of a data set that names none."""

from collections.abc import Sequence
from functools import cache
from itertools import product

import cv2
import numpy as np
from numpy.typing import NDArray

_OKABE_ITO = "#56b4e9", "#e69f00", "#009e73", "#f0e442", "#0072b2", "#d55e00", "#cc79a7"
_BLACK = "#000000"
_NO_TARGET = "#d9d9d9"
"""The grey in which pixels without a target are drawn. No class may look like it."""
_LEVELS_PER_CHANNEL = 8
"""Further colours are chosen from a grid with this many steps of red, green and blue."""
_GAMMA = 2.2
_VISION_MATRICES = [
    np.eye(3),
    [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
]
"""How linear RGB looks in normal vision, protanopia, deuteranopia and tritanopia (Machado et al.
2009)."""


def rgb_of(colour: str) -> list[int]:
    """Return the red, green and blue of "#rrggbb", each from 0 to 255."""
    return list(bytes.fromhex(colour[1:]))


def default_colours(classes: int, background: int | None) -> list[list[int]]:
    """Return an RGB colour for each class, such that a colour-blind reader can tell them apart.

    The class with the index `background` is black. If there is none, the first class is.
    """
    black, *colours = _distinct_colours(max(classes, 1))
    colours.insert(0 if background is None else background, black)
    return colours[:classes]


def perceived_colours(colours: Sequence[Sequence[int]]) -> NDArray[np.float32]:
    """Return RGB colours in CIELAB as each kind of vision sees them: (visions, colours, 3)."""
    linear = (np.array(colours) / 255) ** _GAMMA
    simulated = linear @ np.array(_VISION_MATRICES).transpose(0, 2, 1)
    in_lab = cv2.cvtColor(simulated.clip(0, 1).astype(np.float32), cv2.COLOR_LRGB2Lab)
    return np.asarray(in_lab, np.float32)


@cache
def _distinct_colours(count: int) -> list[list[int]]:
    """Return `count` colours: black, then Okabe and Ito's, then more by farthest-point sampling.

    The distance between two colours is the least that any kind of vision sees between them.
    """
    chosen = [rgb_of(colour) for colour in (_BLACK, *_OKABE_ITO)]
    levels = np.linspace(0, 255, _LEVELS_PER_CHANNEL, dtype=int).tolist()
    candidates = [list(colour) for colour in product(levels, repeat=3)]
    perceived = perceived_colours(candidates)

    taken = perceived_colours([rgb_of(_NO_TARGET), *chosen])
    distances = np.linalg.norm(perceived[:, :, None] - taken[:, None], axis=-1)
    distance_to_nearest = distances.min(axis=(0, 2))  # over the visions and the taken colours
    while len(chosen) < count:
        farthest = int(distance_to_nearest.argmax())
        chosen.append(candidates[farthest])
        distance_to_new = np.linalg.norm(perceived - perceived[:, [farthest]], axis=-1).min(axis=0)
        distance_to_nearest = np.minimum(distance_to_nearest, distance_to_new)
    return chosen[:count]
