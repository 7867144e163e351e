"""Models that are sharded over real gloo ranks: published live, tracked, and from checkpoints."""

import json
import os
import threading
import time
from concurrent.futures.process import BrokenProcessPool

import numpy as np
import pytest
import rowcall
import torchrec_model as rec
from harness import wait_for
from torch_ranks import Job

torch = pytest.importorskip("torch")
nn = torch.nn
assert_close = torch.testing.assert_close

WEIGHT = torch.arange(44.0).reshape(11, 4)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    with Job(tmp_path_factory.mktemp("job")) as job:
        yield job


def start_training(job, **options):
    def start(own):
        own.model = rec.sharded_ranker(**options)
        own.optimizer = rec.adam(own.model)
        rec.train(own.model, own.optimizer, range(3), own.rank)

    job.run(start)


def on_every_rank(job, live, function):
    """Checks that the ranks made one version between them, and waits until that is served."""
    before = live.client.describe().models["default"].version
    assert set(job.run(function)) == {before + 1}
    wait_for(lambda: live.client.describe().models["default"].version > before)
    assert not (live.repository / "default" / str(before + 2)).exists()
    return json.loads((live.repository / f"default/{before + 1}/manifest.json").read_text())


def assert_serves_the_model(job, live, served=None):
    expected, head = job.run(
        lambda own: (rec.score(own.model), own.model.module.head.state_dict())
    )[0]
    served = served or rec.served_ranker(live.client, head)
    served.head.load_state_dict(head)
    assert_close(rec.score(served), expected)
    return served


def spread():
    """A function for the ranks, which cuts a tensor that each of them has along an axis."""

    def cut(tensor, axis):
        from torch.distributed import tensor as dtensor

        mesh = dtensor.init_device_mesh("cpu", (torch.distributed.get_world_size(),))
        placement = dtensor.Replicate() if axis is None else dtensor.Shard(axis)
        return dtensor.distribute_tensor(tensor, mesh, [placement])

    return cut


def test_torchrec_trains_publishes_and_matches_its_scores_through_deltas(job, start_live):
    live = start_live()
    repository = live.repository
    start_training(job)
    manifest = on_every_rank(
        job, live, lambda own: rowcall.publish(repository, own.model, shards=3)
    )
    assert {table["name"] for table in manifest["tables"]} == rec.TABLES | {"first"}
    served = assert_serves_the_model(job, live)
    oldest = rec.raw_ids(0)[:3]
    assert not len(live.client.lookup_many({0: rowcall.Query("films", oldest)}).missing[0])

    job.run(lambda own: setattr(own, "tracker", rowcall.torch.DeltaTracker(own.model)))
    for steps in range(3, 4), range(4, 12), range(12, 13):
        job.run(lambda own, steps=steps: rec.train(own.model, own.optimizer, steps, own.rank))
        manifest = on_every_rank(job, live, lambda own: own.tracker.publish(repository))
        assert manifest["kind"] == "delta"
        assert_serves_the_model(job, live, served)

    evicted = rowcall.Query("films", oldest, on_missing="zeros")
    assert live.client.lookup_many({0: evicted}).missing[0].tolist() == [0, 1, 2]
    batches = [rec.batch_of(rec.raw_ids(12), 120 + rank)["bags"] for rank in (0, 1)]
    for name in "by_row", "by_column", "by_table":
        layer = json.loads(
            (repository / f"default/{manifest['version']}/{name}.layer.json").read_text()
        )
        touched = torch.cat([batch[name].values() for batch in batches]).unique()
        assert layer["parts"][0]["rows"] == len(touched)
    assert job.run(lambda own: own.tracker.publish(repository)) == [manifest["version"]] * 2


@pytest.mark.parametrize("dtensors", [False, True])
def test_a_state_dict_and_its_checkpoint(job, live, tmp_path, dtensors):
    repository = live.repository
    start_training(job, dtensors=dtensors)
    on_every_rank(job, live, lambda own: rowcall.publish(repository, own.model.state_dict()))
    assert_serves_the_model(job, live)

    def train_and_save(own):
        rec.train(own.model, own.optimizer, range(3, 9), own.rank)
        state = {"model": own.model.state_dict(), "optim": own.model.fused_optimizer.state_dict()}
        torch.distributed.checkpoint.save(state, checkpoint_id=tmp_path)

    job.run(train_and_save)
    assert b"momentum1" in (tmp_path / ".metadata").read_bytes()
    assert set(rowcall.read_tables(tmp_path)) == rec.TABLES
    live.publish(tmp_path)
    assert_serves_the_model(job, live)


