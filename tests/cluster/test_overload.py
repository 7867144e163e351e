"""Callers that ask for too much, or stop reading, harm nobody else."""

import statistics

import grpc
import numpy as np
import pytest
from harness import Api, Bystander, Proxy, fails, message, query, rowcall, wait_for

ROWS = np.random.default_rng(0).random((2000, 1024), np.float32)


def send(api, *queries, timeout=600):
    """Starts a lookup, and returns its future."""
    request = message("LookupRequest")(queries=queries).SerializeToString()
    return api.channel.unary_unary("/rowcall.v1.EmbeddingService/Lookup").future(request, timeout)


@pytest.mark.parametrize("through_gateway", [False, True], ids=["direct", "gateway"])
def test_a_huge_request_starves_no_small_one_and_stops_when_cancelled(lab, through_gateway):
    cluster = lab.cluster(*lab.table("t", ROWS), "--threads=1")
    server = cluster.server(0)
    api = lab.gateway(cluster, "--threads=1").api if through_gateway else server.api
    # Four billion calls of pow(), which take minutes.
    ids = np.arange(4_000_000).reshape(-1, 1000) % len(ROWS)
    started = server.cpu_seconds()
    huge = send(api, query("t", ids, combiner="sum", max_norm=1, norm_type=2.5))
    server.wait_for(lambda: server.cpu_seconds() > started + 0.5, "work on the huge request")

    for row in range(20):
        assert (api.lookup("t", row, timeout=10) == ROWS[row]).all()
    assert huge.cancel()
    server.await_idle()


@pytest.mark.parametrize("through_gateway", [False, True], ids=["direct", "gateway"])
@pytest.mark.parametrize("calls", [4, 12])
def test_clipping_wide_rows_holds_up_nobody(lab, through_gateway, calls):
    wide = np.random.default_rng(0).random((100, 4096), np.float32)
    cluster = lab.cluster(*lab.table("t", wide), "--threads=1")
    server = cluster.server(0)
    gateway = lab.gateway(cluster, "--threads=1", metrics=True)
    entry = gateway if through_gateway else server
    # A short request, for over a hundred million calls of pow().
    bag = query("t", np.zeros(30_000, int), combiner="sum", max_norm=1, norm_type=3)
    with Bystander(entry.address, "t", wide[0], timeout=3):
        started = server.cpu_seconds()
        heavy = [send(entry.api, bag) for _ in range(calls)]
        server.wait_for(lambda: server.cpu_seconds() > started + 2, "work on them")
        if calls == 4:  # A router sends only eight long calls ahead.
            assert entry.api.lookup("t", [0] * 1000, timeout=10).shape == (1000, 4096)
        assert gateway.metric("rowcall_ready_replicas") == 1
        for call in heavy:
            call.cancel()
    server.await_idle()


def test_a_shard_stops_in_the_middle_of_a_run(lab):
    """Routers of release 0.1 cut runs by their length alone, and other callers need not at all."""
    server = lab.server(*lab.table("t", ROWS), "--threads=1")
    model = server.api.describe().models[0]
    run = {"operation": "OPERATION_SUM", "ids": [0] * 10**6, "lengths": [10**6]}
    run |= {"column_count": 1024, "max_norm": 1, "norm_type": 3}
    call = {"model": model.name, "version": model.version, "content_id": model.content_id}
    call |= {"timeout_micros": 10**6, "queries": [run]}
    request = message("ExchangeRequest")(protocol=1, calls=[call]).SerializeToString()
    exchange = server.api.channel.stream_stream("/rowcall.v1.ShardService/Exchange")
    with Bystander(server.address, "t", ROWS[0], timeout=3):
        *_, last = exchange(iter([request]), 10)
    (chunk,) = message("ExchangeResponse").FromString(last).header.chunks
    assert chunk.code == grpc.StatusCode.DEADLINE_EXCEEDED.value[0]


def test_clipping_in_the_router_stops_at_its_deadline(lab):
    server = lab.server(*lab.table("t", ROWS.astype(np.float16)))
    ids = np.arange(250_000) % len(ROWS)
    with fails("DEADLINE_EXCEEDED"):
        server.api.lookup("t", ids, max_norm=1, norm_type=2.5, timeout=2)
    started = server.cpu_seconds()
    server.await_idle()
    assert server.cpu_seconds() < started + 1


def test_work_stops_at_its_deadline(lab):
    server = lab.server(*lab.table("t", ROWS))
    ids = np.arange(4_000_000) % len(ROWS)
    with fails("DEADLINE_EXCEEDED"):
        server.api.lookup("t", ids, combiner="sum", max_norm=1, norm_type=2.5, timeout=1)
    server.await_idle()


def test_a_call_that_would_expire_in_the_queue_is_refused(lab):
    source = lab.table("t", ROWS)
    flags = ["--max-calls-in-flight=100000", "--threads=1"]
    server = lab.cluster(*source, *flags, metrics=True).server(0)
    # A billion calls of pow() a second.
    work = ["--rate=200", "--bag=160", "--max-norm=1", "--norm-type=2.5", "--timeout=4s"]
    load = lab.load(server.address, "--api=public", *work, "--max-error-rate=1")
    server.wait_for(lambda: server.metric("rowcall_shed_requests_total") > 0, "a refusal")
    refusals = load.finish()["errors_by_code"]["RESOURCE_EXHAUSTED"]
    assert "a quarter of this one's timeout" in refusals["message"]


