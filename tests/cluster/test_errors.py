"""Bad requests, files and clusters get an error that names the cause, and never a wrong row."""

import numpy as np
import pytest
from harness import BIN, fails, message, query, rowcall, run

ROWS = np.arange(40, dtype=np.float32).reshape(10, 4)
POOL = {"combiner": "sum"}


@pytest.fixture(scope="module")
def shared(module_lab):
    return module_lab.cluster(
        *module_lab.table("t", ROWS),
        *module_lab.table("counts", ROWS.astype(np.int32)),
        *module_lab.table("users", ROWS, np.arange(10) * 7),
        *module_lab.table("wide", np.zeros((2, 100_000), np.float32)),
        "--max-request-bytes=48MiB",
        shards=3,
    )


@pytest.fixture
def cluster(shared):
    """After each test, every server must still answer."""
    yield shared
    for server in shared.servers:
        assert (server.api.lookup("t", range(10)) == ROWS).all()


@pytest.mark.parametrize(
    ("table", "ids", "fields", "code", "text"),
    [
        ("t", [0, 1, 999], {}, "OUT_OF_RANGE", "id 999 at position 2"),
        ("t", [10], {}, "OUT_OF_RANGE", "[0, 10)"),
        ("t", [-1], POOL, "OUT_OF_RANGE", "id -1"),
        ("t", [-(2**63)], {}, "OUT_OF_RANGE", str(-(2**63))),
        ("t", ["cat"], {}, "INVALID_ARGUMENT", '"cat"'),
        ("users", [7, 14, 15], {}, "NOT_FOUND", "15 at position 2"),
        ("users", [15], {"on_missing": "default", "default_id": 16}, "NOT_FOUND", "default_id"),
        ("nope", [0], {}, "NOT_FOUND", '"users"'),
        ("t", [1, 2], {"shape": [3]}, "INVALID_ARGUMENT", "shape [3]"),
        ("t", [], {"shape": [2**32, 2**32]}, "INVALID_ARGUMENT", "shape"),
        ("t", [1], {"columns": (2, 5)}, "INVALID_ARGUMENT", "columns"),
        ("t", [1, 2], {**POOL, "offsets": [0, 2, 1, 2]}, "INVALID_ARGUMENT", "offsets fall"),
        ("t", [1, 2], {**POOL, "offsets": [0, 3]}, "INVALID_ARGUMENT", "offsets end at 3"),
        ("t", [1, 2], {**POOL, "lengths": [3, -1]}, "INVALID_ARGUMENT", "negative"),
        ("t", [1, 2], {**POOL, "weights": [1]}, "INVALID_ARGUMENT", "1 weights for 2 ids"),
        (
            "t",
            [],
            {**POOL, "sparse": {"indices": [], "dense_shape": [-1] * 10_000}},
            "INVALID_ARGUMENT",
            "rank 10000",
        ),
        ("counts", [1], POOL, "INVALID_ARGUMENT", "int32"),
        ("t", [1], {"max_norm": np.nan}, "INVALID_ARGUMENT", "max_norm"),
        ("t", [1], {"score_against": [1, 2, 3]}, "INVALID_ARGUMENT", "width 4"),
    ],
)
def test_a_bad_query_fails_its_whole_request(cluster, table, ids, fields, code, text):
    for server in cluster.servers:
        with fails(code, f'"{table}"', text):
            server.api.request(query("t", [1]), query(table, ids, **fields))


@pytest.mark.parametrize(
    ("table", "ids", "fields"),
    [
        ("t", [], {**POOL, "shape": [10**9, 0]}),
        ("t", [], {**POOL, "sparse": {"indices": [], "dense_shape": [10**9, 1]}}),
        ("wide", [], {**POOL, "shape": [10**6, 0]}),
        ("wide", [0] * 100_000, {}),
    ],
    ids=["empty bags", "sparse bags", "wide bags", "wide rows"],
)
def test_a_small_request_for_a_vast_reply_is_refused_unallocated(cluster, table, ids, fields):
    peak = cluster.server(0).memory("VmHWM")
    with fails("RESOURCE_EXHAUSTED", f'"{table}"', "limit"):
        cluster.api.lookup(table, ids, **fields)
    assert cluster.server(0).memory("VmHWM") < peak + (256 << 20)


def test_stand_in_rows_count_towards_the_reply_limit(cluster):
    nothing = query("wide", [], on_missing="default", default_id=0)
    with fails("RESOURCE_EXHAUSTED", '"wide"', "limit"):
        cluster.api.request(*[nothing] * 4096)


