"""A likelihood of depth with heavy tails, which forgive outliers.

    export PYTHONPATH=.
    pixeldoubt train scenes-depth/quick --out runs/student-t \
      --likelihood.name 'examples.student_t:Student(dof=4)'
"""

import torch

from pixeldoubt.likelihoods.bounds import bounded
from pixeldoubt.likelihoods.depth import LOG_SCALE_BOUNDS, DepthLikelihood
from pixeldoubt.likelihoods.distributions import StudentT


class Student(DepthLikelihood):
    """Student's t distribution, with `dof` degrees of freedom.

    The network's two channels are the location, and the logarithm of the scale.
    """

    channels = 2
    shape = "student_t"

    def __init__(self, dof=4, log_depth=False):
        super().__init__(log_depth)
        self.dof = dof

    def _of_modelled(self, output):
        """Return the distribution of the depth, or with `log_depth` of its logarithm."""
        log_scale = bounded(output[:, 1], *LOG_SCALE_BOUNDS)
        return StudentT(output[:, 0], log_scale, torch.full_like(log_scale, self.dof))

    def _loss(self, residual, output):
        """Return each pixel's negative log-likelihood, given the error of its location."""
        centred = torch.stack([torch.zeros_like(residual), output[:, 1]], dim=1)
        return -self._of_modelled(centred).log_density(residual)
