"""The package's own encoding, held against the protobuf library and the .proto files."""

import dataclasses

import numpy as np
import pytest
import rowcall
from harness import message
from rowcall._client import _prepare as prepare
from rowcall._description import decode_description
from rowcall._messages import Header, decode_reply, encode_request
from rowcall._query import QueryFields

# Each query, and the message that a stock client would build for it.
CASES = [
    (rowcall.Query("t", [3, -1, 2**63]), {"ids": [3, -1, -(2**63)]}),
    (rowcall.Query("t", 7), {"ids": [7], "shape": {}}),
    (rowcall.Query("t", [[], []]), {"shape": {"dims": [2, 0]}}),
    (rowcall.Query("t", ["é", b"\xff\0", ""]), {"byte_keys": ["é".encode(), b"\xff\0", b""]}),
    (rowcall.Query("t", ["k" * 20000]), {"byte_keys": [b"k" * 20000]}),
    (rowcall.Query("t", [], lengths=[], combiner="max"), {"offsets": [0], "combiner": 4}),
    (
        rowcall.Query("t", [1, 2], combiner="sqrtn", lengths=[0, 2], weights=[0.5, 2]),
        {"ids": [1, 2], "combiner": "COMBINER_SQRTN", "lengths": [0, 2], "weights": [0.5, 2]},
    ),
    (
        rowcall.Query("t", rowcall.Sparse([[1, 0]], [9], [300, 2]), combiner="mean"),
        {
            "ids": [9],
            "combiner": "COMBINER_MEAN",
            "sparse": {"indices": [1, 0], "dense_shape": [300, 2]},
        },
    ),
    (
        rowcall.Query("t", [], columns=(-1, 0), max_norm=0, norm_type=np.inf, dtype="bfloat16"),
        {
            "columns": {"begin": -1},
            "max_norm": 0,
            "norm_type": np.inf,
            "dtype": "D_TYPE_BFLOAT16",
        },
    ),
    (
        rowcall.Query(
            "t", [], on_missing="default", default_id=0, padding_id="", empty_bag_id=2**64 - 1
        ),
        {
            "on_missing": "ON_MISSING_DEFAULT",
            "default_id": {"id": 0},
            "padding_id": {"byte_key": b""},
            "empty_bag_id": {"id": -1},
        },
    ),
    (
        rowcall.Query("t", [4], score_against=[1, 2], metric="cosine"),
        {"ids": [4], "score_against": [1, 2], "metric": "METRIC_COSINE"},
    ),
    (
        rowcall.TopK("t", [[1], [2]], 3, among=["a"], exclude=[[], ["b"]], metric="cosine"),
        {
            "byte_keys": [b"a"],
            "score_against": [1, 2],
            "metric": "METRIC_TOP_COSINE",
            "top_k": {
                "k": 3,
                "vectors": 2,
                "among": True,
                "excluded_byte_keys": [b"b"],
                "excluded_lengths": [0, 1],
            },
        },
    ),
    (
        rowcall.TopK("t", np.zeros((0, 2)), exclude=[7]),
        {"metric": "METRIC_TOP_DOT", "top_k": {"k": 10, "vectors": 0, "excluded_ids": [7]}},
    ),
]


@pytest.mark.parametrize(("query", "fields"), CASES)
def test_a_request_has_the_bytes_that_protobuf_writes(query, fields):
    expected = message("LookupRequest")(
        model="m",
        version=2**40,
        min_version=3,
        allow_partial=True,
        queries=[{"table": "t", **fields}],
    )
    sent = encode_request(Header("m", 2**40, 3, True), [prepare(query)])
    assert sent == expected.SerializeToString()


def test_every_field_of_the_proto_is_covered():
    used = {"table", "keys"}.union(*(fields for _, fields in CASES))  # byte_keys stands for keys.
    assert used == set(message("Query").DESCRIPTOR.fields_by_name)


def test_lookup_declares_the_keywords_of_query():
    keywords = {field.name: field.type for field in dataclasses.fields(rowcall.Query)[2:]}
    assert keywords == QueryFields.__annotations__


def test_a_reply_is_read_and_later_fields_are_ignored():
    rows = np.arange(600, dtype=np.int16).reshape(2, 300)
    result = {"dtype": "D_TYPE_INT16", "shape": rows.shape, "data": rows.tobytes()}
    reply = message("LookupResponse")(
        version=2**33,
        failed_shards=[0, 200],
        results=[{**result, "missing": [0], "unavailable": [1]}],
    )
    unknown = b"\x78\x05" + b"\x79" + bytes(8) + b"\x7a\x01x" + b"\x7d" + bytes(4)
    queries = [prepare(rowcall.Query("t", [0, 1]))]
    version, [(values, missing, unavailable, _)], failed = decode_reply(
        unknown + reply.SerializeToString(), queries
    )
    np.testing.assert_array_equal(values, rows, strict=True)
    assert (version, failed, list(missing), list(unavailable)) == (2**33, (0, 200), [0], [1])


def test_a_description_is_read():
    table = {"name": "t", "dtype": 3, "quantization": 2, "key_type": 3, "row_shape": [4]}
    model = {"name": "m", "version": 5, "content_id": "c", "created_unix": 9}
    status = {"name": "m", "serving": 5, "next": 6, "loading": 7, "held": [4, 5]}
    status |= {
        "refused": {8: "no"},
        "tables": [{"name": "t", "rows": 1, "bytes": 2, "mirrored": 1}],
    }
    reply = message("DescribeResponse")(
        shards=2,
        strategy="STRATEGY_DIV",
        max_ids=10,
        max_reply_bytes=11,
        models=[model | {"metadata": {"k": "v"}, "tables": [table | {"rows": 3, "base_rows": 2}]}],
        servers=[{"address": "a", "shard": 0, "ready": True, "models": [status]}, {"problem": "p"}],
    )
    tables = {"t": rowcall.TableInfo("t", "float32", "q4", "string", 3, 2, (4,))}
    holding = rowcall.ModelStatus(
        5, 6, 7, (4, 5), {8: "no"}, {"t": rowcall.TableHolding(1, 2, True)}
    )
    assert decode_description(reply.SerializeToString()) == rowcall.Description(
        2,
        "div",
        10,
        11,
        {"m": rowcall.ModelInfo("m", 5, "c", 9, {"k": "v"}, tables)},
        (
            rowcall.ServerInfo("a", 0, True, "", {"m": holding}),
            rowcall.ServerInfo("", None, False, "p", {}),
        ),
    )
