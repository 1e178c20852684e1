"""Check that training warns of a collapsed variance, and does not warn of a healthy run.

    python scripts/provoke_collapse.py --out runs/health

The script trains scenes-depth/quick on ten seeds, with the three likelihoods that learn a σ in
turn. It then trains the Gaussian without clipping, at learning rates that are far too high. It
prints a Markdown table of each run's last validation and its warnings.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pixeldoubt.runs import load_recipe, load_run
from pixeldoubt.training import train

LIKELIHOODS = ("gaussian", "laplace", "beta_nll")
FIGURES = {"abs_rel": "`abs_rel`", "sigma_50": "Median σ (m)", "coverage_95": "`coverage_95`"}
"""The heading of each figure, by its name in the log."""


def plan_runs(seeds: int, learning_rates: Sequence[float]) -> dict[str, dict[str, Any]]:
    """Return the recipe keys of each run, by its name in the table. The healthy runs come first."""
    runs: dict[str, dict[str, Any]] = {}
    for seed in range(seeds):
        likelihood = LIKELIHOODS[seed % len(LIKELIHOODS)]
        runs[f"{likelihood}, seed {seed}"] = {"likelihood.name": likelihood, "seed": seed}
    for rate in learning_rates:
        runs[f"gaussian, rate {rate:g}"] = {
            "likelihood.name": "gaussian",
            "train.learning_rate": rate,
            "train.clip_norm": None,
        }
    return runs


def train_row(name: str, overrides: dict[str, Any], out: Path) -> list[str]:
    """Train one run, and return its row of the table."""
    folder = out / name.replace(", ", "-").replace(" ", "")
    train(load_recipe("scenes-depth/quick", {"train.validate_every": 100, **overrides}), folder)
    run = load_run(folder)
    last_step = run.log()[-1]
    values = last_step["validation"] | last_step["health"]
    figures = [f"{values[figure]:.3f}" for figure in FIGURES]
    warnings = [warning["kind"] for warning in run.warnings]
    return [name, *figures, ", ".join(warnings) if warnings else "none"]


def main() -> None:
    """Train every run, and print the table."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, required=True, help="The folder for the runs.")
    parser.add_argument("--seeds", type=int, default=10, help="Healthy runs (default: 10).")
    parser.add_argument(
        "--rates",
        type=float,
        nargs="*",
        default=[1.0, 3.0, 10.0],
        help="The learning rates that are too high (default: 1 3 10).",
    )
    flags = parser.parse_args()

    headings = ["Run", *FIGURES.values(), "Warnings"]
    rows = [headings, ["---"] * len(headings)]
    for name, overrides in plan_runs(flags.seeds, flags.rates).items():
        rows.append(train_row(name, overrides, flags.out))
    for cells in rows:
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
