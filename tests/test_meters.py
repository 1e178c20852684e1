"""The metrics in a user's own loop."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy import stats
from sklearn.metrics import jaccard_score, log_loss, roc_auc_score

from pixeldoubt.errors import UserError
from pixeldoubt.metrics import DepthMeter, SegmentationMeter


@pytest.mark.parametrize(("ignored", "bins"), [(255, 15), (-100, 4), (3, 30)])
def test_batches_give_what_scikit_learn_does_on_all_pixels(ignored, bins):
    logits, labels = torch.randn(5, 3, 4, 6, requires_grad=True), torch.randint(3, (5, 8, 12))
    labels[:, 0], labels[3] = ignored, ignored
    meter = SegmentationMeter(3, from_logits=True, ignore_index=ignored, bins=bins)
    for part in slice(2), slice(2, None):
        meter.update(logits[part], labels[part])
    full = F.interpolate(logits.detach(), (8, 12), mode="bilinear").softmax(1)
    found, truth = full.movedim(1, -1)[labels != ignored].numpy(), labels[labels != ignored].numpy()
    hits, confidence = found.argmax(1) == truth, found.max(1)
    expected = {
        "miou": jaccard_score(truth, found.argmax(1), average="macro"),
        "nll": log_loss(truth, found),
        "ece": abs(np.bincount((confidence * bins).astype(int), hits - confidence)).sum()
        / len(hits),
        "error_auroc": roc_auc_score(~hits, stats.entropy(found, axis=1)),
    }
    values = meter.compute()
    assert {name: values[name] for name in expected} == pytest.approx(expected, abs=1e-3)
    assert meter.intervals()["nll"]["low"] < values["nll"]
    meter.reset()
    with pytest.raises(UserError, match="Call update first"):
        meter.compute()


def test_one_channel_is_a_sigmoid():
    logits, labels = 3 * torch.randn(2, 1, 8, 8), torch.rand(2, 1, 8, 8).round()
    for batch in logits.sigmoid(), {"logits": logits}, {"probs": logits.sigmoid().numpy()}:
        (meter := SegmentationMeter(["no", "yes"])).update(batch, labels)
        expected = F.binary_cross_entropy_with_logits(logits, labels).item()
        assert meter.compute()["nll"] == pytest.approx(expected, rel=1e-4)


def test_depth_with_samples_scores_and_holes_merges():
    target, means = 1 + torch.rand(4, 6, 8), 1 + torch.rand(4, 3, 6, 8)
    target[:, 0], unseen = 65535, torch.rand(4, 6, 8) < 0.3
    batch = {"mean": means, "variance": torch.full((4, 6, 8), 0.25), "score_x": unseen.float()}
    first, second = (DepthMeter(ignore_index=65535) for _ in range(2))
    for meter, part in (first, slice(1)), (second, slice(1, None)):
        meter.update(
            {k: x[part] for k, x in batch.items()} | {"family": "laplace"},
            target[part],
            unseen[part],
        )
    first.merge_state(second)
    densities = stats.laplace(means, 0.125**0.5).pdf(target[:, None]).mean(1)[:, 1:]
    assert first.compute()["nll"] == pytest.approx(-np.log(densities).mean(), rel=1e-5)
    assert first.compute()["ood_auroc_x"] == 1


@pytest.mark.parametrize(
    ("batch", "labels", "message"),
    [
        (torch.randn(2, 3, 4, 4), torch.zeros(2, 4, 4), "Give logits as 'logits'"),
        (torch.full((2, 3, 4, 4), 1 / 3), torch.full((2, 4, 4), -100), r"holds \[-100\]"),
        (torch.full((2, 3, 4, 4), 1 / 3), torch.zeros(3, 4, 4), "has 2 images"),
        (torch.full((3, 4, 4), 1 / 3), torch.zeros(4, 4), r"\(B, H, W\)"),
        ({"score_x": torch.zeros(2, 4, 4)}, torch.zeros(2, 4, 4), "unlike the images before"),
    ],
)
def test_a_bad_batch_is_refused_and_adds_nothing(batch, labels, message):
    (meter := SegmentationMeter(3)).update(
        torch.eye(3).view(1, 3, 1, 3), torch.arange(3).view(1, 1, 3)
    )
    with pytest.raises(UserError, match=message):
        meter.update(batch, labels)
    assert meter.compute()["accuracy"] == 1


def test_only_images_of_one_kind_add_up():
    depth, unseen = 1 + torch.rand(2, 4, 6), torch.rand(2, 4, 6) < 0.5
    full, meter = {"mean": depth, "variance": depth}, DepthMeter()
    with pytest.raises(UserError, match="image 1 of the batch"):
        meter.update(depth * torch.tensor([1, torch.nan])[:, None, None], depth)
    meter.update(full, depth, unseen)
    with pytest.raises(UserError, match="without unseen"):
        meter.update(full, depth)
    with pytest.raises(UserError, match="more than 0 and 1"):
        meter.update(full, depth, 255 * unseen)
    for other, batch in (DepthMeter(), depth), (DepthMeter([0, 10]), full):
        other.update(batch, depth, unseen)
        with pytest.raises(UserError, match="unlike the images before it"):
            meter.merge_state(other)
