"""Failover, deadlines, credentials, snapshots and forks."""

import asyncio
import contextlib
import pickle
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import rowcall
from harness import Proxy, run, wait_for

ROWS = np.arange(12, dtype=np.float32).reshape(6, 2)


def stamped(value):
    return {"stamp": np.full((300, 1), value, np.float32)}


def answers(client):
    try:
        return client.lookup("t", 1).tolist() == [2, 3]
    except rowcall.UnavailableError:
        return False


@pytest.mark.parametrize("target", ["", "localhost", "http://a:1", "a:0", "a:1,", []])
def test_a_malformed_address_is_refused(target):
    with pytest.raises(ValueError, match="HOST:PORT"):
        rowcall.Client(target)


@pytest.mark.parametrize(
    ("fields", "kind", "text"),
    [
        ({"token": b"secret"}, TypeError, "a str, not bytes$"),
        ({"token": "a", "token_file": "b"}, ValueError, "not both"),
        ({"tls_cert_file": "a"}, ValueError, "tls_key_file"),
    ],
)
def test_malformed_credentials_are_refused(fields, kind, text):
    with pytest.raises(kind, match=text):
        rowcall.Credentials(**fields)


def test_a_server_that_is_down_is_named_and_found_once_it_is_up(lab):
    address = lab.address()
    with rowcall.Client(address, timeout=60) as client:
        with pytest.raises(ConnectionError, match=f"(?s){address}.*rowcall describe"):
            client.lookup("t", [1])
        lab.server(*lab.table("t", ROWS), address=address)
        wait_for(lambda: answers(client))
    with pytest.raises(rowcall.Error, match="closed"):
        client.lookup("t", [1])


@pytest.mark.parametrize(("fail", "mend"), [("kill", "start"), ("pause", "resume")])
def test_no_lookup_fails_while_one_server_is_left(lab, fail, mend):
    servers = [lab.server(*lab.table("t", ROWS)) for _ in range(2)]
    with rowcall.Client([server.address for server in servers], timeout=60) as client:
        assert answers(client)
        for server in servers:
            getattr(server, fail)()
            assert answers(client)
            getattr(server, mend)()
            server.await_ready()


def test_no_lookup_fails_in_a_rolling_restart(lab):
    servers = [lab.server(*lab.table("t", ROWS), "--drain-time", "0s") for _ in range(2)]
    client = rowcall.Client([server.address for server in servers], timeout=60)

    def call_until_closed():
        while answers(client):
            pass

    with ThreadPoolExecutor(4) as pool, client:
        callers = [pool.submit(call_until_closed) for _ in range(4)]
        for server in servers * 2:
            server.stop()
            server.start().await_ready()
    assert {str(caller.exception()) for caller in callers} == {
        "this client is closed; make a new one"
    }


def test_deadlines_and_cancellation(lab):
    server = lab.server(*lab.table("t", ROWS))

    async def main():
        async with rowcall.AsyncClient(server.address, timeout=60) as client:
            await client.lookup("t", 1)
            server.pause()
            with pytest.raises(rowcall.DeadlineExceededError, match=r"within 0\.2 s.*timeout="):
                await client.lookup("t", 1, timeout=0.2)
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(client.lookup("t", 1), 0.05)
            server.resume()
            assert list(await client.lookup("t", 1)) == [2, 3]

    asyncio.run(main())


def serve_with(lab, lookup, *options):
    """Starts a gRPC server that answers Lookup with a function, and returns its address."""
    methods = {"Lookup": grpc.unary_unary_rpc_method_handler(lookup)}
    handler = grpc.method_handlers_generic_handler("rowcall.v1.EmbeddingService", methods)
    server = grpc.server(lab.enter(ThreadPoolExecutor(8)), [handler], options=options)
    address = lab.address()
    server.add_insecure_port(address)
    server.start()
    lab.enter(contextlib.ExitStack()).callback(lambda: server.stop(0).wait())
    return address


def test_cancelling_a_lookup_ends_it_on_the_server(lab):
    arrived, ended = threading.Event(), threading.Event()

    def never_answer(request, context):
        context.add_callback(ended.set)
        arrived.set()
        ended.wait()
        return b""

    async def main():
        async with rowcall.AsyncClient(serve_with(lab, never_answer), timeout=600) as client:
            lookup = asyncio.create_task(client.lookup("t", 1))
            assert await asyncio.to_thread(arrived.wait, 60)
            lookup.cancel()
            assert await asyncio.to_thread(ended.wait, 60)
            await asyncio.wait([lookup])
            assert lookup.cancelled()

    asyncio.run(main())


