"""What `rowcall` takes and prints. Most of this needs no server."""

import json
import re
import shlex
import subprocess

import numpy as np
import pytest
from harness import BIN, ROOT, rowcall, rowcall_json, run
from safetensors.numpy import load_file

ROWS = np.arange(10, dtype=np.float32).reshape(5, 2)


@pytest.fixture(scope="module")
def source(module_lab):
    return [
        *module_lab.table("t", ROWS),
        *module_lab.table("words", ROWS, ["cat", "[CLS]", b"\xff\xfe", "7", " a,b"]),
        *module_lab.table("hashes", ROWS, np.array([-1, 2**63 - 1, -(2**63), 2**53 + 1, 0])),
    ]


@pytest.mark.parametrize(
    ("table", "ids", "rows"),
    [
        ("t", "3,1,4", [3, 1, 4]),
        ("t", "3, 1 ,4,", [3, 1, 4]),
        ("t", "3", 3),
        ("t", "3,", [3]),
        ("t", " [[0, 1], [1, 0]]", [[0, 1], [1, 0]]),
        ("t", '[1, "2"]', [1, 2]),
        ("t", "", []),
        ("t", "[]", []),
        ("t", "[[], []]", [[], []]),
        ("words", "cat,7", [0, 3]),
        ("words", '"[CLS]"', 1),
        ("words", '[" a,b", "cat"]', [4, 0]),
        ("words", b"\xff\xfe,cat", [2, 0]),
        ("hashes", "-1,18446744073709551615", [0, 0]),
        ("hashes", "[18446744073709551615, 9223372036854775808, 9007199254740993]", [0, 2, 3]),
    ],
)
def test_ways_to_type_ids(source, table, ids, rows):
    expected = ROWS[np.array(rows, int)]
    assert rowcall_json("lookup", *source, table, ids) == {
        "version": 1,
        "dtype": "float32",
        "shape": list(expected.shape),
        "values": expected.ravel().tolist(),
    }


@pytest.mark.parametrize("text", ["4\n2\n", "\ufeff4\r\n\r\n2\r\n", "4,2", "[4,\n 2]\n"])
def test_lists_from_a_file_and_from_stdin(source, tmp_path, text):
    (tmp_path / "ids").write_bytes(text.encode())
    for ids in (f"@{tmp_path / 'ids'}", "@-"):
        assert rowcall_json("lookup", *source, "t", ids, stdin=text)["values"] == [8, 9, 4, 5]


def test_keys_in_hex(source):
    flags = ["--hex-keys", "--on-missing", "default", "--default-id", "37"]
    reply = rowcall_json("lookup", *source, "words", "fffe,00", *flags)
    assert (reply["values"], reply["missing"]) == ([4, 5, 6, 7], [1])


