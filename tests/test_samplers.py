"""Last-layer Laplace, SWAG and test-time augmentation."""

import shutil

import numpy as np
import pytest
import torch
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import DotProduct
from torch import nn

from helpers import OWN_MODULE, read_log, small_recipe
from outsiders import Legible
from pixeldoubt import evaluate, load_recipe, load_run, train
from pixeldoubt.cli import main
from pixeldoubt.errors import UserError
from pixeldoubt.evaluation import fit
from pixeldoubt.inference import augmentation
from pixeldoubt.methods import Variant
from pixeldoubt.runs import Method

LINEAR = OWN_MODULE | {"model.module": "own_networks:Linear", "model.dropout": 0}


def linear_run(folder, task, likelihood, **counts):
    data = Legible(folder, task, **counts)
    settings = {"data.name": str(data.file), "train.steps": 3, "likelihood.name": likelihood}
    settings |= {"likelihood.log_depth": False, "likelihood.beta": None} if task == "depth" else {}
    recipe = f"scenes{'-depth' * (task == 'depth')}/tiny"
    train(load_recipe(recipe, LINEAR | settings | {"eval.novelty": None}), folder / "run")
    return data, load_run(folder / "run")


def inputs_of(run, images):
    return torch.cat([run.features(image).flatten(1).T for image in images]).double().numpy()


def test_laplace_is_bayesian_linear_regression(tmp_path):
    """Which is a Gaussian process with a dot-product kernel."""
    data, run = linear_run(tmp_path, "depth", "gaussian")
    fit(run, sampler=(sampler := "laplace(prior=1, temperature=1)"))
    noise = np.concatenate([run.predict(x).aleatoric.flatten() for x in data.images["train"]])
    oracle = GaussianProcessRegressor(DotProduct(1, "fixed"), alpha=noise.astype(float))
    oracle.fit(inputs_of(run, data.images["train"]), data.targets["train"].ravel())
    image = data.images["test"][0]
    expected = oracle.predict(inputs_of(run, [image]), return_std=True)[1] ** 2

    maps = Method(load_run(run.folder), 4000, Variant(sampler=sampler)).predict(image)
    np.testing.assert_allclose(maps.epistemic.flatten(), expected, 0.1)
    np.testing.assert_allclose(maps.prediction, run.predict(image).prediction, 1e-5)
    roots = run.model.fitted.state(sampler, run.device)["roots"][0].double().numpy()
    exact = np.square(np.insert(inputs_of(run, [image]), 3, 1, 1) @ roots).sum(1)
    np.testing.assert_allclose(exact, expected, 1e-3)


