"""The Python writer of the repository, held against the C++ one."""

import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import harness
import ml_dtypes
import numpy as np
import pytest
import rowcall
from numpy.testing import assert_array_equal
from rowcall import Keyed
from safetensors.numpy import load_file

RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(13, 4)).astype(np.float32)
INTEGERS = RNG.integers(-(2**63), 2**63, 13)
WORDS = [f"wörd {n}" for n in range(13)]


class Twins:
    """Two repositories that get the same versions, one from each writer."""

    def __init__(self, lab):
        self.lab = lab
        self.ours, self.theirs = lab.directory / "python", lab.directory / "cpp"

    def publish(self, tables, *flags, **options):
        for name, table in tables.items():
            keyed = isinstance(table, Keyed)
            parts = (table.rows, table.keys) if keyed else (table,)
            flags += tuple(self.lab.table(name, *parts))
        version = harness.rowcall_json("publish", self.theirs, *flags)["version"]
        assert rowcall.publish(self.ours, tables, **options) == version
        assert self._contents(self.ours, version) == self._contents(self.theirs, version)
        harness.rowcall("verify", self.ours)

    @staticmethod
    def _contents(repository, version):
        [model] = harness.rowcall_json("describe", "--repository", repository)["models"]
        folder = repository / "default" / str(version)
        files = {path.name: path.read_bytes() for path in folder.glob("*.safetensors")}
        return {k: v for k, v in model.items() if not k.startswith("created")}, files


@pytest.fixture
def twins(lab):
    return Twins(lab)


@pytest.fixture
def repository(tmp_path):
    path = tmp_path / "repository"
    rowcall.publish(path, {"dense": ROWS, "keyed": Keyed(range(13), ROWS)})
    return path


def lookup(repository, table, ids):
    found = harness.rowcall_json("lookup", "--repository", repository, table, ids)
    return np.reshape(found["values"], found["shape"]).astype(np.float32)


def table_rows(repository):
    [model] = harness.rowcall_json("describe", "--repository", repository)["models"]
    return {table["name"]: int(table["rows"]) for table in model["tables"]}


@pytest.mark.parametrize(("shards", "strategy"), [(1, "mod"), (5, "mod"), (5, "div"), (20, "div")])
def test_both_writers_write_the_same_bytes(twins, shards, strategy):
    tables = {
        "dense": ROWS,
        "strided": np.asfortranarray(ROWS.astype(">f8"))[::-1],
        "blocks": RNG.integers(0, 99, (3000, 10, 50)).astype(np.int16),
        "scalars": ROWS[:, 0] > 0,
        "empty": ROWS[:0],
        "integers": Keyed(INTEGERS, ROWS.astype(np.float16)),
        "words": Keyed(WORDS, ROWS),
        "bytes": Keyed(WORDS, np.ones((13, 3), np.uint8)),
    }
    flags = "--shards", shards, "--strategy", strategy, "--metadata", "step=9"
    twins.publish(tables, *flags, shards=shards, strategy=strategy, metadata={"step": 9})
    twins.publish({"dense": -ROWS}, "--drop-table", "words", drop_tables=["words"])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "q8", "q4"])
def test_both_writers_convert_alike(twins, dtype):
    rows = RNG.normal(size=(2000, 16)) * 10.0 ** RNG.integers(-7, 3, (2000, 1))
    rows[0] = 1.5
    rows[1, :3] = 1 + 2.0**-8 + np.array([0, 2.0**-40, -(2.0**-40)])  # A tie, and either side.
    single = rows.astype(np.float32)
    twins.publish({"double": rows, "single": single}, "--dtype", dtype, dtype=dtype)
    twins.publish({"single": Keyed(np.array([7, 2000]), single[:2])}, "--delta", delta=True)


def test_both_writers_write_the_same_deltas(twins, lab):
    tables = {"dense": ROWS, "integers": Keyed(INTEGERS, ROWS), "words": Keyed(WORDS, ROWS)}
    twins.publish(tables, "--shards", 3, "--metadata", "a=1", shards=3, metadata={"a": 1})
    changes = {
        "dense": Keyed(np.array([14, 2, 13]), ROWS[:3]),
        "integers": Keyed([str(INTEGERS[0]), "77"], ROWS[:2]),
        "words": Keyed(np.array([5]), ROWS[:1]),
    }
    twins.publish(changes, "--delta", "--metadata", "b=2", delta=True, metadata={"b": 2})
    gone = np.array([77, INTEGERS[3], 12345, 77])
    delete = f"integers={lab.save('gone', gone)}"
    twins.publish({}, "--delta", "--delete", delete, delta=True, delete={"integers": gone})
    twins.publish({"integers": Keyed(gone[:2], ROWS[:2])}, "--delta", delta=True, base=3)
    assert table_rows(twins.ours) == {"dense": 15, "integers": 14, "words": 14}


