"""A table, and a model with tied weights, for the tests that need PyTorch."""

import pytest

torch = pytest.importorskip("torch")
nn = torch.nn

torch.manual_seed(0)
WEIGHT = torch.randn(20, 4)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.word_embeddings = nn.Embedding(20, 4, padding_idx=0)
        self.towers = nn.ModuleList([nn.EmbeddingBag(20, 4, mode="max"), nn.Embedding(20, 4)])
        self.towers[1].weight = self.word_embeddings.weight
        self.dense = nn.Linear(4, 4)
        self.head = nn.Linear(4, 20, bias=False)
        self.head.weight = self.word_embeddings.weight

    def forward(self, ids):
        mixed = self.word_embeddings(ids).sum(1) + self.towers[0](ids) + self.towers[1](ids[:, 0])
        return self.head(self.dense(mixed))
