"""`python -m rowcall convert`."""

import shlex

import harness
import numpy as np
import pytest
import rowcall
from numpy.testing import assert_array_equal

pa = pytest.importorskip("pyarrow")
pd = pytest.importorskip("pandas")
pq = pytest.importorskip("pyarrow.parquet")

ROWS = np.arange(12, dtype=np.float32).reshape(4, 3)
VECTORS = pa.array(ROWS.tolist(), pa.list_(pa.float32()))
WORDS = ["a", "007", "é", "a b"]


@pytest.fixture
def parquet(tmp_path):
    def write(name="data.parquet", **columns):
        pq.write_table(pa.table(columns), tmp_path / name, row_group_size=3)
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "keys",
    [
        pa.array([5, 2**63 + 1, 2**53 + 1, 0], pa.uint64()),
        pa.array(WORDS),
        pa.array(WORDS).dictionary_encode(),
    ],
    ids=lambda keys: str(keys.type),
)
def test_a_converted_file_is_served_as_the_output_says(parquet, python, lab, keys):
    fixed = VECTORS.cast(pa.list_(pa.float32(), 3))
    source = parquet(sku=keys, vector=VECTORS, other=fixed, price=[1.0] * 4)
    done = python("-m", "rowcall", "convert", source, lab.directory / "my out.safetensors")
    command = shlex.split(done.stdout.partition("To serve:")[2])
    assert command[:2] == ["rowcall", "up"]
    with rowcall.Client(lab.server(*command[2:]).address, timeout=60) as client:
        for table in "vector", "other":
            assert_array_equal(client.lookup(table, keys.to_pylist()), ROWS, strict=True)


def test_the_cpp_tools_point_to_convert(parquet):
    done = harness.rowcall("describe", "--table", f"t={parquet(vector=VECTORS)}", status=1)
    assert "python -m rowcall convert" in done.stderr


@pytest.mark.parametrize(
    ("columns", "text"),
    [
        ({"v": [[1.0, 2.0], [3.0]]}, 'row 1 of column "v" has 1 values where row 0 has 2'),
        ({"v": [[1.0], None]}, 'row 1 of column "v" has a null'),
        ({"v": [[1.0, 2.0], [3.0, None]]}, 'row 1 of column "v" has a null'),
        ({"id": [1, None], "v": [[1.0], [2.0]]}, 'row 1 of column "id" has a null'),
        ({"id": [1, 1], "v": [[1.0], [2.0]]}, "key 1 is at both"),
        ({"id": [1]}, "looks like an embedding"),
    ],
)
def test_a_bad_file_is_explained_and_nothing_is_written(parquet, python, tmp_path, columns, text):
    source = parquet(**columns)
    done = python("-m", "rowcall", "convert", source, tmp_path / "out.safetensors", status=1)
    assert text in done.stderr
    assert list(tmp_path.iterdir()) == [source]


def test_wrong_usage_and_other_files(parquet, python, lab):
    source, out = parquet(v=VECTORS), lab.directory / "out.safetensors"
    convert = "-m", "rowcall", "convert"
    assert ".safetensors" in python(*convert, source, source, status=2).stderr
    assert "No such file" in python(*convert, lab.directory / "nope.pt", out, status=1).stderr
    assert "rowcall publish" in python(*convert, lab.save("t", ROWS), out, status=1).stderr
    assert "items: float32 [4, 3]" in python(*convert, source, out, "--tensor", "items=v").stdout
    assert "only to OUT.txt" in python(*convert, source, out, "--row-column=n", status=2).stderr


@pytest.mark.parametrize(
    "keys", [[5, 2**63 + 1, 2**53 + 1, 0], WORDS, ["1.0", "id", "", "3"]], ids=str
)
def test_a_file_of_keys_is_used_as_the_output_says(parquet, python, lab, keys):
    order = [2, 0, 3, 1]
    column = pa.array([keys[row] for row in order], pa.uint64() if 5 in keys else None)
    source = parquet(item_idx=order, sku=column)
    done = python("-m", "rowcall", "convert", source, lab.directory / "my keys.txt")
    assert 'keys from column "sku", their rows from column "item_idx"' in done.stderr
    flags = shlex.split(done.stdout.partition("To use:")[2].replace("NAME", "t"))
    with rowcall.Client(lab.server(*lab.table("t", ROWS), *flags).address, timeout=60) as client:
        assert_array_equal(client.lookup("t", keys), ROWS)


ABC = ["a", "b", "c"]


@pytest.mark.parametrize(
    ("columns", "index", "flags", "outcome"),
    [
        ({"item_id": [7, 5, 9]}, None, "", ["7", "5", "9"]),
        ({"item_id": [2, 0, 1]}, None, "", ["2", "0", "1"]),
        ({"id": [0, 1, 2], "label": ABC}, None, "", ABC),
        ({"item_id": [2, 0, 1], "title": ABC}, None, "", "--row-column"),
        ({"item_id": [2, 0, 1], "title": ABC}, None, "--row-column item_id", ["b", "c", "a"]),
        ({"item_id": [3, 1, 2], "title": ABC}, None, "--row-column none", ["3", "1", "2"]),
        ({"sku": ABC, "popularity_rank": [2, 0, 1]}, None, "--key-column sku", "--row-column"),
        ({"idx": [2.0, 0.0, 1.0]}, ABC, "", ["b", "c", "a"]),
        ({"sku": ABC, "row": ["2", "0", "1"]}, None, "", ["b", "c", "a"]),
        ({"sku": ABC, "row": [1, 2, 3]}, None, "", "runs from 1 to 3"),
        ({"sku": ABC, "row": [0, 2, 5]}, None, "", "runs from 0 to 5"),
        ({"sku": ABC, "row": [0, 2, 5]}, None, "--row-column none", ABC),
        ({"sku": ABC}, range(3, 6), "", "--row-column"),
        ({"sku": ABC}, [2, 0, 1], "", "--row-column"),
        ({"sku": ABC}, [2, 0, 1], "--row-column index", ["b", "c", "a"]),
        ({"sku": ABC, "a": [0, 1, 2], "b": [2, 0, 1]}, None, "", "could be in a, b"),
        ({"sku": ABC, "title": ["x", "y", "z"]}, None, "", "--key-column"),
        ({"sku": ["a", "b\nc", "d"]}, None, "", "cannot hold the key"),
        ({"sku": ["a", "b", "a"]}, None, "", "is at both"),
    ],
)
def test_row_numbers_are_followed_or_refused(python, tmp_path, columns, index, flags, outcome):
    source, out = tmp_path / "map.parquet", tmp_path / "keys.txt"
    pd.DataFrame(columns, index=index).to_parquet(source)
    refused = isinstance(outcome, str)
    done = python("-m", "rowcall", "convert", source, out, *flags.split(), status=int(refused))
    if refused:
        assert outcome in done.stderr
        assert not out.exists()
    else:
        assert out.read_text().splitlines() == outcome


def test_other_integers_beside_the_keys_are_warned_of(parquet, python, tmp_path):
    source, out = parquet(sku=ABC, pos=[5, 0, 1], shop=[1, 1, 2]), tmp_path / "keys.txt"
    convert = "-m", "rowcall", "convert", source, out, "--key-column=sku"
    [warning] = python(*convert).stderr.split("warning:")[1:]
    assert 'left out column "pos", which could number the rows' in warning
    assert out.read_text().splitlines() == ABC
    assert "warning" not in python(*convert, "--row-column=none").stderr
