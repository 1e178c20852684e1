"""A model of transformers as a network that takes RGB from 0 to 1 and gives one tensor."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from typing_extensions import override

from pixeldoubt.common.resampling import resample, resample_without_antialiasing, size_of
from pixeldoubt.data import Photo
from pixeldoubt.data.batching.loading import as_tensor
from pixeldoubt.errors import UserError, require
from pixeldoubt.methods.huggingface_loading import LoadedModel
from pixeldoubt.models.network import Classifier
from pixeldoubt.models.wrapped import WrappedNetwork

_PLAIN_PHOTO_SHAPE = 224, 224, 3


class HuggingFaceNetwork(WrappedNetwork):
    """A model of transformers behind its processor's normalisation.

    The output spans the input. It is logits, a mask model's weight of each class, or what the
    processor's post-processing turns into depth.

    Args:
        resizes: Whether the processor chooses the size of the model's input.
    """

    def __init__(self, loaded: LoadedModel, resizes: bool) -> None:
        architecture = loaded.architecture
        processor = loaded.processor
        # The maps must span the photo, so nothing may be cropped, or padded to a fixed shape.
        processor.do_center_crop = False
        processor.pad_size = None
        if architecture.padding == "none":
            processor.do_pad = False

        mean, std = _normalisation_of(processor)
        super().__init__(loaded.model, mean, std, has_fixed_size=architecture.has_fixed_size)
        self.architecture = architecture
        self.processor = processor
        self._resizes = resizes

    def to_input(self, image: Photo) -> Tensor:
        """Return a photo as the processor resizes it, as (3, h, w) RGB from 0 to 1 on the CPU."""
        if self.architecture.padding == "removed":  # `run_model` pads it, and resizes it after.
            return as_tensor(image)
        return _processed(self.processor, image) * self.std.cpu() + self.mean.cpu()

    def run_model(self, pixels: Tensor) -> Any:
        """Return the model's own outputs for normalised (B, 3, H, W) RGB images."""
        if self.architecture.padding == "removed":
            pixels = self._padded(pixels, resize=self._resizes)
        # A vision transformer would leave out the pixels beyond its last whole patch.
        unit = self.architecture.size_unit
        height, width = (max(round(side / unit), 1) * unit for side in size_of(pixels))
        pixels = _swapped_if_bgr(self.processor, resample(pixels, (height, width)))

        cannot_take = f"{type(self.decoder).__name__} cannot take an input of {height}x{width}"
        require(
            height == width or not self.architecture.has_fixed_size,
            f"{cannot_take}, which is not square. Give its processor the size that it was trained "
            "at, or give the model to pixeldoubt.wrap.",
        )
        try:
            return self.decoder(pixel_values=pixels.contiguous(), return_dict=True)
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, ValueError) as error:
            cause = str(error).partition("\n")[0].removesuffix(".")
            raise UserError(
                f"{cannot_take}: {cause}. Try another --size or --tile, or give the model to "
                "pixeldoubt.wrap."
            ) from error

    @override
    def decode(self, features: Tensor) -> Tensor:
        outputs = self.run_model(features)
        if self.architecture.output == "logits":
            return outputs.logits
        if self.architecture.output == "queries":
            return self._class_weights(outputs)
        if self.architecture.padding == "removed":
            sizes = [size_of(features)] * len(features)
            results = self.processor.post_process_depth_estimation(outputs, source_sizes=sizes)
            return torch.stack([result["predicted_depth"] for result in results])[:, None]

        depth = outputs.predicted_depth[:, None]
        degrees = outputs.get("field_of_view")
        if degrees is None:
            return depth
        width_over_focal_length = 2 * torch.tan(degrees.deg2rad() / 2)
        return depth * width_over_focal_length.view(-1, 1, 1, 1)

    @override
    def classifier(self) -> Classifier:
        if self.architecture.feature_reader is None:
            return super().classifier()
        layer = self.layers[self.architecture.feature_reader]
        assert isinstance(layer, Classifier)
        return layer

    @override
    def features(self, images: Tensor, layer: str | None = None) -> tuple[Tensor, Tensor]:
        maps, output = super().features(images, layer)
        if self.architecture.padding != "removed":
            return maps, output
        height, width = size_of(images)
        padded_height, padded_width = size_of(self._padded(images, resize=False))
        rows, columns = size_of(maps)
        top = int(rows * (1 - height / padded_height) / 2 + 0.5)
        left = int(columns * (1 - width / padded_width) / 2 + 0.5)
        return maps[..., top : rows - top, left : columns - left], output

    def _padded(self, pixels: Tensor, resize: bool) -> Tensor:
        """Return images with the processor's border, and their values as they are."""
        inputs = self.processor(
            images=list(pixels),
            input_data_format="channels_first",
            do_resize=resize and self.processor.do_resize,
            do_rescale=False,
            do_normalize=False,
            return_tensors="pt",
        )
        return inputs["pixel_values"].to(pixels.device)

    def _class_weights(self, outputs: Any) -> Tensor:
        """Return (B, classes, h, w): each query's mask times its class probabilities, summed."""
        masks = outputs.masks_queries_logits
        if self.architecture.query_grid is not None:
            masks = resample_without_antialiasing(masks, self.architecture.query_grid)
        classes = outputs.class_queries_logits.softmax(-1)[..., :-1]  # the last is "no object"
        return torch.einsum("bqc,bqhw->bchw", classes, masks.sigmoid())


def plain_photo(value: int) -> Photo:
    """Return a photo with this value in every pixel and colour."""
    return np.full(_PLAIN_PHOTO_SHAPE, value, np.uint8)


def _normalisation_of(processor: Any) -> tuple[list[float], list[float]]:
    """Return the mean and the standard deviation that a processor applies to RGB from 0 to 1.

    They are measured on black and white, because some processors ignore their own settings.
    """
    black, white = (_processed(processor, plain_photo(value)).double() for value in (0, 255))
    height, width = size_of(black)
    of_black = black[:, height // 2, width // 2]
    of_white = white[:, height // 2, width // 2]
    std = 1 / (of_white - of_black)
    return (-of_black * std).tolist(), std.tolist()


def _processed(processor: Any, image: Photo) -> Tensor:
    """Return the processor's normalised (3, h, w) values for a photo, in the order of RGB."""
    try:
        inputs = processor(
            images=[np.array(image, order="C")],
            input_data_format="channels_last",
            return_tensors="pt",
        )
    except (RuntimeError, TypeError, ValueError) as error:
        cause = str(error).partition("\n")[0].removesuffix(".")
        raise UserError(
            f"{type(processor).__name__} cannot prepare a photo of {image.shape[0]}x"
            f"{image.shape[1]}: {cause}. Check its settings, or give the model to pixeldoubt.wrap."
        ) from error
    return _swapped_if_bgr(processor, inputs["pixel_values"][0].float())


def _swapped_if_bgr(processor: Any, pixels: Tensor) -> Tensor:
    """Swap red and blue in (..., 3, H, W) pixels, if the processor's model takes BGR."""
    return pixels.flip(-3) if getattr(processor, "do_flip_channel_order", False) else pixels
