"""The families of distributions of depth, under the names that prediction files use."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import torch
from torch import Tensor

from pixeldoubt.likelihoods import student

SHAPES = ("gaussian", "laplace", "student_t")
FAMILIES = (*SHAPES, *(f"log_{shape}" for shape in SHAPES))


@dataclass(frozen=True)
class Family:
    """A family of distributions of depth, in which a prediction and a variance fix one member."""

    shape: str = "gaussian"
    """One of `SHAPES`."""
    logarithmic: bool = False
    """Whether log depth has this shape, and not depth itself."""
    dof: Tensor | None = None
    """For Student's t, the degrees of freedom. They are above 2, and broadcast to the maps."""

    @property
    def name(self) -> str:
        """The family's name in prediction files, such as `log_laplace`."""
        return f"log_{self.shape}" if self.logarithmic else self.shape

    def width(self, level: float, prediction: Tensor, variance: Tensor) -> Tensor:
        """Return the width, in metres, of the central interval that has probability `level`."""
        half_width = self._half_width_at_unit_variance(level) * variance.sqrt()
        if not self.logarithmic:
            return 2 * half_width
        # By the delta method the half width in log depth is h = half_width / prediction.
        # The interval then runs from prediction·exp(−h) to prediction·exp(h).
        return 2 * prediction * torch.sinh(half_width / prediction)

    def _half_width_at_unit_variance(self, level: float) -> Tensor | float:
        upper_probability = (1 + level) / 2
        if self.dof is not None:
            return student.quantile(upper_probability, self.dof) * (1 - 2 / self.dof).sqrt()
        if self.shape == "laplace":
            return -math.log(1 - level) / math.sqrt(2)
        return NormalDist().inv_cdf(upper_probability)
