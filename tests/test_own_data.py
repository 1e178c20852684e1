"""A user's own data set."""

import itertools
import json
import re
import shutil
import unicodedata

import numpy as np
import pytest
from PIL import Image

import copies
from helpers import OWN_MODULE, REPOSITORY, save
from pixeldoubt import evaluate
from pixeldoubt.cli import main
from pixeldoubt.data import load_spec, open_split
from pixeldoubt.data.checks.fingerprint import combine_fingerprints, fingerprint_of
from pixeldoubt.errors import UserError
from pixeldoubt.evaluation import Evaluation
from pixeldoubt.runs import load_recipe, load_run
from pixeldoubt.training import train

SPLITS = "splits: {train: {images: a, targets: b}}"
TWO = f"task: segmentation\nclasses: [a, b]\n{SPLITS}"


def described(folder, text, encoding="utf-8"):
    (folder / "mine.yaml").write_bytes(text.encode(encoding))
    return folder / "mine.yaml"


def fingerprint(folder):
    frames = open_split(folder / "mine.yaml", "test").frames
    return combine_fingerprints(fingerprint_of(frame.id, frame.read()) for frame in frames)


def trained(file, out):
    train(load_recipe("scenes/tiny", {"data.name": str(file), "train.steps": 2}), out)
    return out


def palette(values):
    image = Image.frombytes("P", values.shape[::-1], values.tobytes())
    image.putpalette(np.random.default_rng(0).integers(256, size=768).tolist())
    return image


@pytest.mark.parametrize(
    ("suffix", "convert"),
    [
        (".png", palette),
        (".png", lambda x: Image.fromarray(x.astype(np.uint16))),
        (".png", lambda x: Image.fromarray(x).convert("RGB")),
        (".png", lambda x: Image.fromarray(x).convert("RGBA")),
        (".png", lambda x: Image.fromarray(x).convert("LA")),
        (".Tif", lambda x: Image.fromarray(x.astype(np.int32))),
        (".bmp", Image.fromarray),
    ],
)
def test_any_kind_of_mask_gives_the_same_frames(tmp_path, suffix, convert):
    copies.own_segmentation(tmp_path)
    clean, path = fingerprint(tmp_path), tmp_path / "test/targets/0.png"
    values = np.array(Image.open(path))
    path.unlink()
    convert(values).save(path.with_suffix(suffix))
    assert fingerprint(tmp_path) == clean


