"""Depth Anything, which gives inverse depth up to a scale and a shift.

    pixeldoubt eval examples.relative_depth:DepthAnything --dataset nyuv2 --align inverse \
      --out runs/depth-anything

The model gives no variance, so one is fitted on the validation split. Its out-of-distribution score
is how far it disagrees with itself on the mirror image.
"""

import torch
from transformers import AutoImageProcessor, AutoModelForDepthEstimation


class DepthAnything:
    """A method that takes one pass of an image, and one of its mirror image."""

    def __init__(self, model="depth-anything/Depth-Anything-V2-Small-hf"):
        self.processor = AutoImageProcessor.from_pretrained(model)
        self.model = AutoModelForDepthEstimation.from_pretrained(model, use_safetensors=True)
        self.model.to("cuda" if torch.cuda.is_available() else "cpu").eval()

    @torch.no_grad()
    def predict(self, image):
        """Return the (h, w) inverse depth and score of an (H, W, 3) RGB image."""
        pixels = self.processor(images=image, return_tensors="pt").pixel_values
        both = torch.cat([pixels, pixels.flip(-1)]).to(self.model.device)
        plain, mirrored = self.model(both).predicted_depth
        disagreement = (plain - mirrored.flip(-1)).abs() / plain.mean()
        return {"mean": plain, "score_mirror": disagreement}
