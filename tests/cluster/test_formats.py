"""Files as NumPy and safetensors write them are served as those libraries read them. One that
changes under a program, or that would swell in its memory, ends it with a message."""

import gzip
import json
import os
import signal
import struct

import numpy as np
import pytest
from harness import BIN, rowcall, rowcall_json, run
from safetensors.numpy import save_file

ROWS = np.random.default_rng(0).normal(size=(7, 3)).astype(np.float32)
WORDS = ["the", "ice cream", "café", "007", "語", "[CLS]", "#"]


def write_version_3(file):
    np.lib.format.write_array(file, ROWS, version=(3, 0))


WRITERS = {
    "npy": lambda file: np.save(file, ROWS),
    "npy-swapped-columns": lambda file: np.save(file, np.asfortranarray(ROWS.astype(">f4"))),
    "npy-3": write_version_3,
    "npz": lambda file: np.savez(file, t=ROWS, other=[{"pickled": 1}]),
    "npz-compressed": lambda file: np.savez_compressed(file, ROWS),
    "safetensors": lambda file: save_file({"t": ROWS, "other": ROWS.T.copy()}, file.name),
    "savetxt": lambda file: np.savetxt(file, ROWS),
    "savetxt-csv": lambda file: np.savetxt(file, ROWS, delimiter=",", header="x,y,z"),
}


def look_up(ids, *source):
    reply = rowcall_json("lookup", *source, "t", json.dumps(ids))
    return np.array(reply["values"], reply["dtype"]).reshape(reply["shape"]).tobytes()


@pytest.mark.parametrize("writer", WRITERS)
def test_content_decides_the_format(tmp_path, writer):
    path = tmp_path / "table"
    with path.open("wb") as file:
        WRITERS[writer](file)
    assert look_up([6, 0, 3], "--table", f"t={path}") == ROWS[[6, 0, 3]].tobytes()


@pytest.mark.parametrize(
    "keys", [np.array(WORDS), np.arange(2**64 - 7, 2**64, dtype=np.uint64)], ids=["str", "uint64"]
)
def test_rows_and_keys_in_one_archive(tmp_path, keys):
    path = tmp_path / "model.npz"
    np.savez(path, rows=ROWS, keys=keys)
    source = ["--table", f"t={path}:rows", "--keys", f"t={path}:keys"]
    assert look_up(keys.tolist()[::-1], *source) == ROWS[::-1].tobytes()


def test_the_flag_that_a_message_names_settles_the_file(tmp_path):
    path = tmp_path / "counts.csv"
    path.write_text("10,1,2\n20,3,4\n")
    source = ["--table", f"t={path}"]
    message = rowcall("describe", *source, status=1).stderr
    assert all(part in message for part in ["counts.csv", "line 1", "--key-column t=1"])
    assert look_up([20], *source, "--key-column", "t=1") == np.float32([3, 4]).tobytes()


def test_shards_of_a_text_file_keep_nothing_of_its_conversion(lab, tmp_path):
    rows, dim = 20_000, 32
    path = tmp_path / "words.vec.gz"
    lines = (f"w{i}" + f" {i}" * dim + "\n" for i in range(rows))
    path.write_bytes(gzip.compress((f"{rows} {dim}\n" + "".join(lines)).encode(), 1))
    spill = tmp_path / "spill"
    spill.mkdir()

    cluster = lab.cluster("--table", f"t={path}", shards=2, env={"TMPDIR": str(spill)})
    assert cluster.api.lookup("t", ["w19999", "w5"]).tolist() == [[19999] * dim, [5] * dim]
    assert not list(spill.iterdir())
    for server in cluster.servers:
        with open(f"/proc/{server.pid}/maps") as maps:
            assert str(spill) not in maps.read()

    failed = rowcall("describe", "--table", f"t={path}", env={"TMPDIR": "/missing"}, status=1)
    assert "set TMPDIR" in failed.stderr


