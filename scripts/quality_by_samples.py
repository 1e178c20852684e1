"""Print and plot the metrics of the validation split against the number of samples, T.

python scripts/quality_by_samples.py runs/camvid runs/nyuv2 --plot docs/samples.png
"""

import argparse
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pixeldoubt.common.resampling import size_of
from pixeldoubt.data import open_split
from pixeldoubt.distributed import World
from pixeldoubt.evaluation.scored_split import ScoredSplit
from pixeldoubt.evaluation.suites import suite_for
from pixeldoubt.inference.accumulators import COMBINE
from pixeldoubt.metrics import Statistics, Truth, summed
from pixeldoubt.runs import Run, load_run

SAMPLE_COUNTS = (2, 4, 8, 16, 32, 50)
METRICS = ("miou", "abs_rel", "nll", "ause", "ause_epistemic", "epistemic_mean")
METRICS_PER_RUN = len(METRICS) - 1
"""A run has either `miou` or `abs_rel`."""


def metrics_by_sample_count(run: Run) -> dict[str, list[float]]:
    """Return each metric's values, in the order of `SAMPLE_COUNTS`.

    Each T takes the first samples of the greatest T, which are those that `eval --samples T` draws.
    """
    if run.members or not run.uses_dropout:
        raise SystemExit(f"{run.folder} is not a single run with dropout.")
    data = run.recipe.data
    split = open_split(data.name, data.spec.validation_split, data.root)
    scored_split = ScoredSplit(split, split.spec.protocol(), World(run.device))
    suite = suite_for(split.spec, scored_split.protocol)
    predictor = run.model.predictor(samples=max(SAMPLE_COUNTS))
    combine = COMBINE[predictor.task]
    run.use_caches()

    per_image: dict[int, list[Statistics]] = {count: [] for count in SAMPLE_COUNTS}
    for frame in split.frames:
        sample, target, valid = scored_split.read(frame)
        distributions = [
            weight_sample.distribution(size_of(target))
            for weight_sample in predictor.weight_samples(run.input(sample.image), frame.id)
        ]
        for count in SAMPLE_COUNTS:
            prediction = combine(distributions[:count], target)
            per_image[count].append(suite.statistics(prediction, Truth(target, valid)))

    values_by_count = [suite.values(summed(per_image[count])) for count in SAMPLE_COUNTS]
    names = [name for name in METRICS if name in values_by_count[0]]
    return {name: [values[name] for values in values_by_count] for name in names}


def plot_metric(axes: Axes, name: str, values: list[float]) -> None:
    """Draw one metric against T, on a logarithmic axis."""
    axes.plot(SAMPLE_COUNTS, values, marker="o")
    axes.set(title=name, xscale="log", xlabel="T")
    axes.set_xticks(SAMPLE_COUNTS, labels=[str(count) for count in SAMPLE_COUNTS])
    axes.minorticks_off()
    axes.ticklabel_format(axis="y", useOffset=False)


def main() -> None:
    """Print a table for each run, and save a figure with a row for each run."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("runs", type=Path, nargs="+", help="The folders of runs with dropout.")
    parser.add_argument("--plot", type=Path, required=True, help="The figure to write.")
    flags = parser.parse_args()

    figure = Figure(figsize=(12, 2.4 * len(flags.runs)), layout="constrained")
    rows = figure.subplots(len(flags.runs), METRICS_PER_RUN, squeeze=False)
    for folder, row in zip(flags.runs, rows, strict=True):
        run = load_run(folder)
        print(f"{run.recipe.name:16}", *(f"{count:9}" for count in SAMPLE_COUNTS))
        row[0].set_ylabel(run.recipe.name)
        for (name, values), axes in zip(metrics_by_sample_count(run).items(), row, strict=True):
            print(f"{name:16}", *(f"{value:9.4g}" for value in values), flush=True)
            plot_metric(axes, name, values)
    figure.savefig(flags.plot, dpi=80)


if __name__ == "__main__":
    main()
