"""What evaluation takes for granted of a sampler, a score and a metric."""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.testing import assert_close

from pixeldoubt.common.seeding import seeded
from pixeldoubt.common.targets import MISSING, Task
from pixeldoubt.data import Photo, open_split
from pixeldoubt.data.fit_data import FitData
from pixeldoubt.distributed import World
from pixeldoubt.evaluation.suites import suite_for
from pixeldoubt.inference.sampling import SeededSampler
from pixeldoubt.metrics import Statistics, Truth, summed
from pixeldoubt.metrics.plugins import PluginMetric
from pixeldoubt.runs import Model, load_recipe
from pixeldoubt.runs.features import scores_of


class _OnScenes:
    """With an untrained network, on a few generated scenes."""

    name: str
    task: Task = "segmentation"

    def _model(self) -> Model:
        return Model(load_recipe(f"{self._dataset}/tiny")).eval()

    def _scenes(self) -> list[tuple[Photo, Tensor]]:
        samples = (frame.read() for frame in open_split(self._dataset, "val").frames[:2])
        return [(sample.image, torch.tensor(sample.target)) for sample in samples]

    @property
    def _dataset(self) -> str:
        return "scenes-depth" if self.task == "depth" else "scenes"


class SamplerContract(_OnScenes):
    def test_it_gives_outputs_like_the_networks_that_its_seed_decides(self) -> None:
        model = self._model()
        images, sampler = (
            model.input(self._scenes()[0][0])[None],
            SeededSampler(self.name, model.network, 3),
        )
        first, _, again = ([x.clone() for x in sampler(images, seed)] for seed in (0, 1, 0))
        assert_close(first, again, rtol=0, atol=0, msg="The same seed gives other samples.")
        assert {x.shape for x in first} == {model.network(images).shape}, "A shape is wrong."
        assert all(x.isfinite().all() for x in first), "A sample is not finite."

    def test_it_leaves_the_network_as_it_was(self) -> None:
        model = self._model()
        before = {name: x.clone() for name, x in model.state_dict().items()}
        list(SeededSampler(self.name, model.network, 3)(model.input(self._scenes()[0][0])[None], 0))
        assert_close(dict(model.state_dict()), before, rtol=0, atol=0)


class ScoreContract(_OnScenes):
    def test_it_gives_one_finite_map_that_no_other_image_changes(self) -> None:
        scores, split = scores_of(self._model(), [self.name]), open_split(self._dataset, "train")
        few = replace(split, frames=split.frames[:4])
        scores.fit(FitData(World(torch.device("cpu")), few, lambda: few))
        (one, _), (other, _) = self._scenes()
        first, between, again = (scores(image, "") for image in (one, other, one))
        assert_close(first, again, rtol=0, atol=0, msg="It keeps state between images.")
        assert not torch.equal(*first.values(), *between.values()), "Two images get the same map."


class MetricContract(_OnScenes):
    def test_it_is_of_a_sum_and_so_the_same_for_a_split_taken_twice(self) -> None:
        metric, images = self._statistics()
        once, twice = (metric.values(summed(images[:2] * count)) for count in (1, 2))
        assert all(map(math.isfinite, once.values())), f"A value is undefined: {once}"
        assert_close(twice, once, msg="It grows with the number of images. Divide by a count.")

    def test_an_image_without_ground_truth_changes_nothing(self) -> None:
        metric, images = self._statistics()
        assert_close(metric.values(summed(images)), metric.values(summed(images[:2])))

    def _statistics(self) -> tuple[PluginMetric, list[Statistics]]:
        """Of two scenes, and of one that has no valid pixel."""
        model, metric, scenes = self._model(), PluginMetric(self.name), self._scenes()
        scenes.append((scenes[0][0], torch.full_like(scenes[0][1], MISSING[self.task])))
        suite = suite_for(model.recipe.spec, model.recipe.spec.protocol())
        suite.measures = [metric]
        predictor = model.predictor(2)
        with seeded(torch.device("cpu")):
            return metric, [
                suite.statistics(predictor(model.input(x), "", y), Truth(y)) for x, y in scenes
            ]
