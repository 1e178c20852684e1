"""The inputs of a training job: its data, its model with its first weights, and any teacher."""

import time
from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import Any

from pixeldoubt.common.console import say
from pixeldoubt.common.targets import background_index
from pixeldoubt.common.yaml_files import is_yaml
from pixeldoubt.data import Dataset, Split
from pixeldoubt.data.batching.alteration import Alteration
from pixeldoubt.data.batching.loading import Batch, TrainingSet, as_tensor
from pixeldoubt.data.checks.fingerprint import combine_fingerprints
from pixeldoubt.data.shifts import without_classes
from pixeldoubt.distributed import World
from pixeldoubt.errors import require
from pixeldoubt.evaluation.scored_split import ScoredSplit
from pixeldoubt.likelihoods.segmentation import SegmentationLikelihood
from pixeldoubt.runs import Model, Recipe, RunFolder, load_run
from pixeldoubt.runs.folder import Seen
from pixeldoubt.runs.provenance import code_version
from pixeldoubt.training import recipe_checks
from pixeldoubt.training.batch_norm import synchronises_batch_norm
from pixeldoubt.training.data_checks import check_data
from pixeldoubt.training.lineage import Lineage, origin_of
from pixeldoubt.training.preparation import check_trainable, start_from_run, start_near_targets
from pixeldoubt.training.rates import learning_rate_factors
from pixeldoubt.training.schedule import Stage, stages
from pixeldoubt.training.teaching import Teacher


