"""One image's prediction from any framework, as a .npz."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pixeldoubt.data import Spec
from pixeldoubt.errors import UserError, unknown
from pixeldoubt.evaluation.array_files import ArrayFile
from pixeldoubt.files import check_format
from pixeldoubt.inference import Prediction
from pixeldoubt.inference.accumulators import COMBINE
from pixeldoubt.likelihoods import ClassDistribution, DepthDistribution
from pixeldoubt.likelihoods.distributions import entropy, with_moments
from pixeldoubt.likelihoods.families import FAMILIES, Family
from pixeldoubt.resampling import size_of
from pixeldoubt.targets import Task

FORMAT = 1
MOST_SAMPLES, MOST_BYTES = 1000, 8 * 2**30
_HALF_PRECISION = 0.005
"""How far rounding to 16 bits may have moved a sum of probabilities, or a share of a whole."""
_SINGLE_PRECISION = 1e-5


class PredictionFile(ABC):
    """Making one checks what the file declares. Its values are checked as they are read."""

    _precision: ClassVar[type[np.floating[Any]]]
    """The least in which the arithmetic is done."""

    def __init__(self, path: Path, spec: Spec) -> None:
        self.path, self._spec = path, spec
        self.file = ArrayFile(path, MOST_BYTES)
        if "format" in self.file.headers:
            check_format(path, self._single("format"), FORMAT)
        self._main, axes, others = self._layout()
        shape = self._shape(self._main)
        described = ", ".join(map(str, axes))
        self._require(
            len(shape) - len(axes) in (0, 1)
            and all(
                isinstance(x, str) or x == n for x, n in zip(axes[::-1], shape[::-1], strict=False)
            ),
            f"has '{self._main}' of shape {shape}. It must be ({described}) or (T, {described}).",
        )
        self._axes, self.size = len(axes), shape[-2:]
        self.samples = shape[0] if len(shape) > len(axes) else 1
        self._require(
            1 <= self.samples <= MOST_SAMPLES,
            f"has {self.samples} samples. Save from 1 to {MOST_SAMPLES}.",
        )
        self._others = [name for name in (*others, "epistemic") if name in self.file.headers]
        for name in self._others:
            shapes = [self.size, (self.samples, *self.size), *([(), (1,)] if name == "dof" else [])]
            self._require(
                self._shape(name) in shapes,
                f"has '{name}' of shape {self._shape(name)}. To go with '{self._main}', it must be "
                f"{shapes[0]} or {shapes[1]}.",
            )

    @property
    def form(self) -> str:
        """What all the files of one method have in common, in words."""
        names = ", ".join(f"'{name}'" for name in (self._main, *self._others))
        return f"{self.samples} sample(s) of {names}"

    @property
    def method(self) -> dict[str, Any]:
        """What the file shows of the method that made it."""
        return {"epistemic_given": "epistemic" in self._others}

    @property
    def origin(self) -> dict[str, Any]:
        """What `eval --export` noted of its evaluation. Anyone else's file says nothing."""
        if not {"format", "evaluation"} <= self.file.headers.keys():
            return {}
        try:
            return dict(json.loads(self._single("evaluation", most_bytes=2**16)))
        except (ValueError, TypeError) as error:
            raise UserError(f"{self.path} has an 'evaluation' that is not ours.") from error

    def read(self, target: Tensor) -> Prediction:
        self._require(
            self.size == size_of(target),
            f"has maps of shape {self.size}, but the target's is {size_of(target)}. Save them at "
            "the target's size, before any crop.",
        )
        prediction = COMBINE[self._spec.task](self._samples(), target)
        self._require(
            bool((prediction.prediction + prediction.total).isfinite().all()),
            "gives a prediction or a variance that overflows. Check its units and its family.",
        )
        return prediction

    @abstractmethod
    def _layout(self) -> tuple[str, tuple[int | str, ...], tuple[str, ...]]:
        """The main array's name, the axes of one sample of it, and the maps that may go with it."""

    @abstractmethod
    def _distribution(self, arrays: dict[str, Tensor]) -> Any:
        """From one sample's arrays, each a batch of one."""

    def _samples(self) -> Iterator[Any]:
        main = self.file.load(self._main)
        arrays = {self._main: main.reshape(self.samples, *main.shape[-self._axes :])}
        for name in self._others:
            arrays[name] = np.broadcast_to(self.file.load(name), (self.samples, *self.size))
        for index in range(self.samples):
            sample = {name: self._tensor(name, array[index]) for name, array in arrays.items()}
            yield self._distribution(sample)

    def _tensor(self, name: str, array: NDArray[Any]) -> Tensor:
        is_double = array.dtype.itemsize >= 8
        values = torch.from_numpy(array.astype(float if is_double else self._precision, order="C"))
        self._require(not values.isnan().any(), f"has NaN in '{name}'. Every pixel needs a value.")
        infinite = values.isposinf() if name == "logits" else values.isinf()
        self._require(not infinite.any(), f"has infinity in '{name}'. Check for an overflow.")
        if name in ("probs", "variance", "epistemic"):
            fix = {"probs": "Save logits as 'logits'.", "variance": "Save σ², not its logarithm."}
            self._require(
                values.min() >= 0,
                f"has a negative value in '{name}': {values.min():.3g}. "
                + fix.get(name, "If rounding made it, clip it at 0."),
            )
        return values[None]

    def _check_part(self, epistemic: Tensor, whole: Tensor, name: str) -> None:
        self._require(
            (epistemic <= whole * (1 + _HALF_PRECISION)).all(),
            f"has an 'epistemic' above the {name}, of which it must be a part.",
        )

    def _shape(self, name: str) -> tuple[int, ...]:
        shape, dtype = self.file.headers[name]
        self._require(dtype.kind in "biuf", f"has '{name}' as {dtype}. Save real numbers.")
        return shape

    def _single(self, name: str, most_bytes: int = 256) -> Any:
        shape, dtype = self.file.headers[name]
        is_small = shape in ((), (1,)) and dtype.itemsize <= most_bytes
        self._require(is_small, f"has '{name}' as {dtype} of shape {shape}. Save one short value.")
        value = self.file.load(name).item()
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def _require_arrays(self, condition: bool, needed: str) -> None:
        present = ", ".join(f"'{name}'" for name in self.file.headers) or "nothing"
        self._require(condition, f"holds {present}. For {self._spec.task}, save {needed}.")

    def _require(self, condition: bool | Tensor, fault: str) -> None:
        if not condition:
            raise UserError(f"{self.path} {fault}")


