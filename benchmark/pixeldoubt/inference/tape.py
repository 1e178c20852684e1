"""Recording the part of a network's pass that depends on its dropout masks.

Much of a pass is the same for every Monte Carlo dropout sample, such as the encoder and the skip
branches. To find that part, one pass runs under a `Recorder`, which sees each of torch's
operations and sorts the tensors into two kinds:

- A *varying* tensor is a dropout mask, or is computed from one. The operation that makes it
  becomes a `Step` on the `Tape`.
- Any other tensor is *shared*. If a step reads it, the tape keeps its value.

For example, `conv(dropout(stem(x))) + skip(x)` gives a tape of four steps:

    mask    = draw a mask
    dropped = mul(Shared(stem(x)), mask)
    mixed   = convolution(dropped, Shared(weight), Shared(bias), ...)
    output  = add(mixed, Shared(skip(x)))

A `Replay` then runs only those steps for each further sample. No knowledge of the architecture is
involved.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary
from typing_extensions import override

from pixeldoubt.common.seeding import torch_generators
from pixeldoubt.inference.masks import Mask

DRAWS_BESIDES_MASKS = "it draws random numbers besides the masks of its dropout layers"
"""The obstacle of a network that has another source of randomness than its dropout."""


@dataclass(eq=False, slots=True)
class Varying:
    """A placeholder for a tensor that differs between the samples. It equals only itself."""

    nbytes: int


@dataclass(eq=False, slots=True)
class Shared:
    """A tensor that is the same for every sample."""

    tensor: Tensor


@dataclass
class Step:
    """One thing that must be done again for each sample."""

    action: Callable[..., Any] | Mask | Shared
    """An operation of torch to call, a mask to draw, or a shared tensor to copy."""
    results: list[Varying]
    arguments: list[Any] = field(default_factory=list)
    """The operation's arguments, with a `Varying` or a `Shared` in place of each tensor."""
    keywords: dict[str, Any] = field(default_factory=dict)
    """The operation's keyword arguments, in the same form."""

    @property
    def inputs(self) -> list[Varying]:
        """The varying tensors that the step reads."""
        values = leaves([*self.arguments, *self.keywords.values()])
        return [value for value in values if isinstance(value, Varying)]


@dataclass
class Tape:
    """The steps that lead from the dropout masks to the network's output, in their order."""

    steps: list[Step]
    output: Varying


def leaves(nested: Any) -> Iterator[Any]:
    """Yield the values in nested lists and tuples, but for None."""
    if isinstance(nested, list | tuple):
        for item in nested:
            yield from leaves(item)
    elif nested is not None:
        yield nested


