"""Parquet, and `python -m rowcall convert`."""

import shlex

import harness
import numpy as np
import pytest
import rowcall
from numpy.testing import assert_array_equal

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

ROWS = np.arange(12, dtype=np.float32).reshape(4, 3)
VECTORS = pa.array(ROWS.tolist(), pa.list_(pa.float32()))
WORDS = ["a", "007", "é", "a b"]


@pytest.fixture
def parquet(tmp_path):
    def write(name="data.parquet", **columns):
        (tmp_path / name).parent.mkdir(exist_ok=True)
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


def test_the_choice_of_keys(parquet):
    assert_array_equal(rowcall.read_tables(parquet(vector=VECTORS))["vector"], ROWS)
    assert list(rowcall.read_tables(parquet(n=range(4), id=WORDS, v=VECTORS))["v"].keys) == WORDS
    unclear = parquet(sku=range(4), title=WORDS, v=VECTORS)
    with pytest.raises(ValueError, match=r"any of sku, title.*--key-column"):
        rowcall.read_tables(unclear)
    assert list(rowcall.read_tables(unclear, key_column="sku")["v"].keys) == [0, 1, 2, 3]
    assert_array_equal(rowcall.read_tables(unclear, key_column="none")["v"], ROWS)


def test_a_column_for_each_value_and_a_folder_of_parts(parquet, tmp_path):
    for part in 0, 1:
        rows = ROWS[2 * part : 2 * part + 2]
        columns = {f"d{n}": rows[:, n] for n in range(3)}
        parquet(f"items/part-{part}.parquet", id=[2 * part, 2 * part + 1], **columns)
    (tmp_path / "items/_SUCCESS").touch()
    table = rowcall.read_tables(tmp_path / "items")["items"]
    assert_array_equal(table.keys, range(4))
    assert_array_equal(table.rows, ROWS)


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


def test_a_damaged_file_is_named(parquet, read_damaged):
    assert read_damaged(parquet(id=WORDS, v=VECTORS)) > 0


def test_wrong_usage_and_other_files(parquet, python, lab):
    source, out = parquet(v=VECTORS), lab.directory / "out.safetensors"
    convert = "-m", "rowcall", "convert"
    assert ".safetensors" in python(*convert, source, source, status=2).stderr
    assert "No such file" in python(*convert, lab.directory / "nope.pt", out, status=1).stderr
    assert "rowcall publish" in python(*convert, lab.save("t", ROWS), out, status=1).stderr
    assert "items: float32 [4, 3]" in python(*convert, source, out, "--tensor", "items=v").stdout
