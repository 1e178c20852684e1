"""Work that a thread can do while the network is busy."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, pairwise
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def prefetched(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """`map`, with the next result made in a thread while the caller uses this one.

    The items are taken in the caller's thread, one ahead. So a lazy `items` overlaps too.
    """
    with ThreadPoolExecutor(1) as thread:
        for ready, _ in pairwise(chain((thread.submit(function, item) for item in items), [None])):
            assert ready
            yield ready.result()
