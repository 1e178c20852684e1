"""Classes that are combined in bands of rows give the figures of the whole image."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.metrics import log_loss

from pixeldoubt import evaluate
from pixeldoubt.common import threads
from pixeldoubt.inference import Predictor, SinglePass, bands, combine_classes
from pixeldoubt.inference.combining import combine_samples
from pixeldoubt.likelihoods import ClassDistribution, Softmax
from pixeldoubt.metrics import (
    SegmentationMeter,
    SegmentationMetrics,
    SegmentationSuite,
    Truth,
    summed,
)

SIZE = 70, 48
CLASSES = 5


@pytest.fixture(params=["in memory", "in a file"])
def _thin_bands(request, monkeypatch):
    monkeypatch.setattr(bands, "_VALUES_ON_A_CPU", 1)
    if request.param == "in a file":
        monkeypatch.setattr(bands, "_MOST_HELD_BYTES", 0)


@pytest.mark.usefixtures("_thin_bands")
@pytest.mark.parametrize("samples", [1, 3])
@pytest.mark.parametrize("grid", [(18, 12), (70, 48), (69, 48), (70, 11), (90, 60)])
def test_a_meter_agrees_with_whole_probabilities(grid, samples):
    logits = 3 * torch.randn(samples, CLASSES, *grid)
    labels = torch.randint(CLASSES, SIZE)
    labels[20:40, :9] = 255
    meter = SegmentationMeter(CLASSES, from_logits=True)
    meter.update(logits[None], labels[None])

    resized = F.interpolate(logits, SIZE, mode="bilinear").split(1)
    whole = combine_classes(ClassDistribution(x.softmax(1), x) for x in resized)
    suite = SegmentationSuite(SegmentationMetrics([str(label) for label in range(CLASSES)]))
    expected = suite.values(summed([suite.statistics(whole, Truth(labels))]))
    values = meter.compute()
    assert values == pytest.approx(expected, rel=2e-3, abs=2e-4, nan_ok=True)

    valid = labels != 255
    probabilities = whole.probabilities[:, valid].T.double()
    probabilities /= probabilities.sum(1, keepdim=True)
    assert values["nll"] == pytest.approx(log_loss(labels[valid], probabilities), rel=1e-5)


@pytest.mark.parametrize("flags", [{"samples": 1}, {"samples": 3, "mirror": True}])
def test_a_run_has_the_same_record_in_bands(segmentation_run, flags, monkeypatch):
    whole = evaluate(segmentation_run, **flags).overall
    monkeypatch.setattr(bands, "_VALUES_ON_A_CPU", 1)
    in_bands = evaluate(segmentation_run, **flags).overall
    assert in_bands == pytest.approx(whole, rel=2e-3, abs=2e-3)
    for name in "nll", "aleatoric_mean", "logit_sigma_mean":
        assert in_bands[name] == pytest.approx(whole[name], rel=1e-5)


def test_a_users_likelihood_sees_the_whole_image(monkeypatch):
    class Spatial(Softmax):
        def distribution(self, output, size=None):
            return ClassDistribution(F.interpolate(output, size).softmax(1))

    monkeypatch.setattr(bands, "_VALUES_ON_A_CPU", 1)
    monkeypatch.setattr(bands, "_MOST_WHOLE_VALUES", 1)
    output = torch.randn(1, CLASSES, 9, 6)
    sample = Predictor(SinglePass(torch.nn.Identity()), Spatial(CLASSES)).read(output, "")
    prediction = combine_samples([sample], "segmentation", SIZE, keep_probabilities=False)
    assert torch.equal(prediction.prediction.long(), F.interpolate(output, SIZE)[0].argmax(0))


def test_a_band_of_sure_logits_keeps_its_digits_beside_one_that_is_not():
    joined = bands.JoinedBands((2, 3))
    joined.add(slice(0, 1), {"entropy": torch.ones(1, 3)})
    joined.add(slice(1, 2), {"entropy": torch.full((1, 3), 1e-60, dtype=torch.float64)})
    np.testing.assert_array_equal(joined.maps["entropy"], [[1] * 3, [1e-60] * 3])


def test_a_loop_that_reuses_its_tensor_still_gives_distinct_samples():
    samples = torch.randn(3, 1, CLASSES, 4, 4).softmax(2)
    buffer = torch.empty_like(samples[0])
    prediction = combine_classes(ClassDistribution(buffer.copy_(sample)) for sample in samples)
    torch.testing.assert_close(prediction.probabilities, samples.mean(0)[0])


def test_threads_change_no_figure(monkeypatch):
    logits = torch.randn(1, 2, CLASSES, *SIZE)
    labels = torch.randint(CLASSES, (1, *SIZE))

    def values():
        meter = SegmentationMeter(CLASSES, from_logits=True)
        meter.update(logits, labels, labels == 0)
        return meter.compute()

    on_one_thread = values()
    monkeypatch.setattr(threads, "_LEAST_PIXELS", 0)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    np.testing.assert_equal(values(), on_one_thread)
