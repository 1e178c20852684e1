"""pixeldoubt fit"""

import argparse

from pixeldoubt.cli.parser import options_in
from pixeldoubt.common.console import say
from pixeldoubt.common.files import check_writable
from pixeldoubt.distributed import joined
from pixeldoubt.errors import command_line
from pixeldoubt.evaluation import fit
from pixeldoubt.options import Options
from pixeldoubt.runs import load_run


def main(flags: argparse.Namespace) -> None:
    with joined(flags.device) as world:
        run, options = load_run(flags.run, world.device), Options.of(**options_in(flags))
        check_writable(flags.run, "place for the run")
        fit(run, options.scores, options.sampler, flags.dataset, flags.root, world)
        for name in *(options.scores or ()), options.sampler or "":
            if ":" in name:
                say(f"{name} is left out: a plug-in is fitted each time that it is used.")
        say(f"Stored with the run. Next: {command_line('eval', flags.run)}")
