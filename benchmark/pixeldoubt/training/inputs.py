"""All that a job trains with."""

import itertools
import time
from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import Any

from pixeldoubt.common.console import say
from pixeldoubt.common.targets import background_in
from pixeldoubt.common.yaml_files import is_yaml
from pixeldoubt.data.batching.alteration import Alteration
from pixeldoubt.data.batching.loading import Batch, TrainingSet, as_tensor
from pixeldoubt.data.checks.fingerprint import combine_fingerprints
from pixeldoubt.data.shifts import without_classes
from pixeldoubt.distributed import World
from pixeldoubt.errors import require
from pixeldoubt.evaluation.scored_split import ScoredSplit
from pixeldoubt.inference.prediction import NOVELTY
from pixeldoubt.inference.sampling import SeededSampler
from pixeldoubt.inference.swag import Swag
from pixeldoubt.likelihoods.segmentation import SegmentationLikelihood
from pixeldoubt.metrics.suite import checked_choice
from pixeldoubt.runs import Model, Recipe, RunFolder, load_run
from pixeldoubt.runs.features import scores_of
from pixeldoubt.runs.folder import Seen
from pixeldoubt.runs.model import SAMPLERS
from pixeldoubt.runs.provenance import code_version
from pixeldoubt.training.data_checks import check_data
from pixeldoubt.training.lineage import Lineage, origin_of
from pixeldoubt.training.optimiser import synchronises_batch_norm
from pixeldoubt.training.preparation import rehearse, start_near_targets, take_weights
from pixeldoubt.training.rates import rate_shares
from pixeldoubt.training.schedule import Stage, stages
from pixeldoubt.training.teaching import Teacher

_HARSH_RATE = 0.001


