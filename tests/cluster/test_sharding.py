"""Rows come back as stored, wherever they are held."""

import numpy as np
import pytest
from harness import query, rowcall, rowcall_json
from ml_dtypes import bfloat16
from safetensors.numpy import load_file, save_file

PLACEMENTS = {
    "mod": [[0, 5, 10], [1, 6, 11], [2, 7, 12], [3, 8], [4, 9]],
    "div": [[0, 1, 2], [3, 4, 5], [6, 7, 8], [9, 10], [11, 12]],
}
DTYPES = "float16 float32 float64 int8 uint8 int16 int32 int64 bool".split()  # noqa: SIM905


def assert_same_bits(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert found.tobytes() == expected.tobytes()


def test_ids_of_rank_two_on_a_table_of_rank_three(lab):
    table = np.array([[[2], [1]], [[3], [4]], [[6], [7]]], np.int64)
    cluster = lab.cluster(*lab.table("t", table), shards=2)
    ids = [[0, 1], [1, 0], [0, 0]]
    for server in cluster.servers:
        assert_same_bits(server.api.lookup("t", ids), table[np.array(ids)])
    assert rowcall_json("lookup", "--target", cluster.target, "t", ids) == {
        "version": 1,
        "dtype": "int64",
        "shape": [3, 2, 2, 1],
        "values": [2, 1, 3, 4, 3, 4, 2, 1, 2, 1, 2, 1],
    }


@pytest.mark.parametrize("strategy", PLACEMENTS)
def test_thirteen_ids_fall_on_five_shards(lab, strategy):
    table = np.arange(1, 14, dtype=np.float32).reshape(13, 1)
    cluster = lab.cluster(*lab.table("t", table), shards=5, strategy=strategy)
    held = [server.models[0].tables[0].rows for server in cluster.api.describe().servers]
    assert held == [3, 3, 3, 2, 2]

    # With all the others stopped, a server can only answer from what it holds itself.
    for server, ids in zip(cluster.servers, PLACEMENTS[strategy], strict=True):
        cluster.kill()
        server.start().await_ready()
        reply = server.api.request(query("t", range(13)), allow_partial=True)
        assert sorted(set(range(13)) - set(reply.unavailable[0])) == ids
        assert reply.values[0].ravel().tolist() == [i + 1 if i in ids else 0 for i in range(13)]


def test_every_type_and_file_layout_comes_back_bit_for_bit(lab):
    noise = np.random.default_rng(1).bytes(23 * 6 * 8)  # NaN payloads and subnormals too.
    tables = {name: np.frombuffer(noise, name, 23 * 6).reshape(23, 2, 3) for name in DTYPES}
    tables["bool"] = tables["uint8"] > 127
    tables["fortran"] = np.asfortranarray(tables["float32"])
    tables["scalars"] = tables["float64"][:, 0, 0]
    flags = [flag for name, rows in tables.items() for flag in lab.table(name, rows)]

    tables["swapped"] = tables["int32"]
    flags += lab.table("swapped", tables["int32"].astype(">i4"))
    tables["bfloat16"] = tables["int16"].view(bfloat16)
    save_file({"emb:0": tables["bfloat16"]}, lab.directory / "model.safetensors")
    flags += ["--table", f"bfloat16={lab.directory / 'model.safetensors'}:emb:0"]

    ids = np.array([22, 0, 7, 7, 13])
    reply = lab.cluster(*flags, shards=3).api.request(*(query(name, ids) for name in tables))
    for found, rows in zip(reply.values, tables.values(), strict=True):
        assert_same_bits(found, rows[ids])


@pytest.mark.parametrize("saved_by", ["mod", "div"])
def test_a_table_in_parts_is_served_on_any_number_of_shards(lab, saved_by):
    table = np.arange(26, dtype=np.float32).reshape(13, 2)
    parts = [str(lab.save(f"part{i}", table[ids])) for i, ids in enumerate(PLACEMENTS[saved_by])]
    cluster = lab.cluster("--table", "t=" + ",".join(parts), "--parts-strategy", saved_by, shards=2)
    assert_same_bits(cluster.api.lookup("t", range(13)), table)


def test_replies_far_above_four_mebibytes(lab):
    table = np.random.default_rng(2).random((5000, 64), np.float32)
    ids = np.random.default_rng(3).integers(0, 5000, 150_000)
    cluster = lab.cluster(*lab.table("t", table), shards=3)
    for api in (cluster.api, lab.gateway(cluster).api):
        assert_same_bits(api.lookup("t", ids), table[ids])

    some = ids[:20_000]
    text = "\n".join(map(str, some))
    reply = rowcall_json("lookup", "--target", cluster.target, "t", "@-", stdin=text)
    assert reply["values"] == table[some].ravel().tolist()


def test_mirrored_tables_need_no_other_shard(lab):
    small, large = np.arange(8.0).reshape(4, 2), np.arange(4000.0).reshape(1000, 4)
    flags = [*lab.table("small", small), *lab.table("large", large)]
    flags += lab.table("words", small, keys=["a", "b", "c", "d"])
    cluster = lab.cluster(*flags, shards=3, mirror_below="1KiB")
    for server in cluster.api.describe().servers:
        held = {table.name: (table.rows, table.mirrored) for table in server.models[0].tables}
        assert held["small"] == held["words"] == (4, True)
        assert held["large"] in [(333, False), (334, False)]

    gateway = lab.gateway(cluster)
    cluster.server(0).kill()
    cluster.server(2).kill()
    for api in (cluster.api, gateway.api):
        reply = api.request(query("small", range(4)), query("words", list("dcba")))
        assert_same_bits(reply.values[0], small)
        assert_same_bits(reply.values[1], small[::-1])


def test_keys_are_spread_and_compared_exactly(lab):
    numbers = np.array([0, -1, -(2**63), 2**63 - 1, 2**53, 2**53 + 1, *range(1, 295)])
    words = ["cat", "Cat", "cat ", "caf\u00e9", "cafe\u0301", b"\xff\xfe", "007", "7"]
    rows = np.arange(1.0, 301).reshape(300, 1)
    flags = [*lab.table("numbers", rows, numbers), *lab.table("words", rows[:8], words)]
    cluster = lab.cluster(*flags, shards=3)

    held = [server.models[0].tables[0].rows for server in cluster.api.describe().servers]
    assert sum(held) == 300
    assert min(held) > 70
    assert_same_bits(cluster.api.lookup("numbers", numbers), rows)
    assert_same_bits(cluster.api.lookup("numbers", [str(2**64 - 1), "-1"]), rows[[1, 1]])
    as_bytes = [word if isinstance(word, bytes) else word.encode() for word in words]
    assert_same_bits(cluster.api.lookup("words", as_bytes), rows[:8])


@pytest.mark.download
@pytest.mark.parametrize("strategy", ["mod", "div"])
def test_every_row_of_a_real_model(lab, strategy):
    hub = pytest.importorskip("huggingface_hub")
    try:
        path = hub.hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
    except Exception as error:  # The hub raises many kinds, its HTTP library's too.
        pytest.skip(f"cannot download the model: {error}")
    tensor = "embeddings.word_embeddings.weight"
    table = load_file(path)[tensor]
    assert table.shape == (30522, 384)

    cluster = lab.cluster("--table", f"words={path}:{tensor}", shards=3, strategy=strategy)
    assert_same_bits(cluster.api.lookup("words", np.arange(len(table))), table)
    assert "10174 rows" in rowcall("describe", "--target", cluster.target).stdout