def test_three_ranks_and_a_layer_that_was_swapped_for_two(job, live, tmp_path):
    repository = live.repository
    start_training(job)
    on_every_rank(job, live, lambda own: rowcall.publish(repository, own.model))
    served = assert_serves_the_model(job, live)
    with Job(tmp_path, 3) as three:
        start_training(three)
        on_every_rank(three, live, lambda own: rowcall.publish(repository, own.model))
        assert_serves_the_model(three, live, served)

        def train_and_save(own):
            rec.train(own.model, own.optimizer, [3], own.rank)
            torch.distributed.checkpoint.save(own.model.state_dict(), checkpoint_id=tmp_path / "c")

        three.run(train_and_save)
        from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

        dcp_to_torch_save(tmp_path / "c", tmp_path / "gathered.pt")
        for source in "c", "gathered.pt":
            live.publish(tmp_path / source)
            assert_serves_the_model(three, live, served)


def test_sharded_tensors_as_entries_of_the_dict(job, live):
    repository, cut = live.repository, spread()

    def publish(own):
        from torch.distributed._shard import sharded_tensor

        corner = [6 * own.rank, 0]
        rows = WEIGHT[corner[0] :][:6].clone()
        shard = sharded_tensor.Shard.from_tensor_and_offsets(rows, corner, own.rank)
        tables = {
            "sharded": sharded_tensor.init_from_local_shards([shard], 11, 4),
            "rows": cut(WEIGHT, 0),
            "columns": cut(WEIGHT.bfloat16(), 1),
            "copies": cut(WEIGHT, None),
            "one_row": cut(WEIGHT[:1], 0),
            "cubes": cut(WEIGHT.reshape(11, 2, 2), 2),
            "keyed": rowcall.Keyed(cut(torch.arange(11) * 5, 0), cut(WEIGHT, 1)),
            "worded": rowcall.Keyed(list("abcdefghijk"), cut(WEIGHT, 0)),
            "plain": WEIGHT.numpy(),
        }
        return rowcall.publish(repository, tables, shards=3)

    on_every_rank(job, live, publish)
    ids = dict.fromkeys(["sharded", "rows", "columns", "copies", "cubes", "plain"], np.arange(11))
    for table, keys in (ids | {"keyed": np.arange(11) * 5, "worded": list("abcdefghijk")}).items():
        assert np.array_equal(
            live.client.lookup(table, keys, dtype="float32").reshape(11, 4), WEIGHT
        )
    assert np.array_equal(live.client.lookup("one_row", [0]), WEIGHT[:1])


def test_a_fully_sharded_module_and_a_choice_of_its_tables(job, live):
    repository = live.repository

    def publish(own):
        from torch.distributed.fsdp import fully_shard

        layers = {"a": nn.Embedding.from_pretrained(WEIGHT), "b": nn.Embedding(3, 4)}
        own.module = fully_shard(nn.Sequential(*layers.values()))
        return rowcall.publish(repository, rowcall.read_tables(own.module, tensors={"fsdp": "0"}))

    on_every_rank(job, live, publish)
    assert np.array_equal(live.client.lookup("fsdp", np.arange(11)), WEIGHT)
    on_every_rank(job, live, lambda own: rowcall.publish(repository, {"layer": own.module[0]}))
    assert np.array_equal(live.client.lookup("layer", np.arange(11)), WEIGHT)
    job.run(lambda own: own.module.unshard())
    on_every_rank(job, live, lambda own: rowcall.publish(repository, own.module))


@pytest.mark.parametrize("dtensors", [False, True])
def test_half_precision_and_several_chunks_on_a_rank(job, live, dtensors):
    repository = live.repository

    def publish(own):
        half = {"num_embeddings": 11, "embedding_dim": 16, "data_type": rec.torchrec.DataType.FP16}
        configs = [rec.torchrec.EmbeddingBagConfig(name=name, **half) for name in ("cut", "far")]
        ways = {
            "cut": rec.sharding_plan.column_wise(ranks=[1, 0, 1, 0]),
            "far": rec.sharding_plan.table_wise(rank=1),
        }
        bags = rec.torchrec.EmbeddingBagCollection(configs, device=torch.device("meta"))
        rec.fuse(bags.parameters())
        sharders = {"0": rec.EmbeddingBagCollectionSharder()}
        own.model = rec.shard(nn.Sequential(bags), {"0": ways}, sharders, dtensors)
        return rowcall.publish(repository, own.model)

    def look_up(own):
        every_row = [[i] for i in range(11)]
        pooled = own.model(rec.jagged(cut=every_row, far=every_row)).wait().to_dict()
        return {name: rows.detach().numpy() for name, rows in pooled.items()}

    on_every_rank(job, live, publish)
    for name, rows in job.run(look_up)[0].items():
        served = live.client.lookup(name, np.arange(11))
        assert served.dtype == np.float16
        assert np.array_equal(served, rows)


