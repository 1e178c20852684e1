"""Readying a model for its first step: its first weights, a trial pass, and its feature cache."""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from pixeldoubt.common.console import progress_bar, say
from pixeldoubt.common.seeding import seeded
from pixeldoubt.data import Sample
from pixeldoubt.data.batching.loading import TrainingSet, as_tensor
from pixeldoubt.distributed import World
from pixeldoubt.errors import UserError, require
from pixeldoubt.inference import SinglePass
from pixeldoubt.likelihoods import LikelihoodConfig
from pixeldoubt.runs import Model, Run
from pixeldoubt.training.batch_norm import SavedBuffers

_IMAGES_FOR_INITIAL_OUTPUT = 16
_IMAGES_FOR_TRYING_A_SHIFT = 8
_MAX_TRIAL_IMAGES = 2
_HEAD_PREFIXES = ("head.", "noise_head.")
_LOSS_ONLY_SETTINGS = ("beta", "draws", "evidence_penalty")
"""The likelihood's settings that change its loss, but not what its channels mean."""
_ARCHITECTURE_KEYS = ("encoder", "decoder", "module", "options", "stride")


def start_near_targets(model: Model, training_set: TrainingSet) -> None:
    """Make a new network predict the median depth, or the frequencies of the classes.

    Adam's small steps would take long to get there. The output of a user's module can only be
    shifted, and the module may have been trained already. So it is left alone if the recipe says
    that it is pretrained, or if the shift would not lower its loss.
    """
    likelihood = model.likelihood
    samples = _spread_samples(training_set, _IMAGES_FOR_INITIAL_OUTPUT)
    targets = torch.cat([torch.from_numpy(sample.target).flatten() for sample in samples])
    valid = likelihood.valid(targets)
    if valid.any():
        output = likelihood.initial_output(targets[valid])
    else:
        output = torch.zeros(likelihood.channels)

    config = model.recipe.model
    if config.module and (config.pretrained or not _shift_helps(model, training_set, output)):
        return
    model.network.start_from(output)


def _spread_samples(training_set: TrainingSet, count: int) -> Iterator[Sample]:
    """Yield about `count` samples, evenly spaced over the training set."""
    stride = max(len(training_set) // count, 1)
    for index in range(0, len(training_set), stride):
        yield training_set.sample(index)


def _shift_helps(model: Model, training_set: TrainingSet, shift: Tensor) -> bool:
    """Return whether adding a (channels,) shift to the output lowers the loss on a few images."""
    likelihood = model.likelihood
    plain_total = torch.zeros(())
    shifted_total = torch.zeros(())
    for sample in _spread_samples(training_set, _IMAGES_FOR_TRYING_A_SHIFT):
        image = as_tensor(sample.image)[None].to(model.device)
        target = torch.from_numpy(sample.target)[None].to(model.device)
        (output,) = SinglePass(model.network)(image)
        shifted = output + shift.to(output).view(-1, 1, 1)
        plain_loss, _ = likelihood.summed_loss(output, target, mean_only=True)
        shifted_loss, _ = likelihood.summed_loss(shifted, target, mean_only=True)
        plain_total += float(plain_loss)
        shifted_total += float(shifted_loss)
    return bool(shifted_total < plain_total)


def start_from_run(model: Model, source: Run) -> None:
    """Give the model another run's weights. It keeps its own head if the outputs differ in kind."""
    weights = source.model.network.state_dict()
    own_weights = model.network.state_dict()
    if _have_same_outputs(model, source.model):
        model.likelihood.load_state_dict(source.model.likelihood.state_dict())
    else:
        require(
            not model.recipe.model.module,
            f"{source.folder} has another likelihood or other classes, and the last layer of a "
            "model.module is unknown, so it cannot start afresh. Leave out train.start_from.",
        )
        say(
            f"The head of {source.folder} is for another likelihood or other classes. "
            "It starts afresh."
        )
        body = {name: value for name, value in weights.items() if not _is_in_head(name)}
        own_head = {name: value for name, value in own_weights.items() if _is_in_head(name)}
        weights = body | own_head

    if _shapes(weights) != _shapes(own_weights):
        differences = "; ".join(_architecture_differences(source.model, model))
        raise UserError(
            f"The weights of {source.folder} do not fit this network: {differences}. "
            "Set these as they are there, or change train.start_from."
        )
    model.network.load_state_dict(weights)


def _have_same_outputs(first: Model, second: Model) -> bool:
    """Return whether the channels of two models' heads mean the same."""
    return (
        first.recipe.spec.classes == second.recipe.spec.classes
        and first.recipe.likelihood.name == second.recipe.likelihood.name
        and _output_settings(first.recipe.likelihood) == _output_settings(second.recipe.likelihood)
    )


def _output_settings(config: LikelihoodConfig) -> dict[str, object]:
    settings = config.settings()
    return {key: value for key, value in settings.items() if key not in _LOSS_ONLY_SETTINGS}


def _is_in_head(weight_name: str) -> bool:
    return weight_name.startswith(_HEAD_PREFIXES)


def _shapes(weights: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in weights.items()}


def _architecture_differences(source: Model, model: Model) -> Iterator[str]:
    for key in _ARCHITECTURE_KEYS:
        source_value = getattr(source.recipe.model, key)
        own_value = getattr(model.recipe.model, key)
        if source_value != own_value:
            yield f"model.{key} is {source_value} there and {own_value} here"


def check_trainable(model: Model, training_set: TrainingSet, images_per_pass: int) -> None:
    """Refuse a network that can be built, but cannot take a training pass on this data.

    The network is run once, and then left as it was.
    """
    images, _ = training_set[range(min(images_per_pass, _MAX_TRIAL_IMAGES))]
    buffers = SavedBuffers(model)
    model.network.train()
    try:
        with torch.no_grad(), seeded(model.device, "rehearsal"):
            model.network(images.to(model.device))
    except UserError:
        raise
    except (RuntimeError, ValueError, AssertionError) as error:
        height, width = images.shape[2:]
        raise UserError(
            f"{model.recipe.model.label} cannot train on {images_per_pass} image(s) "
            f"of {width}×{height} in a pass: {error}. "
            "Change train.batch_size, train.micro_batch_size, data.size or model.options."
        ) from error
    buffers.restore()


def fill_cache(model: Model, training_set: TrainingSet, positions: range, world: World) -> None:
    """Have each node's first rank compute the features that its other ranks will only read.

    Every rank must call this.

    Args:
        positions: The stretch of training to cache, counted in images.
    """
    indices = training_set.indices(positions)
    with progress_bar() as progress:
        for index in progress.track(indices, description="Caching features"):
            if world.is_first_on_node:
                for image in training_set.all_views(index):
                    model.network.fill_cache(as_tensor(image)[None].to(model.device))
            world.barrier()  # after each image, since one long wait would be taken for a hang
