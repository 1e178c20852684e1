"""Each command's flags. Nothing here imports torch, so help and mistakes come at once."""

from collections.abc import Callable
from pathlib import Path

from pixeldoubt.cli.declarations import options
from pixeldoubt.cli.parser import Parser
from pixeldoubt.common.shipped import shipped_recipes, shipped_studies


def _demo(parser: Parser) -> None:
    """Train and evaluate both tasks on generated scenes, offline, in a few minutes."""
    parser.add_argument(
        "--out", type=Path, default=Path("runs/demo"), metavar="DIR", help="(default: runs/demo)"
    )
    parser.add_argument("--task", choices=["segmentation", "depth"], help="(default: both)")
    parser.add_all()
    parser.add_device()


def _train(parser: Parser) -> None:
    """Train a recipe, or resume it."""
    parser.usage = "%(prog)s RECIPE --out RUN [--KEY VALUE ...]"
    parser.add_argument(
        "recipe", metavar="RECIPE", help=f"a YAML file, or one of {', '.join(shipped_recipes())}"
    )
    parser.add_training("train on this in place of the recipe's data set")


def _eval(parser: Parser) -> None:
    """Score a run, a Hugging Face model or your own class, with a record and a report."""
    parser.add_method()
    parser.add_argument("--out", type=Path, metavar="DIR", help="(default: a folder in RUN/eval)")
    parser.add_all()
    parser.add_options(*(x for x in options() if x not in options("OutsideOptions")))
    parser.add_options(*options("OutsideOptions"), title="for a method that is not a run")


def _predict(parser: Parser) -> None:
    """Draw and save a method's maps for any photos or videos, and rank them."""
    parser.add_method()
    parser.add_argument("sources", type=Path, nargs="+", metavar="IMAGE_FOLDER_OR_VIDEO")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for the maps")
    parser.add_argument(
        "--rank-by", metavar="COLUMN", help="of ranking.csv, such as epistemic_window (total_mean)"
    )
    parser.add_argument(
        "--region", type=Path, metavar="FILE|DIR", help="rank by the non-zero pixels of these masks"
    )
    only = parser.add_mutually_exclusive_group()
    for flag, output, meaning in (
        ("--ranking-only", "ranking", "write only ranking.csv"),
        ("--label-ids", "labels", "write only PNGs of label ids, as Cityscapes' server takes them"),
    ):
        only.add_argument(
            flag, dest="output", action="store_const", const=output, default="maps", help=meaning
        )
    parser.add_options(*options("SamplingOptions"))
    parser.add_options("dataset", "root", "classes", "seed", title="for a method that is not a run")