def test_a_classs_precision_is_the_hessian_of_the_loss_in_its_weights(tmp_path):
    data, run = linear_run(tmp_path, "segmentation", "softmax")
    fit(run, sampler=(sampler := "laplace(prior=2, temperature=5)"))
    inputs = torch.tensor(np.insert(inputs_of(run, data.images["train"]), 3, 1, 1))
    logits = torch.cat([run.model.activations(x).logits.flatten(1).T for x in data.images["train"]])
    labels = torch.tensor(data.targets["train"]).long().flatten()

    def loss(change):
        return nn.functional.cross_entropy(logits + inputs @ change.T, labels, reduction="sum")

    hessian = torch.autograd.functional.hessian(loss, torch.zeros(3, 4).double())
    for index, root in enumerate(run.model.fitted.state(sampler, run.device)["roots"].double()):
        expected = 2 * torch.eye(4) + hessian[index, :, index] / 5
        torch.testing.assert_close((root @ root.T).inverse(), expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", ["segmentation_run", "depth_run"])
def test_laplace_is_fitted_once_and_has_its_own_calibration(name, request, tmp_path, capsys):
    run = shutil.copytree(request.getfixturevalue(name), tmp_path / "run")
    assert main(["calibrate", str(run), "--sampler=laplace", "--samples=2"]) == 0
    assert "Fitting on" in capsys.readouterr().err
    record = evaluate(run, split="val", sampler="laplace", samples=2, recalibrated=True)
    assert "Fitting on" not in capsys.readouterr().err
    assert record.method["weight_samples"] == "laplace"
    assert record.metrics["epistemic_mean"].value > 0


@pytest.fixture(scope="module")
def swag_recipe(camvid):
    return small_recipe("camvid", camvid, **OWN_MODULE, train__steps=12, train__swag=0.5)


def test_swag_draws_from_the_moments_of_the_last_iterates(swag_recipe, tmp_path):
    train(swag_recipe, tmp_path)
    assert len({entry["learning_rate"] for entry in read_log(tmp_path)[6:]}) == 1
    model = load_run(tmp_path).model
    name, weights = list(model.network.named_parameters())[-2]
    iterates = np.stack([x[name].flatten() for x in model.fitted.iterates(6)])
    assert len(iterates) == 6
    np.testing.assert_array_equal(iterates[-1], weights.detach().flatten())

    swag = model.sampler("swag", 2).sampler
    draws, covariance = (
        np.stack([swag.offsets()[weights].flatten() for _ in range(3000)]),
        np.cov(iterates.T),
    )
    expected = (covariance + np.diag(covariance.diagonal())) / 2
    np.testing.assert_allclose(np.cov(draws.T), expected, atol=expected.max() / 8)
    np.testing.assert_allclose(swag.mean(weights).flatten(), iterates.mean(0), atol=1e-6)


def test_swag_is_the_same_after_an_interruption(swag_recipe, tmp_path):
    train(swag_recipe, tmp_path / "straight")
    for stop_at in 9, None:
        train(swag_recipe, tmp_path / "resumed", stop_at=stop_at)
    straight, resumed = (
        evaluate(tmp_path / x, sampler="swag").overall for x in ("straight", "resumed")
    )
    assert straight == resumed
    assert straight["epistemic_mean"] > 0
    min(tmp_path.glob("resumed/swag/*")).unlink()
    with pytest.raises(UserError, match="5 are there"):
        evaluate(tmp_path / "resumed", sampler="swag")


def test_swag_needs_its_iterates(segmentation_run, tmp_path, refused):
    assert "--train.swag" in refused(
        "train", "scenes/tiny", "--eval.sampler=swag", "--out", tmp_path
    )
    assert not (tmp_path / "log.jsonl").exists()
    assert "--train.swag" in refused("eval", segmentation_run, "--sampler=swag")


def test_augmented_samples_are_mapped_back_to_the_image():
    ramps = torch.linspace(0.2, 0.5, 60) + torch.linspace(0, 0.2, 40)[:, None]
    images = torch.stack([ramps, ramps / 2, 1 - ramps])[None]
    for output in augmentation.TestTimeAugmentation(nn.Identity(), 6, colour=0)(images, 0):
        torch.testing.assert_close(output, images, rtol=0, atol=0.005)
    first, *others = augmentation.TestTimeAugmentation(nn.Identity(), 4)(images, 0)
    assert torch.equal(first, images)
    assert all(0.002 < (x - images).abs().mean() < 0.2 for x in others)


@pytest.mark.parametrize("sampler", ["laplace", "tta"])
def test_a_sampler_gives_the_same_twice_and_leaves_the_weights(sampler, segmentation_run, tmp_path):
    run = load_run(shutil.copytree(segmentation_run, tmp_path / "run"))
    before = {name: x.clone() for name, x in run.model.state_dict().items()}
    first, again = (
        evaluate(run, split="val", sampler=sampler, samples=3).overall for _ in range(2)
    )
    assert first == again
    torch.testing.assert_close(run.model.state_dict(), before, rtol=0, atol=0)


def test_laplace_refuses_a_module_that_is_not_linear_in_its_last_layer(camvid, tmp_path, refused):
    train(
        small_recipe("camvid", camvid, **OWN_MODULE | {"model.module": "own_networks:Scaled"}),
        tmp_path,
    )
    assert "no scale or activation" in refused("fit", tmp_path, "--sampler=laplace")


def test_laplace_is_tuned_on_no_other_split_than_the_runs_own(tmp_path, refused):
    data, run = linear_run(tmp_path, "depth", "gaussian")
    data.file.write_text(data.file.read_text().replace("/val/", "/test/"))
    assert "validation images or targets" in refused("fit", run.folder, "--sampler=laplace")


def test_single_pass_is_the_network_with_its_dropout_off(segmentation_run):
    run = load_run(segmentation_run)
    images = torch.rand(1, 3, 48, 64)
    sampler = run.model.predictor(samples=50, plugin="single_pass").sampler
    (output,) = sampler(images, seed=1)
    torch.testing.assert_close(output, run.model.network.eval()(images))

    record = evaluate(run, sampler="single_pass", limit=2)
    assert record.samples == 1
    assert record.method["weight_samples"] is None
    assert not any("random" in note for note in record.notes)
