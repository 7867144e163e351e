"""The best rows for a vector, on real servers, beside a model in float64."""

import json

import grpc
import numpy as np
import pytest
from harness import BIN, Bystander, fails, message, query, rowcall, rowcall_json, run
from lookup_model import random_table

ROWS = np.random.default_rng(0).standard_normal((5000, 24), np.float32)


def top(table, vectors, k, *, metric="dot", among=None, exclude=(), lengths=None, **fields):
    """A Query message."""
    vectors = np.atleast_2d(vectors)
    ranking = {"k": k, "vectors": len(vectors), "among": among is not None}
    ranking["excluded_keys" if exclude and isinstance(exclude[0], str) else "excluded_ids"] = (
        exclude
    )
    fields["top_k"] = ranking | {"excluded_lengths": lengths}
    return query(table, among or [], score_against=vectors, metric=f"top_{metric}", **fields)


def best(api, *arguments, **fields):
    """The ids that the only vector finds."""
    [[(ids, _)]] = api.request(top(*arguments, **fields)).best
    return ids


def scores_of(rows, vector, metric="dot"):
    rows, vector = rows.reshape(len(rows), -1).astype(np.float64), vector.astype(np.float64)
    norms = np.linalg.norm(rows, axis=1) * np.linalg.norm(vector) if metric == "cosine" else 1
    return rows @ vector / np.where(norms == 0, 1, norms)


def check(found, keys, expected, k):
    """`expected` has the score of each of the `keys` that may be found."""
    ids, scores = found
    by_key = dict(zip(keys, expected, strict=True))
    assert len(set(ids)) == len(ids) == min(k, len(by_key))
    close = {"atol": 2e-6 * np.abs(expected).max(initial=10), "rtol": 0}
    np.testing.assert_allclose([by_key[one] for one in ids], scores, **close)
    np.testing.assert_allclose(scores, np.sort(expected)[::-1][:k], **close)
    order = list(zip(-scores, ids, strict=True))
    assert order == sorted(order)


def some(rng, keys):
    return [keys[i] for i in rng.integers(len(keys), size=rng.integers(0, 2 * len(keys)))]


def random_case(rng, table):
    """A query, and for each of its vectors the arguments of check()."""
    count, k = int(rng.choice([0, 1, 1, 3, 9, 10, 35])), int(rng.choice([1, 3, 20, 400]))
    vectors = rng.standard_normal((count, table.rows[0].size), np.float32)
    metric = str(rng.choice(["dot", "cosine"]))
    known = table.keys + table.strangers
    among = some(rng, known) if rng.random() < 0.4 else None
    barred = [some(rng, known)[::3] for _ in vectors]
    fields = {"exclude": [key for one in barred for key in one], "lengths": list(map(len, barred))}
    if rng.random() < 0.5:
        barred, fields = barred[:1] * count, {"exclude": barred[0] if count else []}
    expected = []
    for vector, excluded in zip(vectors, barred, strict=True):
        allowed = set(table.keys if among is None else among) - set(excluded)
        rows = [i for i, key in enumerate(table.keys) if key in allowed]
        scores = scores_of(table.rows, vector, metric)[rows]
        expected.append(([table.keys[i] for i in rows], scores, k))
    asked = top(table.name, vectors, k, metric=metric, among=among, on_missing="skip", **fields)
    missing = [i for i, key in enumerate(among or []) if key in table.strangers]
    return asked, expected, missing


