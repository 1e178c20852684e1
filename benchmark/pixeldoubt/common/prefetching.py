"""Preparing the next item in a thread while the network is busy with this one."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def prefetched(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """Yield `function(item)` for each item. A thread makes the next result while this one is used.

    The items are taken in the caller's thread, one ahead of the results. The work of a lazy
    `items` therefore overlaps with that of `function` too.
    """
    with ThreadPoolExecutor(max_workers=1) as thread:
        current: Future[_Result] | None = None
        for item in items:
            following = thread.submit(function, item)
            if current is not None:
                yield current.result()
            current = following
        if current is not None:
            yield current.result()
