"""Reading stored versions: `export`, `diff`, `lookup --version` and read_tables()."""

import json

import numpy as np
import pytest
import rowcall
from harness import BIN, rowcall_json, run
from harness import rowcall as command

pytestmark = pytest.mark.filterwarnings("ignore:.*fails the check")

WIDTH = 4
KEYS = {
    "dense": lambda number: number,
    "integer": lambda number: (number - 20) * 2**57 + 5,
    "string": lambda number: f"k{number}é".encode(),
}


def random_history(repository, kind, random):
    """Publishes table "t", and returns what each version holds, as a dict from id to row."""
    history, now = {}, {}

    def keyed(numbers):
        keys = [KEYS[kind](int(number)) for number in numbers]
        rows = random.normal(size=(len(keys), WIDTH)).astype(np.float32)
        for at, key in enumerate(keys):
            if key in now and random.random() < 0.3:
                rows[at] = now[key]
        return dict(zip(keys, rows, strict=True))

    for step in ["full", *random.choice(["full", *["delta"] * 4, "compact", "rollback"], 9)]:
        count = int(random.integers(5, 40))
        if step == "full":
            now = keyed(range(count) if kind == "dense" else random.permutation(60)[:count])
            rows = np.array(list(now.values()))
            table = rows if kind == "dense" else rowcall.Keyed(list(now), rows)
            layout = {
                "shards": int(random.integers(1, 5)),
                "strategy": random.choice(["mod", "div"]),
            }
            version = rowcall.publish(repository, {"t": table}, **layout)
        elif step == "delta":
            numbers = random.permutation(len(now) if kind == "dense" else 60)[:8]
            added = [len(now), len(now) + 1] if kind == "dense" else []
            rows = keyed([*numbers[:4], *added])
            gone = [] if kind == "dense" else list(keyed(numbers[4:]))
            table = rowcall.Keyed(list(rows), np.array(list(rows.values())))
            version = rowcall.publish(
                repository, {"t": table}, delta=True, delete={"t": gone} if gone else None
            )
            now = {key: row for key, row in (now | rows).items() if key not in gone}
        elif step == "compact":
            version = rowcall_json("compact", repository)["version"] or max(history)
        else:
            target = int(random.choice(list(history)))
            version, now = rowcall_json("rollback", repository, target)["version"], history[target]
        history[version] = now
    return history


def as_bits(table):
    if isinstance(table, rowcall.Keyed):
        table = dict(zip(table.keys.tolist(), table.rows, strict=True))
    items = table.items() if isinstance(table, dict) else enumerate(table)
    return {key: row.tobytes() for key, row in items}


def id_of(entry):
    return entry["id"] if "id" in entry else entry["key"].encode()