def test_it_builds_on_whatever_the_cpp_tools_did(repository, lab):
    harness.rowcall(
        "publish", repository, "--delta", *lab.table("keyed", -ROWS[:1], np.array([50]))
    )
    harness.rowcall("compact", repository)
    assert (
        rowcall.publish(repository, {"keyed": Keyed([50, 51], ROWS[:2])}, delta=True, base=2) == 4
    )
    assert table_rows(repository)["keyed"] == 15
    harness.rowcall("rollback", repository, 2)
    harness.rowcall("prune", repository, "--keep", 1)
    assert rowcall.publish(repository, {"keyed": Keyed([51], ROWS[:1])}, delta=True) == 6
    assert_array_equal(lookup(repository, "keyed", "50,51,3"), [-ROWS[0], ROWS[0], ROWS[3]])
    harness.rowcall("verify", repository)
    harness.rowcall("drop", repository)
    assert rowcall.publish(repository, {"new": ROWS}) == 8
    assert table_rows(repository) == {"new": 13}


def test_racing_writers_lose_nothing(lab):
    repository = lab.directory / "repository"

    def write(writer):
        def publish(name, keys, *flags):
            rows = np.full((1, 4), keys[0], np.float32)
            if writer % 2:
                return rowcall.publish(repository, {name: Keyed(keys, rows)}, delta=bool(flags))
            stem = f"writer{writer}"
            files = lab.save(stem, rows), lab.save(f"{stem}.keys", np.array(keys))
            source = "--table", f"{name}={files[0]}", "--keys", f"{name}={files[1]}"
            return harness.rowcall_json("publish", repository, *source, *flags)["version"]

        first = publish(f"own{writer}", [0])  # They also race to create the repository.
        harness.wait_for(lambda: "own0" in table_rows(repository))
        return [first, *(publish("own0", [1 + writer * 10 + n], "--delta") for n in range(10))]

    with ThreadPoolExecutor(4) as pool:
        versions = [version for some in pool.map(write, range(4)) for version in some]
    assert sorted(versions) == list(range(1, 45))
    assert table_rows(repository) == {"own0": 41, "own1": 1, "own2": 1, "own3": 1}
    assert_array_equal(lookup(repository, "own0", list(range(41)))[:, 0], range(41))
    harness.rowcall("verify", repository)


def test_a_publish_killed_at_any_sync_adds_all_or_nothing(repository, python):
    script = """
        import itertools, os, signal, sys
        import rowcall
        calls, fatal = itertools.count(), int(sys.argv[2])
        os.fsync = lambda _: next(calls) == fatal and os.kill(os.getpid(), signal.SIGKILL)
        rowcall.publish(sys.argv[1], {"dense": [[1.0]]})
    """
    rows = []
    while python("-c", script, repository, len(rows), status=None).returncode == -signal.SIGKILL:
        harness.rowcall("verify", repository)
        rows.append(table_rows(repository)["dense"])
    assert rows == [13, 13, 13, 13, 1]
    assert not list(repository.glob("default/.staging-*"))


def test_a_damaged_version_is_not_built_on(repository):
    rowcall.publish(repository, {"dense": ROWS})
    manifest = repository / "default/2/manifest.json"
    manifest.write_bytes(manifest.read_bytes().replace(b"dense", b"dunce"))
    with pytest.raises(rowcall.DataLossError, match="fails its checksum"):
        rowcall.publish(repository, {"dense": Keyed([0], ROWS[:1])}, delta=True)
    with pytest.raises(rowcall.DataLossError, match='"keyed" cannot carry over'):
        rowcall.publish(repository, {"dense": ROWS})
    assert rowcall.publish(repository, {"dense": ROWS}, drop_tables=["keyed"]) == 3


def test_other_tools_open_the_files(tmp_path):
    rows = ROWS.astype(ml_dtypes.bfloat16)
    rowcall.publish(tmp_path, {"t": Keyed(INTEGERS, rows)}, dtype=np.float32, model="m")
    tensors = load_file(tmp_path / "m/1/t.0.safetensors")
    assert_array_equal(tensors["keys"], INTEGERS)
    assert_array_equal(tensors["rows"], rows.astype(np.float32))


