"""Training: the loop, its checkpoints and log, validation, and the checks of a run's health.

Start reading at `job.train`. It checks the `Inputs`, and then `loop.train_to` takes the steps. The
`Learner` does the forward and backward passes, and `Bookkeeping` does all that lies between them.
"""

from pixeldoubt.training.job import train

__all__ = ["train"]
