"""pixeldoubt collapse"""

import argparse

import torch

from pixeldoubt.common.console import say
from pixeldoubt.common.files import check_writable
from pixeldoubt.errors import require
from pixeldoubt.reporting.collapse import write_collapse
from pixeldoubt.studies.collapse.experiments import STEPS, Experiment, write_record


def main(flags: argparse.Namespace) -> None:
    steps = STEPS if flags.steps is None else flags.steps
    experiment = Experiment("map" if flags.map else "reported", flags.seeds, steps)
    path = flags.out / f"{experiment.name}.json"
    check_writable(flags.out)
    if path.exists():
        record = experiment.read(path)
        say(f"Drawing from {path}. To train again, delete it.")
    else:
        for other in path.with_suffix(".md"), path.with_suffix(".png"):
            require(not other.exists(), f"{other} exists. Move it, or choose another --out.")
        count = sum(len(batch.rates) * batch.seeds for batch in experiment.batches)
        say(f"Training {count:,} networks for {steps:,} steps each.")
        record = experiment.perform(torch.get_num_threads())
        write_record(path, record)
        say(f"Trained in {record['seconds']} s.")
    print(f"Tables and plots: {write_collapse(flags.out, record)}")
