"""The base of the samplers that draw weights from a distribution, such as SWAG and Laplace."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

from torch import Tensor, nn

from pixeldoubt.inference.sampling import Sampler
from pixeldoubt.models import Network


class WeightDistribution(Sampler):
    """A sampler that draws some of the weights from a symmetric distribution.

    The parts of the network that precede those weights run only once for an image.
    """

    network: Network

    @abstractmethod
    def offsets(self) -> dict[nn.Parameter, Tensor]:
        """Return one draw of each parameter that varies, less that parameter's `mean`."""

    def mean(self, parameter: nn.Parameter) -> Tensor:
        """Return the mean of a parameter's distribution, which by default is its trained value."""
        return parameter

    def __call__(self, images: Tensor, seed: int) -> Iterator[Tensor]:
        """Yield the outputs. Draws come in opposite pairs, so that a few have the right mean."""
        offsets = self.offsets()
        drawn = set(offsets)
        forward = self.network.prepare(
            images, varies=lambda part: not drawn.isdisjoint(part.parameters())
        )
        for index in range(self.samples):
            if index % 2 == 1:
                offsets = {parameter: -offset for parameter, offset in offsets.items()}
            elif index > 0:
                offsets = self.offsets()
            weights = {
                parameter: self.mean(parameter) + offset for parameter, offset in offsets.items()
            }
            # The yield is outside the block, since the caller may never ask for the next output.
            with weights_set_to(weights):
                output = forward()
            del weights  # before the next are drawn
            yield output


@contextmanager
def weights_set_to(values: Mapping[nn.Parameter, Tensor]) -> Iterator[None]:
    """Give parameters other values for the block. Their own memory is never written to."""
    with ExitStack() as stack:
        for parameter, value in values.items():
            stack.callback(setattr, parameter, "data", parameter.data)
            parameter.data = value
        yield
