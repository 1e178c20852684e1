"""One number for an image: the table of a record, and the ranking of photos and of a video."""

import csv
import shutil

import cv2
import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import entr
from sklearn.metrics import f1_score, roc_auc_score

from clinic import SIZE, Clinic, Lookup
from helpers import save, snapshot
from pixeldoubt import evaluate
from pixeldoubt.cli import main
from pixeldoubt.data.files.videos import Video, write_video
from pixeldoubt.inference import Prediction
from pixeldoubt.metrics.aggregation import aggregated
from pixeldoubt.metrics.images import ranking_metrics

RNG = np.random.default_rng(0)


def rows_in(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("share", [1, 0.6, 0.02])
def test_the_three_aggregations(share):
    plane, region = RNG.normal(1e6, 1, (25, 40)), RNG.random((25, 40)) < share
    found = aggregated(
        Prediction.from_planes({"score_x": torch.tensor(plane)}), {"score_x": 1e6}, region
    )
    sums, counts = (sliding_window_view(x, (3, 3)).sum((2, 3)) for x in (plane * region, region))
    inside = plane[region]
    expected = {
        "x_mean": inside.mean(),
        "x_window": max(sums[counts > 4] / counts[counts > 4], default=inside.mean()),
        "x_above": inside[inside > 1e6].mean(),
    }
    assert found == pytest.approx(expected, abs=1e-6)


def test_the_metrics_of_images_are_exact_under_ties_and_repeats():
    values, errors = RNG.integers(6, size=20).astype(float), RNG.random(20)
    is_unseen, counts = RNG.random(20) < 0.4, RNG.integers(4, size=(5, 20))
    images = {"image_total_mean": values, "has_region": np.ones(20, int)}
    images["ood_pixels"] = np.stack([np.full(20, 9), is_unseen], 1)
    found = ranking_metrics(images, errors, counts.astype(float))
    for row, each in enumerate(counts):
        keys, risks, kinds = (x.repeat(each) for x in (values, errors, is_unseen))
        ordered = np.array([risks[keys == key].mean() for key in np.sort(keys)])
        aurc = np.mean(ordered.cumsum() / np.arange(1, len(keys) + 1))
        assert found["image_aurc_mean"][row] == pytest.approx(aurc)
        assert found["image_ood_auroc_mean"][row] == pytest.approx(roc_auc_score(kinds, keys))


def test_a_record_has_the_table_with_thresholds_from_validation(tmp_path):
    clinic = Clinic(tmp_path, raters=1, children=5)
    shares = clinic.describe(val={"fraction": 0.2}, test={}).shares()
    chances = {key: RNG.random(SIZE) for key in clinic.ids}
    method = Lookup({key: {"probs": x[None], "score_p": x} for key, x in chances.items()})
    record = evaluate(method, clinic.file, out=tmp_path / "out", examples=0)
    threshold = np.quantile(
        np.concatenate([chances[x][clinic.regions[x]] for x in shares["val"]]), 0.95
    )
    rows, stored = rows_in(tmp_path / "out/per_image.csv"), np.load(tmp_path / "out/per_image.npz")
    assert [row["id"] for row in rows] == shares["test"]
    for index, row in enumerate(rows):
        inside = clinic.regions[row["id"]]
        chance, labels = chances[row["id"]][inside], clinic.labels[row["id"]][0][inside]
        assert float(row["1 − dice"]) == pytest.approx(1 - f1_score(labels, chance > 0.5))
        assert float(row["total_mean"]) == pytest.approx((entr(chance) + entr(1 - chance)).mean())
        assert stored["image_p_above"][index] == pytest.approx(chance[chance > threshold].mean())
    errors = [float(x["1 − dice"]) for x in sorted(rows, key=lambda x: float(x["p_window"]))]
    found = record.metrics["image_aurc_window_p"]
    assert found.value == pytest.approx(np.mean(np.cumsum(errors) / np.arange(1, 9)))
    assert found.low < found.value < found.high


def test_the_images_of_another_data_set_are_told_apart(tmp_path):
    home, away = Clinic(tmp_path / "a", children=2), Clinic(tmp_path / "b", children=2, seed=1)
    away.describe({"name": "other"}, test={})

    class Bright:
        def predict(self, image):
            return {"score_first": np.full((2, 2), float(image[0, 0, 0]))}

    record = evaluate(Bright(), away.file, trained_on=home.file)
    firsts = [cv2.imread(str(x))[0, 0, 2] for x in sorted(tmp_path.glob("*/images/*"))]
    expected = roc_auc_score([0] * 4 + [1] * 4, firsts)
    assert record.metrics["image_ood_auroc_mean_first"].value == pytest.approx(expected)


def predict(run, *arguments):
    assert main(["predict", *map(str, [run, *arguments]), "--samples=2"]) == 0


def test_photos_are_ranked_and_later_ones_join_them(segmentation_run, depth_run, tmp_path, refused):
    for name in "a/=1", "a/2", "b/3":
        save(tmp_path / f"{name}.png", RNG.integers(256, size=(30, 40, 3), dtype=np.uint8))
    out, flag = tmp_path / "out", "--rank-by=epistemic_window"
    predict(segmentation_run, tmp_path / "a", "--ranking-only", "--out", out)
    assert [path.name for path in out.glob("[!.]*")] == ["ranking.csv"]
    predict(segmentation_run, tmp_path / "b", flag, "--out", out)
    predict(segmentation_run, tmp_path / "b", "--out", out)
    rows = rows_in(out / "ranking.csv")
    assert {row["id"] for row in rows} == {"'=1", "2", "3"}
    assert rows == sorted(rows, key=lambda row: -float(row["epistemic_window"]))
    (row,) = (row for row in rows if row["id"] == "3")
    assert float(row["novelty_mean"]) == pytest.approx(
        np.load(out / "3.npz")["score_novelty"].mean()
    )
    assert float(row["total_above"]) >= float(row["total_mean"])

    before, same = snapshot(out), ("--ranking-only", "--samples=2", "--out", out)
    assert "not from this method" in refused("predict", depth_run, tmp_path / "a", *same)
    assert "Did you mean" in refused(
        "predict", segmentation_run, tmp_path / "a", *same, "--rank-by=total"
    )
    shutil.copy(tmp_path / "b/3.png", tmp_path / "b/2.png")
    assert "row for '2'" in refused("predict", segmentation_run, tmp_path / "b", *same)
    assert snapshot(out) == before


def test_photos_are_ranked_inside_their_regions(segmentation_run, tmp_path, refused):
    clinic, out = Clinic(tmp_path, children=1), tmp_path / "out"
    flags = tmp_path / "images", "--region", tmp_path / "fov", "--out", out
    (tmp_path / "fov/Image_00L.png").rename(tmp_path / "fov/Image_00L_mask.png")
    predict(segmentation_run, *flags)
    for row in rows_in(out / "ranking.csv"):
        inside = np.load(out / f"{row['id']}.npz")["total"][clinic.regions[row["id"]]]
        assert float(row["total_mean"]) == pytest.approx(inside.mean())
    save(tmp_path / "fov/Image_00R.png", np.zeros(SIZE, bool))
    assert "0 everywhere" in refused("predict", segmentation_run, *flags, "--samples=2")
    (tmp_path / "fov/Image_00R.png").unlink()
    assert "has no region" in refused("predict", segmentation_run, *flags, "--samples=2")


@pytest.fixture
def clip(tmp_path):
    """Its first and last frames are alike."""
    scenes = [cv2.resize(x, (64, 48)) for x in RNG.integers(256, size=(3, 3, 4, 3), dtype=np.uint8)]
    path = tmp_path / "é 100%d.avi"
    writer = cv2.VideoWriter(
        str(path), cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*"FFV1"), 10, (64, 48)
    )
    for frame in *scenes, scenes[0]:
        writer.write(frame[..., ::-1].copy())
    writer.release()
    return path, scenes


