"""Networks that run in a millisecond or less: a policy, a forecaster and a recommender."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from models.networks.layers import Activation

NUMBERS, CATEGORIES, TABLE_ROWS, EMBEDDING = 13, 26, 10_000, 16


def mlp(*widths: int, activation: Activation = nn.ReLU) -> nn.Module:
    layers = [layer for a, b in pairwise(widths) for layer in (nn.Linear(a, b), activation())]
    return nn.Sequential(*layers[:-1])


class Recurrent(nn.Module):
    def __init__(self, cell: nn.RNNBase) -> None:
        super().__init__()
        self.cell, self.head = cell, nn.Linear(cell.hidden_size * (1 + cell.bidirectional), 8)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.cell(x)[0][:, -1])


class Recommender(nn.Module):
    """DLRM: it embeds numbers and categories, and takes the dot product of every pair."""

    def __init__(self) -> None:
        super().__init__()
        pairs = torch.tril_indices(CATEGORIES + 1, CATEGORIES + 1, -1)
        self.tables = nn.ModuleList(nn.Embedding(TABLE_ROWS, EMBEDDING) for _ in range(CATEGORIES))
        self.bottom = mlp(NUMBERS, 512, 256, 64, EMBEDDING)
        self.top = mlp(EMBEDDING + pairs.shape[1], 512, 256, 1)
        self.register_buffer("pairs", pairs)
        for table in self.tables:
            nn.init.normal_(table.weight, std=0.5)

    def forward(self, dense: Tensor, sparse: Tensor) -> Tensor:
        x = self.bottom(dense).relu()
        rows = [table(sparse[:, index]) for index, table in enumerate(self.tables)]
        features = torch.stack([x, *rows], 1)
        dots = (features @ features.transpose(1, 2))[:, self.pairs[0], self.pairs[1]]
        return self.top(torch.cat([x, dots], 1)).sigmoid()
