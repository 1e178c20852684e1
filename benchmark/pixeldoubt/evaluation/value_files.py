"""Files of nested values and arrays, which are read without unpickling and show any damage.

A file is a CRC-32 of its other bytes, a line of JSON that describes the value, and then the bytes
of the arrays. An image's statistics are hundreds of small arrays, for which a .npz is slow.
"""

import io
import json
import math
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pixeldoubt.evaluation.examples import Example
from pixeldoubt.inference import Prediction
from pixeldoubt.likelihoods import ClassDistribution, DepthDistribution
from pixeldoubt.metrics.sketches import Sketch

_DATACLASSES = Sketch, Example, Prediction, ClassDistribution, DepthDistribution
"""A file can make only these and their subclasses, which hold data and do nothing else."""
_CHECKSUM_BYTES = 4


def bytes_of(value: Any) -> bytes:
    """Return the content of a file that holds a value.

    The value may nest lists, tuples, mappings with text keys, and the `_DATACLASSES`. Its leaves
    are numbers, texts, None, arrays and tensors. Anything else raises a `TypeError`.
    """
    arrays = io.BytesIO()
    description = json.dumps(_describe(value, arrays))
    header = description.encode() + b"\n"
    return b"".join([_checksum(header, arrays.getbuffer()), header, arrays.getbuffer()])


def read_value(path: Path) -> Any:
    """Return the value in a file, or None if the file is missing, cut off or damaged.

    A mapping comes back as a dict, a named tuple as a plain one, and a tensor on the CPU.
    """
    try:
        with path.open("rb") as file:
            checksum = file.read(_CHECKSUM_BYTES)
            content = file.read()
        if checksum != _checksum(content):
            return None
        stream = io.BytesIO(content)
        return _rebuild(json.loads(stream.readline()), stream)
    except (OSError, ValueError, TypeError, KeyError):
        return None


def _checksum(*parts: bytes | memoryview) -> bytes:
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return checksum.to_bytes(_CHECKSUM_BYTES)


def _describe(value: Any, arrays: io.BytesIO) -> tuple[str, Any]:
    """Return a value's kind and its content for JSON. Its arrays are appended to `arrays`."""
    if isinstance(value, np.ndarray):
        return "array", _write_array(value, arrays)
    if isinstance(value, np.generic):
        return "scalar", _write_array(np.asarray(value), arrays)
    if isinstance(value, Tensor):
        return "tensor", _write_array(value.numpy(force=True), arrays)
    if value is None or isinstance(value, int | float | str):
        return "plain", value
    if isinstance(value, list | tuple):
        kind = "list" if isinstance(value, list) else "tuple"
        return kind, [_describe(item, arrays) for item in value]
    if isinstance(value, Mapping):
        return "mapping", {name: _describe(item, arrays) for name, item in value.items()}
    if isinstance(value, _DATACLASSES) and is_dataclass(value):
        names = [field.name for field in fields(value) if field.init]
        arguments = {name: getattr(value, name) for name in names}
        return _name_of(type(value)), _describe(arguments, arrays)
    raise TypeError(f"a {type(value).__name__} cannot be stored")


def _rebuild(description: list[Any], arrays: io.BytesIO) -> Any:
    kind, content = description
    match kind:
        case "array":
            return _read_array(content, arrays)
        case "scalar":
            return _read_array(content, arrays)[()]
        case "tensor":
            return torch.from_numpy(_read_array(content, arrays))
        case "plain":
            return content
        case "list":
            return [_rebuild(item, arrays) for item in content]
        case "tuple":
            return tuple(_rebuild(item, arrays) for item in content)
        case "mapping":
            return {name: _rebuild(item, arrays) for name, item in content.items()}
    classes = {_name_of(cls): cls for base in _DATACLASSES for cls in _with_subclasses(base)}
    return classes[kind](**_rebuild(content, arrays))


def _write_array(array: NDArray[Any], arrays: io.BytesIO) -> list[Any]:
    """Append an array's bytes, and return its type, its shape and its order in memory.

    The order is kept because it decides how a sum over the array is rounded.
    """
    arrays.write(array.tobytes(order="A"))
    return [array.dtype.str, array.shape, "F" if array.flags.f_contiguous else "C"]


def _read_array(header: list[Any], arrays: io.BytesIO) -> NDArray[Any]:
    type_name, shape, order = header
    dtype = np.dtype(type_name)
    content = bytearray(arrays.read(math.prod(shape) * dtype.itemsize))
    return np.frombuffer(content, dtype).reshape(shape, order=order)


def _name_of(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def _with_subclasses(base: type[Any]) -> Iterator[type[Any]]:
    yield base
    for subclass in base.__subclasses__():
        yield from _with_subclasses(subclass)
