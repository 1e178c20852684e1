"""Running a study's cells. Each cell does only what is missing."""

import shutil
import traceback
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from typing_extensions import override

from pixeldoubt.common.console import say
from pixeldoubt.common.files import atomic_write, write_text
from pixeldoubt.common.secrets import without_secrets
from pixeldoubt.distributed import World
from pixeldoubt.errors import DivergedError, UserError, explain, look_up, require
from pixeldoubt.evaluation import Evaluation, Record, calibrate
from pixeldoubt.evaluation.per_image import PER_IMAGE
from pixeldoubt.evaluation.progress import Progress
from pixeldoubt.evaluation.records import RECORD, folder_of, folders_with, read_record
from pixeldoubt.options import OutsideOptions, ScoringOptions, names_of
from pixeldoubt.reporting import draw_maps
from pixeldoubt.runs import Run, RunFolder, load_run, make_ensemble
from pixeldoubt.studies import Cell, OutsideCell, RunCell, Study
from pixeldoubt.studies.divergence import DIVERGED, write_divergence
from pixeldoubt.studies.staleness import Staleness, has_other_code
from pixeldoubt.training import train
from pixeldoubt.workflows.evaluating import perform, print_summary


@dataclass(frozen=True)
class Job(ABC):
    """One cell of a study, and the folders that its files go to."""

    cell: Cell
    out: Path
    """The folder for runs, reports and failures."""
    results: Path
    """The folder for records."""
    staleness: Staleness
    examples: int

    def state(self) -> str:
        """Return a line that says what is left to do, for `--dry-run`."""
        try:
            missing = self._missing_records()
            if not missing:
                return f"done{self._outdated_remark()}"
            work = f"{self._describe_training()}{len(missing)} evaluation(s)"
        except UserError as error:
            return f"blocked: {error}"
        if self._failure_file.exists():
            return f"failed before; to do: {work}"
        return f"to do: {work}"

    def attempt(self, world: World) -> str | None:
        """Do what is missing. Return the reason if that fails, and None if it succeeds."""
        try:
            self._complete(world)
        except Exception as error:
            explained = explain(error)
            reason = explained.message if explained else repr(error)
            write_text(self._failure_file, f"{reason}\n" if explained else traceback.format_exc())
            if isinstance(error, DivergedError) and world.is_main:
                self._record_divergence(reason)
            if world.size > 1:  # The other ranks may be waiting for this one, and cannot go on.
                raise
            say(f"The cell failed. {reason}")
            return reason
        self._failure_file.unlink(missing_ok=True)
        return None

    @abstractmethod
    def _prepare_method(self, world: World) -> Run | str:
        """Return the cell's method, after any training that it needs."""

    @abstractmethod
    def _evaluation(self, method: Run | str, options: ScoringOptions, world: World) -> Evaluation:
        """Return the cell's evaluation under these options, without a corruption."""

    def _describe_training(self) -> str:
        return ""

    def _record_divergence(self, reason: str) -> None:  # noqa: B027
        """Leave a file that tells the leaderboard of a training that diverged."""

    def _can_score_again(self, record: Record) -> bool:
        """Whether the very method of a record is still at hand."""
        return True

    @property
    def _failure_file(self) -> Path:
        return self.out / "failures" / f"{self.cell.name}.txt"

    @property
    def _evaluations_folder(self) -> Path:
        return self.out / self.cell.name / "eval"

    @property
    def _record_folders(self) -> dict[str, Path]:
        return {name: folder_of(self.results, name) for name in self.cell.scorings}

    def _complete(self, world: World) -> None:
        missing = self._missing_records()
        world.barrier()  # so that no rank looks after rank 0 has begun to write
        if not missing:
            say(f"It is done already{self._outdated_remark()}.")
            return
        method = self._prepare_method(world)
        clean_evaluations: dict[ScoringOptions, Evaluation] = {}
        for name in missing:
            planned = self.cell.scorings[name]
            options = planned.options
            if options not in clean_evaluations:
                clean_evaluations[options] = self._evaluation(method, options, world)
            evaluation = clean_evaluations[options]
            if planned.corruption:  # The study's other runs will meet the same corrupted images.
                evaluation = evaluation.under(planned.corruption, keep_features=True)

            folder = self._evaluations_folder / evaluation.name
            record = perform(evaluation, folder, replace=self._holds_older_code(folder, options))
            print_summary(record)
            if world.is_main:
                _publish(folder, self._record_folders[name])
        if world.is_main:
            Progress(self._evaluations_folder).clear()

    def _holds_older_code(self, folder: Path, options: ScoringOptions) -> bool:
        """Whether a folder holds this cell's record, as an earlier state of its code made it."""
        if not (folder / RECORD).exists():
            return False
        record = read_record(folder)
        is_of_this_cell = not any(self.staleness.changes(record, self.cell, options))
        return is_of_this_cell and has_other_code(record, self.cell, options)

    def _missing_records(self) -> list[str]:
        """Return the names of the records to make. A stored record of another cell is refused."""
        missing = []
        for name, folder in self._record_folders.items():
            if not (folder / RECORD).exists():
                missing.append(name)
                continue
            record = read_record(folder)
            options = self.cell.scorings[name].options
            changes = list(self.staleness.changes(record, self.cell, options))
            require(
                not changes,
                f"{folder} holds a record that differs from this cell ({', '.join(changes)}). "
                "Choose another --out or --results, or delete it and its run.",
            )
            if self._needs_scoring_again(record, options):
                missing.append(name)
        return missing

    def _needs_scoring_again(self, record: Record, options: ScoringOptions) -> bool:
        """Whether a record lacks what is asked for, or is behind and can be brought up to date."""
        asked = without_secrets({*(options.scores or ()), *(options.metrics or ())})
        if asked - record.extras:
            return True
        wants_novelty = isinstance(self.cell, RunCell) and bool(self.cell.recipe.eval.novelty)
        is_behind = (
            bool(record.outdated)
            or (wants_novelty and "novelty" not in record.method)
            or has_other_code(record, self.cell, options)
        )
        return is_behind and self._can_score_again(record)

    def _outdated_remark(self) -> str:
        """Return the end of a sentence that names any metrics of an earlier definition."""
        outdated = []
        for folder in self._record_folders.values():
            outdated += read_record(folder).outdated
        if not outdated:
            return ""
        return (
            f", but with {', '.join(dict.fromkeys(outdated))} by an earlier definition, and "
            "without the run to score again. To train it again, delete its records"
        )


