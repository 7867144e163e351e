"""python -m rowcall convert, and python -m rowcall split."""

import argparse
import contextlib
import os
import re
import shlex
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from . import _dtypes, _safetensors
from ._errors import Error, InvalidArgumentError, require
from ._importers import read_tables, tabular
from ._tables import Table, check_distinct, show_key, to_keys, to_table

_SPLIT = "publish an ONNX model's large tables, and write the graph that looks them up"


def _add_split(split: argparse.ArgumentParser) -> None:
    split.add_argument("source", metavar="MODEL.onnx", type=Path)
    split.add_argument("repository", metavar="DIR", help="the repository to publish to")
    split.add_argument("dense", metavar="DENSE.onnx", type=Path, help="the graph to write")
    split.add_argument(
        "--model",
        metavar="M",
        help="what to publish as; by default, a name for this training",
    )
    split.add_argument(
        "--min-size",
        metavar="SIZE",
        type=_size,
        default="1MiB",
        help="smaller tables stay in the graph; by default, 1MiB",
    )


def _size(text: str) -> int:
    """As the programs read it: a bare K, M, G or T is binary."""
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([KMGT])(I?B)?|B)?", text.upper())
    if not found:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 4096, 64KiB or 1.5GB")
    unit: int = (1000 if found[3] == "B" else 1024) ** " KMGT".index(found[2] or " ")
    return int(float(found[1]) * unit)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m rowcall")
    summary = "write a file's embedding tables as safetensors, which the C++ tools read"
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    convert = commands.add_parser("convert", help=summary, description=summary)
    convert.add_argument(
        "file",
        metavar="FILE",
        help="a .pt file, checkpoint, Keras file, Spark model, Parquet, Feather or JSON Lines",
    )
    convert.add_argument(
        "out",
        metavar="OUT",
        type=Path,
        help="OUT.safetensors for the tables, or OUT.txt for a column of keys to give to --keys",
    )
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
    convert.add_argument("--key-column", metavar="COLUMN|none", help="the column of keys")
    convert.add_argument(
        "--row-column", metavar="COLUMN|none", help="for OUT.txt, the column with each key's row"
    )
    _add_split(commands.add_parser("split", help=_SPLIT, description=_SPLIT))
    arguments = parser.parse_args()
    if arguments.command == "split":
        return arguments
    if arguments.out.suffix not in (".safetensors", ".txt"):
        convert.error(f"the output's name must end in .safetensors or .txt, unlike {arguments.out}")
    if arguments.out.suffix == ".txt" and (arguments.tensor or arguments.parts_strategy):
        convert.error("OUT.txt gets only keys, so --tensor and --parts-strategy do not apply")
    if arguments.out.suffix != ".txt" and arguments.row_column:
        convert.error("--row-column applies only to OUT.txt")
    if arguments.tensor and any("=" in tensor for tensor in arguments.tensor):
        pairs = [tensor.split("=", 1) for tensor in arguments.tensor]
        if any(len(pair) < 2 for pair in pairs) or len(dict(pairs)) < len(pairs):
            convert.error("give every --tensor its own NAME=, or none of them")
        arguments.tensor = dict(pairs)
    return arguments


@contextlib.contextmanager
def _replacing(out: Path) -> Iterator[BinaryIO]:
    draft = out.with_name(f".{out.name}.{os.getpid()}")
    try:
        with draft.open("wb") as file:
            yield file
        draft.replace(out)
    finally:
        draft.unlink(missing_ok=True)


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
    with _replacing(out) as file:
        _safetensors.write(tensors, metadata, file.write)


def _convert_tables(arguments: argparse.Namespace) -> None:
    found = read_tables(
        arguments.file,
        tensors=arguments.tensor,
        parts_strategy=arguments.parts_strategy,
        key_column=arguments.key_column,
        lazy=True,
    )
    tables = {name: to_table(name, value) for name, value in found.items()}
    _write(tables, arguments.out)
    for name, table in tables.items():
        keys = "" if table.keys is None else f", {table.key_type} keys (in the file: no --keys)"
        print(f"{name}: {_dtypes.parse(table.rows.dtype).name} {list(table.rows.shape)}{keys}")
    flags = [word for name in tables for word in ("--table", f"{name}={arguments.out}:{name}")]
    print("To serve:", shlex.join(["rowcall", "up", *flags]))


def _convert_keys(arguments: argparse.Namespace) -> None:
    found = tabular.read_id_map(arguments.file, arguments.key_column, arguments.row_column)
    keys = to_keys(arguments.out.stem, found)
    check_distinct(arguments.out.stem, keys)
    strings = keys.dtype.kind == "O"
    for key in keys if strings else ():
        if re.search(rb"[\t\r\n]", key):
            raise InvalidArgumentError(
                f"a line of text cannot hold the key {show_key(key)}; publish from Python, with "
                "rowcall.Keyed(keys, rows)"
            )
    with _replacing(arguments.out) as file:
        file.writelines((b"%s\n" if strings else b"%d\n") % key for key in keys)
    key_type = "string" if strings else "integer"
    print(f"{len(keys)} {key_type} keys")
    print(
        "To use:", shlex.join(["--keys", f"NAME={arguments.out}", "--key-type", f"NAME={key_type}"])
    )


def _split(arguments: argparse.Namespace) -> None:
    require("onnx", "onnx", "split")
    from ._onnx.split import split

    files = arguments.source, arguments.repository, arguments.dense
    print(*split(*files, arguments.model, arguments.min_size), sep="\n")


def _main() -> int:
    arguments = _parse_arguments()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        if arguments.command == "split":
            _split(arguments)
        else:
            (_convert_keys if arguments.out.suffix == ".txt" else _convert_tables)(arguments)
    except (Error, ImportError, OSError, TypeError) as error:
        print(f"python -m rowcall {arguments.command}: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(_main())
