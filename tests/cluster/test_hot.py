"""`rowcall hot`, and the load test's account of its ids."""

import collections
import datetime
import json
import shlex

import grpc
import numpy as np
import pytest
from harness import BIN, Api, fails, message, query, rowcall, rowcall_json, run, wait_for

ROWS = np.zeros((100_000, 16), np.float32)
HOSTILE = "\x1b[2J\u202egnp"


def hot(target, *flags):
    return rowcall_json("hot", "--target", target, *flags)


def counts(entries):
    return {entry.get("id", entry.get("key")): entry["count"] for entry in entries}


def load_test(*flags):
    return json.loads(run(BIN / "rowcall-loadtest", *flags, "--warmup", "0s", "--json").stdout)


def test_light_traffic_is_counted_exactly_across_the_cluster(lab):
    tables = [*lab.table("t", ROWS), *lab.table("w", ROWS[:2], ["cat", HOSTILE])]
    cluster = lab.cluster(*tables, shards=2, replicas=2, metrics=True)
    gateway = lab.gateway(cluster)
    for server in *cluster.servers, gateway:
        server.api.request(
            query("t", [7] * 40 + [8, -1, 10**6, 10**6], on_missing="zeros"),
            query("t", [[8, 0, 0]], combiner="sum", padding_id=0),
            query("w", ["cat", HOSTILE, HOSTILE]),
        )
        with fails("NOT_FOUND"):
            server.api.lookup("w", ["dog"])

    wait_for(lambda: [t["asked"] for t in hot(gateway.address)["tables"]] == [225, 20])
    for target in gateway.address, cluster.addresses[1], cluster.target:
        report = hot(target)
        assert (report["servers"], report["not_counted"]) == (4, [])
        t, w = report["tables"]
        assert counts(t["hottest"]) == {7: 200, 8: 10, 10**6: 10, -1: 5}
        assert (t["missed"], counts(t["most_missed"])) == (15, {10**6: 10, -1: 5})
        assert counts(w["hottest"]) == {HOSTILE: 10, "cat": 5, "dog": 5}
        assert counts(w["most_missed"]) == {"dog": 5}

    text = rowcall("hot", "--target", gateway.address, "w", "--top", 1).stdout
    assert r'10  50%  "\x1b[2J\xe2\x80\xaegnp"' in text
    assert "cat" not in text
    assert text.isascii()
    assert '"t", "w"' in rowcall("hot", "--target", gateway.address, "u", status=1).stderr

    cluster.servers[3].kill()
    report = hot(cluster.addresses[0])
    assert report["servers"] == 3
    assert [line.partition(": ")[0] for line in report["not_counted"]] == [cluster.addresses[3]]


