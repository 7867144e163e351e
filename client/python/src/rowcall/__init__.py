"""Reads embedding tables from a Rowcall cluster, and publishes them to its repository.

rowcall.onnx, rowcall.torch and rowcall.tensorflow are imported on first use.
"""

import importlib
from typing import TYPE_CHECKING

from ._client import AsyncClient, Client
from ._credentials import Credentials
from ._description import Description, ModelInfo, ModelStatus, ServerInfo, TableHolding, TableInfo
from ._errors import (
    DataLossError,
    DeadlineExceededError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    OutOfRangeError,
    ResourceExhaustedError,
    UnauthenticatedError,
    UnavailableError,
)
from ._importers import read_tables
from ._native.clients import Engine, Router
from ._publish import publish
from ._query import Query, Sparse
from ._reply import Reply
from ._snapshot import Snapshot
from ._tables import Keyed
from ._top_k import Best, TopK

__version__ = "0.1.0"

__all__ = [
    "AsyncClient",
    "Best",
    "Client",
    "Credentials",
    "DataLossError",
    "DeadlineExceededError",
    "Description",
    "Engine",
    "Error",
    "FailedPreconditionError",
    "InvalidArgumentError",
    "Keyed",
    "ModelInfo",
    "ModelStatus",
    "NotFoundError",
    "OutOfRangeError",
    "Query",
    "Reply",
    "ResourceExhaustedError",
    "Router",
    "ServerInfo",
    "Snapshot",
    "Sparse",
    "TableHolding",
    "TableInfo",
    "TopK",
    "UnauthenticatedError",
    "UnavailableError",
    "publish",
    "read_tables",
]

if not TYPE_CHECKING:  # A checker would let any misspelt name pass.

    def __getattr__(name: str) -> object:
        if name in ("onnx", "torch", "tensorflow"):
            return importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
