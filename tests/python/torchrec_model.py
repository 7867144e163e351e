"""A TorchRec model with a table of each kind, and the steps that train it."""

import pytest
import rowcall

torch = pytest.importorskip("torch")
torchrec = pytest.importorskip("torchrec")

from torch.distributed.optim import _apply_optimizer_in_backward  # noqa: E402
from torchrec.distributed import DistributedModelParallel, sharding_plan  # noqa: E402
from torchrec.distributed.embedding import EmbeddingCollectionSharder  # noqa: E402
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder  # noqa: E402
from torchrec.distributed.mc_embeddingbag import (  # noqa: E402
    ManagedCollisionEmbeddingBagCollectionSharder,
)
from torchrec.distributed.types import ShardingEnv, ShardingPlan  # noqa: E402
from torchrec.modules import mc_embedding_modules, mc_modules  # noqa: E402

nn = torch.nn

ROWS, WIDTH, SLOTS, INPUT_SIZE = 101, 8, 24, 4000
BAGS = "by_row", "by_column", "by_table", "replicated"
TABLES = {*BAGS, "sequence.embeddings.history", "films"}
# Ids that no batch of training has, on each side of each boundary between two or three ranks.
UNKNOWN = [1, 1333, 1334, 1999, 2000, 2667, 2668, 3999, 4000, 4001, 4002, 4003, 2**62, -1, -2, -3]


def collision_collection(
    tables=(("films", ["films"], "sum"),), device="cpu", weighted=False, remapped=False, **options
):
    """Each table is a name, its features and its pooling. Without pooling, it is a sequence."""
    shape = {"num_embeddings": SLOTS, "embedding_dim": WIDTH}
    device = torch.device(device)
    if tables[0][2] is None:
        configs = [torchrec.EmbeddingConfig(name=t, feature_names=f, **shape) for t, f, _ in tables]
        inner = torchrec.EmbeddingCollection(configs, device=device)
        kind = mc_embedding_modules.ManagedCollisionEmbeddingCollection
    else:
        configs = [
            torchrec.EmbeddingBagConfig(
                name=name,
                feature_names=features,
                pooling=torchrec.PoolingType[how.upper()],
                **shape,
            )
            for name, features, how in tables
        ]
        inner = torchrec.EmbeddingBagCollection(configs, weighted, device)
        kind = mc_embedding_modules.ManagedCollisionEmbeddingBagCollection
    options = {"input_hash_size": INPUT_SIZE} | options
    maps = {
        config.name: mc_modules.MCHManagedCollisionModule(
            SLOTS, device, mc_modules.LRU_EvictionPolicy(), eviction_interval=1, **options
        )
        for config in configs
    }
    return kind(inner, mc_modules.ManagedCollisionCollection(maps, configs), remapped)


class Ranker(nn.Module):
    def __init__(self, device="cpu"):
        super().__init__()
        shape = {"num_embeddings": ROWS, "embedding_dim": WIDTH}
        bags = [torchrec.EmbeddingBagConfig(name=n, feature_names=[n], **shape) for n in BAGS]
        history = torchrec.EmbeddingConfig(name="history", feature_names=["history"], **shape)
        self.bags = torchrec.EmbeddingBagCollection(bags, device=torch.device(device))
        self.sequence = torchrec.EmbeddingCollection([history], device=torch.device(device))
        self.managed = collision_collection(device=device)
        self.head = nn.Linear(WIDTH * (len(BAGS) + 2), 1)

    def forward(self, batch):
        pooled = self.bags(batch["bags"])
        columns = [pooled[name] for name in BAGS]
        columns.append(self.sequence(batch["history"])["history"].values())
        columns.append(self.managed(batch["films"])[0]["films"])
        return self.head(torch.cat(columns, dim=1)).squeeze(1)


def jagged(weights=None, **bags):
    """Each feature is a list of bags."""
    every_bag = [bag for feature in bags.values() for bag in feature]
    return torchrec.KeyedJaggedTensor(
        list(bags),
        torch.tensor([int(i) for bag in every_bag for i in bag], dtype=torch.int64),
        weights,
        lengths=torch.tensor(list(map(len, every_bag))),
    )


def raw_ids(step):
    """They drift from step to step, so that the map has to evict."""
    return [(611 * (3 * step + i) + 7) % INPUT_SIZE for i in range(8)]


def batch_of(items, seed):
    """One sample for each of those raw ids."""
    generator = torch.Generator().manual_seed(seed)

    def draw(length):
        return torch.randint(ROWS, (len(items), length), generator=generator)

    return {
        "bags": jagged(**{name: draw(2) for name in BAGS}),
        "history": jagged(history=draw(1)),
        "films": jagged(films=[[item] for item in items]),
    }


def sharded_ranker(dtensors=False):
    """On every rank of a job."""
    torch.manual_seed(0)
    size = torch.distributed.get_world_size()
    model = Ranker("meta")
    fused = [*model.sequence.parameters(), *model.managed.parameters()]
    fused += [model.bags.embedding_bags[name].weight for name in BAGS[:-1]]
    fuse(fused)
    sharders = {
        "bags": EmbeddingBagCollectionSharder(),
        "sequence": EmbeddingCollectionSharder(),
        "managed": ManagedCollisionEmbeddingBagCollectionSharder(),
    }
    ways = {
        "bags": {
            "by_row": sharding_plan.row_wise(),
            "by_column": sharding_plan.column_wise(ranks=[size - 1, 0]),
            "by_table": sharding_plan.table_wise(rank=size - 1),
            "replicated": sharding_plan.data_parallel(),
        },
        "sequence": {"history": sharding_plan.row_wise()},
        "managed": {"films": sharding_plan.row_wise()},
    }
    return shard(model, ways, sharders, dtensors)


def fuse(parameters):
    _apply_optimizer_in_backward(torch.optim.Adagrad, list(parameters), {"lr": 0.1})


def shard(model, ways, sharders, dtensors=False):
    """`ways` and `sharders` are by the path of a collection."""
    size = torch.distributed.get_world_size()
    plan = {
        path: sharding_plan.construct_module_sharding_plan(
            getattr(model, path), ways[path], sharder, size, size, device_type="cpu"
        )
        for path, sharder in sharders.items()
    }
    env = None
    if dtensors:
        mesh = torch.distributed.device_mesh.init_device_mesh("cpu", (size,))
        env = ShardingEnv.from_process_group(torch.distributed.group.WORLD)
        env.device_mesh, env.output_dtensor = mesh, True
    return DistributedModelParallel(
        model, env, torch.device("cpu"), ShardingPlan(plan), list(sharders.values())
    )


def adam(model):
    """For what is not updated in the backward pass. It moves rows that a batch does not touch."""
    rest = [p for p in model.parameters() if not hasattr(p, "_in_backward_optimizers")]
    return torch.optim.Adam(rest, lr=0.05)


def train(model, optimizer, steps, rank=0):
    model.train()
    for step in steps:
        optimizer.zero_grad()
        (model(batch_of(raw_ids(step), seed=10 * step + rank)) - 1).square().mean().backward()
        optimizer.step()


def score(model):
    """For ids that the map has, has evicted and has never seen, and for most other rows."""
    items = sorted({i for step in range(20) for i in raw_ids(step)}) + UNKNOWN
    with torch.no_grad():
        return model.eval()(batch_of(items, seed=999))


def served_ranker(client, head):
    model = Ranker("meta")
    model.head.load_state_dict(head)
    rowcall.torch.swap_embeddings(model, client)
    return model
