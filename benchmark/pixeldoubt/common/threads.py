"""Spreading work over threads, where torch and NumPy would do it on one core."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

import torch

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_MOST_THREADS = 4
"""Each thread holds the temporary arrays of an item."""
_LEAST_PIXELS = 2**19
"""On fewer pixels than this, threads have been measured to gain nothing."""


def map_in_threads(
    function: Callable[[_Item], _Result], items: Iterable[_Item], pixels: int
) -> Iterator[_Result]:
    """Yield `function(item)` for each item, in order, using as many threads as torch may.

    The function must draw no random numbers, and `no_grad` and autocast do not reach it.

    Args:
        pixels: How many pixels an item has. Pass 0 for work on a GPU.
    """
    thread_count = min(torch.get_num_threads(), _MOST_THREADS)
    if thread_count == 1 or pixels < _LEAST_PIXELS:
        yield from map(function, items)
        return
    remaining = iter(items)
    with ThreadPoolExecutor(thread_count) as threads:
        while batch := list(islice(remaining, 2 * thread_count)):
            yield from threads.map(function, batch)
