"""One task of the demo."""

import argparse
from pathlib import Path

from pixeldoubt.cli.eval import show
from pixeldoubt.distributed import joined
from pixeldoubt.evaluation import Evaluation
from pixeldoubt.runs import load_recipe, load_run
from pixeldoubt.training import train

_SPLITS = {"test": "", "ood": " with objects that training never shows"}


def perform(recipes: dict[str, str], flags: argparse.Namespace) -> None:
    with joined(flags.device) as world:
        for task, recipe in recipes.items():
            train(load_recipe(recipe), folder := Path(flags.out, task), world)
            run = load_run(folder, world.device)
            for split, remark in _SPLITS.items():
                evaluation = Evaluation(run, split, world=world)
                report = show(evaluation, folder / "eval" / evaluation.name, flags.all)
                if world.is_main:
                    print(f"Report on {task}{remark}:\n  {report.resolve()}\n")
