"""Running a recorded tape again, once for each further dropout sample.

`tape.py` explains what a tape holds. `folding.py` makes a tape cheaper before it is run.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pixeldoubt.common.precision import full_float32
from pixeldoubt.inference.folding import fold_batch_norms, fold_channel_dropout
from pixeldoubt.inference.masks import Mask
from pixeldoubt.inference.tape import Shared, Step, Tape, Varying, leaves

_Values = dict[Varying, Tensor]
"""The tensor that each placeholder stands for, in the samples that are being computed."""


class Replay:
    """A function from random generators to dropout samples, which runs only a tape's steps.

    Args:
        tape: It is changed in place, and must not be used afterwards.
        memory: The bytes that a batch of samples may take. One sample runs, however few they are.
    """

    def __init__(self, tape: Tape, memory: float) -> None:
        fold_batch_norms(tape)
        self.batch_size = max(int(memory // _peak_bytes(tape)), 1)
        """How many samples fit into the memory at once."""
        if self.batch_size == 1:
            fold_channel_dropout(tape)
        self._tape = tape
        self._last_uses = _last_uses(tape)

    @torch.no_grad()
    @full_float32()
    def __call__(self, generators: Sequence[torch.Generator]) -> Sequence[Tensor]:
        """Return the network's output for each generator.

        A sample's masks come from its own generator alone, so batching changes no random draw.
        """
        is_batched = len(generators) > 1
        values: _Values = {}
        for step, last_uses in zip(self._tape.steps, self._last_uses, strict=True):
            if is_batched:
                results = _run_for_batch(step, values, generators)
            else:
                results = _run_for_one(step, values, generators[0])
            values.update(zip(step.results, results, strict=True))
            for varying in last_uses:
                del values[varying]

        output = values[self._tape.output]
        return output.unbind() if is_batched else [output]


def _run_for_one(step: Step, values: _Values, generator: torch.Generator) -> list[Tensor]:
    """Return the results of a step for one sample."""
    if isinstance(step.action, Mask):
        return [step.action.draw(generator)]
    if isinstance(step.action, Shared):
        return [step.action.tensor.clone()]
    return _call_operation(step, values)


def _run_for_batch(
    step: Step, values: _Values, generators: Sequence[torch.Generator]
) -> list[Tensor]:
    """Return the results of a step. They and `values` have the samples along a new first axis."""
    if isinstance(step.action, Mask | Shared):
        return _stacked([_run_for_one(step, values, generator) for generator in generators])

    inputs = {varying: values[varying] for varying in step.inputs}
    if "attention" not in str(step.action):
        return torch.vmap(lambda one_sample: _call_operation(step, one_sample))(inputs)

    # vmap has no rule for attention. It would loop as this does, and print a warning.
    results_by_sample = []
    for index in range(len(generators)):
        one_sample = {varying: batch[index] for varying, batch in inputs.items()}
        results_by_sample.append(_call_operation(step, one_sample))
    return _stacked(results_by_sample)


def _stacked(results_by_sample: list[list[Tensor]]) -> list[Tensor]:
    """Return each of a step's results, with the samples along a new first axis."""
    return [torch.stack(samples) for samples in zip(*results_by_sample, strict=True)]


def _call_operation(step: Step, values: _Values) -> list[Tensor]:
    """Call a step's operation on one sample's tensors, and return the tensors that it gives."""
    assert callable(step.action)
    arguments = _with_tensors(step.arguments, values)
    keywords = {name: _with_tensors(value, values) for name, value in step.keywords.items()}
    return list(leaves(step.action(*arguments, **keywords)))


def _with_tensors(argument: Any, values: _Values) -> Any:
    """Return a recorded argument with a tensor in place of each placeholder."""
    if isinstance(argument, Varying):
        return values[argument]
    if isinstance(argument, Shared):
        return argument.tensor
    if isinstance(argument, list):
        return [_with_tensors(item, values) for item in argument]
    return argument


def _last_uses(tape: Tape) -> list[list[Varying]]:
    """Return, for each step, the tensors that can be freed after it."""
    last_step: dict[Varying, int] = {}
    for index, step in enumerate(tape.steps):
        for varying in (*step.inputs, *step.results):
            last_step[varying] = index
    del last_step[tape.output]

    last_uses: list[list[Varying]] = [[] for _ in tape.steps]
    for varying, index in last_step.items():
        last_uses[index].append(varying)
    return last_uses


def _peak_bytes(tape: Tape) -> int:
    """Return the most memory that one sample holds at a time, and at least 1.

    Views count as copies, and a kernel's own workspace does not count.
    """
    held = 0
    peak = 1
    for step, last_uses in zip(tape.steps, _last_uses(tape), strict=True):
        held += sum(varying.nbytes for varying in step.results)
        peak = max(peak, held)
        held -= sum(varying.nbytes for varying in last_uses)
    return peak