def test_cancelled_lookups_leak_nothing(lab, python):
    server = lab.server(*lab.table("t", np.zeros((6, 64), np.float32)))
    script = """
        import asyncio, gc, os, sys, time
        import rowcall

        def resident():
            gc.collect()
            return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")

        async def cancel(client, count):
            for number in range(count):
                lookup = asyncio.create_task(client.lookup("t", [0] * 500))
                for _ in range(number % 4):  # Each stage of starting a call.
                    await asyncio.sleep(0)
                time.sleep(0.005)  # The reply arrives, and the loop has yet to see it.
                lookup.cancel()
                await client.lookup("t", 1)

        async def main():
            async with rowcall.AsyncClient(sys.argv[1], timeout=60) as client:
                await cancel(client, 100)
                before = resident()
                await cancel(client, 400)
                print((resident() - before) // 400)

        asyncio.run(main())
    """
    result = python("-c", script, server.address)
    assert int(result.stdout) < 16_000, "bytes kept for each reply of 128,000"
    assert "Traceback" not in result.stderr


def test_a_reply_may_take_longer_to_arrive_than_a_ping_may(lab):
    rows = np.random.default_rng(0).random((1500, 256), np.float32)
    server = lab.server(*lab.table("t", rows))
    proxy = lab.enter(Proxy(lab.address(), server.address))
    client = lab.enter(rowcall.Client(proxy.address, timeout=120))
    proxy.budget = 0
    with ThreadPoolExecutor(1) as pool:
        lookup = pool.submit(client.lookup, "t", range(len(rows)))
        while not lookup.done():  # 200 kB/s, so nearly 8 s in all.
            proxy.budget += 10_000
            time.sleep(0.05)
    assert np.array_equal(lookup.result(), rows)


def test_no_lookup_fails_when_connections_are_retired_for_their_age(lab):
    server = lab.server(*lab.table("t", ROWS))
    channel = lab.enter(grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]))
    connections = set()

    def forward(request, context):
        connections.add(context.peer())
        time.sleep(0.01)
        return channel.unary_unary("/rowcall.v1.EmbeddingService/Lookup")(request)

    address = serve_with(lab, forward, ("grpc.max_connection_age_ms", 100))

    def call_through_ten_connections(client):
        while len(connections) < 10:
            assert answers(client)

    with rowcall.Client(address, timeout=60) as client, ThreadPoolExecutor(4) as pool:
        list(pool.map(call_through_ten_connections, [client] * 4))


def test_a_failed_shard_is_an_error_unless_partial_results_are_asked_for(lab):
    cluster = lab.cluster(*lab.table("t", ROWS), shards=2)
    cluster.server(shard=1).kill()
    with rowcall.Client(cluster.addresses[0], timeout=60) as client:
        with pytest.raises(rowcall.UnavailableError, match="shard 1"):
            client.lookup("t", [2, 3])
        reply = client.lookup_many({"q": rowcall.Query("t", [2, 3])}, allow_partial=True)
    assert reply["q"].tolist() == [[4, 5], [0, 0]]
    assert (list(reply.unavailable["q"]), reply.failed_shards) == ([1], (1,))


@pytest.mark.parametrize("caller", ["blocking", "asyncio", "forked"])
def test_a_server_that_has_tried_every_replica_is_not_asked_again(lab, python, caller):
    cluster = lab.cluster(*lab.table("t", ROWS), shards=2)
    gateways = [lab.gateway(cluster, metrics=True) for _ in range(2)]
    cluster.server(shard=1).kill()
    script = """
        import asyncio, os, sys
        import rowcall

        caller, *addresses = sys.argv[1:]
        client = rowcall.Client(addresses, timeout=60)
        client.describe()
        if caller == "forked" and os.fork():
            sys.exit(os.wait()[1])
        try:
            if caller == "asyncio":
                asyncio.run(rowcall.AsyncClient(addresses, timeout=60).lookup("t", 1))
            else:
                client.lookup("t", 1)
        except rowcall.UnavailableError as error:
            print(error, flush=True)
        os._exit(0)
    """
    assert "shard 1" in python("-c", script, caller, *(g.address for g in gateways)).stdout
    assert sum(gateway.metric("rowcall_requests_total") for gateway in gateways) == 1


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_mutual_tls_and_a_token_that_changes(lab):
    cert, key, tokens, mine = (lab.directory / name for name in ("cert", "key", "tokens", "mine"))
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=rowcall.test"
    run(
        *request.split(), "-addext", "subjectAltName=DNS:rowcall.test", "-out", cert, "-keyout", key
    )
    tokens.write_text("right\n")
    mine.write_text("wrong-one\n")
    flags = ["--tls-cert", cert, "--tls-key", key, "--tls-ca", cert, "--require-client-cert"]
    server = lab.server(*lab.table("t", ROWS), *flags, "--token-file", tokens, wait=False)

    def connect(**fields):
        credentials = rowcall.Credentials(**fields)
        return lab.enter(rowcall.Client(server.address, timeout=60, credentials=credentials))

    trust = {"tls_ca_file": cert, "tls_server_name": "rowcall.test"}
    mutual = {**trust, "tls_cert_file": cert, "tls_key_file": key}
    good = connect(**mutual, token="right")
    server.wait_for(lambda: answers(good), "a lookup")
    assert not answers(connect(token="right"))
    with pytest.raises(rowcall.UnauthenticatedError, match="client certificate"):
        connect(**trust, token="right").describe()

    rotating = connect(**mutual, token_file=mine)
    with pytest.raises(rowcall.UnauthenticatedError, match="credentials=") as refusal:
        rotating.describe()
    assert "wrong-one" not in str(refusal.value)
    mine.write_text("# renewed\r\n\r\nright\r\n")
    assert answers(rotating)
    mine.write_text("")
    assert answers(rotating)
    assert "right" not in repr(rowcall.Credentials(token="right"))


