import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as sklearn
from sklearn.calibration import calibration_curve

from pixeldoubt.common.targets import VOID
from pixeldoubt.errors import UserError
from pixeldoubt.inference import combine_classes, combine_depths
from pixeldoubt.likelihoods import ClassDistribution
from pixeldoubt.likelihoods.distributions import Normal
from pixeldoubt.metrics import DepthMetrics, SegmentationMetrics, bootstrap, estimate, summed


def segmentation(classes):
    return SegmentationMetrics([str(index) for index in range(classes)])


def class_statistics(metrics, probabilities, labels):
    prediction = combine_classes([ClassDistribution(torch.as_tensor(probabilities)[None])])
    return metrics.statistics(prediction, torch.as_tensor(labels))


def depth_statistics(metrics, mean, truth, sigma=1.0):
    mean, truth = torch.tensor(mean, dtype=torch.float64), torch.tensor(truth, dtype=torch.float64)
    sample = Normal(mean[None], torch.full_like(mean, math.log(sigma))[None])
    return metrics.statistics(combine_depths([sample], truth), truth)


class TestSegmentation:
    @given(st.integers(0, 1000), st.integers(3, 8))
    def test_agrees_with_scikit_learn(self, seed, classes):
        rng, metrics = np.random.default_rng(seed), segmentation(classes)
        probabilities = rng.dirichlet(np.full(classes, 0.6), (3, 9, 11))
        labels = rng.choice([*range(classes - 1), VOID], (3, 9, 11)).astype(np.uint8)
        labels[1] = VOID
        pairs = zip(probabilities.transpose(0, 3, 1, 2), labels, strict=True)
        found = metrics.values(summed([class_statistics(metrics, *pair) for pair in pairs]))

        p, y = probabilities[labels != VOID], labels[labels != VOID]
        guess, one_hot = p.argmax(1), np.eye(classes)[y]
        accuracy, confidence = calibration_curve(guess == y, p.max(1), n_bins=15)
        counts = np.histogram(p.max(1), 15, (0, 1))[0]
        frequency, mean = calibration_curve(one_hot.ravel(), p.ravel(), n_bins=20)
        expected = {
            "miou": sklearn.jaccard_score(y, guess, average="macro"),
            "iou/0": sklearn.jaccard_score(y == 0, guess == 0),
            "accuracy": sklearn.accuracy_score(y, guess),
            "nll": sklearn.log_loss(y, p, labels=range(classes)),
            "brier": np.square(p - one_hot).sum(1).mean(),
            "ece": np.average(abs(accuracy - confidence), weights=counts[counts > 0]),
            "calibration_mse": np.square(frequency - (np.floor(mean * 20) + 0.5) / 20).mean(),
            "aleatoric_mean": stats.entropy(p, axis=1).mean(),
            "epistemic_mean": 0,
        }
        assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-9)

    def test_forty_million_pixels_do_not_drift(self):
        metrics = segmentation(2)
        probabilities = torch.tensor([0.75, 0.25]).view(2, 1, 1).expand(2, 1000, 2000)
        labels = (torch.arange(2000) % 2).expand(1000, 2000)
        image = class_statistics(metrics, probabilities, labels)
        assert sum(values.nbytes for values in image.values()) < 1000
        total = summed([image] * 20)
        assert total["pixels"] == 40_000_000
        assert metrics.values(total)["ece"] == 0.25

    def test_sums_are_wider_than_float32(self):
        # Unlike 0.75, this confidence has no exact sum in float32.
        probabilities = torch.tensor([0.7, 0.3]).view(2, 1, 1).expand(2, 1000, 1000)
        image = class_statistics(segmentation(2), probabilities, torch.zeros(1000, 1000))
        assert {values.dtype.name for values in image.values()} == {"int64", "float64"}
        ece = segmentation(2).values(image)["ece"]
        assert ece == pytest.approx(1 - probabilities[0, 0, 0].item(), abs=1e-10)

    def test_logits_are_not_taken_for_probabilities(self):
        for values in [[[2.0]], [[-1.0]]], [[[2.0]], [[1.0]]]:
            with pytest.raises(UserError, match="apply softmax"):
                class_statistics(segmentation(2), values, [[0]])

    def test_uint8_labels_do_not_overflow_and_absent_classes_are_left_out(self):
        metrics, labels = segmentation(19), torch.tensor([[0, 18], [18, 0]], dtype=torch.uint8)
        probabilities = torch.eye(19)[labels.long()].permute(2, 0, 1)
        found = estimate(metrics, [class_statistics(metrics, probabilities, labels)])
        assert [found[name]["value"] for name in ("miou", "ece", "nll")] == [1, 0, 0]
        assert found["iou/7"] == {"value": None, "low": None, "high": None}

    def test_a_bin_holds_its_upper_edge(self):
        image = class_statistics(segmentation(3), [[[0.75]], [[0.25]], [[0.0]]], [[0]])
        assert image["class_count"].nonzero()[0].tolist() == [0, 4, 14]

    def test_an_impossible_label_has_a_finite_nll(self):
        metrics = segmentation(2)
        found = metrics.values(class_statistics(metrics, [[[1.0]], [[0.0]]], [[1]]))
        assert found["nll"] == pytest.approx(-math.log(1e-12))

    def test_a_label_out_of_range_is_refused(self):
        with pytest.raises(UserError, match="labels from 0 to 1"):
            class_statistics(segmentation(2), [[[1.0]], [[0.0]]], [[2]])


