"""Tiny random models of transformers, against its own post-processing; and the examples."""

import json
import shlex
import shutil

import numpy as np
import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from transformers.models.auto import modeling_auto

import outsiders
import tiny_models
from helpers import REPOSITORY, save
from outsiders import CLASSES, SIZE, Classifier, Legible
from pixeldoubt import evaluate, wrap
from pixeldoubt.cli import main
from pixeldoubt.errors import UserError
from pixeldoubt.evaluation import Evaluation
from pixeldoubt.methods.huggingface_architectures import SUPPORTED, choose_architecture
from pixeldoubt.reporting.origins.commands import commands_of
from submissions import record_in
from tiny_models import depth_anything, saved, segformer

IN_OUR_ORDER = np.array([2, 0, 1])
LARGE_SIZE = 40, 72
"""Large enough for every processor, and a multiple of no patch."""


@torch.no_grad()
def outputs_for(model, processor, image, **settings):
    return model(**processor(images=image, return_tensors="pt", **settings))


@pytest.fixture(autouse=True)
def seeded_weights():
    torch.manual_seed(0)


@pytest.fixture
def classes(tmp_path):
    return Legible(tmp_path, "segmentation")


@pytest.fixture
def depths(tmp_path):
    return Legible(tmp_path, "depth")


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """A data set of large photos for each task."""
    folder = tmp_path_factory.mktemp("large")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(outsiders, "SIZE", LARGE_SIZE)
        return {task: Legible(folder, task, val=1, test=1) for task in ("segmentation", "depth")}


def compare_with_the_library(name, model, processor, large):
    """Assert that a model's maps are the library's, and return those of the library."""
    task = SUPPORTED[type(model).__name__].task
    image = large[task].images["test"][0]
    method = Evaluation(name, None, large[task].file, samples=1, metres=task == "depth").method
    maps = method.predict(image)
    without_crop = {"do_center_crop": False} if processor.do_center_crop else {}
    outputs = outputs_for(model, processor, image, **without_crop)
    sizes = {"target_sizes": [LARGE_SIZE]}

    if task == "depth":
        if model.config.model_type == "zoedepth":
            sizes["source_sizes"] = [LARGE_SIZE]
        (result,) = processor.post_process_depth_estimation(outputs, **sizes)
        np.testing.assert_allclose(maps.prediction, result["predicted_depth"], rtol=1e-4, atol=1e-5)
        return result["predicted_depth"]

    (result,) = processor.post_process_semantic_segmentation(
        outputs, **sizes, return_segmentation_scores=True
    )
    scores = result.segmentation_scores[IN_OUR_ORDER.argsort()]
    expected = scores.softmax(0) if "logits" in outputs else scores / scores.sum(0)
    torch.testing.assert_close(maps.probabilities, expected, rtol=0, atol=1e-5)
    return expected


@pytest.mark.parametrize("make", tiny_models.MAKERS)
def test_its_maps_are_the_librarys_own(make, large, tmp_path):
    model, processor = make()
    name = saved(tmp_path / "tiny", model, processor)
    expected = compare_with_the_library(name, model, processor, large)
    assert expected.flatten(-2).std(-1).max() > 1e-3


def test_every_architecture_is_tested_and_listed_or_else_refused_by_name():
    assert {type(make()[0]).__name__ for make in tiny_models.MAKERS} == set(SUPPORTED)
    manual = (REPOSITORY / "docs/huggingface.md").read_text()
    kinds = [f"{kind}_SEGMENTATION" for kind in ("IMAGE", "SEMANTIC", "INSTANCE", "UNIVERSAL")]
    for kind in [*kinds, "DEPTH_ESTIMATION"]:
        task = "depth" if "DEPTH" in kind else "segmentation"
        for model_type, name in getattr(modeling_auto, f"MODEL_FOR_{kind}_MAPPING_NAMES").items():
            config = hf.PreTrainedConfig(backbone_config=None)
            config.model_type = model_type
            if name in SUPPORTED:
                assert choose_architecture(config, [task])[0] == name
                assert f"`{model_type}`" in manual
            else:
                with pytest.raises(UserError, match=f"type {model_type},.*pixeldoubt.wrap"):
                    choose_architecture(config, [task])


