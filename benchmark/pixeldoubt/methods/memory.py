"""Keeping weight samples between passes over a split, so that a method predicts an image once."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from pixeldoubt.common.spooling import Spool
from pixeldoubt.data import Photo
from pixeldoubt.inference.weight_samples import StoredSamples, WeightSample
from pixeldoubt.methods.interface import BaseMethod, Request

_MOST_BYTES = 2**30


class SampleMemory:
    """The samples of one method's images, in a temporary file.

    The file takes at most 1 GiB, and at most half of the free space. An image that does not fit is
    predicted again, which gives the same samples.
    """

    def __init__(self) -> None:
        self._to_keep: set[Request] = set()
        self._kept: dict[Request, StoredSamples] = {}

    def will_repeat(self, requests: Iterable[Request]) -> None:
        """Keep the samples of these requests when they are next made."""
        self._to_keep.update(requests)

    def samples(self, method: BaseMethod, image: Photo, request: Request) -> Iterable[WeightSample]:
        """Return an image's kept samples, or else ask the method for them."""
        if request in self._kept:
            return self._kept[request]
        samples = method.samples(image, request)
        if request in self._to_keep:
            return self._keeping(samples, request)
        return samples

    def _keeping(self, samples: Iterable[WeightSample], request: Request) -> Iterator[WeightSample]:
        stored = StoredSamples(spool=self._spool)
        has_room = True
        for sample in samples:
            has_room = self._spool.size_in_bytes < self._capacity
            if has_room:
                stored.append(sample)
            yield sample
            del sample  # before the next is made
        if has_room:
            self._kept[request] = stored

    @cached_property
    def _spool(self) -> Spool[Any]:
        return Spool()

    @cached_property
    def _capacity(self) -> int:
        return min(_MOST_BYTES, shutil.disk_usage(tempfile.gettempdir()).free // 2)
