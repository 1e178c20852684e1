"""DINOv2 as a backbone: the published weights, run by timm."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import timm
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn

from pixeldoubt.common.precision import full_float32
from pixeldoubt.common.resampling import Size, resample, size_of
from pixeldoubt.errors import look_up, require
from pixeldoubt.models.feature_cache import FeatureCache, digest

DINOV2 = {
    "facebook/dinov2-small": "vit_small_patch14_dinov2",
    "facebook/dinov2-base": "vit_base_patch14_dinov2",
}
"""Repositories on the Hugging Face Hub, and timm's name for each architecture."""

PATCH = 14

_RENAMES = {
    r"embeddings\.cls_token": "cls_token",
    r"embeddings\.position_embeddings": "pos_embed",
    r"embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"encoder\.layer": "blocks",
    r"attention\.output\.dense": "attn.proj",
    r"attention\.attention\.query": "attn.qkv",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
    r"^layernorm": "norm",
}


def to_timm(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Weights as transformers saves them, under timm's names and with q, k and v joined."""
    renamed = {}
    for name, tensor in weights.items():
        if re.search(r"mask_token|\.key\.|\.value\.", name):
            continue
        if ".query." in name:
            parts = [weights[name.replace("query", part)] for part in ("query", "key", "value")]
            tensor = torch.cat(parts)
        for pattern, replacement in _RENAMES.items():
            name = re.sub(pattern, replacement, name)
        renamed[name] = tensor
    return renamed


class Dinov2(nn.Module):
    """The tokens of some of DINOv2's blocks, side by side.

    The frozen blocks take one image at a time and round their tokens to float16, cached or not, so
    that neither the cache nor the rest of the batch can change a result. Nor can the precision of
    training: their matrix products are in float32, or with `bfloat16` always in that.

    Args:
        trained: So many blocks are trained, counting back from the last of `blocks`. If that is all
            of them, so are the embeddings.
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
        architecture = look_up("encoder", name, DINOV2)
        self.vit = timm.create_model(architecture, dynamic_img_size=True).requires_grad_(False)
        depth = len(self.vit.blocks)
        require(
            bool(blocks) and all(0 <= block < depth for block in blocks),
            f"model.options.blocks must list blocks from 0 to {depth - 1}, not {blocks}.",
        )
        used = range(max(blocks) + 1)
        require(
            0 <= trained <= len(used),
            f"model.options.trained_blocks must be from 0 to {len(used)}, not {trained}.",
        )
        if pretrained:
            self.vit.load_state_dict(to_timm(load_file(hf_hub_download(name, "model.safetensors"))))
        self.blocks, self.in_bfloat16 = sorted(set(blocks)), bfloat16
        self._frozen, self._trained = used[: len(used) - trained], used[len(used) - trained :]
        self.vit.requires_grad_(not self._frozen)
        for index, block in enumerate(self.vit.blocks):
            block.requires_grad_(index in self._trained)
        self.vit.norm.requires_grad_(False)  # the frozen blocks' tokens pass through it too
        self.channels: int = self.vit.embed_dim * len(self.blocks)
        self.cache: FeatureCache | None = None
        self._remembered: list[Tensor] | None = None

    @contextmanager
    def remembering(self) -> Iterator[None]:
        self._remembered = []
        try:
            yield
        finally:
            self._remembered = None

    def use_cache(self) -> FeatureCache | None:
        """Keep the frozen blocks' tokens on disk from now on, filed under their present weights."""
        if self._frozen:
            frozen = (weight for weight in self.vit.parameters() if not weight.requires_grad)
            weights = digest(torch.tensor(self.blocks), *frozen)
            self.cache = FeatureCache(f"dinov2-{weights}{'-bfloat16' * self.in_bfloat16}")
        return self.cache

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Patch tokens (B, channels, H/14, W/14) and the class token (B, channels, 1, 1)."""
        tokens = self.frozen_tokens(images) if self._frozen else self._embedded(images)
        if self._trained:
            for index in self._trained:  # a CPU's fused kernel has the slower backward pass
                self.vit.blocks[index].attn.fused_attn = not (images.is_cpu and self.training)
            *decoded, stream = tokens.split(self.vit.embed_dim, dim=2)
            forced = torch.autocast(images.device.type, torch.bfloat16)
            with forced if self.in_bfloat16 else nullcontext():
                tokens = torch.cat([*decoded, *self._through(self._trained, stream)[:-1]], dim=2)
        patches = tokens[:, 1:].unflatten(1, _grid(size_of(images))).permute(0, 3, 1, 2)
        return patches, tokens[:, 0, :, None, None]

    @torch.compiler.disable  # it reads and writes files
    def frozen_tokens(self, images: Tensor) -> Tensor:
        """(B, 1 + patches, channels): those that are decoded, and then the next block's input."""
        each = [self._recalled(image) for image in images]
        with torch.autocast(images.device.type, enabled=False):  # bfloat16's cannot stack float16
            return torch.stack(each).float()

    def _recalled(self, image: Tensor) -> Tensor:
        if self._remembered and torch.equal(image, self._remembered[0]):
            return self._remembered[1]
        tokens = self.cache.get(image, self._tokens) if self.cache else self._tokens(image)
        if self._remembered == []:
            self._remembered = [image, tokens]
        return tokens

    @torch.no_grad()
    @full_float32()
    def _tokens(self, image: Tensor) -> Tensor:
        with torch.autocast(image.device.type, torch.bfloat16, enabled=self.in_bfloat16):
            found = self._through(self._frozen, self._embedded(image[None]))
        return torch.cat(found if self._trained else found[:-1], dim=2)[0].half()

    def _embedded(self, images: Tensor) -> Tensor:
        rows, columns = _grid(size_of(images))
        patches = self.vit.patch_embed(resample(images, (rows * PATCH, columns * PATCH)))
        return self.vit._pos_embed(patches).float()

    def _through(self, blocks: range, stream: Tensor) -> list[Tensor]:
        """The normalised tokens of those among them that are decoded, and then what they leave."""
        decoded = []
        for index in blocks:
            stream = self.vit.blocks[index](stream)
            if index in self.blocks:
                decoded.append(self.vit.norm(stream))
        return [*decoded, stream]


def _grid(size: Size) -> Size:
    return max(round(size[0] / PATCH), 1), max(round(size[1] / PATCH), 1)
