"""Writing a method's weight samples as the files that `score` reads."""

import json
import zipfile
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pixeldoubt.common.array_files import stored_text
from pixeldoubt.common.files import replacing
from pixeldoubt.common.resampling import size_of
from pixeldoubt.data import Photo, Split
from pixeldoubt.errors import require
from pixeldoubt.inference import Prediction
from pixeldoubt.inference.accumulators import spooled
from pixeldoubt.inference.prediction import MASKS, SCORE
from pixeldoubt.methods.base import BaseMethod
from pixeldoubt.methods.files import FORMAT, LOG_PROBS

_LEAST_HALF = 2.0**-24


class Exporting:
    """Predicts as its method does, and writes the samples too. Only its own files are replaced.

    Args:
        origin: The evaluation's identity, and what else `score` must know. Each file carries it.
        coarse: Write at the head's size, and not at the target's.
    """

    def __init__(
        self,
        method: BaseMethod,
        folder: Path,
        split: Split,
        origin: dict[str, Any],
        coarse: bool,
        half: bool,
    ) -> None:
        self._method, self._folder, self._coarse, self._half = method, folder, coarse, half
        self._mark = json.dumps(origin | ({"reduced": [coarse, half]} if coarse or half else {}))
        for path in (folder / f"{frame.id}.npz" for frame in split.frames):
            require(
                not path.exists() or stored_text(path, "evaluation") == self._mark,
                f"{path} exists, and is not from this evaluation. Choose another --export.",
            )

    def __call__(self, image: Photo, key: str, target: Tensor) -> Prediction:
        with spooled(self._method.outputs(image, key)) as outputs:
            prediction = self._method(image, key, target, outputs=outputs)
            if prediction.is_finite:
                size = None if self._coarse else size_of(target)
                samples = self._method.arrays(image, key, size, outputs)
                self._write(self._folder / f"{key}.npz", samples, getattr(prediction, MASKS, None))
        return prediction

    def _write(self, path: Path, samples: Iterable[dict[str, Any]], masks: Tensor | None) -> None:
        with replacing(path) as temporary, TemporaryDirectory(dir=self._folder) as parts:
            shared: dict[str, Any] = {"format": FORMAT, "evaluation": self._mark}
            shared |= {} if masks is None else {MASKS: masks.cpu().numpy()}
            for sample in samples:
                for name, value in sample.items():
                    if name.startswith(SCORE) or not isinstance(value, Tensor):
                        shared[name] = value.cpu().numpy() if isinstance(value, Tensor) else value
                    elif self._half and name == "probs":  # small ones would become 0
                        self._append(Path(parts, f"{LOG_PROBS}.npy"), value.log().clamp(min=-100))
                    else:
                        self._append(Path(parts, f"{name}.npy"), value)
            np.savez(temporary, **shared)
            with zipfile.ZipFile(temporary, "a") as archive:
                for part in sorted(Path(parts).iterdir()):
                    archive.write(part, part.name)

    def _append(self, path: Path, values: Tensor) -> None:
        """Add to a .npy of all the samples, which together may not fit in memory."""
        if self._half and path.stem != "dof":  # which must stay above 2
            least = _LEAST_HALF if path.stem == "variance" else -torch.inf
            values = values.clamp(min=least).half()
            require(
                bool(values.isfinite().all()), f"A {path.stem} overflows. Leave out --export-half."
            )
        array = values.cpu().numpy()
        header = {"descr": array.dtype.str, "shape": (self._method.samples, *array.shape)}
        with path.open("ab") as file:
            if not file.tell():
                np.lib.format.write_array_header_1_0(file, header | {"fortran_order": False})
            file.write(array.tobytes())
