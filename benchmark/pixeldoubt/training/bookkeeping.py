"""All that happens between the steps: the log, validation, checkpoints, and the run at the end."""

import time
from dataclasses import asdict
from typing import Any

from pixeldoubt.common.console import say
from pixeldoubt.common.files import write_text
from pixeldoubt.common.resampling import size_of
from pixeldoubt.common.targets import named_background_in
from pixeldoubt.errors import DivergedError, require
from pixeldoubt.likelihoods.segmentation import SegmentationLikelihood
from pixeldoubt.methods.tensor_files import save_tensors
from pixeldoubt.runs import RunFolder
from pixeldoubt.runs.provenance import hardware
from pixeldoubt.runs.recipe_files import dump_recipe
from pixeldoubt.training import health, tracking
from pixeldoubt.training.checkpoint import Checkpoint, Checkpoints, Progress
from pixeldoubt.training.inputs import Inputs
from pixeldoubt.training.lineage import Lineage
from pixeldoubt.training.log import Log
from pixeldoubt.training.optimiser import Optimiser, Update
from pixeldoubt.training.preparation import fill_cache
from pixeldoubt.training.validation import Validation, Validator


class Bookkeeping:
    """Takes up a run where it stands. The caller must hold its folder."""

    def __init__(self, inputs: Inputs, folder: RunFolder, optimiser: Optimiser) -> None:
        world, self.optimiser = optimiser.world, optimiser
        self.inputs, self.folder, self.world = inputs, folder, world
        self.model, self.config = inputs.model, inputs.recipe.train
        self.validator = Validator(self.model, inputs.scorer)
        self.checkpoints = Checkpoints(folder, self.optimiser)
        self.tracker: tracking.Tracker | None = None
        self.summary: dict[str, Any] | None = None
        """Set when the run has finished."""

        stored = self.checkpoints.restore()
        start = Progress(inputs.content_hash, inputs.started_from, knows_background_spellings=True)
        state = stored or Checkpoint(start)
        self.progress, self._best = state.progress, state.best
        if stored:
            inputs.check_same(self.progress.content_hash, self.progress.started_from)
        if self.config.dice_weight and not self.progress.knows_background_spellings:
            assert isinstance(self.model.likelihood, SegmentationLikelihood)
            background = named_background_in(inputs.recipe.spec.classes)
            self.model.likelihood.add_dice(self.config.dice_weight, background)
        if self.progress.lineage:
            inputs.lineage = Lineage(**self.progress.lineage)
        self.progress.lineage = asdict(inputs.lineage)
        require(
            len(set(world.gather([self.progress.step]))) == 1 and bool(stored or inputs.is_new),
            f"The ranks do not all see the same checkpoints in {folder.path}. "
            "Put it on a file system that every node shares.",
        )
        if world.is_main:
            write_text(folder.config, dump_recipe(inputs.recipe), durable=True)
        self.log = Log(folder.log if world.is_main else None, state.log)

        self._cache = self.model.use_cache(read_only=not world.is_first_on_node)
        if self._cache and world.greatest(not world.is_first_on_node):
            for stage in inputs.stages:
                steps, size = stage.within(self.progress.step, self.config.steps), stage.batch_size
                fill_cache(
                    self.model, inputs.data, range(steps.start * size, steps.stop * size), world
                )
        self._features_before = self.progress.features_computed
        self._seconds_before = self.progress.seconds

    def resume(self, last: int) -> int:
        """Before the steps up to `last`. Gives the one that has been taken already."""
        if first := self.progress.step:
            say(f"Resuming after step {first}.")
            self.conclude_step()
        if first < last:
            self._note_job()
        return first

    def open_step(self, step: int, update: Update, began: float, loaded: float) -> None:
        self.progress.step = step
        self.log.open({"step": step, **asdict(update), **self._times(began, loaded)})

    @property
    def is_due(self) -> bool:
        """Whether this step is validated."""
        step = self.progress.step
        return step % self.config.validate_every == 0 or step in self.config.cycle_ends

    def conclude_step(self) -> None:
        """All of a step that comes after its checkpoint, and so is done again on resuming."""
        log, stalled = self.log.entries, health.has_stalled(self.log.entries, self.config.steps)
        entry = log[-1]
        validation = self._validate() if self.is_due and not stalled else None
        if validation or entry["skipped"] == "not_finite":
            told = {kind for earlier in log for kind in earlier.get("warnings", ())}
            for finding in self._findings():
                if finding.kind not in told:
                    entry.setdefault("warnings", {})[finding.kind] = finding.message
                    say(f"Warning: {finding.message}")
        self.log.close()
        if self.tracker:
            self.tracker.send(entry, validation)
        _require_finite(
            not stalled,
            f"Training diverged: no step up to {entry['step']} has been finite for "
            f"{min(health.PATIENCE, len(log))} steps. Delete the run or choose another --out, and "
            "train with a lower train.learning_rate or a higher train.precision.",
        )
        if self.config.snapshots and entry["step"] in self.config.cycle_ends:
            self._save_snapshot()
        if entry["step"] in self.config.swag_steps and self.world.is_main:
            weights = {k: x for k, x in self.model.network.named_parameters() if x.requires_grad}
            save_tensors(self.folder.iterate(entry["step"]), weights, {})

    def _validate(self) -> Validation:
        step, metrics = self.progress.step, self.inputs.scorer.metrics
        found = self.validator.validate(tracking.EXAMPLES * self.inputs.recipe.wandb.enabled)
        self.log.entries[-1] |= {"validation": found.metrics, "health": found.health}
        if self.config.keeps_best and health.best_step(self.log.entries) == step:
            frozen = {name for name, p in self.model.named_parameters() if not p.requires_grad}
            weights = self.model.state_dict().items()
            self._best = {k: x.to("cpu", copy=True) for k, x in weights if k not in frozen}
        shown = ((name, found.metrics.get(name)) for name in metrics.headline)
        scores = ", ".join(f"{name} {value:.4f}" for name, value in shown if value is not None)
        say(f"Step {step} of {self.config.steps}: validation {scores or 'has no score'}")
        return found

    def _findings(self, as_it_stands: bool = False) -> list[health.Finding]:
        config, task = self.config, self.model.likelihood.task
        error_name = self.inputs.scorer.metrics.error_name
        if as_it_stands:
            course = health.Course(task, self.progress.step, error_name, keeps_best=False)
        else:
            course = health.Course(task, config.steps, error_name, config.keeps_best)
        return health.diagnose(self.log.entries, course)

    def _times(self, began: float, loaded: float) -> dict[str, float]:
        self._update_clock()
        return {
            "data_seconds": round(loaded - began, 4),
            "step_seconds": round(time.perf_counter() - loaded, 4),
            "seconds": round(self.progress.seconds, 2),
        }

    def _update_clock(self) -> None:
        self.progress.seconds = self._seconds_before + time.perf_counter() - self.inputs.began

    def _count_features(self) -> None:
        if self._cache:
            taught = self.inputs.teacher.features_computed if self.inputs.teacher else 0
            computed = sum(self.world.gather([self._cache.computed + taught]))
            self.progress.features_computed = self._features_before + computed

    def _note_job(self) -> None:
        job = {
            "code": self.inputs.code,
            "hardware": hardware(self.world),
            "precision": str(self.optimiser.dtype).removeprefix("torch."),
            "passes": self.inputs.stages[0].passes,
            "compiled": self.config.compile,
        }
        jobs = self.progress.jobs
        if not (jobs and job.items() <= jobs[-1].items()):
            jobs.append({"first_step": self.progress.step + 1, **job})

    def checkpoint(self) -> None:
        self._count_features()
        if self.world.is_main:
            self.checkpoints.save(Checkpoint(self.progress, self.log.text, self._best))

    def finish(self) -> None:
        progress, log = self.progress, self.log.entries
        kept = (self._best and health.best_step(log)) or progress.step
        _require_finite(
            log[kept - 1]["health"]["finite"],
            "Training diverged: its predictions on the validation split are not finite. Delete "
            "the run or choose another --out, and train with a lower train.learning_rate.",
        )
        self.model.load_state_dict(self._best, strict=False)
        findings = self._findings()
        self._save_run(self.folder, findings, kept_step=kept)
        if self.world.is_main:
            self.checkpoints.prune()
        self.summary = {"kept_step": kept, "warnings": [found.message for found in findings]}
        if kept != progress.step:
            say(f"Keeping the weights of step {kept}, which validated best.")
        if findings:
            say(f"The record will carry warnings of: {', '.join(x.kind for x in findings)}.")

    def _save_snapshot(self) -> None:
        """The weights as they stand, as a finished run of their own."""
        step = self.progress.step
        if not self.log.entries[-1]["health"]["finite"]:
            say(f"No snapshot is kept of step {step}, whose predictions are not finite.")
            return
        folder = self.folder.snapshot(step)
        if self.world.is_main:
            write_text(folder.config, dump_recipe(self.inputs.recipe), durable=True)
        self._save_run(folder, self._findings(as_it_stands=True), kept_step=step, is_snapshot=True)

    def _save_run(self, folder: RunFolder, findings: list[health.Finding], **facts: Any) -> None:
        inputs, progress = self.inputs, self.progress
        self.validator.fit_scale(inputs.recipe.eval.samples)
        self._count_features()
        self._update_clock()
        validated = self.log.entries[facts["kept_step"] - 1]["health"]
        training = {
            **inputs.facts(),
            "started_from": progress.started_from,
            **facts,
            "validation_doubt": None if self.validator.refits else validated.get("doubt"),
            **health.gradient_summary(self.log.entries),
            "jobs": progress.jobs,
            "cost": {
                "seconds": round(progress.seconds, 1),
                "features_computed": self._cache and progress.features_computed,
            },
        }
        if self.world.is_main:
            warnings = [asdict(finding) for finding in findings]
            size = size_of(inputs.data[range(1)][0])
            folder.save_model(
                self.model, progress.content_hash, training, warnings, inputs.seen, size
            )


def _require_finite(condition: bool, message: str) -> None:
    if not condition:
        raise DivergedError(message)
