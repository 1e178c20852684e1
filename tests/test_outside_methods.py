"""Any object as a method."""

import gc
import itertools
import json
import shutil
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from scipy import special, stats
from sklearn.metrics import average_precision_score, roc_auc_score
from torch import Tensor

from helpers import OWN_MODULE, snapshot
from outsiders import SIZE, Classifier, Legible, Of, Ranger, depth_of, logits_of, noise_of
from pixeldoubt import evaluate
from pixeldoubt.cli import main
from pixeldoubt.data.shifts import corrupted_photo
from pixeldoubt.errors import UserError
from pixeldoubt.options.corruptions import Corruption
from pixeldoubt.reporting.leaderboard import read_leaderboard
from submissions import record_in, values_in

ONES = np.ones(SIZE)


@pytest.fixture(scope="module")
def classes(tmp_path_factory):
    return Legible(tmp_path_factory.mktemp("classes"), "segmentation")


@pytest.fixture(scope="module")
def depths(tmp_path_factory):
    return Legible(tmp_path_factory.mktemp("depths"), "depth")


def scored(predict, data, **flags):
    return evaluate(Of(predict), data.file, **flags).overall


def test_a_record_is_what_its_file_holds(classes, tmp_path):
    method = Of(lambda _: {"logits": np.zeros((3, 4, 6))})
    record = evaluate(method, classes.file, out=tmp_path / "mine")
    assert record.metrics["miou"].value == values_in(tmp_path / "mine")["miou"]
    assert json.loads(json.dumps(record)) == record_in(tmp_path / "mine")


@pytest.mark.parametrize("size", [(4, 6), (1, 1), (5, 40), (48, 72)])
def test_logits_of_any_size_are_resized_before_the_softmax(classes, size):
    logits = 3 * torch.randn(2, 3, *size, requires_grad=True)
    mean = F.interpolate(logits, SIZE, mode="bilinear").softmax(1).mean(0).detach().numpy()
    expected = -np.log(
        [np.take_along_axis(mean, x[None], 0) for x in classes.targets["test"]]
    ).mean()
    stacked = scored(lambda _: {"logits": logits}, classes)
    assert stacked["nll"] == pytest.approx(expected, rel=1e-5)
    assert scored(lambda _: ({"logits": x.detach().numpy()} for x in logits), classes) == stacked


def test_a_method_may_spoil_its_image_and_use_its_arrays_again(classes, tmp_path):
    def untidy(image):
        logits, buffer = logits_of(image), np.empty((3, *SIZE))
        image[:] = 0
        for factor in 1, 2:
            yield {"logits": np.multiply(logits, factor, out=buffer)}

    found = scored(untidy, classes, mirror=True, out=tmp_path)
    assert found == scored(
        lambda x: [{"logits": k * logits_of(x)} for k in (1, 2)], classes, mirror=True
    )
    np.testing.assert_array_equal(
        np.load(tmp_path / "examples.npz")["image_0"], classes.images["test"][0]
    )
    plain = scored(lambda x: [{"logits": k * logits_of(x)} for k in (1, 2)], classes)
    assert found["nll"] == pytest.approx(plain["nll"])  # it is the same in a mirror


@pytest.mark.parametrize(
    "change", [lambda x: x, lambda x: 1e6 * x, lambda x: x + 1e6, np.log, lambda x: -1 / x]
)
def test_a_score_is_ranked_in_any_unit(classes, change):
    def score(image):
        return np.exp(3 * (noise_of(image) + image[..., 0] % 3 / 2 + image[..., 2] / 300))

    def predict(image):
        for shift in -1, 1:  # the mean of the samples is what counts
            yield {
                "logits": logits_of(image),
                "score_mine": change(score(image)) + shift * noise_of(image),
            }

    images, labels = classes.images["test"], classes.targets["test"]
    found, keys, is_new = scored(predict, classes, held_out="person"), score(images), labels == 2
    wrong = logits_of(images).argmax(1) != labels
    expected = {
        "ood_auroc_mine": roc_auc_score(is_new.ravel(), keys.ravel()),
        "ood_ap_mine": average_precision_score(is_new.ravel(), keys.ravel()),
        "error_auroc_mine": roc_auc_score(wrong[~is_new], keys[~is_new]),
        "aurc_mine": np.mean(
            wrong[~is_new][keys[~is_new].argsort()].cumsum() / np.arange(1, (~is_new).sum() + 1)
        ),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=0.002)
    assert {"ause_mine", "ood_fpr95_mine"} <= found.keys()


