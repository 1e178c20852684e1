"""Exporting a one-pass run as an ONNX model."""

import importlib.util
import json
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from pixeldoubt.common.console import say
from pixeldoubt.common.files import atomic_write, check_writable
from pixeldoubt.common.plugins import Plugin
from pixeldoubt.common.resampling import Size, resample, resample_without_antialiasing, size_of
from pixeldoubt.common.seeding import seeded
from pixeldoubt.data import Photo
from pixeldoubt.errors import UserError, command_line, require
from pixeldoubt.inference.accumulators import COMBINE
from pixeldoubt.inference.prediction import SCORE_PREFIX
from pixeldoubt.likelihoods import LogitNoise
from pixeldoubt.methods.fitted import FittedStates
from pixeldoubt.methods.thresholds import FLAGGED, check_probe, check_settings
from pixeldoubt.metrics.flagging import plane_name
from pixeldoubt.options import NOVELTY, OBJECT_NOVELTY
from pixeldoubt.options.score_names import score_named
from pixeldoubt.options.thresholds import Threshold
from pixeldoubt.runs.features import scores_of
from pixeldoubt.runs.model import Model
from pixeldoubt.runs.run import Run

FORMAT = 1
MAPS = "prediction", "aleatoric", "epistemic", "total"
_MOST_PIXELS = 4096 * 4096
_TOLERANCE = 0.01
"""The share of labels that may differ, and of a map's mean that its mean error may reach."""


class _Maps(nn.Module):
    """A model from an image to its `MAPS`, and to its novelty map if that has been fitted.

    With a threshold, its last output is the boolean `flagged`. A threshold on `object_novelty`
    adds that map too.
    """

    def __init__(self, model: Model, threshold: Threshold | None) -> None:
        super().__init__()
        self.model = model
        novelty = model.recipe.eval.novelty
        scores = {}
        if novelty:
            scores[NOVELTY] = scores_of(model, (), str(Plugin.named(novelty)))
        if threshold is not None and threshold.map == OBJECT_NOVELTY:
            with_settings = score_named(threshold.method.built_in_scores, OBJECT_NOVELTY)
            scores[OBJECT_NOVELTY] = scores_of(model, [with_settings or OBJECT_NOVELTY])
        self._scores = {name: score for name, score in scores.items() if not score.needs_fit}
        self.has_novelty = NOVELTY in self._scores
        self.names = [*MAPS, *(SCORE_PREFIX + name for name in self._scores)]
        self._threshold = threshold
        if threshold is not None:
            require(
                plane_name(threshold.map) in self.names,
                f"The threshold is on {threshold.map}, and this ONNX model has only the maps "
                f"{', '.join(self.names[1:])}. Fit a threshold on one of those.",
            )
            self.names.append(FLAGGED)

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        size = size_of(image)
        network = self.model.network
        layers = {name: scores.score_behind(name).layer for name, scores in self._scores.items()}
        features = {}
        output = None
        for layer in set(layers.values()):  # Scores of one layer share a pass.
            features[layer], output = network.features(image, layer)
        if output is None:
            output = network(image)

        likelihood = self.model.likelihood
        prediction = COMBINE[likelihood.task]([likelihood.distribution(output, size)], None)
        maps = [getattr(prediction, name)[None] for name in MAPS]
        for name, scores in self._scores.items():
            activations = self.model.activations_of(features[layers[name]], output)
            novelty = scores.traceable_map(name, activations, image)
            maps.append(resample_without_antialiasing(novelty.float(), size)[0])
        if self._threshold is not None:
            thresholded = maps[self.names.index(plane_name(self._threshold.map))]
            maps.append(thresholded.float() > self._threshold.value)
        return tuple(maps)


