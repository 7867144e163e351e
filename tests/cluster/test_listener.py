"""Too many connections, old ones and slow ones."""

import contextlib
import resource
import socket
import time

import numpy as np
import pytest
from bad_messages import CHECK, LOOKUP, MIB, outcome, start
from harness import Api, Bystander, Proxy

ROWS = np.arange(4000, dtype=np.float32).reshape(1000, 4)


@contextlib.contextmanager
def silent_connections(address, count):
    host, port = address.split(":")
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(socket.create_connection((host, port))) for _ in range(count)]


def serves(address, health):
    with Api(address) as api, Api(health) as probe:
        return (api.lookup("t", 1) == ROWS[1]).all() and outcome(start(probe, CHECK, b"")) == "OK"


def test_idle_connections_make_room_for_callers(lab):
    health = lab.address()
    flags = [*lab.table("t", ROWS), "--health-listen", health]
    server = lab.server(*flags, prefix=["prlimit", "--nofile=128"], metrics=True)
    with (
        Bystander(server.address, "t", ROWS[0]),
        silent_connections(server.address, 150),
        silent_connections(health, 30),
    ):
        assert serves(server.address, health)
        assert server.metric("process_open_fds") < 128
    assert serves(server.address, health)
    assert "idle ones are closed" in server.log()


def test_a_server_accepts_again_after_a_spell_without_descriptors(lab):
    health = lab.address()
    server = lab.server(*lab.table("t", ROWS), "--health-listen", health)
    limits = resource.prlimit(server.pid, resource.RLIMIT_NOFILE)
    # Below the descriptors that it has open, though its connections are well within that.
    resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (8, limits[1]))
    with silent_connections(server.address, 3), silent_connections(health, 3):
        time.sleep(0.5)
    resource.prlimit(server.pid, resource.RLIMIT_NOFILE, limits)
    assert serves(server.address, health)


def test_messages_are_watched_over_ipv6(lab):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("there is no IPv6 loopback")
    address = f"[::1]:{lab.ports()[0]}"
    server = lab.server(*lab.table("t", ROWS), "--max-request-bytes=1MiB", address=address)
    peak = server.memory("VmHWM")
    assert outcome(start(server.api, LOOKUP, bytes(256 * MIB))) == "RESOURCE_EXHAUSTED"
    assert server.sanitized or server.memory("VmHWM") < peak + 96 * MIB


def test_callers_of_a_gateway_connect_again_and_lose_no_call(lab):
    cluster = lab.cluster(*lab.table("t", ROWS))
    gateway = lab.gateway(cluster, "--max-connection-age=1s")
    proxy = lab.enter(Proxy(lab.address(), gateway.address))
    load = lab.load(proxy.address, *lab.table("t", ROWS), "--api=public", "--concurrency=4")
    with Bystander(proxy.address, "t", ROWS[0]):
        connected = proxy.connections
        gateway.wait_for(lambda: proxy.connections > 3 * connected, "new connections")
    assert load.finish()["errors"] == 0


def test_a_call_whose_connection_ends_is_sent_again(lab):
    source = lab.table("t", ROWS)
    proxy = lab.enter(Proxy(lab.address(), lab.server(*source).address, delay=0.1))
    load = lab.load(proxy.address, *source, "--api=public", "--concurrency=1", "--timeout=60s")
    load.advance()
    proxy.cut()
    load.advance()
    assert load.finish()["errors"] == 0


def test_a_slow_caller_gets_all_of_its_reply(lab):
    server = lab.server(*lab.table("t", ROWS), "--write-timeout=1s")
    proxy = lab.enter(Proxy(lab.address(), server.address))
    proxy.rate = 4 * MIB
    ids = np.arange(1_000_000) % len(ROWS)
    with Api(proxy.address) as api:
        assert (api.lookup("t", ids) == ROWS[ids]).all()