class TestDepth:
    @pytest.mark.parametrize(("average", "rmse"), [("image", 2.0), ("pixel", math.sqrt(5))])
    def test_errors_are_averaged_as_the_protocol_says(self, average, rmse):
        metrics = DepthMetrics(average=average)
        images = [depth_statistics(metrics, [[4.0 + error]], [[4.0]]) for error in (1, 3)]
        images.append(depth_statistics(metrics, [[4.0]], [[0.0]]))  # all holes: not an image of 0
        assert metrics.values(summed(images))["rmse"] == pytest.approx(rmse)

    @given(st.integers(0, 1000), st.floats(0.2, 2))
    def test_agrees_with_scipy_and_scikit_learn(self, seed, sigma):
        rng, metrics = np.random.default_rng(seed), DepthMetrics()
        truth = rng.uniform(1, 9, (3, 9, 11))
        mean = truth * rng.lognormal(0, 0.3, truth.shape)
        truth[rng.random(truth.shape) < 0.2] = rng.choice([0, np.nan, np.inf])
        images = [depth_statistics(metrics, *pair, sigma) for pair in zip(mean, truth, strict=True)]
        found = metrics.values(summed(images))

        valid = np.isfinite(truth) & (truth > 0)
        y, mu, levels = truth[valid], mean[valid], np.arange(1, 100) / 100
        low, high = stats.norm(mu, sigma).interval(levels[:, None])
        coverage = ((low <= y) & (y <= high)).mean(1)
        expected = {
            "abs_rel": sklearn.mean_absolute_percentage_error(y, mu),
            "rmse": sklearn.root_mean_squared_error(y, mu),
            "log10": sklearn.mean_absolute_error(np.log10(y), np.log10(mu)),
            **{f"delta{k}": np.mean(abs(np.log(mu / y)) < k * np.log(1.25)) for k in (1, 2, 3)},
            "nll": -stats.norm(mu, sigma).logpdf(y).mean(),
            "coverage_68": coverage[levels == 0.68][0],
            "coverage_95": coverage[levels == 0.95][0],
            "auce": abs(coverage - levels).mean(),
            "calibration_mse": np.square(coverage - levels).mean(),
            "aleatoric_mean": sigma**2,
            "epistemic_mean": 0,
        }
        assert found == pytest.approx(expected, abs=1e-9)

    def test_a_depth_range_masks_targets_and_clamps_predictions(self):
        metrics = DepthMetrics([0.001, 10])
        image = depth_statistics(metrics, [[50.0, 1.0, 1.0]], [[8.0, 10.0, 0.001]])
        assert image["pixels"] == 1
        assert metrics.values(image)["rmse"] == pytest.approx(2)

    def test_a_negative_prediction_is_simply_wrong(self):
        found = DepthMetrics().values(depth_statistics(DepthMetrics(), [[-2.0]], [[2.0]]))
        assert (found["delta3"], found["rmse"]) == (0, 4)
        assert math.isfinite(found["log10"])

    def test_with_no_valid_pixel_every_metric_is_undefined(self):
        images = [depth_statistics(DepthMetrics(), [[1.0]], [[0.0]])] * 2
        for found in estimate(DepthMetrics(), images).values():
            assert found == {"value": None, "low": None, "high": None}


