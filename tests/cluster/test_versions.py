"""How servers follow a repository together: refusals, memory, models and mounts."""

import re
import shutil

import numpy as np
import pytest
from harness import BIN, fails, query, rowcall, run, wait_for

FAST = ["--poll-interval", "20ms", "--grace-period", "500ms"]
IDS = list(range(12))
MIB = 1 << 20

# Listing a folder blocks for as long as the file $HANG exists.
HANGING_OPENDIR = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>
void* opendir(const char* path) {
  while (unlink(getenv("UNTIL_HUNG")), access(getenv("HANG"), F_OK) == 0) usleep(10000);
  return ((void* (*)(const char*))dlsym(RTLD_NEXT, "opendir"))(path);
}
"""


def publish(lab, stamp, *flags, table="t", megabytes=0):
    """Publishes a table whose every value is `stamp`, with a file for each of two shards."""
    rows = np.full((max(megabytes * 4096, len(IDS)), 64), stamp, np.float32)
    rowcall("publish", lab.directory / "repository", "--shards=2", *lab.table(table, rows), *flags)


@pytest.fixture
def repository(lab):
    publish(lab, 1)
    return lab.directory / "repository"


def read(server, table="t", **fields):
    """The version of a reply from all shards, and the one stamp in it."""
    reply = server.api.request(query(table, IDS), **fields)
    (stamp,) = np.unique(reply.values[0])
    return reply.version, stamp


def await_status(server, condition, what, model="default"):
    """Waits for `condition` to hold of the server's own ModelStatus, and returns that."""

    def check():
        own = (s for s in server.view() if s.address == server.address)
        return [m for s in own for m in s.models if m.name == model and condition(m)]

    return server.wait_for(check, what)[0]


def await_only(server, version, model="default"):
    def settled(status):
        return status.serving == version and status.held == [version]

    return await_status(server, settled, f"version {version} alone", model)


def await_refusal(server, version):
    return await_status(server, lambda m: version in m.refused, "a refusal").refused[version]


def cluster_of(lab, sources, **options):
    """A shard for each repository."""
    cluster = lab.cluster("--repository", sources[0], *FAST, shards=2, wait=False, **options)
    second = cluster.servers[1]
    second.kill()
    second.argv[second.argv.index("--repository") + 1] = sources[1]
    second.start()
    return cluster.await_ready()


def test_a_flipped_byte_on_one_shard_keeps_every_shard_on_the_old_version(lab, repository):
    copy = shutil.copytree(repository, lab.directory / "copy")
    first, second = cluster_of(lab, [repository, copy]).servers
    publish(lab, 2)
    staged = shutil.copytree(repository / "default/2", lab.directory / "staged")
    damaged = bytearray((staged / "t.1.safetensors").read_bytes())
    damaged[-1] ^= 1
    (staged / "t.1.safetensors").write_bytes(damaged)
    staged.rename(copy / "default/2")

    second.wait_for(lambda: "checksum" in await_refusal(second, 2), "the damage")
    await_only(first, 1)
    assert read(first) == read(second) == (1, 1)
    assert "checksum" in rowcall("describe", "--target", first.address).stdout

    publish(lab, 3)
    shutil.copytree(repository / "default/3", copy / "default/3")
    assert not await_only(second, 3).refused
    assert read(second) == (3, 3)


def test_a_version_waits_for_the_slowest_copy(lab, repository):
    copy = shutil.copytree(repository, lab.directory / "copy")
    first, second = cluster_of(lab, [repository, copy]).servers
    publish(lab, 2)
    (copy / "default/2").mkdir()
    for name in ["manifest.json", "t.layer.json", "t.1.safetensors"]:
        await_refusal(second, 2)
        assert read(first) == read(second) == (1, 1)
        shutil.copy(repository / "default/2" / name, copy / "default/2")
    # The other shard's part never arrives, and is not needed.
    await_only(first, 2)
    assert read(first) == (2, 2)


def test_a_version_that_does_not_fit_is_refused_before_it_takes_memory(lab, repository):
    server = lab.server("--repository", repository, *FAST, "--memory-limit", "64MiB")
    before = server.memory("VmHWM")
    publish(lab, 2, megabytes=80)
    assert re.search("needs 80.* MiB.*--memory-limit", await_refusal(server, 2))
    assert server.memory("VmHWM") - before < 40 * MIB
    assert read(server) == (1, 1)
    publish(lab, 3)
    await_only(server, 3)


def test_keys_count_towards_the_limit_of_a_server_of_plain_files(lab):
    flags = lab.table("t", np.zeros((50_000, 1), np.float32), np.arange(50_000))
    flags += ["--memory-limit=600KiB", "--listen", lab.address()]
    done = run(BIN / "rowcall-server", *flags, status=1)
    assert "--memory-limit" in done.stderr


def test_memory_for_two_versions_is_enough_and_is_given_back(lab, repository):
    flags = ["--repository", repository, "--memory-limit", "70MiB", "--grace-period", "2s"]
    server = lab.server(*flags)
    before = server.memory()
    for version in range(2, 5):
        publish(lab, version, "--wait", "--target", server.address, megabytes=32)
        assert read(server) == (version, version)
    server.wait_for(lambda: server.memory() - before < 60 * MIB, "the memory of one version")
    assert "refused" not in server.log()


