"""Small image classifiers, with the layer sizes of their papers."""

from collections.abc import Sequence

from torch import Tensor, nn

from models.networks.layers import Activation, Residual, conv

CLASSES = 1000


def classifier(layers: Sequence[nn.Module], width: int) -> nn.Module:
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, CLASSES))


class Excite(nn.Sequential):
    def __init__(self, width: int, squeezed: int, activation: Activation) -> None:
        super().__init__(
            nn.AdaptiveAvgPool2d(1),
            nn.Conv2d(width, squeezed, 1),
            activation(),
            nn.Conv2d(squeezed, width, 1),
            nn.Sigmoid(),
        )

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) * x


def mobile_network(
    stages: Sequence[tuple[int, int, int, int, int]], activation: Activation, excites: bool
) -> nn.Module:
    """Each stage is its expansion, kernel, stride, channels and number of inverted blocks."""
    layers, width = [conv(3, 32, 3, 2, activation=activation)], 32
    for expansion, kernel, first_stride, outputs, count in stages:
        for stride in [first_stride, *[1] * (count - 1)]:
            wide = width * expansion
            gate = [Excite(wide, width // 4, activation)] if excites else []
            block = [conv(width, wide, activation=activation)] if expansion > 1 else []
            block += [conv(wide, wide, kernel, stride, wide, activation), *gate]
            block.append(conv(wide, outputs, activation=nn.Identity))
            layers.append((Residual if stride == 1 and width == outputs else nn.Sequential)(*block))
            width = outputs
    return classifier([*layers, conv(width, 1280, activation=activation)], 1280)


def efficientnet_b0() -> nn.Module:
    stages = [(1, 3, 1, 16, 1), (6, 3, 2, 24, 2), (6, 5, 2, 40, 2), (6, 3, 2, 80, 3)]
    stages += [(6, 5, 1, 112, 3), (6, 5, 2, 192, 4), (6, 3, 1, 320, 1)]
    return mobile_network(stages, nn.SiLU, excites=True)


def mobilenetv2() -> nn.Module:
    """As torchvision has it, with the padding inside the convolutions."""
    stages = [(1, 3, 1, 16, 1), (6, 3, 2, 24, 2), (6, 3, 2, 32, 3), (6, 3, 2, 64, 4)]
    stages += [(6, 3, 1, 96, 3), (6, 3, 2, 160, 3), (6, 3, 1, 320, 1)]
    return mobile_network(stages, nn.ReLU6, excites=False)


class Bottleneck(nn.Module):
    GROUP_WIDTH = 8

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        gate = Excite(outputs, inputs // 4, nn.ReLU)
        self.body = nn.Sequential(
            conv(inputs, outputs),
            conv(outputs, outputs, 3, stride, outputs // self.GROUP_WIDTH),
            gate,
            conv(outputs, outputs, activation=nn.Identity),
        )
        self.skip = nn.Identity()
        if inputs != outputs:
            self.skip = conv(inputs, outputs, 1, stride, activation=nn.Identity)

    def forward(self, x: Tensor) -> Tensor:
        return (self.body(x) + self.skip(x)).relu()


def regnet_y_400mf() -> nn.Module:
    layers, width = [conv(3, 32, 3, 2)], 32
    for outputs, count in [(48, 1), (104, 3), (208, 6), (440, 6)]:
        for index in range(count):
            layers.append(Bottleneck(width, outputs, 1 if index else 2))
            width = outputs
    return classifier(layers, width)
