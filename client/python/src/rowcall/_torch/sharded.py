"""Tables that are spread over the ranks of a running PyTorch job, as streams of rows on rank 0."""

import dataclasses
import functools
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .. import _arrays, _dtypes
from .._dtypes import Array
from .._errors import InvalidArgumentError
from .._rows import RowStream, rows_per_block, to_array
from .._tables import Keyed, check_has_values
from . import collision
from .chunks import Chunk, Chunked, Index
from .digest import hash_rows
from .ranks import Ranks

_Key: TypeAlias = tuple[str, str]  # A table, and a field of its LiveTable or Keyed.
_Corner: TypeAlias = tuple[int, ...]

_SHARDED_TENSORS = (
    ("torch.distributed._shard.sharded_tensor", "ShardedTensor"),
    ("torch.distributed.tensor", "DTensor"),
)
# Its parameters are whole, plain tensors from a forward until the next backward.
_FULLY_SHARDED = ("torch.distributed.fsdp", "FSDPModule")
_TORCHREC_SHARDED = (
    ("torchrec.distributed.model_parallel", "DistributedModelParallel"),
    ("torchrec.distributed.types", "ShardedModule"),
)


@dataclass(frozen=True, eq=False)
class LiveTable:
    """A table of a sharded model, which stays on its ranks until they publish it together."""

    rows: Any
    # The id map of a managed-collision table.
    raw_ids: Any = None
    slots: Any = None


def is_sharded(value: Any) -> bool:
    """Whether a model, a dict or a table is one that all the ranks publish together."""
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    if isinstance(value, torch.nn.Module):
        kinds = *_TORCHREC_SHARDED, _FULLY_SHARDED
        return any(_is_any(module, kinds) for module in value.modules()) or any(
            map(is_sharded, value.parameters())
        )
    if isinstance(value, dict):  # Other mappings may load each value that is looked at.
        return any(map(is_sharded, value.values()))
    if isinstance(value, Keyed):
        return is_sharded(value.keys) or is_sharded(value.rows)
    return isinstance(value, LiveTable) or _is_any(value, _SHARDED_TENSORS)


def is_sharded_by_torchrec(model: Any) -> bool:
    return any(_is_any(module, _TORCHREC_SHARDED) for module in model.modules())


class _Holding(NamedTuple):
    """What one rank has of one tensor."""

    shape: tuple[int, ...]
    dtype: str
    sizes: dict[_Corner, tuple[int, ...]]  # Of each chunk.


class Share:
    """One rank's chunks of the tables, and what rank 0 may ask about them."""

    def __init__(self, model: str, tables: Mapping[str, Any]) -> None:
        self.tables = tables
        self._model = model
        self._tensors = {
            (name, part): tensor
            for name, table in tables.items()
            for part, tensor in _sharded_parts(table).items()
        }
        self._chunks = {key: _local_chunks(key[0], t) for key, t in self._tensors.items()}

    def subject(self) -> str:
        return f'model "{self._model}" with the tables {", ".join(sorted(self.tables))}'

    def holdings(self) -> dict[_Key, _Holding]:
        return {
            key: _Holding(
                tuple(self._tensors[key].shape),
                str(next(iter(chunks.values())).dtype),
                {corner: tuple(chunk.shape) for corner, chunk in chunks.items()},
            )
            for key, chunks in self._chunks.items()
            if chunks
        }

    def read(self, key: _Key, corner: _Corner, rows: Index) -> Array:
        return _arrays.to_numpy(self._chunks[key][corner][rows])

    def hash_rows(self, key: _Key, corners: list[_Corner]) -> list[Array]:
        """For each of those chunks. Chunks of other columns get other seeds."""
        hashes = []
        for corner in corners:
            chunk = self._chunks[key][corner]
            step = rows_per_block(chunk.shape[1:])
            pieces = map(_arrays.to_numpy, chunk.split(step))
            hashes.append(hash_rows(pieces, len(chunk), seed=sum(corner[1:])))
        return hashes


