"""Keeping weight samples between passes over a split, so that a method predicts an image once."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from pixeldoubt.common.spooling import Spool, SpoolError
from pixeldoubt.data import Photo
from pixeldoubt.inference.weight_samples import StoredSamples, WeightSample
from pixeldoubt.methods.interface import BaseMethod, Request

_MOST_BYTES = 2**30


class SampleMemory:
    """The samples of one method's images, in a temporary file.

    The file takes at most 1 GiB. The files of all ranks take at most half of the free space. An
    image that does not fit is predicted again, which gives the same samples.
    """

    def __init__(self, ranks: int = 1) -> None:
        self._ranks = ranks
        self._to_keep: set[Request] = set()
        self._kept: dict[Request, StoredSamples] = {}
        self._spool: Spool[Any] | None = None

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

    def clear(self) -> None:
        """Forget every sample, and free the file's space."""
        self._to_keep.clear()
        self._kept.clear()
        if self._spool is not None:
            self._spool.close()
            self._spool = None

    def _keeping(self, samples: Iterable[WeightSample], request: Request) -> Iterator[WeightSample]:
        if self._spool is None:
            self._spool = Spool()
        spool = self._spool
        stored = StoredSamples(spool=spool)
        has_room = True
        for sample in samples:
            has_room = has_room and spool.size_in_bytes < self._capacity
            if has_room:
                try:
                    stored.append(sample)
                except SpoolError:  # Something else has filled the disk.
                    has_room = False
                    self.clear()
            yield sample
            del sample  # before the next is made
        if has_room:
            self._kept[request] = stored

    @cached_property
    def _capacity(self) -> int:
        free = shutil.disk_usage(tempfile.gettempdir()).free
        return min(_MOST_BYTES, free // (2 * self._ranks))
