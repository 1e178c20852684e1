"""The `threshold` command."""

import argparse

from pixeldoubt.cli.parser import given_options
from pixeldoubt.common.console import say
from pixeldoubt.metrics.threshold_search import percent
from pixeldoubt.options.thresholds import Threshold
from pixeldoubt.workflows.thresholding import fit_threshold


def main(flags: argparse.Namespace) -> None:
    """Fit a threshold, write its file, and print the rates that it reaches."""
    threshold = fit_threshold(
        flags.method,
        flags.sources,
        map=flags.map,
        out=flags.out,
        false_alarms=flags.false_alarms,
        error_rate=flags.error_rate,
        device=flags.device,
        **given_options(flags),
    )
    _print_rates(threshold)
    for note in threshold.notes:
        say(note)
    print(f"Wrote {flags.out}")


def _print_rates(threshold: Threshold) -> None:
    fitted_on = threshold.fitted_on
    held_out = threshold.held_out
    is_error_rate = threshold.goal == "error_rate"
    print(f"A pixel is flagged where {threshold.map} > {threshold.value:.6g}.")
    images = f"{fitted_on.images} image(s) of {fitted_on.name}"
    print(f"Fitted on {images}, in {fitted_on.blocks} block(s).")

    print("Wrong pixels among those that are kept:" if is_error_rate else "False alarms:")
    print_share("wanted", threshold.wanted)
    print_share("on these images", threshold.reached.rate)
    if held_out is not None:
        print_share("left out of the fit", held_out.rate, interval_text(held_out.rate_interval))
        print_share("worst image", held_out.worst_rate, held_out.worst_image)
    if is_error_rate:
        print("Pixels that are kept:")
        print_share("on these images", threshold.reached.kept_share)
        if held_out is not None:
            interval = interval_text(held_out.kept_share_interval)
            print_share("left out of the fit", held_out.kept_share, interval)


def print_share(label: str, share: float, remark: str = "") -> None:
    """Print an indented row with a share in percent."""
    print(f"  {label:21}{percent(share):9}{remark}".rstrip(), flush=True)


def interval_text(ends: tuple[float, float] | None) -> str:
    """Return an interval of shares in percent, or nothing if there is none."""
    return "" if ends is None else f"95% interval: {percent(ends[0])} to {percent(ends[1])}"
