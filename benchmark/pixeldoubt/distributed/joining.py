"""Joining the other ranks of a job, at its start and after each of torchrun's restarts."""

import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
import torch.distributed as dist

from pixeldoubt.distributed.failures import stopping_together
from pixeldoubt.distributed.world import Device, World, choose_device, local_rank

_TIMEOUT = timedelta(minutes=30)
"""How long a rank waits for another that has neither failed nor answered."""
_POLL_INTERVAL_SECONDS = 0.05

_NCCL_TIMEOUT_KEY = "exception_dump"
"""The store's key by which a rank tells the others of an NCCL timeout.

torch sets the key outside any prefix and never clears it, so after a restart it would end every new
rank eight minutes later.
"""


@contextmanager
def joined(device: Device = "auto") -> Iterator[World]:
    """Yield this process's `World`, after joining the other ranks if `torchrun` started it.

    Under `torchrun`, an error in the block ends every rank's process, and each node prints it once.
    """
    own_device = choose_device(device)
    is_first_on_node = local_rank() == 0
    if own_device.type == "cuda":
        torch.cuda.set_device(own_device)
    if dist.is_initialized():
        # The user's own program made the process group, and is left to destroy it.
        yield World(own_device, dist.get_rank(), dist.get_world_size(), is_first_on_node)
        return
    if not dist.is_torchelastic_launched() and int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield World(own_device)
        return

    job_store, rank, size = next(dist.rendezvous("env://", timeout=_TIMEOUT))
    attempt_store = dist.PrefixStore(_agree_on_attempt_name(job_store, rank, size), job_store)
    job_store.delete_key(_NCCL_TIMEOUT_KEY)
    world = World(own_device, rank, size, is_first_on_node)
    with stopping_together(attempt_store.clone(), world):
        _init_process_group(attempt_store, world)
        yield world
        world.barrier()
    world.barrier()  # The store's host may leave only when no rank watches the store any more.
    dist.destroy_process_group()


def _init_process_group(store: dist.Store, world: World) -> None:
    is_on_gpu = world.device.type == "cuda"
    dist.init_process_group(
        "nccl" if is_on_gpu else "gloo",
        timeout=_TIMEOUT,
        world_size=world.size,
        rank=world.rank,
        store=store,
        # Without a device_id, the first barrier guesses the GPU from the rank in the whole job.
        device_id=world.device if is_on_gpu else None,
    )


def _agree_on_attempt_name(store: dist.Store, rank: int, size: int) -> str:
    """Return a name that all ranks share, and that no earlier start of this job has used.

    torchrun keeps one store through its restarts, in which new ranks would find the addresses of
    dead ones. Its count of restarts is no help, as that differs between nodes. So rank 0 makes up a
    name. Each other rank asks for it under a random key, and trusts only the answer to that key.
    """
    if rank == 0:
        return _hand_out_attempt_name(store, size)
    question = uuid.uuid4().hex
    store.set(f"question/{rank}", question)
    name = store.get(f"answer/{question}").decode()
    store.add(f"{name}/agreed", 1)
    return name


def _hand_out_attempt_name(store: dist.Store, size: int) -> str:
    """Return a new random name, once every other rank has received it. Rank 0 calls this.

    Each other rank posts a random key, its question, and waits for the name under that key. The
    questions are read again and again, since the first one found may be that of a dead rank.
    """
    name = uuid.uuid4().hex
    while store.add(f"{name}/agreed", 0) < size - 1:  # Adding 0 reads the counter.
        for rank in range(1, size):
            question = store.get(f"question/{rank}").decode()
            store.set(f"answer/{question}", name)
        time.sleep(_POLL_INTERVAL_SECONDS)
    return name
