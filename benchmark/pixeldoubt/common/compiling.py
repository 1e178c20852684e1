"""Keeping a function out of the graphs of `torch.compile`."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

import torch

P = ParamSpec("P")
T = TypeVar("T")


def never_compiled(function: Callable[P, T]) -> Callable[P, T]:
    """Return the function as `torch.compiler.disable` does, but without importing the compiler.

    That import takes as long as the import of torch itself. Here it waits for the first call.
    """
    return torch._disable_dynamo(function)  # type: ignore[attr-defined]
