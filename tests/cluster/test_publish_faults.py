"""Nothing that was published is lost, and no damaged row is served.

strace stops a command at each system call that changes the repository.
"""

import collections
import json
import re
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xxhash
from harness import BIN, query, rowcall, rowcall_json, run, wait_for

KEYS = np.arange(4)
# Each under all the names that it has on some processor.
CHANGES = "/^(mkdir|rename|unlink|rmdir)(at2?)?$,write,fsync"


def filled(value, rows=4):
    return np.full((rows, 1), value, np.float32)


def newest(repository):
    reply = rowcall_json("lookup", "--repository", repository, "t", KEYS.tolist())
    return reply["version"], reply["values"]


def scratch(repository):
    return list(repository.glob("*/.staging-*"))


@pytest.fixture
def repository(lab):
    """Version 3 has the rows [2, 2, 2, 3]."""
    path = lab.directory / "repository"
    for value in (1, 2):
        rowcall("publish", path, *lab.table("t", filled(value), KEYS))
    rowcall("publish", path, "--delta", *lab.table("t", filled(3, 1), KEYS[3:]))
    return path


@pytest.fixture
def strace(lab):
    """Runs rowcall with some more of strace's flags, and returns the result and the calls."""
    if not shutil.which("strace") or run("strace", "true", status=None).returncode != 0:
        pytest.skip("needs strace, and permission to trace")

    def traced(arguments, *flags):
        log = lab.directory / "trace"
        tracer = ["strace", "-y", "-o", log, "-e", f"trace={CHANGES}", *flags]
        # LeakSanitizer cannot run under a tracer.
        env = {"LSAN_OPTIONS": "detect_leaks=0"}
        done = run(*tracer, BIN / "rowcall", *arguments, status=None, env=env)
        calls = re.findall(r"^(\w+)\((.*)\) += ", log.read_text(), re.MULTILINE)
        return done, calls

    return traced


def at_every_step(strace, repository, arguments, fault):
    """Yields the result of a run with the fault at each step in turn, from the same start."""
    original = repository.with_name("original")
    if repository.exists():
        shutil.copytree(repository, original)
    done, calls = strace(arguments)
    assert done.returncode == 0, done.stderr
    counts = collections.Counter()
    for name, details in calls:
        counts[name] += 1
        if str(repository) not in details:
            continue
        shutil.rmtree(repository, ignore_errors=True)
        if original.exists():
            shutil.copytree(original, repository)
        yield strace(arguments, "-e", f"inject={name}:{fault}:when={counts[name]}")[0]


def command(lab, repository, kind):
    """Its arguments, and the newest version and rows after it."""
    table = lab.table("t", filled(4), KEYS)
    return {
        "full": (["publish", repository, *table], (4, [4, 4, 4, 4])),
        "delta": (["publish", repository, "--delta", *table], (4, [4, 4, 4, 4])),
        "rollback": (["rollback", repository, 1], (4, [1, 1, 1, 1])),
        "compact": (["compact", repository], (4, [2, 2, 2, 3])),
        "prune": (["prune", repository, "--keep", 1], (3, [2, 2, 2, 3])),
    }[kind]


@pytest.mark.parametrize("kind", ["full", "delta", "rollback", "compact", "prune"])
def test_killed_at_any_step(lab, repository, strace, kind):
    arguments, after = command(lab, repository, kind)
    outcomes = []
    for done in at_every_step(strace, repository, arguments, "signal=KILL"):
        assert done.returncode == -signal.SIGKILL
        outcomes.append(newest(repository))
        rowcall("verify", repository)
        rowcall(*arguments)
        assert newest(repository)[1] == after[1]
        assert not scratch(repository)
    # Only the sync of the rename comes after the version has appeared.
    assert len(outcomes) >= 4
    assert outcomes == [(3, [2, 2, 2, 3])] * (len(outcomes) - 1) + [after]


def test_the_first_publish_killed_at_any_step(lab, strace):
    repository = lab.directory / "repository"
    arguments, _ = command(lab, repository, "full")
    numbers = []
    for _ in at_every_step(strace, repository, arguments, "signal=KILL"):
        numbers.append(rowcall_json(*arguments)["version"])
        rowcall("verify", repository)
    assert numbers[-2:] == [1, 2]