def test_deltas_and_compaction_need_no_second_copy(lab, repository):
    server = lab.server("--repository", repository, *FAST, "--memory-limit", "20MiB")
    wait = ["--wait", "--target", server.address]
    publish(lab, 2, *wait, megabytes=16)
    delta = lab.table("t", np.full((len(IDS), 64), 3, np.float32), np.array(IDS))
    rowcall("publish", repository, "--delta", *delta, *wait)
    rowcall("compact", repository)
    publish(lab, 5, *wait, table="other")
    assert read(server) == (5, 3)
    assert read(server, "other") == (5, 5)
    await_status(server, lambda m: m.tables[-1].bytes == 16 * MIB, "the delta to be absorbed")
    assert read(server) == (5, 3)


def test_a_replaced_version_answers_only_for_the_grace_period(lab, repository):
    patient = lab.server("--repository", repository, "--grace-period", "1h")
    hasty = lab.server("--repository", repository, *FAST)
    publish(lab, 2, "--wait", "--target", patient.address)
    assert read(patient) == (2, 2)
    assert read(patient, version=1) == (1, 1)
    await_only(hasty, 2)
    with fails("FAILED_PRECONDITION", "version 1", "no longer held"):
        read(hasty, version=1)


def test_a_canary_comes_and_goes_beside_the_live_model(lab, repository):
    cluster = lab.cluster("--repository", repository, *FAST, shards=2)
    first = cluster.servers[0]
    load = lab.load(
        cluster.target, "t", "--model=default", "--rate=100", "--repository", repository
    )
    publish(lab, 7, "--model=canary", "--wait", "--target", first.address)
    assert read(first, model="canary") == (1, 7)
    assert read(first, model="default") == (1, 1)

    rowcall("drop", repository, "--model=canary")
    wait_for(lambda: all(len(s.models) == 1 for s in first.view()), "the canary to be freed")
    with fails("NOT_FOUND", "canary"):
        read(first, model="canary")
    load.advance()
    assert load.finish()["errors"] == 0
    assert not any("not ready" in s.log().split(" ready\n", 1)[-1] for s in cluster.servers)


def test_prune_beside_a_cluster_that_cannot_switch(lab, repository):
    cluster = lab.cluster("--repository", repository, *FAST, shards=2, replicas=2)
    lost = [cluster.server(1, 0), cluster.server(1, 1)]
    for server in lost:
        server.kill()
    publish(lab, 2)
    for replica in range(2):
        await_status(cluster.server(0, replica), lambda m: m.held == [1, 2], "the candidate")
    publish(lab, 3)
    publish(lab, 4)
    rowcall("prune", repository, "--keep=1")
    assert sorted(path.name for path in repository.glob("default/[0-9]")) == ["1", "2", "4"]

    for server in lost:
        server.start()
    for server in cluster.servers:
        await_only(server, 4)
        assert read(server) == (4, 4)
    assert not any("refused" in server.log() for server in cluster.servers)


def test_a_repository_that_appears_vanishes_and_is_replaced(lab):
    repository = lab.directory / "repository"
    server = lab.server("--repository", repository, *FAST, wait=False)
    server.wait_for(lambda: "is not a repository" in server.log(), "a warning")
    publish(lab, 1)
    server.await_ready()

    shutil.rmtree(repository)
    publish(lab, 8)
    publish(lab, 9)
    server.wait_for(lambda: "restart the cluster" in await_refusal(server, 2), "the reason")
    assert read(server) == (1, 1)


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_mount_that_hangs_stops_neither_switching_nor_shutdown(lab, repository):
    shim, hang, until_hung = (lab.directory / name for name in ("shim.so", "hang", "until_hung"))
    run("cc", "-shared", "-fPIC", "-xc", "-", "-o", shim, stdin=HANGING_OPENDIR)
    environment = {
        "LD_PRELOAD": str(shim),
        "ASAN_OPTIONS": "verify_asan_link_order=0",
        "HANG": str(hang),
        "UNTIL_HUNG": str(until_hung),
    }
    addresses = lab.addresses(2)
    flags = ["--repository", repository, *FAST, "--peers", ",".join(addresses), "--mirror-below=0"]
    hung = lab.server(*flags, "--shard=0/2", address=addresses[0], env=environment, wait=False)
    lab.server(*flags, "--shard=1/2", address=addresses[1])
    hung.await_ready(2)
    hang.touch()
    until_hung.touch()
    wait_for(lambda: not until_hung.exists(), "the poll to hang")

    publish(lab, 2)
    await_only(hung, 2)
    assert read(hung) == (2, 2)
    assert hung.stop() == 0


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_server_never_holds_much_more_than_its_shard(lab, order):
    idle = lab.server(*lab.table("t", np.zeros((1, 1), np.float32))).memory("VmHWM")
    rows = np.arange(1 << 25, dtype=np.int32).reshape((-1, 64), order=order)
    cluster = lab.cluster(*lab.table("t", rows), shards=2)
    for server in cluster.servers:
        assert server.memory("VmHWM") - idle < rows.nbytes / 2 + 48 * MIB
    ids = np.arange(0, len(rows), 97)
    assert np.array_equal(cluster.api.lookup("t", ids), rows[ids])
    (lab.directory / "t.npy").unlink()
