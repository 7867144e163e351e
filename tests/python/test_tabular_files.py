"""Parquet, Feather and JSON Lines: their files, folders and URLs, and reading them in pieces."""

import contextlib
import gzip
import json
import shutil
import warnings

import numpy as np
import pytest
import rowcall
from hosts import needs
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file, save_file

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")
feather = pytest.importorskip("pyarrow.feather")
orc = pytest.importorskip("pyarrow.orc")
pd = pytest.importorskip("pandas")
pl = pytest.importorskip("polars")
deltalake = pytest.importorskip("deltalake")

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

ROWS = np.random.default_rng(0).normal(size=(12, 3)).astype(np.float32)
IDS = list(range(120, 0, -10))
TABLE = pa.table({"id": IDS, "v": list(ROWS)})
WIDE = pa.table({"id": IDS, **{f"f{n}": ROWS[:, n] for n in range(3)}})


def check(source, keys=IDS, rows=ROWS, *, ordered=True, **options):
    [table] = rowcall.read_tables(source, **options).values()
    if keys is None:
        assert_array_equal(table, rows, strict=True)
        return
    assert sorted(table.keys) == sorted(keys)
    assert list(table.keys) == keys or not ordered
    assert_array_equal(table.rows[[list(table.keys).index(key) for key in keys]], rows, strict=True)


