"""The loop, its checkpoints, its log and the run's health."""

from pixeldoubt.training.job import train

__all__ = ["train"]
