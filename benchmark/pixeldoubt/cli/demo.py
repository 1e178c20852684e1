"""pixeldoubt demo"""

import argparse

from pixeldoubt.cli.eval import show
from pixeldoubt.distributed import joined
from pixeldoubt.evaluation import Evaluation
from pixeldoubt.runs import RunFolder, load_recipe, load_run
from pixeldoubt.training import train

RECIPES = {"segmentation": "scenes/quick", "depth": "scenes-depth/quick"}
SPLITS = {"test": "", "ood": " with objects that training never shows"}


def main(flags: argparse.Namespace) -> None:
    recipes = {task: load_recipe(name) for task, name in RECIPES.items()}
    for task, recipe in recipes.items():
        RunFolder(flags.out / task).check_free_for(recipe)

    lines = []
    with joined(flags.device) as world:
        for task, recipe in recipes.items():
            train(recipe, flags.out / task, world)
            run = load_run(flags.out / task, world.device)
            for split, remark in SPLITS.items():
                evaluation = Evaluation(run, split, world=world)
                report = show(evaluation, run.folder / "eval" / evaluation.name, flags.all)
                if world.is_main:
                    lines.append(f"Report on {task}{remark}:\n  {report.resolve()}")
    if lines:
        print("", *lines, sep="\n")
