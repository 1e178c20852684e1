"""Meeting the other ranks, the first time and after each of torchrun's restarts."""

import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
import torch.distributed as dist

from pixeldoubt.distributed.failures import stopping_together
from pixeldoubt.distributed.world import Device, World, choose_device

_PATIENCE = timedelta(minutes=30)
"""How long a rank waits for one that has neither failed nor answered."""

_NCCL_ALARM = "exception_dump"
"""The key by which a rank tells the others of an NCCL timeout. torch sets it beneath any prefix and
never clears it, so after a restart it would end every new rank eight minutes later."""


@contextmanager
def joined(device: Device = "auto") -> Iterator[World]:
    """Join the other ranks, if `torchrun` started this process.

    An error in the block then ends every rank's process, and each node prints it once.
    """
    chosen, is_first_on_node = choose_device(device), int(os.environ.get("LOCAL_RANK", 0)) == 0
    if chosen.type == "cuda":
        torch.cuda.set_device(chosen)
    if dist.is_initialized():  # by the user's own program, which also ends it
        yield World(chosen, dist.get_rank(), dist.get_world_size(), is_first_on_node)
        return
    if not dist.is_torchelastic_launched() and int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield World(chosen)
        return

    shared, rank, size = next(dist.rendezvous("env://", timeout=_PATIENCE))
    store = dist.PrefixStore(_name_attempt(shared, rank, size), shared)
    shared.delete_key(_NCCL_ALARM)
    world = World(chosen, rank, size, is_first_on_node)
    with stopping_together(store.clone(), world):
        # Without a device_id, a first barrier guesses the GPU from the rank in the whole job.
        backend, gpu = ("nccl", chosen) if chosen.type == "cuda" else ("gloo", None)
        dist.init_process_group(
            backend, timeout=_PATIENCE, world_size=size, rank=rank, store=store, device_id=gpu
        )
        yield world
        world.barrier()
    world.barrier()  # the store's host may go only when no rank watches it any more
    dist.destroy_process_group()


def _name_attempt(store: dist.Store, rank: int, size: int) -> str:
    """Agree on a name that no earlier start of this job has used.

    torchrun keeps one store through its restarts, where new ranks would find the addresses of dead
    ones. Its count of restarts is no help, as it differs between nodes. So each rank leaves a
    random question, and trusts only the answer to that.
    """
    mine = uuid.uuid4().hex
    if rank:
        store.set(f"question/{rank}", mine)
        name = store.get(f"answer/{mine}").decode()
        store.add(f"{name}/agreed", 1)
        return name
    while store.add(f"{mine}/agreed", 0) < size - 1:
        for other in range(1, size):
            store.set(f"answer/{store.get(f'question/{other}').decode()}", mine)
        time.sleep(0.05)
    return mine
