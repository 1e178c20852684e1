"""The conventions for targets, whichever data set they come from.

Labels are integers, with VOID where a pixel has none. Depth is in metres, with HOLE where there
is no measurement; any other depth that is not finite and positive is a hole too.
"""

import re
from collections.abc import Sequence
from typing import Literal

from torch import Tensor

Task = Literal["segmentation", "depth"]

VOID = 255
HOLE = 0.0
MISSING: dict[Task, float] = {"segmentation": VOID, "depth": HOLE}
"""The value of a pixel that has no target, for each task."""

_BACKGROUND_NAMES = {"background", "bg", "bkg", "bgd"}


def has_label(target: Tensor) -> Tensor:
    """Return the mask of the pixels that have a label."""
    return target != VOID


def has_depth(target: Tensor) -> Tensor:
    """Return the mask of the pixels that have a measured depth."""
    return target.isfinite() & (target > HOLE)


def background_index(classes: Sequence[str]) -> int | None:
    """Return the index of the background class, which the measures of overlap leave out.

    The first of these rules that finds a class decides:

    1. The class is named `background`.
    2. It has a usual name for the background, whatever the case and the punctuation, such as
       `BG` or labelme's `_background_`.
    3. It is class 0 of two classes that have only their numbers for names.
    """
    exact_match = exact_background_index(classes)
    if exact_match is not None:
        return exact_match
    for index, name in enumerate(classes):
        without_punctuation = re.sub(r"[\W_]", "", name.lower())
        if without_punctuation in _BACKGROUND_NAMES:
            return index
    return 0 if list(classes) == ["0", "1"] else None


def exact_background_index(classes: Sequence[str]) -> int | None:
    """Return the index of the class that is named exactly `background`, in upper or lower case.

    Up to version 2 of the metrics, this was the only rule for the background. Use it alone only
    for a record or a checkpoint from that time, and `background_index` for everything else.
    """
    for index, name in enumerate(classes):
        if name.lower() == "background":
            return index
    return None
