"""An evaluation with its record and report, or a sweep of them over a corruption's severities."""

import math
from pathlib import Path
from typing import Any, cast

from pixeldoubt.common.console import say
from pixeldoubt.common.files import check_writable
from pixeldoubt.common.generated import check_replaceable
from pixeldoubt.common.locking import locked_by
from pixeldoubt.data.shifts import ALL, corruptions_named
from pixeldoubt.distributed import Device, joined
from pixeldoubt.errors import require
from pixeldoubt.evaluation import Evaluation, Record
from pixeldoubt.evaluation.records import RECORD, REPORT, check_free_for, read_record, write_record
from pixeldoubt.opening import device_of
from pixeldoubt.reporting import write_report
from pixeldoubt.reporting.severity import CLEAN, MARKS, write_severity
from pixeldoubt.reporting.tables import heading


def evaluate(
    method: Any,
    dataset: str | Path | None = None,
    *,
    out: str | Path | None = None,
    device: Device = "auto",
    **flags: Any,
) -> Any:
    """Score a method, as `pixeldoubt eval` does. Under torchrun, every rank must call this.

    Args:
        method: An object with `predict(image)`, a run, the path of a run or of a folder of
            predictions, `hf:ID`, or `module:Class`.
        dataset: A name or a YAML file. Only a run can do without.
        out: A folder for the record and the report. Without one, nothing is written.
        flags: Those of `eval`, with `_` for `-`, and `root` for `--data.root`.

    Returns:
        The `Record`. For a corruption without a severity, one for `clean`, `fog1` and so on.
    """
    folder = None if out is None else Path(out)
    if folder:
        check_writable(folder)
    if own_device := device_of(method):
        device = cast(Device, own_device.type)
    with joined(device) as world:
        evaluation = Evaluation(method, dataset=dataset, world=world, **flags)
        if len(evaluation.options.corruptions) > 1:
            return sweep(evaluation, folder)
        return print_summary(perform(evaluation, folder))


def perform(evaluation: Evaluation, out: Path | None, replace: bool = False) -> Record:
    """Evaluate the method, and write its record and report.

    Every rank must call this; rank 0 writes.

    Args:
        replace: Write over the record in `out`, even if that is of another evaluation.
    """
    if not out:
        return evaluation.perform().record
    check_writable(out)
    with locked_by(evaluation.world, out):
        if not replace:
            check_free_for(out, evaluation.identity, evaluation.extras)
        stored = read_record(out) if (out / RECORD).exists() else None
        result = evaluation.perform()
        if stored and evaluation.has_users_code and not replace:
            _require_same_figures(result.record, stored, out)
        if evaluation.world.is_main:
            write_record(out, result)
            write_report(out, result)
    evaluation.world.barrier()
    return result.record


def sweep(clean: Evaluation, out: Path | None) -> dict[str, Record]:
    """Evaluate under each corruption in a folder of its own, unless that has been done."""
    every, world = corruptions_named(ALL, None), clean.world
    evaluations = {CLEAN: clean} | {str(x): clean.under(x) for x in every}
    wanted = CLEAN, *map(str, clean.options.corruptions)
    if not out:
        return {name: print_summary(perform(evaluations[name], None)) for name in wanted}
    check_replaceable(out, MARKS)
    for name, evaluation in evaluations.items():
        check_free_for(out / name, evaluation.identity, evaluation.extras)

    def finished(name: str) -> Record | None:
        record = read_record(out / name) if (out / name / REPORT).exists() else None
        return record if record and not record.outdated and record.extras == clean.extras else None

    records = {}
    if clean.has_users_code and (stored := world.gather([finished(CLEAN)])[0]):
        _require_same_figures(clean.perform().record, stored, out)
    for name in wanted:
        stored = world.gather([finished(name) if world.is_main else None])[0]
        records[name] = stored or print_summary(perform(evaluations[name], out / name))
    if world.is_main:
        found = {x: finished(str(x)) for x in every}
        unfinished = {x.name for x, record in found.items() if not record}
        whole = {x: record for x, record in found.items() if record and x.name not in unfinished}
        write_severity(out, records[CLEAN], whole)
    return records


def _require_same_figures(record: Record, stored: Record, out: Path) -> None:
    """Refuse to replace the work of a method that only looks like this one.

    No hash can tell for sure that a user's code is the same as before. Its figures can.
    """
    for name in record.overall.keys() & stored.overall.keys():
        require(
            math.isclose(record.overall[name], stored.overall[name], rel_tol=1e-6, abs_tol=1e-9),
            f"{out} holds a different evaluation: another method of the name {record.name} scored "
            "otherwise. Choose another --out, or delete this one.",
        )


def print_summary(record: Record) -> Record:
    say(heading(record, with_size=True))
    say_remarks(record)
    return record


def say_remarks(record: Record) -> None:
    for note in record.notes:
        say(note)
    for warning in record.warnings:
        say(f"Warning from training: {warning['message']}")