# Writes to $FILE as soon as it is mapped or, with $LATE, once some of its rows have been read.
# It cuts $CUT bytes off the end, or for 0 overwrites the last byte.
MEDDLER = """
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>
static char* start;
static off_t size;
static void meddle(void) {
  int file = open(getenv("FILE"), O_WRONLY);
  off_t cut = atol(getenv("CUT"));
  if (cut ? ftruncate(file, size - cut) : pwrite(file, "1", 1, size - 1) != 1) abort();
  close(file);
}
void* mmap(void* at, size_t length, int protection, int flags, int file, off_t offset) {
  char* mapped = (char*)syscall(SYS_mmap, at, length, protection, flags, file, offset);
  struct stat given, wanted;
  if (file >= 0 && !fstat(file, &given) && !stat(getenv("FILE"), &wanted) &&
      given.st_dev == wanted.st_dev && given.st_ino == wanted.st_ino && !start) {
    start = mapped;
    size = length;
    if (!getenv("LATE")) meddle();
  }
  return mapped;
}
int madvise(void* at, size_t length, int advice) {
  if (getenv("LATE") && (char*)at >= start && (char*)at < start + size) meddle();
  return syscall(SYS_madvise, at, length, advice);
}
"""


@pytest.fixture(scope="module")
def meddling(tmp_path_factory):
    """Makes the environment in which a program has a file changed under it."""
    library = tmp_path_factory.mktemp("meddler") / "meddler.so"
    run("cc", "-shared", "-fPIC", "-xc", "-o", library, "-", stdin=MEDDLER)

    def environment(path, cut, late=False):
        os.utime(path, (0, 0))  # Or the write could fall within the same tick of the clock.
        return {
            "LD_PRELOAD": str(library),
            "ASAN_OPTIONS": "verify_asan_link_order=0",
            "FILE": str(path),
            "CUT": str(cut),
            **({"LATE": "1"} if late else {}),
        }

    return environment


def reader(lab, program):
    """The start of a command that reads the table "t" from the flags that follow."""
    return {
        "server": [BIN / "rowcall-server", "--log-format=json", "--listen", lab.address()],
        "publish": [BIN / "rowcall", "publish", lab.directory / "repository"],
        "lookup": [BIN / "rowcall", "lookup", "t", "0"],
    }[program]


def check_refused(lab, program, flags, path, cause, prefix=(), env=None):
    done = run(*prefix, *reader(lab, program), *flags, env=env, status=1, timeout=60)
    message = done.stderr.splitlines()[-1]
    if program == "server":
        message = json.loads(message)["message"]
    assert f'"{path}"' in message
    assert cause in message
    assert not list(lab.directory.glob("repository/*/[0-9]*"))


# Losing whole pages raises SIGBUS, whereas the lost end of a page reads as zeros.
@pytest.mark.parametrize("program", ["server", "publish", "lookup"])
@pytest.mark.parametrize(
    ("cut", "cause"), [(30 << 20, "was cut short"), (4, "was cut short"), (0, "was written to")]
)
def test_rows_that_change_while_they_load(lab, meddling, program, cut, cause):
    path = lab.save("t", np.ones((160_000, 128), np.float32))
    env = meddling(path, cut, late=True)
    check_refused(lab, program, ["--table", f"t={path}"], path, cause, env=env)


@pytest.mark.parametrize("cut", [2, 10_000])
@pytest.mark.parametrize("name", ["rows.csv", "rows.csv.gz", "rows.npz", "keys.txt", "keys.npy"])
def test_any_kind_of_file_cut_short(lab, meddling, name, cut):
    path = lab.directory / name
    keys = np.random.default_rng(0).permutation(10_000)
    rows = np.stack([keys, keys], axis=1) + 0.25
    {
        "rows.npz": lambda: np.savez(path, rows),
        "keys.txt": lambda: np.savetxt(path, keys, "w%d"),
        "keys.npy": lambda: np.save(path, keys),
    }.get(name, lambda: np.savetxt(path, rows, delimiter=","))()
    flags = ["--table", f"t={path}"]
    if name.startswith("keys"):
        flags = [*lab.table("t", rows), "--keys", f"t={path}"]
    check_refused(lab, "server", flags, path, "was cut short", env=meddling(path, cut))


