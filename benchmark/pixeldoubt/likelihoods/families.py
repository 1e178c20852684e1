"""The shapes that a distribution of depth can have, under the names that prediction files use."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import torch
from torch import Tensor

from pixeldoubt.likelihoods import student

SHAPES = "gaussian", "laplace", "student_t"
FAMILIES = *SHAPES, *(f"log_{shape}" for shape in SHAPES)


@dataclass(frozen=True)
class Family:
    shape: str = "gaussian"
    logarithmic: bool = False
    """Whether it is log depth that has this shape."""
    dof: Tensor | None = None
    """Student's degrees of freedom, above 2, in a shape that broadcasts to the maps'."""

    @property
    def name(self) -> str:
        return f"log_{self.shape}" if self.logarithmic else self.shape

    def width(self, level: float, prediction: Tensor, variance: Tensor) -> Tensor:
        """In metres, of the central interval of the one member that has these two moments."""
        half = self._half_width(level) * variance.sqrt()
        return 2 * prediction * torch.sinh(half / prediction) if self.logarithmic else 2 * half

    def _half_width(self, level: float) -> Tensor | float:
        """At a variance of 1."""
        if self.dof is not None:
            return student.quantile((1 + level) / 2, self.dof) * (1 - 2 / self.dof).sqrt()
        if self.shape == "laplace":
            return -math.log(1 - level) / math.sqrt(2)
        return NormalDist().inv_cdf((1 + level) / 2)