def _publish(evaluation_folder: Path, record_folder: Path) -> None:
    """Copy an evaluation's record into the study's results."""
    for name in PER_IMAGE, RECORD:  # The record comes last, because it marks the work as done.
        with atomic_write(record_folder / name) as temporary:
            shutil.copyfile(evaluation_folder / name, temporary)
    (record_folder / DIVERGED).unlink(missing_ok=True)


class _RunJob(Job):
    """A cell that trains a run, or joins the runs of other cells into an ensemble."""

    cell: RunCell

    @property
    def _trainings(self) -> list[tuple[RunCell, RunFolder]]:
        cells = self.cell.members or [self.cell]
        return [(cell, RunFolder(self.out / cell.name)) for cell in cells]

    @override
    def _describe_training(self) -> str:
        for cell, folder in self._trainings:
            folder.check_free_for(cell.recipe)
        unfinished = [folder for _, folder in self._trainings if not folder.weights.exists()]
        if self.cell.members:
            return f"join {len(self.cell.members)} runs ({len(unfinished)} untrained), then "
        if not unfinished:
            return ""
        verb = "resume" if unfinished[0].checkpoints() else "train"
        return f"{verb} ({self.cell.recipe.train.steps} steps), then "

    @override
    def _prepare_method(self, world: World) -> Run:
        recipe = self.cell.recipe
        path = self.out / self.cell.name
        for cell, folder in self._trainings:
            train(cell.recipe, folder.path, world, draw_maps=draw_maps)
        if self.cell.members and world.is_main:
            make_ensemble([folder.path for _, folder in self._trainings], path, name=recipe.name)
        world.barrier()
        run = load_run(path, world.device)
        # These may have changed in the study since the run was trained.
        run.recipe.name = recipe.name
        run.recipe.data.root = recipe.data.root
        run.recipe.eval = recipe.eval
        return run

    @override
    def _evaluation(self, method: Run | str, options: ScoringOptions, world: World) -> Evaluation:
        assert isinstance(method, Run)
        if options.variant.needs_calibration and not options.align:
            calibrate(method, options.samples, options.mirror, world=world, sampler=options.sampler)
        return Evaluation(
            method,
            world=world,
            out=self._evaluations_folder,
            examples=self.examples,
            **vars(options),
        )

    @override
    def _record_divergence(self, reason: str) -> None:
        if self.cell.members:  # The member's own cell records it.
            return
        for folder in self._record_folders.values():
            if not (folder / RECORD).exists():
                write_divergence(folder, self.cell.recipe, reason)

    @override
    def _can_score_again(self, record: Record) -> bool:
        # A study keeps each record beside its run too. A later training would have no such copy.
        copies = folders_with(RECORD, self._evaluations_folder)
        is_trained = all(folder.weights.exists() for _, folder in self._trainings)
        return is_trained and any(read_record(copy).run == record.run for copy in copies)


