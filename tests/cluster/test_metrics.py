"""What /metrics says, and that its size does not depend on what callers send."""

import re
import shutil
import time
import urllib.request

import numpy as np
import pytest
from certificates import Authority
from harness import ROOT, Api, fails, query, rowcall, run, wait_for

ROWS = np.arange(20, dtype=np.float32).reshape(10, 2)


def page(server):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{server.metrics_address}/metrics") as response:
        return response.read().decode()


def series(server):
    return {line.rsplit(" ", 1)[0] for line in page(server).splitlines() if line[0] != "#"}


def await_metric(server, value, name, **labels):
    server.wait_for(lambda: server.metric(name, **labels) == value, f"{name} {labels} = {value}")


def test_traffic_is_counted_on_both_services(lab):
    cluster = lab.cluster(*lab.table("items", ROWS), shards=2, metrics=True)
    gateway = lab.gateway(cluster, metrics=True)
    for _ in range(3):
        gateway.api.lookup("items", [0, 1, 3, 99], on_missing="zeros")
    with fails("OUT_OF_RANGE"):
        gateway.api.lookup("items", [99])

    table = {"model": "default", "table": "items"}
    await_metric(gateway, 1, "rowcall_requests_total", api="public", code="OUT_OF_RANGE")
    await_metric(gateway, 3, "rowcall_requests_total", api="public", code="OK")
    await_metric(gateway, 3, "rowcall_request_duration_seconds_bucket", le="+Inf")
    await_metric(gateway, 12, "rowcall_ids_total", api="public", **table)
    await_metric(gateway, 3, "rowcall_missing_ids_total", api="public", **table)
    await_metric(gateway, 6, "rowcall_router_ids_total", shard=1)
    await_metric(gateway, 3, "rowcall_router_shard_duration_seconds_count", shard=1)
    assert 0 < gateway.metric("rowcall_request_duration_seconds_sum") < 90

    odd = cluster.server(shard=1)
    await_metric(odd, 3, "rowcall_requests_total", api="shard", code="OK")
    await_metric(odd, 6, "rowcall_ids_total", api="shard", **table)
    assert odd.metric("rowcall_table_rows", **table) == 5
    assert odd.metric("process_resident_memory_bytes") == pytest.approx(odd.memory(), rel=0.2)

    assert gateway.metric("rowcall_ready_replicas", shard=1) == 1
    odd.kill()
    await_metric(gateway, 0, "rowcall_ready_replicas", shard=1)
    assert 'rowcall_ready_replicas{shard="1"}' in series(gateway)
    gateway.api.request(query("items", [0, 1]), allow_partial=True)
    await_metric(gateway, 1, "rowcall_partial_replies_total")


def test_callers_cannot_add_series(lab):
    server = lab.server(*lab.table("items", ROWS), metrics=True)
    server.api.lookup("items", [0])
    await_metric(server, 1, "rowcall_ids_total", api="public")
    before = series(server)
    for i in range(100):
        with fails("NOT_FOUND"):
            server.api.lookup(f"table{i}", [0])
        with fails("NOT_FOUND"):
            server.api.lookup("items", [0], model=f'model"{i}\n')
    await_metric(server, 200, "rowcall_requests_total", code="NOT_FOUND")
    assert series(server) == before


def test_versions_are_followed_and_a_dropped_model_takes_its_series(lab):
    repository = lab.directory / "repo"
    for model in ("kept", "retired"):
        rowcall("publish", repository, "--model", model, *lab.table("items", ROWS))
    server = lab.server("--repository", repository, "--memory-limit=32MiB", metrics=True)
    await_metric(server, 2, "rowcall_serving_version")
    published = server.metric("rowcall_version_published_timestamp_seconds", model="kept")
    assert published == pytest.approx(time.time(), abs=300)

    too_large = lab.table("items", np.zeros((1 << 16, 256), np.float32))
    rowcall("publish", repository, "--model=kept", *too_large)
    await_metric(server, 1, "rowcall_refused_versions", model="kept")
    rowcall("publish", repository, "--model=kept", *lab.table("items", -ROWS))
    await_metric(server, 3, "rowcall_serving_version", model="kept")
    await_metric(server, 0, "rowcall_refused_versions")

    server.api.lookup("items", [0], model="retired")
    await_metric(server, 1, "rowcall_ids_total", api="public", model="retired")
    rowcall("drop", repository, "--model=retired")
    wait_for(lambda: "retired" not in page(server), "the model's series to go")


@pytest.fixture
def full_server(lab):
    """A server that has every metric."""
    ca, tokens = Authority(lab.directory / "ca"), lab.directory / "tokens"
    tokens.write_text("token")
    rowcall("publish", lab.directory / "repo", *lab.table("items", ROWS))
    flags = [*ca.issue(days=30).flags, "--tls-ca", ca.cert, "--token-file", tokens]
    flags += ["--repository", lab.directory / "repo", *lab.on_disk()]
    cluster = lab.cluster(*flags, shards=2, metrics=True, wait=False)
    for server in cluster.servers:
        server.api = lab.enter(Api(server.address, ca.credentials(), "token"))
    cluster.await_ready().api.lookup("items", [0, 1])
    server = cluster.servers[0]
    await_metric(server, 2, "rowcall_ids_total", api="public")
    with Api(server.address, ca.credentials()) as api, fails("UNAUTHENTICATED"):
        api.describe()
    return server


def test_the_docs_and_alerts_name_the_metrics_that_exist(full_server):
    assert full_server.metric("rowcall_unauthenticated_calls_total") == 1
    expiry = full_server.metric("rowcall_certificate_expiry_timestamp_seconds")
    assert expiry == pytest.approx(time.time() + 30 * 86400, abs=600)

    def names_in(path):
        names = re.findall(r"\b(?:rowcall|process)_\w+", (ROOT / path).read_text())
        return {name.removesuffix("_bucket") for name in names}

    exported = set(re.findall(r"^# TYPE (?!exposer_)(\w+)", page(full_server), re.MULTILINE))
    assert names_in("docs/reference/monitoring.md") == exported
    assert names_in("deploy/monitoring/alerts.yml") <= exported
    if shutil.which("promtool"):
        run("promtool", "check", "metrics", stdin=page(full_server))