class Gathering:
    """Rank 0's view of every rank's Share, in which each table is whole but not in memory."""

    def __init__(self, ranks: Ranks, own: Share) -> None:
        self._ranks = ranks
        self._own = own
        for rank, subject in enumerate(ranks.ask_all("subject")):
            if subject != own.subject():
                raise InvalidArgumentError(
                    f"rank 0 is publishing {own.subject()}, but rank {rank} {subject}; make the "
                    "same call on every rank"
                )
        self._holdings: list[dict[_Key, _Holding]] = ranks.ask_all("holdings")

    def table(self, name: str) -> object:
        """As publish() takes it from a single process."""
        table = self._own.tables[name]
        parts = _sharded_parts(table)
        if isinstance(table, Keyed):
            keys: Any = table.keys
            if "keys" in parts:
                keys = to_array(name, self._join((name, "keys")).stream())
            return Keyed(keys, self.rows(name) if "rows" in parts else table.rows)
        if not parts:
            return table
        keys, slots = self.keys_and_slots(name)
        return self.rows(name) if keys is None else Keyed(keys, self.rows(name, slots))

    def keys_and_slots(self, name: str) -> tuple[Array | None, Array | None]:
        """Of a managed-collision table. Any other has none."""
        if "raw_ids" not in _sharded_parts(self._own.tables[name]):
            return None, None
        rows, raw_ids, slots = (self._join((name, part)) for part in ("rows", "raw_ids", "slots"))
        return collision.keys_and_slots(f'table "{name}"', rows.shape[0], raw_ids, slots)

    def rows(self, name: str, positions: Array | None = None) -> RowStream:
        """All of them, or those at ascending `positions`."""
        stream = self._join((name, "rows")).stream(positions)

        def read() -> Iterator[Array]:
            yield from stream.read()
            self._ranks.roll_call()  # A rank may have died since it was last asked for rows.

        return dataclasses.replace(stream, read=read)

    def hash_rows(self, name: str) -> Array:
        """Each rank hashes its own chunks, so no row is sent."""
        key = name, "rows"
        hashes = np.zeros(self._join(key).shape[0], np.uint64)
        corners: list[list[_Corner]] = [[] for _ in self._holdings]
        for corner, rank in self._owners(key).items():
            corners[rank].append(corner)
        answers = self._ranks.ask_each("hash_rows", [(key, own) for own in corners])
        for own, answer in zip(corners, answers, strict=True):
            for corner, part in zip(own, answer, strict=True):
                hashes[corner[0] : corner[0] + len(part)] += part
        return hashes

    def _owners(self, key: _Key) -> dict[_Corner, int]:
        """The first rank that has each chunk."""
        owners: dict[_Corner, int] = {}
        for rank, holdings in enumerate(self._holdings):
            for corner in holdings[key].sizes if key in holdings else ():
                owners.setdefault(corner, rank)
        return owners

    def _join(self, key: _Key) -> Chunked:
        what = f'table "{key[0]}"'
        # TorchRec's tensor has neither the right shape nor type on a rank that holds none of it.
        held = {rank: all_of[key] for rank, all_of in enumerate(self._holdings) if key in all_of}
        if not held:
            tensor = _sharded_parts(self._own.tables[key[0]])[key[1]]
            held = {0: _Holding(tuple(tensor.shape), str(tensor.dtype), {})}
        kinds = sorted({f"{own.dtype} {list(own.shape)}" for own in held.values()})
        if len(kinds) > 1:
            raise InvalidArgumentError(f"{what} differs between ranks: it is {' and '.join(kinds)}")
        chunks = [
            Chunk(corner, sizes, functools.partial(self._ranks.ask, rank, "read", key, corner))
            for rank, own in held.items()
            for corner, sizes in own.sizes.items()
        ]
        shape, dtype, _ = next(iter(held.values()))
        return Chunked(what, shape, _dtypes.parse(dtype).numpy, chunks)


def _is_any(value: object, classes: tuple[tuple[str, str], ...]) -> bool:
    """Imports nothing: whoever has an instance has imported its class."""
    return any(isinstance(value, getattr(sys.modules.get(at), name, ())) for at, name in classes)


def _sharded_parts(table: Any) -> dict[str, Any]:
    """The tensors of one entry of publish()'s dict that rank 0 has to ask for."""
    if isinstance(table, LiveTable):
        return {part: tensor for part, tensor in vars(table).items() if tensor is not None}
    nn = sys.modules["torch"].nn
    if isinstance(table, nn.Embedding | nn.EmbeddingBag):
        table = table.weight
    parts = vars(table) if isinstance(table, Keyed) else {"rows": table}
    return {part: tensor for part, tensor in parts.items() if _is_any(tensor, _SHARDED_TENSORS)}


def _local_chunks(name: str, tensor: Any) -> dict[_Corner, Any]:
    """This rank's plain tensors, by their place in the whole."""
    if not _is_any(tensor, _SHARDED_TENSORS):
        chunks = [((0,) * tensor.ndim, tensor)]
    elif hasattr(type(tensor), "local_shards"):
        chunks = [(shard.metadata.shard_offsets, shard.tensor) for shard in tensor.local_shards()]
    elif any(placement.is_partial() for placement in tensor.placements):
        raise InvalidArgumentError(
            f'table "{name}" is a DTensor whose ranks hold partial sums; redistribute() it first'
        )
    elif hasattr(local := tensor.to_local(), "local_shards"):  # TorchRec may put several on a rank.
        chunks = list(zip(local.local_offsets(), local.local_shards(), strict=False))
    else:
        chunks = [(tensor.__create_chunk_list__()[0].offsets, local)]
    for _, chunk in chunks:
        if not _arrays.is_torch(chunk):
            raise InvalidArgumentError(
                f'table "{name}" is kept in a {type(chunk).__name__}, which Rowcall cannot read; '
                "leave it out with tensors="
            )
        check_has_values(f'table "{name}"', chunk)
    return {tuple(corner): chunk.detach() for corner, chunk in chunks if chunk.numel()}
