"""Is a collapse flagged, and are healthy runs left in peace?

    python scripts/provoke_collapse.py --out runs/health

Trains scenes-depth/quick on ten seeds, with the three likelihoods that learn a σ in turn, and then
with the Gaussian at learning rates far too high and no clipping. Prints each run's last validation
and its warnings.
"""

import argparse
from itertools import cycle
from pathlib import Path
from typing import Any

from pixeldoubt.runs import load_recipe, load_run
from pixeldoubt.training import train

LIKELIHOODS = "gaussian", "laplace", "beta_nll"
HEADINGS = "Run", "`abs_rel`", "Median σ (m)", "`coverage_95`", "Warnings"


def row(name: str, out: Path, settings: dict[str, Any]) -> list[str]:
    folder = out / name.replace(", ", "-").replace(" ", "")
    train(load_recipe("scenes-depth/quick", {"train.validate_every": 100, **settings}), folder)
    run = load_run(folder)
    last = run.log()[-1]
    scores = last["validation"] | last["health"]
    figures = [f"{scores[key]:.3f}" for key in ("abs_rel", "sigma_50", "coverage_95")]
    return [name, *figures, ", ".join(warning["kind"] for warning in run.warnings) or "none"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--rates", type=float, nargs="*", default=[1.0, 3.0, 10.0])
    flags = parser.parse_args()

    runs: dict[str, dict[str, Any]] = {}
    for seed, name in zip(range(flags.seeds), cycle(LIKELIHOODS)):
        runs[f"{name}, seed {seed}"] = {"likelihood.name": name, "seed": seed}
    for rate in flags.rates:
        reckless = {"train.learning_rate": rate, "train.clip_norm": None}
        runs[f"gaussian, rate {rate:g}"] = {"likelihood.name": "gaussian", **reckless}
    rows = [row(name, flags.out, settings) for name, settings in runs.items()]
    for cells in HEADINGS, ["---"] * len(HEADINGS), *rows:
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
