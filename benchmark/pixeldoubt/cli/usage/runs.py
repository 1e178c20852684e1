"""The flags of the commands that train networks, or add to a finished run."""

import argparse
from pathlib import Path

from pixeldoubt.cli.parser import Parser
from pixeldoubt.common.shipped import shipped_recipes, shipped_studies

_MOVED_DATASET = "The YAML file of your own data set, if it has moved since training."


def demo_flags(parser: Parser) -> None:
    """Train and evaluate both tasks on generated scenes, offline, in a few minutes."""
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("runs/demo"),
        metavar="DIR",
        help="The folder for the runs and their reports (default: %(default)s).",
    )
    parser.add_argument(
        "--task", choices=["segmentation", "depth"], help="Run only this task (default: both)."
    )
    parser.add_all_metrics()
    parser.add_device()


def train_flags(parser: Parser) -> None:
    """Train a network from a recipe, or resume its training."""
    parser.usage = "%(prog)s RECIPE --out RUN [--KEY VALUE ...]"
    recipes = ", ".join(shipped_recipes())
    parser.add_argument("recipe", metavar="RECIPE", help=f"A YAML file, or one of {recipes}.")
    _add_training(parser, dataset_help="Train on this data set in place of the recipe's.")


def distill_flags(parser: Parser) -> None:
    """Train a student that gives a run's maps in one pass, or resume its training."""
    parser.usage = "%(prog)s TEACHER --out RUN [--KEY VALUE ...]"
    parser.add_argument(
        "teacher",
        type=Path,
        metavar="TEACHER",
        help="The folder of a run with dropout, or of an ensemble.",
    )
    _add_training(parser, dataset_help=_MOVED_DATASET)


def ensemble_flags(parser: Parser) -> None:
    """Join several runs, or the snapshots of one run, into an ensemble."""
    parser.add_argument(
        "runs",
        type=Path,
        nargs="+",
        metavar="RUN",
        help="The folders of finished runs, or RUN/snapshots/*.",
    )
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="DIR",
        help="A new folder for the ensemble, which can then be used as a run.",
    )
    parser.add_argument(
        "--name", help="The ensemble's name in records (default: made from the members' names)."
    )
    parser.add_argument(
        "--no-dropout", action="store_true", help="Take one pass of each member, with dropout off."
    )


def fit_flags(parser: Parser) -> None:
    """Fit a run's novelty map, other scores or Laplace approximation, and store them."""
    _add_finished_run(parser)
    parser.add_options("scores", "sampler")
    _add_moved_dataset(parser)


def calibrate_flags(parser: Parser) -> None:
    """Fit a run's recalibration and conformal thresholds on validation data."""
    _add_finished_run(parser)
    parser.add_options("samples", "mirror", "sampler")
    parser.add_argument(
        "--split",
        help="The split to fit on (default: the data set's calibration split if it has one, or "
        "else its validation split).",
    )
    _add_moved_dataset(parser)


def export_flags(parser: Parser) -> None:
    """Write a one-pass run as an ONNX model that gives its maps."""
    parser.add_argument(
        "run",
        type=Path,
        metavar="RUN",
        help="The folder of a student, or of a run without dropout.",
    )
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="The file to write (default: RUN/model.onnx)."
    )
    parser.add_argument(
        "--size",
        type=int,
        nargs=2,
        metavar=("H", "W"),
        help="The height and width of the model's input (default: as it was trained, or with "
        "--threshold, that of the photos that it was fitted on).",
    )
    parser.add_argument(
        "--threshold",
        type=Path,
        metavar="FILE",
        help="Add the boolean output `flagged`, by a file from `pixeldoubt threshold`.",
    )


def study_flags(parser: Parser) -> None:
    """Train and evaluate a grid of methods, settings and seeds, or resume it."""
    parser.usage = "%(prog)s STUDY [--KEY VALUE ...]"
    studies = ", ".join(shipped_studies())
    parser.add_argument("study", metavar="STUDY", help=f"A YAML file, or one of {studies}.")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="The folder for the runs (default: runs/STUDY)."
    )
    parser.add_argument(
        "--results",
        type=Path,
        metavar="DIR",
        help="The folder for the records and the leaderboard (default: the same as --out).",
    )
    parser.add_argument(
        "--dry-run",
        action="store_true",
        help="Only list the cells of the grid, with their numbers and states.",
    )
    parser.add_argument("--part", metavar="NAME", help="Run only this part of the study.")
    parser.add_argument(
        "--cell", type=int, metavar="N", help="Run only this cell of the grid, counting from 0."
    )
    parser.add_options("examples")
    parser.add_device()
    parser.add_recipe_keys()


def collapse_flags(parser: Parser) -> None:
    """Run the one-dimensional experiment on how a learnt variance collapses."""
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("runs/collapse"),
        metavar="DIR",
        help="The folder for the record, the tables and the plots (default: %(default)s).",
    )
    parser.add_argument(
        "--map",
        action="store_true",
        help="Instead, map where it collapses: over losses, learning rates, batch sizes, "
        "activations and optimisers.",
    )
    parser.add_argument(
        "--seeds",
        type=int,
        metavar="N",
        help="The number of seeds for each setting (default: 10; with --map, 5).",
    )
    parser.add_argument(
        "--steps", type=int, metavar="N", help="Training steps for each network (default: 6000)."
    )


def _add_training(parser: Parser, dataset_help: str) -> None:
    parser.add_argument(
        "--dataset",
        dest="data.name",
        default=argparse.SUPPRESS,
        metavar="NAME|FILE",
        help=f"{dataset_help} This is the same as --data.name.",
    )
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="RUN",
        help="The run's folder. An unfinished run in it is resumed.",
    )
    parser.add_argument(
        "--stop-at", type=int, metavar="STEP", help="Save and exit after this step."
    )
    parser.add_device()
    parser.add_recipe_keys()


def _add_finished_run(parser: Parser) -> None:
    parser.add_argument(
        "run", type=Path, metavar="RUN", help="The folder that `train` or `ensemble` wrote."
    )
    parser.add_device()


def _add_moved_dataset(parser: Parser) -> None:
    parser.add_argument("--dataset", metavar="FILE", help=_MOVED_DATASET)
    parser.add_data_root("The data set's folder (default: the one that the run was trained from).")
