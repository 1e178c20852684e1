"""Writing a method's weight samples as the files that `score` reads."""

import json
import math
import zipfile
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from pixeldoubt.common.array_files import ArrayFile, stored_text
from pixeldoubt.common.files import replacing
from pixeldoubt.common.resampling import size_of
from pixeldoubt.common.spooling import Spool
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
        shared: dict[str, Any] = {"format": FORMAT, "evaluation": self._mark}
        if masks is not None:
            shared[MASKS] = masks.cpu().numpy()
        with replacing(path) as temporary, ExitStack() as stack:
            spools: dict[str, Spool[NDArray[Any]]] = {}
            for sample in samples:
                for name, value in sample.items():
                    if name.startswith(SCORE) or not isinstance(value, Tensor):
                        shared[name] = value.cpu().numpy() if isinstance(value, Tensor) else value
                        continue
                    stored_name, array = self._as_stored(name, value)
                    if stored_name not in spools:
                        spools[stored_name] = stack.enter_context(Spool(self._folder))
                    spools[stored_name].append(array)
            np.savez(temporary, **shared)
            with zipfile.ZipFile(temporary, "a") as archive:
                for name in sorted(spools):
                    _add_stacked(archive, name, spools[name])
            if self._method.is_opaque and path.exists():  # it may only look like the same method
                require(
                    ArrayFile(temporary, math.inf).checksums == ArrayFile(path, math.inf).checksums,
                    f"{path} exists, and holds other predictions. Choose another --export.",
                )

    def _as_stored(self, name: str, values: Tensor) -> tuple[str, NDArray[Any]]:
        """Return the name and the values under which one array of a sample is written."""
        if not self._half or name == "dof":  # which must stay above 2
            return name, values.cpu().numpy()
        if name == "probs":  # small ones would become 0
            name = LOG_PROBS
            values = values.log().clamp(min=-100)
        if name == "variance":
            values = values.clamp(min=_LEAST_HALF)
        values = values.half()
        require(bool(values.isfinite().all()), f"A {name} overflows. Leave out --export-half.")
        return name, values.cpu().numpy()


def _add_stacked(archive: zipfile.ZipFile, name: str, samples: Spool[NDArray[Any]]) -> None:
    """Add one .npy of all the samples, which together may not fit in memory."""
    # A very sure sample is in float64, though the others may not be.
    dtype = np.result_type(*{sample.dtype for sample in samples})
    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
        for index, sample in enumerate(samples):
            if index == 0:
                shape = (len(samples), *sample.shape)
                header = {"descr": dtype.str, "shape": shape, "fortran_order": False}
                np.lib.format.write_array_header_1_0(member, header)
            member.write(sample.astype(dtype, copy=False).tobytes())