class _View(NamedTuple):
    """What tells apart the tensors that lie in one storage."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype


class Recorder(TorchDispatchMode):
    """A context that records the steps of one pass, whose masks must come from `draw`.

    Tensors are tracked by their storage, because an operation in place changes every view of it.
    A pass that cannot be replayed still runs to its end, and leaves the reason in `obstacle`.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.obstacle: str | None = None
        """Why the pass cannot be replayed, as a clause that follows "because"."""
        self._device = device
        self._is_drawing_mask = False
        self._steps: list[Step] = []
        self._varying = WeakIdKeyDictionary()
        """For each storage that depends on a mask, the `Varying` of each `_View` of it."""
        self._shared = WeakIdKeyDictionary()
        """For each other storage that a step has read, the list of the `Shared` that lie in it."""

    def draw(self, mask: Mask) -> Tensor:
        """Draw a dropout mask, and record that every sample draws its own."""
        self._is_drawing_mask = True
        values = mask.draw()
        self._is_drawing_mask = False
        self._steps.append(Step(mask, results=[self._mark_varying(values)]))
        return values

    def tape(self, output: Tensor) -> Tape | None:
        """Return the tape that ends in the pass's output, or None if there is an `obstacle`."""
        if self.obstacle is not None:
            return None
        placeholder = self._placeholders(output)
        if isinstance(placeholder, Varying):
            return Tape(self._steps, placeholder)
        if self.obstacle is None:
            self.obstacle = "no dropout reaches its output through torch"
        return None

    @override
    def __torch_dispatch__(
        self,
        operation: Any,
        types: Any,
        arguments: Sequence[Any] = (),
        keywords: Mapping[str, Any] | None = None,
    ) -> Any:
        if keywords is None:
            keywords = {}
        # The step is begun first, because the operation may overwrite its inputs.
        step = self._begin_step(operation, arguments, keywords)
        results = self._run(operation, arguments, keywords)
        if step is not None:
            self._finish_step(step, operation, arguments, results)
        return results

    def _begin_step(
        self, operation: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> Step | None:
        """Return the operation as a step without results, or None if it stays off the tape."""
        if self.obstacle is not None:
            return None
        values = leaves([*arguments, *keywords.values()])
        tensors = [value for value in values if isinstance(value, Tensor)]
        if not all(_is_dense_tensor(tensor) for tensor in tensors):
            self.obstacle = "it uses sparse or nested tensors"
            return None

        reads_varying = any(self._is_varying(tensor) for tensor in tensors)
        for tensor in _overwritten_tensors(operation, arguments, keywords):
            if not self._is_varying(tensor):
                self._before_overwriting_shared(tensor, becomes_varying=reads_varying)
        if not reads_varying:
            return None
        return Step(
            operation,
            results=[],
            arguments=self._placeholders(arguments),
            keywords={name: self._placeholders(value) for name, value in keywords.items()},
        )

    def _before_overwriting_shared(self, tensor: Tensor, becomes_varying: bool) -> None:
        """Save the values of a shared tensor that an operation is about to change in place."""
        # Earlier steps must be replayed with the values that they saw.
        for shared in self._shared.pop(tensor.untyped_storage(), ()):
            shared.tensor = shared.tensor.clone()
        # As in `skip += dropped`. Each sample then needs a copy of its own to write to.
        if becomes_varying:
            self._steps.append(Step(Shared(tensor.clone()), results=[self._mark_varying(tensor)]))

    def _run(self, operation: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        """Run the operation. If it draws random numbers that are not a mask, note the obstacle."""
        if self._is_drawing_mask or torch.Tag.nondeterministic_seeded not in operation.tags:
            return operation(*arguments, **keywords)
        # Attention and recurrent layers carry the tag whether or not they draw.
        state_before = self._random_state()
        results = operation(*arguments, **keywords)
        if keywords.get("generator") is not None or self._random_state() != state_before:
            self.obstacle = DRAWS_BESIDES_MASKS
        return results

    def _finish_step(
        self, step: Step, operation: Any, arguments: Sequence[Any], results: Any
    ) -> None:
        """Put the step on the tape, unless another sample's results could be of another form."""
        outputs = list(leaves(results))
        if _has_data_dependent_shape(operation, arguments):
            self.obstacle = "the shape of a tensor depends on the dropout"
        elif not all(_is_dense_tensor(output) for output in outputs):
            self.obstacle = "it reads a value that depends on the dropout into Python"
        else:
            step.results = [self._mark_varying(output) for output in outputs]
            self._steps.append(step)

    def _placeholders(self, value: Any) -> Any:
        """Return the value with a `Varying` or a `Shared` in place of each tensor in it."""
        if isinstance(value, list | tuple):
            return [self._placeholders(item) for item in value]
        if not isinstance(value, Tensor):
            return value

        storage = value.untyped_storage()
        if storage not in self._varying:
            shared = Shared(value)
            self._shared.setdefault(storage, []).append(shared)
            return shared
        varying = self._varying[storage].get(_view_of(value))
        if varying is None:
            # No step has made this view, so it is older than the varying values in its storage.
            self.obstacle = "it writes what depends on the dropout into a part of another tensor"
        return varying

    def _mark_varying(self, tensor: Tensor) -> Varying:
        """Return a new placeholder, which stands for this tensor from now on."""
        varying = Varying(tensor.nbytes)
        views = self._varying.setdefault(tensor.untyped_storage(), {})
        views[_view_of(tensor)] = varying
        return varying

    def _is_varying(self, tensor: Tensor) -> bool:
        return tensor.untyped_storage() in self._varying

    def _random_state(self) -> list[bytes]:
        generators = torch_generators(self._device)
        return [generator.get_state().numpy().tobytes() for generator in generators]


def _view_of(tensor: Tensor) -> _View:
    return _View(int(tensor.storage_offset()), tensor.shape, tensor.stride(), tensor.dtype)


def _is_dense_tensor(value: Any) -> bool:
    return isinstance(value, Tensor) and value.layout == torch.strided and not value.is_nested


def _has_data_dependent_shape(operation: Any, arguments: Sequence[Any]) -> bool:
    """Whether the shape of the result depends on the inputs' values, as with `nonzero`."""
    if torch.Tag.dynamic_output_shape not in operation.tags:
        return False
    if operation is torch.ops.aten.index.Tensor:
        # All indexing carries the tag, but only a boolean index decides the shape.
        return any(index.dtype == torch.bool for index in leaves(arguments[1]))
    return True


def _overwritten_tensors(
    operation: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> list[Tensor]:
    """Return the arguments that the operation changes in place, according to its schema."""
    schema = operation._schema
    if not schema.is_mutable:
        return []
    overwritten: list[Tensor] = []
    for position, parameter in enumerate(schema.arguments):
        if parameter.alias_info is None or not parameter.alias_info.is_write:
            continue
        is_positional = position < len(arguments)
        value = arguments[position] if is_positional else keywords.get(parameter.name)
        overwritten.extend(leaves(value))
    return overwritten
