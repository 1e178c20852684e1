"""Encoder-decoders, their heads, and dropout placement."""

from pixeldoubt.models.build import build_network
from pixeldoubt.models.config import ModelConfig
from pixeldoubt.models.network import Network

__all__ = ["ModelConfig", "Network", "build_network"]
