"""A method: a way to sample weights, and a likelihood."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from pixeldoubt.inference.accumulators import COMBINE
from pixeldoubt.inference.prediction import Prediction
from pixeldoubt.inference.sampling import WeightSampler
from pixeldoubt.likelihoods import Likelihood
from pixeldoubt.resampling import Size, size_of
from pixeldoubt.seeding import seed_of, seeded


@dataclass(frozen=True)
class Predictor:
    sampler: WeightSampler
    likelihood: Likelihood[Any]
    seed: int = 0

    def __call__(
        self, image: Tensor, key: str = "", target: Tensor | None = None, size: Size | None = None
    ) -> Prediction:
        """Predict one image, in memory that does not grow with the number of samples.

        Args:
            image: (3, H, W), as the network takes it.
            key: The image's id. With the seed, it decides every random draw.
            target: If given, the maps have its size, and depth can be scored against it.
            size: The size of the maps where there is no target; by default the image's.
        """
        size = size or size_of(image if target is None else target)
        return COMBINE[self.likelihood.task](self.distributions(image, key, size), target)

    def distributions(self, image: Tensor, key: str, size: Size) -> Iterator[Any]:
        """What each weight sample says of each pixel, as a batch of one."""
        for output in self.outputs(image, key):
            # The same noise for every sample, or its sampling error would pass for epistemic.
            with seeded(image.device, self.seed, key, "noise"):
                distribution = self.likelihood.distribution(output, size)
            yield distribution

    def outputs(self, image: Tensor, key: str = "") -> Iterator[Tensor]:
        """The head's output under each weight sample, (1, channels, h, w)."""
        if image.ndim != 3:
            raise ValueError(f"Pass one image, (channels, H, W), not {tuple(image.shape)}")
        return self.sampler(image[None], seed_of(self.seed, key, "weights"))
