"""Reads and writes ONNX files, whose large tensors may be in files beside them."""

import contextlib
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto, external_data_helper, numpy_helper

from .. import _arrays, _dtypes
from .._dtypes import Array
from .._errors import InvalidArgumentError

# A Protobuf message holds 2 GiB.
_MOST_INLINE_BYTES = 2**30


def load(path: Path) -> ModelProto:
    """Leaves external data where it is."""
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        raise InvalidArgumentError(f"{path} is not an ONNX model, or is cut short") from None
    if not model.graph.node:
        raise InvalidArgumentError(f"{path} is not an ONNX model with any node in it")
    return onnx.inliner.inline_local_functions(model) if model.functions else model


def size_of(tensor: TensorProto) -> int:
    itemsize: int = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    return math.prod(tensor.dims) * itemsize


def read_rows(tensor: TensorProto, dtype: str, folder: Path) -> Array:
    """External data is mapped, not read."""
    if not external_data_helper.uses_external_data(tensor):
        return _arrays.to_numpy(numpy_helper.to_array(tensor))
    where = external_data_helper.ExternalDataInfo(tensor)
    location, offset = Path(where.location), where.offset or 0
    if location.is_absolute() or ".." in location.parts:
        raise InvalidArgumentError(f'"{tensor.name}" is in {location}, outside the model\'s folder')
    path = folder / location
    if not path.is_file():
        raise InvalidArgumentError(f'"{tensor.name}" is in {path}; copy that beside the model')
    if path.stat().st_size < offset + size_of(tensor):
        raise InvalidArgumentError(f'{path} is cut short: "{tensor.name}" ends beyond it')
    return np.memmap(path, _dtypes.BY_NAME[dtype].numpy, "r", offset, tuple(tensor.dims))


def load_weights(model: ModelProto, folder: Path) -> None:
    try:
        external_data_helper.load_external_data_for_model(model, str(folder))
    except (onnx.checker.ValidationError, ValueError) as error:
        raise InvalidArgumentError(f"the model's external data cannot be read: {error}") from None


@contextlib.contextmanager
def saving(model: ModelProto, path: Path) -> Iterator[None]:
    """Writes a draft, which takes the place of `path` if the block succeeds."""
    large = sum(map(size_of, model.graph.initializer)) > _MOST_INLINE_BYTES
    with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as name:
        draft, data = Path(name, path.name), Path(name, f"{path.name}.data")
        onnx.save(model, draft, "protobuf", save_as_external_data=large, location=data.name)
        yield
        if large:
            data.replace(path.with_name(data.name))
        draft.replace(path)
