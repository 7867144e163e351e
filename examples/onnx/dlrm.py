"""A small DLRM with random weights. `python dlrm.py FILE` exports it to ONNX."""

import sys
from typing import Any

import torch
from torch import nn

DENSE = 13


class DLRM(nn.Module):
    """Scores `dense` features [batch, 13] with bags of `ids` [batch, tables, bag size]."""

    def __init__(self, tables: int = 4, rows: int = 20_000, width: int = 16, bag: int = 3) -> None:
        super().__init__()
        self.rows, self.bag = rows, bag
        self.tables = nn.ModuleList(nn.EmbeddingBag(rows, width) for _ in range(tables))
        self.bottom = nn.Sequential(nn.Linear(DENSE, 64), nn.ReLU(), nn.Linear(64, width))
        inputs = width + (tables + 1) ** 2
        self.top = nn.Sequential(nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, dense: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        own = self.bottom(dense)
        pooled = [table(ids[:, number]) for number, table in enumerate(self.tables)]
        features = torch.stack([own, *pooled], dim=1)
        pairs = (features @ features.transpose(1, 2)).flatten(1)
        return torch.sigmoid(self.top(torch.cat([own, pairs], dim=1)))[:, 0]

    def sample(self, batch: int) -> tuple[torch.Tensor, torch.Tensor]:
        ids = torch.randint(self.rows, (batch, len(self.tables), self.bag))
        return torch.rand(batch, DENSE), ids

    def export(self, path: str, dynamo: bool = True) -> None:
        batched: dict[str, Any] = {name: {0: "batch"} for name in ("dense", "ids")}
        options: dict[str, Any] = {"dynamic_shapes" if dynamo else "dynamic_axes": batched}
        names: dict[str, Any] = {"input_names": ["dense", "ids"], "output_names": ["score"]}
        torch.onnx.export(
            self.eval(), self.sample(2), path, dynamo=dynamo, verbose=False, **names, **options
        )


if __name__ == "__main__":
    torch.manual_seed(0)
    DLRM().export(sys.argv[1])
