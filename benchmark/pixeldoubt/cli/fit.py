"""pixeldoubt fit"""

from collections.abc import Sequence
from pathlib import Path

from pixeldoubt.cli.parser import Parser, options_in
from pixeldoubt.common.console import say
from pixeldoubt.common.files import check_writable
from pixeldoubt.distributed import joined
from pixeldoubt.errors import command_line
from pixeldoubt.evaluation import fit
from pixeldoubt.evaluation.options import Options
from pixeldoubt.runs import load_run


def main(arguments: Sequence[str]) -> None:
    parser = Parser("fit")
    parser.add_argument("run", type=Path, metavar="RUN", help="what train or ensemble wrote")
    parser.add_device()
    parser.add_options("scores", "sampler")
    parser.add_argument("--dataset", metavar="FILE", help="your own data set, if it has moved")
    parser.add_root("(default: the one it was trained from)")
    flags = parser.parse(arguments)

    with joined(flags.device) as world:
        run, options = load_run(flags.run, world.device), Options.of(**options_in(flags))
        check_writable(flags.run, "place for the run")
        fit(run, options.scores, options.sampler, flags.dataset, flags.root, world)
        say(f"Stored with the run. Next: {command_line('eval', flags.run)}")