class ClassFile(PredictionFile):
    _precision = np.float32

    def _layout(self) -> tuple[str, tuple[int | str, ...], tuple[str, ...]]:
        names = [name for name in ("probs", "logits") if name in self.file.headers]
        self._require_arrays(len(names) == 1, "either 'probs' or 'logits'")
        return names[0], (len(self._spec.classes), "H", "W"), ()

    def _distribution(self, arrays: dict[str, Tensor]) -> ClassDistribution:
        logits, epistemic = arrays.get("logits"), arrays.get("epistemic")
        probabilities = arrays["probs"] if logits is None else logits.softmax(1)
        sums = probabilities.sum(1, keepdim=True)
        self._require(not sums.isnan().any(), "has a pixel whose logits are all −infinity.")
        if logits is not None:
            self._check_logits(logits, probabilities)
        gaps = (sums - 1).abs()
        self._require(
            gaps.max() <= _HALF_PRECISION,
            f"has probabilities that sum to {sums.flatten()[gaps.argmax()]:.4g} over the classes, "
            "and not to 1. Save logits as 'logits'.",
        )
        if gaps.max() > _SINGLE_PRECISION:
            probabilities = probabilities / sums
        if epistemic is not None:
            self._check_part(epistemic, entropy(probabilities) + _HALF_PRECISION, "entropy in nats")
            epistemic = epistemic.to(probabilities)
        return ClassDistribution(probabilities, logits, epistemic=epistemic)

    def _check_logits(self, logits: Tensor, probabilities: Tensor) -> None:
        """Refuse probabilities, as shares, percent or bytes, that a second softmax would change."""
        if logits.min() < 0:
            return
        for whole, rounding in (1, 0.1), (100, 0.03), (255, 0.03):
            shares = logits / whole
            self._require(
                shares.max() > 1 + _HALF_PRECISION
                or (shares.sum(1) - 1).abs().median() > rounding
                or (shares - probabilities).abs().max() < _SINGLE_PRECISION,
                f"has 'logits' that are never negative and sum to about {whole} at a pixel, so "
                "they are probabilities. Save them as 'probs', from 0 to 1.",
            )


class DepthFile(PredictionFile):
    _precision = np.float64

    @property
    def form(self) -> str:
        return f"{super().form} in the family {self._family}"

    @property
    def method(self) -> dict[str, Any]:
        return super().method | {"family": self._family}

    def _layout(self) -> tuple[str, tuple[int | str, ...], tuple[str, ...]]:
        names = self.file.headers.keys()
        self._require_arrays({"mean", "variance"} <= names, "'mean' and 'variance'")
        self._family = str(self._single("family")) if "family" in names else "gaussian"
        if self._family not in FAMILIES:
            raise unknown(f"family in {self.path}", self._family, FAMILIES)
        self._require(
            self._family.endswith("student_t") == ("dof" in names),
            f"has the family {self._family}. Save 'dof' with student_t, and with no other.",
        )
        return "mean", ("H", "W"), ("variance", "dof")

    def _distribution(self, arrays: dict[str, Tensor]) -> DepthDistribution:
        dof, epistemic = arrays.get("dof"), arrays.get("epistemic")
        if dof is not None:
            self._require(dof.min() > 2, "has a 'dof' of 2 or less, at which there is no variance.")
        if epistemic is not None:
            self._check_part(epistemic, arrays["variance"], "variance")
        shape = self._family.removeprefix("log_")
        family = Family(shape, shape != self._family, dof)
        return with_moments(family, arrays["mean"], arrays["variance"], epistemic)


PREDICTION_FILES: dict[Task, type[PredictionFile]] = {
    "segmentation": ClassFile,
    "depth": DepthFile,
}
