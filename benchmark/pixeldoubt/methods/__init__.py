"""The door: whatever turns an image into samples of arrays can be evaluated."""

from pixeldoubt.methods.base import BaseMethod, Facts, Variant
from pixeldoubt.methods.files import FileMethod
from pixeldoubt.methods.outside import Declared, ObjectMethod

__all__ = ["BaseMethod", "Declared", "Facts", "FileMethod", "ObjectMethod", "Variant"]
