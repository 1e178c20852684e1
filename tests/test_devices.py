"""What a GPU needs, shown without one.

A meta tensor has no values, so reading one, or a shape that depends on one, is an error.
"""

from contextlib import contextmanager, nullcontext
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy import stats
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from full_suites import image_of, moved_to, suite_of
from pixeldoubt.common import precision
from pixeldoubt.inference import sampling_mode
from pixeldoubt.likelihoods import LIKELIHOODS, student
from pixeldoubt.metrics import (
    summed,
)
from pixeldoubt.metrics.reductions import Addends, Later, on_host
from pixeldoubt.models.network import _joined
from pixeldoubt.models.smp import SmpNetwork
from pixeldoubt.runs import Model, load_recipe
from pixeldoubt.scores import SCORES, Activations
from pixeldoubt.scores.distances import Distance
from pixeldoubt.scores.patches import Patches
from pixeldoubt.scores.tail_probability import minus_log_tail_probability

META, SIZE = torch.device("meta"), (48, 64)
both_tasks = pytest.mark.parametrize("task", ["segmentation", "depth"])


class Watch(TorchDispatchMode):
    """Fails on an operation that has a tensor from the host, or one of float64."""

    def __torch_dispatch__(self, function, _types, arguments=(), keywords=None):
        results = function(*arguments, **keywords or {})
        found = [x for x in tree_leaves([arguments, keywords, results]) if torch.is_tensor(x)]
        if any(x.is_meta for x in found):
            assert all(x.is_meta or not x.ndim for x in found), f"{function} has a host tensor"
            assert all(x.dtype != torch.float64 for x in found), f"{function} has float64"
        return results


@contextmanager
def like_an_apple_gpu(kind="meta"):
    with pytest.MonkeyPatch.context() as patch, Watch():
        patch.setattr(precision, "WITHOUT_FLOAT64", {kind})
        yield


def fetched(value):
    """The tensors that `on_host` would fetch."""
    if isinstance(value, Later | dict | list):
        parts = (
            value.parts
            if isinstance(value, Later)
            else tree_leaves(value, lambda x: x is not value)
        )
        return [x for part in parts for x in fetched(part)]
    return [value] if torch.is_tensor(value) else []


@both_tasks
def test_metrics_stay_on_the_device_and_send_back_as_much_for_any_image(task):
    sizes = []
    for size in SIZE, (480, 640):
        suite, (prediction, truth) = suite_of(task), image_of(task, size)
        prediction, truth = (
            moved_to(META, prediction),
            suite.prepared(truth).to(META),
        )
        with like_an_apple_gpu():
            sizes.append(sum(x.nbytes for x in fetched(suite.reduced(prediction, truth))))
    assert 0 < sizes[0] == sizes[1] < 3e6


def test_the_watch_catches_what_it_should():
    values = torch.ones(3, device=META)
    strays = values.cpu, values.sum().item, values.nonzero, values.double
    for stray in *strays, lambda: values + torch.ones(3).to(META):
        with pytest.raises((AssertionError, RuntimeError)), like_an_apple_gpu():
            stray()


@pytest.mark.parametrize("name", [x for x in LIKELIHOODS if "distilled" not in x])
def test_sampling_stays_on_the_device(name, monkeypatch):
    is_depth = LIKELIHOODS[name].task == "depth"
    recipe = load_recipe(f"scenes{'-depth' * is_depth}/tiny", {"likelihood.name": name})
    model = Model(recipe).to(META).eval()
    monkeypatch.setattr(
        sampling_mode, "_agree", lambda *_: True
    )  # a check of the first image alone
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    monkeypatch.setattr(torch, "Generator", lambda _, made=torch.Generator: made())
    image, target = torch.empty(3, *SIZE, device=META), torch.empty(SIZE, device=META)
    with like_an_apple_gpu():
        prediction = (predictor := model.predictor(4))(image, "key", target)
    assert prediction.total.is_meta
    assert predictor.sampler.obstacle is None


