"""A model's folder: reading its versions, and the steps that add one."""

import contextlib
import json
import os
import re
import shutil
import time
import uuid
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import xxhash
from numpy.typing import DTypeLike

from .._dtypes import Array
from .._errors import DataLossError, FailedPreconditionError, NotFoundError
from .part_file import Json

_FORMAT = 1
_SEAL_BYTES = 31


class ModelFolder:
    """Links and parts that it returns always have their `version` filled in.

    For a dry run, it creates and locks nothing, and has no staging folder.
    """

    def __init__(self, repository: Path, model: str, *, dry_run: bool = False) -> None:
        self.dry_run = dry_run
        self._repository = repository
        self.path = repository / model

    def create(self) -> None:
        if self.dry_run:
            return
        marker = self._repository / "repository.json"
        if not marker.exists():
            self._repository.mkdir(parents=True, exist_ok=True)
            with _locked(self._repository):
                if not marker.exists():
                    fields = {"format_version": _FORMAT, "id": str(uuid.uuid4())}
                    draft = self._repository / ".repository.json"
                    _write(draft, json.dumps(fields).encode())
                    draft.rename(marker)
        _check_format(marker, _parse(marker, marker.read_bytes()))
        if not self.path.exists():
            self.path.mkdir(exist_ok=True)
            _sync(self._repository)

    def lock(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext() if self.dry_run else _locked(self.path)

    @contextlib.contextmanager
    def staging(self) -> Iterator[Path | None]:
        """A folder to write a version in, which is removed unless it is committed."""
        if self.dry_run:
            yield None
            return
        path = self.path / f".staging-{uuid.uuid4()}"
        with contextlib.ExitStack() as stack:
            with self.lock():
                self._remove_abandoned()
                path.mkdir()
                stack.callback(shutil.rmtree, path, ignore_errors=True)
                stack.enter_context(_locked(path))
            yield path

    def commit(
        self, staging: Path, kind: str, tables: dict[str, Json], metadata: dict[str, str]
    ) -> int:
        """Publishes a staging folder as the next version. The caller holds the lock."""
        version = max(self._numbers(), default=0) + 1
        names = sorted(tables)
        lines = (line for name in names for line in (name, tables[name]["layer"]["content_id"]))
        manifest = {
            "format_version": _FORMAT,
            "version": version,
            "kind": kind,
            "created_unix": int(time.time()),
            "metadata": metadata,
            "content_id": _hash_lines(lines),
            "tables": [tables[name] for name in names],
        }
        _write_sealed(staging / "manifest.json", manifest)
        (staging / ".lock").unlink()
        _sync(staging)
        staging.rename(self.path / str(version))
        _sync(self.path)
        return version

    def versions(self) -> Iterator[int]:
        """Those that exist, newest first."""
        for number in sorted(self._numbers(), reverse=True):
            if (self.path / str(number) / "manifest.json").exists():
                yield number
            elif (self.path / str(number) / "dropped").exists():
                return

    def manifest(self, version: int) -> Json:
        """With its tables by name."""
        path = self.path / str(version) / "manifest.json"
        manifest = _read_sealed(path)
        _check_format(path, manifest)
        if int(manifest["version"]) != version:
            raise DataLossError(f"{path} belongs to version {manifest['version']}")
        manifest["version"] = version
        manifest["tables"] = {table["name"]: table for table in manifest.get("tables", [])}
        for table in manifest["tables"].values():
            _fill_in(table["layer"], version)
        return manifest

    def pin(self, version: int | None) -> Json:
        """The manifest of that version or the newest, which `prune` keeps while this lives."""
        import fcntl  # Windows lacks it, and can still use the client.

        if version is None and (version := next(self.versions(), None)) is None:
            if self._numbers():
                raise NotFoundError(f"{self.path} was dropped; version= can name an earlier one")
            models = sorted(p.name for p in self._repository.iterdir() if p.is_dir())
            raise NotFoundError(f"{self.path} has no version; model= can be one of {models}")
        if not (self.path / str(version) / "manifest.json").exists():
            raise NotFoundError(
                f"{self.path} has no version {version!r}; `rowcall versions` lists those it has"
            )
        descriptor = os.open(self.path / str(version) / "manifest.json", os.O_RDONLY)
        weakref.finalize(self, os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        return self.manifest(version)

    def layers(self, link: Json) -> Iterator[Json]:
        """From the one that `link` leads to down to the base, each with its files checked."""
        while True:
            layer = _read_sealed(self.file(link))
            if layer["checksum"] != link["checksum"]:
                raise DataLossError(f"{self.file(link)} is not the file that was published")
            for part in files_of(layer):
                _fill_in(part, link["version"])
                path = self.file(part)
                if not path.is_file() or path.stat().st_size != int(part["size"]):
                    raise DataLossError(f"{path} is missing, damaged or half copied")
            yield layer
            if "parent" not in layer:
                return
            link = _fill_in(layer["parent"], link["version"])

    def file(self, link_or_part: Json) -> Path:
        name: str = link_or_part["name"]
        if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
            raise DataLossError(f"{self.path} refers to {name!r}, which is not a plain file name")
        return self.path / str(link_or_part["version"]) / name

    def map(self, part: Json, tensor: str, dtype: DTypeLike) -> Array:
        """One of a part's tensors, flat."""
        extent = part["tensors"][tensor]
        if not (count := int(extent.get("size", 0)) // np.dtype(dtype).itemsize):
            return np.empty(0, dtype)
        return np.memmap(self.file(part), dtype, "r", int(extent["offset"]), (count,))

    def _numbers(self) -> list[int]:
        names = os.listdir(self.path) if self.path.exists() else []
        return [int(name) for name in names if re.fullmatch("[1-9][0-9]{0,17}", name)]

    def _remove_abandoned(self) -> None:
        for path in self.path.glob(".staging-*"):
            # It is in use, or another user's.
            with contextlib.suppress(OSError), _locked(path, wait=False):
                shutil.rmtree(path)


def files_of(layer: Json) -> list[Json]:
    return [*layer.get("parts", []), *([layer["deleted"]] if "deleted" in layer else [])]


def write_layer(staging: Path, table: Json, layer: Json, rows: int) -> Json:
    """Returns the manifest's entry `table`, with the layer as its newest."""
    name = f"{table['name']}.layer.json"
    lines = [
        layer.get("parent", {}).get("content_id", ""),
        table.get("quantization", ""),
        layer.get("strategy", ""),
        *(part["checksums"] for part in files_of(layer)),
    ]
    seal = _write_sealed(staging / name, layer)
    link = {"name": name, "checksum": seal, "content_id": _hash_lines(lines), "rows": rows}
    return {**table, "layer": link}


def _fill_in(link_or_part: Json, folder: int) -> Json:
    link_or_part["version"] = int(link_or_part.get("version", 0)) or folder
    link_or_part["rows"] = int(link_or_part.get("rows", 0))
    return link_or_part


def _hash_lines(lines: Iterable[str]) -> str:
    return xxhash.xxh3_128_hexdigest("".join(f"{line}\n" for line in lines).encode())


def _seal(rest: bytes) -> bytes:
    return b'{"checksum":"%s",' % xxhash.xxh3_64_hexdigest(rest).encode()


def _write_sealed(path: Path, fields: Json) -> str:
    rest = json.dumps(fields, indent=1).encode()[1:]
    _write(path, _seal(rest) + rest)
    return xxhash.xxh3_64_hexdigest(rest)


def _read_sealed(path: Path) -> Json:
    try:
        text = path.read_bytes()
    except FileNotFoundError:
        raise DataLossError(f"{path} is missing") from None
    if text[:_SEAL_BYTES] != _seal(text[_SEAL_BYTES:]):
        raise DataLossError(f"{path} fails its checksum, so it is damaged or half copied")
    return _parse(path, text)


def _parse(path: Path, text: bytes) -> Json:
    with contextlib.suppress(ValueError):
        if isinstance(fields := json.loads(text), dict):
            return fields
    raise DataLossError(f"{path} is not a JSON object")


def _check_format(path: Path, fields: Json) -> None:
    if fields.get("format_version") != _FORMAT:
        raise FailedPreconditionError(
            f"{path} is in format {fields.get('format_version')} and this release writes format "
            f"{_FORMAT}; upgrade the rowcall package"
        )


def _write(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _locked(folder: Path, wait: bool = True) -> Iterator[None]:
    import fcntl  # Windows lacks it, and can still use the client.

    try:
        descriptor = os.open(folder / ".lock", os.O_RDWR | os.O_CREAT, 0o666)
    except PermissionError:  # Another user made it. Only NFS needs it open for writing.
        descriptor = os.open(folder / ".lock", os.O_RDONLY | os.O_CREAT, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        # Closing is not enough if a worker was forked in the meantime.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)
