"""Which networks each experiment trains, and its record."""

import json
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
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
from pixeldoubt.studies.collapse.problem import ACTIVATIONS
from pixeldoubt.studies.collapse.trials import LOSSES, Batch, Trial, Trials

FORMAT = 1
STEPS = 6000
MOST_SEEDS, MOST_STEPS = 50, 100_000
REPORTED_LOSSES = "squared error", "Gaussian", "floor", "learnt floor", "β = 0.5"
REPORTED_RATES = 1e-3, 1e-2
SGD_BATCH_SIZE = 32


def _reported(seeds: int, steps: int) -> list[Batch]:
    """The report gave no batch size or activation. These are our choice."""
    return [
        Batch(loss, "adam", "relu", 128, (rate,), seeds, steps)
        for loss, rate in product(REPORTED_LOSSES, REPORTED_RATES)
    ]


def _map(seeds: int, steps: int) -> list[Batch]:
    """SGD's step grows with the gradient, so its rates must begin lower than Adam's."""
    adam = [
        Batch(loss, "adam", activation, size, (1e-3, 3e-3, 1e-2, 3e-2, 1e-1), seeds, steps)
        for size, activation, loss in product((128, SGD_BATCH_SIZE, 8), ACTIVATIONS, LOSSES)
    ]
    return adam + [
        Batch(loss, "sgd", activation, SGD_BATCH_SIZE, (1e-5, 1e-4, 1e-3, 1e-2, 1e-1), seeds, steps)
        for activation, loss in product(ACTIVATIONS, LOSSES)
    ]


class _Design(NamedTuple):
    batches: Callable[[int, int], list[Batch]]
    seeds: int
    keeps_curves: bool


_DESIGNS = {"reported": _Design(_reported, 10, True), "map": _Design(_map, 5, False)}


class Experiment:
    """`name` is `reported` or `map`."""

    def __init__(self, name: str, seeds: int | None = None, steps: int = STEPS) -> None:
        self.name, self._design = name, _DESIGNS[name]
        seeds = self._design.seeds if seeds is None else seeds
        require(1 <= seeds <= MOST_SEEDS, f"--seeds must be from 1 to {MOST_SEEDS}, not {seeds}.")
        require(1 <= steps <= MOST_STEPS, f"--steps must be from 1 to {MOST_STEPS}, not {steps}.")
        self.batches = self._design.batches(seeds, steps)
        self._identity = {"experiment": name, "seeds": seeds, "steps": steps}

    def perform(self, workers: int) -> dict[str, Any]:
        """Its record. Each worker is a process of one thread, so their number changes nothing."""
        start, code = time.perf_counter(), code_version()
        curves = [self._design.keeps_curves] * len(self.batches)
        with (
            ProcessPoolExecutor(workers, get_context("spawn"), _start_worker) as pool,
            progress_bar() as progress,
        ):
            done = pool.map(_train, self.batches, curves)
            shown = progress.track(done, len(self.batches), description="Training")
            trials = [trial for batch in shown for trial in batch]
        return {
            "format": FORMAT,
            **self._identity,
            "code": code,
            "hardware": hardware(World(torch.device("cpu"))) | {"threads": workers},
            "seconds": round(time.perf_counter() - start),
            "losses": {x.loss: _settings(x.loss) for x in self.batches},
            "trials": trials,
        }

    def read(self, path: Path) -> dict[str, Any]:
        """A stored record, which must be of this very experiment."""
        fix = "Choose another --out, or delete it."
        with reading_json(path, FORMAT, fix) as record:
            changes = [
                f"{key} is {record[key]} there and {value} here"
                for key, value in self._identity.items()
                if value != record[key]
            ]
        require(not changes, f"{path} is of another experiment: {'; '.join(changes)}. {fix}")
        return record


def write_record(path: Path, record: dict[str, Any]) -> None:
    """With a line for each trial."""

    def text(value: Any) -> str:
        return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))

    facts = [f"{text(key)}:{text(value)}" for key, value in record.items() if key != "trials"]
    trials = ",\n".join(map(text, record["trials"]))
    write_text(path, "{\n" + ",\n".join([*facts, f'"trials":[\n{trials}\n]']) + "\n}\n")


def _settings(loss: str) -> dict[str, Any]:
    return {key: value for key, value in asdict(LOSSES[loss]).items() if value is not None}


def _start_worker() -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # Adam's moments of a dead unit decay into them, and are slow


def _train(batch: Batch, curves: bool) -> list[Trial]:
    trials = Trials(batch)
    trials.train()
    return trials.results(curves)
