"""Turns what callers pass into numpy arrays, exactly or not at all.

No framework is imported here: whoever has a tensor has imported its framework already.
"""

import operator
import reprlib
import sys
from typing import Any

import numpy as np

from . import _dtypes
from ._dtypes import BFLOAT16, Array
from ._errors import InvalidArgumentError

INT64 = np.dtype("<i8")

_RAGGED = "{} is ragged: its lists differ in length; pass one flat list, with lengths= for bags"


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_torch_sparse(value: Any) -> bool:
    return is_torch(value) and str(value.layout).startswith("torch.sparse")


def to_numpy(value: Any) -> Array:
    """An array or tensor as an ndarray, which shares its memory if that is on the CPU."""
    if is_torch(value):
        torch = sys.modules["torch"]
        if value.dtype == torch.bfloat16:
            return to_numpy(value.detach().view(torch.int16)).view(BFLOAT16)
        value = value.numpy(force=True)
    array = np.asarray(value)
    if array.dtype.kind == "V" and array.dtype.name == "bfloat16":
        return array.view(BFLOAT16)
    return array


def to_ids(value: Any, what: str) -> Array:
    """Ids in their own shape: int64 bit patterns, or an object array of bytes."""
    if getattr(value, "is_nested", False):
        raise InvalidArgumentError(_RAGGED.format(what))
    array = to_numpy(value) if hasattr(value, "__array__") else _objects(value, what)
    if array.dtype.kind in "iu":
        return array.astype(INT64, copy=False)
    if array.size == 0:
        return np.empty(array.shape, object if array.dtype.kind in "SUT" else INT64)
    if array.dtype.kind not in "OSUT":
        raise TypeError(
            f"{what} must be integers or strings, not {array.dtype.name}; keep them as int64 "
            "from the start, since floats lose the low digits of large ids"
        )
    return _exact(array.ravel().tolist(), what).reshape(array.shape)


def to_integers(value: Any, what: str) -> Array:
    array = to_ids(value, what)
    if array.dtype != INT64:
        raise TypeError(f"{what} must be integers, not strings")
    return array


def to_floats(value: Any, what: str) -> Array:
    try:
        array = to_numpy(value)
    except ValueError:
        raise InvalidArgumentError(_RAGGED.format(what)) from None
    if array.dtype.kind not in "fiub" and array.dtype != BFLOAT16:
        raise TypeError(f"{what} must be numbers, not {reprlib.repr(value)}")
    return _dtypes.cast(array, _dtypes.BY_NAME["float32"])


def _objects(value: Any, what: str) -> Array:
    # Left to choose a type, numpy would make floats of [5, 2**63 + 1] and text of [5, "a"].
    try:
        return np.array(value, dtype=object)
    except ValueError:
        raise InvalidArgumentError(_RAGGED.format(what)) from None


def _exact(items: list[Any], what: str) -> Array:
    kinds = set(map(type, items))
    if all(issubclass(kind, str | bytes) for kind in kinds):
        return np.array(list(map(_utf8, items)), dtype=object)
    if kinds != {int}:
        items = [_integer(item, position, items, what) for position, item in enumerate(items)]
    try:
        return np.array(items, dtype=INT64)
    except OverflowError:
        pass
    for extreme in min(items), max(items):
        if not -(2**63) <= extreme < 2**64:
            raise InvalidArgumentError(
                f"{what}: {extreme} at position {items.index(extreme)} does not fit in 64 bits; "
                "hash it to 64 bits, or key the table by strings"
            )
    patterns: Array = np.array(items, dtype=object) & (2**64 - 1)
    return patterns.astype(np.uint64).astype(INT64)


def _utf8(key: str | bytes) -> bytes:
    return key.encode(errors="surrogateescape") if isinstance(key, str) else key


def _integer(item: Any, position: int, items: list[Any], what: str) -> int:
    if isinstance(item, list | tuple | range) or getattr(item, "ndim", 0) > 0:
        raise InvalidArgumentError(_RAGGED.format(what))
    if not isinstance(item, bool | np.bool_):
        try:
            return operator.index(item)
        except TypeError:
            pass
    raise TypeError(
        f"{what} must be all integers or all strings, in a list, array or tensor; position "
        f"{position} has the {type(item).__name__} {reprlib.repr(item)}"
    )
