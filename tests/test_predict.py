import numpy as np
import pytest
import torch
from PIL import Image

import copies
from helpers import OWN_MODULE, save, snapshot
from pixeldoubt.cli import main
from pixeldoubt.data import load_spec
from pixeldoubt.evaluation import Evaluation, Example, calibrate
from pixeldoubt.inference import Prediction
from pixeldoubt.likelihoods.distributions import entropy
from pixeldoubt.reporting import colouring_for
from pixeldoubt.runs import load_recipe, load_run, make_ensemble
from pixeldoubt.training import train


def photo(height=37, width=53):
    return np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)


def predict(run, *sources, out):
    assert main(["predict", str(run), *map(str, sources), "--out", str(out), "--samples=3"]) == 0
    return sorted(path.relative_to(out).as_posix() for path in out.rglob("*.[np][pn][zg]"))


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


@pytest.mark.parametrize("band", [2**22, 3000], ids=["whole", "in bands"])
@pytest.mark.parametrize("task", ["segmentation", "depth"])
def test_the_maps_are_those_that_eval_scores(task, band, tmp_path, monkeypatch):
    monkeypatch.setattr("pixeldoubt.inference.bands._VALUES_ON_A_CPU", band)
    getattr(copies, f"own_{task}")(tmp_path)
    for kind in "images", "targets":
        (tmp_path / "test" / kind).rename(tmp_path / "day")
        (tmp_path / "test" / kind).mkdir()
        (tmp_path / "day").rename(tmp_path / "test" / kind / "day")
    settings = {"data.name": str(tmp_path / "mine.yaml"), "data.size": [20, 26], "train.steps": 2}
    for seed in "01":
        recipe = f"scenes{'-depth' * (task == 'depth')}/tiny"
        train(load_recipe(recipe, OWN_MODULE | settings | {"seed": seed}), tmp_path / seed)
    run = make_ensemble([tmp_path / "0", tmp_path / "1"], tmp_path / "run")
    calibrate(run, 2, mirror=True)
    scored = (
        Evaluation(run, samples=2, mirror=True, recalibrated=True, conformal=0.5)
        .perform()
        .examples[0]
    )

    flags = "--samples=2", "--mirror", "--recalibrated", "--conformal=0.5", f"--out={tmp_path}/out"
    assert main(["predict", str(run.folder), str(tmp_path / "test/images"), *flags]) == 0
    with np.load(tmp_path / "out/day/0.npz") as arrays:
        for name in "prediction", "aleatoric", "epistemic":
            np.testing.assert_allclose(arrays[name], getattr(scored.prediction, name), 2e-4, 2e-6)
        assert arrays["sets" if task == "segmentation" else "upper"].any(0).all()


def test_no_tensor_holds_every_class_at_every_pixel(segmentation_run, tmp_path, monkeypatch):
    sizes = []

    def noting(sample):
        sizes.append(sample.numel())
        return entropy(sample)

    monkeypatch.setattr("pixeldoubt.inference.accumulators.entropy", noting)
    path = save(tmp_path / "large.png", photo(800, 1200))
    flags = "--samples=1", "--label-ids", f"--out={tmp_path}/out"
    assert main(["predict", str(segmentation_run), str(path), *flags]) == 0
    assert max(sizes) < 11 * 800 * 1200 / 4
    run = load_run(segmentation_run)
    whole = run.predictor(1)(run.input(photo(800, 1200)), "large", size=(800, 1200)).prediction
    assert (np.array(Image.open(tmp_path / "out/large.png")) != whole.numpy()).mean() < 1e-4
