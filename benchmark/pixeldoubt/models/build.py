"""Networks from a recipe."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal

from pixeldoubt.errors import UserError, require, unknown
from pixeldoubt.models.dropout import add_dropout, remove_dropout
from pixeldoubt.models.network import Network


@dataclass
class ModelConfig:
    """The network, and the dropout that samples its weights."""

    encoder: str = "resnet18"
    """Any encoder of segmentation-models-pytorch, or facebook/dinov2-small."""
    decoder: str = "unet"
    """Any of its decoders (unet, fpn, deeplabv3plus, ...), or light for DINOv2."""
    options: dict[str, Any] = field(default_factory=dict)
    """Further arguments for that decoder. --model.options.NAME sets one, and keeps the rest."""
    pretrained: bool = False
    """Start from the encoder's published weights, which are downloaded once."""
    freeze_encoder: bool = False
    """Train the decoder and head only. DINOv2 itself is frozen either way."""
    cache_features: bool = False
    """Keep DINOv2's features on disk, under $PIXELDOUBT_CACHE or ~/.cache/pixeldoubt."""
    stride: int = 1
    """The likelihood works on a grid that is this many times coarser than the input."""
    dropout: float = 0.05
    """The rate, in training and in evaluation. 0 leaves no epistemic uncertainty."""
    dropout_placement: Literal["head", "decoder", "everywhere"] = "decoder"
    """Where dropout begins. All that precedes it is computed once for an image."""

    def __post_init__(self) -> None:
        require(0 <= self.dropout < 1, f"model.dropout must be in [0, 1), not {self.dropout}.")
        require(self.stride >= 1, f"model.stride must be at least 1, not {self.stride}.")
        require(
            (self.decoder == "light") == self.encoder.startswith("facebook/"),
            "The decoder 'light' and the encoder 'facebook/dinov2-small' only work together, not "
            f"'{self.decoder}' on '{self.encoder}'. Change model.decoder or model.encoder.",
        )
        require(
            not self.cache_features
            or (self.decoder == "light" and self.dropout_placement != "everywhere"),
            "Only the features of a DINOv2 without dropout can be cached. "
            "Add --model.cache_features false.",
        )

    def notes(self) -> list[str]:
        """What the user and the record must be told about this choice."""
        if (self.freeze_encoder or self.decoder == "light") and not self.pretrained:
            return ["The encoder is frozen at random weights, because model.pretrained is false."]
        return []


def build_network(config: ModelConfig, channels: int, download: bool = True) -> Network:
    """Build a network whose head has `channels` channels.

    Args:
        download: False skips the pretrained weights, for a caller that has all the weights.
    """
    build = _light if config.decoder == "light" else _smp
    try:
        network = build(config, channels, config.pretrained and download)
    except OSError as error:  # which the Hub's errors all are
        raise UserError(
            f"Cannot get the pretrained weights of {config.encoder} ({error}). Run this once with "
            "access to huggingface.co, or copy the Hugging Face cache from a machine that has it."
        ) from error
    remove_dropout(network)
    if config.dropout:
        first = ("everywhere", "decoder", "head").index(config.dropout_placement)
        for part in (network.encoder, network.decoder, network.head)[first:]:
            add_dropout(part, config.dropout)
    if config.freeze_encoder:
        network.freeze_encoder()
    return network


# timm takes seconds to import, so these two import it only when a network is really built.


def _light(config: ModelConfig, channels: int, pretrained: bool) -> Network:
    from pixeldoubt.models.light import LightNetwork, LightOptions

    known = [option.name for option in fields(LightOptions)]
    for option in config.options.keys() - known:
        raise unknown("key of model.options", option, known)
    options = LightOptions(**config.options)
    return LightNetwork(config.encoder, channels, config.stride, pretrained, options)


def _smp(config: ModelConfig, channels: int, pretrained: bool) -> Network:
    from pixeldoubt.models.smp import SmpNetwork

    return SmpNetwork(
        config.encoder, config.decoder, channels, config.stride, pretrained, config.options
    )
