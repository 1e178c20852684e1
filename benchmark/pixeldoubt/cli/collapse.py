"""The `collapse` command."""

import argparse
from pathlib import Path
from typing import Any

import torch

from pixeldoubt.common.console import say
from pixeldoubt.common.files import check_writable
from pixeldoubt.errors import require
from pixeldoubt.reporting.collapse import write_collapse
from pixeldoubt.studies.collapse.experiments import STEPS, Experiment, write_record


def main(flags: argparse.Namespace) -> None:
    """Run the experiment unless its record exists, and write its tables and plots."""
    steps = STEPS if flags.steps is None else flags.steps
    experiment = Experiment("map" if flags.map else "reported", flags.seeds, steps)
    record_path = flags.out / f"{experiment.name}.json"
    check_writable(flags.out)
    if record_path.exists():
        record = experiment.read(record_path)
        say(f"Drawing from {record_path}. To train again, delete it.")
    else:
        record = _train(experiment, steps, record_path)
    page = write_collapse(flags.out, record)
    print(f"Tables and plots: {page}")


def _train(experiment: Experiment, steps: int, record_path: Path) -> dict[str, Any]:
    """Train the experiment's networks, and write and return its record."""
    # Without a record beside them, these files are not ours to replace.
    for suffix in ".md", ".png":
        path = record_path.with_suffix(suffix)
        require(not path.exists(), f"{path} exists. Move it, or choose another --out.")

    networks = sum(len(batch.rates) * batch.seeds for batch in experiment.batches)
    say(f"Training {networks:,} networks for {steps:,} steps each.")
    record = experiment.perform(torch.get_num_threads())
    write_record(record_path, record)
    say(f"Trained in {record['seconds']} s.")
    return record
