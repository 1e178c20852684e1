"""Running a study's cells, each of which does only what is missing."""

import shutil
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pixeldoubt.common.console import say
from pixeldoubt.common.files import atomic_write, write_text
from pixeldoubt.common.secrets import without_secrets
from pixeldoubt.distributed import World
from pixeldoubt.errors import DivergedError, UserError, explain, look_up, require
from pixeldoubt.evaluation import Evaluation, Record, calibrate
from pixeldoubt.evaluation.per_image import PER_IMAGE
from pixeldoubt.evaluation.records import RECORD, folder_of, folders_with, read_record
from pixeldoubt.options import OutsideOptions, ScoringOptions, names_of
from pixeldoubt.reporting import draw_maps
from pixeldoubt.runs import RunFolder, load_run, make_ensemble
from pixeldoubt.studies import Cell, OutsideCell, RunCell, Study
from pixeldoubt.studies.divergence import DIVERGED, write_divergence
from pixeldoubt.studies.staleness import Staleness, has_other_code
from pixeldoubt.training import train
from pixeldoubt.workflows.evaluating import perform, print_summary


@dataclass(frozen=True)
class Job(ABC):
    """A cell, and where its files go."""

    cell: Cell
    out: Path
    results: Path
    staleness: Staleness
    examples: int

    def state(self) -> str:
        try:
            if not (missing := self._missing()):
                return f"done{self._outdated()}"
            work = f"{self._preparation()}{len(missing)} evaluation(s)"
        except UserError as error:
            return f"blocked: {error}"
        return f"failed before; to do: {work}" if self._failure.exists() else f"to do: {work}"

    def attempt(self, world: World) -> str | None:
        """Do what is missing, and say why if that fails."""
        try:
            self._complete(world)
        except Exception as error:
            ending = explain(error)
            reason = ending.message if ending else repr(error)
            write_text(self._failure, f"{reason}\n" if ending else traceback.format_exc())
            if isinstance(error, DivergedError) and world.is_main:
                self._note_divergence(reason)
            if world.size > 1:  # the other ranks may be waiting for this one, and cannot go on
                raise
            say(f"The cell failed. {reason}")
            return reason
        self._failure.unlink(missing_ok=True)
        return None

    @abstractmethod
    def _evaluator(self, world: World) -> Callable[[ScoringOptions], Evaluation]:
        """With the method made ready."""

    def _preparation(self) -> str:
        return ""

    def _note_divergence(self, reason: str) -> None:  # noqa: B027
        pass

    def _can_repeat(self, record: Record) -> bool:
        return True

    @property
    def _failure(self) -> Path:
        return self.out / "failures" / f"{self.cell.name}.txt"

    @property
    def _records(self) -> dict[str, Path]:
        return {name: folder_of(self.results, name) for name in self.cell.scorings}

    def _complete(self, world: World) -> None:
        missing = self._missing()
        world.barrier()  # so that no rank looks after the first has begun to write
        if not missing:
            say(f"It is done already{self._outdated()}.")
            return
        clean = cache(self._evaluator(world))
        for name in missing:
            options, corruption, _ = self.cell.scorings[name]
            evaluation = clean(options)
            if corruption:  # the study's other runs will meet the same damaged images
                evaluation = evaluation.under(corruption, keep_features=True)
            folder = self.out / self.cell.name / "eval" / evaluation.name
            print_summary(
                perform(evaluation, folder, replace=self._holds_older_code(folder, options))
            )
            if world.is_main:
                for file in PER_IMAGE, RECORD:  # the record last, as it marks the work as done
                    with atomic_write(self._records[name] / file) as temporary:
                        shutil.copyfile(folder / file, temporary)
                (self._records[name] / DIVERGED).unlink(missing_ok=True)

    def _holds_older_code(self, folder: Path, options: ScoringOptions) -> bool:
        """Whether a folder holds this cell's record, as an earlier state of its code made it."""
        if not (folder / RECORD).exists():
            return False
        record = read_record(folder)
        is_of_this_cell = not any(self.staleness.changes(record, self.cell, options))
        return is_of_this_cell and has_other_code(record, self.cell, options)

    def _missing(self) -> list[str]:
        """The records that are not there yet. One that is there must be of this very cell.

        A record is scored again, if it can be, when it lacks a metric, has one by an earlier
        definition, or was made by code that the user has changed since.
        """
        missing = []
        for name, (options, *_) in self.cell.scorings.items():
            if not ((folder := self._records[name]) / RECORD).exists():
                missing.append(name)
                continue
            record = read_record(folder)
            changes = list(self.staleness.changes(record, self.cell, options))
            require(
                not changes,
                f"{folder} holds a record that differs from this cell ({', '.join(changes)}). "
                "Choose another --out or --results, or delete it and its run.",
            )
            asked = without_secrets({*(options.scores or ()), *(options.metrics or ())})
            lacks = asked - record.extras
            wants_novelty = isinstance(self.cell, RunCell) and self.cell.recipe.eval.novelty
            is_behind = record.outdated or (wants_novelty and "novelty" not in record.method)
            is_behind = is_behind or has_other_code(record, self.cell, options)
            if lacks or (is_behind and self._can_repeat(record)):
                missing.append(name)
        return missing

    def _outdated(self) -> str:
        names = dict.fromkeys(
            x for path in self._records.values() for x in read_record(path).outdated
        )
        if not names:
            return ""
        return (
            f", but with {', '.join(names)} by an earlier definition, and without the run to score "
            "again. To train it again, delete its records"
        )


