"""What makes a meter a PyTorch module, and a `torchmetrics.Metric` wherever that is installed.

A meter registers no state with torchmetrics. Its sums are therefore never cast by `.half()`,
written to a `state_dict`, or shared within a compute group of a `MetricCollection`.
"""

import copy
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from typing_extensions import override

from pixeldoubt.common.precision import to_device
from pixeldoubt.errors import require, unknown_name_error

if TYPE_CHECKING or find_spec("torchmetrics"):
    from torchmetrics import Metric as TorchMetric
else:

    class TorchMetric(nn.Module):
        """The little of `torchmetrics.Metric` that a meter needs in order to work without it."""

        device = torch.device("cpu")
        _is_synced = False

        def reset(self):
            """Do nothing, since this class holds no state."""

        def clone(self):
            """Return an independent copy."""
            return copy.deepcopy(self)


class MeterModule(TorchMetric):
    """A metric that keeps its own state, and merges the ranks itself."""

    is_differentiable = False

    @override
    def persistent(self, mode: bool = False) -> None:
        """Refuse to be saved in a `state_dict`, which would hold none of the sums."""
        require(not mode, "A meter's sums cannot go into a state_dict. Pickle the meter instead.")

    @override
    def _wrap_compute(self, compute: Callable[..., Any]) -> Callable[..., Any]:
        """Leave out the cache of torchmetrics, which each rank consults on its own.

        A rank that got no new batch would return at once, and the others would wait for it forever.
        """
        return compute

    @override
    def __setstate__(self, state: dict[str, Any]) -> None:
        # What was pickled without torchmetrics lacks the attributes that torchmetrics sets.
        TorchMetric.__init__(self)
        self.__dict__.update(state)


class MeterValue(MeterModule):
    """One metric of a meter, such as `meter["miou"]`. It is what Lightning's `self.log` takes.

    `compute` returns a tensor without axes. The images belong to the meter, so `reset` resets the
    whole meter.

    Args:
        is_only_metric: Whether the meter has no other metric. Only then can this be updated.
    """

    def __init__(self, meter: MeterModule, name: str, is_only_metric: bool) -> None:
        super().__init__()
        # The meter is this module's parent, and must not be registered as its child too.
        self._meter: MeterModule
        self.__dict__["_meter"] = meter
        self._forward_cache: Any = None
        self.name = name
        self._is_only_metric = is_only_metric

    @override
    def update(self, batch: Any, target: Any, unseen: Any = None) -> None:
        """Add a batch to the meter."""
        self._check_updatable()
        self._meter.update(batch, target, unseen)

    @override
    @torch.jit.unused
    def forward(self, batch: Any, target: Any, unseen: Any = None) -> Tensor:
        """Add a batch to the meter, and return the metric of that batch alone."""
        self._check_updatable()
        return self._tensor_from(self._meter(batch, target, unseen))

    @override
    def compute(self) -> Tensor:
        """Return the metric of the meter's images so far."""
        return self._tensor_from(self._meter.compute())

    @override
    def reset(self) -> None:
        """Reset the meter."""
        super().reset()
        self._meter.reset()

    def keep_batch_value(self, values: Mapping[str, float]) -> None:
        """Keep this metric of the latest batch where Lightning reads it for `on_step` logging."""
        self._forward_cache = self._tensor_from(values) if self.name in values else None

    @override
    def extra_repr(self) -> str:
        """Return the metric's name."""
        return self.name

    def _tensor_from(self, values: Mapping[str, float]) -> Tensor:
        if self.name not in values:
            raise unknown_name_error("metric of these batches", self.name, values)
        return to_device(torch.tensor(values[self.name], dtype=torch.float64), self.device)

    def _check_updatable(self) -> None:
        require(
            self._is_only_metric,
            f"Update the meter itself, and not meter['{self.name}']. Its metrics share their "
            "images, so updating each would count a batch several times.",
        )
