"""Running a tape for further samples, with convolutions that absorb the steps beside them."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.fusion import fuse_conv_bn_weights

from pixeldoubt.common.precision import full_float32
from pixeldoubt.inference.masks import Mask
from pixeldoubt.inference.tape import Shared, Step, Tape, Varying, leaves

_Values = dict[Varying, Tensor]
_aten = torch.ops.aten
_BATCH_NORMS = _aten.native_batch_norm.default, _aten.cudnn_batch_norm.default
_WEIGHT, _BIAS, _TRANSPOSED, _GROUPS = 1, 2, 6, 8


class Replay:
    """It takes the tape over. `memory` is in bytes, and one sample runs whatever that is."""

    def __init__(self, tape: Tape, memory: float) -> None:
        fold_batch_norms(tape)
        self.batch = max(int(memory // _peak_bytes(tape)), 1)
        """How many samples fit."""
        if self.batch == 1:
            fold_masks(tape)
        self._tape, self._spent = tape, _spent(tape)

    @torch.no_grad()
    @full_float32()
    def __call__(self, generators: Sequence[torch.Generator]) -> Sequence[Tensor]:
        """The output for each generator, from which alone that sample's masks are drawn."""
        values: _Values = {}
        for step, spent in zip(self._tape.steps, self._spent, strict=True):
            if len(generators) == 1:
                results = _alone(step, values, generators[0])
            else:
                results = _together(step, values, generators)
            values.update(zip(step.results, results, strict=True))
            for varying in spent:
                del values[varying]
        output = values[self._tape.output]
        return [output] if len(generators) == 1 else output.unbind()


def _alone(step: Step, values: _Values, generator: torch.Generator) -> list[Tensor]:
    if isinstance(step.action, Mask):
        return [step.action.draw(generator)]
    if isinstance(step.action, Shared):
        return [step.action.tensor.clone()]
    return _operate(step, values)


def _together(step: Step, values: _Values, generators: Sequence[torch.Generator]) -> list[Tensor]:
    """Every tensor has the samples along a new first axis."""
    if isinstance(step.action, Mask | Shared):
        return [torch.stack([_alone(step, values, generator)[0] for generator in generators])]
    given = {read: values[read] for read in step.reads}
    if "attention" not in str(step.action):
        return torch.vmap(partial(_operate, step))(given)
    # vmap has no rule for it. It would do the same, and print a warning.
    each = [_operate(step, {k: x[i] for k, x in given.items()}) for i in range(len(generators))]
    return [torch.stack(results) for results in zip(*each, strict=True)]


def _operate(step: Step, values: _Values) -> list[Tensor]:
    assert callable(step.action)
    keywords = {name: _filled(given, values) for name, given in step.keywords.items()}
    results = step.action(*_filled(step.arguments, values), **keywords)
    return [x for x in leaves(results) if x is not None]


def _filled(given: Any, values: _Values) -> Any:
    if isinstance(given, Varying):
        return values[given]
    if isinstance(given, Shared):
        return given.tensor
    return [_filled(x, values) for x in given] if isinstance(given, list) else given


def _spent(tape: Tape) -> list[list[Varying]]:
    """For each step, the tensors that nothing needs after it."""
    last = {x: i for i, step in enumerate(tape.steps) for x in (*step.reads, *step.results)}
    del last[tape.output]
    spent: list[list[Varying]] = [[] for _ in tape.steps]
    for varying, index in last.items():
        spent[index].append(varying)
    return spent


def _peak_bytes(tape: Tape) -> int:
    """Of one sample. Views count as copies, and a kernel's own workspace does not count."""
    held, peak = 0, 1
    for step, spent in zip(tape.steps, _spent(tape), strict=True):
        held += sum(varying.bytes for varying in step.results)
        peak = max(peak, held)
        held -= sum(varying.bytes for varying in spent)
    return peak


def fold_batch_norms(tape: Tape) -> None:
    """A BatchNorm that alone reads a convolution becomes part of its weights."""
    readers, convolutions, kept = _readers(tape), dict[Varying, Step](), []
    for step in tape.steps:
        if step.action in _BATCH_NORMS and step.reads == step.arguments[:1]:
            source, scale, shift, mean, variance, training, _, epsilon = step.arguments
            before = convolutions.get(source)
            if before and readers[source] == 1 and not training:
                weight, bias = map(_tensor, before.arguments[_WEIGHT : _BIAS + 1])
                statistics = mean.tensor, variance.tensor, epsilon, _tensor(scale), _tensor(shift)
                assert weight is not None
                fused = fuse_conv_bn_weights(weight, bias, *statistics)
                before.arguments[_WEIGHT : _BIAS + 1] = (Shared(x.detach()) for x in fused)
                before.results = step.results[:1]
                continue
        if _is_convolution(step):
            convolutions[step.results[0]] = step
        kept.append(step)
    tape.steps = kept


def fold_masks(tape: Tape) -> None:
    """Dropout of a convolution's input channels moves to its weights, where those are smaller.

    Each sample then has weights of its own, so this is for samples that run one at a time.
    """
    readers = _readers(tape)
    masks = {x.results[0]: x.action for x in tape.steps if isinstance(x.action, Mask)}
    for drop, step in zip(tape.steps, tape.steps[1:], strict=False):
        if drop.action is not _aten.mul.Tensor or not _is_convolution(step):
            continue
        (values, mask), weight = drop.arguments, step.arguments[_WEIGHT].tensor
        (dropped,) = drop.results
        if (
            step.arguments[0] is dropped
            and readers[dropped] == 1
            and mask in masks
            and masks[mask].shape == (1, weight.shape[1], 1, 1)
            and step.arguments[_GROUPS] == 1
            and weight.nbytes < dropped.bytes
        ):
            drop.arguments[0], dropped.bytes = step.arguments[_WEIGHT], weight.nbytes
            step.arguments[: _WEIGHT + 1] = values, dropped


def _is_convolution(step: Step) -> bool:
    """Forwards, with weights that the samples share, and precise enough to be rounded again."""
    return (
        step.action is _aten.convolution.default
        and step.reads == step.arguments[:1]
        and not step.arguments[_TRANSPOSED]
        and step.arguments[_WEIGHT].tensor.itemsize >= 4
    )


def _readers(tape: Tape) -> Counter[Varying]:
    return Counter([tape.output, *(read for step in tape.steps for read in step.reads)])


def _tensor(shared: Shared | None) -> Tensor | None:
    return shared.tensor if shared else None
