"""What evaluation takes for granted of a sampler, a score and a metric."""

import math
from dataclasses import replace
from typing import NamedTuple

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

_CPU = torch.device("cpu")
_SAMPLES = 3


class _Scene(NamedTuple):
    image: Photo
    target: Tensor


class _OnScenes:
    """A base for tests that run an untrained network on a few generated scenes."""

    name: str
    """The plug-in, as a flag takes it: `module:Class(setting=value)`."""
    task: Task = "segmentation"

    @property
    def _dataset(self) -> str:
        return "scenes-depth" if self.task == "depth" else "scenes"

    def _model(self) -> Model:
        return Model(load_recipe(f"{self._dataset}/tiny")).eval()

    def _scene(self, index: int) -> _Scene:
        sample = open_split(self._dataset, "val").frames[index].read()
        return _Scene(sample.image, torch.tensor(sample.target))


class SamplerContract(_OnScenes):
    """Tests of a sampler of weights. Set `name`, and for depth also `task`."""

    def test_it_gives_outputs_like_the_networks_that_its_seed_decides(self) -> None:
        """Check that the samples are finite, have the output's shape, and repeat with the seed."""
        model = self._model()
        images = model.input(self._scene(0).image)[None]
        sampler = SeededSampler(self.name, model.network, _SAMPLES)

        def draw(seed: int) -> list[Tensor]:
            return [output.clone() for output in sampler(images, seed)]

        first = draw(seed=0)
        draw(seed=1)  # This shows up any state that the sampler keeps between calls.
        again = draw(seed=0)
        assert_close(first, again, rtol=0, atol=0, msg="The same seed gives other samples.")
        shapes = {output.shape for output in first}
        assert shapes == {model.network(images).shape}, "A sample's shape is not the network's."
        assert all(output.isfinite().all() for output in first), "A sample is not finite."

    def test_it_leaves_the_network_as_it_was(self) -> None:
        """Check that sampling changes no weight and no buffer."""
        model = self._model()
        before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
        sampler = SeededSampler(self.name, model.network, _SAMPLES)
        images = model.input(self._scene(0).image)[None]
        list(sampler(images, 0))
        assert_close(dict(model.state_dict()), before, rtol=0, atol=0)


class ScoreContract(_OnScenes):
    """Tests of an out-of-distribution score. Set `name`, and for depth also `task`."""

    def test_it_gives_one_finite_map_that_no_other_image_changes(self) -> None:
        """Check that a fitted score's map depends on the image, and on no image before it."""
        scores = scores_of(self._model(), [self.name])
        train = open_split(self._dataset, "train")
        few_images = replace(train, frames=train.frames[:4])
        scores.fit(FitData(World(_CPU), train=few_images, validation=lambda: few_images))

        def score_map(scene_index: int) -> Tensor:
            # `scores` itself refuses several maps, and a map that is not finite.
            (only_map,) = scores(self._scene(scene_index).image, key="").values()
            return only_map

        first = score_map(0)
        other = score_map(1)
        again = score_map(0)
        assert_close(first, again, rtol=0, atol=0, msg="The score keeps state between images.")
        assert not torch.equal(first, other), "Two images get the same map."


class MetricContract(_OnScenes):
    """Tests of a metric. Set `name`, and for depth also `task`."""

    def test_it_is_of_a_sum_and_so_the_same_for_a_split_taken_twice(self) -> None:
        """Check that the values are finite, and do not grow with the number of images."""
        metric = PluginMetric(self.name)
        per_image = self._statistics(metric, [self._scene(0), self._scene(1)])
        once = metric.values(summed(per_image))
        twice = metric.values(summed(per_image + per_image))
        assert all(math.isfinite(value) for value in once.values()), f"A value is undefined: {once}"
        assert_close(twice, once, msg="It grows with the number of images. Divide by a count.")

    def test_an_image_without_ground_truth_changes_nothing(self) -> None:
        """Check that an image with no valid pixel leaves the values as they were."""
        metric = PluginMetric(self.name)
        scene = self._scene(0)
        unlabelled = _Scene(scene.image, torch.full_like(scene.target, MISSING[self.task]))
        per_image = self._statistics(metric, [scene, self._scene(1), unlabelled])
        with_unlabelled = metric.values(summed(per_image))
        without = metric.values(summed(per_image[:-1]))
        assert_close(with_unlabelled, without)

    def _statistics(self, metric: PluginMetric, scenes: list[_Scene]) -> list[Statistics]:
        """Return each scene's sums, from a suite that has only this metric."""
        model = self._model()
        suite = suite_for(model.recipe.spec, model.recipe.spec.protocol())
        suite.measures = [metric]
        predictor = model.predictor(samples=2)
        per_image = []
        with seeded(_CPU):
            for image, target in scenes:
                prediction = predictor(model.input(image), "", target)
                per_image.append(suite.statistics(prediction, Truth(target)))
        return per_image