class Inputs:
    """Making one reads and checks every input, and writes nothing to the run's folder."""

    def __init__(self, recipe: Recipe, folder: RunFolder, world: World) -> None:
        self.began, self.code = time.perf_counter(), code_version()
        self.recipe, self._out, config = recipe, folder.path, recipe.train
        distill = recipe.distill
        self.teacher = Teacher(distill.teacher, recipe, world) if distill.teacher else None
        is_from_scratch = not (config.start_from or self.teacher)
        levels = self.teacher.run.levels if self.teacher else None
        dataset = recipe.data.open(levels=levels)
        self.split = recipe.data.training_split(dataset, recipe.seed)
        validation = dataset.split(recipe.spec.validation_split)
        validation = without_classes(validation, recipe.data.held_out)
        about_model = recipe.model.notes() if is_from_scratch else []
        self.notes = list(dict.fromkeys(self.split.notes + validation.notes + about_model))
        for note in dataset.remarks + self.notes:
            say(note)
        for key in recipe.likelihood.unused():
            say(f"likelihood.{key} has no effect on {recipe.likelihood.name}.")

        self.is_new = not (folder.checkpoints() or folder.weights.exists())
        require(
            not (self.is_new and recipe.augmentation.mirror and recipe.spec.is_handed),
            f"The classes of {recipe.spec.name} tell left from right, and a mirror image would "
            "teach the opposite. Add --augmentation.mirror false.",
        )
        download = self.is_new and world.is_main and is_from_scratch
        self.model = Model(recipe, download)  # the other ranks get their weights from this one
        self._check_evaluation()
        rate_shares(self.model)
        self._advise_on_rate()
        say(f"Reading {len(self.split.frames)} training frames of {recipe.spec.name}.")
        views = distill.views if recipe.model.cache_features else None
        alteration = Alteration(recipe.spec.task, distill.altered, views) if self.teacher else None
        self.data = TrainingSet(
            self.split, recipe.data, recipe.augmentation, recipe.seed, world, alteration
        )
        self.scorer = ScoredSplit(validation, recipe.spec.protocol(), world)
        validated = self.scorer.survey
        self.notes += check_data(dataset, self.data.survey, validated, world)
        self._advise_on_size()
        self._validation = validated.fingerprint
        self.content_hash = combine_fingerprints(
            [self.data.survey.fingerprint, self._validation]
        ).content

        if config.class_balance:
            assert isinstance(self.model.likelihood, SegmentationLikelihood)
            self.model.likelihood.balance(
                self.data.survey.figures["class_shares"], config.class_balance
            )
            self.notes.append("Trained with class weights, which favour rare classes.")
            say(self.notes[-1])
        if config.dice_weight:
            assert isinstance(self.model.likelihood, SegmentationLikelihood)
            self.model.likelihood.add_dice(config.dice_weight, background_in(recipe.spec.classes))

        self.model.to(world.device)
        self.stages = stages(config, world.size)
        for stage in self.stages:
            if (idle := world.size - stage.batch_size) > 0:
                say(f"A batch of {stage.batch_size} leaves {idle} rank(s) no image of their own.")
            fewest = max(stage.batch_size // (stage.passes * world.size), 1)
            together = fewest * (world.size if synchronises_batch_norm(world) else 1)
            rehearse(self.model, self._data_of(stage), together)
        self.model.check_repeats(self.data.sample(0).image, rebuild=True)
        self.started_from, self.lineage = self._start()
        world.copy_from_main(self.model.state_dict().values())
        for note in self.lineage.notes + self._validation_leaks():
            say(note)
        self._world = world

    def _advise_on_rate(self) -> None:
        model, config = self.recipe.model, self.recipe.train
        rate = config.learning_rate * config.backbone_rate
        if model.pretrained and model.options.get("trained_blocks") and rate > _HARSH_RATE:
            say(
                f"DINOv2 learns at a rate of {rate:g}, which is likely to undo its pretraining. "
                "Try --train.backbone_rate 0.01."
            )

    def _advise_on_size(self) -> None:
        data, height = self.recipe.data, self.data.survey.readings[0].size[0]
        if not (data.size or data.spec.size) and len(self.data.sample(0).image) < height:
            say(
                "Large images are shrunk to 640×480 pixels. To keep thin structures, start from "
                "the recipe chase-db1/quick, which trains on crops at full resolution."
            )

    def _check_evaluation(self) -> None:
        """A mistake in what is fitted at the end must not wait for the last step."""
        config = self.recipe.eval
        checked_choice([x for x in config.metrics if ":" not in x], self.recipe.spec.task)
        scores_of(
            self.model, [x for x in config.scores if x != NOVELTY], config.novelty
        ).check_names()
        if config.sampler not in (None, "dropout"):
            found = SeededSampler(str(config.sampler), self.model.network, 1, SAMPLERS).sampler
            require(
                not isinstance(found, Swag) or bool(self.recipe.train.swag),
                "The sampler swag needs iterates. Add --train.swag 0.25.",
            )

    def _start(self) -> tuple[dict[str, Any] | None, Lineage]:
        """Set the first weights. Gives their source, for the record, and what it hands on."""
        start_near_targets(self.model, self.data)
        if self.teacher:
            self.teacher.start(self.model, as_tensor(self.data.sample(0).image))
            return self.teacher.origin(), Lineage.of_teacher(self.teacher.run)
        source = self.recipe.train.start_from
        if not source or not (self.is_new or RunFolder(Path(source)).weights.exists()):
            return None, Lineage()  # on resuming, the checkpoint has both
        run = load_run(source, "cpu")
        if self.is_new:
            take_weights(self.model, run)
        return origin_of(run), Lineage.of_start(run, self.recipe)

    @property
    def seen(self) -> Seen:
        own = {"training": self.data.survey.fingerprint, "validation": self._validation}
        return {use: x.images.union(self.lineage.seen.get(use, ())) for use, x in own.items()}

    def _validation_leaks(self) -> list[str]:
        shared = len(self.seen["training"] & self._validation.images)
        return [f"{shared} validation image(s) are in the training split too."] * bool(shared)

    def batches(self, first: int, last: int) -> Generator[list[Batch], None, None]:
        """This rank's passes for each step after `first`, up to `last`. Close it when done."""
        for stage in self.stages:
            if steps := stage.within(first, last):
                batches = self._data_of(stage).batches(
                    steps, stage.batch_size, self._world.rank, self._world.size, stage.passes
                )
                with closing(batches):
                    yield from map(self._taught, steps, batches)

    def _taught(self, step: int, passes: list[Batch]) -> list[Batch]:
        if not self.teacher:
            return passes
        parts = itertools.count(self._world.rank, self._world.size)
        return [self.teacher.teach(batch, f"{step} {next(parts)}") for batch in passes]

    def _data_of(self, stage: Stage) -> TrainingSet:
        return self.data if stage.crops else self.data.uncropped()

    def facts(self) -> dict[str, Any]:
        """For the record."""
        survey, levels = self.data.survey, self.split.photos.levels
        notes = self.notes + self._validation_leaks() + self.lineage.notes
        splits = {"training": self.split, "validation": self.scorer.split}
        ids = {use: [frame.id for frame in split.frames] for use, split in splits.items()}
        return {
            "dataset": self.recipe.spec.name,
            "copy": self.split.copy,
            "images": len(self.split.frames),
            "validation_images": len(self.scorer.split.frames),
            "fingerprint": survey.fingerprint.targets,
            "validation_fingerprint": self._validation.targets,
            "class_shares": survey.figures.get("class_shares", []),
            "inherited_classes": self.lineage.classes,
            "photo_levels": levels and levels._asdict(),
            "complete": self.split.complete and self.lineage.complete and not survey.degeneracy,
            "notes": list(dict.fromkeys(notes)),
            **({"ids": ids} if self.recipe.data.ids or is_yaml(self.recipe.data.name) else {}),
        }

    def check_same(self, content_hash: str, started_from: dict[str, Any] | None) -> None:
        """Refuse a stored run, finished or not, that had other inputs under the same recipe."""
        require(
            content_hash == self.content_hash,
            f"{self._out} holds a run on other training or validation data, or on data that was "
            "read otherwise. Choose another --out, or to resume it, set --data.root to its copy.",
        )
        require(
            not self.teacher or (started_from or {})["teacher"]["run"] == self.teacher.run.id,
            f"{self._out} holds the student of another teacher. "
            "Choose another --out, or delete this one.",
        )
        # The run that this one started from may be gone by now, but not replaced.
        if (source := self.recipe.train.start_from) and started_from and self.started_from:
            require(
                started_from["run"] == self.started_from["run"],
                f"{self._out} holds a run that started from other weights than those in {source}. "
                "Choose another --out, or delete this one.",
            )
