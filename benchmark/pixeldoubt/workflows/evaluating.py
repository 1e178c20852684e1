"""An evaluation with its record and report, or a sweep of them over a corruption's severities."""

import math
from pathlib import Path
from typing import Any, cast

from pixeldoubt.common.console import say
from pixeldoubt.common.files import check_writable
from pixeldoubt.common.generated import check_replaceable
from pixeldoubt.common.locking import locked_by
from pixeldoubt.distributed import Device, joined
from pixeldoubt.errors import UserError
from pixeldoubt.evaluation import Evaluation, Record
from pixeldoubt.evaluation.progress import Progress
from pixeldoubt.evaluation.records import RECORD, REPORT, check_free_for, read_record, write_record
from pixeldoubt.opening import device_of
from pixeldoubt.options.corruptions import ALL, Corruption, corruptions_named
from pixeldoubt.reporting import write_report
from pixeldoubt.reporting.record_text import heading
from pixeldoubt.reporting.severity import CLEAN, MARKS, write_severity


def evaluate(
    method: Any,
    dataset: str | Path | None = None,
    *,
    out: str | Path | None = None,
    device: Device = "auto",
    **flags: Any,
) -> Any:
    """Evaluate a method on a data set, as `pixeldoubt eval` and `pixeldoubt score` do.

    Under torchrun, every rank must call this.

    Args:
        method: The result of `wrap`, a run, or an object with `predict(image)`. Text may name a
            run's folder, a folder of predictions, `hf:ID`, `module:function` or `module:Class`.
        dataset: A data set's name or YAML file. The default is the method's training data set.
        out: A folder for the record and the report. An interrupted call resumes from there.
            Without a folder, nothing is written.
        device: Where to compute. A method that is already on a device stays there.
        flags: The flags of `eval` as keywords, such as `limit=3` or `fit_on="camvid"`. `root`
            stands for `--data.root`.

    Returns:
        The `Record`. For a corruption without a severity, a dict of records, with the keys `clean`,
        `fog1` and so on.
    """
    folder = None if out is None else Path(out)
    if folder:
        check_writable(folder)
    own_device = device_of(method)
    if own_device is not None:
        device = cast(Device, own_device.type)
    with joined(device) as world:
        evaluation = Evaluation(method, dataset=dataset, world=world, out=folder, **flags)
        if len(evaluation.options.corruptions) > 1:
            return sweep(evaluation, folder)
        return _perform_and_print(evaluation, folder)


def perform(
    evaluation: Evaluation, out: Path | None, replace: bool = False, progress_in: Path | None = None
) -> Record:
    """Evaluate the method, and write its record and report.

    Every rank must call this; rank 0 writes.

    Args:
        replace: Write over the record in `out`, even if that is of another evaluation.
        progress_in: A folder that keeps the finished images for the caller. By default they are
            saved in `out`, and deleted once the report is written.
    """
    if not out:
        return evaluation.perform().record
    check_writable(out)
    with locked_by(evaluation.world, out):
        if not replace:
            check_free_for(out, evaluation.identity, evaluation.extras)
        stored = read_record(out) if (out / RECORD).exists() else None
        result = evaluation.perform(progress_in or out)
        if stored and evaluation.has_users_code and not replace:
            _require_same_figures(result.record, stored, out)
        if evaluation.world.is_main:
            write_record(out, result)
            write_report(out, result)
            Progress(out).clear()
    evaluation.world.barrier()
    return result.record


def sweep(clean: Evaluation, out: Path | None) -> dict[str, Record]:
    """Evaluate the clean images and then each corruption, and plot the scores against severity.

    Each evaluation has a folder of its own below `out`, and is skipped if that holds it already.
    The clean images' progress stays in `out` to the end. A sweep that goes on then need not score
    them again to show that a user's code is the same.
    Every rank must call this.
    """
    world = clean.world
    all_corruptions = corruptions_named(ALL, None)
    evaluations = {CLEAN: clean}
    for corruption in all_corruptions:
        evaluations[str(corruption)] = clean.under(corruption)
    wanted = [CLEAN, *map(str, clean.options.corruptions)]
    if not out:
        return {name: _perform_and_print(evaluations[name], None) for name in wanted}

    check_replaceable(out, MARKS)
    for name, evaluation in evaluations.items():
        check_free_for(out / name, evaluation.identity, evaluation.extras)
    if clean.has_users_code:
        stored_clean = _finished_on_main(out / CLEAN, clean)
        if stored_clean is not None:
            _require_same_figures(clean.perform(out).record, stored_clean, out)

    records = {}
    for name in wanted:
        record = _finished_on_main(out / name, clean)
        if record is None:
            progress_in = out if name == CLEAN else None
            record = perform(evaluations[name], out / name, progress_in=progress_in)
            print_summary(record)
        records[name] = record
    if world.is_main:
        write_severity(out, records[CLEAN], _whole_series(out, clean, all_corruptions))
        Progress(out).clear()
    return records


def _finished(folder: Path, evaluation: Evaluation) -> Record | None:
    """Return a folder's record, if it is whole and has just the metrics that are asked for now."""
    if not (folder / REPORT).exists():
        return None
    record = read_record(folder)
    if record.outdated or record.extras != evaluation.extras:
        return None
    return record


def _finished_on_main(folder: Path, evaluation: Evaluation) -> Record | None:
    """Return what rank 0 finds `_finished`, so that all ranks skip the same work."""
    world = evaluation.world
    return world.gather([_finished(folder, evaluation) if world.is_main else None])[0]


def _whole_series(
    out: Path, clean: Evaluation, corruptions: list[Corruption]
) -> dict[Corruption, Record]:
    """Return the records of the corruptions that have been scored at every severity."""
    records = {}
    unfinished = set()
    for corruption in corruptions:
        record = _finished(out / str(corruption), clean)
        if record is None:
            unfinished.add(corruption.name)
        else:
            records[corruption] = record
    return {key: record for key, record in records.items() if key.name not in unfinished}


def _perform_and_print(evaluation: Evaluation, out: Path | None) -> Record:
    record = perform(evaluation, out)
    print_summary(record)
    return record


def _require_same_figures(record: Record, stored: Record, out: Path) -> None:
    """Refuse to replace the work of a method that only looks like this one.

    No hash can tell for sure that a user's code is the same as before. Its figures can.
    """
    for name in record.overall.keys() & stored.overall.keys():
        if not math.isclose(record.overall[name], stored.overall[name], rel_tol=1e-6, abs_tol=1e-9):
            Progress(out).clear()  # The saved images belong to the refused method.
            raise UserError(
                f"{out} holds a different evaluation: another method of the name {record.name} "
                "scored otherwise. Choose another --out, or delete this one."
            )


def print_summary(record: Record) -> None:
    """Say what was scored, with the record's notes and warnings."""
    say(heading(record, with_size=True))
    say_remarks(record)


def say_remarks(record: Record) -> None:
    """Say a record's notes, and the warnings from its run's training."""
    for note in record.notes:
        say(note)
    for warning in record.warnings:
        say(f"Warning from training: {warning['message']}")
