"""A network that was trained elsewhere gets all that a run gets."""

import copy
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.metrics import jaccard_score
from torch import nn

from helpers import OWN_MODULE, save, small_recipe
from outsiders import CLASSES, Legible, Of, logits_of
from pixeldoubt import evaluate, load_run, train, wrap
from pixeldoubt.cli import main
from pixeldoubt.common import console
from pixeldoubt.errors import UserError
from pixeldoubt.methods.scoring import NetworkScores
from pixeldoubt.models.network import IMAGENET_MEAN, IMAGENET_STD
from submissions import record_in


def small_network(channels=3):
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.Dropout2d(0.3),
        nn.Conv2d(8, channels, 1),
    )


def pixels_of(images):
    return torch.tensor(images).permute(0, 3, 1, 2) / 255


@pytest.fixture
def data(tmp_path):
    return Legible(tmp_path, "segmentation", train=4)


@pytest.fixture(scope="module")
def run(camvid, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    settings = {"likelihood.name": "softmax", "model.stride": 1, **OWN_MODULE}
    train(small_recipe("camvid", camvid, **settings), out)
    return out


@pytest.mark.parametrize(
    "flags",
    [
        {"samples": 3, "mirror": True},
        {"samples": 2, "sampler": "tta"},
        {"samples": 2, "sampler": "laplace"},
        {"samples": 2, "sampler": "outsiders:WeightNoise"},
        {
            "samples": 2,
            "scores": "knn,mahalanobis,combined,max_logit,energy,max_softmax,outsiders:FromTheMean",
        },
    ],
    ids=lambda flags: flags.get("sampler") or list(flags)[1],
)
def test_a_run_and_its_wrapped_network_give_the_same_figures(run, camvid, flags):
    of_run = evaluate(run, **flags)
    wrapped = wrap(load_run(run).model.network, "camvid", normalise="none")
    of_network = evaluate(wrapped, "camvid", root=camvid, **flags)
    assert of_network.overall.keys() == of_run.overall.keys()
    for name, value in of_run.overall.items():
        # A run measures the threshold of pavpu with the samples that its training validated with.
        if name != "pavpu":
            assert of_network.overall[name] == pytest.approx(value, rel=1e-5, abs=1e-9), name


def test_it_is_normalised_resized_and_read_as_declared(data):
    class Dictionary(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = small_network(channels=4)

        def forward(self, images):
            return {"out": self.body(images)}

    network = Dictionary()
    names = [CLASSES[2], None, CLASSES[0], CLASSES[1]]
    method = wrap(network, names, normalise="imagenet", size=(8, 12), output=lambda x: x["out"])
    record = evaluate(method, data.file, metrics="nll")

    images = F.interpolate(pixels_of(data.images["test"]), (8, 12), mode="bilinear", antialias=True)
    mean, std = (torch.tensor(x).view(3, 1, 1) for x in (IMAGENET_MEAN, IMAGENET_STD))
    logits = network.eval()((images - mean) / std)["out"][:, [2, 3, 0]]
    logits = F.interpolate(logits, (16, 24), mode="bilinear")
    nll = F.cross_entropy(logits, torch.tensor(data.targets["test"]).long())
    assert record.overall["nll"] == pytest.approx(nll.item(), rel=1e-5)
    assert record.samples == 1


def test_a_depth_network_gets_a_variance_and_dropout(tmp_path):
    data = Legible(tmp_path, "depth")
    network = nn.Sequential(small_network(channels=1), nn.Softplus())
    method = wrap(network, task="depth", normalise="none")
    errors = network.eval()(pixels_of(data.images["test"]))[:, 0].detach() - data.targets["test"]
    plain = evaluate(method, data.file, metrics="rmse,nll")
    assert plain.overall["rmse"] == pytest.approx(errors.square().mean().sqrt().item(), rel=1e-3)
    assert plain.method["fitted_variance"] > 0
    sampled = evaluate(method, data.file, samples=4, scores="knn")
    assert sampled.overall["epistemic_mean"] > 0
    assert "ause_knn" in sampled.overall


@pytest.mark.parametrize(
    "flags",
    [{"samples": 3}, {"sampler": "laplace", "samples": 2}, {"sampler": "tta", "scores": "knn"}],
)
def test_the_module_is_left_as_it_was_found(data, flags):
    network = small_network()
    network[2].eval()
    network[0].requires_grad_(False)
    before = copy.deepcopy(network)
    evaluate(wrap(network, CLASSES, normalise="none"), data.file, metrics="nll", **flags)
    for name, tensor in before.state_dict().items():
        assert torch.equal(network.state_dict()[name], tensor)
    for layer, was in zip(network.modules(), before.modules(), strict=True):
        assert (type(layer), layer.training) == (type(was), was.training)
        assert vars(layer).keys() == vars(was).keys()
        assert not layer._forward_hooks
        assert not layer._forward_pre_hooks
    for weight, was in zip(network.parameters(), before.parameters(), strict=True):
        assert (weight.requires_grad, weight.grad) == (was.requires_grad, None)
        assert weight.stride() == was.stride()


def test_a_fit_is_cached_until_the_weights_the_photos_or_the_seed_change(data, monkeypatch):
    fits = []
    fit = NetworkScores.fit
    monkeypatch.setattr(NetworkScores, "fit", lambda *given: fits.append(fit(*given)))
    network = small_network()

    def scored(**flags):
        method = wrap(network, CLASSES, normalise="none")
        return evaluate(method, data.file, scores="knn", metrics="ause_knn", **flags).overall

    assert scored() == scored()
    assert len(fits) == 1
    scored(seed=1)
    save(data.file.with_suffix("") / "train/images/0.png", data.images["train"][0][::-1])
    scored()
    with torch.no_grad():
        network[0].weight.mul_(2)
    scored()
    assert len(fits) == 4


def test_photos_without_labels_fit_scores_and_are_checked_for_leaks(data):
    method = wrap(small_network(), CLASSES, normalise="none")
    flags = {"scores": "mahalanobis", "sampler": "laplace", "samples": 2, "metrics": "nll"}
    photos = data.file.with_suffix("")
    record = evaluate(method, data.file, fit_on=photos / "val/images", **flags)
    assert record.complete
    assert (record.method["fitted_on"]["images"], record.method["fitted_on"]["labelled"]) == (
        4,
        False,
    )
    leaked = evaluate(method, data.file, fit_on=photos / "test/images", **flags)
    assert not leaked.complete
    assert "3 of these images were used for fitting" in leaked.notes[0]


def test_labels_fit_laplace_whatever_the_order_of_the_classes(data):
    network = nn.Conv2d(3, 3, 1)
    reordered = nn.Conv2d(3, 3, 1)
    reordered.load_state_dict({name: x.flip(0) for name, x in network.state_dict().items()})
    flags = {"sampler": "laplace", "samples": 2, "metrics": "nll"}
    plain = evaluate(wrap(network, CLASSES, normalise="none"), data.file, **flags)
    names = [name.title() for name in reversed(CLASSES)]
    other = evaluate(wrap(reordered, names, normalise="none"), data.file, **flags)
    assert other.method["prior_and_temperature"] == plain.method["prior_and_temperature"]


def test_a_size_may_be_the_photos_transposed(data):
    method = wrap(small_network(), CLASSES, normalise="none", size=(24, 16))
    assert evaluate(method, data.file, metrics="nll").pixels == 3 * 16 * 24


def test_a_folder_that_holds_labels_is_not_fitted_on(data, tmp_path):
    save(tmp_path / "mixed/images/0.png", data.images["train"][0])
    save(tmp_path / "mixed/labels/0.png", np.triu(np.ones((64, 64), np.uint8)))
    method = wrap(small_network(), CLASSES, normalise="none")
    with pytest.raises(UserError, match=r"0\.png looks like a map of labels"):
        evaluate(method, data.file, scores="knn", fit_on=tmp_path / "mixed")


def test_a_fit_on_the_in_distribution_test_images_is_a_leak(data, tmp_path):
    other = Legible(tmp_path, "segmentation", seed=1)
    method = wrap(small_network(), data.file, normalise="none")
    record = evaluate(
        method, other.file, scores="knn", fit_on=data.file.with_suffix("") / "test/images"
    )
    assert not record.complete
    assert "3 of the in-distribution images were used for fitting" in record.notes[0]


def test_naming_the_training_set_to_fit_on_changes_nothing(data):
    method = wrap(small_network(), CLASSES, normalise="none")
    flags = {"scores": "knn", "held_out": "car", "metrics": "ood_auroc_knn"}
    assert evaluate(method, data.file, fit_on=data.file, **flags).overall == (
        evaluate(method, data.file, **flags).overall
    )


def test_records_have_one_identity_only_if_they_predict_alike(data):
    network = small_network()

    def identity(rate, **flags):
        network[3].p = rate
        method = wrap(network, CLASSES, normalise="none")
        return evaluate(method, data.file, metrics="nll", **flags).run

    assert identity(0.1, samples=2) != identity(0.6, samples=2)
    assert identity(0.1, seed=0) == identity(0.1, seed=1)


@pytest.mark.parametrize(("channels", "activation"), [(1, nn.Sigmoid()), (2, nn.Softmax(1))])
def test_a_last_activation_is_refused(data, channels, activation):
    network = nn.Sequential(nn.Conv2d(3, channels, 1), activation)
    with pytest.raises(UserError, match="Remove the network's last activation"):
        evaluate(wrap(network, CLASSES[:2], normalise="none"), data.file)


def test_tiles_of_a_pointwise_network_are_its_whole_pass(tmp_path):
    image = np.random.default_rng(0).integers(256, size=(150, 200, 3), dtype=np.uint8)
    save(tmp_path / "images/a.png", image)
    save(tmp_path / "labels/a.png", image[..., 0] % 3)
    splits = "splits: {test: {images: images, targets: labels}}"
    (tmp_path / "big.yaml").write_text(f"task: segmentation\nclasses: {CLASSES}\n{splits}")
    method = wrap(nn.Conv2d(3, 3, 1), CLASSES, normalise="none")
    flags = {"scores": "max_logit", "metrics": "nll,ause_max_logit"}
    whole = evaluate(method, tmp_path / "big.yaml", **flags)
    tiled = evaluate(method, tmp_path / "big.yaml", tile=128, **flags)
    assert tiled.overall == pytest.approx(whole.overall, rel=1e-5)


def test_a_function_on_the_command_line_is_scored_and_predicts(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))
    (tmp_path / "my_wrapped.py").write_text(
        "import pixeldoubt, torch\n"
        "def method(rate=0.5):\n"
        "    network = torch.nn.Sequential(torch.nn.Dropout(rate), torch.nn.Conv2d(3, 3, 1))\n"
        f"    return pixeldoubt.wrap(network, {CLASSES}, normalise='none')\n"
    )
    flags = f"--dataset={data.file}", "--samples=2", "--recalibrated", "--examples=1", "--out=out"
    assert main(["eval", "my_wrapped:method(rate=0.1)", *flags]) == 0
    record = record_in(tmp_path / "out")
    assert record["method"]["source"] == "my_wrapped:method(rate=0.1)"
    assert record["method"]["recalibration"]["temperature"] != 1
    assert record["training"] is None

    photos = data.file.with_suffix("") / "train/images"
    flags = "--samples=2", "--scores=knn", f"--fit-on={photos}", "--out=maps"
    assert main(["predict", "my_wrapped:method", str(photos / "0.png"), *flags]) == 0
    with np.load("maps/0.npz") as maps:
        assert maps["score_knn"].shape == maps["epistemic"].shape == (16, 24)
        assert maps["epistemic"].mean() > 0


def test_a_limit_scores_evenly_spaced_images_and_is_not_complete(tmp_path):
    data = Legible(tmp_path, "segmentation", test=9)
    method = Of(lambda image: {"logits": logits_of(image)})
    record = evaluate(method, data.file, limit=3, out=tmp_path / "out", examples=0)
    with np.load(tmp_path / "out/per_image.npz") as stored:
        chosen = [int(name) for name in stored["ids"]]
    assert len(set(np.diff(chosen))) == 1
    assert chosen[-1] - chosen[0] >= 6
    predicted = logits_of(data.images["test"][chosen]).argmax(1)
    miou = jaccard_score(data.targets["test"][chosen].ravel(), predicted.ravel(), average="macro")
    assert (record.images, record.complete) == (3, False)
    assert record.overall["miou"] == pytest.approx(miou)
    assert evaluate(method, data.file, limit=9, metrics="miou").complete


def test_a_log_file_gets_lines_of_progress(data, monkeypatch, capsys):
    seconds = iter(range(0, 10**6, 31))
    monkeypatch.setattr(console, "monotonic", lambda: next(seconds))
    evaluate(Of(lambda image: {"logits": logits_of(image)}), data.file, metrics="miou")
    assert "Scoring test: 2 of 3\n" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"classes": CLASSES, "normalise": "image-net"}, "normalise must be"),
        ({"classes": CLASSES, "normalise": ([124, 116, 104], [58, 57, 57])}, "by 255"),
        ({"normalise": "none"}, "either the network's `classes`"),
        ({"classes": CLASSES, "normalise": "none", "size": 512}, r"\(height, width\)"),
        ({"classes": CLASSES, "normalise": "none", "layer": "9"}, "Unknown layer"),
        ({"classes": [*CLASSES, None], "normalise": "none"}, "3 channels, and wrap was given 4"),
        ({"classes": CLASSES, "normalise": "none", "output": lambda x: (x, x)}, "how to pick"),
    ],
)
def test_a_wrong_declaration_is_refused(data, arguments, message):
    with pytest.raises(UserError, match=message):
        evaluate(wrap(small_network(), **arguments), data.file)


@pytest.mark.parametrize(
    ("kind", "flags", "instead"),
    [
        ("class", {"scores": "knn"}, "pixeldoubt.wrap"),
        ("class", {"sampler": "tta"}, "pixeldoubt.wrap"),
        ("class", {"validation": "folder"}, "pixeldoubt score"),
        ("class", {"fit_on": "camvid"}, "--scores novelty"),
        ("bare network", {}, "pixeldoubt.wrap"),
        ("wrapped", {"samples": 5}, "--sampler tta"),
        ("wrapped", {"sampler": "swag"}, "--sampler laplace"),
        ("wrapped", {"seconds_per_image": 1}, "pixeldoubt score"),
    ],
)
def test_a_refusal_says_what_to_use_instead(data, kind, flags, instead):
    methods = {
        "class": Of(lambda image: {"logits": logits_of(image)}),
        "bare network": nn.Conv2d(3, 3, 1),
        "wrapped": wrap(nn.Conv2d(3, 3, 1), CLASSES, normalise="none"),
    }
    with pytest.raises(UserError, match=instead):
        evaluate(methods[kind], data.file, **flags)
