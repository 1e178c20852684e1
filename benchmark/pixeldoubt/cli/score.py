"""pixeldoubt score"""

from collections.abc import Sequence
from pathlib import Path

from pixeldoubt.cli.eval import evaluate
from pixeldoubt.cli.parser import Parser
from pixeldoubt.distributed import joined
from pixeldoubt.evaluation import Declared, Submission


def main(arguments: Sequence[str]) -> None:
    parser = Parser("score")
    parser.add_argument(
        "predictions",
        type=Path,
        metavar="PREDICTIONS",
        help="a folder with <id>.npz for each image",
    )
    parser.add_argument("--dataset", required=True, metavar="NAME|FILE")
    parser.add_root("(default: its folder under $PIXELDOUBT_DATA)")
    parser.add_scoring()
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for the record")
    about = parser.add_argument_group("what the leaderboard says of the method")
    about.add_argument("--name", help="(default: the name of PREDICTIONS)")
    about.add_argument("--seed", type=int, default=0, metavar="N", help="of its training")
    about.add_argument("--pretrained", choices=["true", "false"])
    about.add_argument("--parameters", type=int, metavar="N")
    about.add_argument("--seconds-per-image", type=float, metavar="S")
    flags = parser.parse(arguments)

    pretrained = flags.pretrained and flags.pretrained == "true"
    declared = Declared(
        flags.name, flags.seed, pretrained, flags.parameters, flags.seconds_per_image
    )
    with joined("cpu") as world:
        submission = Submission(
            flags.predictions,
            flags.dataset,
            flags.split,
            flags.root,
            flags.protocol,
            declared,
            world,
            flags.examples,
        )
        if report := evaluate(submission, flags.out):
            print(f"Report: {report}")
