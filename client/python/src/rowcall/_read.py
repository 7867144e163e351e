"""One lookup of a recorded graph, as PyTorch's operator and ONNX Runtime's both take it."""

from typing import TypedDict

from ._query import Combiner, Id, OnMissing

ONNX_DOMAIN = "ai.rowcall"
ONNX_OPERATOR = "Lookup"


class _Required(TypedDict):
    table: str
    row_shape: list[int]
    dtype: str


class Read(_Required, total=False):
    """docs/reference/onnx.md defines the fields. Its tensors are ids, offsets and weights."""

    combiner: Combiner
    offsets: bool
    window: bool
    weights: bool
    wrap: int
    padding_id: int
    max_norm: float
    norm_type: float
    on_missing: OnMissing
    default_id: Id


def count_tensors(read: Read) -> int:
    return 1 + read.get("offsets", False) + read.get("weights", False)
