"""The field's standard table: rows by score, published figures, intervals and named groups."""

import csv
import json
import shutil
import subprocess

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import average_precision_score

from anomaly_sets import anomaly_set, noisy_score
from pixeldoubt.cli import main
from submissions import SIZE, Small, record_in


@pytest.fixture(scope="module")
def anomalies(tmp_path_factory):
    """Two methods on a set of anomalies. Only the scores `good` and `twin` tie for the best."""
    folder = tmp_path_factory.mktemp("anomalies")
    data = anomaly_set(folder, images=12)
    good = noisy_score(data, signal=2, seed=0)
    twin = good.copy()
    twin[0] = noisy_score(data, signal=1.5, seed=1)[0]
    scores = {"good": good, "max_logit": noisy_score(data, signal=0.3, seed=2), "twin": twin}
    first = {"score_good": good, "score_max_logit": scores["max_logit"]}
    data.score(folder / "records/first", data.guessed(samples=1) | first)
    data.score(folder / "records/second", {"score_twin": twin})
    return folder / "records", data, scores


def moved_to(dataset, records, folder, renamed=("", "")):
    """Copy the first record as if it were of a shipped data set, and rename one of its scores."""
    copy = shutil.copytree(records / "first", folder / dataset)
    record = json.loads((copy / "result.json").read_text().replace(*renamed))
    (copy / "result.json").write_text(json.dumps(record | {"dataset": dataset}))
    arrays = dict(np.load(copy / "per_image.npz"))
    arrays["replicate_names"] = [name.replace(*renamed) for name in arrays["replicate_names"]]
    np.savez(copy / "per_image.npz", **arrays)
    return copy


def table(capsys, *arguments):
    capsys.readouterr()
    assert main(["table", *map(str, arguments)]) == 0
    return capsys.readouterr().out


def csv_rows(capsys, *arguments):
    return list(csv.DictReader(table(capsys, *arguments, "--format=csv").splitlines()))


def test_each_score_has_a_row_and_bold_compares_them_all(anomalies, capsys):
    records, data, scores = anomalies
    rows = csv_rows(capsys, records, "--scores-as-rows", "--digits=4")
    assert [(row["Method"], row["Score"], row["AP ↑ is best or tied"]) for row in rows] == [
        ("first", "entropy", "False"),
        ("first", "good", "True"),
        ("first", "max logit", "False"),
        ("second", "twin", "True"),
    ]
    for row, score in zip(rows[1:], scores.values(), strict=True):
        expected = average_precision_score(data.targets.ravel() == 2, score.ravel())
        assert float(row["AP ↑"]) == pytest.approx(expected, abs=1e-3)


def test_maps_choose_the_rows_and_their_order(anomalies, capsys):
    flags = "--scores-as-rows", "--maps=twin,max_logit,total", "--columns=ood_fpr95"
    rows = csv_rows(capsys, anomalies[0], *flags)
    assert [row["Score"] for row in rows] == ["max logit", "entropy", "twin"]


def test_an_interval_is_that_of_the_bootstrap_over_images(tmp_path, capsys):
    data = Small(tmp_path, "depth", images=30)
    errors = np.random.default_rng(0).uniform(0.1, 0.5, 30)
    mean = data.targets * (1 + errors[:, None, None])
    data.score(tmp_path / "mine", {"mean": mean}, "--metrics=abs_rel", variance=np.ones(SIZE))
    (row,) = csv_rows(capsys, tmp_path / "mine", "--intervals")
    expected = stats.bootstrap([errors], np.mean, rng=0).confidence_interval
    ends = row["AbsRel ↓ low"], row["AbsRel ↓ high"]
    assert [float(end) for end in ends] == pytest.approx(expected, abs=0.006)
    for file_format in "tex", "md":
        text = table(capsys, tmp_path / "mine", "--intervals", f"--format={file_format}")
        assert ", ".join(ends) in text


@pytest.mark.parametrize("flags", [["--scores-as-rows"], []], ids=["by score", "by method"])
def test_published_figures_keep_their_digits_and_name_their_source(
    anomalies, flags, tmp_path, capsys
):
    record = moved_to("road-anomaly", anomalies[0], tmp_path, renamed=("good", "novelty"))
    rows = csv_rows(capsys, record, *flags, "--published", "--percent", "--digits=2")
    published = {row["Method"]: row for row in rows if row["Note"]}
    figures = {name: (row["AP (%) ↑"], row["FPR95 (%) ↓"]) for name, row in published.items()}
    assert figures == {"RbA": ("78.45", "11.83"), "cDNP": ("85.6", "9.8"), "DOoD": ("89.1", "")}
    assert "Nayal et al." in published["RbA"]["Note"]
    assert "trained whole on Cityscapes" in published["RbA"]["Note"]


