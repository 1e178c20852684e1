"""A stopped `eval`, `score` or `predict` goes on, and gives what an undisturbed one does."""

import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch

import jobs
import stoppable
from helpers import save
from outsiders import SIZE, Legible, SureAndWrong
from pixeldoubt import evaluate
from pixeldoubt.cli import main
from pixeldoubt.data.files.videos import write_video
from pixeldoubt.errors import UserError
from pixeldoubt.evaluation import progress
from pixeldoubt.evaluation.value_files import bytes_of, read_value
from pixeldoubt.metrics import Suite
from stoppable import Classifier, Ranger, Stopped
from submissions import Small
from test_lost_work import full_disk

IDS = list("01234567")
QUICK = {"metrics": "miou,ece,ause", "examples": 0}
PROGRESS = ".pixeldoubt-progress"


@pytest.fixture(autouse=True)
def state(monkeypatch):
    for name, value in {"asked": [], "stop_at": None, "nan_at": None, "sharpness": 1.0}.items():
        monkeypatch.setattr(stoppable.STATE, name, value)
    return stoppable.STATE


@pytest.fixture(autouse=True)
def without_reports(monkeypatch):
    """Drawing takes most of the time. A report is made of what the other files hold."""

    def write_report(out, result):
        (out / "report.html").touch()

    monkeypatch.setattr("pixeldoubt.workflows.evaluating.write_report", write_report)


@pytest.fixture
def labelled(tmp_path):
    return Legible(tmp_path, "segmentation", test=len(IDS)).file


def stop(key, function, *arguments, **keywords):
    stoppable.STATE.stop_at = key
    with pytest.raises(Stopped):
        function(*arguments, **keywords)
    stoppable.STATE.stop_at = None
    stoppable.STATE.asked.clear()


def killed(key, *command, status=-signal.SIGKILL):
    jobs.run(*command, status=status, KILL_AT=key, PYTHONPATH=search_path())


def search_path():
    tests = Path(__file__).parent
    return f"{tests}:{tests.parent / 'benchmark'}"


def run(*command):
    assert main([str(part) for part in command]) == 0


def contents(folder):
    """Every file's content, hidden or not, but for the times and the machine."""
    files = {}
    for path in folder.rglob("*"):
        name = path.relative_to(folder).as_posix()
        if path.name == "result.json":
            files[name] = json.loads(path.read_text()) | {"cost": None, "hardware": None}
        elif path.suffix == ".npz":
            with np.load(path) as arrays:
                files[name] = {key: (x.dtype, x.shape, x.tobytes()) for key, x in arrays.items()}
        else:
            files[name] = path.is_dir() or path.read_bytes()
    return files


def entries(out):
    """The saved images, the oldest first."""
    paths = [path for path in (out / PROGRESS).rglob("*") if path.is_file()]
    return sorted(paths, key=lambda path: path.stat().st_mtime_ns)


def test_a_killed_evaluation_goes_on(labelled, tmp_path, state, capsys):
    def command(name):
        folders = "--out", tmp_path / name / "out", "--export", tmp_path / name / "samples"
        return "eval", "stoppable:Classifier", "--dataset", labelled, "--examples=1", *folders

    killed("5", *jobs.PIXELDOUBT, *command("resumed"))
    (tmp_path / "resumed/samples/1.npz").unlink()
    run(*command("resumed"))
    assert "Scoring test: resuming, with 4 of 8 images done" in capsys.readouterr().err
    # The first is probed and timed, and two are checked. One has lost its export.
    assert [key for key in state.asked if key in IDS] == list("03415670")
    run(*command("whole"))
    assert contents(tmp_path / "resumed") == contents(tmp_path / "whole")


def test_one_rank_goes_on_from_two(labelled, tmp_path, capsys):
    command = "eval", "stoppable:Classifier", "--dataset", labelled, "--metrics=miou,ause", "--out"
    ranks = *jobs.TORCHRUN, "--nproc-per-node=2", "-m", "pixeldoubt"
    killed("7", *ranks, *command, tmp_path / "resumed", status=1)
    run(*command, tmp_path / "resumed")
    assert "Scoring test: resuming" in capsys.readouterr().err
    run(*command, tmp_path / "whole")
    assert contents(tmp_path / "resumed") == contents(tmp_path / "whole")