def test_millions_of_tiny_fields_are_refused_unparsed(cluster):
    def encoded(name, **fields):
        return message(name)(**fields).SerializeToString()

    peak = cluster.server(0).memory("VmHWM")
    # Messages that lie end to end are one message, with their lists joined.
    with fails("RESOURCE_EXHAUSTED", "4000000 queries"):
        cluster.api.call("Lookup", encoded("LookupRequest", queries=[{}]) * 4_000_000)
    with fails("RESOURCE_EXHAUSTED", "12000000 ids"):
        keys = {"keys": [""] * 3000, "byte_keys": [b""] * 3000}
        cluster.api.call("Lookup", encoded("LookupRequest", queries=[keys]) * 2000)
    exchange = cluster.api.channel.stream_stream("/rowcall.v1.ShardService/Exchange")
    calls = encoded("ExchangeRequest", protocol=1, calls=[{"queries": [{}] * 999}]) * 4000
    with fails("RESOURCE_EXHAUSTED", "4000000 calls and queries"):
        list(exchange(iter([calls])))
    assert cluster.server(0).memory("VmHWM") < peak + (256 << 20)


def test_oversized_requests(cluster):
    most = cluster.api.describe().max_ids
    assert most > 150_000
    half = query("t", np.zeros(most // 2 + 1, int), **POOL)
    with fails("RESOURCE_EXHAUSTED", str(most)):
        cluster.api.request(half, half)
    with fails("RESOURCE_EXHAUSTED", str(48 << 20)):
        cluster.api.call("Lookup", bytes(49 << 20))
    with fails("RESOURCE_EXHAUSTED", "4096"):
        cluster.api.request(*[query("t", [1])] * 4097)


def test_limits_can_be_set(lab):
    api = lab.server(*lab.table("t", ROWS), "--max-ids", 5, "--max-reply-bytes", 64).api
    assert (api.describe().max_ids, api.describe().max_reply_bytes) == (5, 64)
    assert api.lookup("t", [0] * 4).nbytes == 64
    assert api.lookup("t", [0] * 5, **POOL).shape == (4,)
    with fails("RESOURCE_EXHAUSTED", "--max-reply-bytes"):
        api.lookup("t", [0] * 5)
    with fails("RESOURCE_EXHAUSTED", "--max-ids"):
        api.lookup("t", [0] * 6, **POOL)


def test_malformed_messages(cluster):
    whole = message("LookupRequest")(queries=[query("t", [1, 2])]).SerializeToString()
    for data in (b"\xff" * 20, whole[:-3]):
        with fails("INVALID_ARGUMENT", "LookupRequest"):
            cluster.api.call("Lookup", data)
    with fails("INVALID_ARGUMENT", "combiner", "99"):
        cluster.api.request(message("Query")(table="t", ids=[1], combiner=99))


def refusal_to_start(address, *flags):
    return run(BIN / "rowcall-server", "--listen", address, *flags, status=1).stderr


def test_a_truncated_file(lab):
    path = lab.save("t", ROWS)
    path.write_bytes(path.read_bytes()[:-1])
    error = refusal_to_start(lab.address(), "--table", f"t={path}")
    assert str(path) in error
    assert "truncated" in error


def test_a_repeated_key(lab):
    flags = lab.table("users", ROWS[:3], ["a", "b", "a"])
    for shard in ("0/1", "0/2", "1/2"):
        error = refusal_to_start(lab.address(), *flags, "--shard", shard)
        assert '"users"' in error
        assert '"a"' in error


def test_parts_that_do_not_fit_their_strategy(lab):
    parts = f"t={lab.save('a', ROWS[:4])},{lab.save('b', ROWS[4:])}"
    assert "--parts-strategy" in refusal_to_start(lab.address(), "--table", parts)
    assert '"t"' in refusal_to_start(lab.address(), "--table", parts, "--parts-strategy", "div")


def test_a_port_in_use(lab, cluster):
    error = refusal_to_start(cluster.addresses[0], *lab.table("t", ROWS))
    assert cluster.addresses[0] in error
    assert "in use" in error


@pytest.mark.parametrize(
    ("second", "text"),
    [
        (["--shard=0/2"], "shard 1"),
        (["--shard=1/3"], "shard counts differ"),
        (["--shard=1/2", "--strategy=div"], "div"),
        (["--shard=1/2", "--table=extra={file}"], "content"),
    ],
    ids=["missing shard", "shard count", "strategy", "content"],
)
def test_servers_that_do_not_form_a_cluster(lab, second, text):
    source = [*lab.table("t", ROWS), "--mirror-below=0"]
    other = lab.server(*source, *(flag.format(file=lab.save("x", ROWS)) for flag in second))
    first = lab.server(*source, "--shard=0/2", "--peers", other.address)
    first.wait_for(lambda: sum(s.ready for s in first.view()) == 2, "both servers' tables")

    named = [] if second == ["--shard=0/2"] else [other.address]
    with fails("FAILED_PRECONDITION" if named else "UNAVAILABLE", text, *named):
        first.api.lookup("t", [0, 1])
    assert (first.api.lookup("t", [0, 2]) == ROWS[[0, 2]]).all()
    if named:
        assert text in rowcall("describe", "--target", first.address).stdout


def test_a_shard_without_peers_does_not_pass_for_the_whole_table(lab):
    api = lab.server(*lab.table("t", ROWS), "--mirror-below=0", "--shard=1/2").api
    with fails("UNAVAILABLE", "shard 0"):
        api.lookup("t", [0, 1], on_missing="zeros")
