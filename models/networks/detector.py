"""A one-stage detector with the layer sizes of YOLOv8n, and its box decoding."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.networks.layers import Residual, conv

SIZE, GRIDS = 640, (80, 40, 20)
CELLS = sum(side * side for side in GRIDS)
BINS, CLASSES = 16, 80


def silu(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> nn.Module:
    return conv(inputs, outputs, kernel, stride, activation=nn.SiLU)


def heads(outputs: int) -> nn.Module:
    return nn.ModuleList(
        nn.Sequential(
            silu(inputs, outputs, 3), silu(outputs, outputs, 3), nn.Conv2d(outputs, outputs, 1)
        )
        for inputs in (64, 128, 256)
    )


def doubled(x: Tensor) -> Tensor:
    return functional.interpolate(x, scale_factor=2.0)


class CrossStage(nn.Module):
    """Splits its channels, grows a chain from one half, and joins every link."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        count: int = 1,
        link: Callable[..., nn.Module] = nn.Sequential,
    ) -> None:
        super().__init__()
        self.half_width = half = outputs // 2
        self.enter, self.leave = silu(inputs, outputs), silu((2 + count) * half, outputs)
        self.links = nn.ModuleList(
            link(silu(half, half, 3), silu(half, half, 3)) for _ in range(count)
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.enter(x).split(self.half_width, 1))
        for link in self.links:
            parts.append(link(parts[-1]))
        return self.leave(torch.cat(parts, 1))


class Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(
            silu(3, 16, 3, 2),
            silu(16, 32, 3, 2),
            CrossStage(32, 32, 1, Residual),
            silu(32, 64, 3, 2),
            CrossStage(64, 64, 2, Residual),
        )
        self.middle = nn.Sequential(silu(64, 128, 3, 2), CrossStage(128, 128, 2, Residual))
        self.coarse = nn.Sequential(
            silu(128, 256, 3, 2), CrossStage(256, 256, 1, Residual), silu(256, 128)
        )
        self.pooled = silu(512, 256)
        self.up = nn.ModuleList([CrossStage(384, 128), CrossStage(192, 64)])
        self.shrink = nn.ModuleList([silu(64, 64, 3, 2), silu(128, 128, 3, 2)])
        self.down = nn.ModuleList([CrossStage(192, 128), CrossStage(384, 256)])
        self.boxes, self.classes = heads(4 * BINS), heads(CLASSES)
        cells = [(x + 0.5, y + 0.5, SIZE / n) for n in GRIDS for y in range(n) for x in range(n)]
        self.register_buffer("bins", torch.arange(float(BINS)).view(1, BINS, 1, 1))
        self.register_buffer("centres", torch.tensor(cells).T[:2].contiguous())
        self.register_buffer("strides", torch.tensor(cells).T[2:].contiguous())

    def features(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        fine = self.fine(x)
        middle = self.middle(fine)
        pools = [self.coarse(middle)]
        for _ in range(3):
            pools.append(functional.max_pool2d(pools[-1], 5, 1, 2))
        coarse = self.pooled(torch.cat(pools, 1))
        middle = self.up[0](torch.cat([doubled(coarse), middle], 1))
        fine = self.up[1](torch.cat([doubled(middle), fine], 1))
        middle = self.down[0](torch.cat([self.shrink[0](fine), middle], 1))
        return fine, middle, self.down[1](torch.cat([self.shrink[1](middle), coarse], 1))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        levels = zip(self.features(x), self.boxes, self.classes, strict=True)
        cells = [torch.cat([box(y), kind(y)], 1).flatten(2) for y, box, kind in levels]
        sides, scores = torch.cat(cells, 2).split([4 * BINS, CLASSES], 1)
        odds = sides.view(-1, 4, BINS, CELLS).transpose(1, 2).softmax(1)
        sides = functional.conv2d(odds, self.bins).view(-1, 4, CELLS)
        low, high = self.centres - sides[:, :2], self.centres + sides[:, 2:]
        return torch.cat([(low + high) / 2, high - low], 1) * self.strides, scores.sigmoid()
