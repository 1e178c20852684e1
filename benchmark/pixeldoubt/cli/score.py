"""pixeldoubt score"""

from collections.abc import Sequence
from pathlib import Path

from pixeldoubt.cli.eval import show
from pixeldoubt.cli.parser import Parser, options_in
from pixeldoubt.common.files import check_writable
from pixeldoubt.distributed import joined
from pixeldoubt.evaluation import Submission
from pixeldoubt.evaluation.options import Background, names_of


def main(arguments: Sequence[str]) -> None:
    parser = Parser("score")
    parser.add_argument(
        "predictions",
        type=Path,
        metavar="PREDICTIONS",
        help="a folder with <id>.npz for each image",
    )
    parser.add_argument("--dataset", required=True, metavar="NAME|FILE", help="what they are of")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for the record")
    parser.add_device("cpu")
    parser.add_options("root", "split", "protocol", "align", "corruption", "severity")
    parser.add_options("recalibrated", "conformal", "metrics", "examples")
    about = (name for name in names_of(Background) if name != "classes")
    parser.add_options(*about, title="about the method")
    flags = parser.parse(arguments)
    check_writable(flags.out)

    with joined(flags.device) as world:
        submission = Submission(flags.predictions, flags.dataset, world=world, **options_in(flags))
        report = show(submission, flags.out)
        if world.is_main:
            print(f"Report: {report}")
