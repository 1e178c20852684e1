import csv
import json
import shutil

import numpy as np
import pytest
from scipy import stats

from pixeldoubt.cli import main
from pixeldoubt.reporting.leaderboard import leaderboard_files, read_leaderboard
from submissions import SIZE, Small, record_in

IMAGES = 24
_RNG = np.random.default_rng(0)
HARD = _RNG.uniform(0.1, 0.9, IMAGES)
ERRORS = {  # the abs_rel of each image, which differs far more between images than between methods
    "best": HARD,
    "close": HARD + 0.002 + stats.zscore(_RNG.normal(size=IMAGES)) * 0.02,
    "worse": HARD + 0.03 + _RNG.normal(0, 0.005, IMAGES),
}


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    data = Small(folder / "data", "depth", IMAGES)
    for index, (name, errors) in enumerate(ERRORS.items()):
        mean = data.targets * (1 + errors[:, None, None])
        flag = f"--seconds-per-image={index + 1}"
        data.score(folder / "records" / name, {"mean": mean}, flag, variance=np.ones(SIZE))
    return folder / "records"


@pytest.fixture
def results(scored, tmp_path):
    shutil.copytree(scored, tmp_path / "records")
    return tmp_path


def edit(results, name, **fields):
    folder = results / "records" / name
    (folder / "result.json").write_text(json.dumps(record_in(folder) | fields))


def standings(results):
    (board,) = read_leaderboard(results, "abs_rel").boards
    return {method.label: found for method, found in board.standings["abs_rel"].items()}


def test_differences_are_paired_and_a_small_lead_is_a_tie(results):
    found = standings(results)
    assert {name: (x.best, x.worst, x.is_tie) for name, x in found.items()} == {
        "best": (1, 2, True),
        "close": (1, 2, True),
        "worse": (3, 3, False),
    }
    for name in "close", "worse":
        gaps = ERRORS[name] - HARD
        oracle = stats.bootstrap([gaps], np.mean, method="percentile", rng=0).confidence_interval
        assert found[name].gap == pytest.approx(gaps.mean(), abs=1e-6)
        assert found[name].interval == pytest.approx(oracle, abs=0.1 * np.ptp(oracle))
    own = [record_in(results / "records" / x)["metrics"]["abs_rel"] for x in ("best", "worse")]
    assert own[1]["low"] < own[0]["high"]  # unpaired, this too would pass for a tie


def test_seeds_make_one_row_whose_spread_counts_against_a_lead(results):
    edit(results, "worse", recipe="close", seed=1)
    (board,) = read_leaderboard(results, "abs_rel").boards
    means, score = (
        [ERRORS[x].mean() for x in ("close", "worse")],
        board.methods[1].scores["abs_rel"],
    )
    assert (score.mean, score.spread) == pytest.approx((np.mean(means), np.std(means, ddof=1)))
    low, high = stats.ttest_1samp(means - HARD.mean(), 0).confidence_interval()
    found = standings(results)["close"]
    assert found.is_tie
    assert found.interval == pytest.approx((low, high), rel=0.1)


@pytest.mark.parametrize(
    "fields",
    [
        {"fingerprint": "another"},
        {"split": "val"},
        {"protocol": "eigen"},
        {"shift": {"corruption": "fog", "severity": 1}},
        {"shift": {"trained_on": "make3d"}},
    ],
)
def test_only_like_is_ranked_with_like(results, fields):
    edit(results, "best", **fields)
    boards = read_leaderboard(results).boards
    assert sorted([x.label for x in board.methods] for board in boards) == [
        ["best"],
        ["close", "worse"],
    ]


def test_a_partial_copy_and_a_repeat_are_not_ranked(results):
    edit(results, "best", complete=False, notes=["Half is missing."])
    shutil.copytree(results / "records/close", results / "records/close2")
    edit(results, "close2", seed=1)
    assert list(standings(results)) == ["close", "worse"]
    page = leaderboard_files(read_leaderboard(results))["leaderboard.md"]
    assert "Half is missing." in page
    assert "It repeats the predictions of the record close." in page


def test_one_name_with_other_settings_is_another_row(results):
    edit(results, "worse", recipe="best", seed=1, samples=5)
    assert list(standings(results)) == ["best (T=1)", "close", "best (T=5)"]