def _ensemble(parser: Parser) -> None:
    """Join several runs, or the snapshots of one, into a run of their own."""
    parser.add_argument(
        "runs", type=Path, nargs="+", metavar="RUN", help="finished runs, or RUN/snapshots/*"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    parser.add_argument("--name", help="in records (default: made from the members')")
    parser.add_argument(
        "--no-dropout", action="store_true", help="one pass for each member, with dropout off"
    )


def _fit(parser: Parser) -> None:
    """Fit a run's novelty map, other scores or Laplace approximation, and store them."""
    parser.add_argument("run", type=Path, metavar="RUN", help="what train or ensemble wrote")
    parser.add_device()
    parser.add_options("scores", "sampler")
    parser.add_argument("--dataset", metavar="FILE", help="your own data set, if it has moved")
    parser.add_root("(default: the one it was trained from)")


def _calibrate(parser: Parser) -> None:
    """Fit a run's recalibration and conformal thresholds on validation data."""
    parser.add_argument("run", type=Path, metavar="RUN", help="what train or ensemble wrote")
    parser.add_device()
    parser.add_options("samples", "mirror", "sampler")
    parser.add_argument("--split", help="(default: the validation split; for scenes, calibration)")
    parser.add_argument("--dataset", metavar="FILE", help="your own data set, if it has moved")
    parser.add_root("(default: the one it was trained from)")


def _distill(parser: Parser) -> None:
    """Train a student that gives a run's maps in one pass, or resume it."""
    parser.usage = "%(prog)s TEACHER --out RUN [--KEY VALUE ...]"
    parser.add_argument(
        "teacher", type=Path, metavar="TEACHER", help="a run with dropout, or an ensemble"
    )
    parser.add_training("the teacher's own data set, if it has moved")


def _export(parser: Parser) -> None:
    """Write a one-pass run as an ONNX model that gives its maps."""
    parser.add_argument("run", type=Path, metavar="RUN", help="a student, or a run without dropout")
    parser.add_argument("--out", type=Path, metavar="FILE", help="(default: RUN/model.onnx)")
    parser.add_argument(
        "--size", type=int, nargs=2, metavar=("H", "W"), help="(default: as it was trained)"
    )


def _score(parser: Parser) -> None:
    """Give the same record and report to stored predictions, from any framework."""
    parser.add_argument(
        "predictions",
        type=Path,
        metavar="PREDICTIONS",
        help="a folder with <id>.npz for each image",
    )
    parser.add_argument("--dataset", required=True, metavar="NAME|FILE", help="what they are of")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for the record")
    parser.add_all()
    parser.add_device("cpu")
    parser.add_options("root", "split", "protocol", "align", "corruption", "severity")
    parser.add_options("recalibrated", "conformal", "metrics", "examples")
    about = (name for name in options("OutsideOptions") if name != "classes")
    parser.add_options(*about, title="about the method")


def _compare(parser: Parser) -> None:
    """Show several evaluations side by side, in one page."""
    parser.add_argument(
        "folders", type=Path, nargs="+", metavar="EVALUATION", help="written by eval or score"
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("comparison.html"),
        metavar="FILE",
        help="(default: %(default)s)",
    )


def _table(parser: Parser) -> None:
    """Write evaluations as a table for a paper: LaTeX, Markdown or CSV."""
    parser.add_argument(
        "folders", type=Path, nargs="+", metavar="EVALUATION", help="or a folder with several"
    )
    parser.add_argument("--columns", metavar="A,B", help="the metrics (default: the main five)")
    parser.add_argument(
        "--row",
        nargs=2,
        action="append",
        default=[],
        metavar=("OLD", "NEW"),
        help="print the row of this folder, or of this name, under another name",
    )
    parser.add_argument("--digits", metavar="N|N,N", help="decimals, for all columns or for each")
    parser.add_argument("--percent", action="store_true", help="for the metrics that are shares")
    parser.add_argument("--caption", metavar="TEXT", help="(default: what was scored)")
    parser.add_argument("--label", default="tab:results", help="for \\ref (default: %(default)s)")
    parser.add_argument(
        "--format", choices=["tex", "md", "csv"], help="(default: the suffix of --out, or tex)"
    )
    parser.add_argument("--out", type=Path, metavar="FILE", help="(default: print it)")


def _figures(parser: Parser) -> None:
    """Save an evaluation's panels and plots as PDF or SVG."""
    parser.add_argument("folder", type=Path, metavar="EVALUATION", help="written by eval or score")
    parser.add_argument("--format", choices=["pdf", "svg"], default="pdf", help="(default: pdf)")
    parser.add_argument("--out", type=Path, metavar="DIR", help="(default: EVALUATION/figures)")


def _site(parser: Parser) -> None:
    """Join the leaderboard, the findings, their records and some reports into one site."""
    parser.add_argument("results", type=Path, metavar="RESULTS", help="the folder of records/")
    parser.add_argument(
        "reports", type=Path, nargs="*", metavar="EVALUATION", help="to publish too"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for the site")


def _study(parser: Parser) -> None:
    """Train and evaluate a grid of methods, settings and seeds, or resume it."""
    parser.usage = "%(prog)s STUDY [--KEY VALUE ...]"
    shipped = ", ".join(shipped_studies())
    parser.add_argument("study", metavar="STUDY", help=f"a YAML file, or one of {shipped}")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="for the runs (default: runs/STUDY)"
    )
    parser.add_argument(
        "--results", type=Path, metavar="DIR", help="for records and leaderboard (default: --out)"
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="only list the cells and their state"
    )
    parser.add_argument("--part", metavar="NAME", help="run only this one of the study's parts")
    parser.add_argument("--cell", type=int, metavar="N", help="run this one alone, counting from 0")
    parser.add_options("examples")
    parser.add_device()
    parser.add_recipe_keys()


def _leaderboard(parser: Parser) -> None:
    """Rank result records, as Markdown, CSV, LaTeX and HTML."""
    parser.add_results()
    parser.add_argument("--rank-by", default="nll", metavar="METRIC", help="(default: nll)")


def _findings(parser: Parser) -> None:
    """Test the claims of studies on their records, as Markdown and HTML."""
    parser.add_results()
    parser.add_argument(
        "--study",
        action="append",
        metavar="STUDY",
        help="a name or a YAML file; repeat it for several (default: the shipped claims). "
        "Add any recipe flags that it was run with",
    )
    parser.add_recipe_keys(are_listed=False)


def _collapse(parser: Parser) -> None:
    """Run the one-dimensional experiment on how a learnt variance collapses."""
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("runs/collapse"),
        metavar="DIR",
        help="(default: %(default)s)",
    )
    parser.add_argument(
        "--map",
        action="store_true",
        help="map it over losses, rates, batch sizes, activations and optimisers instead",
    )
    parser.add_argument("--seeds", type=int, metavar="N", help="(default: 10; for the map, 5)")
    parser.add_argument("--steps", type=int, metavar="N", help="(default: 6000)")


