"""Tables on disk, on real servers."""

import contextlib
import os
import re
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from harness import BIN, Sandbox, fails, message, query, rowcall, rowcall_json, run
from lookup_model import random_query, random_table

ROWS = np.random.default_rng(0).standard_normal((20_000, 64), np.float32)
needs_strace = pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")


def files_of(server):
    """The links to its tables' files, which have no other name."""
    links = Path(f"/proc/{server.pid}/fd").iterdir()
    return [link for link in links if "/storage/" in os.path.realpath(link)]


def injecting(fault):
    """A prefix under which a system call misbehaves."""
    call = fault.partition(":")[0]
    return ["strace", "-Dfqq", "--seccomp-bpf", "-o/dev/null", f"-e{call}", f"-einject={fault}"]


def publish(lab, rows, *flags, keys=None, to=None):
    wait = ["--wait", "--target", to] if to else []
    rowcall("publish", lab.directory / "repo", *lab.table("items", rows, keys), *flags, *wait)
    return ["--repository", lab.directory / "repo"]


def misses(server, ids, expected):
    before = server.metric("rowcall_cache_misses_total")
    assert (server.api.lookup("items", ids) == expected[ids]).all()
    return server.metric("rowcall_cache_misses_total") - before


@pytest.mark.parametrize(("shards", "cache"), [(1, "64KiB"), (3, 0)])
def test_every_query_gives_the_bits_that_memory_does(lab, seed, long, shards, cache):
    rng = np.random.default_rng([seed, shards])
    tables = [random_table(rng, f"t{i}") for i in range(30)]
    flags = [flag for table in tables for flag in table.flags(lab)]
    memory = lab.cluster(*flags, shards=shards)
    disk = lab.cluster(*flags, *lab.on_disk(cache=cache), "--storage=t0=memory", shards=shards)
    servers = [*disk.servers, lab.gateway(disk)]

    for turn in range(5000 if long else 150):
        chosen = [tables[i] for i in rng.integers(len(tables), size=rng.integers(1, 8))]
        cases = [(table.name, *random_query(rng, table)) for table in chosen]
        queries = [query(name, ids, **fields) for name, ids, fields in cases]
        found = servers[turn % len(servers)].api.request(*queries)
        expected = memory.api.request(*queries)
        assert found.missing == expected.missing
        assert [one.tobytes() for one in found.values] == [one.tobytes() for one in expected.values]


def test_lookups_of_many_turns_give_those_bits_too(lab):
    table = lab.table("items", ROWS)
    memory, disk = lab.server(*table), lab.cluster(*table, *lab.on_disk())
    ids = np.random.default_rng(1).integers(len(ROWS), size=150_000)
    for fields in (
        {},
        {"lengths": [100_000, 3, 49_997], "combiner": "sum"},
        {"lengths": [50] * 3000, "combiner": "max", "columns": (3, 5)},
        {"score_against": ROWS[0]},
    ):
        expected = memory.api.lookup("items", ids, **fields).tobytes()
        for api in disk.api, lab.gateway(disk).api:
            assert api.lookup("items", ids, **fields).tobytes() == expected


@pytest.mark.parametrize("keyed", [False, True])
def test_versions_pass_under_load_on_replicas_that_differ_in_storage(lab, keyed):
    keys = np.arange(len(ROWS)) * 7 if keyed else None
    source = publish(lab, ROWS, "--shards", 3, keys=keys)
    cluster = lab.cluster(*source, "--grace-period=300ms", shards=2, replicas=2, wait=False)
    for server in cluster.servers[:3]:
        server.kill()
        server.argv += map(str, lab.on_disk())
        server.start()
    cluster.await_ready()
    flags = [*source, "--zipf", 0.9, "--batch", 64, "--timeout=30s"]
    loads = [lab.load(cluster.target, *flags, "--api", api) for api in ("router", "public")]

    for step in range(1, 4):
        ids = np.arange(0, len(ROWS), 10 * step) * (7 if keyed else 1)
        publish(lab, ROWS[: len(ids)] + step, "--delta", keys=ids, to=cluster.target)
    loads[0].advance()
    publish(lab, -ROWS, "--dtype", "q8", keys=keys, to=cluster.target)
    loads[0].advance()
    rowcall("rollback", source[1], 4, "--wait", "--target", cluster.target)
    loads[0].advance()
    for load in loads:
        load.finish()


