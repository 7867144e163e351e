"""Finds the files that make up a table, at a path or a URL."""

import errno
import itertools
import os
import re
import urllib.parse
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.fs

from ..._errors import InvalidArgumentError
from .. import formats
from .frame import Frame
from .readers import File, is_one_line, open_part

# The folders of these formats keep files whose rows were deleted, replaced or never committed.
# Each is known by a path within it, and has its own library.
_LOGGED = {
    r"_delta_log": (
        "a Delta Lake table",
        "pass deltalake.DeltaTable(path).to_pyarrow_dataset() in place of the path, or export",
    ),
    r"metadata/[^/]*\.metadata\.json(\.gz)?": (
        "an Iceberg table",
        "pass PyIceberg's table.scan().to_arrow() in place of the path, or export",
    ),
    r"\.hoodie(_partition_metadata[^/]*)?": ("a Hudi table", "export"),
    r"snapshot/snapshot-\d+": ("a Paimon table", "export"),
    r"_spark_metadata": ("the output of a Spark stream", "export"),
}


class Location:
    """A file or folder, on any file system that pyarrow has."""

    def __init__(self, source: str | Path) -> None:
        """A string is a URL."""
        url, source = isinstance(source, str), str(source)
        # A URL can hold a password or a token.
        self.source = re.sub(r"(?<=://)[^/]*:.*@|\?.*", "", source) if url else source
        if not url:
            self.system, path = pyarrow.fs.LocalFileSystem(), os.path.abspath(source)
        else:
            try:
                uri = re.sub(r"^s3[an]:", "s3:", source)  # Hadoop's names for S3.
                self.system, path = pyarrow.fs.FileSystem.from_uri(uri)
            except (pa.ArrowException, OSError) as error:
                said = str(error).replace(uri, self.source)
                raise InvalidArgumentError(
                    f"pyarrow cannot open {self.source} ({said}); copy it to this machine"
                ) from None
        self.path = PurePosixPath(path)

    @property
    def stem(self) -> str:
        return PurePosixPath(re.sub(r"\.(gz|bz2|zst|lz4)$", "", self.path.name)).stem

    def list(self, folder: PurePosixPath, *, recursive: bool = False) -> Any:
        selector = pyarrow.fs.FileSelector(str(folder), allow_not_found=True, recursive=recursive)
        return self.system.get_file_info(selector)

    def file(self, info: Any) -> File:
        inside = PurePosixPath(info.path).relative_to(self.path)
        source = f"{self.source.rstrip('/')}/{inside}" if inside.parts else self.source
        with self.system.open_input_file(info.path) as opened:
            start = opened.read(formats.START_BYTES)
        return File(source, self.system, info, start, formats.recognise(info.base_name, start))


def open_frames(location: Location) -> dict[str, Frame]:
    """The one frame that is there, or those of a Spark model by their folders' names."""
    info = location.system.get_file_info(str(location.path))
    if info.type == pyarrow.fs.FileType.NotFound:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), location.source)
    if info.is_file:
        return {"": Frame(location.source, [open_part(_check_file(location.file(info)))])}

    found = {
        PurePosixPath(info.path).relative_to(location.path): info
        for info in location.list(location.path, recursive=True)
    }
    _refuse_logged(location, list(found))
    for path in found:
        if path.name == "_temporary" and path.with_name("_SUCCESS") not in found:
            raise InvalidArgumentError(
                f"{location.source} has {path} and no _SUCCESS, so the job that writes it is "
                "running or has failed; wait for it, or run it again"
            )
    files = {
        path: location.file(found[path])
        for path in sorted(found, key=_numeric_order)
        if found[path].is_file and not any(part.startswith(("_", ".")) for part in path.parts)
    }
    folders = _model_folders(location.source, list(files))
    return {
        folder.name: _join(
            f"{location.source.rstrip('/')}/{folder}" if folder.parts else location.source,
            {p.relative_to(folder): file for p, file in files.items() if p.is_relative_to(folder)},
        )
        for folder in folders or [PurePosixPath()]
    }


def _check_file(file: File) -> File:
    if file.format in (formats.HDF5, formats.PICKLE, formats.ZIP):
        raise InvalidArgumentError(
            f"{file.source} is {file.format}, which is not read from a URL; copy it to this machine"
        )
    if file.format not in formats.TABULAR:
        raise formats.unreadable(file.source, file.format)
    named_lines = re.search(r"\.(jsonl|ndjson)\b", file.info.base_name)
    if file.format == formats.JSON_LINES and not named_lines and is_one_line(file):
        raise formats.unreadable(file.source, formats.JSON_DOCUMENT)
    return file


def _numeric_order(path: PurePosixPath) -> list[list[Any]]:
    """Puts part-2 before part-10."""
    return [
        [int(run) if at % 2 else run for at, run in enumerate(re.split(r"([0-9]+)", part))]
        for part in path.parts
    ]


