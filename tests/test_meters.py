"""The metrics in a user's own loop."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from pytorch_lightning import LightningModule, Trainer
from scipy import special, stats
from sklearn.metrics import jaccard_score, log_loss, roc_auc_score
from torch import nn
from torch.utils.data import DataLoader
from torchmetrics import MetricCollection
from torchmetrics.classification import MulticlassAccuracy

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


def shifted_square():
    """Labels, and the (2, H, W) probabilities of the same square 3 pixels on: a Dice of 0.75."""
    labels = np.zeros((24, 32), np.uint8)
    labels[4:16, 4:16] = 1
    foreground = np.where(np.roll(labels, 3, axis=1), 0.9, 0.1)
    return labels, np.stack([1 - foreground, foreground])


def test_two_classes_in_a_volume_of_one_slice_are_not_two_sigmoids():
    labels, probabilities = shifted_square()
    meter = SegmentationMeter(["background", "square"])
    meter.update(probabilities[None, :, None], labels[None])
    assert meter.compute()["dice"] == pytest.approx(0.75)

    sigmoids = np.stack([probabilities[1], 0.8 * probabilities[1]])[None, :, None]
    for batch in {"probs": sigmoids}, {"logits": special.logit(sigmoids), "sample_count": 2}:
        meter.reset()
        meter.update(batch, labels[None])
        assert meter.compute()["dice"] == pytest.approx(0.75)
        assert meter.compute()["epistemic_mean"] > 0


def test_two_maps_of_logits_are_refused_whatever_their_values():
    labels, probabilities = shifted_square()
    shared_noise = np.random.default_rng(0).normal(0, 1.2, labels.shape)
    all_background = np.stack([np.full(labels.shape, 5.0), np.full(labels.shape, -5.0)])
    meter = SegmentationMeter(2, from_logits=True)
    for logits in np.log(probabilities) + shared_noise, all_background:
        with pytest.raises(UserError, match="If they are two classes"):
            meter.update(logits[None, :, None], labels[None])
    meter.update((np.log(probabilities) + shared_noise)[None], labels[None])
    assert meter.compute()["dice"] == pytest.approx(0.75)


def test_axes_that_are_not_of_samples_are_refused():
    depth = 2 + torch.rand(3, 6, 8)
    with_variance = torch.stack([depth, 0.16 * depth**2], dim=1)
    shares = torch.randn(3, 2, 6, 8).softmax(1)
    for batch, message in [
        (with_variance, "a mean and a variance"),
        ({"mean": with_variance}, "a mean and a variance"),
        ({"mean": with_variance.log(), "family": "log_gaussian"}, "a mean and a variance"),
        (with_variance.movedim(1, -1), r"must be \(h, w\)"),
        (depth[..., None].expand(3, 6, 8, 10), "last two axes"),
        ({"mean": depth, "sample_count": 2}, "hold 1 sample"),
        ({"score_anomaly": shares}, "classes and not samples"),
    ]:
        with pytest.raises(UserError, match=message):
            DepthMeter().update(batch, depth)


@pytest.mark.parametrize(
    ("scales", "stated"), [([0.6, 1.4], {"sample_count": 2}), ([1, 1.5, 2.2], {})]
)
def test_depth_samples_may_disagree(scales, stated):
    frames = 2 + torch.rand(6, 8) + torch.rand(len(scales), 6, 8) / 1000
    samples = frames[:, None] * torch.tensor(scales)[:, None, None]
    meter = DepthMeter()
    meter.update({"mean": samples, **stated}, frames * np.mean(scales))
    assert meter.compute()["rmse"] == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize("count", [2, 3])
def test_there_may_be_as_many_samples_as_images_and_classes(count):
    members = torch.randn(count, count, 6, 8) + 20 * torch.arange(count)[:, None, None, None]
    logits = members + torch.randn(count, *members.shape) / 1000
    labels = torch.randint(count, (count, 6, 8))
    meter = SegmentationMeter(count, from_logits=True)
    meter.update(logits, labels)
    expected = F.nll_loss(logits.softmax(2).mean(1).log(), labels)
    assert meter.compute()["nll"] == pytest.approx(float(expected), rel=1e-4)


def test_a_mask_must_have_the_shape_of_the_target():
    depth = 1 + torch.rand(2, 4, 6)
    with pytest.raises(UserError, match=r"unseen has the shape \(6, 4\)"):
        DepthMeter().update(depth, depth, (depth > 1.5).transpose(1, 2))
    with pytest.raises(UserError, match="unseen has 1 images"):
        DepthMeter().update(depth, depth, depth[:1] > 1.5)


@pytest.mark.parametrize(
    "classes", [2, ["_background_", "a"], ["BG", "a"], ["Background", "a"], ["__background__", "a"]]
)
def test_the_background_is_left_out_of_dice_however_it_is_spelt(classes):
    labels, probabilities = shifted_square()
    meter = SegmentationMeter(classes)
    meter.update(probabilities[None], labels[None])
    assert meter.compute()["dice"] == pytest.approx(0.75)
    assert meter.dice_classes == ["1" if classes == 2 else "a"]


def read_only(array):
    return np.broadcast_to(array, array.shape)


LAYOUTS = {
    "bool": lambda x: x.astype(bool),
    "uint16": lambda x: x.astype(np.uint16),
    "uint32": lambda x: x.astype(np.uint32),
    "uint64": lambda x: x.astype(np.uint64),
    "big-endian": lambda x: x.astype(">u2"),
    "big-endian floats": lambda x: x.astype(">f4"),
    "float16": lambda x: x.astype(np.float16),
    "negative strides": lambda x: x[:, ::-1].copy()[:, ::-1],
    "Fortran order": np.asfortranarray,
    "read-only": read_only,
    "channel first": lambda x: x[:, None],
    "channel last": lambda x: x[..., None],
    "list of arrays": list,
    "list of tensors": lambda x: list(torch.tensor(x)),
    "torch uint16": lambda x: torch.tensor(x).to(torch.uint16),
    "torch bfloat16": lambda x: torch.tensor(x).bfloat16(),
    "torch strided": lambda x: torch.tensor(x).mT.contiguous().mT,
    "palette image": lambda x: Image.fromarray(x[0]).convert("P"),
    "16-bit images": lambda x: [Image.fromarray(x[0].astype(np.uint16))],
    "bilevel images": lambda x: [Image.fromarray(x[0] > 0)],
    "bilevel tensor": lambda x: torch.from_numpy(np.array(Image.fromarray(x[0] > 0)))[None],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_targets_and_masks_may_have_any_common_type_and_layout(layout):
    labels, probabilities = shifted_square()
    given = LAYOUTS[layout](labels[None])
    meter = SegmentationMeter(["background", "square"], only=["dice", "ood_auroc_x"])
    meter.update({"probs": probabilities[None], "score_x": labels[None]}, given, given)
    assert meter.compute()["dice"] == pytest.approx(0.75)
    assert meter.compute()["ood_auroc_x"] == 1

    depth = DepthMeter(only=["rmse"])
    depth.update(torch.full((1, 24, 32), 1.5), given)
    assert depth.compute()["rmse"] == pytest.approx(0.5)


def test_a_mark_of_holes_is_found_in_the_targets_own_precision():
    meter = DepthMeter(ignore_index=99.9, only=["rmse"])
    meter.update(torch.full((1, 1, 2), 2.5), torch.tensor([[[2, 99.9]]]))
    assert meter.compute()["rmse"] == pytest.approx(0.5)


def uneven_batches():
    """Batches of 1, 3 and 2 images, whose metrics do not average to those of all images."""
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(6, 3, 4, 6, generator=generator)
    labels = torch.randint(3, (6, 4, 6), generator=generator)
    return list(zip(logits.split([1, 3, 2]), labels.split([1, 3, 2]), strict=True))


def oracle(batches):
    logits, labels = (torch.cat(parts) for parts in zip(*batches, strict=True))
    miou = jaccard_score(labels.flatten(), logits.argmax(1).flatten(), average="macro")
    accuracy = (logits.argmax(1) == labels).double().mean().item()
    return {"miou": miou, "accuracy": accuracy, "nll": F.cross_entropy(logits, labels).item()}


def assert_scores(values, batches, prefix=""):
    for name, expected in oracle(batches).items():
        assert float(values[prefix + name]) == pytest.approx(expected, rel=1e-5), name


def test_a_call_returns_the_metrics_of_the_batch_and_accumulates():
    batches = uneven_batches()
    meter = SegmentationMeter(3, from_logits=True)
    for index, batch in enumerate(batches):
        assert_scores(meter(*batch), [batch])
        with pytest.raises(UserError, match="The target holds"):
            meter(batch[0], batch[1] + 3)
        meter.compute().clear()
        assert_scores(meter.compute(), batches[: index + 1])


@pytest.mark.parametrize("copy_of", [lambda x: x.clone(), lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_the_images_and_goes_on_alone(copy_of):
    first, second, _ = uneven_batches()
    meter = SegmentationMeter(3, from_logits=True)
    meter(*first)
    copied = copy_of(meter)
    copied.update(*second)
    assert_scores(meter.compute(), [first])
    assert_scores(copied.compute(), [first, second])
    assert copied["miou"].compute() == copied.compute()["miou"]
    assert [meter, copied].index(copied) == 1

    depth = DepthMeter([0, 10], only=["rmse"])
    depth.update(torch.full((1, 2, 2), 2.5), torch.full((1, 2, 2), 2.0))
    assert copy_of(depth).compute() == {"rmse": 0.5}


def test_a_parent_module_neither_casts_nor_saves_the_sums():
    first, second, _ = uneven_batches()
    model = nn.ModuleDict({"layer": nn.Linear(1, 1)})
    checkpoint = model.state_dict()
    model["meter"] = SegmentationMeter(3, from_logits=True)
    untouched = SegmentationMeter(3, from_logits=True)
    for meter in model["meter"], untouched:
        meter(*first)
        model.half().to("cpu", torch.bfloat16).float()
        meter.update(*second)
    np.testing.assert_equal(model["meter"].compute(), untouched.compute())
    assert model["meter"]["nll"].compute().item() == untouched.compute()["nll"]

    assert model.state_dict().keys() == checkpoint.keys()
    model.load_state_dict(checkpoint)
    with pytest.raises(UserError, match="Pickle the meter"):
        untouched.persistent(True)


@pytest.mark.filterwarnings("ignore:`torch.jit", "ignore:This property will be removed")
def test_a_model_that_holds_a_meter_can_be_scripted():
    model = nn.ReLU()
    model.meter = SegmentationMeter(3, only=["miou"])
    assert torch.jit.script(model)(torch.ones(1)) == 1


def test_a_collection_keeps_apart_meters_that_agree_on_the_first_batch():
    batches = uneven_batches()
    batches[0][1].clamp_(max=1)
    members = {
        "all": SegmentationMeter(3, from_logits=True),
        "two": SegmentationMeter(3, from_logits=True, ignore_index=2),
        "theirs": MulticlassAccuracy(3, average="micro", ignore_index=2),
    }
    collection = MetricCollection(members).clone(prefix="val_")
    for batch in batches[:2]:
        collection.update(*batch)
    assert_scores(collection(*batches[2]), batches[2:], prefix="val_all_")
    values = collection.compute()
    assert_scores(values, batches, prefix="val_all_")
    assert values["val_two_accuracy"] == pytest.approx(values["val_theirs"].item())

    collection.reset()
    collection.update(*batches[1])
    assert_scores(collection.compute(), batches[1:2], prefix="val_all_")


def test_a_single_metric_refuses_what_it_cannot_do():
    meter = SegmentationMeter(3, from_logits=True, only=["miou", "ood_auroc"])
    batch = uneven_batches()[0]
    for name, message in [("miuo", "Did you mean 'miou'"), ("rmse", "no rmse"), ("ece", "only")]:
        with pytest.raises(UserError, match=message):
            meter[name]
    with pytest.raises(UserError, match="Update the meter itself"):
        MetricCollection({"a": meter["miou"], "b": meter["iou/0"]}).update(*batch)
    meter.update(*batch)
    with pytest.raises(UserError, match="of these batches 'ood_auroc'"):
        meter["ood_auroc"].compute()


class Logging(LightningModule):
    """Logs the same metrics in each of the ways that the docs give."""

    def __init__(self):
        super().__init__()
        self.shared = SegmentationMeter(3, from_logits=True)
        self.whole = SegmentationMeter(3, from_logits=True)
        self.names = ["miou", "accuracy", "nll"]
        singles = {x: SegmentationMeter(3, from_logits=True, only=[x])[x] for x in self.names}
        self.singles = MetricCollection(singles, prefix="single_")
        self.first_class = self.shared["iou/0"]
        self.steps = []

    def validation_step(self, batch):
        self.shared(*batch)
        for name in self.names:
            self.log(f"shared_{name}", self.shared[name])
            self.log(f"step_{name}", self.shared[name], on_step=True, on_epoch=False)
        self.log("first_class", self.shared["iou/0"])
        self.singles.update(*batch)
        self.log_dict(self.singles)
        self.whole.update(*batch)

    def on_validation_batch_end(self, *_):
        self.steps.append(dict(self.trainer.logged_metrics))

    def on_validation_epoch_end(self):
        self.log_dict(self.whole.compute())
        self.whole.reset()


@pytest.mark.filterwarnings("ignore:::pytorch_lightning")
def test_lightning_logs_steps_and_epochs_and_resets_between_epochs(tmp_path):
    model = Logging()
    trainer = Trainer(accelerator="cpu", logger=False, default_root_dir=tmp_path)
    for batches in uneven_batches(), uneven_batches()[1:]:
        (values,) = trainer.validate(model, DataLoader(batches, batch_size=None), verbose=False)
        for prefix in "shared_", "single_", "":
            assert_scores(values, batches, prefix)
        assert values["first_class"] == pytest.approx(values["iou/0"])
        assert_scores(model.steps[-1], batches[-1:], prefix="step_")


WITHOUT_TORCHMETRICS = """
import json, pickle, sys
import pixeldoubt.evaluation, pixeldoubt.metrics
assert "torchmetrics" not in sys.modules
sys.modules["torchmetrics"] = None  # as if it were not installed

from pathlib import Path
from pixeldoubt.metrics import SegmentationMeter

first, second = pickle.loads(Path("batches").read_bytes())
meter = SegmentationMeter(3, from_logits=True).to("cpu").half()
meter.update(*second)
meter.reset()
meter.update(*first)
meter(*second)
assert meter["miou"].compute() == meter.intervals()["miou"]["value"]
Path("meter").write_bytes(pickle.dumps(meter))
print(json.dumps(meter.clone().compute()))
"""


def test_only_a_meter_imports_torchmetrics_and_it_works_without(tmp_path):
    batches = uneven_batches()
    (tmp_path / "batches").write_bytes(pickle.dumps(batches[:2]))
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_TORCHMETRICS], cwd=tmp_path)
    assert_scores(json.loads(printed), batches[:2])

    collection = MetricCollection([pickle.loads((tmp_path / "meter").read_bytes())]).to("cpu")
    collection.update(*batches[2])
    assert_scores(collection.compute(), batches)
