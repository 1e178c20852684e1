"""What targets look like, whichever data set they come from.

Labels are integers, with VOID where a pixel has none. Depth is in metres, with HOLE where there
is no measurement; any other depth that is not finite and positive is a hole too.
"""

from collections.abc import Sequence
from typing import Literal

from torch import Tensor

Task = Literal["segmentation", "depth"]

VOID = 255
HOLE = 0.0
MISSING: dict[Task, float] = {"segmentation": VOID, "depth": HOLE}


def has_label(target: Tensor) -> Tensor:
    return target != VOID


def has_depth(target: Tensor) -> Tensor:
    return target.isfinite() & (target > HOLE)


def background_in(classes: Sequence[str]) -> int | None:
    """The class of that name, which the measures of overlap leave out."""
    return next((i for i, name in enumerate(classes) if name.lower() == "background"), None)
