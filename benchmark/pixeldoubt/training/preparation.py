"""Readying a model for its first step."""

import torch
from torch import Tensor

from pixeldoubt.common.console import progress_bar, say
from pixeldoubt.common.seeding import seeded
from pixeldoubt.data.batching.loading import TrainingSet, as_tensor
from pixeldoubt.distributed import World
from pixeldoubt.errors import UserError, require
from pixeldoubt.inference import SinglePass
from pixeldoubt.runs import Model, Run

_TRIED = 8
_HEADS = "head.", "noise_head."
_OF_THE_LOSS_ALONE = "beta", "draws", "evidence_penalty"


def start_near_targets(model: Model, data: TrainingSet) -> None:
    """Make a new network give the median depth, or the classes' shares.

    Adam's small steps would take long to get there. A user's module may have been trained already,
    and can only be shifted, so it is left alone if it says so, or if the shift would do harm.
    """
    samples = (data.sample(index) for index in range(0, len(data), max(len(data) // 16, 1)))
    targets = torch.cat([torch.from_numpy(sample.target).flatten() for sample in samples])
    output, config = torch.zeros(model.likelihood.channels), model.recipe.model
    if (valid := model.likelihood.valid(targets)).any():
        output = model.likelihood.initial_output(targets[valid])
    if not config.module or (not config.pretrained and _gains_by(model, data, output)):
        model.network.start_from(output)


def _gains_by(model: Model, data: TrainingSet, shift: Tensor) -> bool:
    losses = torch.zeros(2)
    for index in range(0, len(data), max(len(data) // _TRIED, 1)):
        sample = data.sample(index)
        (output,) = SinglePass(model.network)(as_tensor(sample.image)[None].to(model.device))
        target = torch.from_numpy(sample.target)[None].to(model.device)
        for which, each in enumerate((output, output + shift.to(output).view(-1, 1, 1))):
            losses[which] += float(model.likelihood.summed_loss(each, target, mean_only=True)[0])
    return bool(losses[1] < losses[0])


def take_weights(model: Model, run: Run) -> None:
    """Start from another run's network."""
    source = run.folder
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


def _meaning_of_head(model: Model) -> object:
    likelihood = model.recipe.likelihood
    settings = {k: v for k, v in likelihood.settings().items() if k not in _OF_THE_LOSS_ALONE}
    return likelihood.name, settings, model.recipe.spec.classes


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
    with progress_bar() as progress:
        for index in progress.track(data.indices(positions), description="Caching features"):
            for image in data.forms(index) if world.is_first_on_node else ():
                model.network.fill_cache(as_tensor(image)[None].to(model.device))
            world.barrier()  # one long wait would pass for a hang
