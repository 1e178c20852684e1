"""What a method gives for one image under one draw of its weights."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from torch import Tensor

from pixeldoubt.common.resampling import Size
from pixeldoubt.common.spooling import Spool
from pixeldoubt.inference.arrays import Arrays, distribution_of
from pixeldoubt.inference.prediction import MASKS, SCORE_PREFIX

Decoder = Callable[[Arrays, Size | None], Any]
"""Turns a sample's arrays into a `ClassDistribution` or a `DepthDistribution` of a given size."""


@dataclass(frozen=True)
class WeightSample:
    """One sample's arrays, with the decoder that says what they mean.

    Each tensor is (1, channels, h, w), on a grid of its own that spans the image. The arrays stay
    that small until `distribution` is called, so a sample is cheap to keep in a file.
    """

    arrays: Arrays
    """A network's raw output, or named arrays such as `logits`. Empty if there are only scores."""
    decoder: Decoder
    scores: Arrays = field(default_factory=dict)
    """Out-of-distribution maps, by the name of their score."""
    masks: Tensor | None = None
    """Whole label maps that the method has drawn, one in each channel."""
    is_pointwise: bool = True
    """Whether the decoder is known to give the same for a band of rows as for the whole image."""

    @classmethod
    def of_named_arrays(cls, named: Mapping[str, Tensor], family: str | None) -> Self:
        """Return the sample that checked arrays such as `mean` and `score_knn` stand for."""
        arrays: Arrays = {}
        scores: Arrays = {}
        for name, values in named.items():
            if name.startswith(SCORE_PREFIX):
                scores[name.removeprefix(SCORE_PREFIX)] = values
            elif name != MASKS:
                arrays[name] = values

        def decode(arrays: Arrays, size: Size | None) -> Any:
            return distribution_of(arrays, family, size)

        return cls(arrays, decode, scores, named.get(MASKS))

    def distribution(self, size: Size | None) -> Any:
        """Return the distribution of each pixel's target, at `size` or else at the arrays' own."""
        return self.decoder(self.arrays, size)

    def transformed(self, change: Callable[[Tensor], Tensor]) -> Self:
        """Return the sample with a function applied to each of its tensors."""
        return replace(
            self,
            arrays={name: change(values) for name, values in self.arrays.items()},
            scores={name: change(values) for name, values in self.scores.items()},
            masks=None if self.masks is None else change(self.masks),
        )


class StoredSamples:
    """One image's weight samples in a temporary file, to be read again in constant memory."""

    def __init__(
        self, samples: Iterable[WeightSample] = (), spool: Spool[Any] | None = None
    ) -> None:
        self._spool = Spool[Any]() if spool is None else spool
        self._entries: list[tuple[int, WeightSample]] = []
        for sample in samples:
            self.append(sample)

    def append(self, sample: WeightSample) -> None:
        """Write a sample's tensors to the file. Its decoder stays in memory."""
        # A slice of a batch would take the whole batch with it.
        own = sample.transformed(Tensor.clone)
        index = self._spool.append((own.arrays, own.scores, own.masks))
        self._entries.append((index, replace(sample, arrays={}, scores={}, masks=None)))

    def __iter__(self) -> Iterator[WeightSample]:
        for index, emptied in self._entries:
            arrays, scores, masks = self._spool[index]
            yield replace(emptied, arrays=arrays, scores=scores, masks=masks)
