"""pixeldoubt study"""

import shutil
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pixeldoubt.cli.eval import evaluate
from pixeldoubt.cli.leaderboard import write_leaderboard
from pixeldoubt.cli.parser import Parser
from pixeldoubt.console import say
from pixeldoubt.distributed import World, joined
from pixeldoubt.errors import (
    DivergedError,
    UnfinishedError,
    UserError,
    command_line,
    explain,
    look_up,
    require,
)
from pixeldoubt.evaluation import Evaluation, calibrate
from pixeldoubt.evaluation.assessment import check_examples
from pixeldoubt.evaluation.divergence import DIVERGED, write_divergence
from pixeldoubt.evaluation.per_image import PER_IMAGE
from pixeldoubt.evaluation.records import (
    RECORD,
    RECORDS,
    folder_of,
    folders_with,
    outdated_metrics,
    reading,
)
from pixeldoubt.evaluation.studies import Cell, Target, load_study, shipped_studies
from pixeldoubt.evaluation.studies.staleness import Staleness
from pixeldoubt.files import check_writable, replacing, write_text
from pixeldoubt.reporting import draw_maps
from pixeldoubt.reporting.findings import check_metrics
from pixeldoubt.runs import Run, RunFolder, Variant, load_run, make_ensemble
from pixeldoubt.training import train


def main(arguments: Sequence[str]) -> None:
    parser = Parser("study")
    shipped = ", ".join(shipped_studies())
    parser.add_argument("study", metavar="STUDY", help=f"a YAML file, or one of {shipped}")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="for the runs (default: runs/STUDY)"
    )
    parser.add_argument(
        "--results", type=Path, metavar="DIR", help="for records and leaderboard (default: --out)"
    )
    parser.add_root("of the training data, for every cell")
    parser.add_argument(
        "--dry-run", action="store_true", help="only list the cells and their state"
    )
    parser.add_argument("--part", metavar="NAME", help="run only this one of the study's parts")
    parser.add_argument("--cell", type=int, metavar="N", help="run this one alone, counting from 0")
    parser.add_examples()
    parser.add_device()
    flags = parser.parse(arguments)

    check_examples(flags.examples)
    study = load_study(flags.study, flags.root)
    check_metrics(study)
    cells, out = study.cells, flags.out or Path("runs", study.name)
    results, staleness = flags.results or out, Staleness()
    jobs = dict(enumerate(_Job(cell, out, results, staleness, flags.examples) for cell in cells))
    if flags.part is not None:
        parts = {part.name: {x.name for x in part.cells} for part in study.parts if part.name}
        require(bool(parts), f"{flags.study} has no parts. Leave out --part.")
        chosen = look_up("part", flags.part, parts)
        jobs = {index: job for index, job in jobs.items() if job.cell.name in chosen}
    if flags.cell is not None:
        require(
            flags.cell in jobs, f"--cell must be from {min(jobs)} to {max(jobs)}, not {flags.cell}."
        )
        jobs = {flags.cell: jobs[flags.cell]}
    require(
        not flags.root or len({job.cell.recipe.spec.name for job in jobs.values()}) == 1,
        "--data.root is the folder of one data set, and these cells train on several. Add --part, "
        "or put each in a folder of its name under $PIXELDOUBT_DATA.",
    )
    if flags.dry_run:
        for index, job in jobs.items():
            print(f"{index:3}  {job.cell.name}  {job.state()}")
        return

    check_writable(out)
    check_writable(results, "--results")
    with joined(flags.device) as world:
        failures = []
        for index, job in jobs.items():
            say(f"Cell {index} of 0 to {len(cells) - 1}: {job.cell.name}")
            if reason := job.attempt(world):
                failures.append(f"\n  {index} {job.cell.name}: {reason}")
        if world.is_main and flags.cell is None and folders_with(RECORD, results / RECORDS):
            write_leaderboard(results, results)
            if study.claim:
                say(f"Next: {command_line('findings', results, '--study', flags.study)}")
    if failures:
        raise UnfinishedError(
            f"{len(failures)} of {len(jobs)} cell(s) failed, as {out / 'failures'} records. The "
            "same command tries them again; to change the settings of one, first delete its folder "
            f"in {out}.{''.join(failures)}"
        )


