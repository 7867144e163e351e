"""Which columns are the keys and the values, in files and in memory alike."""

import logging
from decimal import Decimal

import numpy as np
import pytest
import rowcall
from numpy.testing import assert_array_equal
from rowcall import Keyed
from safetensors.numpy import load_file

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")
pd = pytest.importorskip("pandas")
pl = pytest.importorskip("polars")

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

ROWS = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)
V = list(ROWS)
WIDE = {f"f{n}": ROWS[:, n] for n in range(3)}
IDS = [71, 8, 930, 5]
WORDS = ["a", "007", "é", "a b"]


@pytest.fixture(params=["parquet", "feather", "memory"])
def source(request, tmp_path):
    """A DataFrame or an Arrow table, as its own library saves it."""

    def save(frame):
        if request.param == "memory":
            return frame
        path = tmp_path / "items"
        if isinstance(frame, pd.DataFrame):
            getattr(frame, f"to_{request.param}")(path)
        elif request.param == "parquet":
            pq.write_table(frame, path, row_group_size=3)
        else:
            with pa.ipc.new_file(path, frame.schema) as writer:
                writer.write_table(frame, max_chunksize=3)
        return path

    return save


def check(source, keys, rows=ROWS, **options):
    [table] = rowcall.read_tables(source, **options).values()
    assert (list(table.keys) if isinstance(table, Keyed) else None) == keys
    assert_array_equal(table.rows if keys else table, rows, strict=True)


def frame(index=None, **columns):
    return pd.DataFrame(columns, index=index)


@pytest.mark.parametrize(
    ("data", "keys"),
    [
        (frame(v=V), None),
        (frame(v=V, price=[0.5, 1.5, 2.5, 3.0], label=[1.0, 0.0, 1.0, 0.0]), None),
        (frame(pd.RangeIndex(1, 5, name="item_id"), v=V), [1, 2, 3, 4]),
        (frame(pd.RangeIndex(40, 0, -10, name="sku"), v=V), [40, 30, 20, 10]),
        (frame(pd.Index(IDS, name="sku"), **WIDE), IDS),
        (frame(WORDS, v=V, count=[1, 1, 2, 2]), WORDS),
        (frame(pd.RangeIndex(4, name="row"), sku=WORDS, v=V), WORDS),
        (frame([0, 1, 0, 1], item=IDS, v=V), IDS),
        (frame(genre=["x", "x", "y", "y"], movieId=IDS, v=V), IDS),
        (frame(word=WORDS, acid=[1, 1, 2, 2], v=V), WORDS),
        (frame(sku=pd.Categorical(WORDS), v=V), WORDS),
        (frame(item_id=pd.array(IDS, "Int64"), **WIDE), IDS),
        (frame(item_id=np.float64(IDS), **WIDE), IDS),
        (frame(id=[Decimal(n) for n in IDS], v=V), IDS),
        (frame(id=[Decimal(f"{n}.00") for n in IDS], v=V), IDS),
        (frame(id=[Decimal(n) for n in (2**64 - 1, -2, 0, 1)], v=V), [-1, -2, 0, 1]),
        (frame(id=IDS, x=ROWS[:, 0], label=[0.0, 1, 0, 1], y=ROWS[:, 1], z=ROWS[:, 2]), IDS),
        (pd.DataFrame(ROWS), None),
        (frame(x=ROWS[:, 0], y=ROWS[:, 1], GRID=ROWS[:, 2]), None),
        (frame(MOVIEID=np.float64(IDS), **WIDE), IDS),
        (frame(id=IDS, metadata=[{"shop": n} for n in IDS], v=V), IDS),
    ],
)
def test_the_keys_are_clear(source, data, keys):
    check(source(data), keys)


