"""DataFrames, Arrow tables and single columns."""

import json
import sys
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from ..._dtypes import Array
from ..._errors import InvalidArgumentError
from ..._rows import RowStream
from ..catalog import reading
from .frame import Frame, Part
from .keys import read_keys
from .readers import check_names
from .tables import stream_rows


def open_frame(value: Any, source: str) -> Frame:
    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(value, pandas.DataFrame):
        value = _from_pandas(value, source)
    elif hasattr(value, "count_rows"):
        return Frame(source, [_from_dataset(value, source)])
    elif isinstance(value, pa.RecordBatchReader):
        value = value.read_all()
    table = pa.table(value.to_arrow() if hasattr(value, "to_arrow") else value)
    check_names(source, table.schema.names)
    part = Part(source, table.schema, len(table), lambda names: table.select(names).to_batches())
    return Frame(source, [part])


def column_keys(column: Any, source: str) -> Array:
    return read_keys(_of_column(column, "keys", source), "keys")


def column_rows(column: Any, source: str) -> RowStream:
    return stream_rows(_of_column(column, "rows", source), "rows")


def _of_column(column: Any, name: str, source: str) -> Frame:
    column = column.to_arrow() if hasattr(column, "to_arrow") else column  # From Polars.
    return open_frame(pa.table({name: column}), source)


def _from_dataset(dataset: Any, source: str) -> Part:
    def read(names: list[str]) -> Iterator[Any]:
        with reading(f"{source} cannot be read"):
            yield from dataset.to_batches(columns=names, batch_readahead=1, fragment_readahead=1)

    return Part(source, dataset.schema, dataset.count_rows(), read)


def _from_pandas(frame: Any, source: str) -> Any:
    """Unlike Table.from_pandas(), keeps NaN as a value, and takes any names for the columns."""
    names = list(map(str, frame.columns))
    columns = [column for _, column in frame.items()]
    index, counting = [], sys.modules["pandas"].RangeIndex(len(frame))
    if frame.index.names != [None] or not frame.index.equals(counting):
        for level, name in enumerate(frame.index.names):
            unnamed = name is None or str(name) in names
            index.append(f"__index_level_{level}__" if unnamed else str(name))
            columns.append(frame.index.get_level_values(level))
    converted = []
    for name, column in zip(names + index, columns, strict=True):
        try:
            converted.append(pa.array(column, from_pandas=column.dtype.kind not in "fO"))
        except (pa.ArrowException, OverflowError) as error:
            raise InvalidArgumentError(
                f'{source}: the values of column "{name}" are not of one type that Arrow has '
                f"({str(error)[:200]}); drop it, or pass rowcall.Keyed(keys, rows)"
            ) from None
    return pa.table(
        converted, names + index, metadata={"pandas": json.dumps({"index_columns": index})}
    )
