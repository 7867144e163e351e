"""Converts rows to the type that a table is stored as, and back."""

from collections.abc import Iterator

import numpy as np

from .. import _dtypes
from .._dtypes import Array
from .._errors import InvalidArgumentError
from .._log import with_progress
from .._rows import Rows, blocks
from .._safetensors import Tensor

QUANTIZATIONS = "q8", "q4"

_FLOAT32 = _dtypes.BY_NAME["float32"]


def stored_rows(name: str, rows: Rows, stored: str) -> Tensor:
    """`rows`, converted a few at a time. `stored` is a dtype or a quantisation."""
    row_shape = rows.shape[1:]
    packed = stored in QUANTIZATIONS
    dtype = _dtypes.BY_NAME["uint8" if packed else stored]
    given = _dtypes.parse(rows.dtype).name
    if packed:
        if len(row_shape) != 1 or (stored == "q4" and row_shape[0] % 2):
            raise InvalidArgumentError(
                f'table "{name}": rows of shape {row_shape} cannot be stored as {stored}, which '
                "needs one axis (of even length, for q4); use float16"
            )
        row_shape = (packed_width(row_shape[0], stored),)
    elif stored != given and not dtype.floating:
        raise InvalidArgumentError(
            f'table "{name}": {given} rows cannot be stored as {stored}; cast them first'
        )

    def convert(chunk: Array, first_row: int) -> Array:
        if stored == given:
            return _dtypes.cast(chunk, dtype)
        with np.errstate(all="ignore"):
            if packed:
                converted, fits = _quantize(_dtypes.cast(chunk, _FLOAT32), stored)
            else:
                converted = _dtypes.cast(chunk, dtype)
                fits = (_finite(converted) == _finite(chunk)).reshape(len(chunk), -1).all(axis=1)
        if not fits.all():
            raise InvalidArgumentError(
                f'table "{name}": row {first_row + fits.argmin()} has a value that {stored} '
                "cannot hold; fix the row or store the table as a wider type"
            )
        return converted

    def chunks() -> Iterator[Array]:
        done = 0
        for block in with_progress(name, len(rows), blocks(name, rows)):
            yield convert(block, done)
            done += len(block)

    return Tensor("rows", dtype, (len(rows), *row_shape), chunks())


def packed_width(width: int, quantization: str) -> int:
    return width + 8 if quantization == "q8" else width // 2 + 4


def scale_and_bias(rows: Array, quantization: str) -> tuple[Array, Array]:
    """Of packed rows, each as a column."""
    dtype = np.dtype("<f4" if quantization == "q8" else "<f2")
    trailer = np.ascontiguousarray(rows[:, -2 * dtype.itemsize :]).view(dtype)
    return trailer[:, :1], trailer[:, 1:]


def dequantize(rows: Array, stored: str) -> Array:
    """Stored rows as a lookup gives them, bit for bit."""
    if stored not in QUANTIZATIONS:
        return rows
    codes = rows[:, :-8] if stored == "q8" else np.repeat(rows[:, :-4], 2, axis=1)
    if stored == "q4":
        codes[:, 0::2] &= 15
        codes[:, 1::2] >>= 4
    scale, bias = (part.astype(np.float64) for part in scale_and_bias(rows, stored))
    # A server rounds once, in a fused multiply-add, which numpy lacks. The product is exact in
    # float64. Rounding the sum to odd keeps it from being rounded twice on the way to float32.
    product = codes * scale
    total = product + bias
    from_bias = total - product
    error = (product - (total - from_bias)) + (bias - from_bias)
    nudge = (error != 0) & np.isfinite(error) & (total.view(np.int64) & 1 == 0)
    total[nudge] = np.nextafter(total[nudge], error[nudge] * np.inf)
    values: Array = total.astype(np.float32)
    return values


def _finite(values: Array) -> Array:
    widened = _dtypes.cast(values, _FLOAT32) if values.dtype == _dtypes.BFLOAT16 else values
    finite: Array = np.isfinite(widened)
    return finite


def _quantize(rows: Array, quantization: str) -> tuple[Array, Array]:
    """PyTorch's packed rows, and whether each has a finite scale and bias."""
    low, high = rows.min(axis=1, keepdims=True), rows.max(axis=1, keepdims=True)
    if quantization == "q8":
        inverse = np.float32(255) / (high - low + np.float32(1e-8))
        codes = np.rint((rows - low) * inverse).clip(0, 255).astype(np.uint8)
        trailer = np.hstack([(high - low) / np.float32(255), low])
    else:
        # Codes are measured against the scale and bias as they will be stored.
        bias = low.astype(np.float16).astype(np.float32)
        scale = ((high - bias) / np.float32(15)).astype(np.float16).astype(np.float32)
        scale[scale == 0] = 1
        nibbles = np.rint((rows - bias) * np.reciprocal(scale)).clip(0, 15).astype(np.uint8)
        codes = nibbles[:, 0::2] | nibbles[:, 1::2] << 4
        trailer = np.hstack([scale, bias]).astype(np.float16)
    trailer_bytes = np.ascontiguousarray(trailer).view(np.uint8)
    return np.hstack([codes, trailer_bytes]), np.isfinite(trailer).all(axis=1)