def test_a_new_version_starts_warm_and_a_delta_leaves_the_cache_warm(lab):
    flags = [*publish(lab, ROWS), *lab.on_disk(), "--grace-period=100ms"]
    server = lab.server(*flags, metrics=True)
    hot = np.arange(0, len(ROWS), 20)
    assert misses(server, hot, ROWS) == len(hot)
    assert misses(server, hot, ROWS) == 0

    rows = ROWS + 1
    publish(lab, rows, to=server.address)
    assert misses(server, hot, rows) == 0
    server.wait_for(lambda: len(files_of(server)) == 1, "the old file to close")

    memory = server.metric("rowcall_table_bytes")
    rows[:100] = 7
    publish(lab, rows[:100], "--delta", keys=np.arange(100), to=server.address)
    server.wait_for(lambda: server.metric("rowcall_table_bytes") == memory, "the delta to fold")
    assert misses(server, hot, rows) == 0
    assert misses(server, np.arange(1, 11), rows) == 10


def flip_every_block(path):
    with path.open("r+b") as file:
        for offset in range(100, ROWS.nbytes, 4096):
            os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, offset)[0] ^ 1]), offset)
        os.fsync(file.fileno())


@pytest.mark.parametrize(
    ("damage", "cause"),
    [(flip_every_block, "checksum is wrong"), (lambda path: os.truncate(path, 0), "got 0 of 4096")],
)
def test_a_damaged_file_fails_only_its_replica_until_the_next_version(lab, damage, cause):
    source = publish(lab, ROWS)
    cluster = lab.cluster(*source, *lab.on_disk(cache=0), replicas=2, metrics=True)
    bad, good = cluster.servers
    flags = [*source, "--batch", 4, "--timeout=30s"]
    loads = [lab.load(cluster.target, *flags), lab.load(bad.address, *flags, "--api=public")]
    damage(*files_of(bad))
    for load in loads:
        load.advance(2)
        load.finish()
    assert bad.metric("rowcall_disk_read_errors_total") > 0
    assert good.metric("rowcall_disk_read_errors_total") == 0
    assert cause in bad.log()

    good.stop()
    bad.wait_for(lambda: bad.metric("rowcall_ready_replicas") == 1, "its peer to go")
    with fails("UNAVAILABLE", 'table "items"', cause):
        bad.api.lookup("items", [5])
    publish(lab, ROWS[:1], "--delta", keys=np.arange(1), to=bad.address)
    assert (bad.api.lookup("items", np.arange(len(ROWS))) == ROWS).all()


