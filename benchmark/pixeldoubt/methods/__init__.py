"""Methods: whatever turns an image into weight samples can be evaluated."""

from pixeldoubt.methods.interface import BaseMethod, MethodInfo, Request
from pixeldoubt.methods.network import NetworkMethod
from pixeldoubt.methods.prepared import PreparedMethod, ValidationFit
from pixeldoubt.options import Declared
from pixeldoubt.options.variant import Variant

__all__ = [
    "BaseMethod",
    "Declared",
    "MethodInfo",
    "NetworkMethod",
    "PreparedMethod",
    "Request",
    "ValidationFit",
    "Variant",
]
