import io
import zipfile

import numpy as np
import pytest
from scipy import special, stats

from helpers import OWN_MODULE, TRAINED_ON_TARGETS, small_recipe
from outsiders import Legible, Of
from pixeldoubt import evaluate
from pixeldoubt.cli import main
from pixeldoubt.evaluation import Evaluation
from pixeldoubt.likelihoods import LIKELIHOODS
from pixeldoubt.options.corruptions import Corruption
from pixeldoubt.runs import Method, load_run
from pixeldoubt.training import train
from submissions import SIZE, Small, record_in

ONES, THIRDS = np.ones(SIZE), np.full((3, *SIZE), 1 / 3)
NEED_A_RUN = "/rarity/", "logit_"


@pytest.fixture
def classes(tmp_path):
    return Small(tmp_path / "classes", "segmentation")


@pytest.fixture
def depths(tmp_path):
    return Small(tmp_path / "depths", "depth")


@pytest.mark.parametrize(
    ("name", "log_depth"), [*((name, False) for name in TRAINED_ON_TARGETS), ("laplace", True)]
)
def test_a_run_its_export_and_itself_as_an_object_score_alike(name, log_depth, camvid, tmp_path):
    dataset, root, settings = "camvid", camvid, {"likelihood.name": name}
    if LIKELIHOODS[name].task == "depth":
        dataset, root = Legible(tmp_path, "depth").file, None
        settings = {"data.name": str(dataset), "data.root": None} | settings
        settings["likelihood.log_depth"] = log_depth
    base = "camvid" if root else "nyuv2"
    train(small_recipe(base, root, **settings, train__validation_samples=4), tmp_path / "run")
    method, folder = Method(load_run(tmp_path / "run"), 4), tmp_path / "export"
    ours = evaluate(method, export=folder)
    wrapped = Of(lambda image, key: method.arrays(image, key.split("/")[-1], image.shape[:2]))

    for theirs, lacks in (wrapped, NEED_A_RUN), (folder, (*NEED_A_RUN, "pavpu", "_above")):
        theirs = evaluate(theirs, dataset, root=root)
        for key in "fingerprint", "samples", "pixels", "protocol", "complete":
            assert theirs[key] == ours[key]
        for metric in (x for x in ours.metrics if not any(part in x for part in lacks)):
            found, expected = (
                np.array([*x["metrics"][metric].values()], float) for x in (theirs, ours)
            )
            np.testing.assert_allclose(found, expected, 1e-3, 1e-5, err_msg=metric)


@pytest.mark.parametrize(("dataset", "key"), [("camvid", "log_probs"), ("nyuv2", "mean")])
def test_a_small_export_scores_nearly_alike_and_says_so(dataset, key, request, tmp_path):
    root = request.getfixturevalue(dataset)
    train(small_recipe(dataset, root, **OWN_MODULE, model__stride=4), tmp_path / "run")
    flags = {"export": tmp_path / "export", "export_coarse": True, "export_half": True}
    ours = evaluate(tmp_path / "run", samples=2, scores="outsiders:FromTheMean", **flags)
    array = np.load(min(flags["export"].iterdir()))[key]
    assert (array.dtype, len(array), array.shape[-2:]) == (np.float16, 2, (12, 16))
    theirs = evaluate(flags["export"], dataset, root=root)
    for name in "nll", "aleatoric_mean", "error_auroc_far":
        assert theirs.overall[name] == pytest.approx(ours.overall[name], rel=0.01)
    assert "exported from an incomplete record" in theirs.notes[0]
    assert "exported at a lower resolution" in theirs.notes[1]


def test_an_export_replaces_only_itself(segmentation_run, tmp_path, refused):
    command = ["eval", segmentation_run, "--examples=0", "--export", tmp_path / "export"]
    for _ in range(2):
        assert main([*map(str, command), "--samples=2", f"--out={tmp_path / 'two'}"]) == 0
    message = refused(*command, "--samples=3", "--out", tmp_path / "three")
    assert "is not from this evaluation" in message