@pytest.mark.parametrize(
    ("data", "keys", "warning"),
    [
        (frame(id=WORDS, user_id=[1, 1, 2, 2], v=V), WORDS, 'left out column "user_id"'),
        (frame(item_id=IDS, title=WORDS, v=V), IDS, 'left out column "title"'),
        (frame(WORDS, count=IDS, v=V), WORDS, 'left out column "count"'),
        (frame(IDS, sku=WORDS, v=V), WORDS, "left out the index"),
        (frame(sku=np.float64(IDS), v=V), None, 'left out column "sku"'),
        (frame(pd.date_range("2020", periods=4), v=V), None, "left out the index"),
        (frame(item=[3, None, 1, 2], v=V), None, 'left out column "item"'),
        (frame(item=[3.0, 3, 1, 2], v=V), None, 'left out column "item"'),
        (frame(item_id=[[n] for n in IDS], v=V), None, 'left out column "item_id"'),
        (frame(metadata=[{"id": n} for n in IDS], v=V), None, 'left out column "metadata"'),
        (frame(a=[{"b": {"sku": w}, "c": 0.5} for w in WORDS], v=V), None, 'left out column "a"'),
        (frame(sku=IDS, v=V), IDS, 'took column "sku"'),
        (frame([0, 5, 2, 6], sku=IDS, v=V), IDS, '(left out the index|took column "sku")'),
        (frame(pd.RangeIndex(1, 5), v=V), [1, 2, 3, 4], "took the index"),
        (frame(**{"0": IDS, "1": ROWS[:, 0], "2": ROWS[:, 1], "3": ROWS[:, 2]}), IDS, "took"),
    ],
)
def test_a_doubt_about_the_keys_is_a_warning(source, data, keys, warning):
    with pytest.warns(UserWarning, match=f"{warning}.*key_column"):
        check(source(data), keys)


@pytest.mark.parametrize(
    ("data", "text", "column"),
    [
        (frame(sku=IDS, title=WORDS, v=V), "any of sku, title", "sku"),
        (frame(user_id=[1, 1, 2, 2], item_id=IDS, v=V), "any of user_id, item_id", "item_id"),
        (frame(IDS, count=[4, 3, 2, 9], v=V), "any of index, count", "index"),
        (frame(pd.Index(IDS, name="sku"), shop_id=WORDS, v=V), "any of sku, shop_id", "sku"),
        (frame(c=[1, 1, 2, 2], sku=np.float32(IDS), v=V), "key 1 is at both", "sku"),
        (frame(sku=np.float32(IDS), x=ROWS[:, 0], y=ROWS[:, 1], z=ROWS[:, 2]), "or values", "sku"),
        (pd.DataFrame(np.c_[np.float32(IDS), ROWS]), '"0" could be ids or values', "0"),
    ],
)
def test_a_refusal_names_the_argument_that_settles_it(source, data, text, column):
    with pytest.raises(ValueError, match=f"{text}.*key_column"):
        rowcall.read_tables(source(data))
    check(source(data), IDS, key_column=column)


def test_what_filtering_leaves_of_the_index_does_not_displace_a_column_of_ids(source):
    rows = np.random.default_rng(0).normal(size=(5000, 3)).astype(np.float32)
    data = frame(sku=np.arange(5000) * 7, v=list(rows))[np.arange(5000) % 49 < 1]
    with pytest.warns(UserWarning, match='left out the index|took column "sku"'):
        check(source(data), list(data["sku"]), rows[::49])


def test_a_table_can_be_made_dense(source):
    check(source(frame(WORDS, id=np.float32(IDS), **WIDE)), None, key_column="none")
    with pytest.raises(rowcall.NotFoundError, match='no column "sku"; it has id, v'):
        rowcall.read_tables(source(frame(id=IDS, v=V)), key_column="sku")


@pytest.mark.parametrize(
    ("ids", "text"),
    [
        (np.float64([1, 2.5, 3, 4]), "row 1 .* not a whole number"),
        (np.float64([1, 2, 3, 2**53]), "row 3 .* float64 holds exactly"),
        (np.float32([1, 2, 2**24, 4]), "row 2 .* float32 holds exactly"),
        ([Decimal(n) for n in ("1", "2.5", "3", "4")], "row 1 .* no 64-bit integer"),
        ([Decimal(n) for n in (1, 2, 3, 2**64)], "row 3 .* no 64-bit integer"),
        ([1, 2, 3, None], "row 3 .* has a null"),
        (pd.date_range("2020", periods=4), "has the type timestamp"),
    ],
)
def test_ids_that_are_not_exact_are_refused(source, ids, text):
    with pytest.raises(ValueError, match=text):
        rowcall.read_tables(source(pa.table({"id": ids, "v": V})))


def test_an_index_that_no_longer_fits_the_rows_is_not_passed_over(source):
    table = pa.Table.from_pandas(frame(pd.RangeIndex(1, 5), v=V)).slice(1)
    with pytest.raises(ValueError, match=r"3 rows, but its index is range\(1, 5\)"):
        rowcall.read_tables(source(table))
    check(source(table), None, ROWS[1:], key_column="none")


