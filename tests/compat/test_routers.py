"""The Router of one release calls the servers of another. rowcall-loadtest links it and verifies
every reply, and a gateway links it too."""

import json

import numpy as np
import pytest
import rowcall
from harness import Api, fails, query, run, wait_for

ROWS = np.random.default_rng(0).random((3000, 16), np.float32)
IDS = np.arange(len(ROWS)) * 0x1_0000_0001 - 1000
WORDS = [f"wörd {i}" for i in range(len(ROWS))]

QUERIES = [
    {"table": "plain", "batch": 50},
    {"table": "plain", "batch": 50, "columns": "2:9", "dtype": "float16"},
    {"table": "plain", "batch": 50, "score": "cosine"},
    {"table": "plain", "batch": 8, "bag": "0-20", "combiner": "sum", "weighted": True},
    {"table": "plain", "batch": 8, "bag": "0-20", "combiner": "max", "max_norm": 1.5},
    {"table": "ids", "batch": 50, "missing": 0.2, "on_missing": "zeros"},
    {"table": "ids", "batch": 8, "bag": "0-20", "combiner": "sqrtn"},
    {"table": "words", "batch": 50},
    {"table": "words", "batch": 8, "bag": "0-20", "combiner": "mean"},
]


def tables(lab, rows=ROWS):
    return [
        *lab.table("plain", rows),
        *lab.table("ids", rows + 1, IDS),
        *lab.table("words", rows + 2, WORDS),
    ]


def workload(lab):
    """The flags of a load test that has every kind of query in each request."""
    path = lab.directory / "workload.json"
    path.write_text(json.dumps({"queries": QUERIES}))
    return ["--workload", path, "--concurrency=2", "--timeout=60s"]


def publish(release, repository, *flags):
    run(release.programs / "rowcall", "publish", repository, *flags)


def advance(loads):
    """Waits for a whole second of each load."""
    for load, mark in [(load, load.reports()) for load in loads]:
        load.advance(2, since=mark)


def finish(load):
    report = load.finish()
    assert report["verified"] == report["requests"] > 0
    return report


def start_callers(lab, release, cluster, source, *credentials):
    """Load from the release's Router, and through its gateway."""
    options = {"programs": release.programs}
    gateway = lab.server("--peers", cluster.target, *credentials, wait=False, **options)
    await_health(gateway, release)
    flags = [*source, *workload(lab), *credentials]
    return [
        lab.load(cluster.target, *flags, "--api=router", **options),
        lab.load(gateway.address, *flags, "--api=public", **options),
    ]


def await_health(server, release):
    """Waits for no more than an orchestrator would."""
    command = [release.programs / "rowcall", "health", "--target", server.address]
    server.wait_for(lambda: run(*command, status=None).returncode == 0, "readiness")


@pytest.mark.parametrize("strategy", ["mod", "div"])
def test_every_kind_of_query(lab, sides, strategy):
    callers, servers = sides
    source = tables(lab)
    cluster = lab.cluster(*source, shards=3, strategy=strategy, programs=servers.programs)
    loads = start_callers(lab, callers, cluster, source)
    advance(loads)
    assert all(finish(load)["missing_ids"] > 0 for load in loads)


def test_release_0_1_refuses_top_k_and_takes_it_for_no_other_query(lab, old, today):
    old_cluster = lab.cluster(*tables(lab), shards=2, programs=old.programs)
    new_cluster = lab.cluster(*tables(lab), shards=2)
    entries = [
        old_cluster.server(0),
        lab.gateway(old_cluster),
        lab.gateway(new_cluster, programs=old.programs),
    ]
    ask = [today.programs / "rowcall", "top", "plain", "--score-against", ",".join("1" * 16)]
    for entry in entries:
        for flags in [], ["--among=1,2"], ["--allow-partial", "--metric=cosine"]:
            refused = run(*ask, *flags, "--target", entry.address, status=1).stderr
            assert "INVALID_ARGUMENT" in refused
            assert "older than top-k" in refused
        with (
            rowcall.Client(entry.address) as client,
            pytest.raises(ValueError, match="older than top-k"),
        ):
            client.top_k("plain", ROWS[0])
        assert (entry.api.lookup("plain", [3]) == ROWS[3]).all()


