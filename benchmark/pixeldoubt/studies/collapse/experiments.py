"""The two experiments: which networks each one trains, and its record."""

import json
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from functools import partial
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import torch

from pixeldoubt.common.console import progress_bar
from pixeldoubt.common.files import reading_json, write_text
from pixeldoubt.distributed import World
from pixeldoubt.errors import require
from pixeldoubt.runs.provenance import code_version, hardware
from pixeldoubt.studies.collapse.networks import ACTIVATIONS
from pixeldoubt.studies.collapse.training import LOSSES, Batch, BatchTrainer
from pixeldoubt.studies.collapse.trial import Trial

STEPS = 6000
REPORTED_RATES = 1e-3, 1e-2
SGD_BATCH_SIZE = 32

_FORMAT = 1
_MAX_SEEDS = 50
_MAX_STEPS = 100_000
_REPORTED_LOSSES = "squared error", "Gaussian", "floor", "learnt floor", "β = 0.5"
_ADAM_BATCH_SIZES = 128, SGD_BATCH_SIZE, 8
_ADAM_RATES = 1e-3, 3e-3, 1e-2, 3e-2, 1e-1
_SGD_RATES = 1e-5, 1e-4, 1e-3, 1e-2, 1e-1
"""SGD's step grows with the gradient, so its rates must begin lower than Adam's."""

ExperimentRecord = dict[str, Any]
"""The JSON content of an experiment's file. `Experiment.perform` shows its keys."""


def _reported_batches(seeds: int, steps: int) -> list[Batch]:
    """Return the reported losses and rates. The report gave no batch size or activation."""
    return [
        Batch(loss, "adam", "relu", batch_size=128, rates=(rate,), seeds=seeds, steps=steps)
        for loss, rate in product(_REPORTED_LOSSES, REPORTED_RATES)
    ]


def _map_batches(seeds: int, steps: int) -> list[Batch]:
    """Return every loss with both activations: under Adam at three batch sizes, and under SGD."""
    batches = []
    for batch_size, activation, loss in product(_ADAM_BATCH_SIZES, ACTIVATIONS, LOSSES):
        batches.append(Batch(loss, "adam", activation, batch_size, _ADAM_RATES, seeds, steps))
    for activation, loss in product(ACTIVATIONS, LOSSES):
        batches.append(Batch(loss, "sgd", activation, SGD_BATCH_SIZE, _SGD_RATES, seeds, steps))
    return batches


class _Design(NamedTuple):
    batches: Callable[[int, int], list[Batch]]
    """Returns the batches for a number of seeds and of steps."""
    default_seeds: int
    keeps_curves: bool


_DESIGNS = {
    "reported": _Design(_reported_batches, default_seeds=10, keeps_curves=True),
    "map": _Design(_map_batches, default_seeds=5, keeps_curves=False),
}


class Experiment:
    """An experiment of a given size, which can be performed or read from its record.

    Args:
        name: `reported` repeats the reported experiment. `map` finds where collapse begins.
        seeds: How many seeds each setting gets. By default, 10 for `reported` and 5 for `map`.
    """

    def __init__(self, name: str, seeds: int | None = None, steps: int = STEPS) -> None:
        self.name = name
        self._design = _DESIGNS[name]
        if seeds is None:
            seeds = self._design.default_seeds
        require(1 <= seeds <= _MAX_SEEDS, f"--seeds must be from 1 to {_MAX_SEEDS}, not {seeds}.")
        require(1 <= steps <= _MAX_STEPS, f"--steps must be from 1 to {_MAX_STEPS}, not {steps}.")
        self.batches = self._design.batches(seeds, steps)
        self._identity = {"experiment": name, "seeds": seeds, "steps": steps}

    def perform(self, workers: int) -> ExperimentRecord:
        """Train every network, and return the record.

        Each worker is a process with one thread, so their number changes no result.
        """
        start = time.perf_counter()
        code = code_version()
        trials = self._train_all(workers)
        return {
            "format": _FORMAT,
            **self._identity,
            "code": code,
            "hardware": hardware(World(torch.device("cpu"))) | {"threads": workers},
            "seconds": round(time.perf_counter() - start),
            "losses": {batch.loss: _settings_of(batch.loss) for batch in self.batches},
            "trials": [trial.to_json() for trial in trials],
        }

    def read(self, path: Path) -> ExperimentRecord:
        """Return a stored record, which must have this experiment's name, seeds and steps."""
        fix = "Choose another --out, or delete it."
        with reading_json(path, _FORMAT, fix) as record:
            changes = [
                f"{key} is {record[key]} there and {value} here"
                for key, value in self._identity.items()
                if value != record[key]
            ]
        require(not changes, f"{path} is of another experiment: {'; '.join(changes)}. {fix}")
        return record

    def _train_all(self, workers: int) -> list[Trial]:
        train = partial(_train_batch, with_curves=self._design.keeps_curves)
        trials = []
        with (
            ProcessPoolExecutor(workers, get_context("spawn"), initializer=_start_worker) as pool,
            progress_bar() as progress,
        ):
            results = pool.map(train, self.batches)
            for batch_trials in progress.track(results, len(self.batches), description="Training"):
                trials += batch_trials
        return trials


def write_record(path: Path, record: ExperimentRecord) -> None:
    """Write a record as compact JSON, with a line for each key and for each trial."""
    lines = [
        f"{_compact(key)}:{_compact(value)}" for key, value in record.items() if key != "trials"
    ]
    trials = ",\n".join(_compact(trial) for trial in record["trials"])
    lines.append(f'"trials":[\n{trials}\n]')
    write_text(path, "{\n" + ",\n".join(lines) + "\n}\n")


def _compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))


def _settings_of(loss: str) -> dict[str, Any]:
    """Return those settings of a loss's likelihood that are given."""
    return {key: value for key, value in asdict(LOSSES[loss]).items() if value is not None}


def _start_worker() -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # Adam's moments of a dead unit decay into slow denormals.


def _train_batch(batch: Batch, with_curves: bool) -> list[Trial]:
    trainer = BatchTrainer(batch)
    trainer.train()
    return trainer.trials(with_curves)
