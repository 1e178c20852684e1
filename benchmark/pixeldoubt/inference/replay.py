"""Running a tape for further samples, as many at once as a budget of memory allows."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from pixeldoubt.common.precision import full_float32
from pixeldoubt.inference.folding import fold_batch_norms, fold_masks
from pixeldoubt.inference.masks import Mask
from pixeldoubt.inference.tape import Shared, Step, Tape, Varying, leaves

_Values = dict[Varying, Tensor]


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
