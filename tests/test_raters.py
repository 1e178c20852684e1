"""Several raters: their metrics, and the likelihood and the loss that are meant for them."""

from itertools import combinations, product

import numpy as np
import pytest
import torch
from scipy.integrate import quad
from scipy.special import entr, expit, logsumexp, softmax
from scipy.stats import norm, pearsonr
from sklearn.metrics import f1_score, log_loss, roc_auc_score

from clinic import SIZE, Clinic, Lookup
from helpers import save
from pixeldoubt import evaluate
from pixeldoubt.common.seeding import seeded
from pixeldoubt.common.targets import VOID
from pixeldoubt.data import open_split
from pixeldoubt.data.batching.augmentation import AugmentationConfig
from pixeldoubt.data.batching.loading import TrainingSet
from pixeldoubt.data.config import DataConfig
from pixeldoubt.errors import UserError
from pixeldoubt.evaluation import calibrate
from pixeldoubt.evaluation.examples import load_examples
from pixeldoubt.likelihoods import CorrelatedLogitNoise, LogitNoise, Softmax

CPU = torch.device("cpu")


def distance(one, other, classes, by_dice):
    gaps = []
    for label in range(1, classes):
        a, b = one == label, other == label
        overlap = (
            2 * (a & b).sum() / max(a.sum() + b.sum(), 1),
            (a & b).sum() / max((a | b).sum(), 1),
        )
        gaps.append(1 - overlap[not by_dice] if (a | b).any() else 0)
    return np.mean(gaps)


def energy(samples, raters, *how):
    def mean(first, second):
        return np.mean([distance(x, y, *how) for x, y in product(first, second)])

    return 2 * mean(samples, raters) - mean(samples, samples) - mean(raters, raters)


def expected_of(clinic, logits):
    classes, rows = clinic.classes, {}

    def note(**values):
        for name, value in values.items():
            rows.setdefault(name, []).append(value)

    for key, by_rater in clinic.labels.items():
        inside = clinic.regions[key]
        raters = np.array([labels[inside] for labels in by_rater.values()])
        each = softmax(logits[key], 1)[..., inside]
        note(ged=energy(each.argmax(1), raters, classes, False))
        note(ged_dice=energy(each.argmax(1), raters, classes, True))
        for labels in raters:
            note(truth=labels, mean=each.mean(0).T)
        for one, other in combinations(raters, 2):
            note(one=one, other=other)
        if len(raters) > 1:
            aleatoric, variance = entr(each).sum(1).mean(0), np.eye(classes)[raters].var(0).sum(1)
            note(rater_ncc=pearsonr(aleatoric, variance)[0], doubt=aleatoric, differ=variance > 0)

    found = {name: np.mean(rows[name]) for name in ("ged", "ged_dice", "rater_ncc") if name in rows}
    pooled = {name: np.concatenate(x) for name, x in rows.items() if name not in found}
    how = {"labels": range(1, classes), "average": "macro"}
    found["dice"] = f1_score(pooled["truth"], pooled["mean"].argmax(1), **how)
    found["dice/vessel"] = f1_score(pooled["truth"] == 1, pooled["mean"].argmax(1) == 1)
    found["nll"] = log_loss(pooled["truth"], pooled["mean"])
    wrong = pooled["truth"] != pooled["mean"].argmax(1)
    found["error_auroc"] = roc_auc_score(wrong, entr(pooled["mean"]).sum(1))
    if "one" in pooled:
        found["rater_dice"] = f1_score(pooled["one"], pooled["other"], **how)
        found["rater_auroc"] = roc_auc_score(pooled["differ"], pooled["doubt"])
    return found, len(pooled["truth"])


@pytest.mark.parametrize(
    ("raters", "classes", "samples"), [(1, 2, 3), (2, 2, 1), (3, 3, 4), (4, 3, 2)]
)
def test_the_metrics_are_those_of_plain_numpy(raters, classes, samples, tmp_path):
    clinic = Clinic(tmp_path, raters, classes=classes, seed=raters, partial=raters > 2)
    rng = np.random.default_rng(0)
    logits = {
        key: 2 * np.eye(classes)[x[0]].transpose(2, 0, 1)
        + rng.normal(size=(samples, classes, *SIZE))
        for key, x in clinic.labels.items()
    }
    record = evaluate(Lookup({k: {"logits": x} for k, x in logits.items()}), clinic.file)
    expected, observations = expected_of(clinic, logits)
    assert (record.pixels, record.blocks) == (observations, 3)
    for name, value in expected.items():
        found = record.metrics[name]
        assert found.value == pytest.approx(value, abs=2e-3 if "auroc" in name else 1e-6), name
        assert found.low < found.value < found.high
    assert (record.metrics["rater_ncc"].value is None) == (raters == 1)