def test_the_entropy_as_a_score_gets_the_entropys_figures(classes):
    def predict(image):
        logits = logits_of(image)
        return {"logits": logits, "score_h": stats.entropy(special.softmax(logits, 0))}

    found = scored(predict, classes, held_out=["car"])
    for name in "ause", "aurc", "error_auroc", "ood_auroc", "ood_ap", "ood_fpr95":
        assert found[f"{name}_h"] == pytest.approx(found[name], abs=1e-3)


def test_scores_alone_get_what_they_allow_and_a_row(classes, tmp_path, refused):
    method, out = Of(lambda image: {"score_red": image[..., 0] % 3}), tmp_path / "records/a"
    found = evaluate(method, classes.file, held_out="person", out=out, examples=1)
    assert found.overall == {"ood_auroc_red": 1, "ood_ap_red": 1, "ood_fpr95_red": 0}
    plain = evaluate(method, classes.file, out=tmp_path / "records/b", examples=1)
    assert not plain.metrics
    assert "scores alone" in plain.notes[-1]
    assert main(["leaderboard", str(tmp_path)]) == 0
    assert "OOD AP (red)" in (tmp_path / "leaderboard.md").read_text()
    assert "hold no metric" in refused("table", tmp_path / "records/b")


def test_a_depth_without_a_variance_gets_the_one_that_validation_shows(depths, tmp_path):
    def predict(image):
        return {"mean": depth_of(image) + noise_of(image)}

    record = evaluate(Of(predict), depths.file)
    variance = np.mean(noise_of(depths.images["val"]) ** 2)
    assert record.method["fitted_variance"] == pytest.approx(variance, rel=1e-5)
    nll = -stats.norm(0, variance**0.5).logpdf(noise_of(depths.images["test"])).mean()
    assert record.metrics["nll"].value == pytest.approx(nll, rel=1e-5)
    assert not evaluate(Of(predict), depths.file, split="val").complete

    only_test = Legible(tmp_path, "depth", train=0, val=0)
    found = evaluate(Of(predict), only_test.file, out=tmp_path / "out", examples=1)
    assert found.overall.keys() == {"abs_rel", "rmse", "log10", "delta1", "delta2", "delta3"}
    assert "gives no variance" in found.notes[0]


def test_fit_gets_the_training_split_and_no_held_out_label(classes):
    class Learning(Classifier):
        def fit(self, samples):
            self.seen = [list(samples), len(samples), samples[-1]]

    evaluate(method := Learning(), classes.file, held_out="car")
    (images, targets), count, last = zip(*method.seen[0], strict=True), *method.seen[1:]
    np.testing.assert_array_equal(images, classes.images["train"])
    np.testing.assert_array_equal(targets, np.where((x := classes.targets["train"]) == 1, 255, x))
    assert (count, last[0].tolist()) == (2, images[-1].tolist())


def test_its_draws_are_decided_by_the_seed(classes):
    first, again, other = (evaluate(Classifier(), classes.file, seed=x).overall for x in (0, 0, 1))
    assert first == again != other


def test_it_is_recalibrated_and_gets_conformal_sets(tmp_path):
    data = Legible(tmp_path, "segmentation", val=12)
    flags = {"recalibrated": True, "conformal": 0.9}
    usual, sure = (
        evaluate(Of(lambda x, k=k: {"logits": k * logits_of(x)}), data.file, **flags)
        for k in (1, 3)
    )
    temperatures = [x.method["recalibration"]["temperature"] for x in (usual, sure)]
    assert temperatures[1] == pytest.approx(3 * temperatures[0], rel=1e-3)
    assert sure.metrics["nll"].value == pytest.approx(usual.metrics["nll"].value, rel=1e-3)
    assert sure.metrics["conformal_coverage"].value == pytest.approx(0.975, abs=0.02)  # 0.9 · 13/12
    assert sure.name == "Of, recalibrated, conformal 0.9"


def test_it_meets_corruptions_and_other_data_sets(classes, depths):
    records = evaluate(Of(lambda x: {"logits": logits_of(x)}), classes.file, corruption="noise")
    assert list(records) == ["clean", *(f"noise{severity}" for severity in range(1, 6))]
    damaged = [
        corrupted_photo(x, Corruption("noise", 2), str(i))
        for i, x in enumerate(classes.images["test"])
    ]
    right = logits_of(np.array(damaged)).argmax(1) == classes.targets["test"]
    assert records["noise2"].metrics["accuracy"].value == pytest.approx(right.mean())

    other = Legible(classes.file.parent, "depth", seed=1)
    method = Of(lambda x: {"logits": logits_of(x), "score_mean": x[:1, :1, 1]})
    record = evaluate(method, other.file, trained_on=classes.file)
    keys = np.r_[other.images["test"][:, 0, 0, 1], classes.images["test"][:, 0, 0, 1]]
    assert record.shift == {"trained_on": "segmentation0"}
    assert record.metrics["ood_auroc_mean"].value == pytest.approx(
        roc_auc_score([1] * 3 + [0] * 3, keys)
    )


