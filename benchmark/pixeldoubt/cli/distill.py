"""pixeldoubt distill"""

from collections.abc import Sequence
from pathlib import Path

from pixeldoubt.cli.parser import Parser, overrides_in
from pixeldoubt.cli.train import train_as_told
from pixeldoubt.distributed import joined
from pixeldoubt.runs import load_run, student_recipe


def main(arguments: Sequence[str]) -> None:
    parser = Parser("distill")
    parser.usage = "%(prog)s TEACHER --out RUN [--KEY VALUE ...]"
    parser.add_argument(
        "teacher", type=Path, metavar="TEACHER", help="a run with dropout, or an ensemble"
    )
    parser.add_training(arguments, "the teacher's own data set, if it has moved")
    flags = parser.parse(arguments)

    with joined(flags.device) as world:
        recipe = student_recipe(load_run(flags.teacher, "cpu"), overrides_in(flags))
        train_as_told(recipe, flags, world)
