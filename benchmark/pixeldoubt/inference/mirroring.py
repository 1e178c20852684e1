"""Test-time mirroring."""

from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor

from pixeldoubt.common.seeding import seed_of
from pixeldoubt.inference.sampling import WeightSampler


@dataclass(frozen=True)
class Mirrored:
    """A sampler's samples, and as many again on the mirror image, mirrored back.

    Where the two sides disagree, that counts as epistemic.
    """

    sampler: WeightSampler

    @property
    def samples(self) -> int:
        return 2 * self.sampler.samples

    def __call__(self, images: Tensor, seed: int = 0) -> Iterator[Tensor]:
        yield from self.sampler(images, seed)
        for output in self.sampler(images.flip(-1), seed_of(seed, "mirrored")):
            yield output.flip(-1)