def test_a_single_layer_that_torchrec_sharded(job, live):
    repository = live.repository

    def publish(own):
        from torchrec.distributed.embeddingbag import EmbeddingBagSharder

        model = nn.ModuleDict({"single": nn.EmbeddingBag(11, 4, mode="sum", device="meta")})
        ways = {"single": {"weight": rec.sharding_plan.row_wise()}}
        rec.fuse(model.parameters())
        own.model = rec.shard(model, ways, {"single": EmbeddingBagSharder()})
        return rowcall.publish(repository, own.model)

    def look_up(own):
        return (
            own.model.module["single"](torch.arange(11), torch.arange(12)).wait().detach().numpy()
        )

    on_every_rank(job, live, publish)
    assert np.array_equal(live.client.lookup("single", np.arange(11)), job.run(look_up)[0])


def test_one_rank_alone_publishes_an_unsharded_model(job, tmp_path):
    def publish(own):
        model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Embedding(3, 4)))
        if own.rank == 1:
            tracker = rowcall.torch.DeltaTracker(model)
            return rowcall.publish(tmp_path, model), tracker.publish(tmp_path, model="tracked")
        return None

    assert job.run(publish) == [None, (1, 1)]


def test_a_job_without_gloo_gets_a_group_of_its_own(job, tmp_path):
    cut = spread()

    def publish(own):
        dist = torch.distributed
        groups = dist.get_pg_count()
        with pytest.MonkeyPatch.context() as patch:
            table = cut(WEIGHT, 0)
            patch.setattr(dist, "get_backend_config", lambda: "cuda:nccl")
            versions = [rowcall.publish(tmp_path, {"t": table}) for _ in range(2)]
        return versions, dist.get_pg_count() - groups

    assert job.run(publish) == [([1, 2], 1)] * 2


def test_no_rank_holds_a_whole_table(job, tmp_path):
    def publish(own):
        from torch.distributed import tensor as dtensor

        mesh = dtensor.init_device_mesh("cpu", (2,))
        table = dtensor.ones(2**18, 256, device_mesh=mesh, placements=[dtensor.Shard(0)])
        model = nn.Sequential(nn.Embedding.from_pretrained(table))

        def megabytes(field):
            lines = dict(line.split(":") for line in open("/proc/self/status"))  # noqa: SIM115
            return int(lines[field].split()[0]) / 1024

        with open("/proc/self/clear_refs", "w") as file:
            file.write("5")
        before = megabytes("VmRSS")
        tracker = rowcall.torch.DeltaTracker(model)
        rowcall.publish(tmp_path, model)
        table.to_local().add_(1)
        return tracker.publish(tmp_path), megabytes("VmHWM") - before

    for version, growth in job.run(publish):
        assert version == 2
        assert growth < 90, "the other rank's half has 128 MiB"


def test_an_error_on_one_rank_is_raised_on_all(job, tmp_path):
    cut = spread()
    job.run(lambda own: setattr(own, "table", cut(WEIGHT, 0)))

    def partial(own):
        from torch.distributed.tensor import DTensor, Partial

        return {"t": DTensor.from_local(WEIGHT, own.table.device_mesh, [Partial()])}

    def with_a_nan(own):
        return {"t": cut(WEIGHT.index_fill(0, torch.tensor([9]), torch.nan), 0)}

    calls = {
        "cannot name a model": lambda own: {"model": "ok" if own.rank == 0 else "/"},
        "shards is 1 to": lambda own: {"shards": own.rank},
        "the same call on every rank": lambda own: {"tables": {f"t{own.rank}": own.table}},
        "differs between ranks": lambda own: {
            "tables": {"t": [own.table, own.table.half()][own.rank]}
        },
        "partial sums": lambda own: {"tables": partial(own)},
        "row 9 has a value": lambda own: {"tables": with_a_nan(own), "dtype": "q8"},
    }
    for text, options in calls.items():

        def publish(own, options=options):
            rowcall.publish(tmp_path, **{"tables": {"t": own.table}} | options(own))

        for error in job.errors(publish):
            assert isinstance(error, rowcall.InvalidArgumentError)
            assert text in str(error)

    def fail_to_read(own):
        def read(*_):
            raise MemoryError(threading.Lock())  # Which cannot be pickled.

        with pytest.MonkeyPatch.context() as patch:
            if own.rank == 1:
                patch.setattr(rowcall._torch.sharded.Share, "read", read)
            rowcall.publish(tmp_path, {"t": own.table})

    assert ["MemoryError" in str(error) for error in job.errors(fail_to_read)] == [True, True]
    assert job.run(lambda own: rowcall.publish(tmp_path, {"t": own.table})) == [1, 1]