@needs_strace
@pytest.mark.parametrize("through_gateway", [False, True], ids=["direct", "gateway"])
def test_a_hung_disk_delays_no_other_lookup_and_deadlines_still_hold(lab, through_gateway):
    flags = [*lab.table("items", ROWS), *lab.table("small", ROWS[:5]), *lab.on_disk("items")]
    hang = injecting("io_submit:delay_enter=1000s:when=2+")
    cluster = lab.cluster(*flags, "--threads=1", prefix=hang, metrics=True)
    (server,) = cluster.servers
    api = lab.gateway(cluster, "--threads=1").api if through_gateway else server.api
    # A thread that strace holds cannot die before strace does.
    tracer = re.search(r"TracerPid:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())
    lab.enter(contextlib.ExitStack()).callback(os.kill, int(tracer[1]), signal.SIGKILL)

    def miss(ids, timeout):
        request = message("LookupRequest")(queries=[query("items", ids)]).SerializeToString()
        return api.channel.unary_unary("/rowcall.v1.EmbeddingService/Lookup").future(
            request, timeout
        )

    def await_misses(count):
        server.wait_for(lambda: server.metric("rowcall_cache_misses_total") >= count, "misses")

    assert misses(server, [0], ROWS) == 1
    stuck = miss([100], 2)
    await_misses(2)
    assert (api.lookup("items", [0]) == ROWS[0]).all()
    assert stuck.code().name == "DEADLINE_EXCEEDED"
    with fails("UNAVAILABLE", "its disk does not answer"):
        api.lookup("items", [200], timeout=4)

    # More than a router sends ahead on one stream.
    patient = [miss([300], 3600) for _ in range(300)]
    await_misses(100)
    assert (api.lookup("small", [4]) == ROWS[4]).all()
    assert all(call.cancel() for call in patient)


@needs_strace
@pytest.mark.parametrize(
    ("fault", "warning"),
    [
        ("io_setup:error=ENOSYS", "cannot use Linux AIO"),
        ("fcntl:error=EINVAL:when=1", "refuses direct reads"),
        ("io_submit:error=EAGAIN:when=1+2", ""),
    ],
)
def test_rows_are_read_whatever_the_kernel_refuses(lab, fault, warning):
    server = lab.server(*lab.table("items", ROWS), *lab.on_disk(), prefix=injecting(fault))
    assert (server.api.lookup("items", np.arange(len(ROWS))) == ROWS).all()
    assert warning in server.log()


def test_a_version_that_the_disk_cannot_take_is_refused(lab):
    source = publish(lab, ROWS[:100])
    server = lab.server(*source, *lab.on_disk(), prefix=["prlimit", f"--fsize={1 << 20}"])
    publish(lab, ROWS)
    server.wait_for(lambda: "refused version 2" in server.log(), "the refusal")
    assert "cannot claim 4.9 MiB in" in rowcall("describe", "--target", server.address).stdout
    assert (server.api.lookup("items", [99]) == ROWS[99]).all()
    assert len(files_of(server)) == 1


def refusal(lab, *flags, status=1, prefix=()):
    argv = *prefix, BIN / "rowcall-server", "--listen", lab.address(), *flags
    return run(*argv, status=status).stderr


def test_tables_larger_than_the_free_disk_stop_a_server_before_it_loads(lab):
    path = lab.directory / "huge.npy"
    shape = 2 * shutil.disk_usage(lab.directory).free // 4096, 1024
    np.lib.format.open_memmap(path, "w+", np.float32, shape)  # It is all a hole.
    text = refusal(lab, "--table", f"huge={path}", *lab.on_disk())
    path.unlink()
    assert "of disk, but" in text
    assert "free; make room" in text


def test_the_cache_counts_against_the_memory_limit_and_the_rows_do_not(lab):
    flags = [*lab.table("items", ROWS), "--memory-limit=2MiB"]
    assert "--storage disk" in refusal(lab, *flags)
    assert "leaves nothing" in refusal(lab, *flags, *lab.on_disk(cache="2MiB"), status=2)
    assert "smaller --cache-size" in refusal(lab, *flags, *lab.on_disk(cache=(2 << 20) - 100))
    assert (lab.server(*flags, *lab.on_disk()).api.lookup("items", [9]) == ROWS[9]).all()


def test_a_folder_that_will_not_do_is_named_at_start(lab):
    flags = [*lab.table("items", ROWS[:1]), "--storage", "disk"]
    assert "needs --storage-dir" in refusal(lab, *flags, status=2)
    assert "memory, disk" in refusal(lab, *flags, "--storage", "items=ssd", status=2)
    for folder, cause in (
        (lab.directory / "absent", "No such file or directory"),
        (lab.directory / "items.npy", "Not a directory"),
        ("/dev/shm", "is in RAM"),
    ):
        text = refusal(lab, *flags, "--storage-dir", folder)
        assert all(part in text for part in ("--storage-dir", f'"{folder}"', cause)), text


@pytest.mark.skipif(not Sandbox.available(), reason="needs namespaces")
def test_a_read_only_folder_is_named_at_start(lab):
    flags = [*lab.table("items", ROWS[:1]), *lab.on_disk()]
    script = 'mount --bind -o ro "$0" "$0" && exec "$@"'
    prefix = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        script,
        lab.directory / "storage",
    ]
    assert "Read-only file system" in refusal(lab, *flags, prefix=prefix)


def test_describe_shows_each_tables_storage_and_no_file_has_a_name(lab):
    tables = [*lab.table("items", ROWS), *lab.table("small", ROWS[:5])]
    server = lab.server(*tables, *lab.on_disk("items", "itmes"))
    (status,) = rowcall_json("describe", "--target", server.address)["servers"][0]["models"]
    found = [(one["storage"], one["disk_bytes"], one["bytes"]) for one in status["tables"]]
    assert found == [("disk", ROWS.nbytes, ROWS.nbytes // 1024), ("memory", 0, 5 * 256)]
    assert "4.9 MiB on disk" in rowcall("describe", "--target", server.address).stdout
    server.wait_for(lambda: 'names the table "itmes"' in server.log(), "a warning")
    assert len(files_of(server)) == 1
    assert not list((lab.directory / "storage").iterdir())