def test_a_video_gives_a_video_and_a_row_for_each_frame(segmentation_run, clip, tmp_path):
    (path, scenes), out = clip, tmp_path / "out"
    photo = save(tmp_path / f"photos/{path.stem}.png", scenes[1])
    predict(segmentation_run, photo, "--ranking-only", "--out", tmp_path / "still")
    for _ in range(2):
        predict(segmentation_run, path, "--out", out)
    rows = sorted(rows_in(out / "ranking.csv"), key=lambda row: row["id"])
    assert [float(row["seconds"]) for row in rows] == [0, 0.1, 0.2, 0.3]
    assert rows[0]["epistemic_mean"] == rows[3]["epistemic_mean"] != rows[1]["epistemic_mean"]
    assert rows[1]["total_mean"] == rows_in(tmp_path / "still/ranking.csv")[0]["total_mean"]

    written = Video(out / f"{path.stem}.mp4")
    frames = np.array([frame for _, frame in written.frames()], float)
    assert (len(frames), written.timing.rate) == (4, 10)
    assert np.abs(frames[0] - frames[3]).mean() < np.abs(frames[0] - frames[1]).mean() / 3
    assert frames[:, -60:].std(0).mean() < 1  # the colour bars stand still
    assert np.abs(frames[1, 30:318, 8:392].mean((0, 1)) - scenes[1].mean((0, 1))).max() < 5