def test_a_snapshot_covers_its_own_thread_and_client(live):
    client = live.client
    first = live.publish(stamped(1))
    with client.snapshot() as snapshot, ThreadPoolExecutor(1) as other_thread:
        assert snapshot.version is None
        assert client.lookup("stamp", 0) == 1
        second = live.publish(stamped(2))
        with client.snapshot():
            assert client.lookup("stamp", 0) == 1
        assert snapshot.version == first
        assert client.lookup("stamp", 0, version=second) == 2
        assert other_thread.submit(client.lookup, "stamp", 0).result() == 2
        with pickle.loads(pickle.dumps(client)) as other_client:
            assert other_client.lookup("stamp", 0) == 2
    assert client.lookup("stamp", 0) == 2
    with client.snapshot(first):
        assert client.lookup("stamp", 0) == 1


def test_a_snapshot_that_outlasts_its_version_fails(start_live):
    live = start_live()
    first = live.publish(stamped(1))
    live.publish(stamped(2))

    def read_until_refused():
        with live.client.snapshot(first):
            wait_for(lambda: live.client.lookup("stamp", 0) != 1)

    with pytest.raises(rowcall.FailedPreconditionError, match="start a new snapshot"):
        read_until_refused()


def test_split_and_concurrent_lookups_never_mix_versions(live, lab):
    live.publish(stamped(0))
    gateway = lab.gateway(live.cluster, "--max-ids", 10)

    async def main(publishing):
        seen = set()
        async with rowcall.AsyncClient(gateway.address, timeout=60) as client:
            while not publishing.done():
                assert len(np.unique(await client.lookup("stamp", range(300)))) == 1
                with client.snapshot():
                    calls = (client.lookup("stamp", range(10 * n)) for n in range(1, 9))
                    [stamp] = np.unique(np.concatenate(await asyncio.gather(*calls)))
                seen.add(stamp)
        return seen

    with ThreadPoolExecutor(1) as pool:
        publishing = pool.submit(lambda: [live.publish(stamped(n)) for n in range(1, 16)])
        assert len(asyncio.run(main(publishing))) > 1
        publishing.result()


@pytest.mark.parametrize("parent", ["idle", "calling", "another library"])
def test_forked_children_and_their_parent_all_go_on(lab, python, parent):
    server = lab.server(*lab.table("t", ROWS))
    script = """
        import asyncio, os, sys, threading
        import grpc, rowcall

        address, parent = sys.argv[1:]
        client = rowcall.Client(address, timeout=60)
        done, failures = threading.Event(), []
        threading.excepthook = failures.append

        def check():
            assert client.lookup("t", [1]).tolist() == [[2, 3]]

        def keep_calling():
            while not done.wait(0.001):
                check()

        if parent == "another library":
            channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
            channel.unary_unary("/rowcall.v1.EmbeddingService/Describe")(b"")
        else:
            check()
        thread = threading.Thread(target=keep_calling if parent == "calling" else None)
        thread.start()
        for generation in range(2):
            if child := os.fork():
                assert os.waitpid(child, 0)[1] == 0
                break
            check()
            assert asyncio.run(rowcall.AsyncClient(address, timeout=60).lookup("t", 0))[1] == 1
            try:
                client.lookup("t", [6])
            except rowcall.OutOfRangeError:
                print("refused", flush=True)
        check()
        done.set()
        if generation:
            os._exit(0)
        thread.join()
        assert not failures
    """
    assert python("-c", script, server.address, parent).stdout.split() == ["refused"] * 2