@pytest.mark.parametrize("is_empty", [False, True])
def test_raters_who_agree_and_a_perfect_sample(is_empty, tmp_path):
    clinic, arrays = Clinic(tmp_path, children=1), {}
    for key, labels in clinic.labels.items():
        mask = labels[0].astype(np.uint8)
        if is_empty:
            mask = np.zeros_like(mask)
        arrays[key] = {"probs": np.array([0.9 - 0.8 * mask, 0.1 + 0.8 * mask])}
        for rater in "01":
            save(tmp_path / f"r{rater}/{key}_{rater}.png", mask)
    values = {k: x.value for k, x in evaluate(Lookup(arrays), clinic.file).metrics.items()}
    assert values["ged"] == values["ged_dice"] == 0
    assert values["rater_ncc"] is values["rater_auroc"] is None
    assert values["dice"] == values["rater_dice"] == (None if is_empty else 1)


def test_a_method_may_bring_its_own_masks(tmp_path):
    clinic, even = Clinic(tmp_path, children=1), np.full((3, 2, *SIZE), 0.5)
    arrays = {
        k: {"probs": even, "masks": np.array([*x.values()])} for k, x in clinic.labels.items()
    }
    record = evaluate(Lookup(arrays), clinic.file)
    assert (record.samples, record.metrics["ged"].value) == (3, pytest.approx(0, abs=1e-12))
    arrays[clinic.ids[1]]["masks"] *= 255
    with pytest.raises(UserError, match="indices of classes"):
        evaluate(Lookup(arrays), clinic.file)
    plain = clinic.describe({"targets": clinic.keys["targets"][0]}, test={}).file
    assert "ged" not in evaluate(Lookup(arrays), plain).metrics
    arrays = {key: x | {"masks": np.zeros((*SIZE, 4))} for key, x in arrays.items()}
    with pytest.raises(UserError, match=r"must be \(S, h, w\)"):
        evaluate(Lookup(arrays), clinic.describe(test={}).file)


def test_a_method_from_outside_learns_from_every_rater(tmp_path):
    clinic = Clinic(tmp_path, raters=3, partial=True).describe(train={}, test={"fraction": 0.3})
    method, given = Lookup({key: {"logits": np.zeros((2, 3, 3))} for key in clinic.ids}), []
    method.fit = given.extend
    evaluate(method, clinic.file)
    ids = [frame.id for frame in open_split(clinic.file, "train").frames]
    expected = [
        np.where(clinic.regions[k], x, VOID) for k in ids for x in clinic.labels[k].values()
    ]
    np.testing.assert_array_equal([target for _, target in given], expected)


def test_training_draws_each_rater_and_none_outside_the_region(tmp_path):
    clinic = Clinic(tmp_path, raters=3, children=1).describe(test={"ids": ["Image_00L"]})
    config, plain = DataConfig(str(clinic.file)), AugmentationConfig(mirror=False)
    _, targets = TrainingSet(open_split(clinic.file, "test"), config, plain, 0)[range(300)]
    for labels in clinic.labels["Image_00L"].values():
        expected = np.where(clinic.regions["Image_00L"], labels, VOID)
        assert 70 < (targets.numpy() == expected).all((1, 2)).sum() < 130


@pytest.mark.parametrize("likelihood", ["softmax", "logit_noise", "ssn"])
def test_a_run_is_reported_exported_and_calibrated_with_all_raters(likelihood, tmp_path):
    clinic = Clinic(tmp_path, children=4, partial=True)
    clinic.describe(train={}, val={"fraction": 0.25}, test={"fraction": 0.5})
    run, out = clinic.train(likelihood__name=likelihood), tmp_path / "out"
    examples = 2 * (likelihood == "ssn")
    record = evaluate(run, out=out, export=tmp_path / "files", samples=3, examples=examples)
    again = evaluate(tmp_path / "files", clinic.file)
    for name in "ged", "ged_dice", "rater_ncc", "dice":
        assert again.metrics[name].value == pytest.approx(record.metrics[name].value, abs=1e-4)
    masks = np.load(next((tmp_path / "files").iterdir()))["masks"]
    assert len(masks) == (3 if likelihood == "softmax" else 21)
    if examples:
        assert "Raters and sampled masks" in (out / "report.html").read_text()
        titles = {
            title for example in load_examples(out / "examples.npz")[1] for title in example.extras
        }
        assert titles == {"rater 1", "rater 2", "disagreement", *(f"sample {x}" for x in "123")}
        counted = (clinic.regions[x].sum() * len(clinic.labels[x]) for x in clinic.shares()["val"])
        assert calibrate(run, 2).fit["pixels"] == sum(counted)


