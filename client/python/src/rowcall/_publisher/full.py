"""Publishes whole tables."""

from .. import _dtypes
from .._errors import DataLossError, InvalidArgumentError, NotFoundError
from .._tables import Table
from .folder import ModelFolder, write_layer
from .part_file import Json
from .parts import write_base
from .storage import QUANTIZATIONS
from .version import check_base


def publish_full(
    folder: ModelFolder,
    tables: dict[str, Table],
    *,
    drop: set[str],
    stored: str | None,
    parts: int,
    strategy: str,
    metadata: dict[str, str],
    base: int | None,
) -> int:
    folder.create()
    # Only the answer under the commit's lock counts, but a mistake should not wait for the write.
    with folder.lock():
        _carry_over(folder, set(tables), drop, base)
    with folder.staging() as staging:
        written = {}
        for name, table in tables.items():
            as_type = stored or _dtypes.parse(table.rows.dtype).name
            entry = {
                "name": name,
                "dtype": "float32" if as_type in QUANTIZATIONS else as_type,
                "quantization": as_type if as_type in QUANTIZATIONS else "",
                "key_type": table.key_type,
                "row_shape": table.rows.shape[1:],
                "base_rows": len(table.rows),
            }
            layer = write_base(staging, name, table, as_type, parts, strategy)
            written[name] = write_layer(staging, entry, layer, len(table.rows))
        with folder.lock():
            kept = _carry_over(folder, set(tables), drop, base)
            return folder.commit(staging, "full", kept | written, metadata)


def _carry_over(
    folder: ModelFolder, replaced: set[str], drop: set[str], base: int | None
) -> dict[str, Json]:
    """The newest version's tables that are neither replaced nor dropped."""
    parent: Json = {"version": 0, "tables": {}}
    damage = None
    for version in folder.versions():
        try:
            parent = folder.manifest(version)
            break
        except DataLossError as error:
            damage = damage or error
    if damage and base is not None:
        raise damage
    check_base(parent, base)
    if unknown := sorted(drop - set(parent["tables"])):
        raise NotFoundError(f'{folder.path} has no table "{unknown[0]}" to drop')
    kept = {name: t for name, t in parent["tables"].items() if name not in replaced | drop}
    if not kept and not replaced:
        raise InvalidArgumentError("that would leave no tables; retire a model with `rowcall drop`")
    for name, table in kept.items():
        try:
            if damage:
                raise damage
            list(folder.layers(table["layer"]))
        except DataLossError as error:
            raise DataLossError(
                f'table "{name}" cannot carry over: {error}; publish or drop that table too, or '
                "`rowcall rollback` to a sound version"
            ) from None
    return kept
