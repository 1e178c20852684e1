import json
import shutil

import numpy as np
import pytest
from PIL import Image

import copies
from helpers import save, snapshot
from pixeldoubt.cli import main


@pytest.fixture
def check(capsys):
    def run(*arguments, status=0):
        assert main(["data", "check", *map(str, arguments), "--json"]) == status
        return json.loads(capsys.readouterr().out)

    return run


def test_class_shares_are_of_valid_pixels(tmp_path, check, monkeypatch):
    targets = np.stack(list(copies.own_segmentation(tmp_path)["train"].values()))
    monkeypatch.chdir(tmp_path)
    before, found = snapshot(tmp_path), check("mine.yaml")
    train, valid = found["splits"]["train"], targets[targets != 255]
    assert (train["images"], train["valid_share"]) == (4, valid.size / targets.size)
    assert train["class_shares"] == pytest.approx([(valid == label).mean() for label in range(9)])
    assert Image.open(found["contact_sheet"]).width > 1000
    assert snapshot(tmp_path) == before


def test_depth_is_valid_after_the_range_and_before_the_crop(tmp_path, check):
    copies.nyuv2_numbered(tmp_path)
    shutil.rmtree(tmp_path / "test")
    save(tmp_path / "test/rgb/0001.jpg", np.zeros((1, 4), np.uint8))
    save(tmp_path / "test/depth/0001.png", np.array([[0, 1000, 2000, 10000]], np.uint16))
    found = check("nyuv2", "--data.root", tmp_path, "--split", "test")
    assert list(found["splits"]) == ["test"]
    test = found["splits"]["test"]
    assert (test["valid_share"], test["depth_mean"], test["depth_range"]) == (0.5, 1.5, [1, 10])
    assert (test["official_images"], test["complete"]) == (654, False)
    assert "1 of the 654" in found["warnings"][0]


def test_leaks_lone_files_and_a_wrong_scale_are_warned_of(tmp_path, check):
    copies.own_depth(tmp_path)
    assert len(check(tmp_path / "mine.yaml")["warnings"]) == 1  # that a tenth will be held out
    (tmp_path / "test/images/1.png").unlink()
    Image.open(tmp_path / "train/images/2.png").save(tmp_path / "test/images/1.bmp")
    (tmp_path / "train/targets/3.png").unlink()
    (tmp_path / "mine.yaml").write_text((tmp_path / "mine.yaml").read_text().replace("1000", "1"))
    found = check(tmp_path / "mine.yaml")
    assert found["splits"]["train"]["unpaired"] == [str(tmp_path / "train/images/3.png")]
    warnings = " ".join(found["warnings"])
    assert "1 in test = 2 in train" in warnings
    assert "depth scale of train looks wrong" in warnings


def test_every_bad_file_is_listed(tmp_path, check, refused):
    copies.own_segmentation(tmp_path)
    (tmp_path / "train/images/0.png").write_bytes(b"")
    save(tmp_path / "train/targets/1.png", np.zeros((5, 7), np.uint8))
    save(tmp_path / "test/targets/0.png", np.full(copies.SIZE, 255, np.uint8))
    message = refused("data", "check", tmp_path / "mine.yaml")
    for cause in "0.png (it is empty)", "1.png is 7×5", "0.png holds the label 255":
        assert cause in message
    assert check(tmp_path / "mine.yaml", status=2)["splits"]["train"]["unreadable"] == 2


def test_a_copy_that_lacks_a_split_is_checked_for_what_it_has(tmp_path, check, refused):
    copies.make3d(tmp_path, (2, 0))
    found = check("make3d", "--data.root", tmp_path)
    assert list(found["splits"]) == ["train"]
    assert "no test images" in found["warnings"][0]
    assert "no test images" in refused(
        "data", "check", "make3d", "--data.root", tmp_path, "--split=test"
    )


def test_names_are_printed_as_they_are(tmp_path, capsys):
    copies.own_segmentation(tmp_path)
    file = tmp_path / "mine.yaml"
    file.write_text(file.read_text().replace("Sky", "'[/b] $_{$'"))
    assert main(["data", "check", str(file), "--out", str(tmp_path / "out")]) == 0
    assert "[/b] $_{$" in capsys.readouterr().out
    assert (tmp_path / "out/mine-contact-sheet.png").exists()


def test_list_says_what_is_here_and_how_to_get_the_rest(tmp_path, monkeypatch, capsys):
    copies.camvid_original(tmp_path / "camvid")
    monkeypatch.setenv("PIXELDOUBT_DATA", str(tmp_path))
    monkeypatch.setattr("rich._console", None)
    monkeypatch.setenv("COLUMNS", "300")
    assert main(["data", "list"]) == 0
    rows = {line.split()[0]: line for line in capsys.readouterr().out.splitlines() if line}
    assert "in part (original)" in rows["camvid"]
    assert " no " in rows["nyuv2"]
    assert "data download nyuv2 [--copy lossy]" in rows["nyuv2"]
    assert "login" in rows["cityscapes"]
    assert "yes" in rows["scenes"]


def test_a_set_that_only_tests_is_told_nothing_of_training(tmp_path, check):
    copies.fishyscapes(tmp_path)
    warnings = check("fishyscapes-laf", "--data.root", tmp_path)["warnings"]
    assert not any("train" in warning for warning in warnings)
