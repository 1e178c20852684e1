import csv
import json
import shutil
from itertools import starmap

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import average_precision_score

from pixeldoubt.cli import main
from pixeldoubt.metrics.leads import shown_to_lead
from pixeldoubt.reporting.leaderboard import leaderboard_files, read_leaderboard
from pixeldoubt.reporting.leaderboard.board import Board
from pixeldoubt.reporting.leaderboard.entries import Contest, Entry
from pixeldoubt.reporting.leaderboard.ranks import MethodRow
from pixeldoubt.reporting.leaderboard.ties import tied_for_best
from pixeldoubt.reporting.metric_names import key_metrics
from submissions import SIZE, Small, record_in

IMAGES = 24
_RNG = np.random.default_rng(0)
HARD = _RNG.uniform(0.1, 0.9, IMAGES)
ERRORS = {  # the abs_rel of each image, which differs far more between images than between methods
    "best": HARD,
    "close": HARD + 0.002 + stats.zscore(_RNG.normal(size=IMAGES)) * 0.02,
    "worse": HARD + 0.03 + _RNG.normal(0, 0.005, IMAGES),
}

TRAINING = {"copy": {}, "images": 9, "fingerprint": "", "kept_step": 1, "started_from": None}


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


def texts(results):
    return {name: x.text for name, x in leaderboard_files(read_leaderboard(results)).items()}


def standings(results):
    (board,) = read_leaderboard(results, "abs_rel").boards
    return {method.label: found for method, found in board.standings["abs_rel"].items()}


def test_differences_are_paired_and_a_small_lead_is_a_tie(results):
    found = standings(results)
    assert {name: (x.best, x.worst) for name, x in found.items()} == {
        "best": (1, 2),
        "close": (1, 2),
        "worse": (3, 3),
    }
    assert tied_for_best(found) == ["best", "close"]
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
    assert found.interval == pytest.approx((low, high), rel=0.1)
    assert standings(results)["best"].worst == 2


def board_of(seeds_by_name):
    """Of methods whose seeds have these values of nll, on images that hardly matter."""
    images = np.random.default_rng(0).normal(0, 0.01, 1000)
    contest = Contest("data", False, "data test", "full", "", "", "depth", 50)

    def entry(seed, value):
        return Entry(
            folder="",
            contest=contest,
            name="",
            recipe="",
            settings={},
            traits={},
            seed=seed,
            sources=frozenset([str(value)]),
            values={"nll": value},
            replicates={"nll": value + images},
        )

    methods = [MethodRow(name, list(starmap(entry, enumerate(x)))) for name, x in seeds_by_name]
    found = Board(contest, methods, "nll").standings["nll"]
    return [found[method] for method in methods]


SEEDS = st.lists(st.floats(-1, 1), min_size=1, max_size=3)


@given(st.lists(st.tuples(st.integers(0, 8), SEEDS), min_size=2, max_size=5), st.text(max_size=3))
def test_ranks_owe_nothing_to_names_and_gain_nothing_by_noise(methods, prefix):
    seeds = [np.round(4 * np.array(noise)) / 16 + level / 4 for level, noise in methods]
    found = board_of(zip("abcde", seeds, strict=False))
    renamed = board_of(zip((prefix + x for x in "zyxwv"), seeds, strict=False))
    assert renamed == found
    assert all(x.best <= x.place <= x.worst for x in found)
    by_place = sorted(found)
    assert [x.best for x in by_place] == sorted(x.best for x in by_place)

    first, *others = seeds
    noisy = first + np.array([[0], [-8, 8], [-8, 0, 8]][len(first) - 1])
    then, now = found[0], board_of(zip("abcde", [noisy, *others], strict=False))[0]
    assert (now.place, now.best) == (then.place, then.best)
    assert now.worst >= then.worst


def test_a_noisy_method_ties_as_by_the_t_test_and_gains_no_rank():
    seeds = {"a": [1, 1.01, 1.02], "b": [2, 2.01, 2.02], "c": [1, 4, 7]}
    found = board_of(seeds.items())
    assert [(x.place, x.best) for x in found] == [(1, 1), (2, 2), (3, 3)]
    unbeaten = [x for x in seeds if stats.ttest_ind(seeds[x], seeds["a"]).pvalue > 0.05]
    assert tied_for_best(dict(zip(seeds, found, strict=True))) == unbeaten == ["a", "c"]