class _OutsideJob(Job):
    """A cell that scores a method which is not trained here."""

    cell: OutsideCell

    @override
    def _prepare_method(self, world: World) -> str:
        return self.cell.entry.method

    @override
    def _evaluation(self, method: Run | str, options: ScoringOptions, world: World) -> Evaluation:
        data = self.cell.data
        declared = {name: getattr(self.cell.entry, name) for name in names_of(OutsideOptions)}
        flags = vars(options) | declared
        flags.update(seed=self.cell.seed, held_out=data.held_out, fold=data.fold)
        if options.dataset:
            flags.update(trained_on=data.name, trained_on_root=data.root)
        else:
            flags.update(dataset=data.name, root=options.root or data.root, in_distribution=None)
        return Evaluation(
            method,
            world=world,
            inputs_hash=self.cell.inputs,
            out=self._evaluations_folder,
            examples=self.examples,
            **flags,
        )


def jobs_of(
    study: Study, out: Path, results: Path, examples: int, part: str | None, cell: int | None
) -> dict[int, Job]:
    """Return all of a study's jobs, those of one part, or one job, by their numbers."""
    cells = dict(enumerate(study.cells))
    if part is not None:
        parts = {named.name: named for named in study.parts if named.name}
        require(bool(parts), f"The study {study.name} has no parts. Leave out --part.")
        names = {member.name for member in look_up("part", part, parts).cells}
        cells = {number: member for number, member in cells.items() if member.name in names}
    if cell is not None:
        require(cell in cells, f"--cell must be from {min(cells)} to {max(cells)}, not {cell}.")
        cells = {cell: cells[cell]}

    staleness = Staleness()
    jobs: dict[int, Job] = {}
    for number, chosen in cells.items():
        kind = _RunJob if isinstance(chosen, RunCell) else _OutsideJob
        jobs[number] = kind(chosen, out, results, staleness, examples)
    return jobs


def run_jobs(jobs: dict[int, Job], count: int, world: World) -> list[str]:
    """Run some jobs of a study that has `count` cells, and return a line for each that failed."""
    failures = []
    for number, job in jobs.items():
        say(f"Cell {number} of 0 to {count - 1}: {job.cell.name}")
        reason = job.attempt(world)
        if reason:
            failures.append(f"{number} {job.cell.name}: {reason}")
    return failures