def head(mean, sigma, *factors):
    """For two classes, with all of it on the second. Each argument has a value for each pixel."""
    planes = [mean, np.log(np.expm1(np.clip(sigma, 1e-9, None))), *factors]
    zeros = [np.full(len(mean), -30.0 * (index == 1)) for index in range(len(planes))]
    return torch.tensor(np.stack([zeros, planes], 1)).reshape(1, -1, 1, len(mean)).float()


def integral(function, sigma=1):
    return quad(lambda x: function(x) * norm.pdf(x, scale=sigma), -12 * sigma, 12 * sigma)[0]


def test_the_stochastic_loss_is_that_of_the_whole_mask():
    mean, factor, labels = np.array([0.5, -1, 0, 9]), np.array([2.0, 1, -1.5, 9]), [1, 1, 0, VOID]
    likelihood, signs = CorrelatedLogitNoise(2, draws=20000, rank=1), np.array([1, 1, -1])
    loss = likelihood(head(mean, 0 * mean, factor), torch.tensor([[labels]]))
    joint = integral(lambda z: expit(signs * (mean + factor * z)[:3]).prod())
    assert loss.item() == pytest.approx(-np.log(joint) / 3, abs=0.005)


def test_without_its_correlated_part_it_is_the_papers_logit_noise():
    output = torch.tensor([2, 0, *np.log(np.expm1([2, 2])), 0, 0]).float().view(1, 6, 1, 1)
    loss = CorrelatedLogitNoise(2, draws=40000, rank=1)(output, torch.zeros(1, 1, 1).long())
    assert loss.item() == pytest.approx(0.320, abs=0.005)


def test_a_pixels_probability_is_its_marginal_one():
    mean, sigma, factors = np.linspace(-4, 4, 9), np.full(9, 1.0), np.full((10, 9), 0.5)
    found = CorrelatedLogitNoise(2).distribution(head(mean, sigma, *factors))
    spread = np.sqrt(1 + 10 * 0.25)
    expected = [integral(lambda x, at=at: expit(at + x), spread) for at in mean]
    np.testing.assert_allclose(found.probabilities[0, 1, 0], expected, atol=0.015)
    np.testing.assert_allclose(found.logit_sigma[0, 1, 0], spread, rtol=1e-5)


def test_draws_have_the_covariance_of_their_model():
    sigma, factor = np.array([0.5, 1, 2]), np.array([1.0, -1, 0.5])
    output = head(np.zeros(3), sigma, factor)
    for likelihood, shared in (
        (CorrelatedLogitNoise(2, rank=1), factor),
        (LogitNoise(2), 0 * factor),
    ):
        batch = output[:, : likelihood.channels].expand(20000, -1, -1, -1).contiguous()
        (draws,) = likelihood.sample_logits(batch, 1)
        expected = np.diag(sigma**2) + np.outer(shared, shared)
        np.testing.assert_allclose(np.cov(draws[:, 1, 0].T), expected, atol=0.1)


def test_a_stochastic_network_learns_that_pixels_flip_together():
    likelihood = CorrelatedLogitNoise(2, rank=2)
    output = (0.1 * torch.randn(1, likelihood.channels, 1, 8)).requires_grad_()
    optimiser, raters = (
        torch.optim.Adam([output], 0.2),
        torch.arange(2).view(2, 1, 1).expand(2, 1, 8),
    )
    for _ in range(100):
        optimiser.zero_grad()
        likelihood(output.expand(2, -1, -1, -1), raters).backward()
        optimiser.step()
    masks = torch.cat([x.argmax(1) for x in likelihood.sample_logits(output.detach(), 200)]).float()
    assert (masks.std(2) == 0).float().mean() > 0.7  # independent pixels would give 0.008
    assert 0.3 < masks.mean() < 0.7


def test_the_dice_term_leaves_out_the_background_and_void():
    logits, labels = torch.randn(1, 3, 4, 5), torch.randint(3, (1, 4, 5))
    labels[0, 0], likelihood = VOID, Softmax(3)
    likelihood.add_dice(2, background=1)
    values, truth = logits[0, :, 1:].flatten(1).numpy(), labels[0, 1:].flatten().numpy()
    chances, hits = softmax(values, 0), np.eye(3)[truth].T
    dice = (2 * (chances * hits).sum(1) + 1) / (chances.sum(1) + hits.sum(1) + 1)
    expected = np.mean(logsumexp(values, 0) - (values * hits).sum(0)) + 2 * (
        1 - dice[[0, 2]].mean()
    )
    with seeded(CPU):
        assert likelihood(logits, labels).item() == pytest.approx(expected, rel=1e-5)
