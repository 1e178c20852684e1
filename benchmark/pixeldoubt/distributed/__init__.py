"""The processes of a job, called ranks: one, or as many as `torchrun` started."""

from pixeldoubt.distributed.joining import joined
from pixeldoubt.distributed.world import Device, World, choose_device

__all__ = ["Device", "World", "choose_device", "joined"]
