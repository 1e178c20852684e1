"""Checks on a user's own module: that a seed decides its output, and that its code is the same."""

import copy
from typing import TypedDict

import torch
from torch import Tensor

from pixeldoubt.common.resampling import Size
from pixeldoubt.common.seeding import generators_of, seeded
from pixeldoubt.errors import require
from pixeldoubt.inference.masks import sampling_mode
from pixeldoubt.models import Network
from pixeldoubt.models.dropout import dropout_layers

_PROBED_VALUES = 256
_TOLERANCE = 1e-3
"""Relative, and far above what two processors differ by."""


class Probe(TypedDict):
    """Some values of a network's output on a fixed image, which are stored with its weights."""

    size: Size
    values: list[float]


def probe(network: Network, size: Size) -> Probe:
    """Return evenly spaced values of the network's output on a fixed image of this size."""
    output = _fixed_output(_copy_on_cpu(network), size).flatten()
    chosen = torch.linspace(0, len(output) - 1, _PROBED_VALUES, dtype=torch.float64).long()
    return {"size": size, "values": output[chosen].nan_to_num(0, 0, 0).tolist()}


def gives_the_same(network: Network, stored: Probe) -> bool:
    """Whether the network still gives the values of a stored probe."""
    then = torch.tensor(stored["values"])
    now = torch.tensor(probe(network, stored["size"])["values"])
    return bool((now - then).norm() <= _TOLERANCE * then.norm())


def check_repeats(name: str, network: Network, size: Size, rebuilt: Network | None = None) -> None:
    """Refuse a module whose output is not decided by its weights, its input and the seed.

    Args:
        rebuilt: The same module, built anew. It shows a draw in the constructor that no weight
            keeps.
    """
    original = _copy_on_cpu(network)
    twin = original
    if rebuilt is not None:
        twin = _copy_on_cpu(rebuilt)
        twin.load_state_dict(original.state_dict())
    expected = _fixed_output(original, size, dropout=True)
    for module in original, twin:
        output = _fixed_output(module, size, dropout=True)
        require(
            torch.allclose(expected, output, rtol=0, atol=0, equal_nan=True),
            f"{name} gives different outputs from the same weights, image and seed, so no score of "
            "it could be repeated. Keep no state between passes, and draw from torch's, NumPy's or "
            "Python's global generator, or from one that is an attribute of the module.",
        )


def _copy_on_cpu(network: Network) -> Network:
    """Return a copy on the CPU, which unlike a GPU rounds the same sums alike every time."""
    return copy.deepcopy(network).cpu()


def _fixed_output(network: Network, size: Size, dropout: bool = False) -> Tensor:
    """Return the seeded output for a noise-like image, which no random generator makes."""
    image = torch.arange(3 * size[0] * size[1]).mul(7919).remainder(251).view(1, 3, *size) / 250
    with (
        sampling_mode(network, dropout_layers(network) if dropout else ()),
        seeded(image.device, "probe", held=generators_of(network)),
    ):
        return network(image)
