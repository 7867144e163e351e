"""TensorFlow checkpoints, name-based or object-based, and SavedModels' variables."""

import functools
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .. import _arrays
from .._dtypes import Array
from .._errors import InvalidArgumentError, require
from .._protobuf import Reader
from .._rows import RowStream
from .._tables import Keyed
from .catalog import Catalog, Entry, Found, named_like_embedding, reading, table_name
from .checkpoint_index import part_starts
from .left_out import could_be_ids

_VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"
_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
_SLOT = re.compile(r"OPTIMIZER_SLOT|optimizer/")
# A variable is filed under the shortest path to it, which may be through such a list. That of an
# optimiser has the model's own variables.
_LISTED = re.compile(r"(^|/)(_?trainable_variables|variables)/\d+$")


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
    checkpoint = _Checkpoint(prefix, parts_strategy)
    shapes = checkpoint.shapes
    catalog = Catalog(prefix)
    for key, shape in sorted(shapes.items()):
        if not shape:
            continue
        name = key.removesuffix(_VALUE)
        # An optimiser's slots are saved under their variable's name, or under the optimiser.
        slot = name.rpartition("/")[0] in shapes or bool(_SLOT.search(name))
        if f"{name.rpartition('_variables/')[0]}_iterations{_VALUE}" in shapes:  # Keras 3's.
            slot = True
        matrix = len(shape) == 2 and checkpoint.dtypes[key].is_floating
        if keys := checkpoint.keys_of(key):
            name = re.sub(r"(/\.ATTRIBUTES/table)?-values$", "", key)
            read = functools.partial(checkpoint.read_hash_table, key, keys)
            catalog.entries[key] = Entry(table_name(name), tuple(shape), read, matrix and not slot)
            continue
        own_name = checkpoint.own_names.get(key, name)
        matrix = matrix and not own_name.endswith("kernel") and not name.endswith("kernel")
        embedding = matrix and not slot and named_like_embedding(name)
        if matrix and not embedding and _LISTED.search(name):
            slot, embedding = False, named_like_embedding(own_name)
            if embedding:  # Keras calls a layer's table MODEL/LAYER/embeddings.
                name = re.sub(r"^(.*/)?([^/]+)/embeddings$", r"\2", own_name)
        read = functools.partial(checkpoint.read_variable, key)
        catalog.entries[key] = Entry(table_name(name), tuple(shape), read, embedding)
        # Keras exports a second copy of each variable.
        if matrix and not slot and not embedding and not name.startswith("_all_variables/"):
            catalog.doubtful.append(name)
    # The variables of a nested Sequential are all named after the outer model.
    uses = Counter(entry.table for entry in catalog.entries.values() if entry.embedding)
    for key, entry in catalog.entries.items():
        if uses[entry.table] > 1 and _LISTED.search(name := key.removesuffix(_VALUE)):
            catalog.entries[key] = entry._replace(table=f"{entry.table}.{name.rpartition('/')[2]}")
    return catalog


class _Checkpoint:
    """TensorFlow's reader, with what it takes to give each row its id."""

    def __init__(self, prefix: str, parts_strategy: str | None) -> None:
        tf = require("tensorflow", "tensorflow", f"reading {prefix}")
        self._damaged = f"{prefix} is not a whole checkpoint"
        self._parts_strategy = parts_strategy
        with reading(self._damaged):
            self._reader = tf.train.load_checkpoint(prefix)
            self.shapes: dict[str, list[int]] = self._reader.get_variable_to_shape_map()
            self.dtypes: dict[str, Any] = self._reader.get_variable_to_dtype_map()
            self._part_starts = part_starts(prefix)
            graph = self._reader.get_tensor(_GRAPH) if _GRAPH in self.shapes else b""
            # Each node (field 1) has attributes (2), with a variable's name (2) and its key (3).
            self.own_names = {
                attribute.text(3): attribute.text(2)
                for node in Reader(memoryview(graph)).messages(1)
                for attribute in node.messages(2)
            }

    def keys_of(self, key: str) -> str | None:
        """A hash table is saved as NAME-keys and NAME-values."""
        keys = re.sub("-values$", "-keys", key)
        return keys if keys != key and keys in self.shapes else None

    def read_variable(self, key: str) -> Found:
        starts = self._part_starts.get(key, [0])
        if len(starts) > 1 and self._parts_strategy is None:
            raise InvalidArgumentError(
                f'"{key}" was saved in {len(starts)} parts, and a checkpoint does not record how '
                "ids were spread over them; give rowcall.read_tables(..., parts_strategy=) or "
                "--parts-strategy: mod (the default of TensorFlow 1's embedding_lookup) or div "
                "(feature columns, TensorFlow 2)"
            )

        # TensorFlow can read a tensor only whole, but this holds just one at a time.
        def read() -> Iterator[Array]:
            rows = self._tensor(key)
            yield _interleave(key, rows, starts) if self._parts_strategy == "mod" else rows

        shape = tuple(self.shapes[key])
        dtype = _arrays.to_numpy(np.empty(0, self.dtypes[key].as_numpy_dtype)).dtype
        ids = {
            name: size[0]
            for name, size in self.shapes.items()
            if len(size) == 1
            and (self.dtypes[name].is_integer or self.dtypes[name].name == "string")
            and not (name == key or self.keys_of(name))
        }
        # A hash table of integers can map ids to any few of the rows.
        for name, kind in self.dtypes.items():
            if kind.is_integer and name != key and (keys := self.keys_of(name)):
                ids[keys] = shape[0]
        warnings = could_be_ids(key, shape[0], ids)
        return Found(RowStream(shape, dtype, read), f'"{key}"', warnings=warnings)

    def read_hash_table(self, values: str, keys: str) -> Found:
        ids, rows = self._tensor(keys), self._tensor(values)
        if ids.ndim == 1:
            return Found(Keyed(ids, rows), f'"{values}"', f'"{keys}"')
        if ids.shape[1:] != (1,):
            raise InvalidArgumentError(
                f'each key in "{keys}" has {ids.shape[1]} values; join them into one, and publish '
                "rowcall.Keyed(keys, rows)"
            )
        # A DenseHashTable saves all its buckets, and does not say which keys mark unused ones.
        _, distinct, counts = np.unique(ids[:, 0], return_inverse=True, return_counts=True)
        used = counts[distinct] == 1
        warning = (
            f'left out the {len(used) - used.sum()} buckets of "{keys}" whose keys repeat, as an '
            "empty_key or deleted_key does; one of those that is in only one bucket became a key"
        )
        return Found(Keyed(ids[used, 0], rows[used]), f'"{values}"', f'"{keys}"', (warning,))

    def _tensor(self, key: str) -> Array:
        with reading(self._damaged):
            return _arrays.to_numpy(self._reader.get_tensor(key))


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
