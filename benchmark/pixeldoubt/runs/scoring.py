"""Out-of-distribution scores on a run's networks."""

import copy
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from pixeldoubt.common.plugins import Plugin, users_code
from pixeldoubt.common.seeding import seeded
from pixeldoubt.data import Photo, Sample
from pixeldoubt.data.dataset import Mapped
from pixeldoubt.errors import blaming, require
from pixeldoubt.inference.arrays import Arrays, unstacked
from pixeldoubt.inference.prediction import SCORE
from pixeldoubt.runs.model import Model
from pixeldoubt.scores import SCORES, Activations, Score


class RunScores:
    """Each member of an ensemble has its own, and their maps are averaged."""

    def __init__(self, names: Sequence[str], models: Sequence[Model]) -> None:
        plugins, self._members = list(map(Plugin.named, names)), len(models)
        self.names = list(map(str, plugins))
        self._scores = [(model, _built(plugin, model)) for plugin in plugins for model in models]
        self.needs_fit = any(score.needs_fit for _, score in self._scores)
        require(
            len({score.name for _, score in self._scores}) == len(plugins),
            f"Two of the scores {', '.join(self.names)} have one name. Keep one.",
        )

    def fit(self, samples: Sequence[Sample]) -> None:
        for model, score in self._scores:
            with (
                seeded(model.device, model.recipe.seed, "fit"),
                users_code(f"Fitting {score.name}"),
            ):
                score.fit(Mapped(partial(_pair, model, score), samples))
        self.needs_fit = False

    def __call__(self, image: Photo, key: str) -> Arrays:
        require(not self.needs_fit, "A score must be fitted first, as evaluate and predict do.")
        maps: Arrays = {}
        passes: dict[object, Activations] = {}
        for model, score in self._scores:
            if (model, score.layer) not in passes:
                passes[model, score.layer] = model.activations(image, score.layer)
            name, found = SCORE + score.name, copy.deepcopy(passes[model, score.layer])
            with blaming(f"{name} for the image '{key}'"):
                with seeded(model.device, key), users_code("It"), torch.no_grad():
                    given = score(found)
                first, *others = unstacked({name: given}, 0)[1]
                require(not others, "It has several maps. Give one, (h, w).")
            maps[name] = maps.get(name, 0) + first[name].to(model.device) / self._members
        return maps


def _built(plugin: Plugin, model: Model) -> Score:
    with seeded(model.device, model.recipe.seed, "score"):
        score, task = plugin.build(plugin.find("score", Score, SCORES)), model.likelihood.task
    require(hasattr(score, "name"), f"{plugin.name} needs a name, as in name = 'mine'.")
    require(task in score.tasks, f"The score {score.name} does not suit {task}. Leave it out.")
    return score


def _pair(model: Model, score: Score, sample: Sample) -> tuple[Activations, Tensor]:
    return model.activations(sample.image, score.layer), torch.tensor(sample.target).to(
        model.device
    )