def test_every_layout_gives_the_models_answer_and_the_same_bits(lab, seed, long):
    rng = np.random.default_rng(seed)
    tables = [random_table(rng, f"t{i}") for i in range(40)]
    tables = [table for table in tables if table.rows.dtype.kind == "f"]
    flags = [flag for table in tables for flag in table.flags(lab)]
    by_mod = lab.cluster(*flags, shards=3)
    by_div = lab.cluster(*flags, shards=2, strategy="div", mirror_below=3000)
    apis = [lab.server(*flags).api, by_mod.api, lab.gateway(by_div).api]

    for _ in range(3000 if long else 120):
        chosen = [tables[i] for i in rng.integers(len(tables), size=rng.integers(1, 4))]
        cases = [random_case(rng, table) for table in chosen]
        plain = query(chosen[0].name, chosen[0].keys[:1])
        queries = [plain, *(asked for asked, *_ in cases), plain]
        reply, *others = (api.request(*queries) for api in apis)
        assert (reply.values[0] == chosen[0].rows[0]).all()
        assert (reply.values[-1] == chosen[0].rows[0]).all()
        for i, (asked, expected, missing) in enumerate(cases, 1):
            for found, arguments in zip(reply.best[i], expected, strict=True):
                check(found, *arguments)
            assert reply.missing[i] == missing or not asked.top_k.vectors
        for other in others:
            assert [v.tobytes() for v in other.values] == [v.tobytes() for v in reply.values]
            for theirs, ours in zip(other.best, reply.best, strict=True):
                assert [ids for ids, _ in theirs] == [ids for ids, _ in ours]


@pytest.mark.parametrize("kind", ["dense", "integer", "string"])
def test_a_scan_of_many_stretches_with_a_large_answer(lab, kind):
    rng = np.random.default_rng(1)
    rows, vectors = (rng.standard_normal((count, 16), np.float32) for count in (150_000, 12))
    numbers = rng.permutation(len(rows)) * 3 - 1000
    keys = {"integer": numbers, "string": [f"key {n}" for n in numbers]}.get(kind)
    cluster = lab.cluster(*lab.table("t", rows, keys), "--threads=3", shards=2)
    keys = range(len(rows)) if keys is None else list(keys)
    for api in cluster.api, lab.gateway(cluster).api:
        reply = api.request(top("t", vectors, 10_000), top("t", vectors[0], 7, among=list(keys)))
        for found, vector in zip(reply.best[0], vectors, strict=True):
            check(found, keys, scores_of(rows, vector), 10_000)
        check(reply.best[1][0], keys, scores_of(rows, vectors[0]), 7)


@pytest.mark.parametrize("shards", [1, 3])
def test_ties_go_to_the_lower_id_and_nan_comes_last(lab, shards):
    values = [1, np.nan, 2, -np.inf, 1, -0.0, np.inf, 0, -np.nan, 2]
    rows = np.zeros((len(values), 16), np.float32)
    rows[:, 0] = values
    signed = np.arange(5, -5, -1)
    words = ["z", "y", "é", "x", "za", "w", "v", "W", "u", "f"]
    tables = [*lab.table("d", rows), *lab.table("i", rows, signed), *lab.table("s", rows, words)]
    api = lab.cluster(
        *tables, *lab.table("same", np.ones((9000, 16), np.float32)), shards=shards
    ).api
    vector = np.ones(16)
    for k in range(1, 12):
        assert best(api, "d", vector, k) == [6, 2, 9, 0, 4, 5, 7, 3, 1, 8][:k]
        assert best(api, "i", vector, k) == [-1, -4, 3, 1, 5, -2, 0, 2, -3, 4][:k]
        assert best(api, "s", vector, k) == ["v", "f", "é", "z", "za", "W", "w", "x", "u", "y"][:k]
    for vector in np.ones(16), np.zeros(16), np.full(16, np.nan):
        for metric in "dot", "cosine":
            assert best(api, "same", vector, 4, metric=metric, exclude=[1]) == [0, 2, 3, 4]


def publish(lab, *flags, to=None):
    wait = ["--wait", "--target", to] if to else []
    rowcall("publish", lab.directory / "repo", *flags, *wait)
    return ["--repository", lab.directory / "repo"]


