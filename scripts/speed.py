"""Time pixeldoubt beside torch-uncertainty 0.13 (the peer), and beside the direct formulas.

    python -m venv .peer && .peer/bin/pip install . 'torch-uncertainty[cpu]==0.13.*'
    .peer/bin/python scripts/speed.py [CASE ...]

Weights and inputs are random, and the same for both. A case fails if their answers disagree.
Where torch-uncertainty is not installed, the rest is timed without it.
"""

import argparse
import sys
import traceback
from pathlib import Path
from typing import Any, get_args

import torch
from speed_cases import CASES, HAS_PEER, Bench

from pixeldoubt.common.files import write_json
from pixeldoubt.distributed import Device, World, choose_device
from pixeldoubt.runs.provenance import hardware


def parse_flags() -> argparse.Namespace:
    """Return the flags of this process."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "cases", nargs="*", metavar="CASE", help=f"Any of {', '.join(CASES)} (default: all)."
    )
    parser.add_argument(
        "--device", choices=get_args(Device), default="auto", help="Where to run (default: auto)."
    )
    parser.add_argument(
        "--rounds", type=int, default=3, help="Timed calls; quick cases take more (default: 3)."
    )
    parser.add_argument("--samples", type=int, default=50, help="Dropout passes, T (default: 50).")
    parser.add_argument(
        "--megapixels", type=float, default=40, help="How many the metrics score (default: 40)."
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="Write the figures here too.")
    flags = parser.parse_args()
    for name in flags.cases:
        if name not in CASES:
            parser.error(f"There is no case {name}. Choose from: {', '.join(CASES)}.")
    return flags


def main() -> None:
    """Run the cases. The JSON file is written after each, so a crash loses no earlier figure."""
    flags = parse_flags()
    device = choose_device(flags.device)
    machine = hardware(World(device))
    print(machine, f"torch {torch.__version__}")
    if not HAS_PEER:
        print("torch-uncertainty is not installed, so the peer is not timed.")

    sizes = {"rounds": flags.rounds, "samples": flags.samples, "megapixels": flags.megapixels}
    figures: dict[str, Any] = {**machine, **sizes, "peer_ran": False, "cases": {}}
    failures = []
    for case in flags.cases or CASES:
        print(case, flush=True)
        torch.manual_seed(0)
        bench = Bench(device, **sizes)
        try:
            CASES[case](bench)
        except Exception:  # The other cases are still worth their figures.
            failures.append(f"The case {case} failed.\n{traceback.format_exc()}")

        figures["cases"][case] = {name: timing.figures() for name, timing in bench.timings.items()}
        if any(name.startswith("peer") for name in bench.timings):
            figures["peer_ran"] = True
        if flags.json:
            write_json(flags.json, figures)
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