@pytest.mark.parametrize("kind", KEYS)
@pytest.mark.parametrize("round_", range(2))
def test_random_histories_agree_with_a_plain_model(tmp_path, seed, kind, round_):
    random = np.random.default_rng([seed, round_, len(kind)])
    repository, copy = tmp_path / "repository", tmp_path / "copy"
    history = random_history(repository, kind, random)
    npy, keys, safetensors = (tmp_path / name for name in ("t.npy", "k.npy", "t.safetensors"))
    for version, expected in history.items():
        assert as_bits(rowcall.read_tables(repository, version=version)["t"]) == as_bits(expected)

        key_flags = [] if kind == "dense" else ["--keys", keys]
        command("export", repository, "t", npy, "--version", version, *key_flags)
        exported = rowcall.Keyed(np.load(keys), np.load(npy)) if key_flags else np.load(npy)
        assert as_bits(exported) == as_bits(expected)

        command("export", repository, "t", safetensors, "--version", version)
        command("publish", copy, "--table", f"t={safetensors}")
        assert as_bits(rowcall.read_tables(copy)["t"]) == as_bits(expected)

        key, row = next(iter(expected.items()))
        source = "--repository", repository, "--version", version
        assert rowcall_json("lookup", *source, "t", key)["values"] == row.tolist()

        other = int(random.choice(list(history)))
        (diff,) = rowcall_json("diff", repository, other, version)["tables"]
        old = history[other]
        moved = {key: np.linalg.norm(expected[key] - old[key]) for key in old.keys() & expected}
        moved = {key: distance for key, distance in moved.items() if distance}
        counts = len(expected.keys() - old), len(old.keys() - expected), len(moved)
        assert (diff["added"], diff["removed"], diff["changed"]) == counts
        assert diff["distance"]["max"] == pytest.approx(max(moved.values(), default=0))
        assert sum(bar["rows"] for bar in diff["distance"]["histogram"]) == len(moved)
        farthest = sorted(moved, key=moved.get, reverse=True)[:5]
        assert [id_of(entry) for entry in diff["moved_most"]] == farthest


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "q8", "q4"])
def test_every_stored_type_comes_back_bit_for_bit(tmp_path, dtype):
    rows = np.random.default_rng(0).normal(size=(300, 16)).astype(np.float32)
    rows[:100] = np.abs(rows[:100])
    rows[:100, 0] = 1e-30  # A bias this small shows whether a row is rounded twice.
    first, second, file = tmp_path / "first", tmp_path / "second", tmp_path / "t.safetensors"
    rowcall.publish(first, {"t": rows}, dtype=dtype)
    command("export", first, "t", file)
    command("publish", second, "--table", f"t={file}")
    parts = [folder / "default/1/t.0.safetensors" for folder in (first, second)]
    assert parts[0].read_bytes() == parts[1].read_bytes()
    served = rowcall_json("lookup", "--repository", first, "t", json.dumps(list(range(300))))
    assert rowcall.read_tables(first)["t"].astype(float).ravel().tolist() == served["values"]


def test_diff_in_a_terminal(tmp_path):
    key = "\x1b[2J\u202egnp"
    rows = np.ones((3, 2), np.float32)
    rowcall.publish(tmp_path, {"t": rowcall.Keyed([key, "b", "c"], rows), "old": rows})
    rows[0] = 4, 5
    table = rowcall.Keyed([key, "b", "\rd"], rows)
    rowcall.publish(tmp_path, {"t": table, "new": rows}, drop_tables=["old"])
    text = command("diff", tmp_path, 1, 2).stdout
    assert "new: table added, with 3 rows\n\nold: table removed, with 3 rows\n" in text
    assert "t: 1 added, 1 removed, 1 changed, 1 unchanged\n" in text
    assert "4 to 8  1  ####" in text
    assert r'5  "\x1b[2J\xe2\x80\xaegnp"' in text
    for output in text, command("diff", tmp_path, 1, 2, "--json").stdout:
        assert output.isascii()
        assert output.replace("\n", "").isprintable()


def test_export_says_what_a_file_would_lose(tmp_path):
    repository, out = tmp_path / "repository", tmp_path / "out"
    out.mkdir()
    rows = np.ones((2, 2), np.float32)
    rowcall.publish(repository, {"t": rowcall.Keyed(["7", "8"], rows), "dense": rows})
    rowcall.publish(repository, {"packed": rows}, dtype="q8")
    rowcall.publish(repository, {"none": rowcall.Keyed(np.array([], str), rows[:0])})
    for arguments, cause in (
        (["t", out / "t.npy"], "has keys, which a .npy file of its rows would lose"),
        (["t", out / "t.npy", "--keys", out / "k.txt"], '"7" would become 7'),
        (["dense", out / "t.npy", "--keys", out / "k.txt"], "is dense"),
        (["packed", out / "t.npy"], "cannot say that its rows are q8"),
        (["none", out / "t.npy", "--keys", out / "k.txt"], "does not say that they are strings"),
        (["u", out / "t.npy"], 'no table "u"'),
        (["dense", out / "t.npy", "--version", 4], "`rowcall versions`"),
    ):
        assert cause in command("export", repository, *arguments, status=1).stderr
    assert not list(out.iterdir())


