"""What the modules of rowcall.torch have in common."""

from collections.abc import Sequence
from typing import Any, NoReturn

import torch

from .._client import Client
from .._description import TableInfo
from .._errors import InvalidArgumentError
from .._read import Read
from . import operator

_CANNOT_RECORD = (
    "{} cannot record a rowcall.torch.{}, because its rows are fetched on each call; {}"
)
_USE_EXPORT = "use torch.export, torch.compile, or torch.onnx.export with dynamo=True"
_RUN_OUTSIDE = (
    "run the layer outside the recorded model and pass its result in, or use torch.compile "
    "without fullgraph"
)
_BREAKS_TAKE_A_MESSAGE = torch.__version__ >= "2.10"

# Older releases have only the second.
_fx = torch.fx._symbolic_trace
_is_fx_tracing = getattr(_fx, "is_fx_symbolic_tracing", _fx.is_fx_tracing)


class Remote(torch.nn.Module):
    """What all the modules share: a client, a result type, and how they are recorded."""

    _like: torch.Tensor

    def __init__(self, client: Client, dtype: torch.dtype) -> None:
        super().__init__()
        self.client = client
        # It follows .half() and .to(), as a weight would, and so decides the result's type.
        self.register_buffer("_like", torch.empty(0, dtype=dtype), persistent=False)

    def __prepare_scriptable__(self) -> NoReturn:
        raise self._refusal("torch.jit.script", _USE_EXPORT)

    def _refusal(self, tracer: str, advice: str) -> RuntimeError:
        return RuntimeError(_CANNOT_RECORD.format(tracer, type(self).__name__, advice))

    def _check_not_traced(self) -> None:
        """These tracers cannot see the lookup, and would keep the example's rows as a constant."""
        if torch.compiler.is_compiling():
            return
        if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
            raise self._refusal("torch.jit.trace, which the older ONNX exporter uses,", _USE_EXPORT)
        if _is_fx_tracing():
            raise self._refusal("torch.fx", _USE_EXPORT)

    def _check_not_recorded(self) -> None:
        """For a module whose lookup no operator can stand for."""
        self._check_not_traced()
        if torch.compiler.is_dynamo_compiling():
            # Dynamo leaves its graph for the lookup. Where it may not, its error quotes this.
            if _BREAKS_TAKE_A_MESSAGE:
                name = type(self).__name__
                reason = _CANNOT_RECORD.format("a single graph", name, _RUN_OUTSIDE)
                torch._dynamo.graph_break(msg=reason)
        elif torch.compiler.is_compiling():
            raise self._refusal("torch.export", _RUN_OUTSIDE)

    def _read_of(self, table: str, row_shape: Sequence[int], **fields: Any) -> Read:
        dtype = str(self._like.dtype).removeprefix("torch.")
        given: Any = {name: value for name, value in fields.items() if value is not None}
        return {"table": table, "row_shape": list(row_shape), "dtype": dtype, **given}  # type: ignore[typeddict-item]

    def _fetch(self, reads: list[Read], tensors: list[Any]) -> list[torch.Tensor]:
        if not torch.compiler.is_compiling():
            return operator.fetch(self.client, reads, tensors)
        if all(isinstance(tensor, torch.Tensor) for tensor in tensors):
            return operator.record(self.client, reads, tensors)
        # No graph holds numpy's string keys.
        self._check_not_recorded()
        fetch = torch.compiler.disable(operator.fetch)  # type: ignore[no-untyped-call]
        results: list[torch.Tensor] = fetch(self.client, reads, tensors)
        return results


def find_tables(client: Client, names: list[str]) -> list[TableInfo]:
    if not isinstance(client, Client):
        raise TypeError(
            f"client must be a rowcall.Client, Router or Engine, not {type(client).__name__}"
        )
    cluster = client.describe()
    tables = [cluster.table(name, client.model) for name in names]
    for table in tables:
        if len(table.row_shape) != 1:
            raise InvalidArgumentError(
                f'table "{table.name}" has rows of shape {table.row_shape}, and a layer needs '
                "vectors; read it with client.lookup()"
            )
    return tables