@pytest.mark.parametrize(
    "flags", [{}, {"recalibrated": True, "align": "scale"}], ids=["plain", "twice"]
)
def test_memory_does_not_grow_with_the_samples(tmp_path, flags):
    data = Legible(tmp_path, "depth", val=1, test=1)

    def most_alive(samples):
        """Arrays of the method's, and tensors of ours, whenever it is asked for a sample."""
        counts = []

        def predict(image, key):
            for index in range(samples):
                if index == samples - 1:
                    counts.append(
                        sum(
                            isinstance(x, Tensor) and x.shape[-2:] == SIZE for x in gc.get_objects()
                        )
                    )
                yield {"mean": depth_of(image) + index / samples, "variance": ONES, "score_a": ONES}

        evaluate(Of(predict), data.file, **flags)
        return max(counts)

    assert most_alive(60) <= most_alive(3) + 2


def test_a_class_is_named_on_the_command_line_and_gets_the_rest(classes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))
    (tmp_path / "my_module.py").write_text("from outsiders import Classifier as Mine")
    common = f"--dataset={classes.file}", "--examples=1"
    for name, settings in {"soft": "", "sharp": "(sharpness=3, samples=3)"}.items():
        assert main(["eval", f"my_module:Mine{settings}", *common, f"--out=records/{name}"]) == 0
    assert record_in(tmp_path / "records/sharp")["samples"] == 3
    (board,) = read_leaderboard(tmp_path).boards
    assert [x.label for x in board.methods] == ["Mine(samples=3, sharpness=3)", "Mine"]
    assert len(board.standings["ause_red"]) == 2
    assert main(["compare", "records/soft", "records/sharp"]) == 0

    photos = classes.file.parent / "segmentation0/test/images"
    assert main(["predict", "my_module:Mine", str(photos), common[0], "--out=maps"]) == 0
    with np.load("maps/0.npz") as arrays, np.load("records/soft/examples.npz") as kept:
        for name, plane in zip(kept["names"], kept["maps_0"][1:], strict=True):
            np.testing.assert_allclose(arrays[name], plane, 1e-5, 1e-6)


def test_a_large_photo_is_read_in_bands_to_the_same_maps(depths, tmp_path, monkeypatch):
    photo = tmp_path / "large.png"
    Image.fromarray(depths.images["test"][0]).resize((90, 70)).save(photo)
    monkeypatch.setattr(Ranger, "predict", lambda _, x: {"mean": depth_of(x[::5, ::5])})
    for out, band in {"whole": 2**22, "bands": 100}.items():
        monkeypatch.setattr("pixeldoubt.inference.bands._VALUES_ON_A_CPU", band)
        monkeypatch.setattr(Ranger, "fit", None)
        assert (
            main(
                [
                    "predict",
                    "outsiders:Ranger",
                    str(photo),
                    f"--dataset={depths.file}",
                    f"--out={tmp_path / out}",
                ]
            )
            == 0
        )
    whole, bands = (np.load(tmp_path / out / "large.npz") for out in ("whole", "bands"))
    for name in "prediction", "total":
        np.testing.assert_allclose(bands[name], whole[name], 1e-5)


