"""The element types, as the API, numpy and safetensors each spell them."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._errors import InvalidArgumentError, require

Array: TypeAlias = NDArray[Any]

# numpy has no bfloat16. This type carries the bits, so that ml_dtypes is needed only to hand
# them to a caller as a numpy array.
BFLOAT16 = np.dtype([("bfloat16", "<u2")])


class DType(NamedTuple):
    name: str
    number: int
    numpy: np.dtype[Any]
    safetensors: str

    @property
    def floating(self) -> bool:
        return "float" in self.name


_ALL = (
    DType("float16", 1, np.dtype("<f2"), "F16"),
    DType("bfloat16", 2, BFLOAT16, "BF16"),
    DType("float32", 3, np.dtype("<f4"), "F32"),
    DType("float64", 4, np.dtype("<f8"), "F64"),
    DType("int8", 5, np.dtype("i1"), "I8"),
    DType("uint8", 6, np.dtype("u1"), "U8"),
    DType("int16", 7, np.dtype("<i2"), "I16"),
    DType("int32", 8, np.dtype("<i4"), "I32"),
    DType("int64", 9, np.dtype("<i8"), "I64"),
    DType("bool", 10, np.dtype("?"), "BOOL"),
)
BY_NAME = {dtype.name: dtype for dtype in _ALL}
BY_NUMBER = {dtype.number: dtype for dtype in _ALL}


def parse(spelling: Any) -> DType:
    """Takes a name, or a type of numpy, PyTorch or TensorFlow."""
    if isinstance(spelling, type):
        spelling = np.dtype(spelling)
    if isinstance(spelling, np.dtype) and spelling == BFLOAT16:
        return BY_NAME["bfloat16"]
    name = str(getattr(spelling, "name", spelling)).removeprefix("torch.")
    if name not in BY_NAME:
        raise InvalidArgumentError(f"dtype {name} is not one of {', '.join(BY_NAME)}")
    return BY_NAME[name]


def for_caller(array: Array) -> Array:
    """Gives bfloat16 values their usual type."""
    if array.dtype != BFLOAT16:
        return array
    purpose = 'without dtype="float32", a numpy array of bfloat16 rows'
    bfloat16: np.dtype[Any] = np.dtype(require("ml_dtypes", "bfloat16", purpose).bfloat16)
    return array.view(bfloat16)


def cast(array: Array, dtype: DType) -> Array:
    """Rounds to the nearest value of `dtype`, and to the even one on a tie."""
    if array.dtype == dtype.numpy:
        return array
    if array.dtype == BFLOAT16:
        array = (array.view("<u2").astype(np.uint32) << np.uint32(16)).view(np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        if dtype.numpy != BFLOAT16:
            return array.astype(dtype.numpy, copy=False)
        single = array.astype(np.float32)
    # Rounding to odd on the way through float32 keeps a float64 from being rounded twice.
    bits = (single.view(np.uint32) - (np.abs(single) > np.abs(array))) | (single != array)
    rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    halves: Array = np.where(np.isnan(single), bits >> 16 | 0x40, rounded)
    return halves.astype("<u2").view(BFLOAT16)