def write_webm(path, milliseconds):
    """As a browser records one: each frame has its time, and no rate or length is stated."""

    def element(code, *parts):
        content = b"".join(x.to_bytes(4) if isinstance(x, int) else x for x in parts)
        return bytes.fromhex(code) + b"\x01" + len(content).to_bytes(7) + content

    size = element("e0", element("b0", 64), element("ba", 48))
    track = element("ae", element("d7", 1), element("83", 1), element("86", b"V_MJPEG"), size)
    parts = [element("1549a966", element("2ad7b1", 10**6)), element("1654ae6b", track)]
    for index, time in enumerate(milliseconds):
        _, jpeg = cv2.imencode(".jpg", np.full((48, 64, 3), 40 * index, np.uint8))
        block = element("a3", b"\x81\0\0\x80", jpeg.tobytes())
        parts.append(element("1f43b675", element("e7", time), block))
    path.write_bytes(element("1a45dfa3", element("4282", b"webm")) + element("18538067", *parts))


def test_panels_keep_the_times_of_uneven_frames(segmentation_run, tmp_path):
    starts = [0, 41, 83, 617, 1357, 1399]
    write_webm(tmp_path / "call.webm", starts)
    predict(segmentation_run, tmp_path / "call.webm", "--out", tmp_path)
    assert sorted(1000 * float(row["seconds"]) for row in rows_in(tmp_path / "ranking.csv")) == (
        pytest.approx(starts)
    )
    panels = cv2.VideoCapture(str(tmp_path / "call.mp4"))
    rate = panels.get(cv2.CAP_PROP_FPS)
    shades = [panels.retrieve()[1][100:200, 100:200].mean() for _ in iter(panels.grab, False)]
    assert len(shades) / rate == pytest.approx(1.44, abs=0.01)
    shown, first_panels = np.unique(np.round(np.array(shades) / 40), return_index=True)
    assert shown.tolist() == [0, 1, 2, 3, 4, 5]
    np.testing.assert_allclose(first_panels / rate, np.array(starts) / 1000, atol=0.025)


@pytest.mark.parametrize(
    ("name", "codec", "rate"),
    [("camcorder.ts", "mpg2", 25), ("fast.avi", "MJPG", 71.429), ("lapse.avi", "MJPG", 0.25)],
)
def test_a_video_of_any_format_and_rate_keeps_its_length(
    segmentation_run, clip, tmp_path, name, codec, rate
):
    path = tmp_path / name
    writer = cv2.VideoWriter(
        str(path), cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*codec), rate, (64, 48)
    )
    for frame in clip[1]:
        writer.write(frame)
    writer.release()
    predict(segmentation_run, path, "--out", tmp_path)
    panels = cv2.VideoCapture(str(path.with_suffix(".mp4")))
    seconds = panels.get(cv2.CAP_PROP_FRAME_COUNT) / panels.get(cv2.CAP_PROP_FPS)
    assert seconds == pytest.approx(3 / rate, rel=0.01)


def test_a_video_replaces_nothing_and_a_bad_one_is_named(segmentation_run, clip, tmp_path, refused):
    write_video(mine := tmp_path / "mine.mp4", clip[1], 5)
    source = shutil.copy(clip[0], tmp_path / "mine.avi")
    predict(segmentation_run, source, "--ranking-only", "--out", tmp_path)
    command = "predict", segmentation_run, source, "--samples=2", "--out", tmp_path
    assert "mine.mp4 exists" in refused(*command)
    (tmp_path / "bad.mp4").write_text("no video")
    out = tmp_path / "out"
    assert "bad.mp4" in refused("predict", segmentation_run, tmp_path / "bad.mp4", "--out", out)
    assert "video" in refused("predict", segmentation_run, mine, "--label-ids", "--out", out)
    assert Video(mine).count == 3
    assert not out.exists()
