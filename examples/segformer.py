"""A SegFormer with Monte Carlo dropout and an out-of-distribution score of its own.

    pixeldoubt eval examples.segformer:SegFormer --dataset cityscapes --out runs/segformer

`hf:ID` needs no code for the dropout. Start from this file to add anything else.
"""

import torch
from transformers import AutoImageProcessor, AutoModelForSemanticSegmentation


class SegFormer:
    """A method that takes `samples` passes of a Hugging Face model, with its dropout on."""

    def __init__(self, model="nvidia/segformer-b0-finetuned-cityscapes-1024-1024", samples=10):
        self.processor = AutoImageProcessor.from_pretrained(model)
        self.model = AutoModelForSemanticSegmentation.from_pretrained(model, use_safetensors=True)
        self.model.to("cuda" if torch.cuda.is_available() else "cpu").eval()
        for layer in self.model.modules():
            if isinstance(layer, torch.nn.Dropout):
                layer.train()
        self.samples = samples

    @torch.no_grad()
    def predict(self, image):
        """Yield each pass's (C, h, w) logits and (h, w) score, for an (H, W, 3) RGB image."""
        inputs = self.processor(images=image, return_tensors="pt").to(self.model.device)
        for _ in range(self.samples):
            logits = self.model(**inputs).logits[0]  # at a quarter of the input's size
            yield {"logits": logits, "score_max_logit": -logits.amax(0)}