@pytest.mark.parametrize(
    ("victim", "moment"), [(1, "before"), (2, "reading"), (1, "after its rows"), (0, "reading")]
)
def test_a_rank_that_dies_publishes_nothing_and_hangs_nobody(tmp_path, victim, moment):
    cut, repository = spread(), tmp_path / "repository"

    def publish(own):
        share, read = rowcall._torch.sharded.Share, rowcall._torch.sharded.Share.read
        if own.rank == victim and moment == "before":
            os._exit(1)
        if own.rank == victim and moment == "reading":
            share.read = lambda *_: os._exit(1)
        if own.rank == 2 and moment == "after its rows":  # The last rank is read last.
            share.read = lambda *arguments: (
                os.kill(pids[victim], 9) or time.sleep(0.5) or read(*arguments)
            )
        rowcall.publish(repository, {"t": own.table})

    with Job(tmp_path, 3) as job:
        pids = job.run(lambda own: setattr(own, "table", cut(WEIGHT, 0)) or os.getpid())
        errors = job.errors(publish)
    assert isinstance(errors.pop(victim), BrokenProcessPool)
    for error in errors:
        assert isinstance(error, rowcall.UnavailableError)
        assert f"rank {victim} has died" in str(error)
    assert not list(repository.glob("*/*/manifest.json"))


def test_the_groups_timeout_bounds_a_wait_but_not_a_publish(tmp_path):
    cut = spread()

    def publish_slowly(own):
        read = rowcall._torch.sharded.Share.read
        with pytest.MonkeyPatch.context() as patch:
            if own.rank == 0:  # Rank 1 holds none of these rows, and has nothing to do.
                patch.setattr(
                    rowcall._torch.sharded.Share, "read", lambda *a: time.sleep(0.6) or read(*a)
                )
            patch.setattr(rowcall._torch.chunks, "rows_per_block", lambda _: 1)
            return rowcall.publish(tmp_path / "repository", {"t": own.table})

    with Job(tmp_path, timeout=5) as job:
        job.run(lambda own: setattr(own, "table", cut(WEIGHT, None)))
        assert job.run(publish_slowly) == [1, 1]
        alone, _ = job.errors(lambda own: own.rank or rowcall.publish(tmp_path, {"t": own.table}))
    assert isinstance(alone, rowcall.UnavailableError)
    assert "every rank must make the call" in str(alone)


def test_what_the_ranks_save_in_other_ways(job, tmp_path):
    cut = spread()

    def save(own):
        state = {"rows_emb": cut(WEIGHT, 0), "columns_emb": cut(WEIGHT, 1), "copied_emb": WEIGHT}
        torch.save(state, tmp_path / f"{own.rank}.pt")
        torch.distributed.checkpoint.save(
            state, checkpoint_id=tmp_path / "c", use_collectives=False
        )

    job.run(save)
    assert not (tmp_path / "c/.metadata").exists()
    tables = rowcall.read_tables(tmp_path / "c")
    assert [np.array_equal(table, WEIGHT) for table in tables.values()] == [True] * 3
    (tmp_path / "c/__1.metadata").unlink()
    with pytest.raises(
        ValueError, match=r"has a gap: no chunk holds its values at \[(6, 0|0, 2)\]"
    ):
        rowcall.read_tables(tmp_path / "c")
    with pytest.raises(ValueError, match="only one rank's share"):
        rowcall.read_tables(tmp_path / "0.pt")


def test_a_sharded_model_cannot_be_swapped(job):
    start_training(job)
    for error in job.errors(lambda own: rowcall.torch.swap_embeddings(own.model, None)):
        assert "build it again without DistributedModelParallel" in str(error)
