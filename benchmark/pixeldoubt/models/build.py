"""Networks from a recipe."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal

# That of whichever HTTP library this version of the Hub's client is built on.
from huggingface_hub.errors import HTTPError  # type: ignore[attr-defined]

from pixeldoubt.errors import UserError, require, unknown_name_error
from pixeldoubt.models.dropout import add_dropout, remove_dropout, set_own_dropout
from pixeldoubt.models.fc_densenet import FCDenseNet
from pixeldoubt.models.imported import ImportedNetwork
from pixeldoubt.models.network import Network

_PAIRS = {"light": "facebook/", "fc-densenet": "fc-densenet"}
"""Decoders that go with certain encoders only, and how the names of those begin."""


@dataclass
class ModelConfig:
    """The network, and the dropout that samples its weights."""

    encoder: str = "resnet18"
    """Any of segmentation-models-pytorch; facebook/dinov2-small or -base; fc-densenet56, 67 or
    103."""
    decoder: str = "unet"
    """Any of its decoders (unet, fpn, deeplabv3plus, ...), light for DINOv2, or fc-densenet."""
    options: dict[str, Any] = field(default_factory=dict)
    """Further arguments for that decoder. --model.options.NAME sets one, and keeps the rest."""
    pretrained: bool = False
    """Start from the encoder's published weights, which are downloaded once."""
    freeze_encoder: bool = False
    """Train the decoder and head only. DINOv2 is frozen, but for model.options.trained_blocks."""
    cache_features: bool = False
    """Keep DINOv2's frozen features on disk, under $PIXELDOUBT_CACHE or ~/.cache/pixeldoubt."""
    stride: int = 1
    """The likelihood works on a grid that is this many times coarser than the input."""
    dropout: float = 0.05
    """The rate, in training and in evaluation. 0 leaves no epistemic uncertainty."""
    dropout_placement: Literal["head", "decoder", "everywhere", "own"] = "decoder"
    """Where dropout begins; or own, for the architecture's own dropout layers and no others."""
    checkpointing: bool = False
    """FC-DenseNet: recompute activations in the backward pass, to save memory."""
    module: str | None = None
    """Your own nn.Module as package.module:Class, in place of the encoder and the decoder."""

    def __post_init__(self) -> None:
        require(0 <= self.dropout < 1, f"model.dropout must be in [0, 1), not {self.dropout}.")
        require(self.stride >= 1, f"model.stride must be at least 1, not {self.stride}.")
        require(
            not self.cache_features
            or (self.kind == "light" and self.dropout_placement in ("head", "decoder")),
            "Only the features of a DINOv2 without dropout can be cached. "
            "Add --model.cache_features false.",
        )
        require(
            not self.checkpointing or self.kind == "fc-densenet",
            "Only an FC-DenseNet has activation checkpointing. Add --model.checkpointing false.",
        )
        require(
            not (self.freeze_encoder and self.options.get("trained_blocks")),
            "model.freeze_encoder contradicts model.options.trained_blocks. Leave one out.",
        )
        if self.module:
            self._check_module()
        else:
            self._check_pair()

    @property
    def kind(self) -> str:
        if self.module:
            return "module"
        return self.decoder if self.decoder in _PAIRS else "smp"

    @property
    def label(self) -> str:
        return f"'{self.module}'" if self.module else f"'{self.decoder}' on '{self.encoder}'"

    def notes(self) -> list[str]:
        """What the user and the record must be told about this choice."""
        is_frozen = self.kind == "light" and not self.options.get("trained_blocks")
        if (self.freeze_encoder or is_frozen) and not self.pretrained:
            return ["The encoder is frozen at random weights, because model.pretrained is false."]
        return []

    def _check_pair(self) -> None:
        for decoder, encoders in _PAIRS.items():
            require(
                (self.decoder == decoder) == self.encoder.startswith(encoders),
                f"The decoder '{decoder}' and the encoders '{encoders}…' only work together, not "
                f"{self.label}. Change model.decoder or model.encoder.",
            )
        require(
            self.kind != "fc-densenet" or not (self.pretrained or self.options),
            "An FC-DenseNet has no published weights and no options. "
            "Add --model.pretrained false --model.options '{}'.",
        )

    def _check_module(self) -> None:
        require(
            not self.dropout or self.dropout_placement in ("own", "everywhere"),
            "The parts of a model.module are unknown. Set model.dropout_placement to own, for its "
            "own dropout layers, or to everywhere.",
        )
        require(
            not self.freeze_encoder,
            "The parts of a model.module are unknown. Add --model.freeze_encoder false, and "
            "freeze what you like in its __init__.",
        )


def build_network(
    config: ModelConfig, channels: int, download: bool = True, detached: int = 0
) -> Network:
    """Build a network that gives `channels` channels.

    Args:
        download: False skips the pretrained weights, for a caller that has all the weights.
        detached: So many of the last channels come from a second head, on detached features.
            All else then starts exactly as in a network without them.
    """
    try:
        network = _BUILDERS[config.kind](
            config, channels - detached, config.pretrained and download
        )
    except (OSError, HTTPError) as error:  # a proxy's refusal or a timeout is only the second
        if config.module:
            raise
        raise UserError(
            f"Cannot get the pretrained weights of {config.encoder} ({error}). Run this once with "
            "access to huggingface.co, or copy the Hugging Face cache from a machine that has it."
        ) from error
    if detached:
        require(
            not config.module,
            "This likelihood needs a second head on the network's features, which a model.module "
            "does not show. Choose another likelihood.name, such as beta_nll with beta 1.",
        )
        network.add_noise_head(detached)
    _place_dropout(network, config)
    if config.freeze_encoder:
        network.freeze_encoder()
    return network


def _place_dropout(network: Network, config: ModelConfig) -> None:
    if config.dropout and config.dropout_placement == "own":
        require(
            set_own_dropout(network, config.dropout),
            f"{config.label} has no dropout layer of its own. Change model.dropout_placement.",
        )
        return
    remove_dropout(network)
    if config.dropout:
        first = ("everywhere", "decoder", "head").index(config.dropout_placement)
        for part in (network.encoder, network.decoder, *network.heads)[first:]:
            add_dropout(part, config.dropout)


def _module(config: ModelConfig, channels: int, pretrained: bool) -> Network:
    return ImportedNetwork(config.module or "", channels, config.stride, config.options)


def _fc_densenet(config: ModelConfig, channels: int, pretrained: bool) -> Network:
    return FCDenseNet(config.encoder, channels, config.stride, config.checkpointing)


# timm takes seconds to import, so these two import it only when a network is really built.


def _light(config: ModelConfig, channels: int, pretrained: bool) -> Network:
    from pixeldoubt.models.light import LightNetwork, LightOptions

    known = [option.name for option in fields(LightOptions)]
    for option in config.options.keys() - known:
        raise unknown_name_error("key of model.options", option, known)
    options = LightOptions(**config.options)
    return LightNetwork(config.encoder, channels, config.stride, pretrained, options)


def _smp(config: ModelConfig, channels: int, pretrained: bool) -> Network:
    from pixeldoubt.models.smp import SmpNetwork

    return SmpNetwork(
        config.encoder, config.decoder, channels, config.stride, pretrained, config.options
    )


_BUILDERS = {"module": _module, "fc-densenet": _fc_densenet, "light": _light, "smp": _smp}