def raises(image):
    return {"logits": 1 // 0}


@pytest.mark.parametrize(
    ("task", "bad", "cause"),
    [
        (
            "classes",
            raises,
            r"in raises\n    return {\"logits\": 1 // 0}\n(.*\n)?ZeroDivisionError",
        ),
        ("classes", logits_of, "It is a ndarray. Return a mapping"),
        ("classes", lambda _: None, "It is a NoneType"),
        ("classes", lambda _: [], "no sample"),
        ("classes", lambda x: {"logits": logits_of(x).T}, r"shape \(24, 16, 3\)"),
        ("classes", lambda x: {"logits": logits_of(x).swapaxes(1, 2)}, "Transpose"),
        ("classes", lambda x: {"logits": logits_of(x) * np.nan}, "NaN in 'logits'"),
        ("classes", lambda x: {"logit": logits_of(x)}, "Did you mean 'logits'"),
        (
            "classes",
            lambda x: {"logits": special.softmax(9 * logits_of(x), 0)},
            "holds probabilities",
        ),
        ("classes", lambda x: [{"logits": logits_of(x)}] * 2, r"2 sample\(s\), and .* 1 sample"),
        ("classes", lambda x: itertools.repeat({"logits": logits_of(x)}), "over 1000 samples"),
        ("classes", lambda x: {"logits": logits_of(x), "score_a": ONES}, "'score_a', and"),
        ("classes", lambda x: {"logits": logits_of(x), "score_total": ONES}, "Rename"),
        ("classes", lambda _: {"logits": [[1], [1, 2]]}, "'logits'"),
        ("depths", lambda _: {"mean": ONES[..., None]}, r"shape \(16, 24, 1\)"),
        ("depths", lambda _: {"variance": ONES}, "Give 'mean'"),
    ],
)
def test_a_bad_method_is_told_the_image_and_the_cause(task, bad, cause, request, tmp_path):
    def predict(image, key):
        good = {"logits": logits_of(image)} if task == "classes" else {"mean": ONES}
        return bad(image) if (image == data.images["test"][2]).all() else good

    data = request.getfixturevalue(task)
    with pytest.raises(UserError, match=cause) as caught:
        evaluate(Of(predict), data.file, out=tmp_path / "out")
    assert "Of for the image '2'" in str(caught.value)
    assert "pixeldoubt/" not in str(caught.value)
    assert not (tmp_path / "out/result.json").exists()


@pytest.mark.parametrize(
    ("method", "flags", "message"),
    [
        ("outsiders:Nothing", [], "Cannot import the method"),
        ("outsiders:Legible", [], "Give it predict"),
        ("outsiders:Classifier(sharp=1)", [], "unexpected keyword argument 'sharp'"),
        ("outsiders:Classifier(open('x'))", [], "Cannot read the settings"),
        ("outsiders:Classifier", ["--samples=3"], "--samples does not apply"),
        ("outsiders:Classifier", ["--align=median"], "Only a depth"),
        ("outsiders:Classifier", ["--align=mean"], "mean 'median'"),
        ("outsiders:Classifier", ["--held-out=cat"], "Did you mean 'car'"),
    ],
)
def test_a_mistake_in_naming_one_is_refused(classes, tmp_path, refused, method, flags, message):
    assert message in refused("eval", method, "--dataset", classes.file, "--out", tmp_path, *flags)


def test_a_changed_model_does_not_replace_its_record(classes, tmp_path):
    for _ in range(2):
        evaluate(Classifier(), classes.file, out=tmp_path, examples=0)
    before = snapshot(tmp_path)
    with pytest.raises(UserError, match="a different evaluation"):
        evaluate(Classifier(2), classes.file, out=tmp_path)
    assert snapshot(tmp_path) == before


def test_files_go_out_corrupted_and_come_back_with_their_shift(depths, tmp_path, refused):
    def predict(image):
        return {"mean": (depth_of(image) + noise_of(image))[::2, ::2]}

    shift = "--corruption=jpeg", "--severity=1"
    for name, flags in {"test": shift, "val": ["--split=val"]}.items():
        images = tmp_path / f"{name} images"
        for _ in range(2):
            assert main(["data", "images", str(depths.file), *flags, f"--out={images}"]) == 0
        (tmp_path / name).mkdir()
        for path in images.iterdir():
            np.savez(tmp_path / name / path.stem, **predict(np.array(Image.open(path))))
    assert "Choose another --out" in refused(
        "data", "images", depths.file, "--out", tmp_path / "test images"
    )

    command = ["score", f"{tmp_path}/test", f"--dataset={depths.file}", *shift, "--recalibrated"]
    command += ["--conformal=0.7", "--examples=0", f"--out={tmp_path}/out"]
    assert "--validation" in refused(*command)
    assert main([*command, f"--validation={tmp_path}/val"]) == 0
    flags = {"corruption": "jpeg", "severity": 1, "recalibrated": True, "conformal": 0.7}
    record, stored = evaluate(Of(predict), depths.file, **flags), record_in(tmp_path / "out")
    assert (stored["shift"], stored["metrics"]) == (record.shift, record["metrics"])


def test_a_study_has_a_place_for_it(tmp_path, capsys):
    data, study = Legible(tmp_path, "depth"), tmp_path / "study.yaml"
    study.write_text(f"""
claim: It learns.
recipes: [scenes-depth/tiny]
settings: {{data.name: {data.file.name}, train.steps: 500}}
methods: {{ours: {json.dumps(OWN_MODULE)}}}
outside: {{theirs: {{method: "outsiders:Ranger", seeds: [0, 1], pretrained: false}}}}
seeds: [0, 1]
evaluations: {{test: {{}}, foggy: {{corruption: fog, severity: 1, methods: theirs}}}}
tests: [{{metric: abs_rel, of: theirs, below: 0.1}}]
""")
    flags = "--train.steps=2", "--eval.samples=2"
    assert main(["study", str(study), f"--out={tmp_path}", "--examples=0", *flags]) == 0
    clean, foggy = read_leaderboard(tmp_path).boards
    assert [(x.label, len(x.entries)) for x in clean.methods] == [
        ("theirs", 2),
        ("scenes-depth/tiny ours", 2),
    ]
    assert clean.methods[1].entries[0].settings["train.steps"] == 2
    assert clean.methods[0].scores["rmse"].mean == pytest.approx(0.1, rel=0.1)
    assert [x.label for x in foggy.methods] == ["theirs"]
    assert main(["findings", str(tmp_path), f"--study={study}", *flags]) == 0
    assert "study: supported" in capsys.readouterr().out

    study.write_text(study.read_text().replace("Ranger", "Of"))
    assert main(["study", str(study), f"--out={tmp_path}", "--dry-run", *flags]) == 0
    assert capsys.readouterr().out.count("differs from this cell (the method)") == 2


def test_a_sweep_never_takes_the_records_of_another_method(depths, tmp_path):
    def sweep(family="gaussian", later=1):
        def predict(image):
            factor = 1 if np.array_equal(image, depths.images["test"][0]) else later
            return {"mean": factor * depth_of(image), "variance": ONES, "family": family}

        return evaluate(Of(predict), depths.file, corruption="fog", out=tmp_path, examples=0)

    assert sweep() == sweep()
    for change in {"family": "laplace"}, {"later": 2}:
        with pytest.raises(UserError, match="Choose another --out"):
            sweep(**change)


@pytest.mark.parametrize(
    ("power", "wrong", "right"), [(1, "inverse", "scale_shift"), (-1, "median", "inverse")]
)
def test_a_depth_under_the_wrong_alignment_is_not_ranked(depths, power, wrong, right):
    method = Of(lambda x: {"mean": depth_of(x) ** power})
    bad, good = (evaluate(method, depths.file, align=x) for x in (wrong, right))
    assert (bad.complete, good.complete) == (False, True)
    assert f"--align {right}" in bad.notes[0]


def test_an_export_holds_the_very_samples_that_were_scored(classes, tmp_path):
    rng = np.random.default_rng(0)
    method = Of(lambda x: {"logits": 9 * logits_of(x) + 9 * rng.normal(size=(3, *SIZE))})
    for half in False, True:
        folder = tmp_path / str(half)
        source = evaluate(method, classes.file, mirror=True, export=folder, export_half=half)
        again = evaluate(folder, classes.file)
        assert again.overall["nll"] == pytest.approx(source.overall["nll"], 1e-3)
        assert again.method["variant"] == ["mirrored"]


def test_no_two_images_have_one_key(depths):
    seen = {}

    def predict(image, key):
        return {"mean": seen.setdefault(key, depth_of(image) + 0.1)}

    assert evaluate(Of(predict), depths.file).method["fitted_variance"] == pytest.approx(0.01, 0.01)


@pytest.mark.parametrize(
    ("predict", "message"),
    [
        (lambda x: {"logits": logits_of(x), "score_x": -logits_of(x)}, "has 3 samples"),
        (lambda x: {"logits": np.ma.masked_less(logits_of(x), 1)}, "partly masked"),
        (lambda _: sys.exit(0), "SystemExit"),
    ],
)
def test_a_slip_that_would_pass_unseen_is_refused(classes, predict, message):
    with pytest.raises(UserError, match=message):
        scored(predict, classes)


def test_a_study_notices_that_its_files_have_changed(classes, tmp_path, capsys):
    study = {"outside": {"mine": {"method": "files", "dataset": str(classes.file)}}}
    (tmp_path / "study.yaml").write_text(json.dumps(study))
    for sharpness, status in (1, 0), (1, 0), (2, 1):
        shutil.rmtree(tmp_path / "files", ignore_errors=True)
        evaluate(Classifier(sharpness), classes.file, export=tmp_path / "files")
        assert (
            main(["study", f"{tmp_path}/study.yaml", f"--out={tmp_path}/out", "--examples=0"])
            == status
        )
    assert "the method's files" in capsys.readouterr().err
