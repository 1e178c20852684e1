"""The tables and plots of the one-dimensional collapse experiments."""

from pathlib import Path

from pixeldoubt.common.generated import Generated, write_generated
from pixeldoubt.reporting.collapse.map_page import draw_map, map_page
from pixeldoubt.reporting.collapse.reported_page import draw_reported, reported_page
from pixeldoubt.reporting.png import save_png
from pixeldoubt.studies.collapse.experiments import ExperimentRecord
from pixeldoubt.studies.collapse.trial import Trial


def write_collapse(folder: Path, record: ExperimentRecord) -> Path:
    """Write an experiment's Markdown page and its plot, and return the page's path."""
    name = record["experiment"]
    trials = [Trial.from_json(stored) for stored in record["trials"]]
    mark = f"Generated from `{name}.json`"
    provenance = f"{mark} by {_how_it_was_made(record)}"
    if name == "map":
        page = map_page(trials, provenance)
        figure = draw_map(trials, seeds=record["seeds"])
    else:
        page = reported_page(trials, provenance)
        figure = draw_reported(trials)

    write_generated(folder, {f"{name}.md": Generated(page, mark)})
    save_png(folder / f"{name}.png", figure)
    return folder / f"{name}.md"


def _how_it_was_made(record: ExperimentRecord) -> str:
    """Return the experiment's command, its size and its cost."""
    command = "pixeldoubt collapse"
    if record["experiment"] == "map":
        command += " --map"
    hardware = record["hardware"]
    return (
        f"`{command}`: {len(record['trials']):,} networks of "
        f"{record['steps']:,} steps, on {record['seeds']} seed(s). Training took "
        f"{record['seconds']:,} s on {hardware['threads']} core(s) ({hardware['device']})."
    )