def test_versions_switch_under_load(lab, sides):
    callers, servers = sides
    repository = lab.directory / "repository"
    publish(callers, repository, *tables(lab))
    source = ["--repository", repository]
    cluster = lab.cluster(*source, shards=2, programs=servers.programs)
    loads = start_callers(lab, callers, cluster, source)
    advance(loads)
    delta = ["--delta", *lab.table("words", -ROWS[::2], WORDS[::2])]
    for change in (delta, [*tables(lab, ROWS * 2), "--dtype=q8"]):
        publish(callers, repository, *change, "--wait", "--target", cluster.target)
        advance(loads)
    for load in loads:
        assert set(finish(load)["versions"]) == {"1", "2", "3"}


def test_tokens(lab, sides):
    callers, servers = sides
    right, wrong = lab.directory / "right", lab.directory / "wrong"
    right.write_text("sesame\n")
    wrong.write_text("barley\n")
    source = tables(lab)
    options = {"shards": 2, "wait": False, "programs": servers.programs}
    cluster = lab.cluster(*source, "--token-file", right, **options)
    for server in cluster.servers:
        server.api = lab.enter(Api(server.address, token="sesame"))
    cluster.await_ready()

    loads = start_callers(lab, callers, cluster, source, "--token-file", right)
    advance(loads)
    for load in loads:
        finish(load)
    command = [callers.programs / "rowcall-loadtest", "--target", cluster.target, "plain"]
    refused = run(*command, "--api=router", "--token-file", wrong, status=1)
    assert "UNAUTHENTICATED" in refused.stderr


@pytest.mark.parametrize("bound", ["--max-calls-in-flight=1", "--max-bytes-in-flight=2MiB"])
def test_an_overloaded_shard_gives_a_partial_reply(lab, sides, bound):
    callers, servers = sides
    source = lab.table("t", ROWS)
    flags = [*source, "--mirror-below=0", "--threads=2"]
    options = {"programs": servers.programs, "metrics": True}
    calm = lab.server(*flags, "--shard=0/2", **options)
    busy = lab.server(*flags, "--shard=1/2", bound, **options)
    target = f"{calm.address},{busy.address}"
    # Each call fits within the bound by itself, and is slow enough to meet others. Verifying the
    # replies would slow the callers down until the shard kept up.
    work = ["--batch=80", "--bag=1000", "--max-norm=1", "--norm-type=2.5"]
    work += ["--api=router", "--concurrency=16", "--timeout=60s", "--allow-partial"]
    loads = [lab.load(target, *work, programs=callers.programs) for _ in range(2)]
    wait_for(lambda: busy.metric("rowcall_shed_requests_total") > 0, "shedding")
    advance(loads)
    assert sum(load.finish()["partial"] for load in loads) > 0


def test_a_limit_is_not_taken_for_overload(lab, sides):
    callers, servers = sides
    flags = [*lab.table("t", ROWS), "--max-ids=100"]
    cluster = lab.cluster(*flags, shards=2, programs=servers.programs)
    gateway = lab.gateway(cluster, programs=callers.programs)
    with fails("RESOURCE_EXHAUSTED", "--max-ids"):
        gateway.api.request(query("t", [0, *range(1, 1000, 2)]), allow_partial=True)


@pytest.mark.parametrize("kind", ["files", "repository"])
def test_a_rolling_upgrade_and_back(lab, old, today, kind):
    source = tables(lab)
    repository = lab.directory / "repository"
    if kind == "repository":
        publish(old, repository, *source)
        source = ["--repository", repository]
    flags = [*source, "--grace-period=3s"]
    cluster = lab.cluster(*flags, shards=2, replicas=2, programs=old.programs)
    loads = [load for side in (old, today) for load in start_callers(lab, side, cluster, source)]
    loads.append(lab.load(cluster.target, *source, *workload(lab), "--api=public"))

    for release in (today, old):
        for done, server in enumerate(cluster.servers, 1):
            assert server.stop() == 0
            server.use(release.programs).start()
            await_health(server, release)
            if done == cluster.shards and kind == "repository":
                # Each shard now has a replica of either release, and all must switch together.
                delta = lab.table("ids", ROWS[:100] + (3 if release is old else 4), IDS[:100])
                publish(old, repository, "--delta", *delta, "--wait", "--target", cluster.target)
            advance(loads)
        reached = {info.transport for info in cluster.servers[0].view() if not info.problem}
        assert release is old or reached == {"direct"}
    for load in loads:
        assert len(finish(load)["versions"]) == (3 if kind == "repository" else 1)
