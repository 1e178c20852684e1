"""pixeldoubt collapse"""

from collections.abc import Sequence
from pathlib import Path

import torch

from pixeldoubt.cli.parser import Parser
from pixeldoubt.common.console import say
from pixeldoubt.common.files import check_writable
from pixeldoubt.errors import require
from pixeldoubt.reporting.collapse import write_collapse
from pixeldoubt.studies.collapse.experiments import STEPS, Experiment, write_record


def main(arguments: Sequence[str]) -> None:
    parser = Parser("collapse")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("runs/collapse"),
        metavar="DIR",
        help="(default: %(default)s)",
    )
    parser.add_argument(
        "--map",
        action="store_true",
        help="map it over losses, rates, batch sizes, activations and optimisers instead",
    )
    parser.add_argument("--seeds", type=int, metavar="N", help="(default: 10; for the map, 5)")
    parser.add_argument("--steps", type=int, default=STEPS, metavar="N", help="(default: 6000)")
    flags = parser.parse(arguments)

    experiment = Experiment("map" if flags.map else "reported", flags.seeds, flags.steps)
    path = flags.out / f"{experiment.name}.json"
    check_writable(flags.out)
    if path.exists():
        record = experiment.read(path)
        say(f"Drawing from {path}. To train again, delete it.")
    else:
        for other in path.with_suffix(".md"), path.with_suffix(".png"):
            require(not other.exists(), f"{other} exists. Move it, or choose another --out.")
        count = sum(len(batch.rates) * batch.seeds for batch in experiment.batches)
        say(f"Training {count:,} networks for {flags.steps:,} steps each.")
        record = experiment.perform(torch.get_num_threads())
        write_record(path, record)
        say(f"Trained in {record['seconds']} s.")
    print(f"Tables and plots: {write_collapse(flags.out, record)}")