@pytest.mark.parametrize("cut", [4, 100_000])
@pytest.mark.parametrize("command", ["compact", "delta"])
def test_a_repository_file_cut_short_under_a_writer(lab, meddling, command, cut):
    repository = lab.directory / "repository"
    keys = np.arange(10_000)
    rowcall("publish", repository, *lab.table("t", np.ones((len(keys), 1), np.float32), keys))
    delta = ["publish", repository, "--delta", *lab.table("t", ROWS[:1, :1], keys[:1])]
    rowcall(*delta)
    lab.save("t.keys", keys[1:2])  # Only the base can say whether the table has this key.
    part = repository / "default/1/t.0.safetensors"
    arguments = delta if command == "delta" else ["compact", repository]
    done = rowcall(*arguments, env=meddling(part, cut), status=1)
    assert f'"{part}" was cut short' in done.stderr
    assert not (repository / "default/3").exists()


def test_the_source_of_a_load_test_cut_short(lab):
    source = lab.table("t", np.ones((10_000, 16), np.float32))
    load = lab.load(lab.server(*source).address, *source)
    os.truncate(lab.directory / "t.npy", 0)
    assert load.wait() == 1
    assert 't.npy" was cut short' in load.log()


def test_another_bus_error_is_still_a_crash(lab):
    server = lab.server(*lab.table("t", ROWS), env={"ASAN_OPTIONS": "handle_sigbus=0"})
    server.send(signal.SIGBUS)
    assert server.wait() == -signal.SIGBUS