class TestIntervals:
    errors = np.random.default_rng(0).uniform(0, 1, 60)

    def images(self):
        return [depth_statistics(DepthMetrics(), [[1 + error]], [[1.0]]) for error in self.errors]

    def test_agree_with_scipy(self):
        found = estimate(DepthMetrics(), self.images())["abs_rel"]
        oracle = stats.bootstrap([self.errors], np.mean, method="percentile", rng=0)
        assert found["value"] == pytest.approx(self.errors.mean())
        assert (found["low"], found["high"]) == pytest.approx(oracle.confidence_interval, abs=0.01)

    def test_follow_the_skew_of_a_metric_that_rests_on_a_few_images(self):
        errors = self.errors**30
        images = [depth_statistics(DepthMetrics(), [[1 + error]], [[1.0]]) for error in errors]
        found = estimate(DepthMetrics(), images)["abs_rel"]
        bca, plain = (
            stats.bootstrap([errors], np.mean, method=method, rng=0).confidence_interval
            for method in ("BCa", "percentile")
        )
        assert (found["low"], found["high"]) == pytest.approx(bca, abs=(bca.high - plain.high) / 2)

    def test_repeats_within_a_block_do_not_narrow_them(self):
        once = estimate(DepthMetrics(), self.images())["abs_rel"]
        repeated = estimate(DepthMetrics(), self.images() * 4, list(range(60)) * 4)["abs_rel"]
        assert repeated == pytest.approx(once)

    def test_one_block_has_none(self):
        found = estimate(DepthMetrics(), self.images(), ["video"] * 60)["abs_rel"]
        assert found == {"value": pytest.approx(self.errors.mean()), "low": None, "high": None}

    def test_hold_a_known_answer_95_times_in_100(self, monkeypatch):
        """The model claims 0.9, and is right on from 40% to 80% of the pixels of a block."""
        draws = bootstrap.draw_blocks(40)[:300]
        monkeypatch.setattr(bootstrap, "draw_blocks", lambda *_: draws)
        rng, metrics, trials = np.random.default_rng(0), segmentation(2), 150
        probabilities = torch.tensor([0.9, 0.1]).view(2, 1, 1).expand(2, 1, 20)
        by_hits = [
            class_statistics(metrics, probabilities, torch.arange(20)[None] >= hits)
            for hits in range(21)
        ]
        true = {"accuracy": 0.6, "ece": 0.3, "brier": 0.66, "miou": 0.3}
        covered = dict.fromkeys(true, 0)
        for accuracies in rng.uniform(0.4, 0.8, (trials, 40)):
            images = [by_hits[hits] for hits in rng.binomial(20, accuracies.repeat(3))]
            found = estimate(metrics, images, np.arange(40).repeat(3).tolist())
            for name, value in true.items():
                covered[name] += found[name]["low"] <= value <= found[name]["high"]
        assert all(0.9 <= count / trials <= 0.99 for count in covered.values()), covered
