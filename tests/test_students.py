"""Distillation, and the ONNX files of one-pass runs."""

import json
import math
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from scipy import stats

from helpers import LIGHT, read_log, small_recipe, snapshot, train_command
from pixeldoubt.cli import main
from pixeldoubt.data import open_split
from pixeldoubt.data.batching.alteration import Alteration
from pixeldoubt.data.batching.augmentation import Augmentation, AugmentationConfig
from pixeldoubt.distributed import World
from pixeldoubt.evaluation import Evaluation, Submission
from pixeldoubt.evaluation.records import write_record
from pixeldoubt.inference import combine_classes, combine_depths
from pixeldoubt.likelihoods.distilled import (
    DistilledGaussian,
    DistilledLaplace,
    DistilledSoftmax,
    TeacherMaps,
)
from pixeldoubt.reporting.leaderboard.entries import read_entries
from pixeldoubt.runs import export_onnx, load_run, make_ensemble, student_recipe
from pixeldoubt.runs.onnx_files import MAPS
from pixeldoubt.training import train
from pixeldoubt.training.teaching import Teacher

STUDENTS = [DistilledSoftmax(3), DistilledGaussian(), DistilledLaplace(log_depth=True)]
QUICK = {"distill.samples": 2, "train.steps": 3}


def distil(teacher, out, **settings):
    train(student_recipe(load_run(teacher), QUICK | settings), out)
    return load_run(out)


@pytest.fixture(scope="module")
def student(segmentation_run, tmp_path_factory):
    return distil(segmentation_run, tmp_path_factory.mktemp("student"))


def maps_of(likelihood, output, size=None):
    combine = combine_depths if likelihood.task == "depth" else combine_classes
    found = combine([likelihood.distribution(output, size)])
    return TeacherMaps(found.expectation[None], found.aleatoric[None], found.epistemic[None])


class TestLikelihoods:
    def test_epistemic_is_a_share_of_the_entropy(self):
        found = maps_of(DistilledSoftmax(2), torch.tensor([3, 1, 1 / 3]).log().view(1, 3, 1, 1))
        total = stats.entropy([0.75, 0.25])
        assert [x.item() for x in found[1:]] == pytest.approx([0.75 * total, 0.25 * total])

    @pytest.mark.parametrize(
        ("likelihood", "oracle"),
        [(DistilledGaussian(), stats.norm(2, 2)), (DistilledLaplace(), stats.laplace(2, 2**0.5))],
    )
    def test_depth_is_one_component_with_the_sum_of_the_variances(self, likelihood, oracle):
        output, target = (
            torch.tensor([2, math.log(3), 0]).view(1, 3, 1, 1),
            torch.full((1, 1, 1), 5.0),
        )
        assert [x.item() for x in maps_of(likelihood, output)] == pytest.approx([2, 3, 1])
        assert likelihood(output, target).item() == pytest.approx(-oracle.logpdf(5))

    @pytest.mark.parametrize("likelihood", STUDENTS, ids=lambda x: x.family)
    def test_the_loss_is_least_at_the_teachers_maps(self, likelihood):
        ideal = torch.randn(1, likelihood.channels, 3, 4, dtype=torch.float64)
        lessons = maps_of(likelihood, ideal, (6, 8)).packed()
        lessons[..., 0] = math.nan
        total, count = likelihood.summed_distillation_loss(ideal.requires_grad_(), lessons)
        assert (total.item(), count) == (pytest.approx(0, abs=1e-9), 42)
        assert torch.autograd.grad(total, ideal)[0].abs().max() < 1e-9
        for change in torch.eye(likelihood.channels):
            assert (
                likelihood.summed_distillation_loss(ideal + change.view(-1, 1, 1), lessons)[0]
                > 0.01
            )

    @pytest.mark.parametrize("likelihood", STUDENTS, ids=lambda x: x.family)
    def test_noisy_lessons_teach_their_mean(self, likelihood):
        output = torch.full((1, likelihood.channels, 1, 1), -1.0, dtype=torch.float64)
        lesson = maps_of(likelihood, output, (1, 3))
        error = lesson.epistemic * torch.tensor([-0.5, -0.25, 0.75])
        noisy = TeacherMaps(lesson.expectation, lesson.aleatoric - error, lesson.epistemic + error)
        total, _ = likelihood.summed_distillation_loss(output.requires_grad_(), noisy.packed())
        assert torch.autograd.grad(total, output)[0].abs().max() < 1e-6


def test_a_lesson_from_few_samples_is_on_average_the_teachers_map(depth_run):
    run = load_run(depth_run)
    teacher = Teacher(depth_run, student_recipe(run, QUICK), World(run.device))
    images, targets = torch.rand(1, 3, 32, 40).expand(200, -1, -1, -1), torch.ones(200, 32, 40)
    targets[0] = 0
    _, lessons = teacher.teach((images, targets), "key")
    assert lessons[0].isnan().all()
    usual = run.predictor(400)(images[0]).epistemic.mean() * 3 / 4  # the recipe's T is 4
    assert TeacherMaps.unpacked(lessons[1:]).epistemic.mean() == pytest.approx(usual, rel=0.25)


@pytest.mark.parametrize(("views", "fewest", "most"), [(2, 2, 2), (None, 12, 28)])
def test_half_of_the_images_are_altered_in_so_many_ways(views, fewest, most):
    sample = open_split("scenes", "train").frames[0].read()
    alter = Alteration("segmentation", 0.5, views)
    augment = Augmentation(AugmentationConfig(), "segmentation")
    found = [alter(augment, sample, 0, epoch, "a") for epoch in range(40)]
    images = [altered.image.tobytes() for altered in found if altered]
    assert 12 <= len(images) <= 28
    assert not {sample.image.tobytes(), sample.image[:, ::-1].tobytes()} & set(images)
    assert fewest <= len(set(images)) <= most


