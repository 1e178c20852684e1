"""Modules as a user would write them."""

import torch
from torch import nn


class Small(nn.Sequential):
    def __init__(self, channels, width=8):
        super().__init__(
            nn.Conv2d(3, width, 3, stride=2, padding=1),
            nn.ReLU(inplace=True),
            nn.Dropout2d(0.5),
            nn.Conv2d(width, channels, 1, bias=False),
        )

    def forward(self, images):
        images.view(len(images), -1).mul_(2)  # in place, and only in torch's usual layout
        return super().forward(images)


class Linear(nn.Conv2d):
    def __init__(self, channels):
        super().__init__(3, channels, 1)


class Scaled(Small):
    def forward(self, images):
        return 10 * super().forward(images)


class Dictionary(Small):
    def forward(self, images):
        return {"out": super().forward(images)}


class Lazy(nn.Sequential):
    def __init__(self, channels, width):
        super().__init__(nn.Dropout(), nn.LazyConv2d(channels, 1))


class Noisy(Small):
    """It draws from torch's generator in evaluation too."""

    def forward(self, images):
        output = super().forward(images)
        return output + 0.01 * torch.randn_like(output)


class Trained(Small):
    """It says 10 m everywhere, as if it had learnt to."""

    def forward(self, images):
        return 0 * super().forward(images) + 10