@pytest.mark.parametrize(
    "fields",
    [
        {"fingerprint": "another"},
        {"split": "val"},
        {"blocks": IMAGES - 1},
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
    page = texts(results)["leaderboard.md"]
    assert "Half is missing." in page
    assert "It repeats the predictions of the record close." in page


def test_ensembles_that_share_a_member_are_not_two_seeds(results):
    for seed, (name, members) in enumerate({"close": "ab", "worse": "bc"}.items()):
        listed = [
            {"run": x, "seed": 0, "kept_step": 1, "settings": {}, "is_snapshot": False}
            for x in members
        ]
        method = record_in(results / "records" / name)["method"]
        method |= {"members": listed, "weight_samples": "ensemble"}
        training = TRAINING
        edit(results, name, recipe="mine", seed=seed, method=method, training=training)
    assert "It repeats the members of the record close." in texts(results)["leaderboard.md"]


def test_on_a_few_images_a_difference_is_as_unsure_as_by_the_t_test(tmp_path):
    data, gaps = Small(tmp_path / "data", "depth"), np.array([0.01, 0.02, 0.06])
    for name, errors in {"one": 0.1 + 0 * gaps, "other": 0.1 + gaps}.items():
        mean = data.targets * (1 + errors[:, None, None])
        data.score(tmp_path / "records" / name, {"mean": mean}, variance=np.ones(SIZE))
    found = standings(tmp_path)["other"]
    expected = stats.ttest_1samp(gaps, 0).confidence_interval()
    assert "other" in tied_for_best(standings(tmp_path))
    assert np.ptp(found.interval) == pytest.approx(np.ptp(expected), rel=0.1)


def test_one_name_with_other_settings_is_another_row(results):
    edit(results, "worse", recipe="best", seed=1, samples=5)
    assert list(standings(results)) == ["best (T=1)", "close", "best (T=5)"]


def test_predictions_in_another_family_are_another_row(tmp_path):
    data = Small(tmp_path / "data", "depth")
    for seed, family in enumerate(["gaussian", "laplace"]):
        flags = "--name=mine", f"--seed={seed}"
        data.score(tmp_path / "records" / family, data.guessed(), *flags, family=family)
    assert set(standings(tmp_path)) == {"mine (family=gaussian)", "mine (family=laplace)"}


def test_the_best_and_its_ties_are_marked(results):
    files = texts(results)
    best, tied, worse = (f"{errors.mean():.3f}" for errors in ERRORS.values())
    for name, cells in {
        "md": [f"| **{best}**<", f"| *{tied}*<", f"| {worse}<"],
        "html": [f"<b>{best}</b>", f"<i>{tied}</i>", f'">{worse}<small>'],
        "tex": [f"textbf{{{best}}}", f"textbf{{{tied}}}", f"& {worse} &"],
    }.items():
        assert all(cell in files[f"leaderboard.{name}"] for cell in cells), name


def test_the_columns_of_several_scores_come_in_a_fixed_order():
    scores = ["novelty", "energy", "knn", "mahalanobis", "max_logit", "mine", "yours"]
    names = [f"ood_ap_{score}" for score in scores]
    assert key_metrics("anomaly", dict.fromkeys(reversed(names), 0.5), len(names)) == names


def test_latex_spells_out_greek_letters(results):
    edit(results, "best", recipe="β-NLL, Ω")
    files = texts(results)
    assert r"$\beta$-NLL, $\Omega$" in files["leaderboard.tex"]


@pytest.mark.parametrize(("fraction", "rows"), [(1, 2), (0.5, 1)])
def test_runs_on_other_training_data_are_not_seeds_of_one_method(results, fraction, rows):
    for seed, name in enumerate(["best", "worse"]):
        training = TRAINING | {"fingerprint": name}
        settings = {"data.fraction": fraction}
        edit(results, name, recipe="mine", seed=seed, training=training, settings=settings)
    assert len(standings(results).keys() - {"close"}) == rows


def test_published_figures_stand_apart(results):
    edit(results, "best", dataset="nyuv2")
    files = texts(results)
    ranked, published = files["leaderboard.md"].split("## nyuv2: published figures")
    assert "| MC dropout + heteroscedastic regression | 0.110 |" in published
    assert "arxiv.org" in published
    assert "MC dropout" not in ranked
    assert "MC dropout" not in files["leaderboard.csv"]


def test_a_file_renames_rows_and_never_merges_methods(results, refused):
    edit(results, "worse", samples=5)
    (results / "method_names.yaml").write_text("MC dropout: [best, w*]")
    assert list(standings(results)) == ["MC dropout (T=1)", "close", "MC dropout (T=5)"]
    (results / "method_names.yaml").write_text("Mine: [best, close]")
    assert len(standings(results)) == 3  # although only their names tell these two apart
    (results / "method_names.yaml").write_text("One: best\nOther: b*")
    assert "several names: One; Other" in refused("leaderboard", results)
    (results / "method_names.yaml").write_text("- best")
    assert "method_names.yaml" in refused("leaderboard", results)


def test_object_novelty_ranks_a_set_of_anomalies_and_is_called_optimistic(tmp_path):
    data = Small(tmp_path / "data", "segmentation")
    is_anomaly = data.mark_anomalies()
    noise = np.random.default_rng(0).normal(size=(2, *is_anomaly.shape))
    good, fair, poor = 5 * is_anomaly + noise[0], is_anomaly + noise[1], noise[0]
    methods = {
        "objects": {"score_object_novelty": fair, "score_novelty": good},
        "scenes": {"score_novelty": good, "score_knn": poor},
        "plain": {"score_knn": poor},
    }
    for name, maps in methods.items():
        data.score(tmp_path / "records" / name, maps)
        edit(tmp_path, name, dataset="smiyc-anomaly")

    (board,) = read_leaderboard(tmp_path).boards
    assert [(x.label, x.measured_as(board.ranked_by)) for x in board.methods] == [
        ("scenes", "ood_ap_novelty"),
        ("objects", "ood_ap_object_novelty"),
        ("plain", "ood_ap_knn"),
    ]
    expected = [average_precision_score(is_anomaly.ravel(), x.ravel()) for x in (good, fair, poor)]
    assert board.means_of(board.ranked_by) == pytest.approx(expected, abs=0.01)
    files = texts(tmp_path)
    for name in "leaderboard.md", "leaderboard.html":
        assert "optimistic, since its two cues were first tried on those very sets" in files[name]
        assert "OOD AP (its own score)" in files[name]
    titles = [board.title_of(metric) for metric in board.metrics]
    assert len(set(titles)) == len(titles)
    assert len(board.means_of("ood_ap_novelty")) == 2

    shutil.rmtree(tmp_path / "records/objects")
    assert read_leaderboard(tmp_path).boards[0].ranked_by == "ood_ap_novelty"
    assert "optimistic" not in texts(tmp_path)["leaderboard.md"]


def test_names_stay_text(results):
    edit(results, "best", recipe="=<b>a|b</b> \\input{x} 5%_$\n[c](d)", notes=["<img src=x>"])
    files = texts(results)
    for name in "md", "html", "svg":
        assert "<b>a" not in files[f"leaderboard.{name}"]
        assert "<img src=x" not in files[f"leaderboard.{name}"]
    assert r"a\|b&lt;/b&gt; \\input{x} 5%\_\$ \[c\](d)" in files["leaderboard.md"]
    for word in r"\textbackslash{}input\{x\}", r"5\%\_\$", "{[}c](d)":  # A long name is wrapped.
        assert word in files["leaderboard.tex"]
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
    edit(results, "best", definitions=99)
    assert "Upgrade it" in refused("leaderboard", results)
    edit(results, "best", format=2)
    assert "upgrade" in refused("leaderboard", results)
    (folder / "result.json").write_text("{")
    assert f"{folder / 'result.json'} is damaged" in refused("leaderboard", results)
    assert "no records" in refused("leaderboard", folder)
    assert not list(results.glob("leaderboard.*"))


@pytest.mark.parametrize("undefined_share", [0, 0.1])
def test_a_lead_is_shown_just_where_the_lower_quantile_of_the_difference_is_positive(
    undefined_share,
):
    rng = np.random.default_rng(0)
    # The means of many pairs are about two standard errors apart, and rounding makes ties.
    means = rng.choice([0, 2.8], (40, 1))
    ahead, behind = (means + rng.normal(size=(2, 40, 1000))).round(2)
    for replicates in ahead, behind:
        replicates[rng.random(replicates.shape) < undefined_share] = np.nan
    differences = ahead[:, None] - behind
    is_mostly_defined = np.isfinite(differences).sum(2) > 800
    expected = is_mostly_defined & (np.nanquantile(differences, 0.025, axis=2) > 0)
    assert 0 < expected.sum() < (means > means.T).sum()
    np.testing.assert_array_equal(shown_to_lead(ahead, behind, means > means.T), expected)
