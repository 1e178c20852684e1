"""Writing a run's weight samples as the files that `score` reads."""

import json
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from torch import Tensor

from pixeldoubt.data import Photo, Split
from pixeldoubt.errors import require
from pixeldoubt.evaluation.photos import stored_text
from pixeldoubt.evaluation.prediction_files import FORMAT
from pixeldoubt.evaluation.scoring import Predict
from pixeldoubt.files import replacing
from pixeldoubt.inference import BasePredictor, Prediction
from pixeldoubt.inference.accumulators import COMBINE
from pixeldoubt.likelihoods import ClassDistribution, DepthDistribution
from pixeldoubt.likelihoods.distributions import Exponentiated
from pixeldoubt.resampling import size_of
from pixeldoubt.runs import Run
from pixeldoubt.targets import Task

Arrays = dict[str, Tensor | str | None]
"""Of one sample, as a batch of one. Text is the same for every sample."""


def _of_classes(sample: ClassDistribution) -> Arrays:
    return {"probs": sample.probabilities, "epistemic": sample.epistemic}


def _of_depth(sample: DepthDistribution) -> Arrays:
    base = sample.base if isinstance(sample, Exponentiated) else sample
    return {
        "mean": base.prediction,
        "variance": base.variance,
        "epistemic": base.epistemic,
        "dof": sample.family.dof,
        "family": sample.family.name,
    }


_ARRAYS: dict[Task, Callable[[Any], Arrays]] = {"segmentation": _of_classes, "depth": _of_depth}


def exporting(
    folder: Path, split: Split, run: Run, predictor: BasePredictor, origin: dict[str, Any]
) -> Predict:
    """Predicts as usual, and writes each sample as it passes. Only its own files are replaced.

    Args:
        origin: The evaluation's identity, and whether it is `complete`. Each file carries it.
    """
    mark = json.dumps(origin)
    for path in (folder / f"{frame.id}.npz" for frame in split.frames):
        require(
            not path.exists() or stored_text(path, "evaluation") == mark,
            f"{path} exists, and is not from this evaluation. Choose another --export.",
        )
    return partial(_export, folder, mark, run, predictor)


def _export(
    folder: Path,
    mark: str,
    run: Run,
    predictor: BasePredictor,
    key: str,
    image: Photo,
    target: Tensor,
) -> Prediction:
    task, count = predictor.task, predictor.samples
    with replacing(folder / f"{key}.npz") as temporary, TemporaryDirectory(dir=folder) as parts:

        def written() -> Iterator[Any]:
            for sample in predictor.distributions(run.input(image), key, size_of(target)):
                for name, value in _ARRAYS[task](sample).items():
                    _append(Path(parts, f"{name}.npy"), value, count)
                yield sample

        prediction = COMBINE[task](written(), target)
        np.savez(temporary, format=FORMAT, evaluation=mark)
        with zipfile.ZipFile(temporary, "a") as archive:
            for part in sorted(Path(parts).iterdir()):
                archive.write(part, part.name)
    return prediction


def _append(path: Path, value: Tensor | str | None, count: int) -> None:
    """Add to a .npy of `count` samples, which together may not fit in memory."""
    if isinstance(value, str):
        np.save(path, value)
    elif value is not None:
        array = value[0].cpu().numpy()
        with path.open("ab") as file:
            if not file.tell():
                header = {"descr": array.dtype.str, "shape": (count, *array.shape)}
                np.lib.format.write_array_header_1_0(file, header | {"fortran_order": False})
            file.write(array.tobytes())
