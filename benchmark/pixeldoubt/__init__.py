"""A benchmark suite for per-pixel uncertainty in semantic segmentation and monocular depth."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pixeldoubt.data import open_split
    from pixeldoubt.methods.wrapping import wrap
    from pixeldoubt.runs import load_recipe, load_run
    from pixeldoubt.training import train
    from pixeldoubt.workflows.evaluating import evaluate
    from pixeldoubt.workflows.thresholding import fit_threshold

__all__ = ["evaluate", "fit_threshold", "load_recipe", "load_run", "open_split", "train", "wrap"]

_MODULE_OF = {
    "evaluate": "pixeldoubt.workflows.evaluating",
    "fit_threshold": "pixeldoubt.workflows.thresholding",
    "load_recipe": "pixeldoubt.runs",
    "load_run": "pixeldoubt.runs",
    "open_split": "pixeldoubt.data",
    "train": "pixeldoubt.training",
    "wrap": "pixeldoubt.methods.wrapping",
}


def __getattr__(name: str) -> Any:
    """Import a public function on first use, so that `--help` need not wait for torch."""
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name]), name)
