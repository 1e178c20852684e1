"""The `fit` command."""

import argparse

from pixeldoubt.cli.parser import given_options
from pixeldoubt.common.console import say
from pixeldoubt.common.files import check_writable
from pixeldoubt.distributed import joined
from pixeldoubt.errors import command_line
from pixeldoubt.evaluation import fit
from pixeldoubt.options import Options
from pixeldoubt.runs import load_run


def main(flags: argparse.Namespace) -> None:
    """Fit the scores and the sampler that a run lacks, and store them with the run."""
    with joined(flags.device) as world:
        run = load_run(flags.run, world.device)
        options = Options.of(**given_options(flags))
        check_writable(flags.run, "place for the run")
        fit(
            run,
            scores=options.scores,
            sampler=options.sampler,
            dataset=flags.dataset,
            root=flags.root,
            world=world,
        )

        names = list(options.scores or ())
        if options.sampler:
            names.append(options.sampler)
        plugins = [name for name in names if ":" in name]
        for plugin in plugins:
            say(f"{plugin} is left out: a plug-in is fitted each time that it is used.")
        say(f"Stored with the run. Next: {command_line('eval', flags.run)}")
