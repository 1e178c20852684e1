"""The part of a network's pass that depends on its dropout masks.

One pass runs under a `Recorder`, which sees each of torch's operations. Those that read a mask, or
anything computed from one, go onto a tape. All else is shared: the tape keeps the values that it
needs, and they are not computed again. No knowledge of the architecture is involved.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from pixeldoubt.common.seeding import torch_generators
from pixeldoubt.inference.masks import Mask

DRAWS = "it draws random numbers besides the masks of its dropout layers"


@dataclass(eq=False, slots=True)
class Varying:
    """Stands for a tensor that differs between the samples."""

    bytes: int


@dataclass(eq=False, slots=True)
class Shared:
    tensor: Tensor


@dataclass
class Step:
    """An operation, the drawing of a mask, or a sample's own copy of something shared."""

    action: Callable[..., Any] | Mask | Shared
    results: list[Varying]
    arguments: list[Any] = field(default_factory=list)
    keywords: dict[str, Any] = field(default_factory=dict)

    @property
    def reads(self) -> list[Varying]:
        given = leaves([*self.arguments, *self.keywords.values()])
        return [x for x in given if isinstance(x, Varying)]


@dataclass
class Tape:
    steps: list[Step]
    output: Varying


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value


class Recorder(TorchDispatchMode):
    """Tensors are known by their memory, since that is what an operation in place changes."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device, self._is_drawing = device, False
        self.obstacle: str | None = None
        """Why the pass cannot be replayed."""
        self._steps: list[Step] = []
        self._varying = WeakIdKeyDictionary()  # by storage, and then by the view of it
        self._shared = WeakIdKeyDictionary()  # by storage

    def draw(self, mask: Mask) -> Tensor:
        self._is_drawing = True
        values = mask.draw()
        self._is_drawing = False
        self._steps.append(Step(mask, [self._note(values)]))
        return values

    def tape(self, output: Tensor) -> Tape | None:
        found = None if self.obstacle else self._known(output)
        if isinstance(found, Varying):
            return Tape(self._steps, found)
        self.obstacle = self.obstacle or "no dropout reaches its output through torch"
        return None

    def __torch_dispatch__(
        self,
        function: Any,
        types: Any,
        arguments: Sequence[Any] = (),
        keywords: Mapping[str, Any] | None = None,
    ) -> Any:
        keywords = keywords or {}
        step = None if self.obstacle else self._step(function, arguments, keywords)
        may_draw = torch.Tag.nondeterministic_seeded in function.tags and not self._is_drawing
        before = may_draw and self._random_state()
        results = function(*arguments, **keywords)
        # Attention and recurrent layers carry the tag whether or not they draw.
        if may_draw and (keywords.get("generator") or before != self._random_state()):
            self.obstacle = DRAWS
        if step:
            found = [x for x in leaves(results) if x is not None]
            if torch.Tag.dynamic_output_shape in function.tags and _picks(function, arguments):
                self.obstacle = "the shape of a tensor depends on the dropout"
            elif not all(map(_is_dense, found)):
                self.obstacle = "it reads a value that depends on the dropout into Python"
            else:
                step.results = list(map(self._note, found))
                self._steps.append(step)
        return results

    def _random_state(self) -> list[bytes]:
        return [each.get_state().numpy().tobytes() for each in torch_generators(self._device)]

    def _step(
        self, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> Step | None:
        """None if the operation is shared."""
        tensors = [x for x in leaves([*arguments, *keywords.values()]) if isinstance(x, Tensor)]
        if not all(map(_is_dense, tensors)):
            self.obstacle = "it uses sparse or nested tensors"
            return None
        varies = any(x.untyped_storage() in self._varying for x in tensors)
        for tensor in _written(function, arguments, keywords):
            if tensor.untyped_storage() in self._varying:
                continue
            for shared in self._shared.pop(tensor.untyped_storage(), ()):
                shared.tensor = shared.tensor.clone()  # as the earlier steps saw it
            if varies:
                self._steps.append(Step(Shared(tensor.clone()), [self._note(tensor)]))
        if not varies:
            return None
        known = {name: self._known(value) for name, value in keywords.items()}
        return Step(function, [], self._known(arguments), known)

    def _known(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._known(item) for item in value]
        if not isinstance(value, Tensor):
            return value
        if (views := self._varying.get(value.untyped_storage())) is None:
            self._shared.setdefault(value.untyped_storage(), []).append(shared := Shared(value))
            return shared
        if _view(value) not in views:
            self.obstacle = "it writes what depends on the dropout into a part of another tensor"
        return views.get(_view(value))

    def _note(self, tensor: Tensor) -> Varying:
        varying = Varying(tensor.nbytes)
        self._varying.setdefault(tensor.untyped_storage(), {})[_view(tensor)] = varying
        return varying


def _is_dense(value: Any) -> bool:
    return isinstance(value, Tensor) and value.layout == torch.strided and not value.is_nested


def _view(tensor: Tensor) -> object:
    return tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype


def _picks(function: Any, arguments: Sequence[Any]) -> bool:
    """Indexing has a shape of its own only with a boolean mask."""
    if function is not torch.ops.aten.index.Tensor:
        return True
    return any(index is not None and index.dtype == torch.bool for index in arguments[1])


def _written(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> list[Tensor]:
    schema = function._schema
    if not schema.is_mutable:
        return []
    given = dict(zip((x.name for x in schema.arguments), arguments, strict=False)) | dict(keywords)
    names = (x.name for x in schema.arguments if x.alias_info and x.alias_info.is_write)
    return [x for name in names for x in leaves(given.get(name)) if x is not None]
