"""Three shards of two replicas lose servers under load, with every reply verified."""

import random

import numpy as np
import pytest
from harness import fails, query, rowcall, rowcall_json, wait_for

ROWS = np.random.default_rng(0).random((3000, 16), np.float32)


class Scene:
    """A cluster, a gateway, and load from a Router and through the gateway."""

    def __init__(self, lab, source):
        self.cluster = lab.cluster(*source, "--grace-period=1s", shards=3, replicas=2, metrics=True)
        self.gateway = lab.gateway(self.cluster)
        self.flags = [*source, "--concurrency=2", "--timeout=60s"]
        self.loads = [
            lab.load(self.cluster.target, *self.flags, "--api=router", "--bag=0-20"),
            lab.load(self.gateway.address, *self.flags, "--api=public", "--batch=100"),
        ]

    def advance(self):
        """Waits for a whole second of each load."""
        marks = [load.reports() for load in self.loads]
        for load, mark in zip(self.loads, marks, strict=True):
            load.advance(2, since=mark)

    def await_return(self, server):
        """Waits until every router would use the server, and some have."""
        self.cluster.await_ready()
        self.gateway.await_ready(6)
        before = server.metric("rowcall_requests_total", api="shard")
        wait_for(lambda: server.metric("rowcall_requests_total", api="shard") > before, "calls")

    def finish(self):
        for load in self.loads:
            report = load.finish()
            assert (report["errors"], report["wrong"]) == (0, 0)
            assert report["verified"] == report["requests"] > 0


@pytest.fixture(params=["files", "repository"])
def source(request, lab):
    flags = lab.table("t", ROWS)
    if request.param == "files":
        return flags
    rowcall("publish", lab.directory / "repository", *flags)
    return ["--repository", lab.directory / "repository"]


def victims(cluster, seed, long):
    """Rounds of one server from each shard, first any and then the others."""
    rng = random.Random(seed)
    for _ in range(15 if long else 1):
        chosen = [rng.randrange(2) for _ in range(3)]
        yield [cluster.server(shard, replica) for shard, replica in enumerate(chosen)]
        yield [cluster.server(shard, 1 - replica) for shard, replica in enumerate(chosen)]


def test_killed_replicas(lab, source, seed, long):
    scene = Scene(lab, source)
    scene.loads.append(lab.load(scene.cluster.target, *scene.flags, "--api=public", "--batch=10"))
    for servers in victims(scene.cluster, seed, long):
        for server in servers:
            server.kill()
        scene.advance()
        for server in servers:
            server.start()
        for server in servers:
            scene.await_return(server)
    scene.finish()


def test_a_server_that_has_just_returned_is_used(lab):
    source = lab.table("t", ROWS)
    first, second = (lab.server(*source) for _ in range(2))
    load = lab.load(f"{first.address},{second.address}", *source, "--api=public", "--timeout=60s")
    load.advance()
    for back, last in (first, second), (second, first):
        back.kill()
        load.advance(3)  # Long enough for the back-off to grow.
        back.start().await_ready()
        last.kill()
        load.advance()
        last.start().await_ready()
    assert load.finish()["errors"] == 0


@pytest.mark.parametrize("source", ["repository"], indirect=True)
def test_frozen_replicas(lab, source, seed, long):
    scene = Scene(lab, source)
    for servers in victims(scene.cluster, seed, long):
        for server in servers:
            server.pause()
        scene.advance()
        scene.gateway.wait_for(
            lambda: sum(bool(s.problem) for s in scene.gateway.view()) >= 3, "three set aside"
        )
        for server in servers:
            server.resume()
        for server in servers:
            scene.await_return(server)
    scene.finish()


@pytest.mark.parametrize("source", ["repository"], indirect=True)
def test_a_rolling_restart(lab, source, seed, long):
    scene = Scene(lab, source)
    scene.loads.append(lab.load(scene.cluster.target, *scene.flags, "--api=public", "--batch=10"))
    for server in random.Random(seed).sample(scene.cluster.servers, 6) * (10 if long else 1):
        assert server.stop() == 0
        server.start()
        # No more than an orchestrator would wait for.
        flags = ["health", "--target", server.address]
        server.wait_for(lambda f=flags: rowcall(*f, status=None).returncode == 0, "readiness")
    scene.finish()


@pytest.mark.parametrize("fault", ["kill", "pause"])
def test_a_whole_shard_down(lab, fault):
    source = lab.table("t", ROWS)
    cluster = lab.cluster(*source, shards=3, replicas=2, strategy="div", metrics=True)
    gateway = lab.gateway(cluster, metrics=True)
    first_shard_only = lab.load(cluster.target, *source, "--max-rows=1000", "--rate=100")
    down = [cluster.server(1, 0), cluster.server(1, 1)]
    for server in down:
        getattr(server, fault)()

    for api in (cluster.api, gateway.api):
        # Long before the deadline, which would give another code.
        with fails("UNAVAILABLE", "shard 1", *(server.address for server in down)):
            api.lookup("t", [0, 1500], on_missing="zeros")
        assert (api.lookup("t", [0, 2999]) == ROWS[[0, 2999]]).all()

        ids = [0, 1500, 2999, 3000]
        queries = query("t", ids, on_missing="zeros"), query("t", ids[:3], combiner="mean")
        reply = api.request(*queries, allow_partial=True)
        assert (reply.failed_shards, reply.unavailable, reply.missing) == (
            [1],
            [[1], [1]],
            [[3], []],
        )
        assert (reply.values[0] == ROWS[[0, 0, 2999, 0]] * [[1], [0], [1], [0]]).all()
        np.testing.assert_allclose(reply.values[1], ROWS[[0, 2999]].mean(0), 1e-6)

    marked = rowcall_json("lookup", "--target", gateway.address, "t", "0,1500", "--allow-partial")
    assert (marked["unavailable"], marked["failed_shards"]) == ([1], [1])

    # A caller with several addresses does not have each of them try the shard again.
    others = [cluster.server(0, 1), cluster.server(2, 1)]
    for server in others:
        server.wait_for(lambda s=server: sum(bool(i.problem) for i in s.view()) == 2, "the loss")
    targets = ",".join(server.address for server in others)
    assert "shard 1" in rowcall("lookup", "--target", targets, "t", 1500, status=1).stderr
    assert sum(server.metric("rowcall_requests_total", api="public") for server in others) == 1

    first_shard_only.advance()
    assert first_shard_only.finish()["errors"] == 0
    down[0].start() if fault == "kill" else down[0].resume()
    gateway.await_ready(5)
    assert (gateway.api.lookup("t", [1500]) == ROWS[[1500]]).all()


def test_a_replica_that_returns_with_other_rows_is_not_used(lab):
    source = lab.table("t", ROWS)
    cluster = lab.cluster(*source, shards=1, replicas=2)
    gateway = lab.gateway(cluster)
    changed = cluster.server(0, 0)
    changed.kill()
    lab.table("t", ROWS + 1)
    changed.start()
    gateway.wait_for(lambda: any("content" in s.problem for s in gateway.view()), "a refusal")
    for row in range(50):
        assert (gateway.api.lookup("t", row) == ROWS[row]).all()
