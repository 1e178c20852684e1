"""The flags of the commands that apply a method to images."""

from pathlib import Path

from pixeldoubt.cli.declarations import option_fields
from pixeldoubt.cli.parser import Parser

_OUTSIDE_TITLE = "for a method that is not a run"


def eval_flags(parser: Parser) -> None:
    """Score a run, your own network or class, or a Hugging Face model, and write a report."""
    _add_method(parser)
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="The folder for the record and the report (default: for a run, a folder in RUN/eval).",
    )
    parser.add_all_metrics()
    outside_options = option_fields("OutsideOptions")
    general_options = [name for name in option_fields() if name not in outside_options]
    parser.add_options(*general_options)
    parser.add_options(*outside_options, title=_OUTSIDE_TITLE)


def predict_flags(parser: Parser) -> None:
    """Save a method's maps for any photos or videos, and rank the images by uncertainty."""
    _add_method(parser)
    parser.add_argument(
        "sources",
        type=Path,
        nargs="+",
        metavar="IMAGE_FOLDER_OR_VIDEO",
        help="Photos, folders of photos, or videos.",
    )
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="DIR",
        help="The folder for the maps and ranking.csv.",
    )
    parser.add_argument(
        "--rank-by",
        metavar="COLUMN",
        help="Sort ranking.csv by this column, such as epistemic_window (default: total_mean).",
    )
    parser.add_argument(
        "--region",
        type=Path,
        metavar="FILE|DIR",
        help="A mask, or a folder of masks. Only their non-zero pixels count for the ranking.",
    )
    outputs = parser.add_mutually_exclusive_group()
    outputs.add_argument(
        "--ranking-only",
        dest="output",
        action="store_const",
        const="ranking",
        help="Write only ranking.csv.",
    )
    outputs.add_argument(
        "--label-ids",
        dest="output",
        action="store_const",
        const="labels",
        help="Write only PNGs of label ids, as the Cityscapes server takes them.",
    )
    parser.set_defaults(output="maps")
    parser.add_options("threshold", *option_fields("SamplingOptions"))
    outside_options = "dataset", "root", "classes", "trained_on", "metres", "name", "seed"
    parser.add_options(*outside_options, title=_OUTSIDE_TITLE)


def threshold_flags(parser: Parser) -> None:
    """Find the value of a map that gives a rate of false alarms or of errors, and store it."""
    _add_method(parser)
    parser.add_argument(
        "sources",
        type=Path,
        nargs="*",
        metavar="IMAGE_FOLDER_OR_VIDEO",
        help="Normal photos, folders or videos, which need no labels (default: the calibration or "
        "validation split of the data set).",
    )
    parser.add_argument(
        "--map",
        required=True,
        metavar="NAME",
        help="The map: total, aleatoric, epistemic, novelty, object_novelty or another score.",
    )
    rates = parser.add_mutually_exclusive_group(required=True)
    rates.add_argument(
        "--false-alarms",
        type=float,
        metavar="SHARE",
        help="Flag this share of the pixels of these normal images, such as 0.01.",
    )
    rates.add_argument(
        "--error-rate",
        type=float,
        metavar="SHARE",
        help="Keep as many pixels as possible, with this share of them wrong. It needs labels.",
    )
    parser.add_argument(
        "--out", type=Path, required=True, metavar="FILE", help="The JSON file to write."
    )
    parser.add_options("dataset", "root")
    parser.add_options(
        "split",
        help_text="The split to fit on (default: the calibration split, or else the validation "
        "split).",
    )
    parser.add_options("protocol", "align")
    parser.add_options("limit", help_text="Fit on only this many photos or frames, at even steps.")
    parser.add_options(*(name for name in option_fields("SamplingOptions") if name != "conformal"))
    about_method = "name", "seed", "trained_on", "trained_on_root", "fold", "held_out", "classes"
    parser.add_options(*about_method, "metres", title=_OUTSIDE_TITLE)


def score_flags(parser: Parser) -> None:
    """Score stored predictions from any framework, and write a record and a report."""
    parser.add_argument(
        "predictions",
        type=Path,
        metavar="PREDICTIONS",
        help="A folder with an <id>.npz for each image.",
    )
    parser.add_argument(
        "--dataset",
        required=True,
        metavar="NAME|FILE",
        help="The data set that was predicted: a name or a YAML file.",
    )
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="DIR",
        help="The folder for the record and the report.",
    )
    parser.add_all_metrics()
    parser.add_device(default="cpu")
    parser.add_options("root", "split", "protocol", "align", "corruption", "severity")
    parser.add_options("recalibrated", "conformal", "scores", "fit_on")
    parser.add_options("limit", "metrics", "threshold", "examples")
    outside_options = [name for name in option_fields("OutsideOptions") if name != "metres"]
    parser.add_options(*outside_options, title="about the method")


def _add_method(parser: Parser) -> None:
    parser.add_device()
    parser.add_argument(
        "method",
        metavar="METHOD",
        help="The folder of a run, hf:ID_OR_FOLDER for a Hugging Face model, "
        "module:function for a function that returns pixeldoubt.wrap(...), or "
        "module:Class(setting=value) for your own class.",
    )