@pytest.mark.parametrize("kind", [str, Path])
def test_a_url_does_not_become_a_local_folder(tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="is a URL"):
        rowcall.publish(kind("s3://bucket/repo"), {"t": ROWS})
    assert not list(tmp_path.iterdir())


DELTA = {"delta": True}
ONE = ROWS[:1]


@pytest.mark.parametrize(
    ("tables", "options", "text"),
    [
        ({}, {}, "nothing to publish"),
        (ROWS, {}, "give a dict"),
        ({"../t": ROWS}, {}, "cannot name a table"),
        ({"t": ROWS}, {"model": ".."}, "cannot name a model"),
        ({"t": {"rows": ROWS}}, {}, "must be an array"),
        ({"t": [[1.0], [1.0, 2.0]]}, {}, "rows of one shape"),
        ({"t": ROWS.astype(complex)}, {}, "complex128 is not one of"),
        ({"t": ROWS[:, :0]}, {}, "values in each row"),
        ({"t": Keyed([1], ROWS)}, {}, "13 rows but 1 keys"),
        ({"t": Keyed([1.0], ONE)}, {}, "float"),
        ({"t": Keyed([-1, 2**64 - 1], ROWS[:2])}, {}, "key -1 is at both positions 0 and 1"),
        ({"t": Keyed(["a", b"a"], ROWS[:2])}, {}, "key 'a' is at both"),
        ({"t": ROWS * 1e6}, {"dtype": "float16"}, "row 0 has a value that float16 cannot hold"),
        ({"t": ONE * np.nan}, {"dtype": "q8"}, "q8 cannot hold"),
        ({"t": ROWS[:, :3]}, {"dtype": "q4"}, "even length"),
        ({"t": ROWS}, {"dtype": "int8"}, "cast them first"),
        ({"t": ROWS}, {"metadata": {"k": "v" * 70000}}, "keep it to 65536"),
        ({"t": ROWS}, {"base": 7}, "newest version is 1, not the expected base 7"),
        ({"t": ROWS}, {"base": "1"}, "must be integers"),
        ({"t": ROWS}, {"shards": 2.0}, "must be integers"),
        ({}, {"drop_tables": ["dense", "keyed"]}, "rowcall drop"),
        ({}, {"drop_tables": ["t"]}, 'no table "t" to drop'),
        ({}, {"delete": {"keyed": [1]}}, "needs delta=True"),
        ({"dense": ROWS}, DELTA, r"rowcall.Keyed\(ids, rows\)"),
        ({"t": Keyed([0], ONE)}, DELTA, "publish the table whole"),
        ({"t": Keyed([0], ONE)}, {**DELTA, "model": "other"}, "no version for a delta"),
        ({"dense": Keyed([0], ONE[:, :2])}, DELTA, "only a full publish"),
        ({"dense": Keyed([0], ONE)}, {**DELTA, "dtype": "q8"}, "leave out dtype"),
        ({"dense": Keyed([14], ONE)}, DELTA, "hole at 13"),
        ({"dense": Keyed([-1], ONE)}, DELTA, "id -1"),
        ({"keyed": Keyed(["a"], ONE)}, DELTA, "integer ids"),
        ({"keyed": Keyed(["1", "01"], ROWS[:2])}, DELTA, "at both positions"),
        ({}, {**DELTA, "delete": {"dense": [1]}}, "cannot be deleted"),
        ({"keyed": Keyed([1], ONE)}, {**DELTA, "delete": {"keyed": [1]}}, "both given a row"),
    ],
)
def test_a_mistake_is_explained_and_changes_nothing(repository, tables, options, text):
    before = sorted(repository.rglob("*"))
    with pytest.raises((rowcall.Error, TypeError), match=text):
        rowcall.publish(repository, tables, **options)
    assert sorted(repository.rglob("*")) == before


def test_a_long_publish_shows_progress(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("rowcall._log._PROGRESS_SECONDS", 0)
    rowcall.publish(tmp_path, {"t": np.ones((3000, 1024), np.float16)})
    assert caplog.messages == [
        'table "t": 1,025 of 3,000 rows (34%)',
        'table "t": 2,050 of 3,000 rows (68%)',
        'table "t": 3,000 of 3,000 rows (100%)',
    ]