def test_deltas_deletions_and_rollbacks_show_in_their_own_versions(lab):
    keys = [f"k{i}" for i in range(len(ROWS))]
    source = publish(lab, *lab.table("words", ROWS, keys), *lab.table("dense", ROWS))
    cluster = lab.cluster(*source, "--grace-period=10m", shards=2)
    vector = ROWS[7]
    first, second, third = best(cluster.api, "dense", vector, 3)
    (deleted := lab.directory / "deleted.txt").write_text(f"k{second}\n")
    changes = np.stack([-vector, 2 * vector])
    delta = [*lab.table("words", changes, [f"k{first}", "new"]), "--delete", f"words={deleted}"]
    delta += lab.table("dense", changes, np.array([first, len(ROWS)]))
    publish(lab, "--delta", *delta, to=cluster.target)

    assert best(cluster.api, "words", vector, 2) == ["new", f"k{third}"]
    assert best(cluster.api, "dense", vector, 2) == [len(ROWS), second]
    assert len(best(cluster.api, "words", vector, 10_000)) == len(ROWS)
    before = [f"k{first}", f"k{second}"]
    assert cluster.api.request(top("words", vector, 2), version=1).best[0][0][0] == before
    rowcall("rollback", source[1], 1, "--wait", "--target", cluster.target)
    assert best(cluster.api, "words", vector, 2) == before


@pytest.mark.parametrize("keyed", [False, True])
def test_the_load_test_verifies_it_while_versions_pass(lab, keyed):
    keys = np.arange(len(ROWS)) * (7 if keyed else 1)
    source = publish(lab, *lab.table("t", ROWS, keys if keyed else None))
    cluster = lab.cluster(*source, "--grace-period=300ms", shards=2)
    flags = [cluster.target, "t", *source, "--top=20", "--timeout=30s"]
    loads = [lab.load(*flags), lab.load(*flags, "--batch=11", "--score=cosine", "--api=public")]
    for step in 2, 3:
        delta = lab.table("t", step * ROWS[:500], keys[::10])
        publish(lab, "--delta", *delta, to=cluster.target)
        for load in loads:
            load.advance(2)
    for load in loads:
        report = load.finish()
        assert report["verified"] == report["requests"] > 0
        assert "3" in report["versions"]


@pytest.mark.parametrize(
    ("served", "fault"), [(ROWS * 1.01, "but the source gives"), (ROWS[:2500], "lacks id")]
)
def test_the_load_test_notices_a_wrong_score_and_a_row_that_was_passed_over(lab, served, fault):
    rows = np.zeros_like(ROWS)
    rows[: len(served)] = served
    server = lab.server(*lab.table("t", rows))
    flags = ["--target", server.address, "--table", f"t={lab.save('source', ROWS)}", "--top=20"]
    done = run(BIN / "rowcall-loadtest", *flags, "--duration=100ms", status=1)
    assert fault in done.stdout + done.stderr


def test_a_partial_reply_has_the_best_of_the_shards_that_answered(lab):
    cluster = lab.cluster(*lab.table("t", ROWS), shards=3)
    cluster.server(1).kill()
    queries = top("t", ROWS[0], 50), top("t", ROWS[0], 50, among=[0, 1, 2, 4])
    with fails("UNAVAILABLE", "shard 1"):
        cluster.api.request(*queries)
    reply = cluster.api.request(*queries, allow_partial=True)
    assert (reply.failed_shards, reply.unavailable) == ([1], [[], [1, 3]])
    held = [i for i in range(len(ROWS)) if i % 3 != 1]
    check(reply.best[0][0], held, scores_of(ROWS[held], ROWS[0]), 50)
    assert reply.best[1][0][0] == [0, 2]


def test_a_table_on_disk_is_refused_unless_a_replica_has_it_in_memory(lab):
    cluster = lab.cluster(*lab.table("t", ROWS), replicas=2)
    on_disk, in_memory = cluster.servers
    on_disk.kill()
    on_disk.argv += map(str, lab.on_disk())
    on_disk.start()
    apis = [on_disk.api, lab.gateway(cluster.await_ready()).api]
    for api in apis * 10:
        assert best(api, "t", ROWS[9], 1, metric="cosine") == [9]
    in_memory.stop()
    on_disk.wait_for(lambda: sum(one.ready for one in on_disk.view()) == 1, "its peer to go")
    for api in apis:
        with fails("INVALID_ARGUMENT", 'table "t" is on disk', "--storage t=memory"):
            best(api, "t", ROWS[9], 1)


