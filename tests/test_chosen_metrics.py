"""Choosing the metrics, and the statistics of many images."""

import pickle
import tempfile
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from full_suites import image_of, suite_of
from pixeldoubt import evaluate
from pixeldoubt.cli import main
from pixeldoubt.evaluation import Evaluation, Submission
from pixeldoubt.metrics import SegmentationMeter, SegmentationSuite, Suite, Truth, order, summed
from pixeldoubt.metrics.glossary import choice_of
from pixeldoubt.metrics.packing import Packed, SpoolSeries
from pixeldoubt.reporting.leaderboard.standings import read_leaderboard
from pixeldoubt.runs import load_run
from submissions import Small, record_in
from test_suites import Classes, Depths


@pytest.mark.parametrize("task", ["segmentation", "depth"])
def test_each_metric_alone_is_what_it_is_among_all(task):
    full, image = suite_of(task), image_of(task, (12, 16))
    expected = full.values(summed([full.statistics(*image)]))
    for name in set(map(choice_of, expected)):  # so none is taken to be of the other task
        suite = suite_of(task, only=[name])
        found = suite.values(summed([suite.statistics(*image)]))
        wanted = {k: x for k, x in expected.items() if choice_of(k) == name}
        assert found == pytest.approx(wanted, rel=1e-12, nan_ok=True), name


@pytest.mark.parametrize(("only", "sorts"), [("miou nll ece", 0), ("aurc", 1), ("ece ause", 2)])
def test_only_what_is_chosen_is_paid_for(only, sorts, monkeypatch):
    order_by = Mock(wraps=order.order_by)
    monkeypatch.setattr(order, "order_by", order_by)
    meter = SegmentationMeter(3, from_logits=True, only=only.split() if sorts != 1 else only)
    meter.update(torch.randn(1, 3, 8, 8), torch.randint(3, (1, 8, 8)))
    assert order_by.call_count == sorts
    assert {name for name in meter.compute() if "/" not in name} == set(only.split())


def test_a_record_of_a_few_replaces_no_fuller_one_and_is_not_ranked(tmp_path, refused, capsys):
    data, out = Small(tmp_path, "segmentation"), tmp_path / "records/mine"
    few = data.score(out, data.guessed(), "--metrics=ause,ece,abs_rel", examples=1)
    assert list(few) == ["ece", "ause"]
    assert "This method and split have no abs_rel." in record_in(out)["notes"]
    assert read_leaderboard(tmp_path).unranked[0].folder == "mine"
    assert main(["leaderboard", str(tmp_path)]) == main(["table", str(out)]) == 0
    assert "†" not in capsys.readouterr().out
    assert f"There is no nll in {out}." in refused("table", out, "--columns=nll")

    data.score(other := tmp_path / "full/mine", data.guessed())
    capsys.readouterr()
    assert main(["table", str(out), str(other)]) == 0
    assert "NLL" in capsys.readouterr().out

    assert few.items() < data.score(out, data.guessed()).items()
    command = data.command(tmp_path / "predictions/mine", out)
    assert "all metrics too, which would be lost" in refused(*command, "--metrics=ece")
    assert "Did you mean 'ause'" in refused(*command, "--metrics=aus")
    assert "Did you mean 'novelty'" in refused(*command, "--metrics=ece,ause_novlety")
    assert "no abs_rel in segmentation" in refused(*command, "--metrics=abs_rel")


def test_a_choice_of_metrics_leaves_a_record_and_its_export_complete(tmp_path):
    data, export = Small(tmp_path, "segmentation"), tmp_path / "export"
    method = SimpleNamespace(predict=lambda image: {"logits": image.transpose(2, 0, 1) / 9})
    few = evaluate(method, data.file, metrics="miou", export=export, out=tmp_path / "few")
    assert few.complete
    assert Submission(export, data.file, examples=0).perform().record.complete


