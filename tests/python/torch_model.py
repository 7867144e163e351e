"""A table, ids and models for the tests that need PyTorch."""

import pytest
import rowcall

torch = pytest.importorskip("torch")
nn = torch.nn

torch.manual_seed(0)
WEIGHT = torch.randn(20, 4)
IDS = torch.tensor([1, 19, 4, 4, 19, 3, 2, 9])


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


class Jagged:
    """What a collection reads of TorchRec's KeyedJaggedTensor. `lengths` is by feature."""

    def __init__(self, ids, lengths, weights=None):
        self._ids, self._lengths, self._weights = ids, lengths, weights

    def keys(self):
        return list(self._lengths)

    def values(self):
        return torch.as_tensor(self._ids)

    def lengths(self):
        return torch.tensor(list(self._lengths.values())).flatten()

    def weights_or_none(self):
        return self._weights


def collection_of(client, *tables, pooling="sum", **options):
    configs = [rowcall.torch.EmbeddingBagConfig(table, pooling=pooling) for table in tables]
    return rowcall.torch.EmbeddingBagCollection(client, configs, **options)


class Caller(nn.Module):
    """Calls one kind of remote module on a batch of ids."""

    def __init__(self, client, table, kind):
        super().__init__()
        self.kind = kind
        if kind == "EmbeddingBagCollection":
            self.layer = collection_of(client, table)
        else:
            self.layer = getattr(rowcall.torch, kind)(client, table)
        self.table = table

    def forward(self, ids):
        if self.kind == "EmbeddingBagCollection":
            return self.layer(Jagged(ids.flatten(), {self.table: [4, 4]})).values()
        return self.layer(ids)


KINDS = "Embedding", "EmbeddingBag", "EmbeddingBagCollection"
