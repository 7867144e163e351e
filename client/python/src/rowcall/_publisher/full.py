"""Publishes whole tables."""

from .. import _dtypes
from .._errors import DataLossError, InvalidArgumentError, NotFoundError
from .._tables import Table
from .checks import Checks
from .folder import ModelFolder, write_layer
from .part_file import Json
from .parts import only_survey, write_base
from .storage import QUANTIZATIONS
from .survey import Survey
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
    checks: Checks,
) -> int:
    folder.create()
    # Only the answer under the commit's lock counts, but a mistake should not wait for the write.
    with folder.lock():
        _carry_over(folder, set(tables), drop, base)
    with folder.staging() as staging:
        written, surveys = {}, {}
        for name, table in tables.items():
            as_type = stored or _dtypes.parse(table.rows.dtype).name
            surveys[name] = survey = Survey(as_type, len(table.rows))
            if staging is None:
                only_survey(name, table, as_type, survey)
                continue
            entry = {
                "name": name,
                "dtype": "float32" if as_type in QUANTIZATIONS else as_type,
                "quantization": as_type if as_type in QUANTIZATIONS else "",
                "key_type": table.key_type,
                "row_shape": table.rows.shape[1:],
                "base_rows": len(table.rows),
            }
            layer = write_base(staging, name, table, as_type, parts, strategy, survey)
            written[name] = write_layer(staging, entry, layer, len(table.rows))
        with folder.lock():
            old, kept = _carry_over(folder, set(tables), drop, base)
            scales = {}
            for name, table in sorted(tables.items()):
                scales[name] = checks.of_whole(name, table, surveys[name], old.get(name))
                checks.of_new_name(name, [] if name in old else kept)
            checks.judge()
            if staging is None:
                return 0
            for name, scale in scales.items():
                written[name]["scale"] = scale._asdict()
            return folder.commit(staging, "full", kept | written, metadata)


def _carry_over(
    folder: ModelFolder, replaced: set[str], drop: set[str], base: int | None
) -> tuple[dict[str, Json], dict[str, Json]]:
    """The newest version's tables, and those of them that are neither replaced nor dropped."""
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
    return parent["tables"], kept