@pytest.mark.parametrize("kind", ["full", "delta", "compact"])
def test_no_space_at_any_step(lab, repository, strace, kind):
    arguments, after = command(lab, repository, kind)
    steps = 0
    for done in at_every_step(strace, repository, arguments, "error=ENOSPC"):
        steps += 1
        assert done.returncode == 1
        assert "No space left on device" in done.stderr
        published = "version 4 is published" in done.stderr
        assert newest(repository) == (after if published else (3, [2, 2, 2, 3]))
        assert not scratch(repository)
    assert steps >= 10


def test_a_disk_that_really_fills(lab):
    if run("unshare", "-rm", "true", status=None).returncode != 0:
        pytest.skip("needs a mount namespace")
    script = """
        mount -t tmpfs -o size=256k small "$1" || exit 77
        "$0" publish "$1" --table "t=$2" && ! "$0" publish "$1" --table "t=$3" &&
            "$0" verify "$1" && "$0" publish "$1" --table "t=$2"
    """
    disk = lab.directory / "disk"
    disk.mkdir()
    files = lab.save("small", filled(1, 20_000)), lab.save("large", filled(2, 200_000))
    done = run("unshare", "-rm", "sh", "-c", script, BIN / "rowcall", disk, *files, status=None)
    if done.returncode == 77:
        pytest.skip("needs permission to mount")
    assert done.returncode == 0, done.stderr
    assert "No space left on device" in done.stderr
    assert "published version 2" in done.stdout


@pytest.mark.parametrize("kind", ["full", "delta", "compact"])
def test_everything_is_synced_before_the_version_appears(lab, repository, strace, kind):
    _, calls = strace(command(lab, repository, kind)[0])
    unsynced, renamed = set(), False
    for name, details in calls:
        if name.startswith("rename"):
            assert not unsynced
            unsynced, renamed = {str(repository / "default")}, True
        elif match := re.match(rf"\d+<({re.escape(str(repository))}.*?)>", details):
            path = match[1]
            if name == "write":
                unsynced |= {path, path.rpartition("/")[0]}
            elif name == "fsync":
                unsynced.discard(path)
    assert renamed
    assert not unsynced


def test_an_interrupted_publish_removes_its_files(lab, repository, strace):
    done, _ = strace(command(lab, repository, "full")[0], "-e", "inject=fsync:signal=INT:when=1")
    assert (done.returncode, scratch(repository)) == (1, [])
    assert "interrupted; nothing was written" in done.stderr


def test_publishers_compaction_and_prune_all_at_once_beside_a_cluster(lab, repository):
    cluster = lab.cluster("--repository", repository, "--poll-interval", "20ms", shards=2)
    rounds = 6

    def add_rows(first):
        for key in range(first, first + rounds):
            rows = lab.save(f"rows{key}", filled(key, 1))
            keys = lab.save(f"keys{key}", np.array([key]))
            rowcall("publish", repository, "--delta", f"--table=t={rows}", f"--keys=t={keys}")

    def add_tables():
        for i in range(rounds):
            rowcall("publish", repository, *lab.table(f"u{i}", filled(i)))

    def tend():
        for _ in range(rounds):
            rowcall("compact", repository)
            rowcall("prune", repository, "--keep", 1)

    keys = [*range(100, 100 + rounds), *range(200, 200 + rounds)]
    seen = set()

    def lookup():
        reply = cluster.api.request(query("t", keys, on_missing="zeros"))
        found = {key for key, row in zip(keys, reply.values[0], strict=True) if row[0] == key}
        assert found >= seen
        assert len(found) + len(reply.missing[0]) == len(keys)
        seen.update(found)
        return reply.version

    with ThreadPoolExecutor(4) as pool:
        jobs = [pool.submit(add_rows, 100), pool.submit(add_rows, 200)]
        jobs += [pool.submit(add_tables), pool.submit(tend)]
        wait_for(lambda: lookup() and all(job.done() for job in jobs), "the writers")
    for job in jobs:
        job.result()
    last = rowcall_json("versions", repository)["versions"][-1]
    wait_for(lambda: lookup() == last["version"], "the last version")
    assert seen == set(keys)
    assert [table["rows"] for table in last["tables"]] == [4 + len(keys)] + [4] * rounds
    rowcall("verify", repository)


