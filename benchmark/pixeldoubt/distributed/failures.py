"""When one rank fails, all stop, and they give its reason.

A rank that waits in a collective cannot be told anything through it. So the first failure is posted
in the job's store, which a thread in every rank watches.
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

_FAILURE, _HEARD = "failure", "failure/heard"
_INTERVAL, _GRACE = 0.25, 3.0  # in seconds
_leaving = threading.Lock()


@contextmanager
def stopping_together(store: dist.Store, world: World) -> Iterator[None]:
    done = threading.Event()

    def watch() -> None:
        with suppress(dist.DistError):
            while not store.check([_FAILURE]):
                if done.wait(_INTERVAL):
                    return
        # Without its agent a rank would go on unseen, and keep the run locked.
        _leave(store, world, Exit(1, "The job's torchrun is gone."))

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        failure = explain(error) or Exit(1, traceback.format_exc().rstrip())
        if world.size > 1 and failure.status <= 2:
            failure = Exit(failure.status, f"Rank {world.rank} failed. {failure.message}")
        _leave(store, world, failure)
    finally:
        done.set()
        watcher.join()


def _leave(store: dist.Store, world: World, own: Exit) -> NoReturn:
    """Exit with the job's first failure. Later ones are mostly its echoes, such as a lost peer."""
    with _leaving:
        failure = own
        with suppress(dist.DistError):
            failure = Exit(*json.loads(store.compare_set(_FAILURE, "", json.dumps(own))))
        if world.is_first_on_node:
            failure.show()
        # torchrun kills a node's ranks when one of them exits, so none goes before all have heard.
        deadline, heard = time.monotonic() + _GRACE, 0
        with suppress(dist.DistError):
            heard = store.add(_HEARD, 1)
            while heard < world.size and time.monotonic() < deadline:
                time.sleep(0.05)
                heard = store.add(_HEARD, 0)
        if heard < world.size and failure == own and not world.is_first_on_node:
            failure.show()  # the first may be the one that is dead
        sys.stdout.flush()
        os._exit(failure.status)  # the other thread may be in a collective that never returns
