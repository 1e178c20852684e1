"""Tiny random models of transformers, against its own post-processing; and the examples."""

import json
import shutil

import numpy as np
import pytest
import torch

from helpers import REPOSITORY
from outsiders import CLASSES, SIZE, Legible
from pixeldoubt import evaluate
from pixeldoubt.cli import main
from pixeldoubt.evaluation import Evaluation
from submissions import record_in
from tiny_models import depth_anything, mask2former, saved, segformer

IN_OUR_ORDER = np.array([2, 0, 1])


@torch.no_grad()
def outputs_for(model, processor, image):
    return model(**processor(images=image, return_tensors="pt"))


@pytest.fixture
def classes(tmp_path):
    return Legible(tmp_path, "segmentation")


@pytest.fixture
def depths(tmp_path):
    return Legible(tmp_path, "depth")


@pytest.mark.parametrize("make", [segformer, mask2former])
def test_its_maps_are_the_librarys_own(make, classes, tmp_path):
    (model, processor), image = make(), classes.images["test"][0]
    evaluation = Evaluation(
        saved(tmp_path / "tiny", model, processor), None, classes.file, samples=1
    )
    outputs, maps = outputs_for(model, processor, image), evaluation.method.predict(image)
    (found,) = processor.post_process_semantic_segmentation(
        outputs, [SIZE], return_segmentation_scores=True
    )
    weights = found.segmentation_scores[IN_OUR_ORDER.argsort()]
    expected = weights.softmax(0) if make is segformer else weights / weights.sum(0)
    assert expected.flatten(1).std(1).max() > 1e-3
    torch.testing.assert_close(maps.probabilities, expected, rtol=0, atol=1e-5)
    np.testing.assert_array_equal(maps.prediction, IN_OUR_ORDER[found.segmentation])
    record = evaluation.perform().record
    assert (record.name, record.method["source"]) == ("tiny", "hf:tiny")
    assert record.method["parameters"] == model.num_parameters()


def test_its_depth_is_the_librarys_own(depths, tmp_path, refused):
    model, processor = depth_anything(depth_estimation_type="metric", max_depth=10)
    result = Evaluation(saved(tmp_path / "metric", model, processor), dataset=depths.file).perform()
    outputs = outputs_for(model, processor, depths.images["test"][0])
    (expected,) = processor.post_process_depth_estimation(outputs, [SIZE])
    assert expected["predicted_depth"].std() > 0.01
    torch.testing.assert_close(
        result.examples[0].prediction.prediction, expected["predicted_depth"]
    )

    command = (
        "eval",
        saved(tmp_path / "relative", *depth_anything()),
        f"--dataset={depths.file}",
        f"--out={tmp_path}/out",
    )
    assert "Add --align inverse" in refused(*command)
    assert "Leave out --samples" in refused(*command, "--align=inverse", "--samples=4")
    assert main([*command, "--align=inverse", "--examples=0"]) == 0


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