def test_an_export_does_not_lose_its_shift(segmentation_run, camvid, tmp_path, refused):
    run, folder = load_run(segmentation_run), tmp_path / "export"
    Evaluation(run, samples=2, export=folder).under(Corruption("fog", 5)).perform()
    command = "score", folder, "--dataset=camvid", "--data.root", camvid, "--out", tmp_path / "out"
    assert "exported under the shift" in refused(*command)
    assert main([*map(str, command), "--corruption=fog", "--severity=5", "--examples=0"]) == 0


def test_logits_and_probabilities_give_the_mean_of_the_samples(classes, tmp_path):
    logits = classes.guessed()["logits"]
    probabilities = special.softmax(logits, 2)
    mean = probabilities.mean(1)
    aleatoric = stats.entropy(probabilities, axis=2).mean()
    expected = {
        "nll": -np.log(np.take_along_axis(mean, classes.targets[:, None], 1)).mean(),
        "aleatoric_mean": aleatoric,
        "epistemic_mean": stats.entropy(mean, axis=1).mean() - aleatoric,
    }
    forms = {
        "logits": ({"logits": logits}, 1e-9),
        "big-endian": ({"probs": np.asfortranarray(probabilities, ">f4")}, 1e-5),
        "half": ({"probs": probabilities.astype(np.float16)}, 1e-3),
    }
    for name, (arrays, tolerance) in forms.items():
        found = classes.score(tmp_path / name, arrays)
        assert {key: found[key] for key in expected} == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("prefix", ["", "log_"])
@pytest.mark.parametrize(
    ("shape", "unit"),
    [("gaussian", stats.norm), ("laplace", stats.laplace), ("student_t", stats.t)],
)
def test_each_family_is_scored_as_its_mixture(depths, tmp_path, prefix, shape, unit):
    arrays, more = depths.guessed(), {"dof": 4.5} if shape == "student_t" else {}
    target, jacobian = depths.targets[:, None], 1
    if prefix:
        arrays["mean"], target, jacobian = np.log(arrays["mean"]), np.log(target), 1 / target
    found = depths.score(tmp_path / "out", arrays, family=prefix + shape, **more)
    scale = np.sqrt(arrays["variance"]) / unit.std(*more.values())
    samples = unit(*more.values(), arrays["mean"], scale)
    assert found["nll"] == pytest.approx(-np.log((samples.pdf(target) * jacobian).mean(1)).mean())
    inside = abs(samples.cdf(target).mean(1) - 0.5) <= 0.34
    assert found["coverage_68"] == pytest.approx(inside.mean())


def test_a_one_pass_method_may_say_what_is_epistemic(classes, depths, tmp_path):
    found = depths.score(tmp_path / "a", {}, mean=ONES, variance=4 * ONES, epistemic=ONES)
    assert (found["aleatoric_mean"], found["epistemic_mean"]) == pytest.approx((3, 1))
    found = classes.score(tmp_path / "b", {}, probs=THIRDS, epistemic=ONES / 4)
    assert (found["aleatoric_mean"], found["epistemic_mean"]) == pytest.approx(
        (np.log(3) - 0.25, 0.25)
    )


def test_the_record_says_what_its_author_declared(depths, tmp_path):
    flags = "--name=Mine", "--seed=3", "--pretrained=false", "--parameters=7"
    depths.score(tmp_path / "out", depths.guessed(), *flags, examples=1)
    record = record_in(tmp_path / "out")
    assert (record["recipe"], record["seed"], record["samples"]) == ("Mine", 3, 2)
    shown = {"epistemic_given": False, "family": "gaussian"}
    assert record["method"] == shown | {"pretrained": False, "parameters": 7, "variant": []}
    names = {path.name for path in (tmp_path / "out").iterdir()}
    assert names >= {"result.json", "per_image.npz", "calibration.csv", "report.html", "maps"}


def spoilt(array, value):
    array = array.copy()
    array.flat[5] = value
    return array


