"""The committed records, and the claims that are cheap enough to test."""

import shutil

import numpy as np
import pytest

from helpers import REPOSITORY, stored_sums
from pixeldoubt.cli import main
from pixeldoubt.data import load_spec
from pixeldoubt.evaluation import Evaluation
from pixeldoubt.evaluation.scoring import metrics_for
from pixeldoubt.evaluation.studies import load_study, shipped_studies
from pixeldoubt.runs import load_recipe, load_run
from pixeldoubt.training import train
from submissions import record_in, values_in

RESULTS = REPOSITORY / "results"
RECORDS = sorted((RESULTS / "records").iterdir())


@pytest.mark.parametrize("command", ["leaderboard", "findings"])
def test_the_committed_pages_are_up_to_date(command):
    assert main([command, str(RESULTS), "--check"]) == 0


@pytest.mark.parametrize("folder", RECORDS, ids=lambda folder: folder.name)
def test_a_committed_record_is_whole_and_follows_from_its_sums(folder):
    record, stated = record_in(folder), values_in(folder)
    spec = load_spec(record["dataset"])
    assert record["complete"]
    assert (folder / "per_image.npz").stat().st_size < 300_000
    with np.load(folder / "per_image.npz") as arrays:
        assert len(arrays["ids"]) == spec.splits[record["split"]]
    if record["familiar"]:  # of another data set, whose targets are set aside
        assert stored_sums(folder)["unfamiliar_pixels"][1] == record["pixels"]
        return
    values = metrics_for(spec, spec.protocol(record["protocol"])).values(stored_sums(folder))
    defined = {name: value for name, value in values.items() if np.isfinite(value)}
    assert defined == pytest.approx({name: stated[name] for name in defined})


@pytest.mark.parametrize(
    ("name", "count", "outside"), [("camvid", 18, ["logit_sigma_mean"]), ("nyuv2", 29, [])]
)
def test_a_recipe_that_was_trained_again_stayed_within_its_intervals(name, count, outside):
    first = record_in(RESULTS / f"records/{name}-quick")
    again = record_in(RESULTS / f"records/{name}-quick-both-seed0-test")
    assert first["settings"].items() <= again["settings"].items()
    assert first["run"] != again["run"]
    is_inside = {
        metric: found["low"] <= again["metrics"][metric]["value"] <= found["high"]
        for metric, found in first["metrics"].items()
        if "/" not in metric and found["low"] is not None
    }
    assert len(is_inside) == count
    assert [metric for metric in is_inside if not is_inside[metric]] == outside


def test_the_shipped_recipes_and_studies_are_those_that_were_measured():
    recipes = {f"{name}-quick": load_recipe(f"{name}/quick") for name in ("camvid", "nyuv2")}
    for study in map(load_study, shipped_studies()):
        if not (study.name.endswith("-paper") or study.claim):  # `findings` checks a claim's
            recipes |= {name: cell.recipe for cell in study.cells for name in cell.scorings}
    for name, recipe in recipes.items():
        settings = record_in(RESULTS / "records" / name)["settings"]
        assert settings.items() <= recipe.essentials().items()


def test_the_default_depth_loss_follows_the_rule_of_its_study():
    records, likelihoods = {}, {}
    for cell in load_study("claim5-self-weighting").cells:
        if cell.recipe.data.name == "nyuv2":
            likelihoods[cell.method] = cell.recipe.likelihood
            record = record_in(RESULTS / f"records/{cell.name}-val-T5")
            records.setdefault(cell.method, []).append(record)
    nll = {
        method: np.mean([record["metrics"]["nll"]["value"] for record in records[method]])
        for method in records
        if not method.endswith("10x")
        and not any(record["warnings"] for record in records[method] + records[f"{method} 10x"])
    }
    chosen = likelihoods[min(nll, key=nll.get)]
    for name in "nyuv2", "make3d", "cityscapes-depth", "scenes-depth":
        default = load_recipe(f"{name}/quick").likelihood
        assert default.name == chosen.name
        assert default.settings() == chosen.settings() | {"log_depth": name != "scenes-depth"}


@pytest.mark.parametrize("flags", [[], ["--map"]], ids=str)
def test_the_committed_pages_on_collapse_follow_from_their_records(flags, tmp_path):
    shutil.copytree(RESULTS / "collapse", tmp_path, dirs_exist_ok=True)
    page = "map.md" if flags else "reported.md"
    (tmp_path / page).unlink()
    assert main(["collapse", "--out", str(tmp_path), *flags]) == 0
    assert (tmp_path / page).read_bytes() == (RESULTS / "collapse" / page).read_bytes()


def test_half_of_the_demos_schedule_recovers_both_kinds_of_uncertainty(tmp_path):
    train(load_recipe("scenes-depth/quick", {"train.steps": 250, "eval.samples": 4}), tmp_path)
    unfamiliar, familiar = (
        Evaluation(load_run(tmp_path), split).perform().record for split in ("ood", "val")
    )
    assert unfamiliar["metrics"]["epistemic_ratio"]["value"] >= 2
    assert familiar["metrics"]["noise_correlation"]["value"] >= 0.8
    assert not familiar["warnings"]
