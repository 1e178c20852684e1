"""The `calibrate` command."""

import argparse

from pixeldoubt.cli.parser import given_options
from pixeldoubt.common.console import say
from pixeldoubt.common.plugins import search_working_folder
from pixeldoubt.distributed import joined
from pixeldoubt.errors import command_line
from pixeldoubt.evaluation import calibrate
from pixeldoubt.methods.calibration import Calibration
from pixeldoubt.options import Options
from pixeldoubt.runs import Method, load_run


def main(flags: argparse.Namespace) -> None:
    """Fit and store a run's calibration, and print what was fitted."""
    with joined(flags.device) as world:
        run = load_run(flags.run, world.device)
        options = Options.of(**given_options(flags))
        if options.sampler:
            search_working_folder()
        calibration = calibrate(
            run,
            samples=options.samples,
            mirror=options.mirror,
            sampler=options.sampler,
            split=flags.split,
            dataset=flags.dataset,
            root=flags.root,
            world=world,
        )
        if not world.is_main:
            return

        _print_calibration(calibration)
        method = Method(run, options.samples, options.variant, scores=())
        say(f"Stored in {method.calibration_path}")
        eval_command = command_line("eval", flags.run, *method.sampling_flags)
        say(f"Next: {eval_command} --recalibrated --conformal 0.9")


def _print_calibration(calibration: Calibration) -> None:
    data = calibration.data
    factors = ", ".join(f"{name} {factor:.4g}" for name, factor in calibration.factors.items())
    print(f"Factors from {data['images']} {data['split']} images: {factors}")
    fit = calibration.fit
    print(
        f"nll {fit['nll_before']:.4f} before and {fit['nll_after']:.4f} after, "
        f"on {fit['pixels']:,} pixels"
    )
    for note in calibration.notes + calibration.factor_notes():
        say(note)
