"""The training loop, for both tasks."""

import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from pixeldoubt.console import progress_bar, say
from pixeldoubt.data import open_copy
from pixeldoubt.data.loading import TrainingSet
from pixeldoubt.distributed import World
from pixeldoubt.errors import require
from pixeldoubt.evaluation.scoring import Scorer
from pixeldoubt.files import write_text
from pixeldoubt.runs import Model, Recipe, RunFolder
from pixeldoubt.runs.provenance import code_version, hardware
from pixeldoubt.runs.recipe_files import dump_recipe
from pixeldoubt.training.checkpoint import Progress, load_checkpoint, save_checkpoint
from pixeldoubt.training.log import append_log, rewind_log
from pixeldoubt.training.optimiser import Optimiser
from pixeldoubt.training.preparation import rehearse, start_from_data
from pixeldoubt.training.validation import validate


def train(
    recipe: Recipe, out: Path | str, world: World | None = None, stop_at: int | None = None
) -> None:
    """Train a recipe into a folder, or resume the run that is there.

    Args:
        stop_at: Save and return after this step, leaving the run to be resumed.
    """
    world, folder, steps = world or World(), RunFolder(Path(out)), recipe.train.steps
    require(stop_at is None or stop_at > 0, f"--stop-at must be positive, not {stop_at}.")
    require(
        recipe.train.batch_size >= world.size,
        f"A batch of {recipe.train.batch_size} cannot be shared by {world.size} ranks. "
        "Raise train.batch_size, or start fewer processes.",
    )
    folder.check_free_for(recipe)
    finished = folder.weights.exists()
    trainer = Trainer(recipe, folder, world)  # for a finished run too, to check its data
    if finished:
        say(f"{out} has finished its {steps} steps already.")
        return
    trainer.train_to(min(stop_at or steps, steps))
    if trainer.progress.step == steps:
        trainer.finish()
        say(f"Trained in {trainer.progress.seconds:.0f} s. Next: pixeldoubt eval {out}")
    else:
        say(f"Stopped after step {trainer.progress.step} of {steps}. Run it again to resume.")


class Trainer:
    """Making one reads and checks every input. Nothing is written before `train_to`."""

    def __init__(self, recipe: Recipe, folder: RunFolder, world: World) -> None:
        self._clock, self._code = time.perf_counter(), code_version()
        self.recipe, self.folder, self.world = recipe, folder, world
        copy = open_copy(recipe.data.name, recipe.data.root)
        self.split, held_out = copy.split("train"), copy.split(recipe.spec.validation_split)
        self.notes = list(dict.fromkeys(self.split.notes + held_out.notes + recipe.model.notes()))
        for note in copy.remarks + self.notes:
            say(note)
        for key in recipe.likelihood.unused():
            say(f"likelihood.{key} has no effect on {recipe.likelihood.name}.")

        resuming = folder.checkpoint.exists()
        self.model = Model(recipe, download=not (resuming or folder.weights.exists()))
        say(f"Reading {len(self.split.frames)} training frames of {recipe.spec.name}.")
        self.data = TrainingSet(self.split, recipe.data, recipe.augmentation, recipe.seed)
        folder.check_same_data(self.data.fingerprint.content)
        self.scorer = Scorer(held_out, recipe.spec.protocol(), world)
        self.scorer.check_files()
        start_from_data(self.model, self.data)
        rehearse(self.model.to(world.device), self.data, recipe.train.batch_size // world.size)

        self.optimiser = Optimiser(self.model, world)
        self.progress = Progress(self.data.fingerprint.content)
        if resuming:
            self.progress = load_checkpoint(folder.checkpoint, self.optimiser)
        self.cache = self.model.use_cache()
        self._features_before = self.progress.features_computed
        world.barrier()  # all have looked at the folder before the first rank writes to it

    def train_to(self, last: int) -> None:
        config, world, first = self.recipe.train, self.world, self.progress.step
        if first:
            say(f"Resuming after step {first}.")
        if world.is_main:
            write_text(self.folder.config, dump_recipe(self.recipe))
            rewind_log(self.folder.log, first)

        batches = self.data.batches(range(first, last), config.batch_size, world.rank, world.size)
        with progress_bar() as bar:
            task = bar.add_task("Training", total=config.steps, completed=first)
            for step, (images, targets) in enumerate(batches, start=first + 1):
                update = self.optimiser.update(step, images, targets)
                entry: dict[str, Any] = {"step": step, **asdict(update)}
                if step % config.validate_every == 0 or step == config.steps:
                    entry["validation"] = validate(self.model, self.scorer, step == config.steps)
                    say(f"Step {step} of {config.steps}: {self._summary(entry['validation'])}")
                self._advance(step)
                if world.is_main:
                    append_log(
                        self.folder.log, entry | {"seconds": round(self.progress.seconds, 2)}
                    )
                if step % config.checkpoint_every == 0 or step == last:
                    self._checkpoint()
                bar.update(task, completed=step, description=f"Training, loss {update.loss:7.4f}")

    def finish(self) -> None:
        training = {
            "dataset": self.recipe.spec.name,
            "copy": self.split.copy,
            "images": len(self.split.frames),
            "validation_images": len(self.scorer.split.frames),
            "fingerprint": self.data.fingerprint.targets,
            "complete": self.split.complete,
            "notes": self.notes,
            "precision": str(self.optimiser.dtype).removeprefix("torch."),
            "code": self._code,
            "hardware": hardware(self.world),
            "cost": {
                "seconds": round(self.progress.seconds, 1),
                "features_computed": self.cache and self.progress.features_computed,
            },
        }
        if self.world.is_main:
            self.folder.save_model(self.model, self.progress.content_hash, training)
        self.world.barrier()

    def _advance(self, step: int) -> None:
        previous, self._clock = self._clock, time.perf_counter()
        seconds = self.progress.seconds + self._clock - previous
        self.progress = replace(self.progress, step=step, seconds=seconds)

    def _checkpoint(self) -> None:
        if self.cache:
            computed = self._features_before + sum(self.world.gather([self.cache.computed]))
            self.progress = replace(self.progress, features_computed=computed)
        if self.world.is_main:
            save_checkpoint(self.folder.checkpoint, self.optimiser, self.progress)

    def _summary(self, values: dict[str, float | None]) -> str:
        shown = ((name, values[name]) for name in self.scorer.metrics.headline)
        return "validation " + ", ".join(f"{k} {v:.4f}" for k, v in shown if v is not None)
