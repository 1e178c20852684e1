"""Mistakes in a recipe that are caught before its first step, and advice on its settings."""

from pixeldoubt.common.console import say
from pixeldoubt.data.batching.loading import TrainingSet
from pixeldoubt.errors import require
from pixeldoubt.inference.sampling import SeededSampler
from pixeldoubt.inference.swag import Swag
from pixeldoubt.metrics.suite import checked_choice
from pixeldoubt.options import NOVELTY
from pixeldoubt.runs import Model, Recipe
from pixeldoubt.runs.features import scores_of
from pixeldoubt.runs.model import SAMPLERS

_MAX_SAFE_BACKBONE_RATE = 0.001


def check_mirroring(recipe: Recipe) -> None:
    """Refuse to train on mirror images if the classes tell left from right."""
    require(
        not (recipe.augmentation.mirror and recipe.spec.tells_left_from_right),
        f"The classes of {recipe.spec.name} tell left from right, and a mirror image would "
        "teach the opposite. Add --augmentation.mirror false.",
    )


def check_eval_section(model: Model) -> None:
    """Refuse an `eval` section that would otherwise fail only after the last step."""
    recipe = model.recipe
    config = recipe.eval
    built_in_metrics = [name for name in config.metrics if ":" not in name]
    checked_choice(built_in_metrics, recipe.spec.task)

    score_names = [name for name in config.scores if name != NOVELTY]
    scores_of(model, score_names, config.novelty).check_names()

    if config.sampler not in (None, "dropout"):
        sampler = SeededSampler(str(config.sampler), model.network, 1, SAMPLERS).sampler
        if isinstance(sampler, Swag):
            require(
                recipe.train.swag > 0, "The sampler swag needs iterates. Add --train.swag 0.25."
            )


def advise_on_backbone_rate(recipe: Recipe) -> None:
    """Say if the trained blocks of a pretrained DINOv2 would learn too fast."""
    trains_pretrained_blocks = recipe.model.pretrained and recipe.model.options.get(
        "trained_blocks"
    )
    rate = recipe.train.learning_rate * recipe.train.backbone_rate
    if trains_pretrained_blocks and rate > _MAX_SAFE_BACKBONE_RATE:
        say(
            f"DINOv2 learns at a rate of {rate:g}, which is likely to undo its pretraining. "
            "Try --train.backbone_rate 0.01."
        )


def advise_on_image_size(recipe: Recipe, training_set: TrainingSet) -> None:
    """Say if the images are shrunk though neither the recipe nor the data set gives a size."""
    if recipe.data.size or recipe.data.spec.size:
        return
    stored_height = training_set.survey.readings[0].size[0]
    trained_height = len(training_set.sample(0).image)
    if trained_height < stored_height:
        say(
            "Large images are shrunk to 640×480 pixels. To keep thin structures, start from "
            "the recipe chase-db1/quick, which trains on crops at full resolution."
        )
