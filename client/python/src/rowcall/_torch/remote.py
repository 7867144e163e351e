"""What the modules of rowcall.torch have in common."""

from collections.abc import Mapping
from typing import NoReturn

import torch

from .. import _dtypes
from .._client import Client
from .._description import TableInfo
from .._errors import InvalidArgumentError
from .._query import Query

_CANNOT_RECORD = (
    "{} cannot record a rowcall.torch.{}, because its rows are fetched by Python on each call; "
    "run the layer outside the recorded model and pass its result in, or use torch.compile "
    "without fullgraph"
)
_BREAKS_TAKE_A_MESSAGE = torch.__version__ >= "2.10"

# Older releases lack these two, and report an export too through is_fx_tracing().
_fx = torch.fx._symbolic_trace
_is_fx_tracing = getattr(_fx, "is_fx_symbolic_tracing", _fx.is_fx_tracing)
_is_exporting = getattr(torch.compiler, "is_exporting", lambda: False)


class Remote(torch.nn.Module):
    """What all the modules share: a client, a result type, and a refusal to be recorded."""

    _like: torch.Tensor

    def __init__(self, client: Client, dtype: torch.dtype) -> None:
        super().__init__()
        self.client = client
        # It follows .half() and .to(), as a weight would, and so decides the result's type.
        self.register_buffer("_like", torch.empty(0, dtype=dtype), persistent=False)

    def __prepare_scriptable__(self) -> NoReturn:
        raise RuntimeError(_CANNOT_RECORD.format("torch.jit.script", type(self).__name__))

    def _check_not_recorded(self) -> None:
        """A tracer cannot see the lookup, and would keep the example's rows as a constant."""
        if torch.compiler.is_dynamo_compiling():
            # Dynamo leaves its graph for a lookup. Where it may not, its error quotes this.
            if _BREAKS_TAKE_A_MESSAGE:
                reason = _CANNOT_RECORD.format("a single graph", type(self).__name__)
                torch._dynamo.graph_break(msg=reason)
            return
        if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
            tracer = "torch.jit.trace, which torch.onnx.export also uses,"
        elif _is_exporting():
            tracer = "torch.export"
        elif _is_fx_tracing():
            tracer = "torch.fx"
        else:
            return
        raise RuntimeError(_CANNOT_RECORD.format(tracer, type(self).__name__))

    def _fetch(self, queries: Mapping[int, Query], device: torch.device) -> list[torch.Tensor]:
        # torch.compile must not trace the client. disable() is slow to import, so only then.
        fetch = torch.compiler.disable(_fetch) if torch.compiler.is_compiling() else _fetch  # type: ignore[no-untyped-call]
        return [rows.to(device) for rows in fetch(self.client, queries)]


def find_tables(client: Client, names: list[str]) -> list[TableInfo]:
    if not isinstance(client, Client):
        raise TypeError(f"client must be a rowcall.Client, not {type(client).__name__}")
    cluster = client.describe()
    tables = [cluster.table(name, client.model) for name in names]
    for table in tables:
        if len(table.row_shape) != 1:
            raise InvalidArgumentError(
                f'table "{table.name}" has rows of shape {table.row_shape}, and a layer needs '
                "vectors; read it with client.lookup()"
            )
    return tables


def _fetch(client: Client, queries: Mapping[int, Query]) -> list[torch.Tensor]:
    return [to_torch(array) for array in client.lookup_many(queries)._arrays.values()]


def to_torch(array: _dtypes.Array) -> torch.Tensor:
    if array.dtype == _dtypes.BFLOAT16:
        return torch.from_numpy(array.view("<i2")).view(torch.bfloat16)
    return torch.from_numpy(array)
