"""Logits so sure that their softmax underflows in float32 still rank their pixels."""

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch import nn

from outsiders import SIZE, Legible, Of
from pixeldoubt import evaluate
from pixeldoubt.inference import Predictor, Recalibrated, SinglePass, Temperature
from pixeldoubt.likelihoods import LikelihoodConfig, build_likelihood
from pixeldoubt.metrics import SegmentationMeter
from pixeldoubt.scores import SCORES, Activations


def sure_logits(lead):
    """(3, H, W) logits whose first class leads by less on the anomalies; those; and the AUROC."""
    rng = np.random.default_rng(0)
    anomalies = rng.random(SIZE) < 0.3
    leads = (lead + rng.normal(0, 4, SIZE) - 5 * anomalies).astype(np.float32)
    logits = torch.zeros(3, *SIZE)
    logits[0] = torch.tensor(leads)
    return logits, anomalies, roc_auc_score(anomalies.ravel(), -leads.ravel())


def auroc_of(uncertainty, anomalies):
    return roc_auc_score(anomalies.ravel(), uncertainty.flatten().argsort(stable=True).argsort())


@pytest.mark.parametrize("lead", [20, 60, 95, 120, 400, 725])
def test_a_meter_ranks_by_the_lead(lead):
    logits, anomalies, expected = sure_logits(lead)
    meter = SegmentationMeter(3, from_logits=True)
    meter.update(logits[None], torch.zeros(1, *SIZE), anomalies[None])
    assert meter.compute()["ood_auroc"] == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize("name", ["softmax", "logit_noise", "ssn"])
def test_a_networks_entropy_does_not_underflow(name):
    logits, anomalies, expected = sure_logits(120)
    likelihood = build_likelihood(LikelihoodConfig(name), 3)
    output = torch.cat([logits, torch.zeros(likelihood.channels - 3, *SIZE)])
    predictor = Predictor(SinglePass(nn.Identity()), likelihood)
    for each in predictor, Recalibrated(predictor, Temperature(4.0)):
        assert auroc_of(each(output).total, anomalies) == pytest.approx(expected, abs=0.002)


def test_max_softmax_does_not_round_to_zero():
    logits, anomalies, expected = sure_logits(120)
    score = SCORES["max_softmax"]()(Activations(logits, logits))
    assert auroc_of(score, anomalies) == pytest.approx(expected, abs=0.002)


def test_sure_and_unsure_samples_combine_and_export(tmp_path):
    logits, _, _ = sure_logits(120)
    samples = torch.stack([logits / 100, logits, logits / 50])
    data = Legible(tmp_path, "segmentation")
    flags = {"metrics": "nll,epistemic_mean", "examples": 0}
    exact = evaluate(Of(lambda _: {"logits": samples.double()}), data.file, **flags)
    single = evaluate(
        Of(lambda _: {"logits": samples}), data.file, export=tmp_path / "out", **flags
    )
    exported = evaluate(tmp_path / "out", data.file, **flags)
    assert single.overall == pytest.approx(exact.overall, rel=1e-5)
    assert exported.overall == pytest.approx(exact.overall, rel=1e-5)