def refusal(server, version):
    def reason():
        return next((m.refused.get(version) for s in server.view() for m in s.models), None)

    return server.wait_for(reason, f"the refusal of version {version}")


def test_a_version_is_served_only_once_its_copy_is_whole(lab, repository):
    copy = shutil.copytree(repository, lab.directory / "copy")
    server = lab.server("--repository", copy, "--poll-interval", "20ms")
    rowcall("publish", repository, *lab.table("t", filled(4), KEYS))
    source, target = repository / "default" / "4", copy / "default" / "4"
    rows = (source / "t.0.safetensors").read_bytes()

    # The worst order: the manifest first, and the rows into a file that has its full size.
    target.mkdir()
    for name, data, problem in [
        ("manifest.json", None, "t.layer.json"),
        ("t.layer.json", None, "t.0.safetensors"),
        ("t.0.safetensors", rows[:-4], "bytes and not"),
        ("t.0.safetensors", rows[:-4] + bytes(4), "fails its checksum"),
    ]:
        (target / name).write_bytes(data or (source / name).read_bytes())
        assert problem in rowcall("verify", copy, status=1).stderr
        wait_for(lambda problem=problem: problem in refusal(server, 4), problem)
        assert server.api.lookup("t", KEYS).ravel().tolist() == [2, 2, 2, 3]
    (target / "t.0.safetensors").write_bytes(rows)
    wait_for(lambda: server.api.lookup("t", KEYS).ravel().tolist() == [4] * 4, "version 4")


def test_a_flipped_byte_spoils_only_the_versions_that_need_it(lab, repository):
    path = repository / "default" / "2" / "t.0.safetensors"
    data = bytearray(path.read_bytes())
    data[-1] ^= 0x40
    path.write_bytes(data)

    report = rowcall_json("verify", repository, status=1)["versions"]
    assert [entry["ok"] for entry in report] == [True, False, False]
    assert str(path) in report[2]["problem"]
    assert rowcall_json("prune", repository, "--keep", 1)["removed"] == []
    server = lab.server("--repository", repository, "--poll-interval", "20ms")
    assert server.api.lookup("t", KEYS).ravel().tolist() == [1] * 4
    assert "fails its checksum" in refusal(server, 3)

    table = lab.table("t", filled(4), KEYS)
    rowcall("publish", repository, *table, "--wait", "--target", server.address)
    assert server.api.lookup("t", KEYS).ravel().tolist() == [4] * 4


def forge(path, change):
    fields = json.loads(path.read_text())
    del fields["checksum"]
    change(fields)
    rest = json.dumps(fields).encode()[1:]
    path.write_bytes(b'{"checksum":"%s",' % xxhash.xxh3_64_hexdigest(rest).encode() + rest)


def test_names_in_a_manifest_reach_no_other_file_and_forge_no_line(lab, repository):
    # But for its path, this copy outside the repository would load.
    shutil.copytree(repository / "default" / "2", lab.directory / "outside")
    line = "x\nFORGED line\x1b[2J"
    changes = {
        4: lambda m: m["tables"][0]["layer"].update(name="../../../outside/t.layer.json"),
        5: lambda m: m["tables"][0]["layer"].update(name=f"{lab.directory}/outside/t.layer.json"),
        6: lambda m: m["tables"][0].update(name=line),
        7: lambda m: m.update(kind=line),
        8: lambda m: m.update(created_unix=line),
    }

    for version in changes:
        assert rowcall_json("rollback", repository, 2)["version"] == version
    for version, change in changes.items():
        forge(repository / "default" / str(version) / "manifest.json", change)
    forge(repository / "default" / "3" / "manifest.json", lambda m: m.update(metadata={line: line}))
    (repository / line).mkdir()

    server = lab.server("--repository", repository)
    assert server.api.request(query("t", KEYS)).version == 3
    for version in (4, 5):
        assert "not a plain file name" in refusal(server, version)
    shown = [
        server.log(),
        rowcall("describe", "--target", server.address).stdout,
        rowcall("versions", repository).stdout,
        rowcall("verify", repository, status=1).stdout,
    ]
    for text in shown:
        assert "FORGED" in text
        assert "\nFORGED" not in text
        assert "\x1b[2J" not in text