@dataclass(frozen=True)
class _Job:
    """A cell, and where its files go."""

    cell: Cell
    out: Path
    results: Path
    staleness: Staleness
    examples: int

    def _folder(self, cell: Cell) -> RunFolder:
        return RunFolder(self.out / cell.name)

    @property
    def _trained_cells(self) -> Sequence[Cell]:
        return self.cell.members or [self.cell]

    @property
    def _failure(self) -> Path:
        return self.out / "failures" / f"{self.cell.name}.txt"

    @property
    def _records(self) -> dict[str, Path]:
        return {name: folder_of(self.results, name) for name in self.cell.scorings}

    def state(self) -> str:
        try:
            if not (missing := self._missing()):
                return f"done{self._outdated()}"
            for cell in self._trained_cells:
                self._folder(cell).check_free_for(cell.recipe)
        except UserError as error:
            return f"blocked: {error}"
        work = f"{len(missing)} evaluation(s)"
        unfinished = [x for x in map(self._folder, self._trained_cells) if not x.weights.exists()]
        if self.cell.members:
            work = f"join {len(self.cell.members)} runs ({len(unfinished)} untrained), then {work}"
        elif unfinished:
            verb = "resume" if unfinished[0].checkpoints() else "train"
            work = f"{verb} ({self.cell.recipe.train.steps} steps), then {work}"
        return f"failed before; to do: {work}" if self._failure.exists() else f"to do: {work}"

    def attempt(self, world: World) -> str | None:
        """Do what is missing, and say why if that fails."""
        try:
            self._complete(world)
        except Exception as error:
            ending = explain(error)
            reason = ending.message if ending else repr(error)
            write_text(self._failure, f"{reason}\n" if ending else traceback.format_exc())
            if isinstance(error, DivergedError) and world.is_main and not self.cell.members:
                for folder in self._records.values():
                    if not (folder / RECORD).exists():
                        write_divergence(folder, self.cell.recipe, reason)
            if world.size > 1:  # the other ranks may be waiting for this one, and cannot go on
                raise
            say(f"The cell failed. {reason}")
            return reason
        self._failure.unlink(missing_ok=True)
        return None

    def _complete(self, world: World) -> None:
        missing = self._missing()
        world.barrier()  # so that no rank looks after the first has begun to write
        if not missing:
            say(f"It is done already{self._outdated()}.")
            return
        run = self._run(world)

        @cache
        def clean(target: Target, variant: Variant) -> Evaluation:
            if variant.needs_calibration:
                calibrate(run, target.samples, variant.mirror, world=world)
            return Evaluation(run, *target, world, self.examples, variant=variant)

        for name in missing:
            target, variant, corruption, _ = self.cell.scorings[name]
            evaluation = clean(target, variant)
            if corruption:  # the study's other runs will meet the same damaged images
                evaluation = evaluation.under(corruption, keep_features=True)
            if evaluate(evaluation, evaluation.default_folder, table=False):
                for file in PER_IMAGE, RECORD:  # the record last, as it marks the work as done
                    with replacing(self._records[name] / file) as temporary:
                        shutil.copyfile(evaluation.default_folder / file, temporary)
                (self._records[name] / DIVERGED).unlink(missing_ok=True)

    def _run(self, world: World) -> Run:
        recipe, path = self.cell.recipe, self._folder(self.cell).path
        for cell in self._trained_cells:
            train(cell.recipe, self._folder(cell).path, world, draw_maps=draw_maps)
        if self.cell.members and world.is_main:
            make_ensemble([self._folder(x).path for x in self.cell.members], path, name=recipe.name)
        world.barrier()
        run = load_run(path, world.device)
        run.recipe.name, run.recipe.data.root = recipe.name, recipe.data.root
        return run

    def _missing(self) -> list[str]:
        """The records that are not there yet. One that is there must be of this very cell.

        One whose metrics have been redefined is scored again if its weights are still at hand.
        """
        missing = []
        for name, (target, *_) in self.cell.scorings.items():
            folder = self._records[name]
            if not (folder / RECORD).exists():
                missing.append(name)
                continue
            with reading(folder) as record:
                changes = list(self.staleness.changes(record, self.cell, target))
                if outdated_metrics(record) and self._has_weights_of(record):
                    missing.append(name)
            require(
                not changes,
                f"{folder} holds a record that differs from this cell ({', '.join(changes)}). "
                "Choose another --out or --results, or delete it and its run.",
            )
        return missing

    def _has_weights_of(self, record: dict[str, Any]) -> bool:
        """A study keeps each record beside its run too, which another training would not have."""
        copies = folders_with(RECORD, self._folder(self.cell).path / "eval")
        is_trained = all(self._folder(cell).weights.exists() for cell in self._trained_cells)
        return is_trained and record["run"] in map(_run_of, copies)

    def _outdated(self) -> str:
        names: dict[str, None] = {}
        for folder in self._records.values():
            with reading(folder) as record:
                names |= dict.fromkeys(outdated_metrics(record))
        if not names:
            return ""
        return (
            f", but with {', '.join(names)} by an earlier definition, and without the run to score "
            "again. To train it again, delete its records"
        )


def _run_of(folder: Path) -> str:
    with reading(folder) as record:
        return record["run"]