def test_the_true_top_20_of_a_zipf_load(lab):
    """The 20 are lifted clear of the next, which no sample could otherwise tell from the last."""
    random = np.random.default_rng(0)
    weights = np.arange(1, len(ROWS) + 1) ** -1.05
    weights[:20] *= 1.5
    ids = random.permutation(len(ROWS))[random.choice(len(ROWS), 2**20, p=weights / weights.sum())]
    truth = collections.Counter(ids.tolist()).most_common()
    cluster = lab.cluster(*lab.table("t", ROWS), shards=2)
    load = lab.load(cluster.target, "t", "--replay", lab.save("ids", ids))
    wait_for(lambda: hot(cluster.target)["tables"][0]["samples"] > 400_000)
    report = load.finish()

    (table,) = hot(cluster.addresses[0])["tables"]
    found = counts(table["hottest"])
    assert set(found) == {id_ for id_, _ in truth[:20]}
    assert found[truth[0][0]] / table["asked"] == pytest.approx(truth[0][1] / len(ids), rel=0.1)
    for percent in 1, 10:
        share = sum(count for _, count in truth[: len(ROWS) * percent // 100]) / len(ids)
        assert table[f"share_of_hottest_{percent}_percent"] == pytest.approx(share, abs=0.06)
    assert {entry["id"] for entry in report["ids"][0]["hottest"]} == set(found)


def test_a_failed_lookup_never_counts_a_missing_key_as_found(lab):
    tables = [flag for name in "ab" for flag in lab.table(name, ROWS[:2], np.array([1, 2]))]
    server = lab.server(*tables)
    with fails("NOT_FOUND"):
        server.api.request(query("a", [1, 500]), query("b", [1, 500]))
    wait_for(lambda: hot(server.address)["tables"][0]["asked"])
    assert [(t["asked"], t["missed"]) for t in hot(server.address)["tables"]] == [(2, 1), (0, 0)]


def test_a_long_request_is_refused_unparsed(lab):
    usage = lab.server(*lab.table("t", ROWS)).api.channel.unary_unary(
        "/rowcall.v1.UsageService/Usage"
    )
    with fails("RESOURCE_EXHAUSTED"):
        usage(b"\x10\x01" * 2**20, 60, compression=grpc.Compression.Gzip)


def test_a_flag_turns_it_off(lab):
    server = lab.server(*lab.table("t", ROWS), "--hot-ids=false")
    load_test("--target", server.address, "--duration", "200ms")
    assert "--hot-ids=false" in rowcall("hot", "--target", server.address, status=1).stderr


def test_it_needs_a_lookups_token_and_passes_it_to_peers(lab):
    (token := lab.directory / "token").write_text("s3cret-0123456789")
    cluster = lab.cluster(*lab.table("t", ROWS), "--token-file", token, shards=2, wait=False)
    for server in cluster.servers:
        server.api = lab.enter(Api(server.address, token=token.read_text()))
    cluster.await_ready()
    assert "UNAUTHENTICATED" in rowcall("hot", "--target", cluster.target, status=1).stderr
    assert hot(cluster.addresses[0], "--token-file", token)["servers"] == 2


def test_useless_samples_neither_end_a_stream_nor_count(lab):
    server = lab.server(*lab.table("t", ROWS))

    def sample(model="default", table="t", **found):
        tables = [{"model": model, "table": table, "found": found}]
        return message("Sample")(tables=tables).SerializeToString()

    samples = [
        b"\xff\xff",
        sample(ids=range(20_000), counts=[1] * 20_000),
        sample(table="other", ids=[1], counts=[1]),
        sample(ids=[1, 2], counts=[2**63], keys=[b"k"]),
        sample(keys=[b"k" * 2000], counts=[1]),
        sample(ids=[5], counts=[3]),
    ]
    requests = [message("ExchangeRequest")(protocol=1, sample=one) for one in samples]
    exchange = server.api.channel.stream_stream("/rowcall.v1.ShardService/Exchange")
    responses = list(exchange(iter(request.SerializeToString() for request in requests), 60))
    assert message("ExchangeResponse").FromString(responses[0]).header.takes_samples
    assert counts(hot(server.address)["tables"][0]["hottest"]) == {5: 3}


def test_a_load_tests_report_says_how_to_repeat_it(lab):
    server = lab.server(*lab.table("t", ROWS))
    page = lab.directory / "a page.html"
    flags = [
        "--target",
        server.address,
        "--zipf",
        "1.2",
        "--duration",
        "200ms",
        "--html",
        str(page),
    ]
    report = load_test(*flags)
    assert shlex.split(report["command"])[:-3] == ["rowcall-loadtest", *flags]
    age = datetime.datetime.now(datetime.UTC) - datetime.datetime.fromisoformat(report["date"])
    assert datetime.timedelta(0) <= age < datetime.timedelta(minutes=5)
    (ids,) = report["ids"]
    assert (ids["table"], ids["distribution"]) == ("t", "zipf 1.2")
    hottest = ids["hottest"][0]
    assert hottest["share"] == pytest.approx(0.196, abs=0.04)
    for text in page.read_text(), run(BIN / "rowcall-loadtest", *flags).stdout:
        for fact in "--zipf 1.2", report["date"][:4], "zipf 1.2", f"{hottest['id']} (":
            assert fact in text
