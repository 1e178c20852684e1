"""The work of the `demo` command: training a small network, and evaluating it twice."""

import argparse
from collections.abc import Mapping

from pixeldoubt.cli.eval import evaluate_and_print
from pixeldoubt.distributed import joined
from pixeldoubt.evaluation import Evaluation
from pixeldoubt.runs import load_recipe, load_run
from pixeldoubt.training import train

_SPLIT_DESCRIPTIONS = {"test": "", "ood": " with objects that training never shows"}


def run_tasks(recipe_by_task: Mapping[str, str], flags: argparse.Namespace) -> None:
    """Train each task's recipe, and evaluate the run in and out of distribution."""
    with joined(flags.device) as world:
        for task, recipe in recipe_by_task.items():
            folder = flags.out / task
            train(load_recipe(recipe), folder, world)
            run = load_run(folder, world.device)
            for split, description in _SPLIT_DESCRIPTIONS.items():
                evaluation = Evaluation(run, split, world=world)
                out = folder / "eval" / evaluation.name
                report = evaluate_and_print(evaluation, out, flags.all_metrics)
                if world.is_main:
                    print(f"Report on {task}{description}:\n  {report.resolve()}\n")
