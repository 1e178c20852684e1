"""Stopping every rank, with the same message, when one rank fails.

A rank that waits in a collective cannot be told anything through that collective. So the first
failure is posted in the job's key-value store, which a thread in every rank watches.
"""

import json
import os
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

import torch.distributed as dist

from pixeldoubt.distributed.world import World
from pixeldoubt.errors import Exit, explain

_FAILURE_KEY = "failure"
"""The store's key for the job's first failure."""
_INFORMED_KEY = "failure/heard"
"""The store's key for the number of ranks that have read that failure."""
_WATCH_INTERVAL_SECONDS = 0.25
_POLL_INTERVAL_SECONDS = 0.05
_GRACE_SECONDS = 3.0
_MAX_ERROR_STATUS = 2
"""A higher exit status stands for a signal, which is no rank's fault."""

_exit_lock = threading.Lock()
"""Held by the first of a rank's two threads that starts to exit."""


@contextmanager
def stopping_together(store: dist.Store, world: World) -> Iterator[None]:
    """End the process of every rank if the block raises on any rank."""
    finished = threading.Event()
    watcher = threading.Thread(target=_watch, args=(store, world, finished), daemon=True)
    watcher.start()
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        failure = explain(error)
        if failure is None:
            failure = Exit(1, traceback.format_exc().rstrip())
        if world.size > 1 and failure.status <= _MAX_ERROR_STATUS:
            failure = Exit(failure.status, f"Rank {world.rank} failed. {failure.message}")
        _exit(store, world, failure)
    finally:
        finished.set()
        watcher.join()


def _watch(store: dist.Store, world: World, finished: threading.Event) -> None:
    """Until `finished` is set, exit as soon as a failure is posted or the store is lost."""
    with suppress(dist.DistError):
        while not store.check([_FAILURE_KEY]):
            if finished.wait(_WATCH_INTERVAL_SECONDS):
                return
    # A posted failure takes the place of this one. If there is none, the store has gone with
    # torchrun, and the rank would otherwise go on unnoticed and keep the run locked.
    _exit(store, world, Exit(1, "The job's torchrun is gone."))


def _exit(store: dist.Store, world: World, own_failure: Exit) -> NoReturn:
    """Exit with the job's first failure. Later ones mostly follow from it, as a lost peer does."""
    with _exit_lock:
        failure = _first_failure(store, own_failure)
        if world.is_first_on_node:
            failure.show()
        all_were_informed = _wait_until_all_are_informed(store, world)
        if not all_were_informed and failure == own_failure and not world.is_first_on_node:
            failure.show()  # The node's first rank, which should have shown it, may be dead.
        sys.stdout.flush()
        os._exit(failure.status)  # The other thread may be in a collective that never returns.


def _first_failure(store: dist.Store, own_failure: Exit) -> Exit:
    """Post this rank's failure unless one is posted already, and return the posted failure."""
    try:
        posted = store.compare_set(_FAILURE_KEY, "", json.dumps(own_failure))
    except dist.DistError:
        return own_failure
    return Exit(*json.loads(posted))


def _wait_until_all_are_informed(store: dist.Store, world: World) -> bool:
    """Wait a few seconds for every rank to read the failure, and return whether all did.

    torchrun kills all of a node's ranks as soon as one exits, so none may exit before that.
    """
    deadline = time.monotonic() + _GRACE_SECONDS
    informed = 0
    with suppress(dist.DistError):
        informed = store.add(_INFORMED_KEY, 1)
        while informed < world.size and time.monotonic() < deadline:
            time.sleep(_POLL_INTERVAL_SECONDS)
            informed = store.add(_INFORMED_KEY, 0)  # Adding 0 reads the counter.
    return informed >= world.size
