"""What Router and Engine add to Client, whose tests in test_lookups.py they share."""

import gc
import pickle
import re
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import rowcall
from certificates import Authority
from harness import LIB, ROOT, run, wait_for
from harness import rowcall as command
from lookup_model import check, random_query, random_table
from numpy.testing import assert_array_equal

pytestmark = pytest.mark.usefixtures("native")
ROWS = np.arange(12, dtype=np.float32).reshape(6, 2)
KINDS = ["Router", "Engine"]


@pytest.mark.parametrize(
    ("library", "names"),
    [
        ("librowcall.so", "close describe error_message error_reason lookup open release"),
        ("librowcall_onnx.so", ""),
    ],
)
def test_a_library_exports_only_its_own_functions(library, names):
    exported = run("nm", "-D", "--defined-only", "--just-symbols", LIB / library).stdout.split()
    assert exported == ([f"rowcall_{name}" for name in names.split()] or ["RegisterCustomOps"])


def test_without_the_library_the_error_says_where_it_is():
    env = {"PYTHONPATH": str(ROOT / "client/python/src")}
    done = run(sys.executable, "-c", "import rowcall; rowcall.Router()", env=env, status=1)
    assert re.search("ImportError: .*Linux wheel.*Client works without", done.stderr)


@pytest.mark.parametrize("kind", ["Router", "mapped", "mapped in parts", "copied"])
def test_random_queries_agree_with_the_model(lab, seed, kind):
    rng = np.random.default_rng([seed, len(kind)])
    tables = [random_table(rng, f"t{i}") for i in range(30)]
    flags = [flag for table in tables for flag in table.flags(lab)]
    if kind == "Router":
        client = rowcall.Router(lab.cluster(*flags, shards=3).target, timeout=60)
    else:
        shards = 3 if kind == "mapped in parts" else 1
        command("publish", lab.directory / "repository", "--shards", shards, *flags)
        client = rowcall.Engine(lab.directory / "repository", follow=kind != "copied")

    with client:
        for _ in range(150):
            chosen = [tables[i] for i in rng.integers(len(tables), size=rng.integers(1, 5))]
            cases = [(table, *random_query(rng, table)) for table in chosen]
            reply = client.lookup_many(dict(enumerate(as_query(*case) for case in cases)))
            for number, case in enumerate(cases):
                check(reply[number], reply.missing[number].tolist(), *case)


def as_query(table, ids, fields):
    fields = dict(fields)
    if sparse := fields.pop("sparse", None):
        ids = rowcall.Sparse(sparse["indices"], ids, sparse["dense_shape"])
    return rowcall.Query(table.name, ids, **fields)


@pytest.mark.parametrize("kind", KINDS)
def test_snapshots_deltas_and_pickles(live, kind):
    client = live.open(kind)
    first = live.publish({"t": ROWS})
    with client.snapshot() as snapshot:
        assert client.lookup("t", 1).tolist() == [2, 3]
        live.publish({"t": rowcall.Keyed([1, 6], [[-1, -1], [7, 7]])}, delta=True)
        assert client.lookup("t", np.array([1])).tolist() == [[2, 3]]
    assert snapshot.version == first
    with pickle.loads(pickle.dumps(client)) as copy:
        assert type(copy) is type(client)
        assert copy.lookup("t", [1, 6, 0]).tolist() == [[-1, -1], [7, 7], [0, 1]]
    with pytest.raises(rowcall.Error, match="closed"):
        copy.lookup("t", 1)


def test_a_result_outlives_its_client(tmp_path):
    rowcall.publish(tmp_path / "repository", {"t": ROWS})
    with rowcall.Engine(tmp_path / "repository") as engine:
        view = engine.lookup("t", np.arange(60_000) % 6)[-2:]
    del engine
    gc.collect()
    assert_array_equal(view, ROWS[-2:])


def test_lookups_leak_nothing(tmp_path, python):
    rowcall.publish(tmp_path / "repository", {"t": np.ones((10, 256), np.float32)})
    script = """
        import contextlib, resource, sys, rowcall

        engine = rowcall.Engine(sys.argv[1])
        for turn in range(2):
            for _ in range(5000):
                engine.lookup("t", [1] * 64)
                engine.lookup_many({0: rowcall.Query("t", [11] * 64, on_missing="zeros")})
                with contextlib.suppress(IndexError):
                    engine.lookup("t", [11] * 64)
            print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    """
    first, second = map(int, python("-c", script, tmp_path / "repository").stdout.split())
    assert second - first < 1024  # KiB


def test_a_server_that_is_down_is_named_and_found_once_it_is_up(lab):
    address = lab.address()
    with rowcall.Router(address, timeout=60) as router:
        with pytest.raises(rowcall.UnavailableError, match=address):
            router.lookup("t", [1], timeout=1)
        lab.server(*lab.table("t", ROWS), address=address)
        assert router.lookup("t", 1).tolist() == [2, 3]


def test_a_failed_shard_is_an_error_unless_partial_results_are_asked_for(lab):
    cluster = lab.cluster(*lab.table("t", ROWS), shards=2)
    router = lab.enter(rowcall.Router(cluster.target, timeout=60))
    router.describe()
    cluster.server(1).kill()
    with pytest.raises(rowcall.UnavailableError, match="shard 1"):
        router.lookup("t", [0, 1])
    reply = router.lookup_many({0: rowcall.Query("t", [1, 2])}, allow_partial=True)
    assert (reply.failed_shards, reply.unavailable[0].tolist()) == ((1,), [0])


