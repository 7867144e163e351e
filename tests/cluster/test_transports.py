"""Routers choose the direct transport by themselves, and no peer can abuse it."""

import contextlib
import signal
import socket
import struct
import time

import numpy as np
import pytest
from certificates import Authority
from harness import (
    Bystander,
    DirectConnection,
    Proxy,
    StreamEndedError,
    message,
    rowcall,
    rowcall_json,
    told_of_memory,
    wait_for,
)
from harness.direct_connection import PREFACE, frame

ROWS = np.random.default_rng(0).random((2000, 1024), np.float32)
MIB = 1 << 20
AUTO = "--transport=auto"  # Whatever pytest's own --transport says.


def transports(server):
    """How the server reaches each shard."""
    return [info.transport for info in server.view() if info.HasField("shard")]


def streams(server):
    return {
        name: server.metric("rowcall_shard_streams", transport=name) for name in ("direct", "grpc")
    }


def verified_load(lab, target, source, *flags):
    return lab.load(target, *source, "--api=router", "--batch=300", "--timeout=60s", *flags)


def transport_of(load):
    load.advance()
    report = load.finish()
    assert report["verified"] == report["requests"] > 0
    return report["transport"]


@pytest.mark.parametrize(
    ("server_flag", "router_flag", "used"),
    [("auto", "auto", "direct"), ("grpc", "auto", "grpc"), ("auto", "grpc", "grpc")],
)
def test_either_end_can_turn_it_off(lab, server_flag, router_flag, used):
    source = lab.table("t", ROWS)
    server = lab.server(*source, f"--transport={server_flag}", metrics=True)
    load = verified_load(lab, server.address, source, f"--transport={router_flag}")
    assert {name for name, count in streams(server).items() if count} == {used}
    assert transport_of(load) == used
    wait_for(lambda: streams(server) == {"direct": 0, "grpc": 0}, "the streams to end")

    gateway = lab.server("--peers", server.address, f"--transport={router_flag}")
    assert f"transport: {used}" in rowcall("describe", "--target", gateway.address).stdout
    (itself,) = rowcall_json("describe", "--target", server.address)["servers"]
    assert itself["transport"] == ("direct" if server_flag == "auto" else "grpc")
    assert "[error]" not in server.log() + gateway.log()


def test_tls_keeps_everything_on_grpc(lab):
    ca = Authority(lab.directory / "ca")
    source = lab.table("t", ROWS)
    server = lab.server(*source, *ca.issue().flags, AUTO, wait=False)
    load = verified_load(lab, server.address, source, "--tls-ca", ca.cert, "--connect-timeout=60s")
    assert transport_of(load) == "grpc"
    with pytest.raises((ConnectionError, AssertionError)):
        DirectConnection(server.address)


def test_the_health_port_has_no_direct_transport(lab):
    health = lab.address()
    lab.server(*lab.table("t", ROWS), "--health-listen", health, AUTO)
    with pytest.raises((ConnectionError, AssertionError)):
        DirectConnection(health)


def test_replicas_change_transport_under_load(lab):
    source = lab.table("t", ROWS)
    cluster = lab.cluster(*source, "--transport=grpc", shards=2, replicas=2)
    gateway = lab.gateway(cluster, AUTO)
    loads = [
        verified_load(lab, cluster.target, source, "--concurrency=1"),
        verified_load(lab, cluster.target, source, "--concurrency=8", "--bag=0-20"),
        lab.load(gateway.address, *source, "--api=public", "--batch=10", "--timeout=60s"),
    ]
    for done, server in enumerate(cluster.servers[:3], 1):
        assert server.stop() == 0
        server.argv[server.argv.index("--transport=grpc")] = AUTO
        server.start()
        # A busy gateway may not have noticed the restart yet.
        gateway.wait_for(lambda n=done: transports(gateway).count("direct") == n, "the change")
        gateway.await_ready(4)
        for load in loads:
            load.advance()
    assert [transport_of(load) for load in loads] == ["mixed", "mixed", "grpc"]


