"""A one-pass run as an ONNX model."""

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
from pixeldoubt.common.resampling import Size, interpolated, resample, size_of
from pixeldoubt.common.seeding import seeded
from pixeldoubt.errors import UserError, command_line, require
from pixeldoubt.inference.accumulators import COMBINE
from pixeldoubt.inference.prediction import NOVELTY, SCORE
from pixeldoubt.likelihoods import LogitNoise
from pixeldoubt.methods.fitted import FittedStates
from pixeldoubt.runs.features import scores_of
from pixeldoubt.runs.model import Model
from pixeldoubt.runs.run import Run

FORMAT = 1
MAPS = "prediction", "aleatoric", "epistemic", "total"
_MOST_PIXELS = 4096 * 4096
_TOLERANCE = 0.01
"""Of a map's mean absolute error, as a share of its mean; and of the share of other labels."""


class _Maps(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model, self.likelihood, novelty = model, model.likelihood, model.recipe.eval.novelty
        self._scores = scores_of(model, (), novelty and str(Plugin.named(novelty)))
        self.names = [*MAPS, *[SCORE + NOVELTY] * (not self._scores.needs_fit and bool(novelty))]

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        scores, size, extra = self._scores, size_of(image), []
        if len(self.names) == len(MAPS):
            output = self.model.network(image)
        else:
            features, output = self.model.network.features(image, scores.novelty_score.layer)
            novelty = scores.traceable_novelty(self.model.activations_of(features, output))
            extra = [interpolated(novelty.float(), size)[0]]
        found = COMBINE[self.likelihood.task]([self.likelihood.distribution(output, size)], None)
        return *(getattr(found, name)[None] for name in MAPS), *extra


def export_onnx(run: Run, path: Path | str, size: Size | None = None) -> None:
    """Write a model from `image`, RGB in [0, 1] of (1, 3, H, W), to its maps, (1, H, W).

    The file appears only if onnxruntime gives the run's own maps with it.

    Args:
        size: (H, W); by default the one that the run was trained at.
    """
    path, size = Path(path), size or run.recipe.data.size or run.recipe.spec.size
    require(
        not (run.uses_dropout or run.members),
        f"{run.folder} takes several passes. First: "
        + command_line("distill", run.folder, "--out", "RUN2"),
    )
    if not size:
        raise UserError(f"{run.folder} was trained on images of any size. Give --size H W.")
    require(
        min(size) > 0 and size[0] * size[1] <= _MOST_PIXELS,
        f"--size must be positive and at most {_MOST_PIXELS:,} pixels, not {size[0]}×{size[1]}.",
    )
    require(
        all(map(importlib.util.find_spec, ("onnxscript", "onnxruntime"))),
        "ONNX is an optional extra. Install it with: pip install 'pixeldoubt[onnx]'",
    )
    require(not path.is_dir(), f"{path} is a folder. --out names a file, such as model.onnx.")
    require(not path.exists(), f"{path} exists. Delete it, or choose another --out.")
    check_writable(path.parent)

    cpu = torch.device("cpu")
    model = Model(run.recipe, download=False)  # with no feature cache
    model.load_state_dict(run.model.state_dict())
    model.fitted = FittedStates(run.folder, run.id)
    maps = _Maps(model).eval()
    if run.recipe.eval.stores_novelty and len(maps.names) == len(MAPS):
        say(f"It will have no novelty map. For one, first: {command_line('fit', run.folder)}")
    with seeded(cpu, run.recipe.seed, "", "noise"):  # as `predict` draws it for no key
        if isinstance(maps.likelihood, LogitNoise):
            maps.likelihood.fixed_draws = maps.likelihood.draw(1, torch.zeros(()))
        traced, other = (resample(torch.rand(1, 3, 12, 16), size) for _ in range(2))

    program = _converted(maps, traced)
    facts = {"format": FORMAT, "run": run.id, "task": maps.likelihood.task}
    facts |= {"classes": json.dumps(run.recipe.spec.classes)}
    program.model.metadata_props.update({key: str(value) for key, value in facts.items()})
    with atomic_write(path) as temporary:
        program.save(temporary, external_data=False)
        _check(temporary, maps, other)


def _converted(maps: _Maps, image: Tensor) -> "torch.onnx.ONNXProgram":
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
def _check(path: Path, maps: _Maps, image: Tensor) -> None:
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    found = session.run(maps.names, {"image": image.numpy()})
    for name, theirs, ours in zip(maps.names, found, (x.numpy() for x in maps(image)), strict=True):
        if ours.dtype.kind == "i":
            error, allowed = np.mean(theirs != ours), _TOLERANCE
        else:
            error, allowed = np.abs(theirs - ours).mean(), _TOLERANCE * np.abs(ours).mean() + 1e-6
        require(
            error <= allowed,
            f"In onnxruntime this network's {name} is off by {error:.2g} on average, so nothing "
            "was written. Try the --size that it was trained at.",
        )
