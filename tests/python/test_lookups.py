"""What lookups take and return, whole and in pieces."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import rowcall
from numpy.testing import assert_allclose, assert_array_equal
from rowcall import Query

RNG = np.random.default_rng(0)
ITEMS = RNG.normal(size=(100, 6)).astype(np.float32)
KEYS = [5, 2**63 + 1, 2**63 + 2, -7, 2**53 + 1]
WORDS = ["cat", "café", b"\xff\0", ""]


@pytest.fixture(scope="module")
def published(live):
    live.publish(
        {
            "items": ITEMS,
            "hashed": rowcall.Keyed(KEYS, ITEMS[:5]),
            "words": rowcall.Keyed(WORDS, ITEMS[:4]),
            "narrow": ITEMS.astype(ml_dtypes.bfloat16),
            "cubes": ITEMS.reshape(100, 2, 3).astype(np.float64),
            "flags": ITEMS[:, 0] > 0,
        }
    )
    live.publish({"packed": ITEMS}, dtype="q8")


@pytest.fixture(scope="module")
def client(published, any_client):
    return any_client


@pytest.fixture(scope="module")
def limited(published, live, module_lab):
    """A client of the same tables, through a server that takes little at a time."""
    gateway = module_lab.gateway(live.cluster, "--max-ids", 50, "--max-reply-bytes", 600)
    with rowcall.Client(gateway.address, timeout=60) as limited:
        yield limited


@pytest.mark.parametrize(
    "ids",
    [
        7,
        np.int8(7),
        [],
        [[], []],
        (3, 1, 3),
        range(4),
        np.arange(9)[::-2],
        np.arange(0),
        np.arange(3, dtype=">i8"),
        [np.int32(1), np.uint64(2)],
        [np.arange(2), np.arange(2)],
        np.arange(24, dtype=">u2").reshape(2, 3, 4).T[::-1],
        np.broadcast_to(5, (2, 2)),
    ],
    ids=repr,
)
def test_rows_have_the_shape_of_the_ids(client, ids):
    rows = client.lookup("items", ids)
    assert_array_equal(rows, ITEMS[np.array(ids, dtype=int)], strict=True)
    assert rows.flags.writeable
    assert rows.flags.aligned


def test_keys_are_exact(client):
    assert_array_equal(client.lookup("hashed", KEYS), ITEMS[:5])
    assert_array_equal(client.lookup("hashed", np.array(KEYS[:3], np.uint64)), ITEMS[:3])
    assert_array_equal(client.lookup("hashed", [str(key) for key in KEYS]), ITEMS[:5])
    assert_array_equal(client.lookup("words", WORDS), ITEMS[:4])
    assert_array_equal(client.lookup("words", np.array([["café"], ["cat"]])), ITEMS[[[1], [0]]])
    assert_array_equal(client.lookup("words", "cat"), ITEMS[0])
    assert_array_equal(client.lookup("words", b"cat"), ITEMS[0])


def test_types(client):
    narrow = ITEMS[:3].astype(ml_dtypes.bfloat16)
    assert_array_equal(client.lookup("narrow", range(3)), narrow, strict=True)
    assert_array_equal(client.lookup("flags", range(9)), ITEMS[:9, 0] > 0, strict=True)
    assert_array_equal(client.lookup("narrow", np.arange(3)), narrow, strict=True)
    assert client.lookup("items", [1], dtype=np.float16).dtype == np.float16


def test_many_queries_are_keyed_by_label(client):
    reply = client.lookup_many(
        {
            "rows": Query("items", [1, 999], on_missing="zeros"),
            ("any", "label"): Query("items", [1, 2, 3], lengths=[2, 0, 1], combiner="mean"),
            "scores": Query("items", [[1, 2]], score_against=ITEMS[:1]),
        }
    )
    assert list(reply) == ["rows", ("any", "label"), "scores"]
    assert_array_equal(reply["rows"], [ITEMS[1], np.zeros(6)])
    assert_allclose(reply["any", "label"], [ITEMS[1:3].mean(0), np.zeros(6), ITEMS[3]], atol=1e-6)
    assert_allclose(reply["scores"], ITEMS[:1] @ ITEMS[1:3].T, atol=1e-5)
    assert list(reply.missing["rows"]) == [1]
    assert reply.version == client.describe().models["default"].version


def test_empty_lists_keep_their_meaning(client):
    assert client.lookup("items", [], lengths=[], weights=[], combiner="sum").shape == (0, 6)
    no_vectors = np.empty((0, 6))
    assert client.lookup("items", np.empty((0, 4), int), score_against=no_vectors).shape == (0, 4)


@pytest.mark.parametrize("count", [3, 200])
@pytest.mark.parametrize("order", "CF")
def test_out_is_filled_and_returned(client, limited, count, order):
    ids = np.arange(count) % 100
    for caller, dtype in (client, "<f8"), (client, ">f4"), (limited, "<f8"):
        out = np.zeros((count, 6), dtype, order)
        assert caller.lookup("items", ids, out=out) is out
        assert_array_equal(out, ITEMS[ids])


def large_queries():
    ids = RNG.integers(0, 110, 240)  # Some are missing.
    lengths = np.bincount(RNG.integers(0, 70, 240), minlength=130)
    weights = RNG.random(240)
    places = np.stack(np.unravel_index(RNG.permutation(600)[:240], (10, 6, 10)), axis=1)
    zeros = {"on_missing": "zeros"}
    return {
        "rows": Query("items", ids.reshape(4, 60), **zeros),
        "strings": Query("words", ["cat", "dog", "café"] * 40, **zeros),
        "narrowed": Query("cubes", ids, dtype="float16", columns=(1, 3), **zeros),
        "packed": Query("packed", ids, columns=(0, 1), **zeros),
        "scalars": Query("flags", ids, **zeros),
        "lengths": Query("narrow", ids, lengths=lengths, weights=weights, combiner="sum", **zeros),
        "offsets": Query(
            "items", ids, offsets=[0, *lengths.cumsum()], combiner="max", empty_bag_id=3, **zeros
        ),
        "last axis": Query("cubes", ids.reshape(8, 10, 3), combiner="mean", on_missing="skip"),
        "sparse": Query(
            "items",
            rowcall.Sparse(places, ids, [10, 6, 10]),
            weights=weights,
            combiner="sum",
            **zeros,
        ),
        "short scores": Query(
            "items", ids.reshape(4, 10, 6), score_against=ITEMS[:40].reshape(4, 10, 6), **zeros
        ),
        "long scores": Query("items", ids.reshape(2, 120), score_against=ITEMS[:2], **zeros),
        "small": Query("items", [1]),
    }


@pytest.mark.parametrize("label", [*large_queries(), "together"])
def test_a_lookup_beyond_the_limits_equals_a_whole_one(client, limited, label):
    queries = {k: query for k, query in large_queries().items() if label in (k, "together")}
    whole, split = client.lookup_many(queries), limited.lookup_many(queries)
    for key in queries:
        assert (split[key].shape, split[key].dtype) == (whole[key].shape, whole[key].dtype)
        assert_allclose(split[key], whole[key], atol=1e-5)
        assert_array_equal(split.missing[key], whole.missing[key])


def test_a_new_client_learns_the_limits_from_a_refusal(limited):
    with rowcall.Client(limited._session.addresses, timeout=60) as fresh:
        assert_array_equal(fresh.lookup("items", range(100)), ITEMS)


def test_errors_of_a_split_lookup_are_about_the_whole(limited):
    with pytest.raises(rowcall.OutOfRangeError, match="id 100 at position 100 "):
        limited.lookup("items", range(101))
    with pytest.raises(rowcall.InvalidArgumentError, match="cover the 100 ids"):
        limited.lookup("items", range(100), lengths=[40, 40], combiner="sum")
    with pytest.raises(rowcall.ResourceExhaustedError, match="--max-ids") as refusal:
        limited.lookup("items", range(100), combiner="sum")
    assert refusal.value.reason == "LIMIT_EXCEEDED"


def test_more_ids_and_queries_than_any_request_takes(client):
    ids = np.arange(1_200_000) % 100
    assert_array_equal(client.lookup("items", ids, columns=(0, 1)), ITEMS[ids, :1])
    assert_array_equal(client.lookup("flags", ids), ITEMS[ids, 0] > 0)
    reply = client.lookup_many({n: Query("items", n % 100) for n in range(5000)})
    assert_array_equal(list(reply.values()), ITEMS[ids[:5000]])


def test_threads_share_a_client(client):
    with ThreadPoolExecutor(8) as pool:
        assert_array_equal(list(pool.map(lambda n: client.lookup("items", n), range(100))), ITEMS)


def test_asyncio(limited):
    async def main():
        async with rowcall.AsyncClient(limited._session.addresses, timeout=60) as client:
            rows = await asyncio.gather(*(client.lookup("items", n) for n in range(100)))
            assert_array_equal(rows, ITEMS)
            reply = await client.lookup_many({"all": Query("items", range(100))})
            assert_array_equal(reply["all"], ITEMS)
            assert (await client.describe()).table("items").rows == 100
            with pytest.raises(rowcall.OutOfRangeError):
                await client.lookup("items", 100)

    asyncio.run(main())


READ_ONLY = np.broadcast_to(np.float32(0), (1, 6))
INVALID = rowcall.InvalidArgumentError


@pytest.mark.parametrize(
    ("table", "ids", "fields", "kind", "text"),
    [
        ("items", [1.0], {}, TypeError, "position 0 has the float 1.0"),
        ("items", np.array([5, 2.0**63]), {}, TypeError, "not float64; keep them as int64"),
        ("items", [1, True], {}, TypeError, "position 1 has the bool"),
        ("items", [1, "a"], {}, TypeError, "all integers or all strings"),
        ("items", None, {}, TypeError, "NoneType"),
        ("items", {1, 2}, {}, TypeError, "in a list, array or tensor"),
        ("items", [[1, 2], [3]], {}, INVALID, "ragged.*lengths="),
        ("items", [np.zeros((2, 2), int), np.zeros((2, 3), int)], {}, INVALID, "ragged"),
        ("items", [1, 2**64], {}, INVALID, "position 1 does not fit in 64 bits; hash"),
        ("items", [-(2**63) - 1], {}, INVALID, "64 bits"),
        ("items", [1], {"combiner": "avg"}, INVALID, "sum, mean, sqrtn, max"),
        ("items", [1], {"combiner": "sum", "weights": []}, INVALID, "one for each id"),
        ("items", [1], {"combiner": "sum", "weights": ["a"]}, TypeError, "must be numbers"),
        ("items", [1], {"combiner": "sum", "lengths": []}, INVALID, "items"),
        ("items", [1], {"combiner": "sum", "offsets": []}, INVALID, r"B \+ 1"),
        ("items", [1], {"lengths": [1], "offsets": [0, 1]}, INVALID, "only one of"),
        ("items", [1], {"lengths": [1]}, INVALID, "needs a combiner"),
        ("items", [[1], [2]], {"score_against": ITEMS[:4, :3]}, INVALID, r"\[..., D\]"),
        ("items", [1], {"columns": 3}, TypeError, r"\(begin, end\)"),
        ("items", [1], {"max_norm": "1"}, TypeError, "must be a number"),
        ("items", [1], {"dtype": "complex64"}, INVALID, "float16, bfloat16"),
        ("items", [1], {"out": np.empty((2, 6))}, INVALID, r"the result has \(1, 6\)"),
        ("items", [1], {"out": np.empty((1, 5))}, INVALID, "out has .*result .*1, 6"),
        ("items", [1], {"out": READ_ONLY}, INVALID, "read-only"),
        ("items", [1], {"out": [[0] * 6]}, TypeError, "numpy array"),
        ("items", [1], {"timeout": 0}, INVALID, "above 0"),
        ("items", [1], {"version": "1"}, TypeError, "integer"),
        ("items", [1], {"min_version": 999}, rowcall.UnavailableError, "not being served yet"),
        ("items", [1], {"combine": "sum"}, TypeError, "combine"),
        ("items", [-1], {}, IndexError, "on_missing"),
        ("words", ["dog"], {}, rowcall.NotFoundError, "dog"),
        ("itmes", [1], {}, rowcall.NotFoundError, "items"),
        ([1], "items", {}, TypeError, "name is a str"),
    ],
)
def test_mistakes_say_what_to_do(client, table, ids, fields, kind, text):
    with pytest.raises(kind, match=text):
        client.lookup(table, ids, **fields)
