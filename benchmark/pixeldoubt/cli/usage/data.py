"""The flags of the actions of `pixeldoubt data`."""

from pathlib import Path

from pixeldoubt.cli.parser import Parser


def list_flags(parser: Parser) -> None:
    """List the data sets, and say which of them are in $PIXELDOUBT_DATA."""


def download_flags(parser: Parser) -> None:
    """Download a data set, verify it and unpack it."""
    parser.add_argument("name", metavar="NAME", help="A name that `pixeldoubt data list` shows.")
    parser.add_data_root("A new or empty folder to unpack into (default: $PIXELDOUBT_DATA/NAME).")
    parser.add_argument(
        "--copy",
        metavar="NAME",
        help="Which copy to download. nyuv2 has two: official (the default) and lossy.",
    )
    parser.add_argument(
        "--mirror", metavar="URL", help="Download from this folder, which serves the same files."
    )


def check_flags(parser: Parser) -> None:
    """Read a whole copy of a data set, and report anything that is wrong with it."""
    _add_dataset(parser)
    parser.add_data_root(
        "The data set's folder (default: $PIXELDOUBT_DATA/NAME, or the YAML file's folder)."
    )
    parser.add_argument(
        "--data.fold",
        dest="fold",
        type=int,
        default=0,
        metavar="N",
        help="The fold to check, if the data set has folds (default: %(default)s).",
    )
    parser.add_argument("--split", help="Check only this split (default: all).")
    parser.add_argument("--json", action="store_true", help="Print the result as JSON.")
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="The folder for a contact sheet of images and targets (default: in the cache).",
    )


def images_flags(parser: Parser) -> None:
    """Write a split's images as PNG files, for another program to predict."""
    _add_dataset(parser)
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="DIR",
        help="The folder that gets an <id>.png for each image.",
    )
    parser.add_options("root", "fold", "split", "corruption", "severity")


def _add_dataset(parser: Parser) -> None:
    parser.add_argument(
        "dataset", metavar="NAME|FILE", help="A data set's name, or the YAML file of your own."
    )
