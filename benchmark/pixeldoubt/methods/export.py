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
from pixeldoubt.common.files import atomic_write
from pixeldoubt.common.resampling import size_of
from pixeldoubt.common.spooling import Spool
from pixeldoubt.data import Split
from pixeldoubt.errors import require
from pixeldoubt.inference import Prediction
from pixeldoubt.inference.prediction import MASKS, SCORE_PREFIX
from pixeldoubt.inference.weight_samples import WeightSample
from pixeldoubt.methods.files import FORMAT, LOG_PROBS
from pixeldoubt.methods.prepared import PreparedMethod

_LEAST_HALF = 2.0**-24
"""The least positive float16."""


class Exporter:
    """Writes one `<id>.npz` of post-processed samples for each image.

    It replaces only files that the same evaluation has written.

    Args:
        origin: The evaluation's identity, and what else `score` must know. Each file carries it.
        coarse: Write at the size of the network's output, and not at the target's.
        half: Write float16.
    """

    def __init__(
        self,
        method: PreparedMethod,
        folder: Path,
        split: Split,
        origin: dict[str, Any],
        coarse: bool,
        half: bool,
    ) -> None:
        self._method = method
        self._folder = folder
        self._coarse = coarse
        self._half = half
        if coarse or half:
            origin = origin | {"reduced": [coarse, half]}
        self._origin = json.dumps(origin)
        for frame in split.frames:
            path = folder / f"{frame.id}.npz"
            require(
                not path.exists() or stored_text(path, "evaluation") == self._origin,
                f"{path} exists, and is not from this evaluation. Choose another --export.",
            )

    def has_file(self, image_id: str) -> bool:
        """Return whether an image's samples have been written."""
        return (self._folder / f"{image_id}.npz").exists()

    def write(self, image_id: str, samples: Iterable[WeightSample], prediction: Prediction) -> None:
        """Write an image's samples, with any masks that its prediction has kept."""
        path = self._folder / f"{image_id}.npz"
        size = None if self._coarse else size_of(prediction.prediction)
        # What an image has only once: its scores, its masks and the name of its family.
        per_image: dict[str, Any] = {"format": FORMAT, "evaluation": self._origin}
        masks = getattr(prediction, MASKS, None)
        if masks is not None:
            per_image[MASKS] = masks.cpu().numpy()

        with atomic_write(path) as temporary, ExitStack() as stack:
            per_sample: dict[str, Spool[NDArray[Any]]] = {}
            for named in self._method.named_arrays(samples, size):
                for name, value in named.items():
                    if not isinstance(value, Tensor):
                        per_image[name] = value
                    elif name.startswith(SCORE_PREFIX):
                        per_image[name] = value.cpu().numpy()
                    else:
                        stored_name, array = self._as_stored(name, value)
                        if stored_name not in per_sample:
                            per_sample[stored_name] = stack.enter_context(Spool(self._folder))
                        per_sample[stored_name].append(array)
            np.savez(temporary, **per_image)
            with zipfile.ZipFile(temporary, "a") as archive:
                for name in sorted(per_sample):
                    _add_stacked(archive, name, per_sample[name])
            if self._method.info.is_opaque and path.exists():  # it may only look like this method
                require(
                    ArrayFile(temporary, math.inf).checksums == ArrayFile(path, math.inf).checksums,
                    f"{path} exists, and holds other predictions. Choose another --export.",
                )

    def _as_stored(self, name: str, values: Tensor) -> tuple[str, NDArray[Any]]:
        """Return the name and the values under which one array of a sample is written."""
        if not self._half or name == "dof":  # A rounded `dof` could fall to 2, its bound.
            return name, values.cpu().numpy()
        if name == "probs":  # Small probabilities would round to 0.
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