def _refuse_logged(location: Location, inside: list[PurePosixPath]) -> None:
    # The folder may be a partition of such a table, or the one that holds its data.
    root, paths = location.path, list(map(str, inside))
    while "=" in root.name or root.name == "data":
        root = root.parent
        for mark in "_delta_log", "_spark_metadata", "metadata":
            try:
                paths += [f"{mark}/{info.base_name}" for info in location.list(root / mark)]
            except OSError:  # Not a folder, or not this user's to read.
                continue
    for pattern, (kind, advice) in _LOGGED.items():
        if any(re.search(f"(^|/){pattern}(/|$)", path) for path in paths):
            raise InvalidArgumentError(
                f"{location.source} holds files of {kind}, and only its log says which rows are "
                f"current; {advice} the table to plain Parquet"
            )


def _model_folders(source: str, paths: list[PurePosixPath]) -> list[PurePosixPath]:
    """The folders of data in a model that Spark saved. Any other folder has none."""
    folders = {path.parent for path in paths}
    saved = any(str(path).startswith("metadata/part-") for path in paths)
    if not saved and set(map(str, folders)) != {"userFactors", "itemFactors"}:
        return []
    stages = sorted({path.parts[1] for path in folders if path.match("stages/*/metadata")})
    if stages:
        raise InvalidArgumentError(
            f"{source} is a Spark pipeline, whose earlier stages may renumber the ids; pass the "
            f"folder of one stage: {', '.join(f'stages/{stage}' for stage in stages)}"
        )
    return sorted(folder for folder in folders if folder.parts and folder.name != "metadata")


def _join(source: str, files: dict[PurePosixPath, File]) -> Frame:
    kinds = {path: file.format for path, file in files.items()}
    kind = next((kind for kind in formats.TABULAR if kind in kinds.values()), None)
    if kind is None:
        if not files:
            raise InvalidArgumentError(f"{source} has no files of data")
        first = next(iter(files.values()))
        raise formats.unreadable(first.source, first.format)
    suffixes = {path.suffix for path in files if kinds[path] == kind}
    warnings, chosen = [], {}
    for path, file in files.items():
        if kinds[path] == kind:
            chosen[path] = open_part(file)
        elif kinds[path] == formats.EMPTY and (kind == formats.JSON_LINES or not path.suffix):
            continue  # Hadoop's tasks leave these when they have no rows.
        elif path.suffix in suffixes:
            raise InvalidArgumentError(
                f"{file.source} is {kinds[path]}, but the files beside it are {kind}; write it "
                "again, or move it away"
            )
        else:
            warnings.append(f"left out {path}, which is {kinds[path]} and not {kind}")

    parts = [path for path in files if kinds[path] in (kind, formats.EMPTY)]
    _check_count(source, parts)
    for name, values in _partitions(list(chosen)).items():
        for path, value in values.items():
            chosen[path].implied[name] = value
    # A writer tells its parts apart by numbers, and its partitions by values.
    words = {tuple(p for p in path.parts if not re.search(r"[0-9=]", p)) for path in chosen}
    if len(words) > 1:
        first_two = " and ".join("/".join(some) or "the others" for some in sorted(words)[:2])
        warnings.append(f"joined {first_two} into one table; if they are two, pass each by itself")
    frame = Frame(source, list(chosen.values()), warnings)
    frame.gap = _find_gap(parts)
    return frame


def _check_count(source: str, paths: list[PurePosixPath]) -> None:
    """Names such as train-00000-of-00003 say how many files there are."""
    groups: dict[PurePosixPath, list[tuple[int, int]]] = {}
    for path in paths:
        if match := re.match(r"(.*?)([0-9]+)[-_]of[-_]([0-9]+)", path.name):
            group = groups.setdefault(path.with_name(f"{match[1]}*"), [])
            group.append((int(match[2]), int(match[3])))
    for pattern, group in groups.items():
        for _, total in group:
            if not total == len(group) == len(set(group)):
                raise InvalidArgumentError(
                    f"{source} has {len(group)} files named {pattern}, and they are not the "
                    f"{total} parts that their names count; add the missing ones, and move away "
                    "those of other exports"
                )


def _find_gap(paths: list[PurePosixPath]) -> str | None:
    """Where the first number that tells two neighbours apart skips a value."""
    for before, after in itertools.pairwise(paths):
        numbers = (map(int, re.findall(r"[0-9]+", str(path))) for path in (before, after))
        low, high = next(((a, b) for a, b in zip(*numbers, strict=False) if a != b), (0, 0))
        if high - low > 1:
            return f"between {before} and {after}"
        if low > 1 and before == paths[0]:
            return f"before {before}"
    return None


def _partitions(paths: list[PurePosixPath]) -> dict[str, dict[PurePosixPath, Any]]:
    """The columns that folders named COLUMN=VALUE stand for."""
    columns: dict[str, dict[PurePosixPath, Any]] = {}
    for path in paths:
        for name, equals, value in (part.partition("=") for part in path.parent.parts):
            if equals and value != "__HIVE_DEFAULT_PARTITION__":
                columns.setdefault(name, {})[path] = urllib.parse.unquote(value)
    for values in columns.values():
        # pyarrow's own rule would turn the key 007 into 7.
        if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", value) for value in values.values()):
            values.update({path: int(value) for path, value in values.items()})
    return columns
