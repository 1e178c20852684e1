"""A run stores the weights of a user's own module, and not its code. This notices an edit."""

import copy
from typing import TypedDict

import torch

from pixeldoubt.inference import SinglePass
from pixeldoubt.models import Network
from pixeldoubt.resampling import Size
from pixeldoubt.seeding import seeded

_VALUES, _TOLERANCE = 256, 1e-3  # far above what processors differ by


class Probe(TypedDict):
    size: Size
    values: list[float]
    """Some of the network's output on a fixed image of that size."""


def probe(network: Network, size: Size) -> Probe:
    cpu = torch.device("cpu")
    image = torch.arange(3 * size[0] * size[1]).mul(7919).remainder(251).view(1, 3, *size) / 250
    with seeded(cpu, "probe"):
        output = next(SinglePass(copy.deepcopy(network).to(cpu))(image)).flatten()
    chosen = torch.linspace(0, len(output) - 1, _VALUES, dtype=torch.float64).long()
    return {"size": size, "values": output[chosen].nan_to_num(0, 0, 0).tolist()}


def gives_the_same(network: Network, stored: Probe) -> bool:
    then, now = (torch.tensor(x["values"]) for x in (stored, probe(network, stored["size"])))
    return bool((now - then).norm() <= _TOLERANCE * then.norm())
