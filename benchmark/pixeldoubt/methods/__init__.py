"""Methods: whatever turns an image into weight samples can be evaluated."""

from pixeldoubt.methods.interface import BaseMethod, MethodInfo, Request, Variant
from pixeldoubt.methods.network import NetworkMethod
from pixeldoubt.methods.outside import Declared
from pixeldoubt.methods.prepared import PreparedMethod, ValidationFit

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