@pytest.fixture(scope="module")
def small(module_lab):
    tables = [
        *module_lab.table("t", ROWS),
        *module_lab.table("counts", np.ones((4, 24), np.int32)),
        *module_lab.table("words", np.eye(3, dtype=np.float32), ["a", "b\x1b", b"\xff"]),
        *module_lab.table("long", ROWS[:3], [letter * 40_000 for letter in "abc"]),
    ]
    return module_lab.cluster(*tables, "--max-ids=1000", shards=2)


ONE = ROWS[0]
ERRORS = [
    (top("t", ONE[:5], 3), "a vector of width 5, but the rows have width 24"),
    (top("t", ONE, 0), "k is 0; it must be from 1 to 10000"),
    (top("t", ONE, -1), "k is -1"),
    (top("t", ONE, 10_001), "k is 10001"),
    (top("t", ROWS[:1025], 1), "at most 1024"),
    (top("t", ROWS[:200], 10_000), "send fewer vectors"),
    (top("counts", ONE, 3), "needs floating rows, and these are int32"),
    (top("t", ONE, 3, columns=(0, 2)), "takes no columns"),
    (top("t", ONE, 3, combiner="sum"), "takes no bags"),
    (top("t", ONE, 3, on_missing="zeros"), "on_missing"),
    (top("t", ONE, 3, exclude=[1, 2], lengths=[1, 1]), "2 lists to exclude for 1 vectors"),
    (top("t", ROWS[:2], 3, exclude=[1, 2], lengths=[3, -1]), "add up to their 2 ids"),
    (top("t", ONE, 3, exclude=["cat"]), '"cat" at position 0 is not a 64-bit integer'),
    (top("words", ONE[:3], 3, exclude=[1]), 'pass it as "1"'),
    (query("t", [1], score_against=ONE, metric="top_dot"), "give both or neither"),
    (query("t", [], score_against=ONE, top_k={"k": 1}), "give both or neither"),
    (query("t", [1], score_against=ONE, metric="top_dot", top_k={"k": 1}), "set among"),
    (query("t", [], metric="top_dot", top_k={"k": 1}), "width 0"),
]


@pytest.mark.parametrize(("asked", "cause"), ERRORS, ids=[cause for _, cause in ERRORS])
def test_an_error_names_its_cause(small, asked, cause):
    with fails("INVALID_ARGUMENT", cause):
        small.api.request(asked)


def test_missing_ids_and_limits(small):
    with fails("OUT_OF_RANGE", "id 5000 at position 1", '"skip"'):
        best(small.api, "t", ONE, 3, among=[1, 5000])
    with fails("NOT_FOUND", '"c" at position 1', '"skip"'):
        best(small.api, "words", ONE[:3], 3, among=["a", "c"])
    with fails("RESOURCE_EXHAUSTED", "--max-ids"):
        best(small.api, "t", ONE, 3, exclude=list(range(1001)))
    assert len(best(small.api, "long", ONE, 1)[0]) == 40_000
    with fails("RESOURCE_EXHAUSTED", "keys take over", "lower k"):
        best(small.api, "long", ONE, 3)


def test_the_command(small, lab):
    ask = "top", "--target", small.target, "words", "--score-against"
    printed = rowcall(*ask, "1,3\n  \n2", "-k", 2).stdout.split()
    assert printed == ["version", "1", "ID", "SCORE", r'"b\x1b"', "3.0", r'"\xff"', "2.0"]
    found = rowcall_json(*ask, "[[3,1,2],[1,2,3]]", "--exclude", r'[["b\u001b"],["a"]]')
    assert found["best"] == [
        [{"key": "a", "score": 3}, {"key_hex": "ff", "score": 2}],
        [{"key_hex": "ff", "score": 3}, {"key": "b\x1b", "score": 2}],
    ]
    found = rowcall_json(*ask, "nan,0,0", "--among", "x,a", "--on-missing", "skip")
    assert found == {"version": 1, "best": [[{"key": "a", "score": "NaN"}]], "missing": [0]}

    ask = "top", *lab.table("t", ROWS), "t", "--score-against", json.dumps(ROWS[:2].tolist())
    found = rowcall_json(*ask, "--metric=cosine", "--exclude=0", "--lengths=1,0")["best"]
    for rows, vector, skipped in zip(found, ROWS, (1, 0), strict=False):
        expected = np.argsort(-scores_of(ROWS, vector, "cosine"))[skipped:][:10]
        assert [row["id"] for row in rows] == expected.tolist()
    assert "k is 0" in rowcall(*ask, "-k", 0, status=1).stderr