@pytest.mark.parametrize("config", [hf.OneFormerConfig, hf.EomtConfig])
def test_a_model_is_refused_from_its_config_alone(config, classes, tmp_path, refused):
    config().save_pretrained(tmp_path / "model")
    message = refused("eval", f"hf:{tmp_path}/model", "--dataset", classes.file, "--out", tmp_path)
    assert f"type {config.model_type}," in message


def test_models_that_an_older_version_saved_give_the_librarys_maps(real_data, large):
    folders = sorted(real_data("formats/transformers-4.46").iterdir())
    assert folders
    for folder in folders:
        (class_name,) = hf.AutoConfig.from_pretrained(folder).architectures
        model = getattr(hf, class_name).from_pretrained(folder)
        processor = hf.AutoImageProcessor.from_pretrained(folder)
        compare_with_the_library(f"hf:{folder}", model, processor, large)


def test_weights_may_be_missing_only_if_they_cannot_reach_the_output(large, tmp_path):
    model, processor = tiny_models.dpt()
    name = saved(tmp_path, model, processor)

    def remove(part):
        weights = load_file(tmp_path / "model.safetensors")
        kept = {key: value.clone() for key, value in weights.items() if part not in key}
        assert len(kept) < len(weights)
        save_file(kept, tmp_path / "model.safetensors", {"format": "pt"})

    remove("fusion_stage.layers.0.residual_layer1")
    compare_with_the_library(name, model, processor, large)
    remove("fusion_stage.layers.1.residual_layer1.convolution1.bias")
    with pytest.raises(UserError, match="lacks the weights"):
        compare_with_the_library(name, model, processor, large)


def test_inverse_depth_must_be_aligned_unless_it_is_said_to_be_metres(depths, tmp_path, refused):
    name = saved(tmp_path / "relative", *depth_anything())
    command = "eval", name, f"--dataset={depths.file}", f"--out={tmp_path}/out"
    assert "Add --align inverse, or --metres" in refused(*command)
    assert "Leave out --samples" in refused(*command, "--align=inverse", "--samples=4")
    assert "--sampler tta" in refused(*command, "--align=inverse", "--sampler=laplace")
    assert "smaller --size" in refused(*command, "--align=inverse", "--tile=128")
    assert evaluate(name, depths.file, align="inverse", metrics="rmse").protocol == "full+inverse"

    (printed,) = commands_of(evaluate(name, depths.file, metres=True, metrics="rmse"))
    assert "--metres" in shlex.split(printed)
    with pytest.raises(UserError, match="taken for metres already"):
        evaluate(outsiders.Ranger(), depths.file, metres=True)


def test_a_dpt_gives_metres_only_on_dinov2(depths, tmp_path):
    on_dinov2 = saved(tmp_path / "a", *tiny_models.dpt_on_dinov2())
    assert evaluate(on_dinov2, depths.file, metrics="rmse").protocol == "full"
    with pytest.raises(UserError, match="--align inverse"):
        evaluate(saved(tmp_path / "b", *tiny_models.dpt()), depths.file)


