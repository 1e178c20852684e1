"""A benchmark suite for per-pixel uncertainty in semantic segmentation and monocular depth."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pixeldoubt.data import open_split
    from pixeldoubt.runs import load_recipe, load_run
    from pixeldoubt.training import train
    from pixeldoubt.workflows.evaluating import evaluate

_PARTS = {
    "evaluate": "workflows.evaluating",
    "load_recipe": "runs",
    "load_run": "runs",
    "open_split": "data",
    "train": "training",
}
__all__ = ["evaluate", "load_recipe", "load_run", "open_split", "train"]


def __getattr__(name: str) -> Any:
    """On first use, so that `pixeldoubt --help` need not wait for torch."""
    if name not in _PARTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_PARTS[name]}"), name)
