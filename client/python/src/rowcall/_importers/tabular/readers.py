"""Opens a Parquet, Feather or JSON Lines file with pyarrow, to be read a few rows at a time."""

import contextlib
import io
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.feather
import pyarrow.json
import pyarrow.parquet

from ..._errors import DataLossError, InvalidArgumentError
from .. import formats
from ..catalog import reading
from .frame import Part

_BATCH_VALUES = 2**18  # Few enough to stay in the processor's cache while they are decoded.
_BUFFER_BYTES = 2**23  # Shared by the columns that are read together.
_JSON_BYTES = 2**22


class File(NamedTuple):
    source: str  # What messages call it.
    system: Any
    info: Any
    start: bytes
    format: str

    @contextlib.contextmanager
    def open(self) -> Iterator[Any]:
        """Keys and rows are read in separate passes, which must see the same file."""
        try:
            with (
                reading(f"{self.source} cannot be read as {self.format}"),
                self.system.open_input_file(self.info.path) as opened,
            ):
                yield opened
        except pa.ArrowMemoryError as error:
            raise InvalidArgumentError(
                f"{self.source} is damaged, or has a batch of rows too large for memory ({error})"
            ) from None
        except InvalidArgumentError:
            self._check_unchanged()
            raise
        self._check_unchanged()

    def _check_unchanged(self) -> None:
        now = self.system.get_file_info(self.info.path)
        if (now.size, now.mtime_ns) != (self.info.size, self.info.mtime_ns):
            raise DataLossError(
                f"{self.source} changed while it was being read; wait until it has been written"
            )


def open_part(file: File) -> Part:
    opener = {formats.PARQUET: _parquet, formats.JSON_LINES: _json_lines}.get(file.format, _arrow)
    part = opener(file)
    with reading(f"{file.source} cannot be read as {file.format}"):
        names = part.schema.names
    check_names(file.source, names)
    return part


def check_names(source: str, names: list[str]) -> None:
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise InvalidArgumentError(f'{source} has two columns called "{twice}"; rename one')


def is_one_line(file: File) -> bool:
    with file.open() as opened:
        lines = (line for line in _text(file, opened) if not line.isspace())
        return next(lines, None) is None or next(lines, None) is None


def _parquet(file: File) -> Part:
    with file.open() as opened:
        reader = pyarrow.parquet.ParquetFile(opened)
        schema, rows = reader.schema_arrow, reader.metadata.num_rows

    def read(names: list[str]) -> Iterator[Any]:
        with file.open() as opened:
            # By default pyarrow holds a whole row group, which can be the whole file.
            reader = pyarrow.parquet.ParquetFile(
                opened,
                buffer_size=max(2**16, _BUFFER_BYTES // len(names)),
                pre_buffer=False,
                page_checksum_verification=True,
            )
            for at in range(reader.num_row_groups):
                group = reader.metadata.row_group(at)
                values = sum(group.column(n).num_values for n in range(group.num_columns))
                step = max(1, group.num_rows * _BATCH_VALUES // max(1, values))
                # Each column of a batch has a fixed cost, so a batch of many needs more rows.
                step = max(step, min(4096, 16 * len(names)))
                for batch in reader.iter_batches(step, [at], names, use_threads=False):
                    batch.validate(full=True)
                    yield batch

    return Part(file.source, schema, rows, read)


def _arrow(file: File) -> Part:
    def batches(opened: Any, columns: list[int]) -> tuple[Any, Any]:
        """The schema and the batches of those columns, or of all if none is named."""
        if file.format == formats.FEATHER_1:
            table = pyarrow.feather.read_table(opened, columns or None)
            return table.schema, table.to_batches()
        options = pa.ipc.IpcReadOptions(included_fields=columns)
        if file.format == formats.ARROW_STREAM:
            reader = pa.ipc.open_stream(opened, options=options)
            return reader.schema, reader
        reader = pa.ipc.open_file(opened, options=options)
        return reader.schema, map(reader.get_batch, range(reader.num_record_batches))

    with file.open() as opened:
        schema = batches(opened, [])[0]
    with file.open() as opened:
        flat = [at for at, kind in enumerate(schema.types) if not pa.types.is_nested(kind)]
        rows = sum(map(len, batches(opened, flat[:1])[1]))

    def read(names: list[str]) -> Iterator[Any]:
        with file.open() as opened:
            for batch in batches(opened, sorted(map(schema.get_field_index, names)))[1]:
                batch.validate(full=True)
                yield batch

    return Part(file.source, schema, rows, read)


def _json_lines(file: File) -> Part:
    """The first few megabytes give the columns and their types."""
    schema, rows = pa.schema([]), 0
    for first, lines in _chunks(file):
        if not rows:
            inferred = _parse(file, first, lines, None).schema
            # pyarrow takes text that looks like a date for one.
            schema = pa.schema(
                {c.name: pa.string() if pa.types.is_timestamp(c.type) else c.type for c in inferred}
            )
        rows += _count_records(lines)

    def read(names: list[str]) -> Iterator[Any]:
        for first, lines in _chunks(file):
            yield from _parse(file, first, lines, pa.schema(map(schema.field, names))).to_batches()

    return Part(file.source, schema, rows, read, is_text=True)


def _text(file: File, opened: Any) -> Any:
    codec = formats.codec_of(file.start)
    return io.BufferedReader(pa.CompressedInputStream(opened, codec) if codec else opened, 2**20)


def _chunks(file: File) -> Iterator[tuple[int, list[bytes]]]:
    """Runs of lines that are not all blank, each with the number of its first."""
    with file.open() as opened:
        text, first = _text(file, opened), 1
        while lines := text.readlines(_JSON_BYTES):
            if _count_records(lines):
                yield first, lines
            first += len(lines)


def _count_records(lines: list[bytes]) -> int:
    return sum(not line.isspace() for line in lines)


def _parse(file: File, first: int, lines: list[bytes], schema: Any) -> Any:
    text = b"".join(lines)
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(text),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1),
            pyarrow.json.ParseOptions(
                schema, unexpected_field_behavior="infer" if schema is None else "ignore"
            ),
        )
        text.decode()  # pyarrow does not check that it is UTF-8.
        # While it infers types, pyarrow mangles a list that starts with null. Only they are used.
        if schema is not None:
            table.validate(full=True)
        if len(table) == _count_records(lines):
            return table
        problem = "it does not have one object on each line"
    except (pa.ArrowException, UnicodeError) as error:
        problem = str(error)
    # pyarrow counts objects from the start of the chunk, and an editor counts lines.
    numbered = [(at, line) for at, line in enumerate(lines, first) if not line.isspace()]
    for at, line in numbered:
        try:
            json.loads(line)
        except ValueError as error:
            raise InvalidArgumentError(
                f"{file.source}: line {at} is not one JSON value ({getattr(error, 'msg', error)}); "
                "JSON Lines has one object on each line, in UTF-8"
            ) from None
    if row := re.search(r" in row (\d+)$", problem):
        problem = (
            f"line {numbered[min(int(row[1]), len(numbered) - 1)][0]}: {problem[: row.start()]}"
        )
    raise InvalidArgumentError(f"{file.source} cannot be read as JSON Lines: {problem}")
