"""What is particular to one data set, and the real samples of each."""

import json
import shutil

import h5py
import numpy as np
import pytest
import scipy.io
from cityscapesscripts.evaluation import evalPixelLevelSemanticLabeling as official  # noqa: N813

import copies
from helpers import save
from pixeldoubt.cli import main
from pixeldoubt.common.targets import VOID
from pixeldoubt.data import load_spec, open_dataset, open_split
from pixeldoubt.data.adapters.camvid import official_split
from pixeldoubt.data.adapters.make3d import read_ranges
from pixeldoubt.data.checks.inspection import inspect_dataset
from pixeldoubt.errors import UserError
from pixeldoubt.metrics import DepthMetrics
from pixeldoubt.runs import load_recipe
from pixeldoubt.training import train


def figures(dataset, root):
    return inspect_dataset(open_dataset(dataset, root)).splits


def test_camvids_names_give_its_official_lists():
    for split in "train", "val", "test":
        assert {official_split(name) for name in load_spec("camvid").official_ids(split)} == {split}


def test_the_user_is_told_of_a_new_split_and_of_stray_colours(tmp_path):
    copies.camvid_kaggle(tmp_path)
    colours = np.full((*copies.SIZE, 3), 128, np.uint8)
    colours[0, :5] = 127
    save(tmp_path / "val_labels/0016E5_07959_L.png", colours)
    val = open_split("camvid", "val", tmp_path)
    assert "5 frames in the folder of another split" in val.notes[0]
    sample = val.frames[0].read()
    assert sample.stray_pixels == (sample.target == VOID).sum() == 5
    save(tmp_path / "val_labels/0016E5_07959_L.png", colours // 3)
    with pytest.raises(UserError, match="Most of the colours"):
        val.frames[0].read()


def test_two_copies_below_a_root_are_not_chosen_between(tmp_path):
    for name in "a", "b":
        copies.camvid_segnet(tmp_path / name)
    with pytest.raises(UserError, match="several copies"):
        open_dataset("camvid", tmp_path)
    (tmp_path / "b").rename(tmp_path / "camvid")
    assert open_dataset("camvid", tmp_path).folder == tmp_path / "camvid"


def test_cityscapes_miou_is_the_official_evaluators(tmp_path, refused, monkeypatch):
    root, run = tmp_path / "cityscapes", tmp_path / "run"
    copies.cityscapes(root)
    settings = {"data.name": "cityscapes", "data.root": str(root), "data.size": [18, 24]}
    train(load_recipe("scenes/tiny", settings), run)
    assert main(["eval", str(run), "--examples=0", "--out", str(tmp_path / "ours")]) == 0
    predict = ["predict", run, root / "leftImg8bit/val", "--label-ids", "--out", tmp_path / "ids"]
    for _ in range(2):  # its own files may be replaced
        assert main(list(map(str, predict))) == 0

    options = {"quiet": True, "evalInstLevelScore": False, "predictionPath": str(tmp_path / "ids")}
    options |= {"exportFile": str(tmp_path / "official.json"), "predictionWalk": None}
    for key, value in options.items():
        monkeypatch.setattr(official.args, key, value)
    truths = sorted(map(str, root.glob("gtFine/val/*/*_labelIds.png")))
    predictions = [official.getPrediction(official.args, truth) for truth in truths]
    expected = official.evaluateImgLists(predictions, truths, official.args)

    record = json.loads((tmp_path / "ours/result.json").read_text())
    assert (record["split"], record["images"]) == ("val", 4)
    assert (
        0.02 < record["metrics"]["miou"]["value"] == pytest.approx(expected["averageScoreClasses"])
    )
    for name in load_spec("cityscapes").classes:
        iou = record["metrics"][f"iou/{name}"]["value"]
        assert iou == pytest.approx(expected["classScores"][name])
    assert "placeholders" in refused("eval", run, "--split", "test")
    assert "replace the photo itself" in refused(*predict[:-1], root / "leftImg8bit/val")


def test_disparity_without_its_camera_is_named(tmp_path):
    copies.cityscapes_depth(tmp_path)
    min(tmp_path.glob("camera/val/*/*")).unlink()
    with pytest.raises(UserError, match=r"lindau_000000_000019_disparity\.png has no camera file"):
        open_split("cityscapes-depth", "val", tmp_path).frames[0].read()


def test_the_mat_file_is_upright_and_counts_from_one(tmp_path):
    with h5py.File(tmp_path / "labelled.mat", "w") as file:
        file["images"] = np.zeros((2, 3, 640, 480), np.uint8)
        file["depths"] = np.ones((2, 640, 480), np.float32)
        file["images"][0, 0, 639, 0], file["depths"][0, 639, 0] = 255, 7  # red, at the top right
    with pytest.raises(UserError, match=r"Put a splits\.mat beside it"):
        open_dataset("nyuv2", tmp_path / "labelled.mat")
    scipy.io.savemat(tmp_path / "splits.mat", {"trainNdxs": [[2]], "testNdxs": [[1]]})
    sample = open_split("nyuv2", "test", tmp_path / "labelled.mat").frames[0].read()
    assert sample.image.shape == (480, 640, 3)
    assert (sample.image[0, 639].tolist(), sample.target[0, 639]) == ([255, 0, 0], 7)


def test_a_whole_mat_file_needs_no_list_and_serves_both_tasks(tmp_path, monkeypatch):
    (tmp_path / "nyuv2").mkdir()
    with h5py.File(tmp_path / "nyuv2/nyu_depth_v2_labeled.mat", "w") as file:
        file["images"] = np.zeros((1449, 3, 2, 1), np.uint8)
        file["depths"] = file["labels"] = np.zeros((1449, 2, 1), np.float32)
    monkeypatch.setenv("PIXELDOUBT_DATA", str(tmp_path))
    for name in "nyuv2", "nyuv2-seg":
        found = [
            (len(split.frames), split.complete) for split in open_dataset(name).splits.values()
        ]
        assert found == [(721, True), (74, True), (654, True)]


def test_one_copy_in_two_layouts_has_one_fingerprint(tmp_path):
    copies.nyuv2_numbered(tmp_path / "numbered")
    copies.nyuv2_bts(tmp_path / "bts")
    first, second = (figures("nyuv2", tmp_path / name)["test"] for name in ("numbered", "bts"))
    assert first["fingerprint"] == second["fingerprint"]


def test_validation_takes_whole_rooms_from_the_videos(tmp_path):
    for room in range(20):
        for video in "ab":
            for name in "rgb_00000.jpg", "sync_depth_00000.png":
                save(tmp_path / f"sync/office_{room:04d}{video}" / name, np.zeros((1, 1), np.uint8))
    val = open_split("nyuv2", "val", tmp_path)
    rooms = ["office_0009a", "office_0009b", "office_0019a", "office_0019b"]
    assert [frame.id.split("/")[0] for frame in val.frames] == rooms
    assert len(open_split("nyuv2", "train", tmp_path).frames) == 36
    assert "40 frames of NYUv2's raw videos" in val.notes[0]


def test_make3ds_rows_stay_vertical_and_its_limit_is_masked(tmp_path):
    copies.make3d(tmp_path, (0, 1))
    grid = np.zeros((55, 305, 4))
    grid[..., 3] = np.arange(55, 0, -1)[:, None]
    grid[0, 0, 3] = 80
    scipy.io.savemat(next(tmp_path.glob("*/*.mat")), {"Position3DGrid": grid})
    depth = open_split("make3d", "test", tmp_path).frames[0].read().target
    assert (depth == 0).sum() == (depth[:8, 0] == 0).sum() == 8
    assert (depth[8:] == depth[8:, :1]).all()
    assert depth[:, 1].tolist() == [55 - (2 * row + 1) * 55 // 920 for row in range(460)]

    scipy.io.savemat(next(tmp_path.glob("*/*.mat")), {"Position3DGrid": grid.transpose(1, 0, 2)})
    with pytest.raises(UserError, match=r"has \(305, 55, 4\)"):
        open_split("make3d", "test", tmp_path).frames[0].read()


def test_make3d_does_not_clamp_predictions():
    from test_metrics import depth_statistics

    protocol = load_spec("make3d").protocol()
    metrics = DepthMetrics(protocol.depth_range, protocol.average, protocol.clamp)
    assert metrics.values(depth_statistics(metrics, [[90.0]], [[60.0]]))["rmse"] == 30


def test_real_camvid_in_colour_agrees_with_segnets(real_data, tmp_path):
    colour = real_data("formats/camvid-colour")
    for folder in "val", "valannot":
        (tmp_path / folder).mkdir()
        for path in (colour / "701_StillsRaw_full").iterdir():
            shutil.copy(real_data("camvid-sample") / folder / path.name, tmp_path / folder)
    original, segnet = (figures("camvid", root)["val"] for root in (colour, tmp_path))
    assert original["images"] == segnet["images"] == 2
    assert original["class_shares"] == pytest.approx(segnet["class_shares"], abs=0.003)


def test_real_bts(real_data, tmp_path):
    for name in "rgb_00000.jpg", "sync_depth_00000.png":
        shutil.copy(real_data("formats/nyuv2-bts") / name, tmp_path)
    found = figures("nyuv2", tmp_path)["train"]
    assert (found["valid_share"], found["depth_mean"]) == pytest.approx((0.7328, 3.5782), abs=1e-4)


def test_real_make3d(real_data):
    root = real_data("formats/make3d")
    grid = read_ranges(root / "Train400Depth/depth_sph_corr-op36-p-343t000.mat")
    assert (grid < 70).mean() == pytest.approx(0.7449, abs=1e-4)
    assert (grid[:10].mean(), grid[-10:].mean()) == pytest.approx((58.2, 4.9), abs=0.05)
    sample = open_dataset("make3d", root).splits["train"].frames[1].read()
    assert sample.image.shape == (460, 345, 3)
    assert (sample.target > 0).mean() == pytest.approx(0.7449, abs=0.003)


def test_our_nyuv2_tables_are_the_publishers(real_data):
    folder, spec = real_data("formats/nyuv2-meta"), load_spec("nyuv2-seg")
    mapping = scipy.io.loadmat(folder / "classMapping40.mat")["mapClass"][0]
    ours = {value: index for index, ids in enumerate(spec.label_ids.values(), 1) for value in ids}
    assert ours == dict(enumerate(mapping, 1))
    official_test = scipy.io.loadmat(folder / "splits.mat")["testNdxs"].ravel().tolist()
    assert list(map(int, spec.official_ids("test"))) == official_test
