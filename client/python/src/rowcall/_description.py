"""What Client.describe() returns. proto/rowcall/v1/description.proto defines each field."""

from collections.abc import Sequence
from dataclasses import dataclass

from . import _dtypes
from ._errors import FailedPreconditionError, InvalidArgumentError, NotFoundError
from ._protobuf import Reader


@dataclass(frozen=True)
class TableInfo:
    """One table of one version."""

    name: str
    dtype: str
    quantization: str | None  # "q8" or "q4"
    key_type: str  # "dense", "integer" or "string"
    rows: int
    base_rows: int
    row_shape: tuple[int, ...]


@dataclass(frozen=True)
class ModelInfo:
    """The version of a model that lookups read."""

    name: str
    version: int
    content_id: str
    created_unix: int
    metadata: dict[str, str]
    tables: dict[str, TableInfo]


@dataclass(frozen=True)
class TableHolding:
    """What one server holds of one table."""

    rows: int
    bytes: int
    mirrored: bool
    on_disk: bool = False
    disk_bytes: int = 0


@dataclass(frozen=True)
class ModelStatus:
    """Where one server stands with one model. Version 0 means none."""

    serving: int
    next: int
    loading: int
    held: tuple[int, ...]
    refused: dict[int, str]
    tables: dict[str, TableHolding]


@dataclass(frozen=True)
class ServerInfo:
    """One server of a cluster."""

    address: str
    shard: int | None
    ready: bool
    problem: str
    models: dict[str, ModelStatus]
    transport: str = ""


@dataclass(frozen=True)
class Description:
    """The cluster as the answering server sees it."""

    shards: int
    strategy: str
    max_ids: int
    max_reply_bytes: int
    models: dict[str, ModelInfo]
    servers: tuple[ServerInfo, ...]

    def table(self, name: str, model: str | None = None) -> TableInfo:
        """Finds a table. Without `model`, it is in the only one, or else in "default"."""
        model = choose_model(self, model)
        tables = self.models[model].tables
        if name not in tables:
            raise NotFoundError(
                f'model "{model}" has no table "{name}"; it has: {", ".join(tables)}'
            )
        return tables[name]


def choose_model(cluster: Description, model: str | None) -> str:
    served = ", ".join(cluster.models) or "none"
    if not model:
        model = next(iter(cluster.models)) if len(cluster.models) == 1 else "default"
        if model not in cluster.models:
            raise InvalidArgumentError(f"pass model= to the client; being served: {served}")
    if model not in cluster.models:
        raise NotFoundError(f'there is no model "{model}"; being served: {served}')
    return model


def check_row_shape(table: str, found: Sequence[int], expected: tuple[int, ...]) -> None:
    """A later version may give a table other rows than a layer or graph was made for."""
    if tuple(found) != expected:
        raise FailedPreconditionError(
            f'table "{table}" now has rows of shape {tuple(found)}, but the layer or graph was '
            f"made for {expected}; make it again for this version, or roll the version back"
        )


def decode_description(message: bytes) -> Description:
    reply = Reader(message)
    return Description(
        shards=reply.integer(1),
        strategy={1: "mod", 2: "div"}.get(reply.integer(2), "unknown"),
        max_ids=reply.integer(3),
        max_reply_bytes=reply.integer(4),
        models={model.name: model for model in map(_model, reply.messages(5))},
        servers=tuple(map(_server, reply.messages(6))),
    )


def _model(model: Reader) -> ModelInfo:
    return ModelInfo(
        name=model.text(1),
        version=model.integer(2),
        content_id=model.text(3),
        created_unix=model.integer(4),
        metadata={entry.text(1): entry.text(2) for entry in model.messages(5)},
        tables={table.name: table for table in map(_table, model.messages(6))},
    )


def _table(table: Reader) -> TableInfo:
    dtype = _dtypes.BY_NUMBER.get(table.integer(2))
    return TableInfo(
        name=table.text(1),
        dtype=dtype.name if dtype else "unknown",
        quantization={0: None, 1: "q8", 2: "q4"}.get(table.integer(3), "unknown"),
        key_type={1: "dense", 2: "integer", 3: "string"}.get(table.integer(4), "unknown"),
        rows=table.integer(5),
        base_rows=table.integer(6),
        row_shape=table.integers(7),
    )


def _server(server: Reader) -> ServerInfo:
    return ServerInfo(
        address=server.text(1),
        shard=server.integer(2) if server.has(2) else None,
        ready=bool(server.integer(3)),
        problem=server.text(4),
        models={status.text(1): _status(status) for status in server.messages(5)},
        transport=server.text(6),
    )


def _status(status: Reader) -> ModelStatus:
    return ModelStatus(
        serving=status.integer(2),
        next=status.integer(3),
        loading=status.integer(4),
        held=status.integers(5),
        refused={entry.integer(1): entry.text(2) for entry in status.messages(6)},
        tables={
            table.text(1): TableHolding(
                table.integer(2),
                table.integer(3),
                bool(table.integer(4)),
                bool(table.integer(5)),
                table.integer(6),
            )
            for table in status.messages(7)
        },
    )
