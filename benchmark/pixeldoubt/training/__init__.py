"""The loop, its checkpoints and its log."""

from pixeldoubt.training.loop import train

__all__ = ["train"]