def test_a_lone_id_is_a_bag_of_one(source):
    assert rowcall_json("lookup", *source, "t", 2, "--combiner=sum")["values"] == [4, 5]


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (["t", "[1.0]"], "1.0 is not an id"),
        (["t", "[18446744073709551616]"], "is not an id"),
        (["t", "[[1, 2], [3]]"], "ragged"),
        (["t", "[[1], 2]"], "ragged"),
        (["t", "[1, [2]]"], "ragged"),
        (["t", "[[], [[]]]"], "ragged"),
        (["t", "[true]"], "other than numbers and strings"),
        (["t", "[CLS]"], "not valid JSON"),
        (["t", "1,,2"], "item 1 is empty"),
        (["t", "@/nonexistent"], "No such file"),
        (["t"], "IDS is required"),
        (["t", "1", "2"], 'extra argument "2"'),
        (["t", "1", "--combiner", "avg"], "not one of sum, mean, sqrtn, max"),
        (["t", "1", "--lengths", "1.5"], "--lengths"),
        (["t", "1", "--weights", "1e39"], "too large for float32"),
        (["t", "1", "--columns", "1"], "not a range"),
        (["t", "1", "--indices", "0,0"], "--dense-shape"),
        (["t", "1", "--hex-keys"], "hex digits"),
        (["t", "1", "--target", "127.0.0.1:1"], "not both"),
        (["t", "1", "--repository", "."], "not both"),
    ],
)
def test_wrong_usage(source, arguments, text):
    done = rowcall("lookup", *source, *arguments, status=2)
    assert text in done.stderr
    assert done.stdout == ""


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (["t", "-1,2"], 'OUT_OF_RANGE: table "t": id -1 at position 0'),
        (["t", "1.5,2"], 'INVALID_ARGUMENT: table "t".*"1.5"'),
        (["words", "dog"], 'NOT_FOUND: table "words".*"dog"'),
        (["t", "1", "--max-norm", "nan"], 'INVALID_ARGUMENT: table "t": max_norm'),
        (["t", "1,", "--combiner", "sum", "--weights", ""], 'table "t".* 0 weights'),
        (["t", "1,", "--combiner", "sum", "--offsets", ""], 'table "t": offsets'),
        (["t", "1,", "--score-against", ""], 'table "t": score_against'),
        (["t", "[[1],[2]]", "--score-against", "[[1,2,3,4]]"], 'table "t": score_against'),
        (
            ["t", [[1, 1], [1, 1], [1, 1]], "--combiner=sum", "--weights", [[1, 2, 3], [4, 5, 6]]],
            r'table "t": weights have shape \[2, 3\] but the ids \[3, 2\]',
        ),
        (
            ["t", [[[1]] * 2] * 3, "--columns=0:1", "--score-against", [[[1]] * 3] * 2],
            r'table "t": score_against has shape \[2, 3, 1\]',
        ),
        (["t", "1", "--model", "other"], 'NOT_FOUND.*"other"'),
        (["t", "1", "--min-version", "2"], "UNAVAILABLE"),
    ],
)
def test_failures_are_the_same_embedded_and_from_a_server(source, target, arguments, error):
    for where in (source, ["--target", target]):
        done = rowcall("lookup", *where, *arguments, "--json", status=1)
        assert re.search(error, done.stderr)
        assert done.stdout == ""


@pytest.fixture(scope="module")
def target(module_lab, source):
    return module_lab.cluster(*source, shards=2).target


def test_json_numbers_are_exact(lab):
    specials = [0.1, -0.0, 1e-45, 3e38, 16777216, np.nan, np.inf, -np.inf]
    for dtype in (np.float16, np.float32, np.float64):
        with np.errstate(over="ignore"):
            row = np.array([specials]).astype(dtype)
        values = rowcall_json("lookup", *lab.table("t", row), "t", 0)["values"]
        assert values[-3:] == ["NaN", "Infinity", "-Infinity"]
        assert (
            np.array([float(v) for v in values[:5]]).tobytes() == row[0, :5].astype(float).tobytes()
        )
    for row in ([2**63 - 1, -(2**63)], [True, False]):
        values = rowcall_json("lookup", *lab.table("t", np.array([row])), "t", 0)["values"]
        assert json.dumps(values) == json.dumps(row)


def test_readable_output(source):
    def show(*arguments):
        return rowcall("lookup", *source, *arguments).stdout

    assert show("t", "3,9", "--on-missing", "zeros") == (
        "version 1, float32 [2, 2]\n3: 6.0 7.0\n9: 0.0 0.0\nmissing: [1]\n"
    )
    assert show("words", "cat") == 'version 1, float32 [2]\n"cat": 0.0 1.0\n'
    assert show("t", "[[0,1],[1,2]]", "--combiner", "mean") == (
        "version 1, float32 [2, 2]\n[0]: 1.0 2.0\n[1]: 3.0 4.0\n"
    )


