"""The networks of segmentation-models-pytorch."""

import inspect
import math
from collections.abc import Iterable
from typing import Any

import segmentation_models_pytorch as smp
import timm
import torch.nn.functional as F
from torch import Tensor, nn
from typing_extensions import override

from pixeldoubt.common.resampling import Size, resample, size_of
from pixeldoubt.errors import UserError, look_up, unknown_name_error
from pixeldoubt.models.network import IMAGENET_MEAN, IMAGENET_STD, Network
from pixeldoubt.models.pooling import replace_adaptive_pooling

_TIMM_PREFIX = "tu-"
"""Marks the name of an encoder that comes from timm."""
_ENCODER_STRIDE = 32
_LEAST_CELLS = {"pan": 8}
"""The least side of the coarsest feature map, by decoder. PAN halves that map three more times."""
_NOT_OPTIONS = {"self", "kwargs", "in_channels", "classes", "activation", "aux_params"}
"""The arguments that a recipe may not set. The input is RGB, and the head is the likelihood's."""


class SmpNetwork(Network):
    """An encoder and a decoder of segmentation-models-pytorch, padded to take any image size.

    Args:
        options: Further arguments for `smp.create_model`.
    """

    def __init__(
        self,
        encoder: str,
        decoder: str,
        channels: int,
        stride: int = 1,
        pretrained: bool = False,
        options: dict[str, Any] | None = None,
    ) -> None:
        model = _create_model(encoder, decoder, channels, pretrained, options or {})
        statistics = smp.encoders.get_preprocessing_params(encoder) if pretrained else {}
        super().__init__(
            stride, statistics.get("mean", IMAGENET_MEAN), statistics.get("std", IMAGENET_STD)
        )
        self.encoder = model.encoder
        self.decoder = model.decoder
        replace_adaptive_pooling(self.decoder)
        if decoder == "fpn" and model.decoder.merge.policy == "add":
            self.decoder.merge = _Sum()

        # The head's own upsampling is left out, because it aligns corners and ours does not.
        self._is_dpt = decoder == "dpt"
        if self._is_dpt:
            self.head = model.segmentation_head.head
            self._side_multiple = 2 * model.encoder.output_strides[-1]
        else:
            self.head = model.segmentation_head[0]
            self._side_multiple = _ENCODER_STRIDE
        self._least_side = _LEAST_CELLS.get(decoder, 0) * model.encoder.output_stride

    @override
    def encode(self, images: Tensor) -> Any:
        height, width = size_of(images)
        padded_height, padded_width = self._padded_size((height, width))
        return self.encoder(F.pad(images, (0, padded_width - width, 0, padded_height - height)))

    @override
    def decode(self, features: Any) -> Tensor:
        # DPT's encoder gives a pair: the feature maps, and the prefix tokens.
        return self.decoder(*features) if self._is_dpt else self.decoder(features)

    @override
    def trim(self, output: Tensor, size: Size) -> Tensor:
        padded_size = self._padded_size(size)
        if padded_size == size:
            return output
        height, width = size
        return resample(output, padded_size)[..., :height, :width]

    @override
    def _levels_in(self, features: Any) -> list[Tensor]:
        return list(features[0] if self._is_dpt else features)

    @override
    def _padded_size(self, size: Size) -> Size:
        def padded(side: int) -> int:
            multiple = self._side_multiple
            return math.ceil(max(side, self._least_side) / multiple) * multiple

        return padded(size[0]), padded(size[1])


class _Sum(nn.Module):
    """The sum of FPN's maps. Its own merge stacks them first, in a third of the decoder's time."""

    def forward(self, maps: list[Tensor]) -> Tensor:
        return sum(maps[1:], start=maps[0])


def _create_model(
    encoder: str, decoder: str, channels: int, pretrained: bool, options: dict[str, Any]
) -> Any:
    """Return the library's own model, or raise an error that names the recipe's mistake."""
    architecture = look_up("decoder", decoder, smp.MODEL_ARCHITECTURES_MAPPING)
    _check_encoder(encoder)
    _check_options(options, architecture, decoder, is_timm=_is_timm_encoder(encoder))
    if decoder == "dpt":
        options = {"dynamic_img_size": True} | options

    weights: bool | str | None = None
    if pretrained:
        weights = True if encoder.startswith(_TIMM_PREFIX) else "imagenet"
    try:
        return smp.create_model(decoder, encoder, weights, classes=channels, **options)
    except (ValueError, TypeError, KeyError, RuntimeError, AssertionError) as error:
        raise UserError(
            f"Cannot build the decoder '{decoder}' on the encoder '{encoder}': {error}. "
            "Change model.encoder, model.decoder or model.options."
        ) from error


def _is_timm_encoder(encoder: str) -> bool:
    return encoder.startswith(_TIMM_PREFIX) and timm.is_model(encoder.removeprefix(_TIMM_PREFIX))


def _check_encoder(encoder: str) -> None:
    """Refuse an encoder that neither segmentation-models-pytorch nor timm has."""
    smp_names = smp.encoders.get_encoder_names()
    if encoder not in smp_names and not _is_timm_encoder(encoder):
        timm_names = [_TIMM_PREFIX + name for name in timm.list_models()]
        raise unknown_name_error("encoder", encoder, [*smp_names, *timm_names])


def _check_options(options: Iterable[str], architecture: Any, decoder: str, is_timm: bool) -> None:
    """Refuse an option that the architecture would silently ignore, or that is not the recipe's."""
    known = inspect.signature(architecture.__init__).parameters.keys() - _NOT_OPTIONS
    for option in options:
        # timm gets the options that the architecture does not know, and checks them itself.
        is_for_timm = (
            is_timm and option not in _NOT_OPTIONS and not option.startswith(("encoder", "decoder"))
        )
        if option not in known and not is_for_timm:
            raise unknown_name_error(f"option of {decoder} in model.options", option, known)
