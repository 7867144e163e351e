"""What a publish learns of a table's values as they stream past."""

import math

import numpy as np

from .. import _dtypes
from .._dtypes import Array
from .storage import QUANTIZATIONS, dequantize, scale_and_bias

_SAMPLED_ROWS = 4096
# Multiples of it are spread evenly, and fall in with no pattern of the rows.
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_FLOAT64 = _dtypes.BY_NAME["float64"]


class Survey:
    """Costs a small part of what writing the rows does.

    Every value's bits are scanned for the largest, which is a NaN or an infinity if any is. Only a
    few thousand rows are converted to take their norms.
    """

    def __init__(self, stored: str, rows: int) -> None:
        self._stored = stored
        self._sampled_below = np.uint64((2**64 - 1) // (rows // _SAMPLED_ROWS + 1))
        self._norms: dict[int, float] = {}  # Of the sample, by row.
        self.rows = 0
        self.not_finite = 0  # Rows that have a NaN or an infinity.
        self.not_finite_row = 0
        self.largest = 0.0  # Magnitude, in the other rows. 0 for integer types.
        self.largest_row = 0

    def add(self, chunk: Array) -> None:
        """Takes the next rows, as they are stored."""
        first, self.rows = self.rows, self.rows + len(chunk)
        with np.errstate(all="ignore"):
            self._sample(chunk, first)
            self._scan(chunk, first)

    def zeros(self) -> tuple[float, int]:
        """The share of the sample that is all zeros, and the first such row."""
        rows = [row for row, norm in self._norms.items() if norm == 0]
        return len(rows) / max(len(self._norms), 1), min(rows, default=0)

    def median(self) -> tuple[float, int]:
        """The median norm of the sampled rows that are finite and not zero, and its row."""
        norms = sorted((norm, row) for row, norm in self._norms.items() if 0 < norm < math.inf)
        return norms[len(norms) // 2] if norms else (0, 0)

    def _sample(self, chunk: Array, first: int) -> None:
        rows = np.arange(first, self.rows, dtype=np.uint64)
        at = np.flatnonzero(rows * _GOLDEN_RATIO <= self._sampled_below)
        values = _dtypes.cast(dequantize(chunk[at], self._stored), _FLOAT64)
        norms = np.sqrt(np.square(values).sum(axis=tuple(range(1, values.ndim))))
        self._norms.update(zip((first + at).tolist(), norms.tolist(), strict=True))

    def _scan(self, chunk: Array, first: int) -> None:
        if self._stored in QUANTIZATIONS:
            scale, bias = (part.astype(float) for part in scale_and_bias(chunk, self._stored))
            chunk = np.hstack([bias, bias + scale * (255 if self._stored == "q8" else 15)])
        elif not _dtypes.BY_NAME[self._stored].floating:
            return
        if _largest(chunk[np.newaxis])[0] <= self.largest:
            return
        by_row = _largest(chunk)
        bad = np.flatnonzero(~np.isfinite(by_row))
        if bad.size and not self.not_finite:
            self.not_finite_row = first + int(bad[0])
        self.not_finite += bad.size
        by_row[bad] = 0
        if by_row.max() > self.largest:
            self.largest, self.largest_row = float(by_row.max()), first + int(by_row.argmax())


def _largest(rows: Array) -> Array:
    """Each row's largest magnitude.

    Without their sign, floats are ordered as their bits are, with NaN highest. The highest bits
    are a positive value's if read as signed and a negative one's if not, so nothing is copied.
    """
    signed, unsigned = (np.dtype(f"<{kind}{rows.itemsize}") for kind in "iu")
    axes = tuple(range(1, rows.ndim))
    negative = rows.view(unsigned).max(axis=axes).view(signed) & np.iinfo(signed).max
    bits = np.maximum(rows.view(signed).max(axis=axes), negative)
    return _dtypes.cast(bits.view(rows.dtype), _FLOAT64)
