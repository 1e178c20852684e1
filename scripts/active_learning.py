"""Do the images that a model doubts teach it more than as many that are drawn at random?

    python scripts/active_learning.py --out runs/active

For each seed, a model of the scenes learns from a few random images. `predict` ranks the others,
each way of choosing adds as many again, and a new model learns from them all. Its scores on the
test split go to active-learning.json. Work that is done is not repeated.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from scipy import stats

from pixeldoubt.cli import main as pixeldoubt
from pixeldoubt.common.files import write_json
from pixeldoubt.data import open_split
from pixeldoubt.data.files.id_lists import read_ids
from pixeldoubt.evaluation.ranking_file import RANKING
from pixeldoubt.evaluation.records import RECORD, read_record
from pixeldoubt.runs.provenance import code_version

IMAGES, STEPS = 8, 250
RANDOM, COLUMNS = "random", ("total_mean", "epistemic_window")
METRICS = "miou", "nll"


def run(*arguments: object) -> None:
    if status := pixeldoubt(list(map(str, arguments))):
        raise SystemExit(status)


def scores_of(folder: Path, ids: list[str], seed: int) -> dict[str, float]:
    if not (folder / "test" / RECORD).exists():
        (listed := folder.with_suffix(".txt")).write_text("\n".join(ids))
        flags = f"--seed={seed}", f"--train.steps={STEPS}", "--eval.novelty=null"
        run("train", "scenes/quick", "--data.ids", listed, "--out", folder, *flags)
        run("eval", folder, "--examples=0", "--samples=4", "--out", folder / "test")
    return {name: read_record(folder / "test").overall[name] for name in METRICS}


def trial(out: Path, pool: Path, seed: int) -> dict[str, dict[str, float]]:
    ids = [frame.id for frame in open_split("scenes", "train").frames]
    orders = {RANDOM: np.random.default_rng(seed).permutation(ids).tolist()}
    first = orders[RANDOM][:IMAGES]
    out.mkdir(exist_ok=True)
    found = {"start": scores_of(out / "start", first, seed)}
    for column in COLUMNS:
        if not (ranking := out / f"by-{column}" / RANKING).exists():
            flags = "--ranking-only", "--samples=4", f"--rank-by={column}"
            run("predict", out / "start", pool, "--out", ranking.parent, *flags)
        orders[column] = read_ids(ranking)
    for name, order in orders.items():
        added = [key for key in order if key not in first][:IMAGES]
        found[name] = scores_of(out / name, first + added, seed)
    return found


def summary(trials: list[dict[str, dict[str, float]]]) -> None:
    """The mean, and the paired 95% interval of the gain over choosing at random."""
    for name in trials[0]:
        for metric in METRICS:
            ours, random = (np.array([x[key][metric] for x in trials]) for key in (name, RANDOM))
            line = f"{name:18}{metric:6}{ours.mean():.3f}"
            if name in COLUMNS and len(trials) > 1:
                low, high = stats.ttest_rel(ours, random).confidence_interval()
                line += f"  {(ours - random).mean():+.3f} [{low:+.3f}, {high:+.3f}]"
            print(line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=5)
    flags = parser.parse_args()
    if not (path := flags.out / "active-learning.json").exists():
        code = code_version()
        run("data", "images", "scenes", "--split=train", "--out", pool := flags.out / "pool")
        trials = [trial(flags.out / f"seed{seed}", pool, seed) for seed in range(flags.seeds)]
        write_json(path, {"images": IMAGES, "steps": STEPS, "code": code, "trials": trials})
    summary(json.loads(path.read_bytes())["trials"])


if __name__ == "__main__":
    main()
