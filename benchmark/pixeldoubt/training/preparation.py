"""Readying a new model for its first step."""

import torch

from pixeldoubt.data.loading import TrainingSet
from pixeldoubt.errors import UserError
from pixeldoubt.runs import Model
from pixeldoubt.seeding import seeded


def start_from_data(model: Model, data: TrainingSet) -> None:
    """Begin at a typical target, which Adam's small steps would take long to reach."""
    samples = (data.sample(index) for index in range(0, len(data), max(len(data) // 16, 1)))
    targets = torch.cat([torch.from_numpy(sample.target).flatten() for sample in samples])
    if (valid := model.likelihood.valid(targets)).any():
        model.network.start_from(model.likelihood.initial_output(targets[valid]))


def rehearse(model: Model, data: TrainingSet, images_per_rank: int) -> None:
    """Run the network once and undo it. Some can be built, but not run on this data."""
    images, _ = data[range(min(images_per_rank, 2))]
    buffers = [(buffer, buffer.clone()) for buffer in model.buffers()]
    try:
        with torch.no_grad(), seeded(model.device, "rehearsal"):
            model.network.train()(images.to(model.device))
    except (RuntimeError, ValueError, AssertionError) as error:
        config, (height, width) = model.recipe.model, images.shape[2:]
        raise UserError(
            f"'{config.decoder}' on '{config.encoder}' cannot train on {images_per_rank} image(s) "
            f"of {width}×{height} for each rank: {error}. "
            "Change train.batch_size, data.size or model.options."
        ) from error
    for buffer, before in buffers:
        buffer.copy_(before)
