"""What targets look like, whichever data set they come from.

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
_BACKGROUND_NAMES = {"background", "bg", "bkg", "bgd"}


def has_label(target: Tensor) -> Tensor:
    return target != VOID


def has_depth(target: Tensor) -> Tensor:
    return target.isfinite() & (target > HOLE)


def background_in(classes: Sequence[str]) -> int | None:
    """Return the index of the background, which the measures of overlap leave out.

    It is known by its name, whatever the case and punctuation: labelme's is `_background_`. Of two
    classes that have only their numbers for names, it is the first.
    """
    if (index := named_background_in(classes)) is not None:
        return index
    for index, name in enumerate(classes):
        if re.sub(r"[\W_]", "", name.lower()) in _BACKGROUND_NAMES:
            return index
    return 0 if list(classes) == ["0", "1"] else None


def named_background_in(classes: Sequence[str]) -> int | None:
    """Return the index of the class named just `background`.

    It comes before any other spelling, and up to version 2 of the metrics it was the only one.
    """
    return next((i for i, name in enumerate(classes) if name.lower() == "background"), None)