def test_depth_may_be_png_tiff_or_npy(tmp_path):
    depths = copies.own_depth(tmp_path)["test"]
    clean, folder = fingerprint(tmp_path), tmp_path / "test/targets"
    described(tmp_path, (tmp_path / "mine.yaml").read_text().replace("units_per", "# "))
    with pytest.raises(UserError, match=r"0\.png holds integers of no known scale"):
        fingerprint(tmp_path)
    shutil.rmtree(folder)
    save(folder / "0.tiff", depths["0"])
    np.save(folder / "1.npy", np.asfortranarray(np.where(depths["1"], depths["1"], np.nan), ">f8"))
    assert fingerprint(tmp_path) == clean


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_file_as_people_type_it(tmp_path, encoding):
    text = (
        "task: segmentation\r\nclasses: [no, 1, 010, 1.50, null, café, 'on']\r\nignore: 255\r\n"
        "size:\r\nsplits:\r\n  2024: {images: day\\rgb, targets: 7}\r\n"
    )
    spec = load_spec(described(tmp_path, text, encoding))
    assert spec.classes == ["no", "1", "010", "1.50", "null", "café", "on"]
    assert (spec.ignore, spec.size) == ([255], None)
    source = spec.sources["2024"]
    assert [x.path.parts for x in (source.images, *source.targets)] == [("day", "rgb"), ("7",)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "task is missing"),
        (SPLITS, "task is missing"),
        (f"task: dept\n{SPLITS}", "Did you mean 'depth'"),
        (f"task: depth\nunits_per_meter: 1000\n{SPLITS}", "Did you mean 'units_per_metre'"),
        (f"task: depth\nunits_per_metre: 1,000\n{SPLITS}", "cannot be '1,000'"),
        (f"task: depth\nunits_per_metre: 0\n{SPLITS}", "a positive number"),
        (f"task: depth\nlabels: {{0: a}}\n{SPLITS}", "no meaning for the task depth"),
        (f"task: depth\nmax_depth: -1\n{SPLITS}", "a positive number"),
        (f"task: depth\nphoto_range: [9, 1]\n{SPLITS}", r"\[black, white\]"),
        (f"{TWO}\nlabels: {{0: a, 255: c}}", "Unknown class in labels 'c'"),
        (f"{TWO}\nlabels: {{a: 0, b: 255}}", "a whole number, or a colour"),
        (f"{TWO}\nlabels: {{0: a, 255: b}}\nignore: 255", "255 has two meanings"),
        (f"task: depth\nformat: 2\n{SPLITS}", "upgrade"),
        (f"task: depth\nname: ../x\n{SPLITS}", "drop the slash"),
        ("task: depth\nsplits: {train: {images: a, labels: b}}", "region, targets"),
        ("task: depth\nsplits: {train: {images: a}}", r"splits\.train\.targets is missing"),
        (f"task: segmentation\nclasses: road, car\n{SPLITS}", "Give a list"),
        (f"task: segmentation\nclasses: [a, b, a]\n{SPLITS}", "'a' is listed twice"),
        (f"task: segmentation\nclasses: [a, {{b: c}}]\n{SPLITS}", "in quotes"),
        (f"task: depth\ntask: depth\n{SPLITS}", "given twice"),
    ],
)
def test_mistakes_name_the_file_and_the_cause(tmp_path, text, message):
    with pytest.raises(UserError, match=rf"(?s)mine\.yaml.*{message}"):
        load_spec(described(tmp_path, text))


def test_files_pair_across_systems_and_by_a_suffix_in_one_folder(tmp_path):
    save(tmp_path / "a" / f"{unicodedata.normalize('NFD', 'café')}.jpg", np.zeros((2, 2), np.uint8))
    save(tmp_path / "a/café_mask.png", np.ones((2, 2), np.uint8))
    text = "task: segmentation\nclasses: [x, y]\nsplits: {test: {images: a, targets: a}}\n"
    with pytest.raises(UserError, match="target_suffix"):
        open_split(described(tmp_path, text), "test")
    split = open_split(described(tmp_path, text + "target_suffix: _mask"), "test")
    assert ([frame.id for frame in split.frames], split.complete) == (["café"], True)


def test_a_mistyped_validation_folder_is_not_replaced_by_held_out_frames(tmp_path):
    copies.own_depth(tmp_path)
    text = (tmp_path / "mine.yaml").read_text()
    described(tmp_path, text.replace("splits:", "splits:\n  val: {images: vall, targets: vall2}"))
    with pytest.raises(UserError, match="Check the folders vall/, vall2/"):
        open_split(tmp_path / "mine.yaml", "val")


def test_a_class_that_is_ignored_has_no_iou(tmp_path):
    copies.own_segmentation(tmp_path)
    run = load_run(trained(tmp_path / "mine.yaml", tmp_path / "run"))
    described(tmp_path, (tmp_path / "mine.yaml").read_text().replace("- 9", "- 9\n- 0\n- 1\n- 2"))
    result = Evaluation(run).perform()
    assert result.per_image["class_predicted"][:, :3].any()
    ious = [x["value"] for name, x in result.record["metrics"].items() if name.startswith("iou/")]
    assert ious[:3] == [None] * 3
    defined = [iou for iou in ious if iou is not None]
    assert result.record["metrics"]["miou"]["value"] == pytest.approx(np.mean(defined))