def write(path, table=TABLE, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(table, str):
        path.write_text(table)
    else:
        pq.write_table(table, path, **options)
    return path


def write_stream(path):
    with pa.ipc.new_stream(path, TABLE.schema) as writer:
        writer.write_table(TABLE, max_chunksize=5)


def write_json(path, table=TABLE, **options):
    table.to_pandas().to_json(path, orient="records", lines=True, double_precision=15, **options)


WRITERS = {
    "parquet": lambda path: write(path, row_group_size=5),
    "feather": lambda path: feather.write_feather(TABLE, path, chunksize=5),
    "feather 1": lambda path: feather.write_feather(WIDE, path, version=1),
    "stream": write_stream,
    "json": write_json,
    "wide json": lambda path: write_json(path, WIDE),
    "gzipped json": lambda path: write_json(path, compression="gzip"),
    "polars parquet": pl.from_arrow(TABLE).write_parquet,
    "polars feather": pl.from_arrow(TABLE).write_ipc,
    "polars json": pl.from_arrow(TABLE).write_ndjson,
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_file_is_known_by_its_content(tmp_path, writer):
    WRITERS[writer](tmp_path / "000000_0")
    check(tmp_path / "000000_0")
    (tmp_path / "000001_0").touch()
    (tmp_path / "_SUCCESS").touch()
    check(tmp_path)


@pytest.mark.parametrize("writer", ["parquet", "feather", "json"])
def test_a_damaged_file_is_named(tmp_path, read_damaged, writer):
    WRITERS[writer](tmp_path / "items")
    warnings.simplefilter("ignore")  # Damage can rename a column.
    assert read_damaged(tmp_path / "items") > 0


def test_the_checksums_of_pages_are_checked(tmp_path):
    path = write(tmp_path / "t", compression="none", write_page_checksum=True)
    path.write_bytes(path.read_bytes().replace(ROWS[5].tobytes(), ROWS[6].tobytes()))
    with pytest.raises(ValueError, match="CRC"):
        rowcall.read_tables(path)


@pytest.mark.parametrize("kind", [pl.String, pl.Categorical])
def test_the_strings_of_polars(tmp_path, kind):
    words = [f"a word of more than twelve bytes, {n}" for n in IDS]
    pl.DataFrame({"word": pl.Series(words, dtype=kind), "v": ROWS}).write_ipc(tmp_path / "t")
    check(tmp_path / "t", words)


@pytest.mark.parametrize(
    ("name", "writer", "text"),
    [
        ("t", lambda path: orc.write_table(TABLE, path), "is ORC"),
        ("t.npy", lambda path: np.save(path, ROWS), "is a NumPy array; `rowcall publish` reads"),
        ("t.npz", lambda path: np.savez(path, ROWS), "is an .npz archive"),
        ("t", lambda path: save_file({"t" * 70: ROWS}, path), "is safetensors"),
        ("t.csv.gz", WIDE.to_pandas().to_csv, "is text"),
        ("t.csv.zip", WIDE.to_pandas().to_csv, "is a ZIP archive; unpack it"),
        ("t.json", TABLE.to_pandas().to_json, "is one JSON document"),
        ("t.json", lambda path: TABLE.to_pandas().to_json(path, orient="records"), "one JSON doc"),
        ("t.json", lambda path: write(path, json.dumps({"a": [1.5], "b": [2.5]})), "one JSON doc"),
        ("t.fvecs", lambda path: np.int32([640, *range(640)]).tofile(path), "is an .fvecs file"),
        ("t", lambda path: path.write_bytes(gzip.compress(write(path).read_bytes())), "with gzip"),
    ],
)
def test_a_file_that_is_not_read_is_called_by_its_format(tmp_path, name, writer, text):
    writer(tmp_path / name)
    with pytest.raises(ValueError, match=text):
        rowcall.read_tables(tmp_path / name)


def test_json_keeps_its_keys_as_they_are_written(tmp_path):
    for keys in [2**53 + 1, -4], ["2020-01-01", "2020-01-02"], ["007", "7"]:
        lines = [json.dumps({"v": [n, 0.5], "id": key}) for n, key in enumerate(keys)]
        path = write(tmp_path / "t.jsonl", "\ufeff" + "\r\n\r\n".join(lines))
        check(path, keys, np.float32([[0, 0.5], [1, 0.5]]))


@pytest.mark.parametrize(
    ("last", "text"),
    [
        ('{"id": -1, "v": [0.5', "line 5002 is not one JSON value"),
        ('{"id": -1, "v": [0.5]} {"id": -2, "v": [0.5]}', "line 5002 is not one JSON value"),
        ('{"id": "x", "v": [0.5]}', "line 5002: .*changed from number to string"),
        ('{"v": [0.5]}', 'row 5000 of column "id" has a null'),
        ('{"id": -1, "v": [1e39]}', "row 5000 .* too large for float32"),
    ],
)
def test_a_bad_line_of_json_is_found_far_into_the_file(tmp_path, last, text):
    lines = [json.dumps({"id": n, "v": [0.5], "note": "x" * 1000}) for n in range(5000)]
    with pytest.raises(ValueError, match=text):
        rowcall.read_tables(write(tmp_path / "t.jsonl", "\n".join([*lines, "", last])))


def test_a_null_at_the_very_start_of_json_is_named(tmp_path):
    with pytest.raises(ValueError, match='row 0 of column "v" has a null'):
        rowcall.read_tables(write(tmp_path / "t.jsonl", '{"v": [null, 0.5]}\n{"v": [1.5, 0.5]}'))


def test_numbered_files_are_joined_in_numeric_order(tmp_path):
    for row in range(12):
        write(tmp_path / f"part.{row}.parquet", TABLE.select(["v"]).slice(row, 1))
    check(tmp_path, None)


@pytest.mark.parametrize(
    ("names", "whole"),
    [
        (["train-00000-of-00002", "train-00001-of-00002"], True),
        (["train-1-of-2-3fa", "train-2-of-2-c07"], True),
        (["train-00000-of-00003", "train-00002-of-00003"], False),
        (["train-0-of-2-3fa", "train-0-of-2-c07"], False),
        (["train-0-of-1", "train-1-of-2"], False),
    ],
)
def test_files_that_count_themselves_must_all_be_there(tmp_path, names, whole):
    for at, name in enumerate(names):
        write(tmp_path / f"{name}.parquet", TABLE.slice(6 * at, 6))
    refused = pytest.raises(ValueError, match=r"2 files named train-\*, and they are not the")
    with contextlib.nullcontext() if whole else refused:
        check(tmp_path)


@pytest.mark.parametrize(("numbers", "gap"), [((0, 2), "between p0 and p2"), ((2, 3), "before p2")])
def test_a_gap_in_the_files_of_a_dense_table_is_warned_of(tmp_path, numbers, gap):
    for at, number in enumerate(numbers):
        write(tmp_path / f"p{number}", TABLE.slice(6 * at, 6))
    check(tmp_path)
    with pytest.warns(UserWarning, match=f"may be missing {gap}"):
        check(tmp_path, None, key_column="none")
    write(tmp_path / "p1", TABLE[:0])
    check(tmp_path, None, key_column="none")


@pytest.mark.parametrize(
    ("indexes", "keys"),
    [
        ((range(6), range(6)), None),
        ((range(6), range(6, 12)), None),
        ((range(6, 12), range(6)), [*range(6, 12), *range(6)]),
        ((range(1, 7), range(7, 13)), list(range(1, 13))),
        ((range(6), IDS[:6]), [*range(6), *IDS[:6]]),
    ],
)
def test_each_file_has_its_own_index(tmp_path, indexes, keys):
    for part, index in enumerate(indexes):
        rows = list(ROWS[6 * part : 6 * part + 6])
        pd.DataFrame({"v": rows}, index).to_parquet(tmp_path / f"{part}.parquet")
    with pytest.warns(UserWarning, match="took the index") if keys else contextlib.nullcontext():
        check(tmp_path, keys)


def test_partitions_are_columns(tmp_path):
    pq.write_to_dataset(TABLE.append_column("day", [["x/1", "y"] * 6]), tmp_path / "a", ["day"])
    check(tmp_path / "a", ordered=False)
    pq.write_to_dataset(TABLE, tmp_path / "b", ["id"])
    check(tmp_path / "b", ordered=False)
    codes = [f"{n:04}" for n in IDS]
    pq.write_to_dataset(TABLE.set_column(0, "id", [codes]), tmp_path / "c", ["id"])
    check(tmp_path / "c", codes, ordered=False)


def test_parts_may_differ_in_their_widths_of_integer_but_not_in_kind(tmp_path):
    write(tmp_path / "0.parquet", TABLE[:6].set_column(0, "id", pa.array(IDS[:6], pa.int32())))
    write(tmp_path / "1.parquet", TABLE[6:])
    write(tmp_path / "2.parquet", pa.table({"id": [], "v": []}))
    check(tmp_path)
    for part, text in [
        ({"id": ["a"], "v": [[1.0] * 3]}, "not parts of one table"),
        ({"v": [[1.0] * 3]}, '2.parquet: row 0 of column "id" has a null'),
        ({"id": [1], "v": [[1.0]]}, '2.parquet: row 0 of column "v" has 1 values'),
    ]:
        write(tmp_path / "2.parquet", pa.table(part))
        with pytest.raises(ValueError, match=text):
            rowcall.read_tables(tmp_path)


def test_what_is_doubtful_in_a_folder_is_a_warning(tmp_path):
    write(tmp_path / "a/items.parquet", TABLE[:6])
    write(tmp_path / "a/users.parquet", TABLE[6:])
    with pytest.warns(UserWarning, match="joined items.parquet and users.parquet"):
        check(tmp_path / "a")
    write(tmp_path / "b/0.parquet")
    write(tmp_path / "b/README.md", "Vectors")
    with pytest.warns(UserWarning, match="left out README.md"):
        check(tmp_path / "b")
    write(tmp_path / "c/1a.parquet", TABLE.select(["v"])[:6])
    write(tmp_path / "c/1b.parquet", TABLE.select(["v"])[6:])
    with pytest.warns(UserWarning, match="no clear order"):
        check(tmp_path / "c", None)


@pytest.mark.parametrize(
    ("extra", "inside", "text"),
    [
        ("data/1.parquet", "", "1.parquet is empty"),
        ("_temporary/0/part", "", "running or has failed"),
        ("metadata/00001-a.metadata.json", "", "an Iceberg table"),
        ("metadata/v1.metadata.json", "data", "an Iceberg table"),
        (".hoodie/hoodie.properties", "", "a Hudi table"),
        ("data/.hoodie_partition_metadata", "data", "a Hudi table"),
        ("_spark_metadata/0", "", "a Spark stream"),
    ],
)
def test_a_folder_that_is_not_its_files_is_refused(tmp_path, extra, inside, text):
    write(tmp_path / "data/0.parquet")
    write(tmp_path / extra, "")
    with pytest.raises(ValueError, match=text):
        rowcall.read_tables(tmp_path / inside)


def test_delta_lake_is_read_through_its_own_library(tmp_path):
    path = tmp_path / "lake/items"
    deltalake.write_deltalake(path, TABLE.append_column("day", [[1] * 12]), partition_by="day")
    deltalake.DeltaTable(path).delete("id < 50")
    for folder in path, path / "day=1", path.parent:
        with pytest.raises(ValueError, match=r"Delta Lake.*to_pyarrow_dataset"):
            rowcall.read_tables(folder)
    check(deltalake.DeltaTable(path).to_pyarrow_dataset(), IDS[:8], ROWS[:8], ordered=False)


def test_a_saved_model_has_a_table_for_each_folder(tmp_path):
    model, repository = tmp_path / "pipeline/stages/1_ALS", tmp_path / "repository"
    write(model / "userFactors/part-0.parquet", TABLE[:5])
    write(model / "itemFactors/part-0.parquet", TABLE[5:])
    for folder in model, tmp_path / "pipeline":
        write(folder / "metadata/part-00000", '{"class": "Model"}\n')
    tables = rowcall.read_tables(model)
    assert {name: list(table.keys) for name, table in tables.items()} == {
        "userFactors": IDS[:5],
        "itemFactors": IDS[5:],
    }
    check(model, IDS[:5], ROWS[:5], tensors={"users": "userFactors"})
    rowcall.publish(repository, {"items": model / "itemFactors"})
    assert_array_equal(load_file(repository / "default/1/items.0.safetensors")["rows"], ROWS[5:])
    with pytest.raises(ValueError, match='2 tables, so it cannot stand for table "items"'):
        rowcall.publish(repository, {"items": model})
    with pytest.raises(ValueError, match=r"a Spark pipeline.*stages/1_ALS"):
        rowcall.read_tables(tmp_path / "pipeline")


def test_a_file_url(tmp_path):
    path = write(tmp_path / "my vectors/0.parquet")
    check(path.as_uri())
    check(path.parent.as_uri().replace("file://", "file:"))


def test_a_url_that_pyarrow_does_not_open_keeps_its_password():
    with pytest.raises(ValueError, match=r"pyarrow cannot open nothing://127\.0\.0\.1/t") as error:
        rowcall.read_tables("nothing://me:secret@127.0.0.1/t")
    assert "secret" not in str(error.value)


@needs("rclone")
def test_s3(lab, monkeypatch, caplog):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    root, address = lab.directory / "s3", lab.address()
    write(root / "bucket/items/part-2.parquet", TABLE[:6])
    write(root / "bucket/items/part-10.parquet", TABLE[6:])
    write_json(root / "bucket/items.json.gz")
    shutil.copy(lab.save("t", ROWS), root / "bucket")
    s3 = lab.start(
        "rclone", "serve", "s3", root, "--addr", address, "--auth-key=test-key-id,test-secret-key"
    )
    s3.wait_for(lambda: address in s3.log(), "its port")

    def url(path, scheme="s3"):
        options = f"scheme=http&region=us-east-1&endpoint_override={address}"
        return f"{scheme}://test-key-id:test-secret-key@bucket/{path}?{options}"

    check(url("items"))
    check(url("items/", "s3a"))
    check(url("items.json.gz"))
    assert 'table "v" of s3://bucket/items: ' in caplog.text
    assert "secret" not in caplog.text
    with pytest.raises(FileNotFoundError, match="s3://bucket/nothing'"):
        rowcall.read_tables(url("nothing"))
    with pytest.raises(ValueError, match="is a NumPy array"):
        rowcall.read_tables(url("t.npy"))


def test_a_file_that_is_replaced_between_its_keys_and_its_rows_is_not_published(tmp_path):
    path = write(tmp_path / "t.parquet")
    tables = rowcall.read_tables(path, lazy=True)
    write(tmp_path / "new.parquet", TABLE.sort_by("id")).replace(path)
    with pytest.raises(rowcall.DataLossError, match="changed while it was being read"):
        rowcall.publish(tmp_path / "repository", tables)
    assert not (tmp_path / "repository/default/1").exists()


@pytest.mark.parametrize("kind", ["parquet", "feather"])
def test_memory_does_not_grow_with_the_table(tmp_path, python, kind):
    script = """
        import re, sys
        import rowcall
        rowcall.publish(sys.argv[1], {"t": sys.argv[2]})
        print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
    """
    peaks = []
    for mib in 32, 160:
        rows = np.random.default_rng(0).random((mib * 2**10, 256), np.float32)
        table = pa.table({"v": pa.FixedSizeListArray.from_arrays(rows.ravel(), 256)})
        path, repository = tmp_path / "t", tmp_path / f"repository{mib}"
        if kind == "parquet":
            write(path, table, row_group_size=len(rows), use_dictionary=False)
        else:
            feather.write_feather(table, path, chunksize=2**12)
        peaks.append(int(python("-c", script, repository, path).stdout) / 2**10)
        assert_array_equal(load_file(repository / "default/1/t.0.safetensors")["rows"], rows)
    assert peaks[1] - peaks[0] < 40