def _data(parser: Parser) -> None:
    """List the data sets, download one, check a copy, or write out its images."""
    parser.add_argument("action", choices=DATA_ACTIONS, help="each has its own --help")


def _data_list(_: Parser) -> None:
    """Show each data set, and look for it in $PIXELDOUBT_DATA."""


def _data_download(parser: Parser) -> None:
    """Download a data set, verify it and unpack it."""
    parser.add_argument("name", metavar="NAME")
    parser.add_root("a new or empty folder (default: $PIXELDOUBT_DATA/NAME)")
    parser.add_argument("--copy", metavar="NAME", help="for nyuv2: official (default) or lossy")
    parser.add_argument("--mirror", metavar="URL", help="a folder that serves the same files")


def _data_check(parser: Parser) -> None:
    """Read a whole copy of a data set, and say what is amiss."""
    parser.add_argument("dataset", metavar="NAME|FILE", help="a name, or your own set's YAML file")
    parser.add_root("(default: $PIXELDOUBT_DATA/NAME, or the file's folder)")
    parser.add_argument(
        "--data.fold", dest="fold", type=int, default=0, metavar="N", help="(default: 0)"
    )
    parser.add_argument("--split", help="(default: all)")
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="for the contact sheet (default: in the cache)"
    )


def _data_images(parser: Parser) -> None:
    """Write a split's images as PNG files, for another program."""
    parser.add_argument("dataset", metavar="NAME|FILE", help="a name, or your own set's YAML file")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for <id>.png")
    parser.add_options("root", "fold", "split", "corruption", "severity")


Usage = Callable[[Parser], None]
"""Adds the flags. Its docstring says what the command does."""
COMMANDS: dict[str, Usage] = {
    "demo": _demo,
    "train": _train,
    "eval": _eval,
    "predict": _predict,
    "ensemble": _ensemble,
    "fit": _fit,
    "calibrate": _calibrate,
    "distill": _distill,
    "export": _export,
    "score": _score,
    "compare": _compare,
    "table": _table,
    "figures": _figures,
    "study": _study,
    "leaderboard": _leaderboard,
    "findings": _findings,
    "site": _site,
    "collapse": _collapse,
    "data": _data,
}
DATA_ACTIONS: dict[str, Usage] = {
    "list": _data_list,
    "download": _data_download,
    "check": _data_check,
    "images": _data_images,
}