@pytest.mark.parametrize("refusal", [None, b"", b"HTTP/1.1 400 Bad Request\r\n\r\n"])
def test_a_proxy_that_speaks_only_http2(lab, refusal):
    source = lab.table("t", ROWS)
    server = lab.server(*source, AUTO)
    proxy = lab.enter(Proxy(lab.address(), server.address, only_http2=True))
    proxy.refusal = refusal
    tokens = lab.directory / "tokens"
    tokens.write_text("s3cret")
    assert transport_of(verified_load(lab, proxy.address, source, "--token-file", tokens)) == "grpc"
    assert set(proxy.refused) == {PREFACE}


def test_a_slow_tcp_proxy_carries_it(lab):
    source = lab.table("t", ROWS[:, :4])
    server = lab.server(*source, AUTO)
    proxy = lab.enter(Proxy(lab.address(), server.address, delay=0.3))
    assert transport_of(verified_load(lab, proxy.address, source)) == "direct"


@pytest.fixture(scope="module")
def strict(module_lab):
    """A server that is quick to cut a peer off."""
    flags = ["--write-timeout=1s", "--max-request-bytes=32MiB", AUTO]
    return module_lab.server(*module_lab.table("t", ROWS), *flags, metrics=True)


@contextlib.contextmanager
def unharmed(server):
    """Others are served during the block, and after it the server lets go of all it held."""
    server.forget_peak()
    memory = server.memory()
    with Bystander(server.address, "t", ROWS[0]), contextlib.ExitStack() as connections:
        descriptors = server.descriptors()
        yield connections.enter_context
        server.wait_for(lambda: server.descriptors() <= descriptors, "closed connections")
    server.wait_for(lambda: server.metric("rowcall_request_memory_bytes") < MIB, "its memory")
    assert server.sanitized or server.memory("VmHWM") < memory + 64 * MIB


def gather(server, number, ids):
    model = server.api.describe().models[0]
    query = {"operation": "OPERATION_GATHER", "ids": ids, "column_count": ROWS.shape[1]}
    call = {"model": model.name, "version": model.version, "content_id": model.content_id}
    return call | {"id": number, "timeout_micros": 600 * 10**6, "queries": [query]}


def test_a_request_may_come_a_byte_at_a_time(strict):
    request = message("ExchangeRequest")(protocol=1, calls=[gather(strict, 7, [3, 1])])
    with DirectConnection(strict.address, token=None) as connection:
        connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in frame(b"") + frame(request.SerializeToString()):
            connection.socket.sendall(bytes([byte]))
            time.sleep(0.001)
        response = connection.receive()
    assert [chunk.id for chunk in response.header.chunks] == [7]
    assert response.payload == ROWS[[3, 1]].tobytes()


@pytest.mark.parametrize(
    "sent",
    [
        b"",
        PREFACE[:10],
        PREFACE,
        b"RUBBISH" * 10,
        PREFACE + frame(b""),
        PREFACE + frame(b"") + b"\x10\x00",
        PREFACE + frame(b"") + struct.pack("<I", 30 * MIB) + b"half a frame",
    ],
    ids=["nothing", "half a preface", "no token", "rubbish", "no request", "cut length", "claim"],
)
def test_peers_that_fall_silent_are_cut_off(strict, sent):
    host, port = strict.address.split(":")
    with unharmed(strict) as enter:
        for _ in range(100):
            last = enter(socket.create_connection((host, int(port)), 60))
            last.sendall(sent)
        while last.recv(1 << 16):
            pass


@pytest.mark.parametrize(("token", "limit"), [(None, 8192), ("", 32 * MIB)])
def test_a_huge_length_is_refused_at_once(strict, token, limit):
    with unharmed(strict) as enter:
        connection = enter(DirectConnection(strict.address, token))
        connection.socket.sendall(struct.pack("<I", 2**31 - 1))
        with pytest.raises(StreamEndedError, match=f"RESOURCE_EXHAUSTED.* limit of {limit} bytes"):
            connection.receive()
        with pytest.raises(ConnectionError):  # noqa: PT012
            for _ in range(100_000):
                connection.socket.sendall(bytes(MIB))


