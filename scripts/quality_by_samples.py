"""Scores on the validation split against T, as a table and a plot.

python scripts/quality_by_samples.py runs/camvid runs/nyuv2 --plot docs/samples.png
"""

import argparse
from collections import defaultdict

from matplotlib.figure import Figure

from pixeldoubt.common.resampling import size_of
from pixeldoubt.data import open_split
from pixeldoubt.distributed import World
from pixeldoubt.evaluation.scored_split import ScoredSplit
from pixeldoubt.evaluation.suites import suite_for
from pixeldoubt.inference.accumulators import COMBINE
from pixeldoubt.metrics import Truth, summed
from pixeldoubt.runs import Run, load_run

COUNTS = 2, 4, 8, 16, 32, 50
SCORES = "miou", "abs_rel", "nll", "ause", "ause_epistemic", "epistemic_mean"


def scores_by_count(run: Run) -> dict[str, list[float]]:
    """Each T takes the first samples of the greatest, as `eval --samples T` would draw them."""
    if run.members or not run.uses_dropout:
        raise SystemExit(f"{run.folder} is not a single run with dropout.")
    data = run.recipe.data
    split = open_split(data.name, data.spec.validation_split, data.root)
    scorer = ScoredSplit(split, split.spec.protocol(), World(run.device))
    suite, predictor = suite_for(split.spec, scorer.protocol), run.model.predictor(COUNTS[-1])
    run.use_caches()
    statistics = defaultdict(list)
    for frame in split.frames:
        sample, target, valid = scorer.read(frame)
        samples = [
            weight_sample.distribution(size_of(target))
            for weight_sample in predictor.weight_samples(run.input(sample.image), frame.id)
        ]
        for count in COUNTS:
            prediction = COMBINE[predictor.task](samples[:count], target)
            statistics[count].append(suite.statistics(prediction, Truth(target, valid)))
    values = [suite.values(summed(each)) for each in statistics.values()]
    return {name: [each[name] for each in values] for name in SCORES if name in values[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--plot", required=True)
    flags = parser.parse_args()

    figure = Figure(figsize=(12, 2.4 * len(flags.runs)), layout="constrained")
    rows = figure.subplots(len(flags.runs), len(SCORES) - 1, squeeze=False)
    for run, row in zip(map(load_run, flags.runs), rows, strict=True):
        print(f"{run.recipe.name:16}", *(f"{count:9}" for count in COUNTS))
        row[0].set_ylabel(run.recipe.name)
        for (name, values), axes in zip(scores_by_count(run).items(), row, strict=True):
            print(f"{name:16}", *(f"{value:9.4g}" for value in values), flush=True)
            axes.plot(COUNTS, values, marker="o")
            axes.set(title=name, xscale="log", xlabel="T")
            axes.set_xticks(COUNTS, map(str, COUNTS))
            axes.minorticks_off()
            axes.ticklabel_format(axis="y", useOffset=False)
    figure.savefig(flags.plot, dpi=80)


if __name__ == "__main__":
    main()
