"""Tiny random models of transformers, each with its image processor."""

import torch
import transformers as hf

LABELS = {"id2label": dict(enumerate(["Person", "road", "CAR"]))}
STAGES = [f"stage{index}" for index in range(1, 5)]
VIT = {"hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 1, "intermediate_size": 16}
NECK = {"neck_hidden_sizes": [8] * 4, "fusion_hidden_size": 8}
HIERARCHY = {"hidden_sizes": [8] * 4, "depths": [1] * 4, "num_attention_heads": [1] * 4}


def square(side):
    return {"height": side, "width": side}


def swin():
    return hf.SwinConfig(
        embed_dim=8, depths=[1] * 4, num_heads=[1] * 4, window_size=2, out_features=STAGES
    )


def dinov2():
    sizes = {"hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 1, "image_size": 28}
    return hf.Dinov2Config(**sizes, out_indices=[1, 2, 3, 4], reshape_hidden_states=False)


def enlivened(model):
    """Draw weights that keep a signal's size, so that the output depends on the image."""
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv2d | torch.nn.ConvTranspose2d | torch.nn.Linear):
            torch.nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
        if isinstance(layer, torch.nn.BatchNorm2d):
            torch.nn.init.constant_(layer.weight, 1.4)
    return model


def positive(model, last_layer):
    """Lift the output of a depth model clear of its final ReLU."""
    enlivened(model)
    with torch.no_grad():
        model.get_submodule(last_layer).weight.abs_()
        model.get_submodule(last_layer).bias.fill_(1)
    return model


def segformer(**labels):
    config = hf.SegformerConfig(
        **HIERARCHY, decoder_hidden_size=16, initializer_range=0.15, **labels or LABELS
    )
    return hf.SegformerForSemanticSegmentation(config), hf.SegformerImageProcessor(size=square(32))


def beit(config_class=hf.BeitConfig, model_class=hf.BeitForSemanticSegmentation):
    config = config_class(
        **VIT, image_size=32, out_indices=[1, 2, 3, 4], auxiliary_channels=8, **LABELS
    )
    return enlivened(model_class(config)), hf.BeitImageProcessor(size=square(32))


def data2vec():
    return beit(hf.Data2VecVisionConfig, hf.Data2VecVisionForSemanticSegmentation)


def dpt_config(**settings):
    return hf.DPTConfig(**VIT, **NECK, image_size=32, backbone_out_indices=[0, 1, 2, 3], **settings)


def dpt_for_classes():
    model = hf.DPTForSemanticSegmentation(dpt_config(**LABELS))
    return enlivened(model), hf.DPTImageProcessor(size=square(32))


def mobilenet():
    config = hf.MobileNetV2Config(depth_multiplier=0.1, output_stride=8, **LABELS)
    processor = hf.MobileNetV2ImageProcessor(size={"shortest_edge": 32}, crop_size=square(24))
    return enlivened(hf.MobileNetV2ForSemanticSegmentation(config)), processor


def mobilevit():
    sizes = {"hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7, "aspp_out_channels": 8}
    config = hf.MobileViTConfig(**sizes, output_stride=8, **LABELS)
    processor = hf.MobileViTImageProcessor(size={"shortest_edge": 32}, crop_size=square(24))
    return enlivened(hf.MobileViTForSemanticSegmentation(config)), processor


def mobilevit2():
    sizes = {"width_multiplier": 0.125, "n_attn_blocks": [1] * 3, "aspp_out_channels": 8}
    config = hf.MobileViTV2Config(**sizes, output_stride=8, **LABELS)
    processor = hf.MobileViTImageProcessor(size={"shortest_edge": 32}, crop_size=square(24))
    return enlivened(hf.MobileViTV2ForSemanticSegmentation(config)), processor


def sapiens():
    head = {"upsample_out_channels": [8], "upsample_kernel_sizes": [4]}
    head |= {"conv_out_channels": [8], "conv_kernel_sizes": [1]}
    config = hf.Sapiens2Config(**VIT, num_key_value_attention_heads=1, head_config=head, **LABELS)
    processor = hf.Sapiens2ImageProcessor(size={"height": 48, "width": 32})
    return enlivened(hf.Sapiens2ForSemanticSegmentation(config)), processor


def tips(model_class=hf.Tipsv2DptForSemanticSegmentation):
    backbone = {"model_type": "tipsv2_vision_model", "hidden_size": 16, "num_hidden_layers": 4}
    backbone |= {"num_attention_heads": 1, "image_size": 28, "out_indices": [1, 2, 3, 4]}
    backbone |= {"reshape_hidden_states": False}
    config = hf.Tipsv2DptConfig(backbone_config=backbone, **NECK, num_depth_bins=8, **LABELS)
    return enlivened(model_class(config)), hf.Tipsv2DptImageProcessor(size=square(28))


def tips_for_depth():
    return tips(hf.Tipsv2DptForDepthEstimation)


def upernet():
    sizes = {"hidden_size": 8, "auxiliary_in_channels": 32, "auxiliary_channels": 8}
    model = hf.UperNetForSemanticSegmentation(
        hf.UperNetConfig(backbone_config=swin(), **sizes, **LABELS)
    )
    return enlivened(model), hf.SegformerImageProcessor(size=square(64))


def maskformer():
    decoder = {"model_type": "detr", "d_model": 32, "decoder_layers": 1, "decoder_ffn_dim": 32}
    config = hf.MaskFormerConfig(
        backbone_config=swin(),
        decoder_config=decoder | {"num_queries": 4},
        fpn_feature_size=32,
        mask_feature_size=32,
        **LABELS,
    )
    model = enlivened(hf.MaskFormerForInstanceSegmentation(config))
    torch.nn.init.normal_(model.model.transformer_module.queries_embedder.weight, std=10)
    return model, hf.MaskFormerImageProcessor(size=square(64))


def mask2former():
    sizes = dict.fromkeys(
        ["feature_size", "mask_feature_size", "hidden_dim", "dim_feedforward"], 32
    )
    sizes |= {"encoder_feedforward_dim": 32, "encoder_layers": 1, "decoder_layers": 2}
    config = hf.Mask2FormerConfig(
        backbone_config=swin(), num_queries=6, init_std=0.3, **sizes, **LABELS
    )
    processor = hf.Mask2FormerImageProcessor(size=square(64))
    return hf.Mask2FormerForUniversalSegmentation(config), processor


def depth_anything(**kind):
    config = hf.DepthAnythingConfig(
        backbone_config=dinov2(),
        reassemble_hidden_size=16,
        head_hidden_size=8,
        initializer_range=0.15,
        **NECK,
        **kind,
    )
    model = hf.DepthAnythingForDepthEstimation(config)
    torch.nn.init.constant_(model.head.conv3.bias, 1)
    processor = hf.DPTImageProcessor(size=square(28), keep_aspect_ratio=True, ensure_multiple_of=14)
    return model, processor


def dpt():
    model = positive(hf.DPTForDepthEstimation(dpt_config()), "head.head.4")
    return model, hf.DPTImageProcessor(size=square(32))


def dpt_on_dinov2():
    """Its processor pads to whole patches, and normalises values from 0 to 255."""
    model = hf.DPTForDepthEstimation(hf.DPTConfig(backbone_config=dinov2(), **NECK))
    processor = hf.DPTImageProcessor(
        do_resize=False,
        do_rescale=False,
        do_pad=True,
        size_divisor=14,
        image_mean=[123.675, 116.28, 103.53],
        image_std=[58.395, 57.12, 57.375],
    )
    return positive(model, "head.head.4"), processor


def canopy_height():
    backbone = hf.DINOv3ViTConfig(**VIT, out_indices=[1, 2, 3, 4], return_class_token=True)
    sizes = {"post_process_channels": [8] * 4, "fusion_hidden_size": 8, "head_hidden_size": 8}
    config = hf.CHMv2Config(backbone_config=backbone, number_output_channels=8, **sizes)
    return enlivened(hf.CHMv2ForDepthEstimation(config)), hf.CHMv2ImageProcessor()


def depth_pro():
    vit = {"model_type": "dinov2", "hidden_size": 16, "num_hidden_layers": 2, "patch_size": 4}
    vit |= {"num_attention_heads": 1, "image_size": 16}
    config = hf.DepthProConfig(
        **{f"{part}_model_config": dict(vit) for part in ("image", "patch", "fov")},
        patch_size=16,
        fusion_hidden_size=8,
        intermediate_hook_ids=[0],
        intermediate_feature_dims=[8],
        scaled_images_ratios=[0.5, 1],
        scaled_images_overlap_ratios=[0.0, 0.0],
        scaled_images_feature_dims=[8, 8],
        use_fov_model=True,
        num_fov_head_layers=1,
    )
    model = positive(hf.DepthProForDepthEstimation(config), "head.layers.4")
    torch.nn.init.constant_(model.fov_model.head.layers[-1].bias, 30)
    return model, hf.DepthProImageProcessor(size=square(32))


def glpn():
    """Its processor takes no photo under 32 pixels."""
    model = hf.GLPNForDepthEstimation(hf.GLPNConfig(**HIERARCHY, decoder_hidden_size=8))
    return enlivened(model), hf.GLPNImageProcessor()


def zoedepth():
    backbone = hf.BeitConfig(
        **VIT,
        image_size=32,
        out_features=STAGES,
        reshape_hidden_states=False,
        use_relative_position_bias=True,
    )
    sizes = {"bottleneck_features": 8, "bin_embedding_dim": 8, "num_relative_features": 8}
    config = hf.ZoeDepthConfig(backbone_config=backbone, **NECK, **sizes)
    processor = hf.ZoeDepthImageProcessor(size={"height": 64, "width": 96}, ensure_multiple_of=32)
    return enlivened(hf.ZoeDepthForDepthEstimation(config)), processor


MAKERS = [
    *(beit, data2vec, dpt_for_classes, mobilenet, mobilevit, mobilevit2, sapiens, segformer, tips),
    *(upernet, maskformer, mask2former),
    *(canopy_height, depth_anything, depth_pro, dpt, dpt_on_dinov2, glpn, tips_for_depth, zoedepth),
]


def saved(folder, model, processor):
    model.eval().save_pretrained(folder)
    processor.save_pretrained(folder)
    return f"hf:{folder}"