@pytest.mark.parametrize("api", ["router", "public"])
def test_calls_beyond_the_bound_are_shed(lab, api):
    source = lab.table("t", ROWS)
    cluster = lab.cluster(*source, "--max-calls-in-flight=2", "--threads=1", metrics=True)
    flags = [f"--api={api}", "--concurrency=32", "--bag=200", "--max-error-rate=1"]
    load = lab.load(cluster.target, *source, *flags)
    wait_for(lambda: cluster.server(0).metric("rowcall_shed_requests_total") > 0, "shedding")
    load.advance()
    report = load.finish()
    assert list(report["errors_by_code"]) == ["RESOURCE_EXHAUSTED"]
    assert report["wrong"] == 0 < report["verified"]
    assert (cluster.api.lookup("t", [1]) == ROWS[[1]]).all()


def test_servers_that_route_to_each_other_do_not_deadlock(lab):
    source = lab.table("t", ROWS)
    cluster = lab.cluster(*source, "--threads=1", shards=3)
    flags = ["--api=public", "--concurrency=60", "--batch=64", "--timeout=60s"]
    load = lab.load(cluster.target, *source, *flags)
    load.advance(2)
    assert load.finish()["errors"] == 0


def test_a_caller_that_stops_reading_is_cut_off(lab):
    flags = ["--max-bytes-in-flight=64MiB", "--write-timeout=3s"]
    server = lab.server(*lab.table("t", ROWS), *flags, metrics=True)
    proxy = lab.enter(Proxy(lab.address(), server.address))
    stuck = lab.enter(Api(proxy.address))
    stuck.describe()
    before = server.memory()

    proxy.budget = 1 << 16
    large = query("t", np.arange(6000) % len(ROWS))  # 24 MB of rows.
    calls = [send(stuck, large) for _ in range(40)]
    wait_for(lambda: server.metric("rowcall_shed_requests_total") > 0, "shedding")

    def answered():
        return send(server.api, large, large).code() == grpc.StatusCode.OK

    server.wait_for(answered, "room for other callers")
    assert server.sanitized or server.memory("VmHWM") < before + (256 << 20)
    for call in calls:
        call.cancel()


def test_a_router_that_stops_reading_pins_no_version(lab):
    repository = lab.directory / "repository"
    large = np.zeros((24_000, 1024), np.float32)
    rowcall("publish", repository, *lab.table("t", large))
    flags = ["--repository", repository, "--grace-period=1s", "--write-timeout=3s"]
    server = lab.server(*flags, "--max-bytes-in-flight=128MiB")
    proxy = lab.enter(Proxy(lab.address(), server.address))
    gateway = lab.server("--peers", proxy.address)

    proxy.budget = 1 << 20
    calls = [send(gateway.api, query("t", np.arange(10_000))) for _ in range(8)]
    wait_for(lambda: proxy.budget <= 0, "the link to stall")
    gateway.pause()

    rowcall("publish", repository, *lab.table("t", ROWS), "--wait", "--target", server.address)
    server.wait_for(lambda: server.view()[0].models[0].held == [2], "version 1 to be dropped")
    server.wait_for(lambda: server.sanitized or server.memory() < large.nbytes, "its memory")
    assert (server.api.lookup("t", [1]) == ROWS[[1]]).all()
    for call in calls:
        call.cancel()


def test_a_soak_leaves_memory_and_descriptors_flat(lab, long, pytestconfig):
    seconds = pytestconfig.getoption("--soak") or (600 if long else 8)
    source = lab.table("t", ROWS[:, :32])
    cluster = lab.cluster(*source, shards=3, replicas=2)
    flags = [*source, "--concurrency=2", "--timeout=60s"]
    loads = [
        lab.load(cluster.target, *flags, "--api=router", "--bag=0-40"),
        lab.load(cluster.target, *flags, "--api=public", "--batch=256"),
    ]

    samples = []
    for second in range(seconds):
        # Callers that come and go, and calls that fail.
        address = cluster.addresses[second % 6]
        with Api(address) as api, fails("OUT_OF_RANGE"):
            api.lookup("t", [-1])
        loads[0].advance()
        samples.append([(server.memory(), server.descriptors()) for server in cluster.servers])

    quarter = seconds // 4  # The first is for warming up.
    for server, series in zip(cluster.servers, zip(*samples, strict=True), strict=True):
        early, late = (
            [statistics.median(column) for column in zip(*part, strict=True)]
            for part in (series[quarter : 2 * quarter], series[-quarter:])
        )
        print(f"{server}: {early[0] / 2**20:.1f} -> {late[0] / 2**20:.1f} MiB,", end=" ")
        print(f"{early[1]:.0f} -> {late[1]:.0f} descriptors")
        assert server.sanitized or late[0] < early[0] + (8 << 20)
        assert late[1] <= early[1] + 2
    for load in loads:
        report = load.finish()
        print(f"{report['api']}: {report['verified']} replies verified")
        assert report["verified"] == report["requests"] > 0
