"""Depth Anything, which gives inverse depth up to a scale and a shift.

    pixeldoubt eval examples.relative_depth:DepthAnything --dataset nyuv2 --align inverse \
      --out runs/depth-anything

It has no variance, so one is fitted on the validation split. The score is how far it disagrees with
itself on the mirror image.
"""

import torch
from transformers import AutoImageProcessor, AutoModelForDepthEstimation


class DepthAnything:
    def __init__(self, model="depth-anything/Depth-Anything-V2-Small-hf"):
        self.processor = AutoImageProcessor.from_pretrained(model)
        self.model = AutoModelForDepthEstimation.from_pretrained(model, use_safetensors=True)
        self.model.to("cuda" if torch.cuda.is_available() else "cpu").eval()

    @torch.no_grad()
    def predict(self, image):
        pixels = self.processor(images=image, return_tensors="pt").pixel_values
        both = torch.cat([pixels, pixels.flip(-1)]).to(self.model.device)
        plain, mirrored = self.model(both).predicted_depth
        gap = (plain - mirrored.flip(-1)).abs() / plain.mean()
        return {"mean": plain, "score_mirror": gap}