def test_published_figures_do_not_stand_beside_corrupted_images(anomalies, tmp_path, refused):
    record = moved_to("road-anomaly", anomalies[0], tmp_path)
    assert "Name one in --columns" in refused("table", record, "--published", "--columns=ood_auroc")
    foggy = record_in(record) | {"shift": {"corruption": "fog", "severity": 3}}
    (record / "result.json").write_text(json.dumps(foggy))
    assert "No published figures" in refused("table", record, "--published")


def test_published_figures_stand_only_beside_their_own_protocol(tmp_path, capsys, refused):
    data = Small(tmp_path, "depth")
    data.score(tmp_path / "first", data.guessed())
    for protocol in "eigen", "laina":
        copy = shutil.copytree(tmp_path / "first", tmp_path / "records" / protocol)
        changes = {"dataset": "nyuv2", "protocol": protocol}
        (copy / "result.json").write_text(json.dumps(record_in(copy) | changes))
    *_, last = csv_rows(capsys, tmp_path / "records", "--published", "--columns=abs_rel")
    by_protocol = [value for title, value in last.items() if title.endswith("AbsRel ↓")]
    assert [float(value) if value else None for value in by_protocol] == [None, 0.11]
    assert "--protocol laina" in refused("table", tmp_path / "records/eigen", "--published")


def test_rows_by_score_say_nothing_of_a_score_that_stands_in(anomalies, capsys):
    assert main(["table", str(anomalies[0]), "--scores-as-rows"]) == 0
    assert "novelty" not in "".join(capsys.readouterr())


def test_object_novelty_is_called_optimistic_only_where_it_was_tried(anomalies, tmp_path, capsys):
    tried, untried = (
        moved_to(dataset, anomalies[0], tmp_path, renamed=("good", "object_novelty"))
        for dataset in ("smiyc-obstacle", "fishyscapes-laf")
    )
    rows = csv_rows(capsys, tried, untried, "--scores-as-rows")
    (noted,) = (row for row in rows if row["Note"])
    assert noted["Score"] == "object novelty"
    assert "are optimistic" in noted["Note"]
    assert "optimistic" in table(capsys, tried, "--columns=ood_ap_object_novelty", "--caption=A")
    assert "optimistic" not in table(capsys, tried, "--columns=ood_ap_max_logit")
    assert "optimistic" not in table(capsys, untried, "--scores-as-rows")


@pytest.mark.parametrize(
    ("flags", "told"),
    [
        (["--maps=good"], "Add that flag too"),
        (["--scores-as-rows", "--maps=max_logt"], "Did you mean 'max_logit'"),
        (["--scores-as-rows", "--maps=good"], "second has none of the --maps"),
        (["--group", "smal", "Mine"], "Did you mean 'small'"),
    ],
)
def test_a_mistake_is_named(anomalies, refused, flags, told):
    assert told in refused("table", anomalies[0], *flags)


def test_groups_have_short_headings_in_the_given_order(anomalies, tmp_path, capsys):
    for dataset in "road-anomaly", "smiyc-anomaly":
        moved_to(dataset, anomalies[0], tmp_path / "records")
    flags = "--scores-as-rows", "--published", "--intervals", "--group", "smiyc-anomaly", "A & B"
    long_name = "SegFormer-B5 fine-tuned on Cityscapes & Mapillary, with DINOv2 novelty"
    text = table(capsys, tmp_path / "records", *flags, "--row", "first", long_name)
    first_cells = [line.partition(" & ")[0] for line in text.split(r"\midrule")[1].splitlines()]
    shown_name = "".join(first_cells).replace(r"\enspace", "").replace(" ", "")
    assert shown_name == long_name.replace("&", r"\&").replace(" ", "")
    assert r" &  & \multicolumn{2}{c}{A \& B} & \multicolumn{2}{c}{road-anomaly} \\" in text
    assert r"\cmidrule(lr){3-4}\cmidrule(lr){5-6}" in text
    assert text.split(r"\midrule")[2].count(r"RbA\textsuperscript{a}") == 1

    if not shutil.which("pdflatex"):
        return
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{text}\n\\end{{document}}")
    command = "pdflatex", "-halt-on-error", "-no-shell-escape", "paper.tex"
    printed = subprocess.check_output(command, cwd=tmp_path, stdin=subprocess.DEVNULL, text=True)
    assert "Output written on paper.pdf" in printed
    assert "Overfull" not in printed