class Inputs:
    """All that a job trains with. Every rank must make one.

    Making one reads and checks every input, and writes nothing to the run's folder.

    Attributes:
        is_new: Whether the folder has neither checkpoints nor finished weights.
        notes: What the record must say of the data, the model and the loss.
        content_hash: A hash of the training and validation splits.
        started_from: What the record must say of the run that gave the first weights, if any did.
        lineage: What this run inherits from that run.
    """

    def __init__(self, recipe: Recipe, folder: RunFolder, world: World) -> None:
        self.began_at = time.perf_counter()
        self.code_version = code_version()
        self.recipe = recipe
        self._folder = folder
        self._world = world
        self.teacher: Teacher | None = None
        if recipe.distill.teacher:
            self.teacher = Teacher(recipe.distill.teacher, recipe, world)

        dataset = recipe.data.open(levels=self.teacher.run.levels if self.teacher else None)
        self.training_split = recipe.data.training_split(dataset, recipe.seed)
        validation = dataset.split(recipe.spec.validation_split)
        validation = without_classes(validation, recipe.data.held_out)
        self.notes = self._announce(dataset, validation)

        # The recipe is checked first, since reading every frame may take minutes.
        self.is_new = not (folder.checkpoints() or folder.weights.exists())
        self.model = self._build_model()

        self.training_set = self._read_training_set()
        self.validation_split = ScoredSplit(validation, recipe.spec.protocol(), world)
        surveys = (self.training_set.survey, self.validation_split.survey)
        self.notes += check_data(dataset, *surveys, world)
        recipe_checks.advise_on_image_size(recipe, self.training_set)
        self.content_hash = combine_fingerprints([survey.fingerprint for survey in surveys]).content

        self._configure_loss()
        self.model.to(world.device)
        self.stages = stages(recipe.train, world.size)
        self._try_network()

        self.started_from, self.lineage = self._set_first_weights()
        world.copy_from_main(self.model.state_dict().values())
        for note in self.lineage.notes + self._validation_leak_notes():
            say(note)

    @property
    def _starts_from_a_run(self) -> bool:
        """Whether another run gives the first weights, in place of any pretrained ones."""
        return bool(self.recipe.train.start_from) or self.teacher is not None

    def _announce(self, dataset: Dataset, validation: Split) -> list[str]:
        """Print what the user should know of the data and the recipe. Return the record's notes."""
        recipe = self.recipe
        notes = self.training_split.notes + validation.notes
        if not self._starts_from_a_run:
            notes += recipe.model.notes()
        notes = list(dict.fromkeys(notes))
        for message in dataset.remarks + notes:
            say(message)
        for key in recipe.likelihood.unused():
            say(f"likelihood.{key} has no effect on {recipe.likelihood.name}.")
        return notes

    def _build_model(self) -> Model:
        """Return the recipe's model, after checking the settings that need no data."""
        if self.is_new:
            recipe_checks.check_mirroring(self.recipe)
        # Only rank 0 needs pretrained weights, since the other ranks get their weights from it.
        download = self.is_new and self._world.is_main and not self._starts_from_a_run
        model = Model(self.recipe, download)
        recipe_checks.check_eval_section(model)
        learning_rate_factors(model)  # This refuses rates that the backbone cannot take.
        recipe_checks.advise_on_backbone_rate(self.recipe)
        return model

    def _read_training_set(self) -> TrainingSet:
        recipe = self.recipe
        say(f"Reading {len(self.training_split.frames)} training frames of {recipe.spec.name}.")
        alteration = None
        if self.teacher is not None:
            views = recipe.distill.views if recipe.model.cache_features else None
            alteration = Alteration(recipe.spec.task, recipe.distill.altered, views)
        return TrainingSet(
            self.training_split,
            recipe.data,
            recipe.augmentation,
            recipe.seed,
            self._world,
            alteration,
        )

    def _configure_loss(self) -> None:
        """Give the likelihood any class weights and Dice term that the recipe asks for."""
        config = self.recipe.train
        likelihood = self.model.likelihood
        if config.class_balance:
            assert isinstance(likelihood, SegmentationLikelihood)
            class_shares = self.training_set.survey.figures["class_shares"]
            likelihood.balance(class_shares, power=config.class_balance)
            note = "Trained with class weights, which favour rare classes."
            self.notes.append(note)
            say(note)
        if config.dice_weight:
            assert isinstance(likelihood, SegmentationLikelihood)
            likelihood.add_dice(config.dice_weight, background_index(self.recipe.spec.classes))

    def _try_network(self) -> None:
        """Check that the network can take each stage's smallest pass, and that it is repeatable."""
        ranks = self._world.size
        for stage in self.stages:
            idle_ranks = ranks - stage.batch_size
            if idle_ranks > 0:
                say(
                    f"A batch of {stage.batch_size} leaves {idle_ranks} rank(s) "
                    "no image of their own."
                )
            images_per_pass = max(stage.batch_size // (stage.passes * ranks), 1)
            if synchronises_batch_norm(self._world):
                images_per_pass *= ranks  # as BatchNorm sees them
            check_trainable(self.model, self._training_set_of(stage), images_per_pass)
        self.model.check_repeats(self.training_set.sample(0).image, rebuild=True)

    def _set_first_weights(self) -> tuple[dict[str, Any] | None, Lineage]:
        """Set the model's first weights, and return `started_from` and `lineage`."""
        start_near_targets(self.model, self.training_set)
        if self.teacher is not None:
            first_image = as_tensor(self.training_set.sample(0).image)
            self.teacher.initialise(self.model, first_image)
            return self.teacher.origin(), Lineage.from_teacher(self.teacher.run)

        source = self.recipe.train.start_from
        if not source:
            return None, Lineage()
        if not self.is_new and not RunFolder(Path(source)).weights.exists():
            return None, Lineage()  # The source is gone, but this run has stored both values.
        run = load_run(source, "cpu")
        if self.is_new:
            start_from_run(self.model, run)
        return origin_of(run), Lineage.from_start(run, self.recipe)

    def batches(self, steps_taken: int, last_step: int) -> Generator[list[Batch], None, None]:
        """Yield this rank's passes for each step after `steps_taken`, up to `last_step`.

        Close the generator when done, to stop its workers.
        """
        world = self._world
        for stage in self.stages:
            steps = stage.within(steps_taken, last_step)
            if not steps:
                continue
            batches = self._training_set_of(stage).batches(
                steps, stage.batch_size, world.rank, world.size, stage.passes
            )
            with closing(batches):
                for step, passes in zip(steps, batches, strict=False):
                    yield self._with_teacher_maps(step, passes)

    def _with_teacher_maps(self, step: int, passes: list[Batch]) -> list[Batch]:
        """Return the passes with the teacher's maps for targets, if there is a teacher."""
        if self.teacher is None:
            return passes
        taught_passes = []
        for index, batch in enumerate(passes):
            # The teacher's random numbers depend on the part of the batch, and not on the rank.
            part = index * self._world.size + self._world.rank
            taught_passes.append(self.teacher.teach(batch, key=f"{step} {part}"))
        return taught_passes

    def _training_set_of(self, stage: Stage) -> TrainingSet:
        return self.training_set if stage.crops else self.training_set.uncropped()

    @property
    def seen(self) -> Seen:
        """Hashes of the images that this run uses, and that any run before it used, by use."""
        surveys = {"training": self.training_set.survey, "validation": self.validation_split.survey}
        return {
            use: survey.fingerprint.images.union(self.lineage.seen.get(use, ()))
            for use, survey in surveys.items()
        }

    def _validation_leak_notes(self) -> list[str]:
        """Return a note if any validation image has been trained on, and otherwise none."""
        leaked = self.seen["training"] & self.validation_split.survey.fingerprint.images
        if not leaked:
            return []
        return [f"{len(leaked)} validation image(s) are in the training split too."]

    def facts(self) -> dict[str, Any]:
        """Return what the record must say of the data that the run was trained on."""
        training = self.training_split
        validation = self.validation_split.split
        survey = self.training_set.survey
        levels = training.photos.levels
        notes = self.notes + self._validation_leak_notes() + self.lineage.notes
        facts = {
            "dataset": self.recipe.spec.name,
            "copy": training.copy,
            "images": len(training.frames),
            "validation_images": len(validation.frames),
            "fingerprint": survey.fingerprint.targets,
            "validation_fingerprint": self.validation_split.survey.fingerprint.targets,
            "class_shares": survey.figures.get("class_shares", []),
            "inherited_classes": self.lineage.classes,
            "photo_levels": None if levels is None else levels._asdict(),
            "complete": training.complete and self.lineage.complete and not survey.degeneracy,
            "notes": list(dict.fromkeys(notes)),
        }
        if self.recipe.data.ids or is_yaml(self.recipe.data.name):
            # These splits come from the user's own files, which may be edited after training.
            facts["ids"] = {
                "training": [frame.id for frame in training.frames],
                "validation": [frame.id for frame in validation.frames],
            }
        return facts

    def check_same(self, content_hash: str, started_from: dict[str, Any] | None) -> None:
        """Refuse a stored run, finished or not, that had other inputs under the same recipe.

        Args:
            content_hash: The stored run's hash of its data.
            started_from: What the stored run says of the source of its first weights.
        """
        out = self._folder.path
        require(
            content_hash == self.content_hash,
            f"{out} holds a run on other training or validation data, or on data that was "
            "read otherwise. Choose another --out, or to resume it, set --data.root to its copy.",
        )
        if self.teacher is not None:
            require(
                started_from is not None and started_from["teacher"]["run"] == self.teacher.run.id,
                f"{out} holds the student of another teacher. "
                "Choose another --out, or delete this one.",
            )
        # The run that this one started from may be gone by now, but it must not have been replaced.
        source = self.recipe.train.start_from
        if source and started_from and self.started_from:
            require(
                started_from["run"] == self.started_from["run"],
                f"{out} holds a run that started from other weights than those in {source}. "
                "Choose another --out, or delete this one.",
            )
