"""The networks of segmentation-models-pytorch."""

import inspect
import math
from functools import reduce
from typing import Any

import segmentation_models_pytorch as smp
import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pixeldoubt.common.resampling import Size, resample, size_of
from pixeldoubt.errors import UserError, look_up, unknown_name_error
from pixeldoubt.models.network import IMAGENET_MEAN, IMAGENET_STD, Network
from pixeldoubt.models.pooling import replace_adaptive_pooling

_LEAST_CELLS = {"pan": 8}
"""The least side of the coarsest feature map. PAN halves it three more times."""

_NOT_OPTIONS = {"self", "kwargs", "in_channels", "classes", "activation", "aux_params"}
"""The input is RGB, and the head is the likelihood's."""


class _Sum(nn.Module):
    """FPN's own merge stacks the maps first, which takes a third of the decoder's time."""

    def forward(self, maps: list[Tensor]) -> Tensor:
        return reduce(torch.add, maps)


class SmpNetwork(Network):
    def __init__(
        self,
        encoder: str,
        decoder: str,
        channels: int,
        stride: int = 1,
        pretrained: bool = False,
        options: dict[str, Any] | None = None,
    ) -> None:
        _check_names(encoder, decoder, options or {})
        is_dpt = decoder == "dpt"
        options = ({"dynamic_img_size": True} if is_dpt else {}) | (options or {})
        weights = (encoder.startswith("tu-") or "imagenet") if pretrained else None
        try:
            model = smp.create_model(decoder, encoder, weights, classes=channels, **options)
        except (ValueError, TypeError, KeyError, RuntimeError, AssertionError) as error:
            raise UserError(
                f"Cannot build the decoder '{decoder}' on the encoder '{encoder}': {error}. "
                "Change model.encoder, model.decoder or model.options."
            ) from error

        statistics = smp.encoders.get_preprocessing_params(encoder) if pretrained else {}
        super().__init__(
            stride, statistics.get("mean", IMAGENET_MEAN), statistics.get("std", IMAGENET_STD)
        )
        self.encoder, self.decoder = model.encoder, model.decoder
        replace_adaptive_pooling(self.decoder)
        if decoder == "fpn" and model.decoder.merge.policy == "add":
            self.decoder.merge = _Sum()
        # Without the head's own upsampling, whose corners are aligned and ours are not.
        self.head = model.segmentation_head.head if is_dpt else model.segmentation_head[0]
        self._unpack_features = is_dpt
        self._multiple = 2 * model.encoder.output_strides[-1] if is_dpt else 32
        self._least_side = _LEAST_CELLS.get(decoder, 0) * model.encoder.output_stride

    def encode(self, images: Tensor) -> Any:
        (height, width), padded = size_of(images), self._padded(size_of(images))
        return self.encoder(F.pad(images, (0, padded[1] - width, 0, padded[0] - height)))

    def decode(self, features: Any) -> Tensor:
        return self.decoder(*features) if self._unpack_features else self.decoder(features)

    def _maps_in(self, features: Any) -> list[Tensor]:
        return list(features[0] if self._unpack_features else features)

    def trim(self, output: Tensor, size: Size) -> Tensor:
        if self._padded(size) == size:
            return output
        return resample(output, self._padded(size))[..., : size[0], : size[1]]

    def _padded(self, size: Size) -> Size:
        height, width = (
            math.ceil(max(side, self._least_side) / self._multiple) * self._multiple
            for side in size
        )
        return height, width


def _check_names(encoder: str, decoder: str, options: dict[str, Any]) -> None:
    architecture = look_up("decoder", decoder, smp.MODEL_ARCHITECTURES_MAPPING)
    own = smp.encoders.get_encoder_names()
    is_timm = encoder.startswith("tu-") and timm.is_model(encoder[3:])
    if not is_timm and encoder not in own:
        raise unknown_name_error(
            "encoder", encoder, [*own, *(f"tu-{name}" for name in timm.list_models())]
        )
    parameters = inspect.signature(architecture.__init__).parameters.keys()
    for option in options.keys() - (parameters - _NOT_OPTIONS):
        # timm gets the options that the decoder does not know, and checks them itself.
        if not is_timm or option in _NOT_OPTIONS or option.startswith(("encoder", "decoder")):
            raise unknown_name_error(
                f"option of {decoder} in model.options", option, parameters - _NOT_OPTIONS
            )