@pytest.mark.parametrize("name", ["{}", "dim_{}", "_c{}", "emb[{}]"])
def test_numbered_columns_are_read_in_numeric_order(source, name):
    rows = np.random.default_rng(1).normal(size=(4, 12))
    data = frame(id=IDS, **dict(sorted((name.format(n), rows[:, n]) for n in range(12))))
    check(source(data), IDS, rows)

    data["price"] = 0.5
    whole = f"{name.format(0)}..{name.format(11)}"
    with pytest.raises(ValueError, match=r"more floats in price.*tensors=") as refusal:
        rowcall.read_tables(source(data))
    assert whole in str(refusal.value)
    check(source(data), IDS, rows, tensors=[whole])
    check(source(data), IDS, np.full((4, 1), 0.5), tensors=["price"])


def test_a_series_keeps_its_columns_of_other_types(source):
    data = frame(id=IDS, f0=[0, 0, 1, 0], f1=[0.5] * 4, f2=[1, 2, 3, 4], f3=[Decimal("0.1")] * 4)
    check(source(data), IDS, data.drop(columns="id").to_numpy(float))
    codes = np.arange(12, dtype=np.int8).reshape(4, 3)
    check(source(pd.DataFrame(codes)), None, codes)
    with pytest.raises(ValueError, match=r'column "f2" has the type .*string'):
        rowcall.read_tables(source(data.assign(f2=WORDS)))


def test_two_series_are_one_row_only_with_a_warning(source):
    data = frame(a0=ROWS[:, 0], a1=ROWS[:, 1], b0=ROWS[:, 2], b1=ROWS[:, 0])
    with pytest.warns(UserWarning, match="took all of a0, a1, b0, b1"):
        check(source(data), None, data.to_numpy())


@pytest.mark.parametrize(
    "column",
    [
        {"v": [str(row.tolist()) for row in ROWS]},
        {"v": [" ".join(map(str, row)) for row in ROWS]},
        {"embedding": [row.tobytes() for row in ROWS]},
        {"embedding": [[1, 2]] * 4},
        {"values": [[1, 0]] * 4},
        {"data": [row.tobytes() for row in ROWS]},
        {"_source": [{"t": "x", "v": row} for row in V]},
    ],
)
def test_a_float_beside_a_vector_in_another_form_is_not_the_table(source, column):
    with pytest.raises(ValueError, match=f'column "{next(iter(column))}".*list of floats'):
        rowcall.read_tables(source(frame(id=IDS, norm=ROWS[:, 0], **column)))


@pytest.mark.parametrize("column", [{"codes": [[1, 0]] * 4}, {"label": [0.5, 1.0, 0.25, 0.0]}])
def test_what_loose_floats_leave_out_is_warned_of(source, column):
    data = frame(id=IDS, x=ROWS[:, 0], y=ROWS[:, 1], z=ROWS[:, 2], **column)
    with pytest.warns(UserWarning, match=f'left out column "{next(iter(column))}".*tensors='):
        check(source(data), IDS)
    check(source(data), IDS, tensors=["x..z"])


def test_a_named_index_that_only_starts_by_counting_is_the_keys(source):
    ids, rows = [*range(1100), *range(5000, 5100)], np.tile(ROWS, (300, 1))
    data = frame(pd.Index(ids, name="movie"), title=[f"t{n}" for n in ids], v=list(rows))
    with pytest.warns(UserWarning, match='left out column "title"'):
        check(source(data), ids, rows)


def dense(values):
    return {"type": 1, "size": None, "indices": None, "values": values}


def sparse(size, indices, values):
    return {"type": 0, "size": size, "indices": indices, "values": values}


@pytest.mark.parametrize(
    ("column", "rows"),
    [
        (pa.array(V, pa.large_list(pa.float32())), ROWS),
        (pa.array(V, pa.list_(pa.float32(), 3)), ROWS),
        (pa.array([[row, row] for row in V]), np.stack([ROWS, ROWS], 1)),
        (pa.FixedShapeTensorArray.from_numpy_ndarray(ROWS.reshape(4, 3, 1)), ROWS[..., None]),
        ([{"list": [{"element": value} for value in row]} for row in V], ROWS),
        ([dense(row) for row in V], ROWS),
        (
            [sparse(2, [1], [5.0]), dense([1.0, 2.0]), sparse(2, [], []), sparse(2, [0], [7.0])],
            np.float64([[0, 5], [1, 2], [0, 0], [7, 0]]),
        ),
    ],
)
def test_the_forms_of_a_vector(source, column, rows):
    check(source(pa.table({"id": IDS, "v": column})), IDS, rows)