def test_a_waiting_lookup_releases_the_gil_and_ends_at_its_deadline_or_a_close(lab):
    server = lab.server(*lab.table("t", ROWS))
    router = rowcall.Router(server.address, timeout=60)
    router.lookup("t", 1)
    server.pause()
    with pytest.raises(rowcall.DeadlineExceededError):
        router.lookup("t", 1, timeout=0.05)

    started = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(lambda: started.set() or router.lookup("t", 1))
        started.wait()
        time.sleep(0.2)
        router.close()
        with pytest.raises(rowcall.Error, match=r"cancelled|closed"):
            waiting.result()


def test_tls_and_a_token(lab):
    authority = Authority(lab.directory / "authority")
    (tokens := lab.directory / "tokens").write_text("right\n")
    flags = *lab.table("t", ROWS), "--token-file", tokens
    plain = lab.server(*flags, wait=False)
    secure = lab.server(*flags, *authority.issue().flags, "--tls-ca", authority.cert, wait=False)

    def read(server, **fields):
        credentials = rowcall.Credentials(**fields)
        with rowcall.Router(server.address, timeout=60, credentials=credentials) as router:
            return router.lookup("t", 1).tolist()

    for server, fields in (plain, {}), (secure, {"tls_ca_file": authority.cert}):
        server.wait_for(lambda server=server: "ready" in server.log(), "its start")
        assert read(server, **fields, token="right") == [2, 3]
        assert read(server, **fields, token_file=tokens) == [2, 3]
        with pytest.raises(rowcall.UnauthenticatedError):
            read(server, **fields, token="wrong")


FORKS = """
    import os, sys, threading
    import rowcall

    client = eval(sys.argv[1])
    done = threading.Event()

    def check():
        assert client.lookup("t", [1]).tolist() == [[2, 3]]

    def keep_calling():
        while not done.is_set():
            check()

    check()
    thread = threading.Thread(target=keep_calling)
    thread.start()
    for _ in range(5):
        if child := os.fork():
            assert os.waitpid(child, 0)[1] == 0
            continue
        try:
            check()
            print("answered")
        except rowcall.Error as error:
            print(type(error).__name__, error)
        client.close()
        sys.exit()
    done.set()
    thread.join()
    check()
"""


@pytest.mark.parametrize("kind", ["Router", "Engine", "Engine that copies"])
def test_forked_children_and_their_parent_all_go_on(start_live, python, kind):
    live = start_live("--transport=auto")
    live.publish({"t": ROWS})
    call = {
        "Router": f"rowcall.Router({live.cluster.target!r}, timeout=60)",
        "Engine": f"rowcall.Engine({str(live.repository)!r})",
        "Engine that copies": f"rowcall.Engine({str(live.repository)!r}, follow=False)",
    }[kind]
    assert python("-c", FORKS, call).stdout.split() == ["answered"] * 5


def test_a_child_that_would_need_its_parents_grpc_is_told_what_to_do(lab, python):
    server = lab.server(*lab.table("t", ROWS), "--transport=grpc")
    lines = python("-c", FORKS, f"rowcall.Router({server.address!r}, timeout=4)").stdout
    assert len(re.findall("Error .*only after forking, or start workers by spawning", lines)) == 5


def test_an_engine_says_what_is_wrong_with_its_repository(tmp_path):
    with pytest.raises(rowcall.NotFoundError, match="is not a repository"):
        rowcall.Engine(tmp_path)
    rowcall.publish(tmp_path / "repository", {"t": ROWS})
    with pytest.raises(rowcall.NotFoundError, match='no versions of model "other"'):
        rowcall.Engine(tmp_path / "repository", model="other")
    with (tmp_path / "repository/default/1/t.0.safetensors").open("r+b") as file:
        file.seek(-1, 2)
        file.write(b"\1")
    with pytest.raises(rowcall.DataLossError, match="checksum"):
        rowcall.Engine(tmp_path / "repository")


def test_an_engine_maps_its_rows_and_lets_pruned_files_go(tmp_path):
    repository, rows = tmp_path / "repository", np.ones((2**16, 256), np.float32)

    def anonymous():
        status = Path("/proc/self/status").read_text()
        return int(re.search(r"RssAnon:\s*(\d+)", status)[1]) * 1024

    def mapped():
        maps = Path("/proc/self/maps").read_text()
        return set(re.findall(rf"{re.escape(str(repository))}/default/(\d+)/", maps))

    rowcall.publish(repository, {"t": rows})
    before = anonymous()
    with rowcall.Engine(repository, grace_period=0) as engine:
        assert engine.lookup("t", range(len(rows)), combiner="sum")[0] == len(rows)
        assert anonymous() - before < rows.nbytes / 4
        assert mapped() == {"1"}

        rowcall.publish(repository, {"t": rowcall.Keyed([5], 2 * rows[:1])}, delta=True)
        command("compact", repository)
        wait_for(lambda: command("prune", repository, "--keep", 1) and mapped() == {"3"})
        assert engine.lookup("t", [4, 5])[:, 0].tolist() == [1, 2]
    assert not mapped()
