"""Ensembles, snapshots and mirroring."""

import copy
import shutil

import numpy as np
import pytest
import torch
from torch import nn

from helpers import save, small_recipe, snapshot, train_command
from pixeldoubt.cli import main
from pixeldoubt.errors import UserError
from pixeldoubt.evaluation import Evaluation, Submission
from pixeldoubt.inference import Ensemble, MCDropout, Mirrored, Predictor, SinglePass
from pixeldoubt.likelihoods import Gaussian, Laplace, LogitNoise
from pixeldoubt.runs import load_recipe, load_run, make_ensemble
from pixeldoubt.training import train
from submissions import record_in

PHOTO = np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def baselines(nyuv2, tmp_path_factory):
    """Two runs without dropout, whose constant scales differ."""
    folders = [tmp_path_factory.mktemp("baseline") for _ in range(2)]
    for seed, out in enumerate(folders):
        train(small_recipe("nyuv2", nyuv2, seed=seed, likelihood__name="l1", model__dropout=0), out)
    return folders


@pytest.mark.parametrize("which", ["segmentation_run", "depth_run"])
def test_an_ensemble_of_one_is_its_member(which, request, tmp_path):
    member = request.getfixturevalue(which)
    runs = load_run(member), make_ensemble([member], tmp_path)
    alone, joined = (Evaluation(run, "val", samples=2).perform().record for run in runs)
    assert joined["metrics"] == alone["metrics"]
    assert joined["recipe"] == "scenes{}/tiny, ensemble of 1".format("-depth" * ("depth" in which))


def test_each_member_is_read_by_its_own_likelihood(baselines, tmp_path):
    one, other = (load_run(folder).predict(PHOTO) for folder in baselines)
    found = make_ensemble(baselines, tmp_path).predict(PHOTO)
    assert not torch.allclose(
        one.aleatoric / one.prediction**2, other.aleatoric / other.prediction**2
    )
    torch.testing.assert_close(found.prediction, (one.prediction + other.prediction) / 2)
    torch.testing.assert_close(found.aleatoric, (one.aleatoric + other.aleatoric) / 2)
    torch.testing.assert_close(found.epistemic, ((one.prediction - other.prediction) / 2) ** 2)


def test_members_share_their_logit_noise_and_not_their_dropout():
    network, image = nn.Sequential(nn.Dropout(0.5), nn.Conv2d(3, 6, 1)), torch.rand(3, 8, 8)

    def twins(sampler):
        return Ensemble([Predictor(copy.deepcopy(sampler), LogitNoise(3), seed) for seed in (0, 1)])

    assert not twins(SinglePass(network))(image).epistemic.any()
    assert twins(MCDropout(network, 1))(image).epistemic.any()


def test_predictors_of_two_families_are_refused():
    sampler = SinglePass(nn.Conv2d(3, 2, 1))
    with pytest.raises(UserError, match=r"Member 1 .* laplace, and member 0 .* gaussian"):
        Ensemble([Predictor(sampler, Gaussian()), Predictor(sampler, Laplace())])


@pytest.mark.usefixtures("few_scenes")
def test_members_that_do_not_fit_are_refused_by_name(
    segmentation_run, depth_run, baselines, nyuv2, tmp_path, refused
):
    train(load_recipe("scenes/tiny", {"train.steps": 1}), tmp_path / "scenes")
    train(small_recipe("nyuv2", nyuv2, likelihood__name="gaussian"), tmp_path / "gaussian")
    for first, other, message in [
        (segmentation_run, depth_run, "its task is depth, and not segmentation"),
        (
            segmentation_run,
            tmp_path / "scenes",
            "its list of classes is ['Sky', 'Building', 'Road'",
        ),
        (depth_run, tmp_path / "gaussian", "family is log_gaussian, and not log_laplace"),
        (depth_run, baselines[0], "--no-dropout"),
    ]:
        said = refused("ensemble", first, other, "--out", tmp_path / "out")
        assert all(str(part) in said for part in (first, other, message))
    assert not (tmp_path / "out").exists()
    mixed = make_ensemble([depth_run, baselines[0]], tmp_path / "out", dropout=False)
    assert mixed.predictor(50).samples == 2


def test_an_ensemble_stands_alone_and_overwrites_nothing(baselines, nyuv2, tmp_path, refused):
    copies = [shutil.copytree(folder, tmp_path / str(i)) for i, folder in enumerate(baselines)]
    out = tmp_path / "out"
    for _ in range(2):
        assert main(["ensemble", *map(str, copies), "--out", str(out)]) == 0
    before = snapshot(tmp_path)
    assert "a different ensemble" in refused("ensemble", copies[0], "--out", out)
    assert "is not empty" in refused("ensemble", copies[0], "--out", copies[1])
    assert "List its members" in refused("ensemble", out, "--out", tmp_path / "more")
    assert "ensemble.json" in refused(*train_command("nyuv2", nyuv2, out))
    start = train_command("nyuv2", nyuv2, tmp_path / "next", train__start_from=out)
    assert "a single run is needed" in refused(*start)
    assert snapshot(tmp_path) == before

    for folder in copies:
        shutil.rmtree(folder)
    photo = save(tmp_path / "a.png", PHOTO)
    assert main(["predict", str(out), str(photo), "--out", str(tmp_path / "maps")]) == 0
    assert np.load(tmp_path / "maps/a.npz")["epistemic"].any()
    shutil.copytree(out / "members/0", out / "members/1", dirs_exist_ok=True)
    assert "not the member that it was" in refused("eval", out)
    (out / "ensemble.json").write_text("{")
    assert "is damaged" in refused("eval", out)


def test_snapshots_make_an_ensemble_that_exports_and_has_its_own_row(camvid, tmp_path):
    train(small_recipe("camvid", camvid, train__snapshots=2, train__keep="last"), tmp_path / "run")
    snapshots = sorted((tmp_path / "run/snapshots").iterdir())
    assert load_run(snapshots[1]).id == load_run(tmp_path / "run").id
    make_ensemble(snapshots, tmp_path / "both")
    out, export = tmp_path / "eval", tmp_path / "export"
    flags = "--samples=2", "--mirror", "--examples=1", f"--out={out}", f"--export={export}"
    assert main(["eval", str(tmp_path / "both"), *flags]) == 0
    record = record_in(out)
    assert "scenes/tiny, ensemble of 2 snapshots, mirrored" in (out / "report.html").read_text()
    assert [member["kept_step"] for member in record["method"]["members"]] == [2, 4]
    scored = Submission(export, "camvid", root=str(camvid)).perform().record
    assert scored["samples"] == record["samples"] == 2 * 2 * 2
    assert scored["metrics"]["nll"] == pytest.approx(record["metrics"]["nll"])


def test_mirroring_adds_the_mirror_images_output_mirrored_back():
    network, images = nn.Conv2d(3, 2, 3, padding=1), torch.rand(1, 3, 5, 7)
    straight, mirrored = Mirrored(SinglePass(network))(images)
    assert torch.equal(straight, network(images))
    expected = nn.functional.conv2d(images, network.weight.flip(-1), network.bias, padding=1)
    torch.testing.assert_close(mirrored, expected)


def test_a_mirrored_evaluation_is_not_taken_for_one_with_twice_the_samples(depth_run):
    run = load_run(depth_run)
    plain, mirrored = Evaluation(run, samples=4), Evaluation(run, samples=2, mirror=True)
    assert plain.identity["samples"] == mirrored.identity["samples"]
    assert plain.identity != mirrored.identity
    assert plain.name != mirrored.name