class _RunJob(Job):
    cell: RunCell

    @property
    def _trained(self) -> list[tuple[RunCell, RunFolder]]:
        return [(x, RunFolder(self.out / x.name)) for x in self.cell.members or [self.cell]]

    def _preparation(self) -> str:
        for cell, folder in self._trained:
            folder.check_free_for(cell.recipe)
        unfinished = [folder for _, folder in self._trained if not folder.weights.exists()]
        if self.cell.members:
            return f"join {len(self.cell.members)} runs ({len(unfinished)} untrained), then "
        verb = "resume" if unfinished and unfinished[0].checkpoints() else "train"
        return f"{verb} ({self.cell.recipe.train.steps} steps), then " * bool(unfinished)

    def _evaluator(self, world: World) -> Callable[[ScoringOptions], Evaluation]:
        recipe, path = self.cell.recipe, self.out / self.cell.name
        for cell, folder in self._trained:
            train(cell.recipe, folder.path, world, draw_maps=draw_maps)
        if self.cell.members and world.is_main:
            make_ensemble([folder.path for _, folder in self._trained], path, name=recipe.name)
        world.barrier()
        run = load_run(path, world.device)
        run.recipe.name, run.recipe.data.root = recipe.name, recipe.data.root
        run.recipe.eval = recipe.eval

        def evaluation(options: ScoringOptions) -> Evaluation:
            if options.variant.needs_calibration and not options.align:
                calibrate(
                    run, options.samples, options.mirror, world=world, sampler=options.sampler
                )
            return Evaluation(run, world=world, examples=self.examples, **vars(options))

        return evaluation

    def _note_divergence(self, reason: str) -> None:
        for folder in () if self.cell.members else self._records.values():
            if not (folder / RECORD).exists():
                write_divergence(folder, self.cell.recipe, reason)

    def _can_repeat(self, record: Record) -> bool:
        """A study keeps each record beside its run too, which another training would not have."""
        copies = folders_with(RECORD, self.out / self.cell.name / "eval")
        is_trained = all(folder.weights.exists() for _, folder in self._trained)
        return is_trained and record.run in (read_record(folder).run for folder in copies)


class _OutsideJob(Job):
    cell: OutsideCell

    def _evaluator(self, world: World) -> Callable[[ScoringOptions], Evaluation]:
        entry, data = self.cell.entry, self.cell.data

        def evaluation(options: ScoringOptions) -> Evaluation:
            flags = vars(options) | {
                name: getattr(entry, name) for name in names_of(OutsideOptions)
            }
            flags |= {"seed": self.cell.seed, "held_out": data.held_out, "fold": data.fold}
            flags |= {"examples": self.examples}
            if options.dataset:
                flags |= {"trained_on": data.name, "trained_on_root": data.root}
            else:
                flags |= {
                    "dataset": data.name,
                    "root": options.root or data.root,
                    "in_distribution": None,
                }
            return Evaluation(entry.method, world=world, inputs_hash=self.cell.inputs, **flags)

        return evaluation


def jobs_of(
    study: Study, out: Path, results: Path, examples: int, part: str | None, cell: int | None
) -> dict[int, Job]:
    """By their numbers in the whole study: all of them, those of one part, or one."""
    cells, staleness = dict(enumerate(study.cells)), Staleness()
    if part is not None:
        parts = {each.name: {x.name for x in each.cells} for each in study.parts if each.name}
        require(bool(parts), f"The study {study.name} has no parts. Leave out --part.")
        chosen = look_up("part", part, parts)
        cells = {index: each for index, each in cells.items() if each.name in chosen}
    if cell is not None:
        require(cell in cells, f"--cell must be from {min(cells)} to {max(cells)}, not {cell}.")
        cells = {cell: cells[cell]}
    return {
        index: (_RunJob if isinstance(x, RunCell) else _OutsideJob)(
            x, out, results, staleness, examples
        )
        for index, x in cells.items()
    }


def run_jobs(jobs: dict[int, Job], count: int, world: World) -> list[str]:
    """Of a study of `count` cells. Gives a line for each that failed."""
    failures = []
    for index, job in jobs.items():
        say(f"Cell {index} of 0 to {count - 1}: {job.cell.name}")
        if reason := job.attempt(world):
            failures.append(f"{index} {job.cell.name}: {reason}")
    return failures