@pytest.mark.parametrize(("label", "class_of_logit"), [("LABEL_0", 1), ("Sea", 0)])
def test_one_channel_is_a_sigmoid(label, class_of_logit, tmp_path, monkeypatch):
    monkeypatch.setattr(outsiders, "CLASSES", ["sea", "land"])
    monkeypatch.setattr(outsiders, "labels_of", lambda image: image[..., 0] % 2)
    dataset = Legible(tmp_path, "segmentation")
    image = dataset.images["test"][0]
    model, processor = segformer(id2label={0: label})
    name = saved(tmp_path / "tiny", model, processor)
    logit = outputs_for(model, processor, image).logits
    expected = torch.nn.functional.interpolate(logit, SIZE, mode="bilinear")[0, 0].sigmoid()

    def probabilities(**options):
        method = Evaluation(name, None, dataset.file, samples=1, **options).method
        return method.predict(image).probabilities

    torch.testing.assert_close(probabilities()[class_of_logit], expected)
    file = tmp_path / "classes.yaml"
    file.write_text(f"{{sea: background, land: {label}}}")
    torch.testing.assert_close(probabilities(classes=file)[1], expected)
    file.write_text(f"{{sea: [], land: {label}}}")
    with pytest.raises(UserError, match="Every pixel would get the same class"):
        probabilities(classes=file)


def test_a_size_takes_the_place_of_the_processors(classes, tmp_path, refused):
    model, processor = segformer()
    name = saved(tmp_path / "tiny", model, processor)
    image = np.random.default_rng(0).integers(256, size=(*LARGE_SIZE, 3), dtype=np.uint8)
    evaluation = Evaluation(name, None, classes.file, samples=1, size="40x72")
    logits = outputs_for(model, processor, image, do_resize=False).logits
    expected = torch.nn.functional.interpolate(logits, LARGE_SIZE, mode="bilinear")[0].softmax(0)
    torch.testing.assert_close(
        evaluation.method.predict(image).probabilities, expected[IN_OUR_ORDER.argsort()]
    )

    record = evaluation.perform().record
    assert (record.method["source"], record.method["size"]) == ("hf:tiny", [40, 72])
    assert record.method["parameters"] == model.num_parameters()
    assert "at 40x72" in record.name
    assert "--size 40x72" in commands_of(record)[0]

    command = "--dataset", classes.file, "--out", tmp_path / "out"
    assert "such as 512x1024" in refused("eval", name, *command, "--size=512")
    assert "another --size" in refused("eval", name, *command, "--size=4x4")
    fixed = saved(tmp_path / "fixed", *tiny_models.beit())
    assert "size that it was trained at" in refused("eval", fixed, *command, "--size=16x64")


def test_a_size_is_for_networks_alone(classes):
    network = torch.nn.Conv2d(3, 3, 1)
    sizes = set()
    network.register_forward_pre_hook(lambda _, inputs: sizes.add(inputs[0].shape[2:]))
    wrapped = wrap(network, CLASSES, normalise="none", size=(4, 4))
    evaluate(wrapped, classes.file, size=(8, 12), metrics="nll")
    assert sizes == {(8, 12)}
    with pytest.raises(UserError, match=r"--size does not apply.*pixeldoubt.wrap"):
        evaluate(Classifier(), classes.file, size="8x12")


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (segformer, {"sampler": "laplace", "scores": "mahalanobis,max_logit"}),
        (segformer, {"size": "32x160", "tile": 128, "recalibrated": True}),
        (tiny_models.maskformer, {"sampler": "tta", "scores": "knn,energy"}),
        (tiny_models.zoedepth, {"sampler": "tta", "scores": "knn"}),
        (tiny_models.depth_pro, {"sampler": "tta", "scores": "knn"}),
    ],
)
def test_it_has_the_tools_of_a_wrapped_network(make, options, large, tmp_path):
    model, processor = make()
    dataset = large[SUPPORTED[type(model).__name__].task]
    name = saved(tmp_path / "tiny", model, processor)
    method = Evaluation(name, None, dataset.file, samples=2, **options).method
    maps = method.predict(dataset.images["test"][0])
    assert maps.epistemic.max() > 0
    assert ",".join(maps.scores) == options.get("scores", "")
    assert all(score.std() > 0 for score in maps.scores.values())


