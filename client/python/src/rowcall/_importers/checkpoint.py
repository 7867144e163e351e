"""TensorFlow checkpoints, name-based or object-based, and SavedModels' variables."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from .._dtypes import Array
from .._errors import InvalidArgumentError, require
from .._protobuf import Reader, read_varint
from .catalog import Catalog, Entry, Found, named_like_embedding, reading, table_name

_VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"
_FOOTER_BYTES = 48


def find_prefix(path: Path) -> str | None:
    """Takes a checkpoint's prefix, any of its files, or its folder."""
    if (path / "checkpoint").is_file():
        tf = require("tensorflow", "tensorflow", f"reading {path}")
        with reading(f"{path / 'checkpoint'} is damaged"):
            state = tf.train.get_checkpoint_state(str(path))
        if state:
            # It may have absolute paths, which in a copy of the folder lead to the original.
            recorded = Path(state.model_checkpoint_path)
            here = path / recorded.name
            path = here if Path(f"{here}.index").is_file() else recorded
    prefix = re.sub(r"\.(index|meta|data-\d+-of-\d+)$", "", str(path))
    candidates = [prefix, str(path / "variables" / "variables")]
    if path.is_dir() and len(indexes := list(path.glob("*.index"))) == 1:
        candidates.append(str(indexes[0].with_suffix("")))
    return next((prefix for prefix in candidates if Path(f"{prefix}.index").is_file()), None)


def from_prefix(prefix: str, parts_strategy: str | None) -> Catalog:
    tf = require("tensorflow", "tensorflow", f"reading {prefix}")
    damaged = f"{prefix} is not a whole checkpoint"
    with reading(damaged):
        reader = tf.train.load_checkpoint(prefix)
        shapes, dtypes = reader.get_variable_to_shape_map(), reader.get_variable_to_dtype_map()
        part_starts = _part_starts(prefix)

    def read(key: str) -> Found:
        starts = part_starts.get(key, [0])
        if len(starts) > 1 and parts_strategy is None:
            raise InvalidArgumentError(
                f'"{key}" was saved in {len(starts)} parts, and a checkpoint does not record how '
                "ids were spread over them; give rowcall.read_tables(..., parts_strategy=) or "
                "--parts-strategy: mod (the default of TensorFlow 1's embedding_lookup) or div "
                "(feature columns, TensorFlow 2)"
            )
        with reading(damaged):
            rows: Array = reader.get_tensor(key)
        return Found(_interleave(key, rows, starts) if parts_strategy == "mod" else rows, key)

    catalog = Catalog(prefix)
    for key, shape in sorted(shapes.items()):
        if not shape:
            continue
        name = key.removesuffix(_VALUE)
        # An optimiser's slots are saved under their variable's name, or under the optimiser.
        slot = name.rpartition("/")[0] in shapes or re.search(r"OPTIMIZER_SLOT|optimizer/", name)
        matrix = len(shape) == 2 and dtypes[key].is_floating and not name.endswith("kernel")
        embedding = matrix and not slot and named_like_embedding(name)
        catalog.entries[key] = Entry(
            table_name(name), tuple(shape), functools.partial(read, key), embedding
        )
        if matrix and not slot and not embedding:
            catalog.doubtful.append(name)
    return catalog


def _interleave(key: str, rows: Array, starts: list[int]) -> Array:
    """From the parts end to end, the table in which id i is row i // n of part i % n."""
    if len(starts) == 1:
        return rows
    table = np.empty_like(rows)
    for number, part in enumerate(np.split(rows, starts[1:])):
        place = table[number :: len(starts)]
        if len(place) != len(part):
            raise InvalidArgumentError(
                f'part {number} of "{key}" has {len(part)} rows where mod puts {len(place)}, so '
                "it was not trained with mod"
            )
        place[:] = part
    return table


def _part_starts(prefix: str) -> dict[str, list[int]]:
    """The first row of each part of each partitioned variable.

    TensorFlow's reader joins the parts and does not say that it has. They are in the index, which
    is a LevelDB table of BundleEntryProto.
    """
    index = memoryview(Path(f"{prefix}.index").read_bytes())
    footer = index[-_FOOTER_BYTES:]
    after_meta_handle = read_varint(footer, read_varint(footer, 0)[1])[1]
    starts = {}
    for _, handle in _block(index, footer[after_meta_handle:]):
        for key, value in _block(index, handle):
            # Slices (field 7) have an extent (1) for each axis, and that has a start (1).
            if rows := {next(part.messages(1)).integer(1) for part in Reader(value).messages(7)}:
                starts[key.decode()] = sorted(rows)
    return starts


def _block(index: memoryview, handle: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    offset, at = read_varint(handle, 0)
    end = offset + read_varint(handle, at)[0]
    if index[end] != 0:
        raise ValueError("its index is compressed")
    restarts = int.from_bytes(index[end - 4 : end], "little")
    key, at = b"", offset
    while at < end - 4 * (restarts + 1):
        shared, at = read_varint(index, at)
        added, at = read_varint(index, at)
        size, at = read_varint(index, at)
        key = key[:shared] + index[at : at + added]
        at += added + size
        yield key, index[at - size : at]
