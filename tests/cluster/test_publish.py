"""The commands that write and tend a repository, alone and beside a cluster."""

import json
import resource
import shutil
import sys

import numpy as np
import pytest
from harness import BIN, fails, query, rowcall, rowcall_json, run, wait_for

FAST = ["--poll-interval", "20ms"]


def stamped(rows, stamp, width=4):
    return np.arange(rows, dtype=np.float32)[:, None] + np.full(width, stamp * 1000, np.float32)


def versions(repository):
    return [entry["version"] for entry in rowcall_json("versions", repository)["versions"]]


@pytest.fixture
def repository(lab):
    path = lab.directory / "repository"
    rowcall("publish", path, *lab.table("t", stamped(10, 1)))
    return path


@pytest.mark.parametrize(("shards", "strategy"), [(3, "div"), (2, "mod")])
def test_a_cluster_follows_every_kind_of_version(lab, repository, shards, strategy):
    cluster = lab.cluster("--repository", repository, *FAST, shards=shards, strategy=strategy)
    wait = ["--wait", "--target", cluster.addresses[0]]

    def check(version, items, words):
        for server in cluster.servers:
            reply = server.api.request(
                query("t", range(len(items))), query("w", list("abcd"), on_missing="zeros")
            )
            assert reply.version == version
            assert np.array_equal(reply.values[0], items)
            assert reply.values[1][:, 0].tolist() == words

    tables = [*lab.table("t", stamped(10, 2)), *lab.table("w", stamped(3, 2), list("abc"))]
    rowcall("publish", repository, *tables, "--shards", 3, "--strategy", "div", *wait)
    check(2, stamped(10, 2), [2000, 2001, 2002, 0])

    (lab.directory / "gone.txt").write_text("a\nnever there\n")
    delta = [
        *lab.table("t", stamped(2, 3), np.array([10, 4])),
        *lab.table("w", stamped(1, 3), ["d"]),
        *("--delete", f"w={lab.directory / 'gone.txt'}"),
    ]
    report = rowcall_json("publish", repository, "--delta", "--base", 2, *delta, *wait)
    assert [(t["rows"], t["rows_deleted"]) for t in report["tables"]] == [(11, 0), (3, 1)]
    changed = np.vstack([stamped(10, 2), stamped(1, 3)])
    changed[4] = 3001
    check(3, changed, [0, 2001, 2002, 3000])

    assert rowcall_json("compact", repository)["version"] == 4
    assert rowcall_json("compact", repository)["version"] is None
    rowcall("rollback", repository, 2, *wait)
    check(5, stamped(10, 2), [2000, 2001, 2002, 0])
    rowcall("rollback", repository, 4, *wait)
    check(6, changed, [0, 2001, 2002, 3000])

    rowcall("publish", repository, "--drop-table", "w", *wait)
    with fails("NOT_FOUND", '"w"'):
        cluster.api.lookup("w", ["b"])
    kinds = [entry["kind"] for entry in rowcall_json("versions", repository)["versions"]]
    assert kinds == ["full", "full", "delta", "compaction", "rollback", "rollback", "full"]


def test_a_model_comes_goes_and_returns(lab, repository):
    server = lab.server("--repository", repository, *FAST)
    canary = [repository, "--model", "canary"]
    wait = ["--wait", "--target", server.address]
    rowcall("publish", *canary, *lab.table("t", stamped(2, 7)), *wait)
    assert server.api.lookup("t", [1], model="canary")[0, 0] == 7001

    rowcall("drop", *canary)
    wait_for(lambda: [m.name for m in server.api.describe().models] == ["default"], "the drop")
    assert rowcall_json("versions", repository)["dropped"] == ["canary"]
    assert rowcall_json("rollback", *canary, 1, *wait)["version"] == 3
    assert server.api.lookup("t", [1], model="canary")[0, 0] == 7001


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "q8", "q4"])
def test_the_reported_error_is_that_of_the_rows_served(lab, dtype):
    rows = np.random.default_rng(0).normal(size=(700, 30)).astype(np.float32)
    repository = lab.directory / "repository"
    report = rowcall_json("publish", repository, *lab.table("t", rows), "--dtype", dtype)
    served = rowcall_json("lookup", "--repository", repository, "t", list(range(700)))
    errors = np.reshape(served["values"], rows.shape) - rows
    rms = np.sqrt(np.mean(errors**2))
    assert 0 < rms < 0.1
    assert report["tables"][0]["conversion_error"] == pytest.approx(
        {"max": abs(errors).max(), "rms": rms, "relative_rms": rms / np.sqrt(np.mean(rows**2))},
        rel=1e-4,
    )


