"""What a GPU needs, shown without one.

A meta tensor has no values, so reading one, or a shape that depends on one, is an error. The
metrics do read their sums, so they get a `Remote`: a meta tensor with its values behind it.
"""

from contextlib import contextmanager, nullcontext
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy import stats
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from full_suites import image_of, moved_to, suite_of
from pixeldoubt.common import precision
from pixeldoubt.inference import sampling
from pixeldoubt.likelihoods import LIKELIHOODS, student
from pixeldoubt.metrics import EceAndAuse, summed
from pixeldoubt.models.network import _join_levels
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
def like_an_apple_gpu():
    with pytest.MonkeyPatch.context() as patch, Watch():
        patch.setattr(precision, "WITHOUT_FLOAT64", {"meta"})
        yield


class Remote(torch.Tensor):
    """A tensor that claims to be on the meta device, while its values are on the host."""

    def __new__(cls, held):
        layout = {"strides": held.stride(), "dtype": held.dtype, "device": META}
        remote = torch.Tensor._make_wrapper_subclass(cls, held.shape, **layout)
        remote.held = held
        return remote

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise AssertionError("A Remote is used outside a RemoteDevice")

    def numpy(self, force=False):
        assert force, "A tensor on a device is no array"
        return self.cpu().numpy()


class RemoteDevice(TorchDispatchMode):
    """Computes with `Remote` tensors by the rules of a GPU, and counts the bytes that come back."""

    def __init__(self, has_float64):
        super().__init__()
        self.has_float64 = has_float64
        self.fetched_bytes = 0

    def __torch_dispatch__(self, function, _types, arguments=(), keywords=None):
        keywords = dict(keywords or {})
        tensors = [x for x in tree_leaves([arguments, keywords]) if torch.is_tensor(x)]
        is_from_device = any(isinstance(x, Remote) for x in tensors)
        if is_from_device:
            assert all(x.is_meta or not x.ndim for x in tensors), f"{function} has a host tensor"
        is_to_device = is_from_device
        if keywords.get("device") is not None:
            is_to_device = keywords["device"] == META
            keywords["device"] = torch.device("cpu")

        arguments, keywords = tree_map_only(Remote, lambda x: x.held, (arguments, keywords))
        results = function(*arguments, **keywords)
        if is_to_device:
            return tree_map_only(torch.Tensor, self._on_device, results)
        if is_from_device:
            self.fetched_bytes += results.nbytes
        return results

    def _on_device(self, tensor):
        assert self.has_float64 or tensor.dtype != torch.float64
        return Remote(tensor)


@both_tasks
def test_metrics_stay_on_the_device_and_send_back_only_sums(task):
    fetched_bytes = []
    for size in (96, 128), (288, 384):
        suite, (prediction, truth) = suite_of(task), image_of(task, size)
        expected = suite.values(summed([suite.statistics(prediction, truth)]))
        with RemoteDevice(has_float64=True) as device:
            statistics = suite.statistics(moved_to(META, prediction), truth)
        assert suite.values(summed([statistics])) == pytest.approx(expected, nan_ok=True)
        fetched_bytes.append(device.fetched_bytes)
    small, large = fetched_bytes
    assert 0 < large < 1.1 * small < 5e6


class HostGenerator:
    """Stands in for `torch.Generator`, which the simulated device does not have."""

    def __new__(cls, _device, real=torch.Generator):
        return real()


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
    monkeypatch.setattr(sampling, "_agree", lambda *_: True)  # a check of the first image alone
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    monkeypatch.setattr(torch, "Generator", HostGenerator)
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
def test_without_float64_every_metric_is_the_same(task, monkeypatch):
    suite, images = suite_of(task), [image_of(task) for _ in range(3)]
    expected = suite.values(summed([suite.statistics(*image) for image in images]))
    monkeypatch.setattr(precision, "WITHOUT_FLOAT64", {"meta"})
    with RemoteDevice(has_float64=False):
        statistics = [suite.statistics(moved_to(META, x), truth) for x, truth in images]
    assert suite.values(summed(statistics)) == pytest.approx(expected, 1e-4, 1e-5, nan_ok=True)


def test_without_float64_sums_do_not_drift(monkeypatch):
    monkeypatch.setattr(precision, "WITHOUT_FLOAT64", {"cpu"})
    # Unlike 0.75, this confidence has no exact sum in float32.
    probabilities = torch.tensor([0.7, 0.3]).view(2, 1, 1).expand(2, 1000, 1000)
    metrics, labels = EceAndAuse(), torch.zeros(1000, 1000)
    total = summed([metrics.statistics(probabilities, labels, labels)])
    assert metrics.values(total)["ece"] == pytest.approx(1 - probabilities.max().item(), abs=1e-10)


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
        patches = Patches.draw(Activations(places, torch.zeros(2, *grid)), target, 1000)
    assert len(patches.labels) == shares.shape[1]
    assert torch.equal(patches.labels, shares.argmax(0)[patches.features[:, 0].long()])


def test_levels_of_features_are_joined_as_by_adaptive_pooling():
    level = torch.randn(1, 4, 13, 22)
    with RefusingUnevenPooling():
        joined = _join_levels([level], (40, 56))
    torch.testing.assert_close(joined, F.normalize(F.adaptive_avg_pool2d(level, (5, 7))))


@pytest.mark.parametrize("decoder", ["pspnet", "upernet"])
def test_a_pooling_pyramid_takes_sizes_that_do_not_divide(decoder):
    network = SmpNetwork("resnet18", decoder, 3).to(META).eval()
    with RefusingUnevenPooling():
        assert network.decode(network.encode(torch.empty(1, 3, 64, 160, device=META))).is_meta
