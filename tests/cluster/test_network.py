"""Partitions and changing DNS names, in network namespaces of the test's own."""

import numpy as np
import pytest
from harness import Sandbox, rowcall

pytestmark = pytest.mark.skipif(not Sandbox.available(), reason="cannot make network namespaces")

LOAD = ["--concurrency=2", "--batch=100", "--timeout=60s"]


@pytest.fixture
def source(lab):
    rows = np.random.default_rng(0).random((3000, 16), np.float32)
    rowcall("publish", lab.directory / "repository", *lab.table("t", rows))
    return ["--repository", lab.directory / "repository"]


def start(sandbox, source, address, shard, peers, *flags):
    flags = [*flags, "--shard", shard, "--peers", peers, "--mirror-below=0", "--grace-period=1s"]
    return sandbox.server(*source, *flags, address=address)


def assert_flawless(load):
    report = load.finish()
    assert (report["errors"], report["wrong"]) == (0, 0)
    assert report["verified"] == report["requests"] > 0


def test_a_partition_cuts_off_one_replica_of_every_shard(lab, source, long):
    mainland = Sandbox(lab)
    island = Sandbox(lab, mainland)
    mainland.link(island, "192.0.2.1", "192.0.2.2")
    addresses = [f"192.0.2.{side}:{7400 + shard}" for side in (1, 2) for shard in range(3)]
    peers = ",".join(addresses)
    sides = [mainland] * 3 + [island] * 3
    servers = [start(sides[i], source, a, f"{i % 3}/3", peers) for i, a in enumerate(addresses)]
    for side, server in zip(sides, servers, strict=True):
        side.await_view(server, addresses)

    loads = [
        lab.load(peers, *source, *LOAD, "--api=router", prefix=mainland.prefix),
        lab.load(addresses[3], *source, *LOAD, "--api=public", prefix=island.prefix),
    ]
    for _ in range(10 if long else 1):
        # Packets vanish: nothing is refused or reset, and no route goes.
        for side, other in ((mainland, "192.0.2.2"), (island, "192.0.2.1")):
            side.run("ip", "neighbour", "replace", other, "dev", "cable", "lladdr", "2:0:0:0:0:9")
        mainland.await_view(servers[0], addresses[:3])
        island.await_view(servers[3], addresses[3:])
        for load in loads:
            load.advance()
        for side, other in ((mainland, "192.0.2.2"), (island, "192.0.2.1")):
            side.run("ip", "neighbour", "delete", other, "dev", "cable")
        mainland.await_view(servers[0], addresses)
        island.await_view(servers[3], addresses)
    for load in loads:
        assert_flawless(load)


def test_new_and_moved_servers_are_found_by_name(lab, source):
    sandbox = Sandbox(lab)
    hosts = [f"127.0.1.{i}" for i in range(1, 4)]
    addresses = [f"{host}:7400" for host in hosts]
    peers = "shards.test:7400"
    gateway = sandbox.server("--peers", peers, address="127.0.0.1:7400")
    servers = [start(sandbox, source, addresses[i], f"{i}/2", peers) for i in range(2)]
    gateway.wait_for(lambda: "listening" in gateway.log(), "its start")
    sandbox.set_name("shards.test", *hosts[:2])
    sandbox.await_view(gateway, addresses[:2])
    load = lab.load(gateway.address, *source, *LOAD, "--api=public", prefix=sandbox.prefix)

    start(sandbox, source, addresses[2], "1/2", peers)
    sandbox.set_name("shards.test", *hosts)
    sandbox.await_view(gateway, addresses)
    sandbox.set_name("shards.test", hosts[0], hosts[2])
    sandbox.await_view(gateway, [addresses[0], addresses[2]])
    servers[1].kill()

    sandbox.set_name("shards.test")  # An outage of DNS itself loses no server.
    load.advance(3)
    assert_flawless(load)


def test_a_reshard_from_two_to_three_as_the_docs_say(lab, source):
    sandbox = Sandbox(lab)

    def start_cluster(shards):
        addresses = [f"127.0.{shards}.{i + 1}:7400" for i in range(shards)]
        peers = ",".join(addresses)
        servers = [
            start(sandbox, source, a, f"{i}/{shards}", peers) for i, a in enumerate(addresses)
        ]
        for server in servers:
            sandbox.await_view(server, addresses)
        return servers

    old = start_cluster(2)
    sandbox.set_name("rowcall.test", "127.0.2.1")
    load = lab.load("rowcall.test:7400", *source, *LOAD, "--api=public", prefix=sandbox.prefix)
    start_cluster(3)
    load.advance()
    sandbox.set_name("rowcall.test", "127.0.3.1", "127.0.3.2", "127.0.3.3")
    for server in old:
        assert server.stop() == 0
    load.advance(2)
    assert_flawless(load)