def test_a_malformed_request_is_named(strict):
    with DirectConnection(strict.address) as connection:
        connection.socket.sendall(frame(b"\xff" * 10))
        with pytest.raises(StreamEndedError, match=r"INVALID_ARGUMENT.*valid ExchangeRequest"):
            connection.receive()


def test_an_ended_stream_is_released_though_its_peer_stays(lab):
    server = lab.server(*lab.table("t", ROWS), "--write-timeout=10m", AUTO, metrics=True)
    connection = lab.enter(DirectConnection(server.address))
    connection.socket.sendall(frame(b"\xff" * 10))
    with pytest.raises(StreamEndedError):
        connection.receive()
    server.wait_for(lambda: streams(server)["direct"] == 0, "the stream's release")


def test_a_router_that_never_reads_is_cut_off(strict):
    call = gather(strict, 1, list(range(2000)))  # 8 MB of rows.
    with unharmed(strict) as enter:
        connection = enter(DirectConnection(strict.address))
        with pytest.raises(ConnectionError):  # noqa: PT012
            for _ in range(100_000):
                connection.send(protocol=1, calls=[call], ping=True)


def test_slow_peers_that_keep_going_are_served(lab):
    source = lab.table("t", ROWS)
    server = lab.server(*source, "--write-timeout=1s", AUTO)
    proxy = lab.enter(Proxy(lab.address(), server.address))
    proxy.rate = 2 * MIB
    gateway = lab.server("--peers", proxy.address, AUTO)
    connections = proxy.connections
    assert (gateway.api.lookup("t", np.arange(2000)) == ROWS).all()
    time.sleep(2)  # Its pings keep an idle stream open.
    assert (proxy.connections, transports(gateway)) == (connections, ["direct"])


def test_half_sent_messages_cannot_fill_the_memory(lab):
    flags = [*lab.table("t", ROWS), "--max-request-bytes=100MiB", AUTO]
    server = lab.server(*flags, prefix=told_of_memory(256 * MIB), metrics=True)
    with Bystander(server.address, "t", ROWS[0]):
        for _ in range(12):
            connection = lab.enter(DirectConnection(server.address))
            connection.socket.sendall(struct.pack("<I", 100 * MIB) + bytes(50 * MIB))
        server.wait_for(lambda: server.metric("rowcall_shed_requests_total") > 0, "a refusal")
    assert server.sanitized or server.memory("VmHWM") < 256 * MIB


def test_tokens_are_checked_and_can_be_revoked(lab):
    tokens = lab.directory / "tokens"
    tokens.write_text("old\nkept\n")
    flags = [*lab.table("t", ROWS), "--token-file", tokens, AUTO]
    server = lab.server(*flags, wait=False, metrics=True)
    server.wait_for(lambda: "ready" in server.log(), "readiness")
    for wrong, text in [("", "requires a token"), ("ol", "not in"), ("old\n", "not in")]:
        with DirectConnection(server.address, wrong) as connection:
            connection.send(protocol=1)
            with pytest.raises(StreamEndedError, match=f"UNAUTHENTICATED.*{text}"):
                connection.receive()
    assert server.metric("rowcall_unauthenticated_calls_total") == 3

    old, kept = (lab.enter(DirectConnection(server.address, token)) for token in ("old", "kept"))
    for connection in old, kept:
        connection.send(protocol=1)
        assert connection.receive().header.report.ready
    tokens.write_text("kept\n")
    with pytest.raises(StreamEndedError, match="UNAUTHENTICATED"):
        old.receive()
    kept.send(ping=True)
    assert kept.receive().header.pong


def test_a_stopping_server_answers_its_calls_first(lab):
    server = lab.server(*lab.table("t", ROWS), "--drain-time=0s", AUTO)
    connection = lab.enter(DirectConnection(server.address))
    connection.send(protocol=1, calls=[gather(server, 1, list(range(2000)) * 4)])
    payload = connection.receive().payload
    server.send(signal.SIGTERM)
    with pytest.raises(StreamEndedError, match="OK"):  # noqa: PT012
        while True:
            payload += connection.receive().payload
    assert payload == ROWS.tobytes() * 4
    assert server.wait() == 0
