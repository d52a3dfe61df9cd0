"""A U-Net that gives one mask."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from models.networks.layers import conv


class Level(nn.Module):
    def __init__(self, inputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        width, *deeper = widths
        self.enter = nn.Sequential(conv(inputs, width, 3), conv(width, width, 3))
        self.inner: nn.Module | None = None
        if deeper:
            self.inner = nn.Sequential(
                nn.MaxPool2d(2), Level(width, deeper), nn.ConvTranspose2d(deeper[0], width, 2, 2)
            )
            self.leave = nn.Sequential(conv(2 * width, width, 3), conv(width, width, 3))

    def forward(self, x: Tensor) -> Tensor:
        x = self.enter(x)
        return x if self.inner is None else self.leave(torch.cat([x, self.inner(x)], 1))


def unet() -> nn.Module:
    return nn.Sequential(Level(3, [16, 32, 64, 128, 256]), nn.Conv2d(16, 1, 1), nn.Sigmoid())