class TestInOneProcess:
    def assert_undisturbed(self, out, method, dataset, **flags):
        whole = out.with_name("whole")
        evaluate(method, dataset, out=whole, **flags)
        assert contents(out) == contents(whole)

    def test_a_nan_in_the_last_image_loses_only_that(self, labelled, tmp_path, state):
        out = tmp_path / "out"
        state.nan_at = "7"
        with pytest.raises(UserError, match="'7'"):
            evaluate(Classifier(), labelled, out=out, **QUICK)
        state.nan_at = None
        state.asked.clear()
        evaluate(Classifier(), labelled, out=out, **QUICK)
        assert set(state.asked) == set("0367")
        self.assert_undisturbed(out, Classifier(), labelled, **QUICK)

    @pytest.mark.parametrize("change", ["behaviour", "seed", "metrics", "label", "photo"])
    def test_other_work_is_never_mixed_in(self, labelled, tmp_path, state, capsys, change):
        out = tmp_path / "out"
        stop("6", evaluate, Classifier(), labelled, out=out, **QUICK)
        flags = QUICK | {"seed": {"seed": 1}, "metrics": {"metrics": "nll"}}.get(change, {})
        if change == "behaviour":
            state.sharpness = 1.01
        elif change == "label":
            save(tmp_path / "segmentation0/test/targets/1.png", np.ones(SIZE, np.uint8))
        elif change == "photo":
            save(tmp_path / "segmentation0/test/images/1.png", np.ones((*SIZE, 3), np.uint8))
        evaluate(Classifier(), labelled, out=out, **flags)
        expected = "with 5 of 8" if change in ("label", "photo") else "starting anew"
        assert expected in capsys.readouterr().err
        self.assert_undisturbed(out, Classifier(), labelled, **flags)

    def test_an_edited_class_starts_anew(self, labelled, tmp_path, monkeypatch, state):
        source = tmp_path / "edited_method.py"
        source.write_text("import stoppable\nclass Mine(stoppable.Classifier): pass\n")
        monkeypatch.syspath_prepend(tmp_path)
        method = __import__("edited_method").Mine()
        stop("6", evaluate, method, labelled, out=tmp_path / "out", **QUICK)
        source.write_text(source.read_text() + "LIMIT = 2\n")
        evaluate(method, labelled, out=tmp_path / "out", **QUICK)
        assert set(state.asked) == set(IDS)

    def test_a_changed_metric_of_ones_own_starts_anew(self, labelled, tmp_path, monkeypatch):
        flags = {"metrics": "miou,outsiders:SureAndWrong", "examples": 0}
        stop("5", evaluate, Classifier(), labelled, out=tmp_path / "out", **flags)
        monkeypatch.setattr(SureAndWrong.__init__, "__defaults__", (0.0,))
        evaluate(Classifier(), labelled, out=tmp_path / "out", **flags)
        self.assert_undisturbed(tmp_path / "out", Classifier(), labelled, **flags)

    def test_a_damaged_entry_loses_only_its_image(self, labelled, tmp_path, capsys):
        out = tmp_path / "out"
        stop("6", evaluate, Classifier(), labelled, out=out, **QUICK)
        torn, empty, altered, *_ = entries(out)
        torn.write_bytes(torn.read_bytes()[:-9])
        empty.write_bytes(b"")
        altered.write_bytes(altered.read_bytes()[:-9] + b"123456789")
        evaluate(Classifier(), labelled, out=out, **QUICK)
        assert "with 3 of 8" in capsys.readouterr().err
        self.assert_undisturbed(out, Classifier(), labelled, **QUICK)

    def test_a_full_disk_does_not_stop_the_scoring(self, labelled, tmp_path, capsys):
        out = tmp_path / "out"
        with full_disk(1000):
            stop("6", evaluate, Classifier(), labelled, out=out, **QUICK)
        assert capsys.readouterr().err.count("Cannot save progress") == 1
        evaluate(Classifier(), labelled, out=out, **QUICK)
        self.assert_undisturbed(out, Classifier(), labelled, **QUICK)

    def test_the_cost_includes_the_earlier_work(self, labelled, tmp_path):
        out = tmp_path / "out"
        stop("6", evaluate, Classifier(), labelled, out=out, **QUICK)
        for path in entries(out):
            path.write_bytes(bytes_of(progress.Entry(*read_value(path))._replace(seconds=1000)))
        assert evaluate(Classifier(), labelled, out=out, **QUICK)["cost"]["seconds"] >= 6000

    def test_fitting_on_validation_images_goes_on(self, tmp_path, state, capsys):
        data = Legible(tmp_path, "depth", val=8, test=6).file
        out = tmp_path / "out"
        flags = {"recalibrated": True, "conformal": 0.5, "examples": 0}
        stop("7", evaluate, Ranger(), data, out=out, **flags)
        stop("5", evaluate, Ranger(), data, out=out, **flags)
        assert "Fitting σ: resuming, with 7 of 8" in capsys.readouterr().err
        evaluate(Ranger(), data, out=out, **flags)
        said = capsys.readouterr().err
        assert said.count("resuming, with 8 of 8") == 5
        assert "anew" not in said
        self.assert_undisturbed(out, Ranger(), data, **flags)

    def test_the_alignments_warning_counts_every_image(self, tmp_path):
        data = Legible(tmp_path, "depth", test=8).file
        out = tmp_path / "out"
        flags = {"align": "scale_shift", "metrics": "rmse", "examples": 0}
        stop("6", evaluate, Ranger(inverse=True), data, out=out, **flags)
        assert "In 8 of 8" in evaluate(Ranger(inverse=True), data, out=out, **flags).notes[0]

    def test_the_in_distribution_images_go_on(self, tmp_path, capsys):
        own = Legible(tmp_path, "segmentation", test=8).file
        other = Legible(tmp_path, "segmentation", seed=1).file
        out = tmp_path / "out"
        flags = {"trained_on": own, "metrics": "ood_auroc", "examples": 0}
        stop("6", evaluate, Classifier(), other, out=out, **flags)
        evaluate(Classifier(), other, out=out, **flags)
        said = capsys.readouterr().err
        assert "with 3 of 3" in said
        assert "with 6 of 8" in said
        self.assert_undisturbed(out, Classifier(), other, **flags)

    def test_a_set_of_anomalies_goes_on(self, tmp_path, capsys):
        rng = np.random.default_rng(0)
        for key in IDS:
            mask = np.zeros((32, 32), np.uint8)
            mask[: 20 + int(key), :28] = 1
            photo = rng.integers(100, size=(32, 32, 3), dtype=np.uint8) + 98 * mask[..., None]
            save(tmp_path / f"images/{key}.png", photo)
            save(tmp_path / f"masks/{key}.png", mask)
        data = tmp_path / "odd.yaml"
        splits = {"test": {"images": "images", "targets": "masks"}}
        data.write_text(
            json.dumps({"task": "anomaly", "normal": [0], "anomaly": [1], "splits": splits})
        )
        out = tmp_path / "out"
        stop("6", evaluate, Classifier(), data, out=out, examples=2)
        assert evaluate(Classifier(), data, out=out, examples=2).overall["ood_siou_red"] > 0
        assert "with 6 of 8" in capsys.readouterr().err
        self.assert_undisturbed(out, Classifier(), data, examples=2)

    def test_a_sweep_goes_on_without_scoring_the_clean_images_again(
        self, labelled, tmp_path, state
    ):
        out = tmp_path / "out"
        flags = QUICK | {"corruption": "darkness"}
        stop("6+darkness5", evaluate, Classifier(), labelled, out=out, **flags)
        records = evaluate(Classifier(), labelled, out=out, **flags)
        assert {"1", "1+darkness4", "1+darkness5"}.isdisjoint(state.asked)
        alone = evaluate(Classifier(), labelled, severity=5, **flags)
        assert records["darkness5"].overall == alone.overall
        assert list(out.rglob(PROGRESS)) == []

    def test_a_run_goes_on(self, segmentation_run, tmp_path, monkeypatch, capsys):
        flags = {"samples": 2, "metrics": "miou,ause,kind_correlation", "examples": 1}
        statistics = Suite.statistics
        calls = iter(range(3))

        def three_times(*arguments):
            if next(calls, None) is None:
                raise Stopped
            return statistics(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(Suite, "statistics", three_times)
            stop(None, evaluate, segmentation_run, out=tmp_path / "out", **flags)
        evaluate(segmentation_run, out=tmp_path / "out", **flags)
        assert "with 3 of 5" in capsys.readouterr().err
        self.assert_undisturbed(tmp_path / "out", segmentation_run, None, **flags)

    def test_mended_files_alone_are_scored_again(self, tmp_path, refused, capsys):
        data = Small(tmp_path, "depth", images=8)
        arrays = data.guessed()
        # The first is the worst until it is replaced, so its successor has no saved example.
        arrays["mean"][0] += 5
        arrays["mean"][1] = data.targets[1]
        arrays["mean"][7, 0, 0, 0] = np.nan
        folder = data.submit(tmp_path / "predictions", arrays)
        command = data.command(folder, tmp_path / "out", "--examples=1")
        assert "a/07" in refused(*command)

        mended = data.guessed()
        mended["mean"][1] = data.targets[1]
        data.submit(folder, mended)
        run(*command)
        assert "with 6 of 8" in capsys.readouterr().err
        run(*data.command(folder, tmp_path / "whole", "--examples=1"))
        assert contents(tmp_path / "out") == contents(tmp_path / "whole")


def predict_command(labelled, source, *flags):
    return "predict", "stoppable:Classifier", source, "--dataset", labelled, *flags, "--out"


def test_a_killed_predict_skips_the_photos_that_have_maps(labelled, tmp_path, state):
    photos = tmp_path / "segmentation0/test/images"
    command = predict_command(labelled, photos)
    out = tmp_path / "resumed"
    killed("6", *jobs.PIXELDOUBT, *command, out)
    run(*command, out)
    assert "1" not in state.asked
    run(*command, tmp_path / "whole")
    assert contents(out) == contents(tmp_path / "whole")

    (out / "3.png").unlink()
    untouched = {path: path.stat().st_ino for path in out.glob("[0-9]*")}
    run(*command, out)
    assert {path: path.stat().st_ino for path in untouched} == untouched
    assert contents(out) == contents(tmp_path / "whole")


def test_a_new_photo_puts_all_panels_on_new_scales(labelled, tmp_path):
    photos = tmp_path / "photos"
    save(photos / "a.png", np.full((*SIZE, 3), 9, np.uint8))
    command = predict_command(labelled, photos)
    run(*command, tmp_path / "grown")
    shutil.copy(tmp_path / "segmentation0/test/images/0.png", photos / "b.png")
    run(*command, tmp_path / "grown")
    run(*command, tmp_path / "whole")
    assert contents(tmp_path / "grown") == contents(tmp_path / "whole")


@pytest.mark.parametrize("flag", ["--ranking-only", "--label-ids"])
def test_the_other_outputs_of_predict_go_on(labelled, tmp_path, state, flag):
    command = predict_command(labelled, tmp_path / "segmentation0/test/images", flag)
    stop("6", run, *command, tmp_path / "resumed")
    run(*command, tmp_path / "resumed")
    assert "1" not in state.asked
    run(*command, tmp_path / "whole")
    assert contents(tmp_path / "resumed") == contents(tmp_path / "whole")


def test_predict_adds_nothing_to_the_maps_of_a_changed_method(labelled, tmp_path, state, refused):
    command = predict_command(labelled, tmp_path / "segmentation0/test/images")
    stop("6", run, *command, tmp_path / "out")
    before = contents(tmp_path / "out")
    state.sharpness = 1.01
    assert "the method has changed" in refused(*command, tmp_path / "out")
    assert contents(tmp_path / "out") == before


def test_a_change_is_seen_in_a_map_of_any_unit():
    small, other = 1e-60 * torch.rand(2, 8, 8, dtype=torch.float64)
    excerpts = progress.excerpts_of([small])
    assert progress.are_alike(excerpts, progress.excerpts_of([small * (1 + 1e-6)]))
    assert not progress.are_alike(excerpts, progress.excerpts_of([other]))


def test_a_killed_video_goes_on(labelled, tmp_path, state):
    frames = np.random.default_rng(0).integers(256, size=(20, *SIZE, 3), dtype=np.uint8)
    write_video(tmp_path / "drive.mp4", frames, 10)
    command = predict_command(labelled, tmp_path / "drive.mp4")
    killed("drive+1.500s", *jobs.PIXELDOUBT, *command, tmp_path / "resumed")
    run(*command, tmp_path / "resumed")
    assert "drive+0.100s" not in state.asked
    run(*command, tmp_path / "whole")
    assert "drive+0.100s" in state.asked
    assert contents(tmp_path / "resumed") == contents(tmp_path / "whole")