def test_an_export_that_fails_or_is_interrupted_changes_no_file(lab):
    repository, out = lab.directory / "repository", lab.directory / "out"
    rowcall.publish(repository, {"t": rowcall.Keyed(range(9), np.ones((9, 2**18), np.float32))})
    (out / "folder.npy").mkdir(parents=True)
    (keys := out / "k.txt").write_text("old")
    command("export", repository, "t", out / "folder.npy", "--keys", keys, status=1)

    interrupt = "strace", "-o", lab.directory / "trace", "-e", "inject=write:signal=INT:when=1"
    export = BIN / "rowcall", "export", repository, "t", out / "t.npy", "--keys", keys
    assert "interrupted" in run(*interrupt, *export, status=1).stderr
    assert sorted(path.name for path in out.iterdir()) == ["folder.npy", "k.txt"]
    assert keys.read_text() == "old"


def test_a_damaged_version_is_not_read(tmp_path):
    repository = tmp_path / "repository"
    for value in 1, 2:
        rowcall.publish(repository, {"t": np.full((100, 4), value, np.float32)})
    part = repository / "default/1/t.0.safetensors"
    part.write_bytes(part.read_bytes()[:-1] + b"\0")
    with pytest.raises(rowcall.DataLossError, match=r"t\.0\.safetensors fails its checksum"):
        rowcall.read_tables(repository, version=1)
    assert "DATA_LOSS" in command("diff", repository, 1, 2, status=1).stderr
    done = command("export", repository, "t", tmp_path / "t.npy", "--version", 1, status=1)
    assert "DATA_LOSS" in done.stderr
    assert not (tmp_path / "t.npy").exists()


def test_choosing_a_model_and_a_version(tmp_path):
    rows = np.ones((2, 2), np.float32)
    rowcall.publish(tmp_path, {"t": rows, "u": rows}, model="a")
    rowcall.publish(tmp_path, {"t": rows * 2}, model="b")
    assert list(rowcall.read_tables(tmp_path, model="a", tensors=["u"])) == ["u"]
    described = rowcall_json("describe", "--repository", tmp_path, "--model", "b")
    assert [model["name"] for model in described["models"]] == ["b"]
    assert '"c"' in command("describe", "--repository", tmp_path, "--model", "c", status=1).stderr
    with pytest.raises(rowcall.NotFoundError, match=r"\['a', 'b'\]"):
        rowcall.read_tables(tmp_path)
    with pytest.raises(rowcall.NotFoundError, match="no version 2"):
        rowcall.read_tables(tmp_path, model="a", version=2)
    with pytest.raises(rowcall.InvalidArgumentError, match="are for a repository"):
        rowcall.read_tables(tmp_path / "a", version=1)
    for inner in "a", "a/1":
        with pytest.raises(rowcall.InvalidArgumentError, match="is inside the repository"):
            rowcall.read_tables(tmp_path / inner)

    command("drop", tmp_path, "--model", "b")
    with pytest.raises(rowcall.NotFoundError, match="was dropped; version="):
        rowcall.read_tables(tmp_path, model="b")
    rowcall.publish(tmp_path, rowcall.read_tables(tmp_path, model="b", version=1))
    rowcall.publish(tmp_path, {"copy": tmp_path}, model="c")
    assert (rowcall.read_tables(tmp_path, model="c")["copy"] == 2).all()


def test_a_version_that_is_being_read_is_not_pruned(tmp_path):
    repository = tmp_path / "repository"
    for value in 1, 2:
        rowcall.publish(repository, {"t": np.full((3, 2), value, np.float32)})
    tables = rowcall.read_tables(repository, version=1, lazy=True)
    command("prune", repository, "--keep", 1)
    rowcall.publish(tmp_path / "copy", tables)
    assert (rowcall.read_tables(tmp_path / "copy")["t"] == 1).all()
    del tables
    command("prune", repository, "--keep", 1)
    assert not (repository / "default/1/manifest.json").exists()