def test_output_that_cannot_be_written_is_a_failure(source):
    with open("/dev/full", "w") as full:
        argv = [BIN / "rowcall", "lookup", *source, "t", "1"]
        done = subprocess.run(argv, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1
    assert "No space left" in done.stderr


def test_describe(source, target):
    embedded = rowcall_json("describe", *source)
    served = rowcall_json("describe", "--target", target)
    assert embedded["models"] == served["models"]
    assert served["models"][0]["tables"][1] == {
        "name": "t",
        "dtype": "float32",
        "quantization": None,
        "key_type": "dense",
        "rows": 5,
        "shape": [5, 2],
    }
    assert (served["shards"], served["strategy"]) == (2, "mod")
    assert [
        (server["address"], server["shard"], server["models"][0]["tables"][1]["rows"])
        for server in served["servers"]
    ] == list(zip(target.split(","), [0, 1], [3, 2], strict=True))

    text = rowcall("describe", "--target", target).stdout
    assert re.search(r"words +\[5, 2\] +float32 +string", text)
    assert f"server {target.split(',')[1]}, shard 1: ready" in text


def test_dead_targets_are_passed_over_or_named(lab, target):
    dead = ",".join(lab.addresses(2))
    assert rowcall_json("lookup", "--target", f"{dead},{target}", "t", 1)["values"] == [2, 3]
    for command in (["lookup", "t", 1], ["describe"]):
        error = rowcall(*command, "--target", dead, status=1).stderr
        assert f"UNAVAILABLE: cannot reach {dead.replace(',', ', ')}" in error


def test_created_rows_depend_only_on_seed_and_number(tmp_path):
    def create(name, rows, *flags):
        rowcall("create", tmp_path / name, "--rows", rows, "--dim", 16, *flags)
        return tmp_path / name

    uniform = np.load(create("a.npy", 1000, "--seed", 7))
    assert (uniform.dtype, uniform.shape) == (np.float32, (1000, 16))
    assert -1 <= uniform.min() < -0.99 < 0.99 < uniform.max() < 1
    assert (load_file(create("b.safetensors", 10, "--seed", 7))["embeddings"] == uniform[:10]).all()
    assert (np.load(create("c.npy", 10)) != uniform[:10]).all()

    normal = np.load(create("d.npy", 1000, "--init", "normal", "--dtype", "float16"))
    assert normal.dtype == np.float16
    assert normal.astype(float).std() == pytest.approx(1, abs=0.05)
    packed = rowcall_json("describe", "--table", f"t={create('e.safetensors', 3, '--dtype=q4')}")
    assert packed["models"][0]["tables"][0]["quantization"] == "q4"


def test_create_leaves_nothing_behind_when_it_fails(tmp_path):
    assert (
        "--dim is required" in rowcall("create", tmp_path / "t.npy", "--rows", 1, status=2).stderr
    )
    assert ".npy" in rowcall("create", tmp_path / "t.txt", "--rows=1", "--dim=1", status=1).stderr
    assert not list(tmp_path.iterdir())


def test_help_and_version():
    commands = re.findall(r"^  (\w+) ", rowcall("--help").stdout.split("Commands:")[1], re.M)
    assert {"up", "lookup", "describe", "create", "health"} <= set(commands)
    for command in commands:
        assert f"rowcall {command} [OPTIONS]" in rowcall("help", command).stdout
    for program in ("rowcall", "rowcall-server"):
        assert re.fullmatch(rf"{program} \d+\.\d+\.\d+\n", run(BIN / program, "--version").stdout)
    for arguments in ([], ["lookpu", "t", "1"]):
        assert "up, lookup" in rowcall(*arguments, status=2).stderr


def test_the_examples_in_the_manual(tmp_path):
    manual = (ROOT / "docs/reference/cli.md").read_text()
    rowcall("create", tmp_path / "items.npy", "--rows", 10, "--dim", 4)
    source = ["--table", f"items={tmp_path / 'items.npy'}"]
    assert rowcall("lookup", *source, "items", "3,1").stdout in manual
    examples = re.findall(r"\| `(items .*)` \|", manual)
    assert examples
    for example in examples:
        assert rowcall_json("lookup", *source, *shlex.split(example))["values"]
