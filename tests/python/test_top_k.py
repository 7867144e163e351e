"""What top_k() takes and returns. tests/cluster/test_top_k.py checks the ranking itself."""

import asyncio

import numpy as np
import pytest
import rowcall
from numpy.testing import assert_allclose, assert_array_equal

ITEMS = np.random.default_rng(0).normal(size=(200, 16)).astype(np.float32)
ORDER = np.argsort(-ITEMS[:3] @ ITEMS.T)
WORDS = ["cat", "café", b"\xff\0", ""]


@pytest.fixture(scope="module")
def client(live, any_client):
    live.publish(
        {
            "items": ITEMS,
            "wide": ITEMS.astype(np.float64),
            "hashed": rowcall.Keyed([5, 2**63 + 1, -7], np.eye(3, dtype=np.float32)),
            "words": rowcall.Keyed(WORDS, np.eye(4, dtype=np.float16)),
            "empty": np.zeros((0, 16), np.float32),
            "counts": np.ones((2, 16), np.int32),
        },
        waive=["empty"],
    )
    return any_client


def test_one_vector_gives_flat_arrays_and_a_batch_gives_matrices(client):
    best = client.top_k("items", ITEMS[0], 4)
    assert_array_equal(best.ids, ORDER[0, :4], strict=True)
    assert_allclose(best.scores, ITEMS[best.ids] @ ITEMS[0], rtol=1e-5)
    assert (best.version, best.failed_shards) == (client.describe().models["default"].version, ())
    best = client.top_k("wide", ITEMS[:3].tolist())
    assert_array_equal(best.ids, ORDER[:, :10], strict=True)
    assert (best.scores.shape, best.scores.dtype) == ((3, 10), np.float64)
    assert client.top_k("items", ITEMS[:12], 1, metric="cosine").ids.T.tolist() == [[*range(12)]]


@pytest.mark.parametrize("form", [list, set, np.array, tuple])
def test_among_and_exclude_take_any_collection(client, form):
    first, second, third = ORDER[0, :3].tolist()
    assert client.top_k("items", ITEMS[0], 2, exclude=form([first, 999])).ids.tolist() == [
        second,
        third,
    ]
    assert client.top_k("items", ITEMS[0], among=form([third, first])).ids.tolist() == [
        first,
        third,
    ]
    assert client.top_k("items", ITEMS[0], among=form([])).ids.size == 0
    best = client.top_k("items", ITEMS[:2], 1, exclude=[form([]), form(ORDER[1, :5].tolist())])
    assert best.ids.tolist() == [[first], [ORDER[1, 5]]]


def test_nothing_is_padded(client):
    best = client.top_k("items", ITEMS[:2], 500, exclude=[range(199), []])
    assert [one.tolist() for one in best.ids] == [[199], ORDER[1].tolist()]
    assert [len(one) for one in best.scores] == [1, 200]
    assert client.top_k("empty", ITEMS[:2]).ids.shape == (2, 0)
    assert client.top_k("items", ITEMS[:0]).ids.shape == (0, 0)


def test_keys_come_back_in_a_form_that_lookups_take(client):
    best = client.top_k("words", [1, 2, 3, 4], exclude=["cat"])
    assert best.ids.tolist() == ["", "\udcff\0", "café"]
    assert_array_equal(client.lookup("words", best.ids), np.eye(4)[:0:-1])
    assert client.top_k("words", [1, 2, 3, 4], exclude=best.ids).ids.tolist() == ["cat"]
    assert client.top_k("words", [0, 0, 0, 1], 1).ids.tolist() == [""]
    best = client.top_k("hashed", [1, 2, 3])
    assert_array_equal(client.lookup("hashed", best.ids), np.eye(3)[::-1])
    assert client.top_k("hashed", [1, 2, 3], exclude=[2**63 + 1]).ids.tolist() == [-7, 5]


def test_it_shares_a_request_with_other_queries(client):
    ranked = rowcall.TopK("items", ITEMS[0], among=[777, 0], on_missing="skip")
    reply = client.lookup_many({"best": ranked, "row": rowcall.Query("items", 3)})
    assert (reply.best["best"].ids.tolist(), reply.missing["best"].tolist()) == ([0], [0])
    assert list(reply) == ["row"]
    assert_array_equal(reply["row"], ITEMS[3])
    with pytest.raises(KeyError, match=r"reply\.best"):
        reply["best"]


def test_it_reads_the_version_of_a_snapshot(live, client):
    live.publish({"changing": np.eye(2)})
    with client.snapshot():
        before = client.top_k("changing", [1, 0], 1)
        live.publish({"changing": np.eye(2)[::-1]})
        assert client.top_k("changing", [1, 0], 1).ids == before.ids == [0]
    assert client.top_k("changing", [1, 0], 1).ids == [1]


@pytest.mark.usefixtures("client")
def test_the_async_client(live):
    async def ask():
        async with rowcall.AsyncClient(live.address, timeout=60) as client:
            return await client.top_k("items", ITEMS[1], 3)

    assert_array_equal(asyncio.run(ask()).ids, ORDER[1, :3])


@pytest.mark.parametrize(
    ("change", "error", "cause"),
    [
        ({"vectors": ITEMS[0, :8]}, ValueError, "width 8, but the rows have width 16"),
        ({"vectors": ITEMS[:4].reshape(2, 32)}, ValueError, "width 32"),
        ({"vectors": ITEMS[None]}, ValueError, r"give \[D\] or \[B, D\]"),
        ({"k": 0}, ValueError, "k is 0"),
        ({"k": 10_001}, ValueError, "from 1 to 10000"),
        ({"k": 2.5}, TypeError, "k must be an integer"),
        ({"table": "counts"}, ValueError, "floating rows, and these are int32"),
        ({"metric": "l2"}, ValueError, "metric"),
        ({"exclude": [[1], [2]]}, ValueError, "2 lists for 1 vectors"),
        ({"among": [[1, 2]]}, ValueError, "flat list"),
        ({"among": [200]}, IndexError, "id 200"),
    ],
)
def test_an_error_names_its_cause(client, change, error, cause):
    with pytest.raises(error, match=cause):
        client.top_k(**{"table": "items", "vectors": ITEMS[0], **change})