def test_it_predicts_its_own_classes_without_a_data_set(classes, tmp_path):
    name = saved(tmp_path / "tiny", *segformer())
    save(tmp_path / "photo.png", classes.images["test"][0])
    command = "predict", name, f"{tmp_path}/photo.png", "--samples=2", f"--out={tmp_path}/maps"
    assert main(command) == 0
    assert np.load(tmp_path / "maps/photo.npz")["epistemic"].shape == SIZE


def test_dropout_is_sampled_where_a_model_holds_it(classes, tmp_path):
    name = saved(tmp_path / "tiny", *segformer())
    first, again = (evaluate(name, classes.file) for _ in range(2))
    assert (first.samples, first.metrics) == (20, again.metrics)
    assert first.metrics["epistemic_mean"].value > 0


def test_a_file_maps_its_classes(classes, tmp_path, refused):
    model, processor = segformer(id2label=dict(enumerate(["sky", "road", "bus", "truck", "man"])))
    name, file = saved(tmp_path / "tiny", model, processor), tmp_path / "classes.yaml"
    command = "eval", name, "--dataset", classes.file, "--out", tmp_path / "out"
    assert "no class named car, person" in refused(*command)
    for text, message in {
        "car: [bus, truk]": "mean 'truck'",
        "{car: bus, person: 2}": "two classes",
    }.items():
        file.write_text(text)
        assert message in refused(*command, "--classes", file)

    file.write_text("car: [bus, truck]\nperson: 4")
    record = evaluate(name, classes.file, classes=file, samples=1)
    logits = torch.cat([outputs_for(model, processor, x).logits for x in classes.images["test"]])
    _, road, bus, truck, man = (
        torch.nn.functional.interpolate(logits.double(), SIZE, mode="bilinear").exp().unbind(1)
    )
    merged = torch.stack([road, bus + truck, man], 1) / (road + bus + truck + man)[:, None]
    of_label = merged.gather(1, torch.tensor(classes.targets["test"]).long()[:, None])
    assert record.metrics["nll"].value == pytest.approx(
        -of_label.clamp(min=1e-12).log().mean().item(), rel=1e-4
    )
    assert "1 of its classes: sky" in record.notes[0]


def test_no_code_or_pickle_of_a_model_is_run_and_no_weight_is_random(
    classes, depths, tmp_path, refused
):
    model, processor = segformer()
    command = "--dataset", classes.file, "--out", tmp_path / "out"
    name = saved(folder := tmp_path / "tiny", model, processor)
    assert "no depth model" in refused("eval", name, "--dataset", depths.file, *command[2:])
    assert "lacks the weights" in refused(
        "eval", saved(tmp_path / "trunk", model.segformer, processor), *command
    )

    pickled = shutil.copytree(folder, tmp_path / "pickled")
    (pickled / "model.safetensors").unlink()
    torch.save(model.state_dict(), pickled / "pytorch_model.bin")
    assert "safetensors" in refused("eval", f"hf:{pickled}", *command)

    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (folder / "config.json").write_text(
        json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}})
    )
    assert "custom code" in refused("eval", name, *command)
    assert not (tmp_path / "ran").exists()


def test_the_examples_run(classes, depths, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY)
    saved(tmp_path / "a", *segformer(id2label=dict(enumerate(CLASSES))))
    saved(tmp_path / "b", *depth_anything())
    commands = {
        "ause_max_logit": (
            f"examples.segformer:SegFormer(model='{tmp_path}/a')",
            f"--dataset={classes.file}",
        ),
        "ause_mirror": (
            f"examples.relative_depth:DepthAnything(model='{tmp_path}/b')",
            f"--dataset={depths.file}",
            "--align=inverse",
        ),
    }
    for metric, command in commands.items():
        assert main(["eval", *command, "--examples=0", f"--out={tmp_path / metric}"]) == 0
        found = record_in(tmp_path / metric)["metrics"]
        assert np.isfinite([found[metric]["value"], found["nll"]["value"]]).all()