@pytest.mark.parametrize(
    ("last", "text"),
    [
        (dense([1.0]), "has 1 values where row 0 has 2"),
        (sparse(3, [0], [1.0]), "has 3 values where row 0 has 2"),
        (sparse(2, [2], [1.0]), "is a sparse vector"),
        (sparse(2, [1, 1], [1.0, 2.0]), "is a sparse vector"),
        (sparse(2, [0], [1.0, 2.0]), "is a sparse vector"),
        (None, "has a null"),
    ],
)
def test_a_bad_vector_is_found_in_any_batch(source, last, text):
    with pytest.raises(ValueError, match=f'row 3 of column "v" {text}'):
        rowcall.read_tables(source(pa.table({"v": [dense([1.0, 2.0])] * 3 + [last]})))


def test_one_line_says_what_was_read(source, caplog):
    caplog.set_level(logging.INFO, "rowcall")
    rowcall.read_tables(source(frame(pd.Index(IDS, name="sku"), v=V, price=ROWS[:, 0])))
    [line] = caplog.messages
    assert line.endswith('values from column "v", keys from the index "sku"; left out price')


DATA = frame(item_id=IDS, v=V)
ARROW = pa.table(DATA)


@pytest.mark.parametrize(
    "table",
    [
        DATA,
        frame(pd.Index(IDS, name="item_id"), **WIDE),
        DATA.set_index("item_id")["v"],
        ARROW,
        ARROW.to_batches()[0],
        pl.from_arrow(ARROW),
        Keyed(DATA["item_id"], DATA["v"]),
        Keyed(DATA["item_id"].map(Decimal), frame(**WIDE)),
        Keyed(ARROW["item_id"].cast(pa.decimal128(38)), ARROW["v"]),
        Keyed(pa.array(IDS).dictionary_encode(), ROWS),
        Keyed(pl.Series(IDS), pl.Series(ARROW["v"])),
    ],
)
def test_what_publish_takes_for_a_table(tmp_path, table):
    rowcall.publish(tmp_path, {"t": table})
    stored = load_file(tmp_path / "default/1/t.0.safetensors")
    assert_array_equal(stored["keys"], IDS)
    assert_array_equal(stored["rows"], ROWS, strict=True)


def test_a_frame_in_memory_keeps_nan_and_a_series_its_shape():
    rows = np.where(ROWS > 0, ROWS, np.nan)
    check(pd.DataFrame(rows), None, rows)
    check(frame(v=list(rows)), None, rows)
    check(pd.Series(rows[:, 0], WORDS), WORDS, rows[:, 0])


def test_without_pyarrow_a_frame_of_values_is_an_array(python, tmp_path):
    script = """
        import sys
        sys.modules["pyarrow"] = None
        import pandas as pd, rowcall

        rowcall.publish(sys.argv[1], {"t": pd.DataFrame({"x": [0.5, 1.5], "y": [2.5, 3.5]})})
        for ids in pd.DataFrame({"id": [7], "x": [0.5]}), pd.DataFrame({"x": [0.5]}, index=[7]):
            try:
                rowcall.publish(sys.argv[1], {"t": ids})
            except ImportError as error:
                print(error)
    """
    result = python("-c", script, tmp_path)
    assert "every column is taken as values" in result.stderr
    assert result.stdout.count("rowcall[parquet]") == 2
    stored = load_file(tmp_path / "default/1/t.0.safetensors")
    assert_array_equal(stored["rows"], [[0.5, 2.5], [1.5, 3.5]])


def test_mistakes_with_frames_in_memory(tmp_path):
    with pytest.warns(UserWarning, match='"item_id" is taken as values'):
        rowcall.publish(tmp_path, {"t": Keyed(IDS, frame(item_id=IDS, **WIDE))})
    for table, text in [
        (Keyed(pa.array([1, None, 3, 4]), ROWS), "row 1 .* has a null"),
        (frame(id=[1, "a", 2, 3], v=V), 'column "id" are not of one type'),
        (pd.DataFrame(ROWS, columns=["a", "b", "a"]), 'two columns called "a"'),
        (frame(a=V, b=V), "has 2 tables"),
    ]:
        with pytest.raises(ValueError, match=text):
            rowcall.publish(tmp_path, {"t": table})
