"""Relative depth, against NumPy's own fits."""

import numpy as np
import pytest
from scipy import stats

from outsiders import Legible, Of, depth_of, noise_of
from pixeldoubt import evaluate
from pixeldoubt.data import open_split
from pixeldoubt.errors import UserError
from pixeldoubt.reporting.leaderboard import read_leaderboard


@pytest.fixture(scope="module")
def depths(tmp_path_factory):
    return Legible(tmp_path_factory.mktemp("depths"), "depth")


@pytest.mark.parametrize(
    ("align", "change"),
    [
        ("median", lambda depth: 0.3 * depth),
        ("scale", lambda depth: 0.3 * depth),
        ("scale_shift", lambda depth: 0.3 * depth - 7),
        ("inverse", lambda depth: 40 / depth + 3),
    ],
)
def test_a_depth_that_is_right_but_for_the_fit_has_no_error(depths, align, change):
    record = evaluate(Of(lambda x: {"mean": change(depth_of(x))}), depths.file, align=align)
    assert record.metrics["abs_rel"].value == pytest.approx(0, abs=1e-6)
    assert record.protocol == f"full+{align}"


def test_without_it_there_is_a_hint_and_another_table(depths, tmp_path):
    method = Of(lambda image: {"mean": 0.3 * depth_of(image)})
    plain = evaluate(method, depths.file, out=tmp_path / "records/a", examples=0)
    aligned = evaluate(method, depths.file, out=tmp_path / "records/b", examples=0, align="median")
    assert plain.metrics["abs_rel"].value == pytest.approx(0.7)
    assert ["add --align" in " ".join(x.notes) for x in (plain, aligned)] == [True, False]
    assert [len(board.methods) for board in read_leaderboard(tmp_path).boards] == [1, 1]


def fitted(align, mean, truth):
    """The function from a prediction to a depth, and its slope."""
    if align == "inverse":
        scale, shift = np.polyfit(mean, 1 / truth, 1)
        depth = lambda x: 1 / np.maximum(scale * x + shift, 1 / truth.max())  # noqa: E731
        return depth, lambda x: scale * depth(x) ** 2
    scale, shift = {
        "median": (np.median(truth) / np.median(mean), 0),
        "scale": (np.linalg.lstsq(mean[:, None], truth)[0][0], 0),
        "scale_shift": np.polyfit(mean, truth, 1),
    }[align]
    return lambda x: scale * x + shift, lambda _: scale


@pytest.mark.parametrize("align", ["median", "scale", "scale_shift", "inverse"])
def test_one_fit_for_an_image_moves_every_sample_and_its_variance(depths, align):
    def samples(image):
        seen = (1 / depth_of(image) if align == "inverse" else depth_of(image)) * (
            2 + image[0, 0, 0]
        )
        means = np.stack([seen * (1 + factor * noise_of(image)) for factor in (0.1, -0.3)])
        return {"mean": means, "variance": (0.2 * means) ** 2}

    densities, errors = [], []
    for image, truth in zip(depths.images["test"], depths.targets["test"], strict=True):
        means, variances = samples(image).values()
        depth, slope = fitted(align, means.mean(0).ravel(), truth.ravel())
        densities.append(
            stats.norm(depth(means), abs(slope(means)) * variances**0.5).pdf(truth).mean(0)
        )
        errors.append(abs(depth(means).mean(0) / truth - 1))
    found = evaluate(Of(samples), depths.file, align=align).overall
    assert (found["abs_rel"], found["nll"]) == pytest.approx(
        (np.mean(errors), -np.log(densities).mean()), rel=1e-4
    )


def test_a_scale_only_shifts_a_log_depth(depths):
    def predict(image, factor):
        mean = np.log(factor * depth_of(image))
        return {"mean": mean, "variance": np.full(mean.shape, 0.04), "family": "log_laplace"}

    right = evaluate(Of(lambda x: predict(x, 1)), depths.file).overall
    aligned = evaluate(Of(lambda x: predict(x, 9)), depths.file, align="median").overall
    for name in "nll", "aleatoric_mean", "width_95":
        assert aligned[name] == pytest.approx(right[name], rel=1e-5)


def test_only_the_scored_pixels_are_fitted(nyuv2):
    frames = [x for split in ("val", "test") for x in open_split("nyuv2", split, nyuv2).frames]
    truths = {frame.id: frame.read().target for frame in frames}

    def predict(image, key):
        mean = np.where(truths[key] < 10, 2 * truths[key], 1000)
        mean[:45] = 1000
        return {"mean": mean}

    record = evaluate(Of(predict), "nyuv2", root=nyuv2, align="scale", examples=0)
    assert (record.protocol, record.metrics["rmse"].value) == (
        "eigen+scale",
        pytest.approx(0, abs=1e-5),
    )


def test_a_depth_that_no_scale_can_fit_is_named(depths):
    with pytest.raises(UserError, match="image '0': Its depth is mostly 0 or less"):
        evaluate(Of(lambda x: {"mean": -depth_of(x)}), depths.file, align="median")
