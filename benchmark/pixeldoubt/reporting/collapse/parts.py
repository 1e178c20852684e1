"""What the two pages share."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

from pixeldoubt.studies.collapse.trials import Trial

QUIET, MIDDLE, NOISY = range(3)


def where(trials: Iterable[Trial], **wanted: Any) -> list[Trial]:
    return [trial for trial in trials if wanted.items() <= trial.items()]


def distinct(trials: Iterable[Trial], key: str) -> list[Any]:
    return list(dict.fromkeys(trial[key] for trial in trials))


def value(trial: Trial, measure: str, third: int | None = None) -> float:
    """In one third, or over all. What was not finite counts as infinite."""
    found = trial[measure] if isinstance(trial[measure], list) else [trial[measure]]
    values = [math.inf if each is None else each for each in found]
    return fmean(values) if third is None else values[third]


def has_failed(trial: Trial) -> bool:
    return trial["outcome"] != "healthy"


def short(number: float) -> str:
    """To two digits."""
    return f"{float(f'{number:.2g}'):,g}"


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = headings, ["---"] * len(headings), *rows
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def provenance(record: dict[str, Any]) -> str:
    name, hardware = record["experiment"], record["hardware"]
    command = "pixeldoubt collapse" + " --map" * (name == "map")
    return (
        f"Generated from `{name}.json` by `{command}`: {len(record['trials']):,} networks of "
        f"{record['steps']:,} steps, on {record['seeds']} seed(s). Training took "
        f"{record['seconds']:,} s on {hardware['threads']} core(s) ({hardware['device']})."
    )
