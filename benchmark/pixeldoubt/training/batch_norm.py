"""What training does to BatchNorm: sharing its statistics, freezing them, and rolling them back."""

from torch import nn

from pixeldoubt.distributed import World


def synchronises_batch_norm(world: World) -> bool:
    """Return whether BatchNorm sees the images of all ranks. torch offers that for GPUs only."""
    return world.size > 1 and world.device.type == "cuda"


def synchronise_batch_norm(model: nn.Module) -> None:
    """Replace each BatchNorm layer by one that sees the images of all ranks."""
    # torch's own conversion would drop the activation that timm keeps inside some BatchNorms.
    from timm.layers import convert_sync_batchnorm

    convert_sync_batchnorm(model)


def freeze_batch_norm(model: nn.Module) -> None:
    """Make BatchNorm keep to its running statistics, until the next `model.train()`."""
    for module in model.modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            module.eval()


class SavedBuffers:
    """A copy of a model's buffers, to undo what a forward pass did to its running statistics."""

    def __init__(self, model: nn.Module) -> None:
        self._copies = [(buffer, buffer.clone()) for buffer in model.buffers()]

    def restore(self) -> None:
        """Put the saved values back into the model."""
        for buffer, saved in self._copies:
            buffer.copy_(saved)