def write_swelling(path, start, piece, end=b"", megabytes=150):
    """Gzips `piece` over and over. `start` and `end` may depend on how many bytes that makes."""
    block = piece * max((1 << 20) // len(piece), 1)
    blocks = round((megabytes << 20) / len(block))
    start, end = (e(blocks * len(block)) if callable(e) else e for e in (start, end))
    path.write_bytes(gzip.compress(start) + gzip.compress(block) * blocks + gzip.compress(end))
    assert path.stat().st_size < 1 << 20
    return path


def capped():
    """A prefix that makes allocations fail beyond 512 MiB, which a sanitizer needs by itself."""
    plain = b"libtcmalloc" in (BIN / "rowcall").read_bytes()
    return ["prlimit", f"--data={512 << 20}"] if plain else []


def npy_start(header):
    return b"\x93NUMPY\2\0" + struct.pack("<I", len(header)) + header


def safetensors_start(size):
    return struct.pack("<Q", size + 5) + b'{"t":'


def zip_end(size):
    return b"PK\5\6" + struct.pack("<4H2IH", 0, 0, *[size // 47 % 65536] * 2, size, 4, 0)


def zip64_end(size):
    end = b"PK\6\6" + struct.pack("<Q2H2I4Q", 44, 45, 45, 0, 0, *[size // 47] * 2, size, 4)
    locator = b"PK\6\7" + struct.pack("<IQI", 0, size + 4, 1)
    return end + locator + b"PK\5\6" + bytes(4) + b"\xff" * 12 + bytes(2)


ZIP_ENTRY = b"PK\1\2" + bytes(24) + b"\1" + bytes(17) + b"x"
LONG_LINE = "line 2 is longer than 16"

# What the message says, and write_swelling()'s arguments.
SWELLING_TABLES = {
    "csv line": (LONG_LINE, b"0.5,0.5\n", b"1,"),
    "glove line": (LONG_LINE, b"a 0.5\nb", b" 1"),
    "word2vec line": (LONG_LINE, b"1 2\na ", b"1,"),
    "word2vec key": ("is longer than 16", b"1 1\n", b"k", b" \0\0\x80\x3f", 300),
    "cells": ("line 1 has more than 262144 cells", b"", b"1,", b"1", 15),
    "quoted line breaks": ("more than 262144 cells", b"", b'"1\n",'),
    "wide rows": ("cells, but", b"", b".5," * 250_000 + b".5\n", b"1\n", 72),
    "wide titles": ("no rows of numbers", b"", b"a\t" * 250_000 + b"\n", b"", 50),
    "npy header": (
        "header takes",
        lambda size: b"\x93NUMPY\2\0" + struct.pack("<I", size + 10) + b"{'shape':(",
        b"1,",
    ),
    "safetensors header": ("JSON takes", safetensors_start, b"[", b"", 90),
    "safetensors nesting": ("values and lines", safetensors_start, b"[", b"", 30),
    "safetensors line breaks": ("values and lines", safetensors_start, b"\n", b"", 30),
    "safetensors index": ("JSON takes", b'{"weight_map":[', b"0,"),
    "json string": ("JSON value is longer than", b'{"a":[1],"', b"k"),
    "json line breaks": ("JSON value is longer than", b'{"a":[1', b"\n"),
    "zip directory": ("zip directory", b"PK\3\4", ZIP_ENTRY, zip_end),
    "zip64 directory": ("zip directory", b"PK\3\4", ZIP_ENTRY, zip64_end),
}

SWELLING_KEYS = {
    "line": (LONG_LINE, b"id\tname\n", b"a\t"),
    "cells": ("more than 262144 cells", b"", b"a\t", b"", 15),
    "strings": (
        "strings have a length of",
        lambda size: npy_start(b"{'descr':'|S%d','fortran_order':False,'shape':(1,)}" % size),
        b"k",
        b"",
        300,
    ),
}


@pytest.mark.parametrize(
    ("program", "kind"),
    [("publish", "csv line"), ("lookup", "csv line"), *(("server", k) for k in SWELLING_TABLES)],
)
def test_a_small_table_that_would_swell(lab, program, kind):
    cause, *recipe = SWELLING_TABLES[kind]
    path = write_swelling(lab.directory / "t.gz", *recipe)
    check_refused(lab, program, ["--table", f"t={path}"], path, cause, capped())


@pytest.mark.parametrize("kind", SWELLING_KEYS)
def test_a_small_key_file_that_would_swell(lab, kind):
    cause, *recipe = SWELLING_KEYS[kind]
    path = write_swelling(lab.directory / "keys.gz", *recipe)
    flags = [*lab.table("t", ROWS[:1]), "--keys", f"t={path}"]
    check_refused(lab, "server", flags, path, cause, capped())


SWELLING_LOGS = {
    "line": ("t", "line 1 is longer than", b"", b"1,"),
    "ids": ("t", "the ids take more than", b"", b"1," * 1000 + b"\n"),
    "keys": ("words", "the ids take more than", b"", b"a\n"),
    "json": ("t", "record 1 is longer than", b"[\n", b"[1],\n"),
    "json from line 1": ("t", "record 1 is longer than", b"[[1],\n", b"[1],\n"),
}


@pytest.mark.parametrize("kind", SWELLING_LOGS)
def test_a_small_id_log_that_would_swell(lab, kind):
    table, cause, *recipe = SWELLING_LOGS[kind]
    path = write_swelling(lab.directory / "log.gz", *recipe)
    server = lab.server(*lab.table("t", ROWS), *lab.table("words", ROWS, WORDS))
    command = [BIN / "rowcall-loadtest", "--target", server.address, table, "--replay", path]
    message = run(*capped(), *command, status=1).stderr
    assert all(part in message for part in [f'"{path}"', cause, "unpack it"])


def test_rows_as_wide_as_the_limits_allow(lab):
    row = np.arange(2**18, dtype=np.float32) + 0.5
    path = lab.directory / "wide.csv"
    path.write_text((",".join(map(str, row.tolist())) + "\n") * 6)
    done = run(*capped(), BIN / "rowcall", "lookup", "--table", f"t={path}", "t", 5, "--json")
    assert json.loads(done.stdout)["values"] == row.tolist()
