"""python -m rowcall convert FILE OUT.safetensors"""

import argparse
import os
import shlex
import sys
import warnings
from pathlib import Path

from . import _dtypes, _safetensors
from ._errors import Error, InvalidArgumentError
from ._importers import read_tables
from ._tables import Table, to_table


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m rowcall")
    summary = "write a file's embedding tables as safetensors, which the C++ tools read"
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    convert = commands.add_parser("convert", help=summary, description=summary)
    convert.add_argument(
        "file", metavar="FILE", help="a .pt file, TensorFlow checkpoint, Keras file or Parquet"
    )
    convert.add_argument("out", metavar="OUT.safetensors", type=Path)
    convert.add_argument(
        "--tensor",
        action="append",
        metavar="[NAME=]TENSOR",
        help="take this tensor, layer or column, not those that look like embeddings; repeatable",
    )
    convert.add_argument(
        "--parts-strategy",
        choices=["mod", "div"],
        help="what a checkpoint's partitioned variables were trained with",
    )
    convert.add_argument("--key-column", metavar="COLUMN|none", help="Parquet's column of keys")
    arguments = parser.parse_args()
    if arguments.out.suffix != ".safetensors":
        convert.error(f"the output's name must end in .safetensors, unlike {arguments.out}")
    if arguments.tensor and any("=" in tensor for tensor in arguments.tensor):
        pairs = [tensor.split("=", 1) for tensor in arguments.tensor]
        if any(len(pair) < 2 for pair in pairs) or len(dict(pairs)) < len(pairs):
            convert.error("give every --tensor its own NAME=, or none of them")
        arguments.tensor = dict(pairs)
    return arguments


def _write(tables: dict[str, Table], out: Path) -> None:
    if "__metadata__" in tables:
        raise InvalidArgumentError("safetensors reserves the name __metadata__; use --tensor NAME=")
    tensors = []
    metadata: dict[str, str] = {}
    for name, table in tables.items():
        # No table's name has a slash, so these names are free.
        keys = [] if table.keys is None else _safetensors.from_keys(table.keys, f"{name}/")
        tensors += [*keys, _safetensors.from_array(name, table.rows)]
        metadata |= _safetensors.key_metadata(name, keys)
    draft = out.with_name(f".{out.name}.{os.getpid()}")
    try:
        with draft.open("wb") as file:
            _safetensors.write(tensors, metadata, file.write)
        draft.replace(out)
    finally:
        draft.unlink(missing_ok=True)


def _main() -> int:
    arguments = _parse_arguments()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        found = read_tables(
            arguments.file,
            tensors=arguments.tensor,
            parts_strategy=arguments.parts_strategy,
            key_column=arguments.key_column,
            lazy=True,
        )
        tables = {name: to_table(name, value) for name, value in found.items()}
        _write(tables, arguments.out)
    except (Error, ImportError, OSError, TypeError) as error:
        print(f"python -m rowcall convert: {error}", file=sys.stderr)
        return 1
    for name, table in tables.items():
        keys = "" if table.keys is None else f", {table.key_type} keys (in the file: no --keys)"
        print(f"{name}: {_dtypes.parse(table.rows.dtype).name} {list(table.rows.shape)}{keys}")
    flags = [word for name in tables for word in ("--table", f"{name}={arguments.out}:{name}")]
    print("To serve:", shlex.join(["rowcall", "up", *flags]))
    return 0


if __name__ == "__main__":
    sys.exit(_main())
