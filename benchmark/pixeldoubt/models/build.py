"""Building the network that a recipe describes."""

# The base error of whichever HTTP library this version of the Hub's client is built on.
from huggingface_hub.errors import HTTPError  # type: ignore[attr-defined]

from pixeldoubt.errors import UserError, require
from pixeldoubt.models.config import ModelConfig
from pixeldoubt.models.dropout import add_dropout, remove_dropout, set_own_dropout
from pixeldoubt.models.fc_densenet import FCDenseNet
from pixeldoubt.models.imported import ImportedNetwork
from pixeldoubt.models.network import Network


def build_network(
    config: ModelConfig, channels: int, download: bool = True, detached: int = 0
) -> Network:
    """Build a network whose output has `channels` channels.

    Args:
        download: False skips the pretrained weights, for a caller that has all the weights.
        detached: How many of the last channels come from a second head, on detached features.
            All other weights start exactly as in a network without those channels.
    """
    build = _BUILDERS[config.kind]
    pretrained = config.pretrained and download
    try:
        network = build(config, channels - detached, pretrained)
    except (OSError, HTTPError) as error:  # a proxy's refusal or a timeout is no OSError
        if config.module:
            raise
        raise UserError(
            f"Cannot get the pretrained weights of {config.encoder} ({error}). Run this once with "
            "access to huggingface.co, or copy the Hugging Face cache from a machine that has it."
        ) from error
    if detached > 0:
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
    """Give the network the recipe's dropout, and no other."""
    if config.dropout == 0:
        remove_dropout(network)
    elif config.dropout_placement == "own":
        has_own_dropout = set_own_dropout(network, config.dropout)
        require(
            has_own_dropout,
            f"{config.label} has no dropout layer of its own. Change model.dropout_placement.",
        )
    else:
        remove_dropout(network)
        parts_by_placement = {
            "head": network.heads,
            "decoder": [network.decoder, *network.heads],
            "everywhere": [network.encoder, network.decoder, *network.heads],
        }
        for part in parts_by_placement[config.dropout_placement]:
            add_dropout(part, config.dropout)


def _build_imported(config: ModelConfig, channels: int, pretrained: bool) -> Network:
    assert config.module is not None
    return ImportedNetwork(config.module, channels, config.stride, config.options)


def _build_fc_densenet(config: ModelConfig, channels: int, pretrained: bool) -> Network:
    return FCDenseNet(config.encoder, channels, config.stride, config.checkpointing)


# timm takes seconds to import, so these two import it only when a network is really built.


def _build_light(config: ModelConfig, channels: int, pretrained: bool) -> Network:
    from pixeldoubt.models.light import LightNetwork, LightOptions

    options = LightOptions.from_recipe(config.options)
    return LightNetwork(config.encoder, channels, config.stride, pretrained, options)


def _build_smp(config: ModelConfig, channels: int, pretrained: bool) -> Network:
    from pixeldoubt.models.smp import SmpNetwork

    return SmpNetwork(
        config.encoder, config.decoder, channels, config.stride, pretrained, config.options
    )


_BUILDERS = {
    "module": _build_imported,
    "fc-densenet": _build_fc_densenet,
    "light": _build_light,
    "smp": _build_smp,
}
"""The builder for each `ModelConfig.kind`."""
