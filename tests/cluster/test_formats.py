"""Files as NumPy and safetensors write them are served as those libraries read them."""

import gzip
import json

import numpy as np
import pytest
from harness import rowcall, rowcall_json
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
