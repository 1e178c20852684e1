"""All that happens between the steps: logging, validation, checkpoints, and saving the run."""

import time
from dataclasses import asdict
from typing import Any

from torch import Tensor

from pixeldoubt.common.console import say
from pixeldoubt.common.files import write_text
from pixeldoubt.common.resampling import size_of
from pixeldoubt.common.targets import exact_background_index
from pixeldoubt.errors import DivergedError, require
from pixeldoubt.likelihoods.segmentation import SegmentationLikelihood
from pixeldoubt.methods.tensor_files import save_tensors
from pixeldoubt.runs import Model, RunFolder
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
    """The state of a run in training, and the files that record it.

    Making one loads the run's newest checkpoint, if it has any, into the model and the optimiser.
    The caller must hold the lock of the run's folder. Every rank has one, and rank 0 writes.

    The loop calls `resume` first. For each step it calls `open_step`, then perhaps
    `save_checkpoint`, and then `conclude_step`. After the last step it calls `finish`.
    """

    def __init__(self, inputs: Inputs, folder: RunFolder, optimiser: Optimiser) -> None:
        self.inputs = inputs
        self.config = inputs.recipe.train
        self.tracker: tracking.Tracker | None = None
        """If set, it is sent each step's log entry."""
        self.summary: tracking.Summary | None = None
        """How the run ended. It is None until `finish` has been called."""
        self._folder = folder
        self._optimiser = optimiser
        self._model = inputs.model
        self._world = optimiser.world
        self._validator = Validator(inputs.model, inputs.validation_split)
        self._checkpoints = Checkpoints(folder, optimiser)

        checkpoint = self._restore_or_start()
        self.progress = checkpoint.progress
        self._best_weights = checkpoint.best_weights
        self._features_of_earlier_jobs = self.progress.features_computed
        self._seconds_of_earlier_jobs = self.progress.seconds

        self._write_recipe(folder)
        self.log = Log(folder.log if self._world.is_main else None, checkpoint.log)
        self._cache = self._model.use_cache(read_only=not self._world.is_first_on_node)
        if self._cache is not None:
            self._fill_shared_cache()

    # Starting

    def _restore_or_start(self) -> Checkpoint:
        """Return the newest checkpoint, or else the state before the first step."""
        inputs = self.inputs
        stored = self._checkpoints.restore()
        if stored is None:
            checkpoint = Checkpoint(
                Progress(inputs.content_hash, inputs.started_from, knows_background_spellings=True)
            )
        else:
            checkpoint = stored
            self._adopt(stored.progress)
        checkpoint.progress.lineage = asdict(inputs.lineage)

        steps_of_ranks = set(self._world.gather([checkpoint.progress.step]))
        require(
            len(steps_of_ranks) == 1 and (stored is not None or inputs.is_new),
            f"The ranks do not all see the same checkpoints in {self._folder.path}. "
            "Put it on a file system that every node shares.",
        )
        return checkpoint

    def _adopt(self, stored: Progress) -> None:
        """Check that a stored run had the same inputs, and take over what it began with."""
        inputs = self.inputs
        inputs.check_same(stored.content_hash, stored.started_from)
        if self.config.dice_weight and not stored.knows_background_spellings:
            # The run must finish under the Dice loss that it began with.
            assert isinstance(self._model.likelihood, SegmentationLikelihood)
            background = exact_background_index(inputs.recipe.spec.classes)
            self._model.likelihood.add_dice(self.config.dice_weight, background)
        if stored.lineage:
            inputs.lineage = Lineage(**stored.lineage)

    def _fill_shared_cache(self) -> None:
        """Cache the features of the remaining steps, if any rank can only read the cache."""
        if not self._world.greatest(not self._world.is_first_on_node):
            return
        for stage in self.inputs.stages:
            steps = stage.within(self.progress.step, self.config.steps)
            positions = range(steps.start * stage.batch_size, steps.stop * stage.batch_size)
            fill_cache(self._model, self.inputs.training_set, positions, self._world)

    def resume(self, last_step: int) -> int:
        """Get ready to train up to `last_step`, and return the number of steps already taken."""
        steps_taken = self.progress.step
        if steps_taken > 0:
            say(f"Resuming after step {steps_taken}.")
            self.conclude_step()  # The checkpoint was saved before the step was concluded.
        if steps_taken < last_step:
            self._record_job()
        return steps_taken

    def _record_job(self) -> None:
        """Note this job's code and hardware, unless they are those of the job before it."""
        job = {
            "code": self.inputs.code_version,
            "hardware": hardware(self._world),
            "precision": str(self._optimiser.dtype).removeprefix("torch."),
            "passes": self.inputs.stages[0].passes,
            "compiled": self.config.compile,
        }
        jobs = self.progress.jobs
        is_like_previous_job = bool(jobs) and job.items() <= jobs[-1].items()
        if not is_like_previous_job:
            jobs.append({"first_step": self.progress.step + 1, **job})

    # Each step

    def open_step(self, step: int, update: Update, began_at: float, loaded_at: float) -> None:
        """Begin the log entry of a step that has just been taken.

        Args:
            began_at: `time.perf_counter()` before the step's batch was loaded.
            loaded_at: The same clock after the batch was loaded.
        """
        self.progress.step = step
        self._update_seconds()
        self.log.open(
            {
                "step": step,
                **asdict(update),
                "data_seconds": round(loaded_at - began_at, 4),
                "step_seconds": round(time.perf_counter() - loaded_at, 4),
                "seconds": round(self.progress.seconds, 2),
            }
        )

    @property
    def is_validation_due(self) -> bool:
        """Whether the current step is to be validated."""
        step = self.progress.step
        return step % self.config.validate_every == 0 or step in self.config.cycle_ends

    def save_checkpoint(self) -> None:
        """Save all that is needed to resume after the current step."""
        self._update_feature_count()
        if self._world.is_main:
            self._checkpoints.save(Checkpoint(self.progress, self.log.text, self._best_weights))

    def conclude_step(self) -> None:
        """Validate the current step, close its log entry, and save any weights that are due.

        All of this comes after the step's checkpoint, and so is done again on resuming.
        """
        step = self.progress.step
        entry = self.log.entries[-1]
        has_stalled = health.has_stalled(self.log.entries, self.config.steps)

        validation = None
        if self.is_validation_due and not has_stalled:
            validation = self._validate()
        if validation is not None or entry["skipped"] == "not_finite":
            self._warn_of_new_findings()
        self.log.close()
        if self.tracker is not None:
            self.tracker.send(entry, validation)

        if has_stalled:
            skipped_steps = min(health.PATIENCE, len(self.log.entries))
            raise DivergedError(
                f"Training diverged: no step up to {step} has been finite for {skipped_steps} "
                "steps. Delete the run or choose another --out, and train with a lower "
                "train.learning_rate or a higher train.precision."
            )
        if self.config.snapshots and step in self.config.cycle_ends:
            self._save_snapshot()
        if step in self.config.swag_steps:
            self._save_swag_iterate()

    def _validate(self) -> Validation:
        """Validate the model, log and print its scores, and keep its weights if they are best."""
        step = self.progress.step
        examples = tracking.EXAMPLES if self.inputs.recipe.wandb.enabled else 0
        validation = self._validator.validate(examples)
        self.log.entries[-1].update(validation=validation.metrics, health=validation.health)
        if self.config.keeps_best and health.best_step(self.log.entries) == step:
            self._best_weights = _copy_trained_state(self._model)

        scores = []
        for name in self.inputs.validation_split.metrics.headline:
            value = validation.metrics.get(name)
            if value is not None:
                scores.append(f"{name} {value:.4f}")
        verdict = ", ".join(scores) if scores else "has no score"
        say(f"Step {step} of {self.config.steps}: validation {verdict}")
        return validation

    def _warn_of_new_findings(self) -> None:
        """Print and log each finding, unless the log already has a warning of its kind."""
        warned_kinds: set[str] = set()
        for entry in self.log.entries:
            warned_kinds.update(entry.get("warnings", ()))
        for finding in self._diagnose(self.config.steps, self.config.keeps_best):
            if finding.kind not in warned_kinds:
                self.log.entries[-1].setdefault("warnings", {})[finding.kind] = finding.message
                say(f"Warning: {finding.message}")

    def _diagnose(self, steps: int, keeps_best: bool) -> list[health.Finding]:
        """Return what the log shows to be wrong with a run that is `steps` long."""
        run = health.RunFacts(
            task=self._model.likelihood.task,
            steps=steps,
            error_name=self.inputs.validation_split.metrics.error_name,
            keeps_best=keeps_best,
        )
        return health.diagnose(self.log.entries, run)

    def _update_seconds(self) -> None:
        now = time.perf_counter()
        self.progress.seconds = self._seconds_of_earlier_jobs + now - self.inputs.began_at

    def _update_feature_count(self) -> None:
        """Count the features that all ranks have computed. Every rank must call this."""
        if self._cache is None:
            return
        own_count = self._cache.computed
        if self.inputs.teacher is not None:
            own_count += self.inputs.teacher.features_computed
        job_count = sum(self._world.gather([own_count]))
        self.progress.features_computed = self._features_of_earlier_jobs + job_count

    # Saving weights

    def finish(self) -> None:
        """Save the finished run, with its best weights if it keeps those, or else its last."""
        best_step = health.best_step(self.log.entries) if self._best_weights else None
        kept_step = self.progress.step if best_step is None else best_step
        if not self._health_at(kept_step)["finite"]:
            raise DivergedError(
                "Training diverged: its predictions on the validation split are not finite. Delete "
                "the run or choose another --out, and train with a lower train.learning_rate."
            )
        self._model.load_state_dict(self._best_weights, strict=False)
        findings = self._diagnose(self.config.steps, self.config.keeps_best)
        self._save_run(self._folder, findings, kept_step)
        if self._world.is_main:
            self._checkpoints.prune()

        self.summary = tracking.Summary(kept_step, [finding.message for finding in findings])
        if kept_step != self.progress.step:
            say(f"Keeping the weights of step {kept_step}, which validated best.")
        if findings:
            kinds = ", ".join(finding.kind for finding in findings)
            say(f"The record will carry warnings of: {kinds}.")

    def _save_snapshot(self) -> None:
        """Save the current weights as a finished run of their own."""
        step = self.progress.step
        if not self._health_at(step)["finite"]:
            say(f"No snapshot is kept of step {step}, whose predictions are not finite.")
            return
        folder = self._folder.snapshot(step)
        self._write_recipe(folder)
        findings = self._diagnose(steps=step, keeps_best=False)
        self._save_run(folder, findings, kept_step=step, is_snapshot=True)

    def _save_swag_iterate(self) -> None:
        if self._world.is_main:
            parameters = self._model.network.named_parameters()
            trained = {name: weights for name, weights in parameters if weights.requires_grad}
            save_tensors(self._folder.iterate(self.progress.step), trained, {})

    def _save_run(
        self,
        folder: RunFolder,
        findings: list[health.Finding],
        kept_step: int,
        is_snapshot: bool = False,
    ) -> None:
        """Save the model's weights, with the facts of its training. Every rank must call this."""
        inputs = self.inputs
        self._validator.fit_scale(inputs.recipe.eval.samples)
        self._update_feature_count()
        self._update_seconds()
        if not self._world.is_main:
            return
        first_image, _ = inputs.training_set[range(1)]
        folder.save_model(
            self._model,
            self.progress.content_hash,
            self._training_facts(kept_step, is_snapshot),
            [asdict(finding) for finding in findings],
            inputs.seen,
            size_of(first_image),
        )

    def _training_facts(self, kept_step: int, is_snapshot: bool) -> dict[str, Any]:
        """Return the `training` section of the weights file, which goes into records."""
        progress = self.progress
        facts = self.inputs.facts()
        facts["started_from"] = progress.started_from
        facts["kept_step"] = kept_step
        if is_snapshot:
            facts["is_snapshot"] = True
        if self._validator.scale_depends_on_samples:
            facts["validation_doubt"] = None  # It was measured under another scale.
        else:
            facts["validation_doubt"] = self._health_at(kept_step).get("doubt")
        facts |= health.gradient_summary(self.log.entries)
        facts["jobs"] = progress.jobs
        facts["cost"] = {
            "seconds": round(progress.seconds, 1),
            "features_computed": None if self._cache is None else progress.features_computed,
        }
        return facts

    def _health_at(self, step: int) -> dict[str, Any]:
        """Return the signs of health that were logged at a validated step."""
        return self.log.entries[step - 1]["health"]

    def _write_recipe(self, folder: RunFolder) -> None:
        if self._world.is_main:
            write_text(folder.config, dump_recipe(self.inputs.recipe), durable=True)


def _copy_trained_state(model: Model) -> dict[str, Tensor]:
    """Return a copy, on the CPU, of the model's buffers and of its weights that are not frozen."""
    frozen = {name for name, weights in model.named_parameters() if not weights.requires_grad}
    return {
        name: tensor.to("cpu", copy=True)
        for name, tensor in model.state_dict().items()
        if name not in frozen
    }