def test_the_split_in_distribution_is_predicted_only_for_its_metrics(
    segmentation_run, nyuv2, monkeypatch
):
    def scored(**flags):
        run = load_run(segmentation_run)
        flags |= {"dataset": "nyuv2", "root": str(nyuv2), "samples": 2, "examples": 0}
        return Evaluation(run, **flags).perform().record["metrics"]

    full = scored()
    assert scored(metrics="epistemic_ratio") == {"epistemic_ratio": full["epistemic_ratio"]}
    monkeypatch.delattr(Suite, "in_distribution")
    assert scored(metrics="epistemic_mean") == {"epistemic_mean": full["epistemic_mean"]}


def test_a_mistyped_metric_does_not_wait_for_the_end_of_training(tmp_path, refused):
    flags = "--eval.metrics=[mioo]", f"--out={tmp_path}"
    assert "Did you mean 'miou'" in refused("train", "scenes/tiny", *flags)


@pytest.mark.parametrize("name", ["miou", "ece_by_class", "breakdowns", "image_aurc_mean", "aurc"])
def test_any_choice_has_a_report_that_gives_no_all_clear(name, tmp_path):
    data = Small(tmp_path, "segmentation")
    assert data.score(tmp_path / "out", data.guessed(), f"--metrics={name}")
    assert "for a full answer" in (tmp_path / "out/report.html").read_text()
    assert main(["figures", str(tmp_path / "out")]) == 0


@pytest.mark.parametrize("distortion", ["a scale for each image", "mostly zero", "few values"])
def test_sketches_that_are_merged_in_many_rounds_stay_as_exact(distortion):
    case = Classes(0, distortion)
    case.suite = SegmentationSuite(case.suite.metrics, only=["error_auroc"])
    expected = roc_auc_score(case.wrong[case.valid], case.total[case.valid])
    # Each round of merging then meets images that those before it did not.
    images = [image for image in case.images() for _ in range(130)]
    assert case.suite.values(summed(images))["error_auroc"] == pytest.approx(expected, abs=0.002)


def test_statistics_wait_in_files_that_go_with_them(monkeypatch):
    files, open_file = [], tempfile.TemporaryFile

    def open_and_note(**options):
        files.append(open_file(**options))
        return files[-1]

    monkeypatch.setattr(tempfile, "TemporaryFile", open_and_note)
    spools = SpoolSeries(bytes_in_memory=100, bytes_per_spool=10_000)
    noise = np.random.default_rng(0).integers(2**63, size=(9, 500))  # which cannot be compressed
    kept = [Packed({"sums": sums}, spools) for sums in noise]
    assert [file.closed for file in files] == [False] * 3

    pickled = pickle.dumps(kept)
    kept.clear()
    assert all(file.closed for file in files)
    np.testing.assert_array_equal([image["sums"] for image in pickle.loads(pickled)], noise)


@pytest.mark.parametrize(
    "value",
    [
        np.int64(3),
        np.array(2.5),
        np.zeros((0, 2)),
        np.array([True, False]),
        np.array(["a", "bc"]),
        np.arange(600, dtype=">i2").reshape(20, 30).T,
        np.array([np.nan, -0.0, np.inf, 1e-320, np.pi] * 40)[::2],
    ],
)
def test_a_packed_value_comes_back_as_it_was(value):
    unpacked = Packed({"value": value})["value"]
    assert (type(unpacked), unpacked.dtype, unpacked.shape) == (
        type(value),
        value.dtype,
        value.shape,
    )
    assert unpacked.tobytes() == value.tobytes()


@pytest.mark.parametrize("make_case", [Classes, Depths])
def test_the_statistics_of_a_small_image_are_small(make_case):
    spools = SpoolSeries()
    spool = spools.current()
    case = make_case(0)
    prediction, truth = case.image(0)
    Packed(case.suite.statistics(prediction, Truth(truth.target)), spools)
    assert spool.size_in_bytes < 50_000