@pytest.mark.parametrize("name", SCORES)
def test_scores_stay_on_the_device(name):
    score, empty = SCORES[name](), partial(torch.empty, device=META)
    if isinstance(score, Distance):
        shapes = {"centre": [8], "whiten": [8, 8], "points": [9, 8], "spreads": [2]}
        score.state = {key: empty(shape) for key, shape in shapes.items()}
    found, knots = Activations(empty(8, 6, 8), empty(4, 12, 16)), empty(2, 5)
    with like_an_apple_gpu():
        assert minus_log_tail_probability(score(found), knots).is_meta


@both_tasks
def test_without_float64_every_metric_is_the_same(task):
    suite, images = suite_of(task), [image_of(task) for _ in range(3)]
    expected = suite.values(summed([suite.statistics(*image) for image in images]))
    with like_an_apple_gpu("cpu"):
        statistics = [suite.statistics(*image) for image in images]
    assert suite.values(summed(statistics)) == pytest.approx(expected, 1e-4, 1e-5, nan_ok=True)


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_sums_in_fixed_point_do_not_drift(scale):
    values = torch.full((2**22,), 0.7 * scale)
    with like_an_apple_gpu("cpu"):
        addends = Addends.of(values)
        (found,) = on_host(addends.scaled(addends.by(torch.zeros(len(values)).long(), 1)))
    assert not addends.values.is_floating_point()
    assert found == pytest.approx(len(values) * values[0].item(), rel=1e-12, abs=0)


@pytest.mark.parametrize(("kind", "near"), [(torch.float64, 1e-6), (torch.float32, 1e-5)])
def test_students_distribution_is_scipys(kind, near):
    dof, values = 2 + np.geomspace(1e-3, 1e9, 60)[:, None], np.sinh(np.linspace(-9, 9, 99))
    tensors = [torch.tensor(x, dtype=kind) for x in (values, dof)]
    assert student.cdf(*tensors).numpy() == pytest.approx(stats.t.cdf(values, dof), abs=near)
    assert student.log_peak(tensors[1]).numpy() == pytest.approx(stats.t.logpdf(0, dof), abs=near)


class RefusingUnevenPooling(TorchDispatchMode):
    """Fails, as `mps` does, on adaptive pooling to a size that does not divide the input's."""

    def __torch_dispatch__(self, function, _types, arguments=(), keywords=None):
        if "adaptive_avg_pool2d" in str(function):
            maps, (height, width) = arguments
            assert maps.shape[-2] % height == maps.shape[-1] % width == 0
        return function(*arguments, **keywords or {})


@pytest.mark.parametrize("grid", [(5, 7), (13, 3), (1, 1), (20, 40)])
def test_patches_are_labelled_as_by_adaptive_pooling(grid):
    target = (torch.rand(13, 22) < 0.5).long()
    shares = F.adaptive_avg_pool2d(torch.stack([1 - target, target]).float(), grid).flatten(1)
    places = torch.arange(shares.shape[1]).float().view(1, *grid)
    with RefusingUnevenPooling():
        patches = Patches.of(Activations(places, torch.zeros(2, *grid)), target, 1000)
    assert len(patches.labels) == shares.shape[1]
    assert torch.equal(patches.labels, shares.argmax(0)[patches.features[:, 0].long()])


def test_levels_of_features_are_joined_as_by_adaptive_pooling():
    level = torch.randn(1, 4, 13, 22)
    with RefusingUnevenPooling():
        joined = _joined([level], (40, 56))
    torch.testing.assert_close(joined, F.normalize(F.adaptive_avg_pool2d(level, (5, 7))))


@pytest.mark.parametrize("decoder", ["pspnet", "upernet"])
def test_a_pooling_pyramid_takes_sizes_that_do_not_divide(decoder):
    network = SmpNetwork("resnet18", decoder, 3).to(META).eval()
    with RefusingUnevenPooling():
        assert network.decode(network.encode(torch.empty(1, 3, 64, 160, device=META))).is_meta
