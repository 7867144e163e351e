"""TorchRec's managed-collision (ZCH) tables, whose map sends each raw id to a slot of the weight.

Such a table is published keyed by raw id. An id that is not in the map reads the last slot of the
rank that it is sent to, so each rank's last slot is published too, under a key of its own.
"""

import numpy as np

from .._dtypes import Array
from .._errors import InvalidArgumentError
from .._rows import to_array
from .chunks import Chunked

_EMPTY = 2**63 - 1  # Marks an unused entry of the map, and so is never a raw id.


def keys_for_unknown_ids(ranks: int) -> Array:
    """By rank. They are far apart, so that only the first is a number that anyone would choose."""
    return _EMPTY - (np.arange(ranks, dtype=np.int64) << 32)


def rank_of(ids: Array, ranks: int, input_size: int) -> Array:
    """Where row-wise sharding sends each raw id: by range below `input_size`, else by remainder."""
    block = -(-input_size // ranks)
    unsigned = ids.astype(np.uint64)
    by_range = unsigned // np.uint64(max(block, 1))
    in_range = unsigned < np.uint64(block * ranks)
    return np.where(in_range, by_range, unsigned % np.uint64(ranks)).astype(np.int64)


def keys_and_slots(
    what: str, rows: int, raw_ids: Chunked, slots: Chunked, segments: Chunked | None = None
) -> tuple[Array, Array]:
    """The keys to publish, and the slot of each, in ascending order of slot.

    `segments` is the map's own record of where each rank's slots begin.
    """
    if not raw_ids.shape == slots.shape == (rows,) or not raw_ids.dtype == slots.dtype == np.int64:
        raise InvalidArgumentError(
            f"{what} has {rows} rows, so its id map should be two int64 tensors of that length, "
            f"not {raw_ids.dtype} {list(raw_ids.shape)} and {slots.dtype} {list(slots.shape)}"
        )
    ids, slot_of = to_array(what, raw_ids.stream()), to_array(what, slots.stream())
    if len(outside := slot_of[(slot_of < 0) | (slot_of >= rows)]):
        raise InvalidArgumentError(f"{what} has {rows} rows, but its id map has slot {outside[0]}")
    last_slots = np.array(raw_ids.cuts[1:], np.int64) - 1
    if len(last_slots) == 1 and segments is not None:
        # The state may have been gathered from ranks. But a module that loaded such a state keeps
        # its segments while it trains on as one, so they count only if the map still has them.
        ends = to_array(what, segments.stream())
        ends = ends[(ends > 0) & (ends < rows)] - 1
        if (ids[ends] == _EMPTY).all() and (slot_of[ends] == ends).all():
            last_slots = np.append(ends, last_slots)
    reserved = keys_for_unknown_ids(len(last_slots))
    used = ids != _EMPTY
    ids, slot_of = ids[used], slot_of[used]
    if len(taken := ids[np.isin(ids, reserved)]):
        raise InvalidArgumentError(
            f"{what} has the raw id {taken[0]}, which is the key of a row for unknown ids; publish "
            "rowcall.Keyed(ids, rows) of your own"
        )
    ids, slot_of = np.append(ids, reserved), np.append(slot_of, last_slots)
    order = np.argsort(slot_of, kind="stable")
    return ids[order], slot_of[order]