def test_a_table_larger_than_the_commands_memory(lab):
    if b"san.so" in (program := (BIN / "rowcall").read_bytes()) or b"san_init" in program:
        pytest.skip("a sanitizer needs more memory than the limit")
    limit = 96 << 20
    source = lab.directory / "large.npy"
    rows = np.lib.format.open_memmap(source, "w+", np.float32, (300_000, 256))
    rows[::1000, 0] = np.arange(300)
    rows.flush()
    assert rows.nbytes > 3 * limit
    repository = lab.directory / "repository"
    # The limit covers the heap. Mapped files count only towards the resident set.
    measure = (
        "import resource as r, subprocess, sys;"
        f"r.setrlimit({resource.RLIMIT_DATA}, ({limit}, {limit}));"
        "subprocess.run(sys.argv[1:], check=True);"
        "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss << 10)"
    )

    def within_limit(*arguments):
        done = run(sys.executable, "-c", measure, BIN / "rowcall", *arguments, "--json")
        output, peak = done.stdout.splitlines()
        assert int(peak) < limit
        return json.loads(output)

    def changes(old, new):
        (table,) = within_limit("diff", repository, old, new)["tables"]
        return table["added"], table["removed"], table["changed"]

    within_limit("publish", repository, "--table", f"t={source}", "--shards", 2)
    within_limit("publish", repository, "--delta", *lab.table("t", rows[:1] + 5, np.array([1])))
    assert changes(1, 2) == (0, 0, 1)
    within_limit("export", repository, "t", exported := lab.directory / "exported.npy")
    assert np.load(exported, "r")[[1, 299_000], 0].tolist() == [5, 299]
    exported.unlink()
    within_limit("compact", repository)
    within_limit("prune", repository, "--keep", 1)
    found = rowcall_json("lookup", "--repository", repository, "t", "1,299000", "--columns", "0:1")
    assert found["values"] == [5, 299]

    # The keys are in another order, so that no row is where it was.
    keys = lab.save("keys", np.arange(len(rows))[::-1] + 1)
    within_limit("publish", repository, "--table", f"t={source}", "--keys", f"t={keys}")
    assert changes(3, 4) == (1, 1, 298 + 1)
    within_limit("export", repository, "t", exported, "--keys", lab.directory / "keys.txt")
    assert np.load(exported, "r").shape == rows.shape
    exported.unlink()
    shutil.rmtree(repository)
    source.unlink()


def test_wait_fails_with_a_servers_refusal(lab, repository):
    server = lab.server("--repository", repository, *FAST, "--memory-limit", "4MiB")
    large = lab.table("t", np.zeros((5000, 512), np.float32))
    done = rowcall("publish", repository, *large, "--wait", "--target", server.address, status=1)
    assert "published version 2" in done.stdout
    assert f"version 2 is published but not served: {server.address} refuses it" in done.stderr
    assert "memory" in done.stderr
    assert server.api.request(query("t", [0])).version == 1


def test_wait_notices_the_wrong_cluster(lab, repository):
    table = lab.table("t", stamped(3, 2))
    for flags, other, message in [
        (["--repository", repository], "other", "follows another repository"),
        (table, "third", "serves plain files"),
    ]:
        wait = ["--wait", "--target", lab.server(*flags).address]
        assert message in rowcall("publish", lab.directory / other, *table, *wait, status=1).stderr


def test_wait_says_what_it_was_waiting_for(lab, repository):
    cluster = lab.cluster("--repository", repository, *FAST, shards=2)
    cluster.server(shard=1).kill()
    for target in cluster.addresses:
        wait = ["--wait", "--timeout", "2s", "--target", target]
        assert cluster.addresses[1] in rowcall("rollback", repository, 1, *wait, status=1).stderr


def test_keys_to_delete_are_read_as_the_tables_own_type(lab, repository):
    words = ["-1", "cat", "7"]
    rowcall("publish", repository, *lab.table("w", stamped(3, 1), words))
    path = lab.directory / "gone.txt"
    path.write_text("-1\n8\n")
    done = rowcall("publish", repository, "--delta", "--delete", f"w={path}")
    assert "1 deleted of 2 listed" in done.stdout
    lookup = ["lookup", "--repository", repository, "w", json.dumps(words), "--on-missing=zeros"]
    assert rowcall_json(*lookup)["values"][::4] == [0, 1001, 1002]


def test_prune_keeps_what_a_cluster_still_serves(lab, repository):
    cluster = lab.cluster("--repository", repository, *FAST, "--memory-limit", "4MiB", shards=2)
    for _ in range(2):
        rowcall("publish", repository, *lab.table("t", np.zeros((5000, 512), np.float32)))

    # The servers' locks are on the original, so the copy depends on --target.
    copy = shutil.copytree(repository, lab.directory / "copy")
    assert 1 in rowcall_json("prune", copy, "--keep", 1, "--target", cluster.target)["in_use"]
    assert 1 in rowcall_json("prune", repository, "--keep", 1)["in_use"]
    cluster.server(shard=1).kill()
    cluster.server(shard=1).start()
    assert np.array_equal(cluster.await_ready().api.lookup("t", range(10)), stamped(10, 1))

    cluster.kill()
    before = versions(copy)
    done = rowcall("prune", copy, "--keep", 1, "--target", cluster.target, status=1)
    assert "nothing was pruned" in done.stderr
    assert versions(copy) == before
    rowcall("prune", repository, "--keep", 1)
    assert versions(repository) == [3]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["publish"], 2, "give --table"),
        (["publish", "--delete", "t=f"], 2, "--delete needs --delta"),
        (["publish", "--delta", "--drop-table", "t"], 2, "not for --delta"),
        (["publish", "--drop-table", "t", "--metadata", "x"], 2, "a name, '=' and a value"),
        (["publish", "--drop-table", "t", "--dtype", "half"], 2, '"half" is not float16'),
        (["publish", "--drop-table", "t", "--target", "localhost:1"], 2, "are for --wait"),
        (["publish", "--drop-table", "t", "--base", 4], 1, "is 1, not the expected base 4"),
        (["drop", "--model", "../repository"], 2, "cannot name a model"),
        (["drop", "--model", "typo"], 1, 'give --model one of "default"'),
        (["rollback", 5], 1, "has no version 5"),
        (["verify", 5], 1, "has no version 5"),
        (["prune", "--keep", 0], 2, "--keep"),
    ],
)
def test_a_mistake_changes_nothing(repository, arguments, status, message):
    before = sorted(repository.rglob("*"))
    assert message in rowcall(arguments[0], repository, *arguments[1:], status=status).stderr
    assert sorted(repository.rglob("*")) == before
