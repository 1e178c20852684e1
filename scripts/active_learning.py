"""Measure whether uncertain images teach a model more than as many random images do.

    python scripts/active_learning.py --out runs/active

For each seed, a model of the scenes learns from a few random images, and `predict` ranks the
others. Each strategy then adds as many images again, and a new model learns from them all. The
test metrics go to active-learning.json. Work that is done is not repeated.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from scipy import stats

from pixeldoubt import cli
from pixeldoubt.common.files import write_json
from pixeldoubt.data import open_split
from pixeldoubt.data.files.id_lists import read_ids
from pixeldoubt.evaluation.ranking_file import RANKING
from pixeldoubt.evaluation.records import RECORD, read_record
from pixeldoubt.runs.provenance import code_version

IMAGES_PER_ROUND = 8
STEPS = 250
METRICS = ("miou", "nll")
RANDOM = "random"
RANKED_STRATEGIES = ("total_mean", "epistemic_window")
"""Each is the column of ranking.csv by which it chooses images."""

Trial = dict[str, dict[str, float]]
"""One seed's test metrics, under `start` and under the name of each strategy."""


def pixeldoubt(*arguments: object) -> None:
    """Run a command in this process, and exit if it fails."""
    status = cli.main([str(argument) for argument in arguments])
    if status != 0:
        raise SystemExit(status)


def train_and_test(run: Path, ids: list[str], seed: int) -> dict[str, float]:
    """Return the test metrics of a run that is trained on these images."""
    evaluation = run / "test"
    if not (evaluation / RECORD).exists():
        ids_file = run.with_suffix(".txt")
        ids_file.write_text("\n".join(ids))
        recipe_flags = [f"--seed={seed}", f"--train.steps={STEPS}", "--eval.novelty=null"]
        pixeldoubt("train", "scenes/quick", "--data.ids", ids_file, "--out", run, *recipe_flags)
        pixeldoubt("eval", run, "--examples=0", "--samples=4", "--out", evaluation)
    values = read_record(evaluation).overall
    return {metric: values[metric] for metric in METRICS}


def rank_pool(run: Path, pool: Path, column: str, out: Path) -> list[str]:
    """Return the ids of the pool's images, with those that the run is least sure of first."""
    if not (out / RANKING).exists():
        flags = ["--ranking-only", "--samples=4", f"--rank-by={column}"]
        pixeldoubt("predict", run, pool, "--out", out, *flags)
    return read_ids(out / RANKING)


def run_trial(out: Path, pool: Path, seed: int) -> Trial:
    """Train a first model, and then one for each strategy of adding images."""
    out.mkdir(exist_ok=True)
    all_ids = [frame.id for frame in open_split("scenes", "train").frames]
    orders = {RANDOM: np.random.default_rng(seed).permutation(all_ids).tolist()}
    first_ids = orders[RANDOM][:IMAGES_PER_ROUND]
    trial = {"start": train_and_test(out / "start", first_ids, seed)}

    for column in RANKED_STRATEGIES:
        orders[column] = rank_pool(out / "start", pool, column, out / f"by-{column}")
    for strategy, order in orders.items():
        unused_ids = [image_id for image_id in order if image_id not in first_ids]
        ids = first_ids + unused_ids[:IMAGES_PER_ROUND]
        trial[strategy] = train_and_test(out / strategy, ids, seed)
    return trial


def print_summary(trials: list[Trial]) -> None:
    """Print each mean, and the gain over the random strategy with its paired 95% interval."""
    for strategy in trials[0]:
        for metric in METRICS:
            values = np.array([trial[strategy][metric] for trial in trials])
            line = f"{strategy:18}{metric:6}{values.mean():.3f}"
            if strategy in RANKED_STRATEGIES and len(trials) > 1:
                baseline = np.array([trial[RANDOM][metric] for trial in trials])
                low, high = stats.ttest_rel(values, baseline).confidence_interval()
                line += f"  {(values - baseline).mean():+.3f} [{low:+.3f}, {high:+.3f}]"
            print(line)


def main() -> None:
    """Run the trials unless their file exists, and print their summary."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, required=True, help="The folder for the runs.")
    parser.add_argument("--seeds", type=int, default=5, help="The number of trials (default: 5).")
    flags = parser.parse_args()

    path = flags.out / "active-learning.json"
    if not path.exists():
        code = code_version()
        pool = flags.out / "pool"
        pixeldoubt("data", "images", "scenes", "--split=train", "--out", pool)
        trials = [run_trial(flags.out / f"seed{seed}", pool, seed) for seed in range(flags.seeds)]
        write_json(
            path, {"images": IMAGES_PER_ROUND, "steps": STEPS, "code": code, "trials": trials}
        )
    print_summary(json.loads(path.read_bytes())["trials"])


if __name__ == "__main__":
    main()
