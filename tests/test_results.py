"""The committed records, and the claims that are cheap enough to test."""

import importlib
import shutil

import numpy as np
import pytest

from helpers import REPOSITORY
from pixeldoubt.cli import main
from pixeldoubt.common.shipped import shipped_studies
from pixeldoubt.errors import UserError
from pixeldoubt.evaluation import Evaluation
from pixeldoubt.evaluation.per_image import read_replicates
from pixeldoubt.evaluation.records import folder_of, open_record
from pixeldoubt.reporting.origins.description import description_of
from pixeldoubt.runs import load_recipe, load_run
from pixeldoubt.runs.recipe import with_defaults
from pixeldoubt.studies import load_study
from pixeldoubt.training import train
from submissions import record_in, values_in

RESULTS = REPOSITORY / "results"


@pytest.mark.parametrize("command", ["leaderboard", "findings"])
def test_the_committed_pages_are_up_to_date(command):
    assert main([command, str(RESULTS), "--check"]) == 0


def test_a_committed_record_is_whole_and_packed():
    """Reading one for the leaderboard checks that its values follow from its sums."""
    for folder in RESULTS.glob("*/*/"):
        record = record_in(folder)
        is_cut_short = record.get("limit") or "smiyc-obstacle" in folder.name  # of 3 images
        assert record["complete"] or (is_cut_short and folder.parent.name == "evidence")
        with np.load(folder / "per_image.npz") as arrays:
            assert arrays["format"] == 2, "Run `make results`."
            if folder.parent.name == "records":
                assert len(arrays["ids"]) == record_in(folder)["images"]
                assert not {"nll", "miou", "abs_rel"} & set(arrays["replicate_names"])


def test_packing_ranks_only_the_named_records_of_a_study(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "scripts")
    script = importlib.import_module("pack_results")
    monkeypatch.setattr(script, "shipped_studies", lambda: ["scenes"])
    monkeypatch.setattr("sys.argv", ["pack_results.py", str(tmp_path)])
    named, unnamed = "scenes-quick-both-seed0-test", "scenes-quick-baseline-seed0-test"
    shutil.copytree(RESULTS / "records" / named, tmp_path / "evidence" / named)
    for name in unnamed, "submitted":
        shutil.copytree(RESULTS / "records" / unnamed, tmp_path / "records" / name)
    (tmp_path / "method_names.yaml").write_text("Ours: scenes-quick-both-*")
    script.main()
    assert {x.name for x in tmp_path.glob("records/*")} == {named, "submitted"}
    assert {x.name for x in tmp_path.glob("evidence/*")} == {unnamed}


def test_the_tree_is_small_enough_to_be_sent_to_another_machine():
    parts = "benchmark", "configs", "datasets", "docs", "results", "scripts", "tests"
    files = (path for part in parts for path in (REPOSITORY / part).rglob("*") if path.is_file())
    made = ".pyc", "leaderboard.html", "leaderboard.csv", "leaderboard.tex", "findings.html"
    assert sum(path.stat().st_size for path in files if not path.name.endswith(made)) < 20e6


@pytest.mark.parametrize("name", ["classes", "depths"])
def test_packing_keeps_a_records_values_and_its_replicates(name, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "scripts")
    script = importlib.import_module("pack_results")
    whole = REPOSITORY / "tests/released/f674941/records" / name
    script.pack(shutil.copytree(whole, tmp_path / name), script.Need())
    then, now = (np.array([*values_in(x).values()], float) for x in (whole, tmp_path / name))
    np.testing.assert_allclose(now, then, rtol=1e-5)
    with open_record(whole) as record:
        before, after = (read_replicates(folder, record) for folder in (whole, tmp_path / name))
    assert list(after) == list(before)
    for metric, expected in before.items():
        assert after[metric] == pytest.approx(expected, 1e-6, np.ptp(expected) / 200), metric

    sums = dict(np.load(tmp_path / name / "per_image.npz"))
    np.savez(tmp_path / name / "per_image.npz", **sums | {"nll": 1.01 * sums["nll"]})
    with pytest.raises(UserError, match="does not belong"):
        read_replicates(tmp_path / name, record)


@pytest.mark.parametrize(
    ("name", "count", "outside"), [("camvid", 18, ["logit_sigma_mean"]), ("nyuv2", 29, [])]
)
def test_a_recipe_that_was_trained_again_stayed_within_its_intervals(name, count, outside):
    folders = {"camvid": "evidence/camvid-quick-bilinear", "nyuv2": "evidence/nyuv2-quick"}
    first = record_in(RESULTS / folders[name])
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
    in_float32 = {"model.options.bfloat16": False, "train.precision": "float32"}
    recipes["camvid-best-cpu"] = load_recipe("camvid/best-cpu", in_float32)
    for study in map(load_study, shipped_studies()):
        if not (study.name.endswith("-paper") or study.claim):  # `findings` checks a claim's
            recipes |= {name: cell.recipe for cell in study.cells for name in cell.scorings}
    for name, recipe in recipes.items():
        settings = record_in(folder_of(RESULTS, name))["settings"]
        assert with_defaults(settings) == recipe.essentials()


def test_a_description_names_the_guide_and_the_held_out_classes_among_many_changes():
    with open_record(RESULTS / "evidence/camvid-quick") as record:
        assert description_of(record).endswith("dinov2-small with guided upsampling.")
    with open_record(RESULTS / "evidence/camvid-quick-novelty-no-cars-seed0-test-T5") as record:
        assert 'dinov2-small; data.held_out ["Car"]; ' in description_of(record)


def test_the_default_depth_loss_follows_the_rule_of_its_study():
    records, likelihoods = {}, {}
    for cell in load_study("claim5-self-weighting").cells:
        if cell.recipe.data.name == "nyuv2":
            likelihoods[cell.method] = cell.recipe.likelihood
            record = record_in(RESULTS / f"evidence/{cell.name}-val-T5")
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
