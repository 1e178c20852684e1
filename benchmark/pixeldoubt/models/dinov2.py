"""DINOv2 as a backbone: the published weights, run by timm."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn

from pixeldoubt.common.compiling import never_compiled
from pixeldoubt.common.precision import full_float32
from pixeldoubt.common.resampling import Size, resample, size_of
from pixeldoubt.errors import look_up, require
from pixeldoubt.models.feature_cache import FeatureCache, digest

_ARCHITECTURES = {
    "facebook/dinov2-small": "vit_small_patch14_dinov2",
    "facebook/dinov2-base": "vit_base_patch14_dinov2",
}
"""Repositories on the Hugging Face Hub, and timm's name for each architecture."""

_PATCH_SIDE = 14

_TIMM_NAMES = {
    r"embeddings\.cls_token": "cls_token",
    r"embeddings\.position_embeddings": "pos_embed",
    r"embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"encoder\.layer": "blocks",
    r"attention\.output\.dense": "attn.proj",
    r"attention\.attention\.query": "attn.qkv",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
    r"^layernorm": "norm",
}
"""Patterns in the names that transformers gives to weights, and timm's replacement for each."""


def to_timm(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return weights that transformers saved under timm's names, with q, k and v concatenated."""
    renamed = {}
    for name, tensor in weights.items():
        if "mask_token" in name or ".key." in name or ".value." in name:
            continue
        if ".query." in name:
            key = weights[name.replace("query", "key")]
            value = weights[name.replace("query", "value")]
            tensor = torch.cat([tensor, key, value])
        for pattern, replacement in _TIMM_NAMES.items():
            name = re.sub(pattern, replacement, name)
        renamed[name] = tensor
    return renamed


class _Remembered(NamedTuple):
    """An image, and the frozen blocks' tokens for it."""

    image: Tensor
    tokens: Tensor


class Dinov2(nn.Module):
    """A DINOv2 that gives the tokens of some of its blocks, concatenated along the channels.

    The frozen blocks take one image at a time, and round their tokens to float16 whether or not
    those are cached. So neither the cache nor the rest of the batch can change a result. Nor can
    the precision of training, which the frozen blocks ignore.

    Args:
        name: A repository on the Hugging Face Hub.
        blocks: The indices of the blocks whose tokens are returned. No later block is run.
        bfloat16: Compute the matrix products in bfloat16. Otherwise the frozen blocks use float32.
        trained: How many blocks are trained, counting back from the last of `blocks`. If that is
            all of them, the embeddings are trained too.
    """

    def __init__(
        self,
        name: str,
        blocks: list[int],
        pretrained: bool,
        bfloat16: bool = False,
        trained: int = 0,
    ) -> None:
        super().__init__()
        architecture = look_up("encoder", name, _ARCHITECTURES)
        import timm  # It takes a second to import, which only a method with this backbone needs.

        self.vit = timm.create_model(architecture, dynamic_img_size=True)
        depth = len(self.vit.blocks)
        require(
            bool(blocks) and all(0 <= block < depth for block in blocks),
            f"model.options.blocks must list blocks from 0 to {depth - 1}, not {blocks}.",
        )
        used_count = max(blocks) + 1
        require(
            0 <= trained <= used_count,
            f"model.options.trained_blocks must be from 0 to {used_count}, not {trained}.",
        )
        if pretrained:
            weights = load_file(hf_hub_download(name, "model.safetensors"))
            self.vit.load_state_dict(to_timm(weights))

        self.blocks = sorted(set(blocks))
        self.in_bfloat16 = bfloat16
        self.channels: int = self.vit.embed_dim * len(self.blocks)
        self.cache: FeatureCache | None = None
        self._frozen_blocks = range(used_count - trained)
        self._trained_blocks = range(used_count - trained, used_count)
        self._is_remembering = False
        self._remembered: _Remembered | None = None

        self.vit.requires_grad_(not self._frozen_blocks)  # for the embeddings
        for index, block in enumerate(self.vit.blocks):
            block.requires_grad_(index in self._trained_blocks)
        self.vit.norm.requires_grad_(False)  # the frozen blocks' tokens pass through it too

    @contextmanager
    def remembering(self) -> Iterator[None]:
        """Keep the frozen tokens of the block's first image in memory, for its further passes."""
        self._is_remembering = True
        self._remembered = None
        try:
            yield
        finally:
            self._is_remembering = False
            self._remembered = None

    def use_cache(self) -> FeatureCache | None:
        """Start to keep the frozen blocks' tokens on disk, filed under their present weights.

        Returns the cache, or None if no block is frozen.
        """
        if self._frozen_blocks:
            frozen = [weight for weight in self.vit.parameters() if not weight.requires_grad]
            name = f"dinov2-{digest(torch.tensor(self.blocks), *frozen)}"
            if self.in_bfloat16:
                name += "-bfloat16"
            self.cache = FeatureCache(name)
        return self.cache

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return patch tokens, (B, channels, H/14, W/14), and class token, (B, channels, 1, 1)."""
        tokens = self.frozen_tokens(images) if self._frozen_blocks else self._embed(images)
        if self._trained_blocks:
            tokens = self._run_trained_blocks(tokens)
        patches = tokens[:, 1:].unflatten(1, _patch_grid(size_of(images))).permute(0, 3, 1, 2)
        class_token = tokens[:, 0, :, None, None]
        return patches, class_token

    @never_compiled  # it reads and writes files
    def frozen_tokens(self, images: Tensor) -> Tensor:
        """Return all that the frozen blocks give, as (B, 1 + patches, channels).

        The channels are those of each frozen block among `blocks`. If any block is trained, the
        input of the first such block follows them.
        """
        tokens = [self._look_up_tokens(image) for image in images]
        # Autocasting to bfloat16 cannot stack float16.
        with torch.autocast(images.device.type, enabled=False):
            return torch.stack(tokens).float()

    def _look_up_tokens(self, image: Tensor) -> Tensor:
        """Return one image's frozen tokens from memory or from the cache, or else compute them."""
        if self._remembered is not None and torch.equal(image, self._remembered.image):
            return self._remembered.tokens
        tokens = self._tokens(image) if self.cache is None else self.cache.get(image, self._tokens)
        if self._is_remembering and self._remembered is None:
            self._remembered = _Remembered(image, tokens)
        return tokens

    @torch.no_grad()
    @full_float32()
    def _tokens(self, image: Tensor) -> Tensor:
        """Compute the `frozen_tokens` of one (3, H, W) image, in float16."""
        with torch.autocast(image.device.type, torch.bfloat16, enabled=self.in_bfloat16):
            outputs, hidden = self._run_blocks(self._frozen_blocks, self._embed(image[None]))
        if self._trained_blocks:
            outputs.append(hidden)
        return torch.cat(outputs, dim=2)[0].half()

    def _run_trained_blocks(self, tokens: Tensor) -> Tensor:
        """Return the tokens of all `blocks`, from the `frozen_tokens` or else the embeddings."""
        # On a CPU, the fused kernel has the slower backward pass.
        is_training_on_cpu = tokens.is_cpu and self.training
        for index in self._trained_blocks:
            self.vit.blocks[index].attn.fused_attn = not is_training_on_cpu

        *frozen_outputs, hidden = tokens.split(self.vit.embed_dim, dim=2)
        device_type = tokens.device.type
        with torch.autocast(device_type, torch.bfloat16) if self.in_bfloat16 else nullcontext():
            trained_outputs, _ = self._run_blocks(self._trained_blocks, hidden)
            return torch.cat([*frozen_outputs, *trained_outputs], dim=2)

    def _embed(self, images: Tensor) -> Tensor:
        """Return the first block's input. The images are resized to whole patches."""
        rows, columns = _patch_grid(size_of(images))
        resized = resample(images, (rows * _PATCH_SIDE, columns * _PATCH_SIDE))
        return self.vit._pos_embed(self.vit.patch_embed(resized)).float()

    def _run_blocks(self, indices: range, hidden: Tensor) -> tuple[list[Tensor], Tensor]:
        """Run blocks. Return the normalised tokens of those in `blocks`, and the last state."""
        outputs = []
        for index in indices:
            hidden = self.vit.blocks[index](hidden)
            if index in self.blocks:
                outputs.append(self.vit.norm(hidden))
        return outputs, hidden


def _patch_grid(size: Size) -> Size:
    """Return the rows and columns of patches that come nearest to an image of this size."""
    height, width = size
    return max(round(height / _PATCH_SIDE), 1), max(round(width / _PATCH_SIDE), 1)
