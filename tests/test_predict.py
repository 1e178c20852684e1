import numpy as np
import pytest
import torch
from PIL import Image

from helpers import save, snapshot
from pixeldoubt.cli import main
from pixeldoubt.data import load_spec
from pixeldoubt.evaluation import Example
from pixeldoubt.inference import Prediction
from pixeldoubt.reporting import colouring_for
from pixeldoubt.runs import load_run


def photo(height=37, width=53):
    return np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)


def predict(run, *sources, out):
    assert main(["predict", str(run), *map(str, sources), "--out", str(out), "--samples=3"]) == 0
    return sorted(path.relative_to(out).as_posix() for path in out.rglob("*.*"))


@pytest.mark.parametrize("which", ["segmentation_run", "depth_run"])
def test_maps_have_the_photos_own_size_and_the_models_own_units(which, request, tmp_path):
    run, path = request.getfixturevalue(which), save(tmp_path / "é 街 $1.2.png", photo(300, 170))
    assert predict(run, path, out=tmp_path / "out") == ["é 街 $1.2.npz", "é 街 $1.2.png"]
    expected = load_run(run).predict(path, samples=3, key=path.stem)
    with np.load(tmp_path / "out/é 街 $1.2.npz") as arrays:
        for name in "prediction", "aleatoric", "epistemic", "total":
            assert arrays[name].shape == (300, 170)
            np.testing.assert_array_equal(arrays[name], getattr(expected, name))
        np.testing.assert_array_equal(arrays["total"], arrays["aleatoric"] + arrays["epistemic"])


def test_one_name_in_two_folders_gives_two_files(segmentation_run, tmp_path, refused):
    paths = [save(tmp_path / scene / "rgb_00045.jpg", photo()) for scene in "ab"]
    expected = [f"{scene}/rgb_00045.{kind}" for scene in "ab" for kind in ("npz", "png")]
    for _ in range(2):  # the second time, the panels are inside the folder too
        assert predict(segmentation_run, tmp_path, out=tmp_path / "out") == expected
    assert "both have the id" in refused(
        "predict", segmentation_run, *paths, "--out", tmp_path / "x"
    )


def test_a_rotated_photo_is_predicted_upright(depth_run, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(photo()).save(tmp_path / "phone.jpg", exif=exif)
    predict(depth_run, tmp_path / "phone.jpg", out=tmp_path / "out")
    assert np.load(tmp_path / "out/phone.npz")["prediction"].shape == (53, 37)


def test_nothing_is_overwritten(segmentation_run, depth_run, tmp_path, refused):
    photos, out = save(tmp_path / "photos/a.png", photo()).parent, tmp_path / "out"
    predict(segmentation_run, photos, out=out)
    before = snapshot(tmp_path)
    assert "the photo itself" in refused("predict", segmentation_run, photos, "--out", photos)
    assert "not from this run" in refused("predict", depth_run, photos, "--out", out)
    assert snapshot(tmp_path) == before


def test_a_bad_photo_stops_the_job_before_it_writes(segmentation_run, tmp_path, refused):
    photos, out = save(tmp_path / "photos/a.png", photo()).parent, tmp_path / "out"
    (photos / "z.png").touch()
    assert "z.png" in refused("predict", segmentation_run, photos, "--out", out)
    assert "no file or folder" in refused("predict", segmentation_run, photos / "b", "--out", out)
    assert not out.exists()


@pytest.mark.parametrize(("dataset", "unit"), [("scenes", "nats"), ("scenes-depth", "m²")])
def test_a_colour_scale_is_shared_and_in_real_units(dataset, unit):
    ones = torch.ones(8, 8)
    examples = [Example("", photo(8, 8), Prediction(ones, x * ones, 0 * ones)) for x in (0.25, 2)]
    colouring = colouring_for(load_spec(dataset), examples)
    assert colouring.scale("aleatoric").norm.vmax == 2
    assert unit in colouring.scale("aleatoric").unit
    # No epistemic uncertainty at all is drawn as the least, not as missing.
    assert colouring.scale("epistemic").norm(np.zeros(1)).tolist() == pytest.approx([0], abs=1e-9)
