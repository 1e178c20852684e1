"""The `model` section of a recipe."""

from dataclasses import dataclass, field
from typing import Any, Literal

from pixeldoubt.errors import require

_ENCODER_PREFIXES = {"light": "facebook/", "fc-densenet": "fc-densenet"}
"""The decoders that go with certain encoders only, and how the names of those encoders begin."""


@dataclass
class ModelConfig:
    """The network, and the dropout that samples its weights."""

    encoder: str = "resnet18"
    """An encoder of segmentation-models-pytorch, facebook/dinov2-small, facebook/dinov2-base,
    fc-densenet56, fc-densenet67 or fc-densenet103."""
    decoder: str = "unet"
    """A decoder of segmentation-models-pytorch, such as unet, fpn or deeplabv3plus. Use light with
    DINOv2, and fc-densenet with an FC-DenseNet."""
    options: dict[str, Any] = field(default_factory=dict)
    """Further arguments for the decoder, or for model.module. --model.options.NAME sets one, and
    keeps the rest."""
    pretrained: bool = False
    """Start from the encoder's published weights, which are downloaded once."""
    freeze_encoder: bool = False
    """Train only the decoder and the head. DINOv2 is always frozen, except for its last
    model.options.trained_blocks blocks."""
    cache_features: bool = False
    """Keep DINOv2's frozen features on disk, under $PIXELDOUBT_CACHE or ~/.cache/pixeldoubt."""
    stride: int = 1
    """Apply the likelihood on a grid that is this many times coarser than the input."""
    dropout: float = 0.05
    """The dropout rate, in training and in evaluation. With 0, dropout gives no epistemic
    uncertainty."""
    dropout_placement: Literal["head", "decoder", "everywhere", "own"] = "decoder"
    """Add dropout to the head, to the decoder and the head, or everywhere. With own, use only the
    dropout layers that the architecture already has."""
    checkpointing: bool = False
    """Save memory by recomputing an FC-DenseNet's activations in the backward pass."""
    module: str | None = None
    """Your own nn.Module as package.module:Class, in place of the encoder and the decoder."""

    def __post_init__(self) -> None:
        require(0 <= self.dropout < 1, f"model.dropout must be in [0, 1), not {self.dropout}.")
        require(self.stride >= 1, f"model.stride must be at least 1, not {self.stride}.")
        if self.cache_features:
            require(
                self.kind == "light" and self.dropout_placement in ("head", "decoder"),
                "Only the features of a DINOv2 without dropout can be cached. "
                "Add --model.cache_features false.",
            )
        if self.checkpointing:
            require(
                self.kind == "fc-densenet",
                "Only an FC-DenseNet has activation checkpointing. "
                "Add --model.checkpointing false.",
            )
        if self.freeze_encoder:
            require(
                not self.options.get("trained_blocks"),
                "model.freeze_encoder contradicts model.options.trained_blocks. Leave one out.",
            )
        if self.module:
            self._check_own_module()
        else:
            self._check_encoder_and_decoder()

    @property
    def kind(self) -> str:
        """The family of the network: `module`, `light`, `fc-densenet` or `smp`."""
        if self.module:
            return "module"
        return self.decoder if self.decoder in _ENCODER_PREFIXES else "smp"

    @property
    def label(self) -> str:
        """The network's name in a message."""
        return f"'{self.module}'" if self.module else f"'{self.decoder}' on '{self.encoder}'"

    def notes(self) -> list[str]:
        """Return what the user and the record must be told about this choice of network."""
        is_frozen_dinov2 = self.kind == "light" and not self.options.get("trained_blocks")
        if (self.freeze_encoder or is_frozen_dinov2) and not self.pretrained:
            return ["The encoder is frozen at random weights, because model.pretrained is false."]
        return []

    def _check_encoder_and_decoder(self) -> None:
        for decoder, prefix in _ENCODER_PREFIXES.items():
            require(
                (self.decoder == decoder) == self.encoder.startswith(prefix),
                f"The decoder '{decoder}' and the encoders '{prefix}…' only work together, not "
                f"{self.label}. Change model.decoder or model.encoder.",
            )
        if self.kind == "fc-densenet":
            require(
                not self.pretrained and not self.options,
                "An FC-DenseNet has no published weights and no options. "
                "Add --model.pretrained false --model.options '{}'.",
            )

    def _check_own_module(self) -> None:
        require(
            self.dropout == 0 or self.dropout_placement in ("own", "everywhere"),
            "The parts of a model.module are unknown. Set model.dropout_placement to own, for its "
            "own dropout layers, or to everywhere.",
        )
        require(
            not self.freeze_encoder,
            "The parts of a model.module are unknown. Add --model.freeze_encoder false, and "
            "freeze what you like in its __init__.",
        )