def test_a_student_starts_as_its_teacher_without_dropout(depth_run, tmp_path):
    found = distil(depth_run, tmp_path, **{"train.learning_rate": 1e-12})
    image = torch.rand(3, 48, 64)
    plain = load_run(depth_run).model.predictor(dropout=False)(image)
    torch.testing.assert_close(found.predictor()(image).prediction, plain.prediction)


def test_a_student_is_an_ordinary_run_that_names_its_teacher(student, segmentation_run):
    teacher, record = load_run(segmentation_run), Evaluation(student).perform().record
    assert (record["samples"], record["recipe"]) == (1, "scenes/tiny, distilled")
    assert record["metrics"]["epistemic_mean"]["value"] > 0
    assert record["training"]["started_from"]["teacher"]["run"] == teacher.id
    assert student.seen == teacher.seen


def test_it_is_exported_scored_and_ranked(student, camvid, tmp_path):
    ours = Evaluation(student, export=tmp_path / "export").perform()
    theirs = Submission(tmp_path / "export", "camvid", root=str(camvid)).perform().record
    for name in "nll", "epistemic_mean":
        assert theirs["metrics"][name] == pytest.approx(ours.record["metrics"][name], rel=1e-4)
    write_record(tmp_path / "records/student", ours)
    (entry,) = read_entries(tmp_path)
    assert (entry.traits["T"], entry.traits["teacher's passes"]) == (1, 4)


def test_it_resumes_exactly_and_only_under_its_own_teacher(
    student, segmentation_run, tmp_path, refused
):
    teacher = shutil.copytree(segmentation_run, tmp_path / "teacher")
    command = ["distill", str(teacher), f"--out={tmp_path / 'run'}"]
    command += [f"--{key}={value}" for key, value in QUICK.items()]
    assert main([*command, "--stop-at=1"]) == 0
    assert main(command) == 0
    assert load_run(tmp_path / "run").id == student.id
    assert read_log(tmp_path / "run") == read_log(student.folder)

    make_ensemble([segmentation_run], tmp_path / "other", name="x")
    command[1] = str(tmp_path / "other")
    assert "the student of another teacher" in refused(*command)


def test_an_ensemble_of_own_modules_teaches(nyuv2, tmp_path):
    own = {"module": "own_networks:Small", "decoder": "unet", "options": {}, "dropout": 0}
    settings = {f"model__{key}": value for key, value in own.items()}
    for seed in 0, 1:
        recipe = small_recipe("nyuv2", nyuv2, seed=seed, likelihood__name="l1", **settings)
        train(recipe, tmp_path / str(seed))
    make_ensemble([tmp_path / "0", tmp_path / "1"], tmp_path / "two")
    found = distil(tmp_path / "two", tmp_path / "student")
    assert found.recipe.likelihood.name == "distilled_laplace"
    assert found.training["started_from"]["teacher"]["samples"] == 2


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--model.dropout=0.1", "takes one pass"),
        ("--likelihood.name=softmax", "one of: distilled_softmax"),
        ("--model.options.decoder_pyramid_channels=8", "has the network of its teacher"),
        ("--data.held_out=[Car]", "data.held_out"),
        ("--distill.samples=1", "at least 2"),
    ],
)
def test_mistakes_are_named(flag, message, segmentation_run, tmp_path, refused):
    assert message in refused("distill", segmentation_run, "--out", tmp_path, flag)
    assert not snapshot(tmp_path)


def test_one_pass_and_many_are_not_mixed_up(student, segmentation_run, camvid, tmp_path, refused):
    assert "nothing to distil" in refused("distill", student.folder, "--out", tmp_path)
    assert "pixeldoubt distill" in refused("export", segmentation_run)
    alone = train_command("camvid", camvid, tmp_path, likelihood__name="distilled_softmax")
    assert "is for a student" in refused(*alone)


class TestOnnx:
    def assert_gives_the_runs_maps(self, path, run, size):
        photo = open_split("scenes", "val").frames[0].read().image[: size[0], : size[1]]
        image = torch.from_numpy(photo).permute(2, 0, 1) / 255
        session, ours = onnxruntime.InferenceSession(path), run.predictor()(image)
        expected_names = list(MAPS)
        if run.recipe.eval.novelty:
            expected_names.append("score_novelty")
        assert [output.name for output in session.get_outputs()] == expected_names
        for name, found in zip(
            MAPS, session.run(list(MAPS), {"image": image[None].numpy()}), strict=True
        ):
            assert np.isclose(found[0], getattr(ours, name), rtol=2e-3, atol=1e-5).mean() > 0.999
        return session.get_modelmeta().custom_metadata_map

    def test_a_student(self, student, tmp_path, refused):
        command = ["export", str(student.folder), "--out", str(tmp_path / "a.onnx")]
        assert main(command) == 0
        facts = self.assert_gives_the_runs_maps(tmp_path / "a.onnx", student, (48, 64))
        assert (facts["format"], facts["run"]) == ("1", student.id)
        assert json.loads(facts["classes"])[0] == "Sky"
        assert "exists" in refused(*command)
        assert list(tmp_path.iterdir()) == [tmp_path / "a.onnx"]

    def test_logit_noise_on_dinov2_at_another_size(self, camvid, tmp_path):
        train(small_recipe("camvid", camvid, model__dropout=0, train__steps=1, **LIGHT), tmp_path)
        export_onnx(run := load_run(tmp_path), tmp_path / "a.onnx", (45, 61))
        self.assert_gives_the_runs_maps(tmp_path / "a.onnx", run, (45, 61))
