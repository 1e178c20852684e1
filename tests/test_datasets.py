import numpy as np
import pytest
from PIL import Image

from helpers import make_camvid, make_nyuv2, save
from pixeldoubt.common.targets import VOID
from pixeldoubt.data import load_spec, open_split
from pixeldoubt.data.checks.fingerprint import combine_fingerprints, fingerprint_of
from pixeldoubt.errors import UserError


def ids(split):
    return [frame.id for frame in split.frames]


def fingerprint(split):
    return combine_fingerprints(fingerprint_of(frame.id, frame.read()) for frame in split.frames)


@pytest.mark.parametrize("name", ["camvid", "nyuv2"])
def test_the_official_splits_are_disjoint_and_of_the_stated_size(name):
    spec = load_spec(name)
    lists = {split: spec.official_ids(split) for split in spec.splits}
    assert {split: len(found) for split, found in lists.items()} == spec.splits
    assert len(set().union(*lists.values())) == {"camvid": 701, "nyuv2": 1449}[name]


def test_camvid_has_void_and_says_when_it_is_partial(camvid):
    split = open_split("camvid", "test", camvid)
    target = split.frames[0].read().target
    assert (target[0] == VOID).all()
    assert target[1:].max() < 11
    assert not split.complete
    assert "5 of the 233 official test frames" in split.notes[0]


def test_a_whole_split_is_complete_and_its_blocks_are_stretches_of_video(tmp_path):
    for name in load_spec("camvid").official_ids("test"):
        for folder in "test", "testannot":
            save(tmp_path / folder / f"{name}.png", np.zeros((1, 1), np.uint8))
    split = open_split("camvid", "test", tmp_path)
    assert (split.complete, split.notes) == (True, [])
    block = {frame.id: frame.block for frame in split.frames}
    assert block["Seq05VD_f00000"] == block["Seq05VD_f00270"] != block["Seq05VD_f00300"]

    (tmp_path / "testannot" / "Seq05VD_f00000.png").unlink()
    assert not open_split("camvid", "test", tmp_path).complete


def test_nyuv2_holds_its_validation_frames_out_of_training(nyuv2):
    assert ids(open_split("nyuv2", "val", nyuv2)) == ["0044", "0045"]
    assert ids(open_split("nyuv2", "train", nyuv2)) == ["0003", "0004", "0005", "0006"]
    test = open_split("nyuv2", "test", nyuv2)
    assert {f.id: f.block for f in test.frames} == {"0001": "0001", "0002": "0001", "0009": "0009"}


def test_a_copy_without_validation_frames_holds_out_a_tenth(tmp_path):
    make_camvid(tmp_path, train=20, val=0, test=0)
    train, val = open_split("camvid", "train", tmp_path), open_split("camvid", "val", tmp_path)
    assert (len(ids(train)), len(ids(val)), len({*ids(train), *ids(val)})) == (18, 2, 20)
    assert "no validation split" in train.notes[-1]
    with pytest.raises(UserError, match="no test images"):
        open_split("camvid", "test", tmp_path)


def test_the_default_folder_is_under_pixeldoubt_data(tmp_path, monkeypatch):
    make_nyuv2(tmp_path / "nyuv2", size=(6, 8))
    monkeypatch.setenv("PIXELDOUBT_DATA", str(tmp_path))
    assert len(open_split("nyuv2", "test").frames) == 3
    monkeypatch.delenv("PIXELDOUBT_DATA")
    with pytest.raises(UserError, match=r"--data\.root"):
        open_split("nyuv2", "test")


def test_a_target_of_another_size_is_refused(tmp_path):
    path = next((make_camvid(tmp_path, 0, 0, 1) / "testannot").iterdir())
    save(path, np.zeros((5, 7), np.uint8))
    with pytest.raises(UserError, match=f"{path.name} is 7×5"):
        open_split("camvid", "test", tmp_path).frames[0].read()


def test_the_fingerprint_is_of_values_not_of_files(tmp_path):
    path = next((make_camvid(tmp_path, 0, 0, 2) / "testannot").iterdir())
    split = open_split("camvid", "test", tmp_path)
    original, labels = fingerprint(split), np.array(Image.open(path))
    save(path, labels.astype(np.uint16))
    assert fingerprint(split) == original
    save(tmp_path / "test" / path.name, np.zeros((48, 64, 3), np.uint8))
    assert fingerprint(split).targets == original.targets
    assert fingerprint(split).content != original.content
    labels[0, 0] = 1
    save(path, labels)
    assert fingerprint(split).targets != original.targets


def test_real_nyuv2(real_data):
    splits = [open_split("nyuv2", name, real_data("nyuv2")) for name in ("train", "val", "test")]
    assert [(len(s.frames), s.complete) for s in splits] == [(721, True), (74, True), (654, True)]
    sample = splits[2].frames[0].read()
    assert sample.image.shape == (480, 640, 3)
    assert sample.target.mean() == pytest.approx(2.8794, abs=1e-4)


def test_real_camvid(real_data):
    split = open_split("camvid", "test", real_data("camvid-sample", "camvid"))
    targets = np.stack([frame.read().target for frame in split.frames])
    assert targets.shape[1:] == (360, 480)
    assert set(np.unique(targets)) == {*range(11), VOID}
    assert split.spec.classes[np.bincount(targets[:, -20:].ravel())[:11].argmax()] == "Road"


def test_fishyscapes_has_the_component_sizes_that_the_official_evaluator_gives_it():
    protocol = load_spec("fishyscapes-laf").protocol()
    assert (protocol.name, protocol.least_components) == ("anomaly-track", [500, 100])
