"""Tiny random models of transformers, each with its image processor."""

import torch
import transformers as hf

LABELS = {"id2label": dict(enumerate(["Person", "road", "CAR"]))}


def segformer(**labels):
    sizes = {"hidden_sizes": [8] * 4, "depths": [1] * 4, "num_attention_heads": [1] * 4}
    config = hf.SegformerConfig(
        **sizes, decoder_hidden_size=16, initializer_range=0.15, **labels or LABELS
    )
    processor = hf.SegformerImageProcessor(size={"height": 32, "width": 32})
    return hf.SegformerForSemanticSegmentation(config), processor


def mask2former():
    stages = [f"stage{index}" for index in range(1, 5)]
    backbone = hf.SwinConfig(
        embed_dim=8, depths=[1] * 4, num_heads=[1] * 4, window_size=2, out_features=stages
    )
    sizes = dict.fromkeys(
        ["feature_size", "mask_feature_size", "hidden_dim", "dim_feedforward"], 32
    )
    sizes |= {"encoder_feedforward_dim": 32, "encoder_layers": 1, "decoder_layers": 2}
    config = hf.Mask2FormerConfig(
        backbone_config=backbone, num_queries=6, init_std=0.3, **sizes, **LABELS
    )
    processor = hf.Mask2FormerImageProcessor(size={"height": 64, "width": 64})
    return hf.Mask2FormerForUniversalSegmentation(config), processor


def depth_anything(**kind):
    sizes = {"hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 1, "image_size": 28}
    backbone = hf.Dinov2Config(**sizes, out_indices=[1, 2, 3, 4], reshape_hidden_states=False)
    sizes = {"reassemble_hidden_size": 16, "neck_hidden_sizes": [8] * 4, "fusion_hidden_size": 8}
    config = hf.DepthAnythingConfig(
        backbone_config=backbone, head_hidden_size=8, initializer_range=0.15, **sizes, **kind
    )
    model = hf.DepthAnythingForDepthEstimation(config)
    torch.nn.init.constant_(model.head.conv3.bias, 1)
    processor = hf.DPTImageProcessor(
        size={"height": 28, "width": 28}, keep_aspect_ratio=True, ensure_multiple_of=14
    )
    return model, processor


def saved(folder, model, processor):
    model.eval().save_pretrained(folder)
    processor.save_pretrained(folder)
    return f"hf:{folder}"
