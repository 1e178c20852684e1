"""Checks on a user's own module: that it repeats itself, and that its code has not changed."""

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

_VALUES, _TOLERANCE = 256, 1e-3  # far above what processors differ by


class Probe(TypedDict):
    size: Size
    values: list[float]
    """Some of the network's output on a fixed image of that size."""


def probe(network: Network, size: Size) -> Probe:
    output = _output(_on_the_cpu(network), size).flatten()
    chosen = torch.linspace(0, len(output) - 1, _VALUES, dtype=torch.float64).long()
    return {"size": size, "values": output[chosen].nan_to_num(0, 0, 0).tolist()}


def gives_the_same(network: Network, stored: Probe) -> bool:
    then, now = (torch.tensor(x["values"]) for x in (stored, probe(network, stored["size"])))
    return bool((now - then).norm() <= _TOLERANCE * then.norm())


def check_repeats(name: str, network: Network, size: Size, rebuilt: Network | None = None) -> None:
    """Refuse a module whose output the seed does not decide.

    Args:
        rebuilt: The same, built anew, to find a draw in its constructor that no weight keeps.
    """
    first = other = _on_the_cpu(network)
    if rebuilt:
        (other := _on_the_cpu(rebuilt)).load_state_dict(first.state_dict())
    expected, *again = (_output(x, size, dropout=True) for x in (first, first, other))
    require(
        all(torch.allclose(expected, x, rtol=0, atol=0, equal_nan=True) for x in again),
        f"{name} gives different outputs from the same weights, image and seed, so no score of it "
        "could be repeated. Keep no state between passes, and draw from torch's, NumPy's or "
        "Python's global generator, or from one that is an attribute of the module.",
    )


def _on_the_cpu(network: Network) -> Network:
    """Where the same sums are rounded alike each time."""
    return copy.deepcopy(network).cpu()


def _output(network: Network, size: Size, dropout: bool = False) -> Tensor:
    image = torch.arange(3 * size[0] * size[1]).mul(7919).remainder(251).view(1, 3, *size) / 250
    with (
        sampling_mode(network, dropout_layers(network) if dropout else ()),
        seeded(image.device, "probe", held=generators_of(network)),
    ):
        return network(image)
