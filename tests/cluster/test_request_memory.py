"""Whatever callers send, a server stays within its memory and goes on serving the others."""

import contextlib
import gzip
import queue
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from bad_messages import (
    CHECK,
    DESCRIBE,
    EXCHANGE,
    LOOKUP,
    METHODS,
    MIB,
    WATCH,
    nest,
    one_bag,
    outcome,
    reason,
    start,
    swelling,
)
from harness import (
    Api,
    Bystander,
    Proxy,
    RawConnection,
    fails,
    message,
    query,
    rowcall,
    told_of_memory,
    wait_for,
)

ROWS = np.arange(4000, dtype=np.float32).reshape(1000, 4)
TOKEN = "s3cret-0123456789"
GZIP, DEFLATE = grpc.Compression.Gzip, grpc.Compression.Deflate

MEMORY = 1024 * MIB
# 90% of the default --memory-limit, which is the memory less 64 MiB and two tenths of it.
FILLING_BYTES = int(0.9 * (0.8 * MEMORY - 64 * MIB))


def zero_table(lab, name, size):
    """The flags of a table of `size` bytes, whose file has none on the disk."""
    path = lab.directory / f"{name}-{size}.npy"
    np.lib.format.open_memmap(path, "w+", np.float32, (size // 256, 64))
    return ["--table", f"{name}={path}"]


def grew_less_than(server, peak, limit):
    return server.sanitized or server.memory("VmHWM") < peak + limit


def await_all_given_back(server):
    def reserved():
        return server.metric("rowcall_request_memory_bytes")

    server.wait_for(lambda: reserved() < 4 * MIB, "its reservations to end")


@pytest.fixture(scope="module")
def guarded(module_lab):
    tokens = module_lab.directory / "tokens"
    tokens.write_text(TOKEN)
    flags = [*module_lab.table("t", ROWS), "--token-file", tokens, "--max-request-bytes=32MiB"]
    health = module_lab.address()
    server = module_lab.server(*flags, "--health-listen", health, wait=False, metrics=True)
    server.api = module_lab.enter(Api(server.address, token=TOKEN))
    server.health_address = health
    server.health_api = module_lab.enter(Api(health))
    return server.await_ready()


@pytest.mark.parametrize("compression", [None, GZIP], ids=["plain", "gzip"])
def test_a_vast_message_is_refused_before_it_is_held(guarded, compression):
    vast = bytes((192 if compression else 256) * MIB)
    peak = guarded.memory("VmHWM")
    with Bystander(guarded.address, "t", ROWS[0], token=TOKEN):
        for method in METHODS:
            call = start(guarded.api, method, vast, compression, TOKEN)
            assert outcome(call) == "RESOURCE_EXHAUSTED", method
            assert "limit" in call.details()
            assert reason(call) == "LIMIT_EXCEEDED"
        assert "--max-request-bytes" in start(guarded.api, LOOKUP, vast, None, TOKEN).details()

        with Api(guarded.address) as stranger:
            assert outcome(start(stranger, LOOKUP, vast, compression)) == "UNAUTHENTICATED"
            for api in (stranger, guarded.health_api):
                assert outcome(start(api, CHECK, vast, compression)) == "RESOURCE_EXHAUSTED"
    assert grew_less_than(guarded, peak, 128 * MIB)
    await_all_given_back(guarded)


@pytest.mark.parametrize("compression", [GZIP, DEFLATE], ids=["gzip", "deflate"])
@pytest.mark.parametrize("count", [300, 3_000_000])
def test_compressed_requests_within_the_limit_are_answered(guarded, compression, count):
    ids = np.arange(count) % 2
    (response,) = start(guarded.api, LOOKUP, one_bag("t", ids), compression, TOKEN)
    (result,) = message("LookupResponse").FromString(response).results
    assert (np.frombuffer(result.data, np.float32) == ROWS[:2].sum(0) * (count // 2)).all()

    hello = message("ExchangeRequest")(protocol=1, cancelled=[7] * 999).SerializeToString()
    assert outcome(start(guarded.api, EXCHANGE, hello, compression, TOKEN)) == "OK"
    assert outcome(start(guarded.api, CHECK, nest(1, b"x" * 999), compression)) == "NOT_FOUND"


def test_no_message_swells_in_parsing(guarded):
    peak = guarded.memory("VmHWM")
    for name, (method, data) in swelling(25 * MIB).items():
        call = start(guarded.api, method, data, token=TOKEN)
        assert outcome(call) == "RESOURCE_EXHAUSTED", name
        assert "limit" in call.details(), name
    assert grew_less_than(guarded, peak, 128 * MIB)


def test_fields_from_a_later_release_are_ignored(guarded):
    request = message("LookupRequest")(queries=[query("t", [1])]).SerializeToString()
    assert outcome(start(guarded.api, LOOKUP, request + nest(99, bytes(MIB)), None, TOKEN)) == "OK"


def test_a_request_that_stops_arriving_gives_its_memory_back(lab):
    server = lab.server(*lab.table("t", ROWS), "--write-timeout=1s", metrics=True)
    proxy = lab.enter(Proxy(lab.address(), server.address))
    proxy.request_budget = 20 * MIB
    call = start(lab.enter(Api(proxy.address)), LOOKUP, bytes(30 * MIB))
    server.wait_for(lambda: server.metric("rowcall_request_memory_bytes") > 15 * MIB, "its bytes")
    await_all_given_back(server)
    proxy.request_budget = float("inf")
    assert outcome(call) == "DEADLINE_EXCEEDED"
    assert "--write-timeout" in call.details()


def test_more_messages_than_a_watch_takes_do_not_pile_up(guarded):
    call = guarded.health_api.channel.stream_stream(WATCH)(iter([b""] * 3), 60)
    assert outcome(call) == "INVALID_ARGUMENT"


@pytest.fixture(scope="module")
def full(module_lab):
    """A server with 1 GiB, most of it tables."""
    wide = np.ones((64, 4096), np.float32)
    tables = [*module_lab.table("t", ROWS), *module_lab.table("wide", wide)]
    tables += zero_table(module_lab, "filling", FILLING_BYTES)
    tables += module_lab.table("keyed", ROWS, [f"k{i}" for i in range(len(ROWS))])
    server = module_lab.server(*tables, prefix=told_of_memory(MEMORY), metrics=True)
    server.forget_peak()  # It counts the mapped file, which a container's limit does not.
    return server


def assert_recovered(server):
    assert server.running
    await_all_given_back(server)
    print(f"{server}: a peak of {server.memory('VmHWM') / MIB:.0f} MiB")
    assert server.sanitized or server.memory("VmHWM") < MEMORY


@pytest.mark.parametrize("callers", [1, 4, 16])
def test_the_largest_lookups_at_once_fit_in_memory(lab, full, callers):
    request = one_bag("t", np.ones(1 << 22, np.int64))
    with Bystander(full.address, "t", ROWS[0]):
        apis = [lab.enter(Api(full.address)) for _ in range(callers)]
        calls = [start(api, LOOKUP, request) for api in apis]
        codes = [outcome(call) for call in calls]
    assert "OK" in codes, [call.details() for call in calls]
    for call, code in zip(calls, codes, strict=True):
        assert code == "OK" or reason(call) == "OVERLOADED", call.details()
    assert_recovered(full)


def test_a_shard_without_memory_for_routers_large_calls_answers_their_small_ones(lab, full):
    gateways = [lab.server("--peers", full.address) for _ in range(6)]
    request = one_bag("t", np.ones(1 << 22, np.int64))
    with contextlib.ExitStack() as stack:
        for gateway in gateways:
            stack.enter_context(Bystander(gateway.address, "t", ROWS[0]))
        for _ in range(3):
            calls = [start(gateway.api, LOOKUP, request) for gateway in gateways * 2]
            for call in calls:
                assert outcome(call) == "OK" or reason(call) == "OVERLOADED", call.details()
    assert_recovered(full)


def test_messages_whose_callers_have_gone_are_not_inflated(lab):
    server = lab.server(*lab.table("t", ROWS), "--threads=1", metrics=True)
    bomb = gzip.compress(bytes(50 * MIB))
    with RawConnection(server.address) as connection:
        for _ in range(500):
            connection.send_message(connection.open(EXCHANGE, encoding="gzip"), bomb, True)
        connection.ping()
    spent = server.cpu_seconds()
    await_all_given_back(server)
    assert server.sanitized or server.cpu_seconds() < spent + 5  # Inflating all takes a minute.


@pytest.mark.parametrize("port", ["main", "health"])
@pytest.mark.parametrize("sends", [False, True], ids=["no message", "takes no answer"])
def test_strangers_who_leave_calls_open_shut_nobody_out(guarded, port, sends):
    address = guarded.address if port == "main" else guarded.health_address
    peak = guarded.memory()
    guarded.forget_peak()
    with Bystander(guarded.address, "t", ROWS[0], token=TOKEN), contextlib.ExitStack() as stack:
        for _ in range(200):
            connection = stack.enter_context(RawConnection(address, window=0))
            with contextlib.suppress(ConnectionError):
                for _ in range(100):
                    stream = connection.open(CHECK)
                    if sends:
                        connection.send_message(stream, b"")
                connection.ping()
        assert outcome(start(guarded.health_api, CHECK, b"")) == "OK"
    assert grew_less_than(guarded, peak, 96 * MIB)  # All 20,000 calls would take over 400 MiB.


def test_other_traffic_does_not_keep_an_untaken_reply_alive(lab):
    flags = ["--write-timeout=1s", "--max-calls-in-flight=1"]
    server = lab.server(*lab.table("t", ROWS), *flags)
    with RawConnection(server.address, window=0) as connection:
        connection.send_message(connection.open(LOOKUP), one_bag("t", np.zeros(1, np.int64)))
        connection.ping()

        def served():
            for _ in range(500):
                connection.open("/no/such")
            connection.ping()
            return outcome(start(server.api, DESCRIBE, b"")) == "OK"

        server.wait_for(served, "its one place to be free", timeout=20)


def test_an_untaken_reply_does_not_let_a_refused_message_grow(lab):
    server = lab.server(*lab.table("t", ROWS), "--write-timeout=1h", "--max-request-bytes=1MiB")
    with RawConnection(server.address, window=0) as connection:
        stream = connection.open(EXCHANGE)
        connection.send_message(stream, message("ExchangeRequest")(protocol=1).SerializeToString())
        assert connection.send_until_refused(stream, 512 * MIB)


def test_headers_are_not_taken_for_a_message_that_stopped(lab):
    server = lab.server(*lab.table("t", ROWS), "--write-timeout=1s")
    hello = message("ExchangeRequest")(protocol=1, ping=True).SerializeToString()
    requests = queue.SimpleQueue()
    stream = server.api.channel.stream_stream(EXCHANGE)(iter(requests.get, None), 60)
    describe = server.api.channel.unary_unary(DESCRIBE)
    for i in range(400):
        describe(b"", 60, [("trace", f"{i:x>4000}")])
    time.sleep(1.5)
    requests.put(hello)
    requests.put(None)
    assert outcome(stream) == "OK"


def test_too_many_large_lookups_on_one_connection_are_overload(full):
    request = one_bag("t", np.ones(1 << 22, np.int64))
    for call in [start(full.api, LOOKUP, request) for _ in range(16)]:
        assert outcome(call) == "OK" or reason(call) == "OVERLOADED", call.details()
    assert_recovered(full)


def test_a_lookup_that_could_never_fit_says_so(full):
    call = start(full.api, LOOKUP, nest(4, nest(1, b"keyed") + nest(3, b"k1") * (1 << 22)))
    assert outcome(call) == "RESOURCE_EXHAUSTED"
    assert "split it" in call.details()
    assert reason(call) == "LIMIT_EXCEEDED"


def test_a_router_counts_the_partial_sums_of_every_shard(lab):
    rows = np.ones((8, 1024), np.float32)
    cluster = lab.cluster(*lab.table("t", rows), shards=8)
    gateway = lab.gateway(cluster, prefix=told_of_memory(256 * MIB))
    # Both replies take 24 MiB, and the second that much again from each of the shards.
    assert (gateway.api.lookup("t", np.zeros((6144, 8), int), combiner="sum") == 8).all()
    with fails("RESOURCE_EXHAUSTED", "of memory", "split it"):
        gateway.api.lookup("t", np.tile(np.arange(8), (6144, 1)), combiner="sum")
    assert gateway.sanitized or gateway.memory("VmHWM") < 256 * MIB


def test_requests_get_the_memory_that_versions_do_not_use(lab):
    repository = lab.directory / "repository"
    rowcall("publish", repository, *zero_table(lab, "t", 100 * MIB))
    flags = ["--repository", repository, "--grace-period=1s"]
    server = lab.server(*flags, prefix=told_of_memory(512 * MIB), metrics=True)

    def tables():
        return 448 * MIB - server.metric("rowcall_request_memory_capacity_bytes")

    assert tables() == pytest.approx(100 * MIB, rel=0.05)
    rowcall("publish", repository, *zero_table(lab, "t", 25 * MIB))
    wait_for(lambda: tables() == pytest.approx(25 * MIB, rel=0.1), "the smaller version")


def mixed_messages(model):
    """(method, bytes) of every kind: valid, too large, swelling and malformed."""

    def lookup(*queries, **fields):
        return LOOKUP, message("LookupRequest")(queries=queries, **fields).SerializeToString()

    def shard_call(table, ids, **fields):
        index = [info.name for info in model.tables].index(table)
        header = {"model": model.name, "version": model.version, "content_id": model.content_id}
        call = message("Call")(id=1, timeout_micros=10**6, **header).SerializeToString()
        part = message("ShardQuery")(table=index, **fields).SerializeToString()
        return EXCHANGE, b"\x08\x01" + nest(2, call + nest(6, part + nest(3, ids.tobytes())))

    zeros = np.zeros(1 << 22, np.int64)
    valid = [
        (LOOKUP, one_bag("filling", zeros)),
        lookup(query("filling", zeros[:300_000])),
        lookup(query("filling", zeros[:100_000], dtype="float64", max_norm=1, norm_type=3)),
        lookup(query("filling", zeros[:50_000]), readable=True),
        lookup(query("t", [], combiner="mean", shape=[1 << 22, 0])),
        lookup(query("t", zeros[:1_000_000] - 1, on_missing="zeros")),
        lookup(query("keyed", ["nobody"] * 500_000, on_missing="zeros")),
        lookup(query("wide", zeros[:30_000], combiner="sum", max_norm=1, norm_type=3)),
        lookup(*[query("wide", [1])] * 4096),
        shard_call("filling", zeros[:300_000], operation=1, column_count=64),
        shard_call("wide", zeros, operation=2, lengths=[len(zeros)], column_count=4096),
    ]
    oversized = [bytes(size * MIB) for size in (1, 60, 110, 300)]
    malformed = [b"\xff" * 999, valid[0][1][:-3], nest(1, b"\xff") + nest(4, b"\xff")]
    anywhere = [(method, data) for method in METHODS for data in oversized + malformed]
    return [valid, list(swelling(25 * MIB).values()), anywhere]


# The last is for a malformed message that reads as one of an unknown protocol.
ACCEPTABLE = "OK", "INVALID_ARGUMENT", "FAILED_PRECONDITION"


def test_a_storm_of_mixed_requests(full, seed, long):
    kinds = mixed_messages(full.api.describe().models[0])
    refusals = []
    compressing = threading.Lock()  # Takes the test far longer than the server.

    def caller(number):
        choose = random.Random(seed * 100 + number).choice
        with Api(full.address) as api:
            for _ in range(100 if long else 8):
                method, data = choose(choose(kinds))
                if len(data) < 120 * MIB and choose([True, False, False]):
                    with compressing:
                        call = start(api, method, data, choose([GZIP, DEFLATE]), timeout=240)
                        call.initial_metadata()
                else:
                    call = start(api, method, data, timeout=240)
                code = outcome(call)
                if code == "RESOURCE_EXHAUSTED":
                    refusals.append(reason(call))
                    assert "limit" in call.details() or "the most is" in call.details()
                else:
                    assert code in ACCEPTABLE, (method, len(data), call.details())

    with Bystander(full.address, "t", ROWS[0]), ThreadPoolExecutor(12) as pool:
        list(pool.map(caller, range(12)))
    assert "LIMIT_EXCEEDED" in refusals
    assert "libprotobuf" not in full.log()
    assert_recovered(full)
    assert outcome(start(full.api, *kinds[0][0])) == "OK"