@pytest.fixture(scope="module")
def slow(module_lab):
    """A table's flags, and a request that scans it for minutes."""
    rows = np.random.default_rng(2).standard_normal((500_000, 8))
    heavy = message("LookupRequest")(queries=[top("t", rows[:1000], 1)] * 50)
    return module_lab.table("t", rows), rows[0], heavy


def send(api, request, timeout):
    rpc = api.channel.unary_unary("/rowcall.v1.EmbeddingService/Lookup")
    return rpc.future(request.SerializeToString(), timeout)


@pytest.mark.parametrize("through_gateway", [False, True], ids=["direct", "gateway"])
@pytest.mark.parametrize("end", ["cancel", "deadline"])
def test_a_long_scan_holds_up_nobody_and_ends_with_its_call(lab, slow, through_gateway, end):
    table, first, heavy = slow
    cluster = lab.cluster(*table, "--threads=1")
    (server,) = cluster.servers
    entry = lab.gateway(cluster, "--threads=1") if through_gateway else server
    with Bystander(entry.address, "t", first, timeout=10):
        started = server.cpu_seconds()
        call = send(entry.api, heavy, 600 if end == "cancel" else 3)
        server.wait_for(lambda: server.cpu_seconds() > started + 0.5, "the scan")
        assert best(entry.api, "t", first, 1, metric="cosine", among=[5, 0]) == [0]
    if end == "cancel":
        assert call.cancel()
    else:
        assert call.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    server.await_idle()


def test_scans_that_would_wait_too_long_are_shed_and_the_server_still_stops(lab, slow):
    table, first, heavy = slow
    server = lab.server(*table, "--threads=1")
    started = server.cpu_seconds()
    calls = [send(server.api, heavy, 3600)]
    server.wait_for(lambda: server.cpu_seconds() > started + 0.5, "the scan")
    with fails("RESOURCE_EXHAUSTED", "overloaded"):
        server.api.call("Lookup", heavy, timeout=5)
    assert (server.api.lookup("t", 0) == first).all()
    assert server.stop() == 0
    assert calls[0].code() != grpc.StatusCode.OK


def test_a_scan_outlasts_its_version_and_a_replica_that_dies(lab, slow):
    table, first, _ = slow
    source = publish(lab, *table)
    cluster = lab.cluster(*source, "--threads=1", "--grace-period=10ms", replicas=2)
    gateway = lab.gateway(cluster)
    vectors = np.tile(first, (10 if cluster.servers[0].sanitized else 100, 1))
    request = message("LookupRequest")(queries=[top("t", vectors, 1, metric="cosine")], version=1)

    def start_scan():
        before = [server.cpu_seconds() for server in cluster.servers]
        call = send(gateway.api, request, 600)

        def busy():
            pairs = zip(cluster.servers, before, strict=True)
            return next((one for one, was in pairs if one.cpu_seconds() > was + 0.1), None)

        gateway.wait_for(busy, "the scan")
        return call, busy()

    def found(call):
        response = message("LookupResponse").FromString(call.result())
        return response.version, list(response.results[0].ids)

    call, server = start_scan()
    server.kill()
    assert found(call) == (1, [0] * len(vectors))
    cluster.servers.remove(server)
    call, _ = start_scan()
    publish(lab, "--delta", *lab.table("t", -first[None], np.array([0])))
    assert found(call) == (1, [0] * len(vectors))
