"""Readying a model for its first step."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pixeldoubt.console import progress_bar, say
from pixeldoubt.data.loading import TrainingSet, as_tensor
from pixeldoubt.distributed import World
from pixeldoubt.errors import UserError, require
from pixeldoubt.runs import Model, Run, RunFolder, load_run
from pixeldoubt.seeding import seeded

_HEADS = "head.", "noise_head."
_OF_THE_LOSS_ALONE = "beta", "draws", "evidence_penalty"


def typical_output(model: Model, data: TrainingSet) -> Tensor:
    """The (channels,) output that gives the median depth, or the classes' shares.

    A new network begins there, which Adam's small steps would take long to reach.
    """
    samples = (data.sample(index) for index in range(0, len(data), max(len(data) // 16, 1)))
    targets = torch.cat([torch.from_numpy(sample.target).flatten() for sample in samples])
    if (valid := model.likelihood.valid(targets)).any():
        return model.likelihood.initial_output(targets[valid])
    return torch.zeros(model.likelihood.channels)


def take_weights(model: Model, source: Path) -> dict[str, Any]:
    """Start from another run's network. Gives what the record must say of that run."""
    run = load_run(source, "cpu")
    theirs, ours = run.model.network.state_dict(), model.network.state_dict()
    if _meaning_of_head(run.model) != _meaning_of_head(model):
        require(
            not model.recipe.model.module,
            f"{source} has another likelihood or other classes, and the last layer of a "
            "model.module is unknown, so it cannot start afresh. Leave out train.start_from.",
        )
        say(f"The head of {source} is for another likelihood or other classes. It starts afresh.")
        theirs = {name: value for name, value in theirs.items() if not name.startswith(_HEADS)}
        theirs |= {name: value for name, value in ours.items() if name.startswith(_HEADS)}
    else:
        model.likelihood.load_state_dict(run.model.likelihood.state_dict())
    if {name: x.shape for name, x in theirs.items()} != {name: x.shape for name, x in ours.items()}:
        there, here = (vars(each.recipe.model) for each in (run.model, model))
        changes = [
            f"model.{key} is {there[key]} there and {here[key]} here"
            for key in ("encoder", "decoder", "module", "options")
            if there[key] != here[key]
        ]
        raise UserError(
            f"The weights of {source} do not fit this network: {'; '.join(changes)}. "
            "Set these as they are there, or change train.start_from."
        )
    model.network.load_state_dict(theirs)
    return origin_of(run)


def check_same_origin(source: str | None, stored: dict[str, Any] | None, out: Path) -> None:
    """The run that this one started from may be gone by now, but not replaced."""
    if source and stored and RunFolder(Path(source)).weights.exists():
        require(
            load_run(source, "cpu").id == stored["run"],
            f"{out} holds a run that started from other weights than those in {source}. "
            "Choose another --out, or delete this one.",
        )


def _meaning_of_head(model: Model) -> object:
    likelihood = model.recipe.likelihood
    settings = {k: v for k, v in likelihood.settings().items() if k not in _OF_THE_LOSS_ALONE}
    return likelihood.name, settings, model.recipe.spec.classes


def origin_of(run: Run) -> dict[str, Any]:
    facts = {key: run.training[key] for key in ("dataset", "images", "fingerprint", "kept_step")}
    return {
        "run": run.id,
        "recipe": run.recipe.name,
        **facts,
        "pretrained": run.pretrained,
        "started_from": run.training["started_from"],
    }


def rehearse(model: Model, data: TrainingSet, images_together: int) -> None:
    """Run the network once and undo it. Some can be built, but not run on this data."""
    images, _ = data[range(min(images_together, 2))]
    buffers = [(buffer, buffer.clone()) for buffer in model.buffers()]
    try:
        with torch.no_grad(), seeded(model.device, "rehearsal"):
            model.network.train()(images.to(model.device))
    except UserError:
        raise
    except (RuntimeError, ValueError, AssertionError) as error:
        config, (height, width) = model.recipe.model, images.shape[2:]
        raise UserError(
            f"{config.label} cannot train on {images_together} image(s) "
            f"of {width}×{height} in a pass: {error}. "
            "Change train.batch_size, train.micro_batch_size, data.size or model.options."
        ) from error
    for buffer, before in buffers:
        buffer.copy_(before)


def fill_cache(model: Model, data: TrainingSet, positions: range, world: World) -> None:
    """Have each node's first rank compute the features that its other ranks will only read."""
    sides = (1, -1) if model.recipe.augmentation.mirror else (1,)
    with progress_bar() as progress:
        for index in progress.track(data.indices(positions), description="Caching features"):
            for side in sides if world.is_first_on_node else ():
                image = as_tensor(data.sample(index).image[:, ::side])
                model.network.fill_cache(image[None].to(model.device))
            world.barrier()  # one long wait would pass for a hang
