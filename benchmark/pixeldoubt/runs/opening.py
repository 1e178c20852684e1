"""Opening a run of either kind."""

from pathlib import Path

import torch

from pixeldoubt.distributed import choose_device
from pixeldoubt.runs.ensembles import load_ensemble
from pixeldoubt.runs.folder import RunFolder
from pixeldoubt.runs.run import Run, load_single


def load_run(path: Path | str, device: torch.device | str | None = None) -> Run:
    """Open a finished run or an ensemble, by default on a GPU. Nothing is downloaded."""
    folder = RunFolder(Path(path))
    load = load_ensemble if folder.ensemble.exists() else load_single
    return load(folder, device or choose_device())
