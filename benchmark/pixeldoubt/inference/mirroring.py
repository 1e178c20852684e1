"""Test-time mirroring."""

from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor

from pixeldoubt.common.seeding import seed_of
from pixeldoubt.inference.sampling import WeightSampler


@dataclass(frozen=True)
class Mirrored:
    """A sampler that runs another on the image, and then on its mirror image.

    Where the two views disagree, that counts as epistemic uncertainty.
    """

    sampler: WeightSampler

    @property
    def samples(self) -> int:
        """Twice the wrapped sampler's number of samples."""
        return 2 * self.sampler.samples

    def __call__(self, images: Tensor, seed: int = 0) -> Iterator[Tensor]:
        """Yield the outputs for the image, and then those for its mirror image, flipped back."""
        yield from self.sampler(images, seed)
        for output in self.sampler(images.flip(-1), seed_of(seed, "mirrored")):
            yield output.flip(-1)