def test_predictions_in_another_family_are_another_row(tmp_path):
    data = Small(tmp_path / "data", "depth")
    for seed, family in enumerate(["gaussian", "laplace"]):
        flags = "--name=mine", f"--seed={seed}"
        data.score(tmp_path / "records" / family, data.guessed(), *flags, family=family)
    assert set(standings(tmp_path)) == {"mine (family=gaussian)", "mine (family=laplace)"}


def test_only_the_best_is_bold(results):
    files = leaderboard_files(read_leaderboard(results))
    best, tied, worse = (f"{errors.mean():.4f}" for errors in ERRORS.values())
    for name, cells in {
        "md": [f"| **{best}**<", f"| *{tied}*<", f"| {worse}<"],
        "html": [f"<b>{best}</b>", f"<i>{tied}</i>", f'">{worse}<small>'],
        "tex": [f"textbf{{{best}}}", f"textit{{{tied}}}", f"[r]{{{worse}"],
    }.items():
        assert all(cell in files[f"leaderboard.{name}"] for cell in cells), name


def test_latex_spells_out_greek_letters(results):
    edit(results, "best", recipe="β-NLL, Ω")
    files = leaderboard_files(read_leaderboard(results))
    assert r"$\beta$-NLL, $\Omega$" in files["leaderboard.tex"]


@pytest.mark.parametrize(("fraction", "rows"), [(1, 2), (0.5, 1)])
def test_runs_on_other_training_data_are_not_seeds_of_one_method(results, fraction, rows):
    for seed, name in enumerate(["best", "worse"]):
        training = {"copy": {}, "images": 9, "fingerprint": name, "started_from": None}
        settings = {"data.fraction": fraction}
        edit(results, name, recipe="mine", seed=seed, training=training, settings=settings)
    assert len(standings(results).keys() - {"close"}) == rows


def test_published_figures_stand_apart(results):
    edit(results, "best", dataset="nyuv2")
    files = leaderboard_files(read_leaderboard(results))
    ranked, published = files["leaderboard.md"].split("## nyuv2: published figures")
    assert "| both | 0.110 |" in published
    assert "arxiv.org" in published
    assert "| both" not in ranked
    assert "both" not in files["leaderboard.csv"]


def test_names_stay_text(results):
    edit(results, "best", recipe="=<b>a|b</b> \\input{x} 5%_$\n[c](d)", notes=["<img src=x>"])
    files = leaderboard_files(read_leaderboard(results))
    for name in "md", "html", "svg":
        assert "<b>a" not in files[f"leaderboard.{name}"]
        assert "<img src=x" not in files[f"leaderboard.{name}"]
    assert r"a\|b&lt;/b&gt; \\input{x} 5%\_\$ \[c\](d)" in files["leaderboard.md"]
    assert r"\textbackslash{}input\{x\} 5\%\_\$ {[}c](d)" in files["leaderboard.tex"]
    row = next(csv.DictReader(files["leaderboard.csv"].splitlines(keepends=True)))
    assert row["method"] == "'=<b>a|b</b> \\input{x} 5%_$\n[c](d)"
    assert float(row["mean"]) == pytest.approx(HARD.mean(), abs=1e-5)


def test_a_stale_leaderboard_fails_its_check(results):
    command = ["leaderboard", str(results)]
    assert [main([*command, "--check"]), main(command), main([*command, "--check"])] == [1, 0, 0]
    shutil.rmtree(results / "records/worse")
    assert main([*command, "--check"]) == 1


def test_a_bad_record_is_named(results, refused):
    folder = results / "records/best"
    assert "Did you mean 'ause'" in refused("leaderboard", results, "--rank-by=aus")
    assert "no best end" in refused("leaderboard", results, "--rank-by=coverage_95")
    shutil.copy(results / "records/worse/per_image.npz", folder)
    assert f"{folder / 'per_image.npz'} does not belong" in refused("leaderboard", results)
    edit(results, "best", format=2)
    assert "upgrade" in refused("leaderboard", results)
    (folder / "result.json").write_text("{")
    assert f"{folder / 'result.json'} is damaged" in refused("leaderboard", results)
    assert "no records" in refused("leaderboard", folder)
    assert not list(results.glob("leaderboard.*"))