@pytest.mark.parametrize(
    ("task", "arrays", "cause"),
    [
        ("classes", {"probs": THIRDS.transpose(1, 2, 0)}, "must be (3, h, w)"),
        ("classes", {"probs": spoilt(THIRDS, np.nan)}, "NaN"),
        ("classes", {"probs": spoilt(THIRDS, 0.5)}, "not to 1"),
        ("classes", {"probs": spoilt(THIRDS, -1)}, "Give logits as 'logits'"),
        ("classes", {"logits": spoilt(THIRDS, np.inf)}, "infinity"),
        ("classes", {"logits": THIRDS, "probs": THIRDS}, "either"),
        ("classes", {"arr_0": THIRDS}, "Unknown key 'arr_0'"),
        ("classes", {"probs": THIRDS.astype(object)}, "pickled"),
        ("classes", {"probs": THIRDS.astype(complex)}, "real numbers"),
        ("classes", {"probs": THIRDS, "epistemic": 2 * ONES}, "above the entropy"),
        ("classes", {"probs": THIRDS, "format": 2}, "upgrade"),
        ("depths", {"variance": ONES}, "Give 'mean'"),
        ("depths", {"mean": spoilt(ONES, np.nan), "variance": ONES}, "NaN"),
        ("depths", {"mean": ONES, "variance": spoilt(ONES, -1)}, "negative"),
        ("depths", {"mean": ONES, "variance": ONES.T}, "Transpose"),
        ("depths", {"mean": ONES, "variance": ONES, "family": "normal"}, "Unknown family"),
        ("depths", {"mean": ONES, "variance": ONES, "family": "student_t"}, "'dof'"),
        ("depths", {"mean": ONES, "variance": ONES, "family": "student_t", "dof": 2}, "2 or less"),
        ("depths", {"mean": 900 * ONES, "variance": ONES, "family": "log_gaussian"}, "overflows"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(task, arrays, cause, request, tmp_path, refused):
    data = request.getfixturevalue(task)
    folder = data.submit(tmp_path / "mine", {}, **arrays)
    message = refused(*data.command(folder, tmp_path / "out"))
    assert str(folder / "a/00.npz") in message
    assert cause in message
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"mean": np.stack([ONES] * 2)}, "2 sample(s)"),
        ({"family": "laplace"}, "laplace"),
        ({"epistemic": ONES / 2}, "'epistemic'"),
        ({"mean": spoilt(ONES, np.nan)}, "NaN"),
    ],
)
def test_a_file_unlike_the_others_is_named(depths, change, cause, tmp_path, refused):
    arrays = {"mean": ONES, "variance": ONES}
    path = depths.submit(tmp_path / "mine", {}, **arrays) / "a/02.npz"
    np.savez(path, **arrays | change)
    message = refused(*depths.command(tmp_path / "mine", tmp_path / "out"))
    assert str(path) in message
    assert cause in message
    assert not (tmp_path / "out/result.json").exists()


def test_a_file_that_is_missing_damaged_or_vast_is_named(classes, tmp_path, refused):
    path = classes.submit(tmp_path / "mine", classes.guessed()) / "a/01.npz"
    command = classes.command(tmp_path / "mine", tmp_path / "out")
    path.write_bytes(path.read_bytes()[:500])
    assert f"{path} is damaged" in refused(*command)

    header, declared = io.BytesIO(), {"descr": "<f4", "shape": (2, 3, 10**6, 10**6)}
    np.lib.format.write_array_header_1_0(header, declared | {"fortran_order": False})
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("logits.npy", header.getvalue())
    assert f"{path} declares 22,351.7 GiB" in refused(*command)
    path.unlink()
    assert f"{path} is missing" in refused(*command)


def test_two_depths_are_samples_if_the_method_says_so_or_they_are_exported(
    depths, tmp_path, refused
):
    arrays = {"mean": depths.targets[:, None] * np.array([0.6, 1.4])[:, None, None]}
    folder = depths.submit(tmp_path / "mine", arrays)
    assert "'sample_count': 2" in refused(*depths.command(folder, tmp_path / "out"))
    values = depths.score(tmp_path / "out", arrays, sample_count=2)
    assert values["rmse"] == pytest.approx(0, abs=1e-5)

    method = Of(lambda _: {"mean": np.stack([ONES, 3 * ONES]), "sample_count": 2})
    evaluate(method, depths.file, export=tmp_path / "export")
    assert "variance" not in np.load(tmp_path / "export/a/00.npz")
    record = evaluate(tmp_path / "export", depths.file)
    assert record.overall["rmse"] == pytest.approx(np.sqrt(np.mean((depths.targets - 2) ** 2)))
