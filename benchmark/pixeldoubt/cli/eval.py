"""pixeldoubt eval"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import rich

from pixeldoubt.cli.parser import Parser, variant_in
from pixeldoubt.console import say
from pixeldoubt.data.corruptions import ALL, CORRUPTIONS, Corruption, corruptions_named
from pixeldoubt.distributed import joined
from pixeldoubt.errors import require
from pixeldoubt.evaluation import Assessment, Evaluation
from pixeldoubt.evaluation.records import (
    REPORT,
    check_free_for,
    outdated_metrics,
    reading,
    write_record,
)
from pixeldoubt.files import check_replaceable, check_writable
from pixeldoubt.locking import locked_by
from pixeldoubt.reporting import write_report
from pixeldoubt.reporting.severity import CLEAN, MARKS, write_severity
from pixeldoubt.reporting.tables import heading, terminal_table
from pixeldoubt.runs import load_run


def main(arguments: Sequence[str]) -> None:
    parser = Parser("eval")
    parser.add_run()
    parser.add_variants()
    parser.add_argument("--dataset", metavar="NAME|FILE", help="(default: its training data set)")
    parser.add_root("(default: the one it was trained from)")
    parser.add_scoring()
    parser.add_argument("--corruption", choices=[*CORRUPTIONS, ALL], help="damage the images")
    parser.add_argument("--severity", type=int, metavar="N", help="1 to 5 (default: each in turn)")
    parser.add_argument("--out", type=Path, metavar="DIR", help="(default: a folder in RUN/eval)")
    parser.add_argument("--export", type=Path, metavar="DIR", help="save the samples for score")
    flags = parser.parse(arguments)
    corruptions = corruptions_named(flags.corruption, flags.severity)
    require(
        len(corruptions) < 2 or not flags.export,
        "--export saves one evaluation. Give it one --corruption and one --severity.",
    )

    with joined(flags.device) as world:
        evaluation = Evaluation(
            load_run(flags.run, world.device),
            flags.split,
            flags.dataset,
            flags.root,
            flags.protocol,
            flags.samples,
            world,
            flags.examples,
            flags.export,
            variant_in(flags),
            flags.memory,
        )
        if len(corruptions) > 1:
            report = _sweep(evaluation, corruptions, flags.out)
        else:
            evaluation = evaluation.under(*corruptions) if corruptions else evaluation
            report = evaluate(evaluation, flags.out or evaluation.default_folder)
        if report:
            print(f"Report: {report}")


def evaluate(evaluation: Assessment, out: Path, table: bool = True) -> Path | None:
    """Evaluate, write the files and print the scores. Returns the report, on the first rank."""
    check_writable(out)
    with locked_by(evaluation.world, out):
        check_free_for(out, evaluation.identity)
        result = evaluation.perform()
        if not evaluation.world.is_main:
            return None
        write_record(out, result)
        report = write_report(out, result)
    record = result.record
    print(f"{heading(record)}: {record['images']} images, T = {record['samples']}", flush=True)
    if table:
        rich.print(terminal_table(record))
    for note in record["notes"]:
        say(note)
    for warning in record["warnings"]:
        say(f"Warning from training: {warning['message']}")
    return report


def _sweep(clean: Evaluation, corruptions: list[Corruption], out: Path | None) -> Path | None:
    """Evaluate under each corruption in a folder of its own, unless that has been done."""
    out, world = out or Path(f"{clean.default_folder}-corruptions"), clean.world
    check_replaceable(out, MARKS)
    every = corruptions_named(ALL, None)
    evaluations = {CLEAN: clean} | {str(x): clean.under(x) for x in every}
    for name, evaluation in evaluations.items():
        check_free_for(out / name, evaluation.identity)
    for name in CLEAN, *map(str, corruptions):
        if world.greatest(world.is_main and not _is_done(out / name)):
            evaluate(evaluations[name], out / name, table=False)
    if not world.is_main:
        return None
    unfinished = {x.name for x in every if not _is_done(out / str(x))}
    records = {x: _record(out / str(x)) for x in every if x.name not in unfinished}
    return write_severity(out, _record(out / CLEAN), records)


def _is_done(folder: Path) -> bool:
    return (folder / REPORT).exists() and not outdated_metrics(_record(folder))


def _record(folder: Path) -> dict[str, Any]:
    with reading(folder) as record:
        return record