def test_a_run_outlives_the_place_of_its_data(tmp_path, refused):
    copies.own_segmentation(tmp_path / "here")
    run = trained(tmp_path / "here/mine.yaml", tmp_path / "run")
    moved = (tmp_path / "here").rename(tmp_path / "there") / "mine.yaml"
    assert load_run(run).predict(moved.parent / "test/images/0.png").total.shape == copies.SIZE
    assert "Pass it as --dataset" in refused("eval", run)
    assert Evaluation(load_run(run), dataset=str(moved)).perform().record["shift"] is None
    trained(moved, run)  # the same run

    moved.write_text(moved.read_text().replace("Tree", "Bush"))
    assert "have changed" in refused("eval", run, "--dataset", moved)
    with pytest.raises(UserError, match=r"data\.classes is"):
        trained(moved, run)


def test_a_recipe_finds_its_data_set_beside_it_and_is_not_mistaken_for_one(tmp_path):
    copies.own_depth(tmp_path)
    (tmp_path / "recipe.yaml").write_text("data: {name: mine.yaml}\nlikelihood: {name: laplace}")
    assert load_recipe(tmp_path / "recipe.yaml").spec.file == tmp_path / "mine.yaml"
    with pytest.raises(UserError, match="nyuv2/quick --dataset"):
        load_recipe(tmp_path / "mine.yaml")


def test_only_large_images_shrink_when_no_size_is_set(tmp_path):
    copies.own_segmentation(tmp_path)
    data = load_recipe("scenes/tiny", {"data.name": str(tmp_path / "mine.yaml")}).data
    sizes = [data.working_size(np.empty((*size, 0))) for size in ((37, 53), (4000, 3000))]
    assert sizes == [(37, 53), (640, 480)]


def test_the_page_takes_a_folder_to_a_report(tmp_path, monkeypatch):
    page = (REPOSITORY / "docs/own-data.md").read_text()
    monkeypatch.chdir(tmp_path)
    for child, eye in itertools.product(range(7), "LR"):
        key, size = f"Image_0{child}{eye}", (20 + 7 * child, 50 - 5 * child)
        save(tmp_path / f"eyes/images/{key}.jpg", np.full(size, 9 * child + ord(eye), np.uint8))
        save(tmp_path / f"eyes/mask/{key}.png", np.ones(size, bool))
        for offset, rater in enumerate(["1st", "2nd"]):
            save(tmp_path / f"eyes/{rater}_label/{key}_{rater}HO.png", np.tri(*size, offset, bool))
    (tmp_path / "eyes/eyes.yaml").write_text(re.search(r"```yaml\n(.*?)```", page, re.S)[1])
    commands = re.findall(r"^pixeldoubt (.*)", page, re.M)
    assert [command.split()[0] for command in commands] == ["data", "train", "eval"]
    for command in commands:
        assert main(command.replace("chase-db1/quick", "scenes/tiny --train.steps 2").split()) == 0
    (report,) = tmp_path.rglob("report.html")
    record = json.loads(report.with_name("result.json").read_text())
    assert (record["dataset"], record["images"], record["complete"]) == ("eyes", 4, True)
    assert "2 training frame(s) are held out" in record["notes"][0]
    assert record["metrics"]["rater_dice"]["value"] > 0.9


def test_classes_that_tell_left_from_right_are_never_mirrored(tmp_path):
    copies.own_segmentation(tmp_path)
    file = tmp_path / "mine.yaml"
    file.write_text(file.read_text().replace("Sky", "LeftLung").replace("Tree", "lung_right"))
    with pytest.raises(UserError, match="mirror false"):
        trained(file, tmp_path / "run")
    settings = {"data.name": str(file), "train.steps": 1, "augmentation.mirror": False}
    train(load_recipe("scenes/tiny", OWN_MODULE | settings), tmp_path / "run")
    with pytest.raises(UserError, match="Leave out --mirror"):
        evaluate(tmp_path / "run", mirror=True)
