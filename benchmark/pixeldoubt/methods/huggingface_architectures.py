"""The architectures of transformers that `hf:` runs, and why it refuses the others.

Each one that runs is tested against the library's own post-processing. Any other is refused, since
models differ in ways that would give believable wrong maps.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from pixeldoubt.common.resampling import Size
from pixeldoubt.common.targets import Task
from pixeldoubt.errors import UserError, require

_LEAST_PATCH = 8
"""A smaller `patch_size` is the stem of a hierarchical backbone, which takes any size."""


@dataclass(frozen=True)
class Architecture:
    """How to run one class of transformers, and how to read what it returns."""

    model_type: str
    """The `model_type` in its config."""
    output: Literal["logits", "queries", "depth", "canonical inverse depth"]
    """`queries` are masks with a class each. The field of view scales a canonical inverse depth."""
    has_fixed_size: bool = False
    """Whether it takes only the square input that it was trained on."""
    size_unit: int = 1
    """What the sides of its input must be a multiple of."""
    query_grid: Size | None = None
    """The grid on which the library joins the queries. By default it is the masks' own."""
    feature_reader: str | None = None
    """The layer whose input are the features of each pixel. By default it is the last layer."""
    padding: Literal["none", "kept", "removed"] = "none"
    """What becomes of the processor's padding. `kept` is for less than one patch, which the library
    leaves in the maps. `removed` is for a border that its post-processing cuts off."""

    @property
    def task(self) -> Task:
        """What the model predicts."""
        return "segmentation" if self.output in ("logits", "queries") else "depth"


_MASK_PROJECTION = "model.pixel_level_module.decoder.mask_projection"

SUPPORTED = {
    "BeitForSemanticSegmentation": Architecture("beit", "logits", has_fixed_size=True),
    "Data2VecVisionForSemanticSegmentation": Architecture(
        "data2vec-vision", "logits", has_fixed_size=True
    ),
    "DPTForSemanticSegmentation": Architecture("dpt", "logits", has_fixed_size=True),
    "MobileNetV2ForSemanticSegmentation": Architecture("mobilenet_v2", "logits"),
    "MobileViTForSemanticSegmentation": Architecture("mobilevit", "logits"),
    "MobileViTV2ForSemanticSegmentation": Architecture("mobilevitv2", "logits"),
    "Sapiens2ForSemanticSegmentation": Architecture("sapiens2", "logits"),
    "SegformerForSemanticSegmentation": Architecture("segformer", "logits"),
    "Tipsv2DptForSemanticSegmentation": Architecture("tipsv2_dpt", "logits"),
    "UperNetForSemanticSegmentation": Architecture("upernet", "logits"),
    "MaskFormerForInstanceSegmentation": Architecture(
        "maskformer", "queries", feature_reader=_MASK_PROJECTION
    ),
    "Mask2FormerForUniversalSegmentation": Architecture(
        "mask2former", "queries", query_grid=(384, 384), feature_reader=_MASK_PROJECTION
    ),
    "CHMv2ForDepthEstimation": Architecture("chmv2", "depth", padding="kept"),
    "DepthAnythingForDepthEstimation": Architecture("depth_anything", "depth", padding="kept"),
    "DepthProForDepthEstimation": Architecture(
        "depth_pro", "canonical inverse depth", has_fixed_size=True, feature_reader="head.layers.4"
    ),
    "DPTForDepthEstimation": Architecture("dpt", "depth", padding="kept"),
    "GLPNForDepthEstimation": Architecture("glpn", "depth", size_unit=32),
    "Tipsv2DptForDepthEstimation": Architecture("tipsv2_dpt", "depth"),
    "ZoeDepthForDepthEstimation": Architecture(
        "zoedepth", "depth", size_unit=32, feature_reader="relative_head.conv2", padding="removed"
    ),
}
"""The classes of transformers that can be run, by name."""

_CUTS_OR_PADS = "its processor cuts up or pads each image"
_REASONS_TO_REFUSE = {
    "detr": "it finds single objects",
    "eomt": _CUTS_OR_PADS,
    "eomt_dinov3": _CUTS_OR_PADS,
    "oneformer": "it needs a text that names its task",
    "prompt_depth_anything": "it needs a measured depth beside each photo",
    "rf_detr": "it finds single objects",
    "videomt": "it takes videos",
}


def choose_architecture(config: Any, tasks: Sequence[Task]) -> tuple[str, Architecture]:
    """Return the name of the class that runs a config for one of these tasks, and its facts."""
    model_type = config.model_type
    of_type = [name for name, known in SUPPORTED.items() if known.model_type == model_type]
    if not of_type:
        reason = _REASONS_TO_REFUSE.get(model_type, "it is no tested segmentation or depth model")
        raise UserError(
            f"hf: does not run a model of the type {model_type}, since {reason}. Load it yourself, "
            "and give it to pixeldoubt.wrap in a module that returns logits or depth."
        )
    names = [name for name in of_type if SUPPORTED[name].task in tasks]
    require(
        bool(names),
        f"A model of the type {model_type} is no {tasks[0]} model. Name another, or the data set "
        "that it was trained on with --trained-on.",
    )
    # Some types serve both tasks. The class that saved the model then says which is meant.
    saved_as = [name for name in names if name in (config.architectures or ())]
    name = (saved_as or names)[0]
    return name, _with_backbone(SUPPORTED[name], config)


def gives_inverse_depth(config: Any) -> bool:
    """Whether a depth model is taken to give inverse depth, up to a scale and a shift.

    A DPT's config does not say. MiDaS models give inverse depth, and DPTs on DINOv2 give metres.
    """
    if config.model_type == "dpt":
        backbone_type = getattr(config.backbone_config, "model_type", "")
        return not backbone_type.startswith("dino")
    return getattr(config, "depth_estimation_type", None) == "relative"


def _with_backbone(architecture: Architecture, config: Any) -> Architecture:
    """Return an architecture with the limits that this config's backbone puts on its input."""
    backbone = getattr(config, "backbone_config", None)
    is_original_dpt = config.model_type == "dpt" and (backbone is None or config.is_hybrid)
    if architecture.has_fixed_size or is_original_dpt:
        return replace(architecture, has_fixed_size=True)
    patch = getattr(backbone or config, "patch_size", None)
    if isinstance(patch, int) and patch >= _LEAST_PATCH and architecture.size_unit % patch:
        return replace(architecture, size_unit=patch)
    return architecture
