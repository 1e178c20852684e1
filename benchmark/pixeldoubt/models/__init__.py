"""Encoder-decoders, their heads, and dropout placement."""

from pixeldoubt.models.build import ModelConfig, build_network
from pixeldoubt.models.network import Network

__all__ = ["ModelConfig", "Network", "build_network"]