def export_onnx(
    run: Run, path: Path | str, size: Size | None = None, threshold: Path | str | None = None
) -> None:
    """Write a model from `image`, RGB in [0, 1] of (1, 3, H, W), to its maps, each (1, H, W).

    The file appears only if onnxruntime gives the run's own maps with it.

    Args:
        size: (H, W); by default that of a threshold's photos, or else that of training.
        threshold: The file of a threshold, which adds the boolean output `flagged`.
    """
    path = Path(path)
    require(
        not (run.uses_dropout or run.members),
        f"{run.folder} takes several passes. First: "
        + command_line("distill", run.folder, "--out", "RUN2"),
    )
    flagging = None if threshold is None else Threshold.read(threshold)
    if flagging is not None:
        size = _size_for_threshold(run, flagging, size)
    size = _checked_size(run, size)
    require(
        all(importlib.util.find_spec(name) for name in ("onnxscript", "onnxruntime")),
        "ONNX is an optional extra. Install it with: pip install 'pixeldoubt[onnx]'",
    )
    require(not path.is_dir(), f"{path} is a folder. --out names a file, such as model.onnx.")
    require(not path.exists(), f"{path} exists. Delete it, or choose another --out.")
    check_writable(path.parent)

    model = Model(run.recipe, download=False)  # on the CPU, and with no feature cache
    model.load_state_dict(run.model.state_dict())
    model.fitted = FittedStates(run.folder, run.id)
    maps = _Maps(model, flagging).eval()
    if run.recipe.eval.stores_novelty and not maps.has_novelty:
        say(f"It will have no novelty map. For one, first: {command_line('fit', run.folder)}")
    # This is the seed of the noise that `predict` draws for an image without a key.
    with seeded(torch.device("cpu"), run.recipe.seed, "", "noise"):
        if isinstance(model.likelihood, LogitNoise):
            model.likelihood.fixed_draws = model.likelihood.draw(1, torch.zeros(()))
        traced_image = resample(torch.rand(1, 3, 12, 16), size)
        test_image = resample(torch.rand(1, 3, 12, 16), size)

    if flagging is not None:
        _check_same_map(run, flagging, maps)

    program = _convert(maps, traced_image)
    program.model.metadata_props.update(
        format=str(FORMAT),
        run=run.id,
        task=model.likelihood.task,
        classes=json.dumps(run.recipe.spec.classes),
    )
    if flagging is not None:
        program.model.metadata_props["threshold"] = json.dumps(flagging.summary)
    with atomic_write(path) as temporary:
        program.save(temporary, external_data=False)
        _check_in_onnxruntime(temporary, maps, test_image)


def _size_for_threshold(run: Run, threshold: Threshold, asked: Size | None) -> Size:
    """Return the size of the threshold's photos, if the model can give their maps.

    An ONNX model neither resizes its input nor takes a finer pass, as a run does on a large photo.
    """
    require(
        threshold.method.hash == run.id,
        f"The threshold is of another method: it was fitted for {threshold.method.name}. Fit one "
        f"for {run.folder} with `pixeldoubt threshold`.",
    )
    check_settings(threshold, {"samples": 1})
    sizes = threshold.fitted_on.sizes
    working_size = run.recipe.data.working_size(np.empty((*sizes[0], 0), np.uint8))
    height, width = working_size
    require(
        sizes == [working_size],
        "An ONNX model takes images of one size as they are, and the run has resized the "
        f"threshold's photos. Fit the threshold on photos of {width}×{height}, resized as the "
        "model's input will be.",
    )
    require(
        asked in (None, working_size),
        f"The threshold holds only for the size of its photos. Give --size {height} {width}.",
    )
    return working_size


@torch.no_grad()
def _check_same_map(run: Run, threshold: Threshold, maps: _Maps) -> None:
    """Refuse a threshold that was fitted on other values than the model's own map has."""

    def map_of(photo: Photo) -> Tensor:
        outputs = maps(run.input(photo).cpu()[None])
        return outputs[maps.names.index(plane_name(threshold.map))][0]

    check_probe(threshold, map_of, torch.device("cpu"))


def _checked_size(run: Run, asked: Size | None) -> Size:
    size = asked or run.recipe.data.size or run.recipe.spec.size
    if not size:
        raise UserError(f"{run.folder} was trained on images of any size. Give --size H W.")
    height, width = size
    require(
        min(height, width) > 0 and height * width <= _MOST_PIXELS,
        f"--size must be positive and at most {_MOST_PIXELS:,} pixels, not {height}×{width}.",
    )
    return size


def _convert(maps: _Maps, image: Tensor) -> "torch.onnx.ONNXProgram":
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                maps, (image,), input_names=["image"], output_names=maps.names, verbose=False
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UserError(f"torch cannot convert this network to ONNX: {cause}") from error
    assert program
    return program


@torch.no_grad()
def _check_in_onnxruntime(path: Path, maps: _Maps, image: Tensor) -> None:
    """Refuse a file whose maps of an image differ from those that torch gives."""
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    onnx_maps = session.run(maps.names, {"image": image.numpy()})
    for name, onnx_map, torch_map in zip(maps.names, onnx_maps, maps(image), strict=True):
        expected = torch_map.numpy()
        if expected.dtype.kind in "ib":
            error = np.mean(onnx_map != expected)
            allowed = _TOLERANCE
        else:
            error = np.abs(onnx_map - expected).mean()
            allowed = _TOLERANCE * np.abs(expected).mean() + 1e-6
        require(
            error <= allowed,
            f"In onnxruntime this network's {name} is off by {error:.2g} on average, so nothing "
            "was written. Try the --size that it was trained at.",
        )
