"""Tells a file's format from its first bytes, so that even one that is refused has a name."""

import contextlib
import re
import zlib

from .._errors import InvalidArgumentError

START_BYTES = 4096

PARQUET = "Parquet"
FEATHER = "Feather"
FEATHER_1 = "Feather 1"
ARROW_STREAM = "an Arrow stream"
JSON_LINES = "JSON Lines"
TABULAR = PARQUET, FEATHER, FEATHER_1, ARROW_STREAM, JSON_LINES

HDF5 = "HDF5"
PICKLE = "a pickle"
ZIP = "a ZIP archive"
JSON_DOCUMENT = "one JSON document"
EMPTY = "empty"

# By pyarrow's names for them.
_CODECS = {
    b"\x1f\x8b": "gzip",
    b"BZh9": "bz2",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x04\x22M\x18": "lz4",
}

_BY_START = {
    rb"PAR1": PARQUET,
    rb"PARE": "encrypted Parquet",
    rb"ARROW1": FEATHER,
    rb"FEA1": FEATHER_1,
    rb"\xff\xff\xff\xff...\0": ARROW_STREAM,
    rb"\x93NUMPY": "a NumPy array",
    rb"....\0\0\0\0\{": "safetensors",
    rb"(.{512}|.{1024}|.{2048})?\x89HDF": HDF5,
    rb"PK(\x03\x04|\x05\x06)": ZIP,
    rb"\x80[\x02-\x05]": PICKLE,
    rb"ORC[\0-\x1f]": "ORC",
    rb"Obj\x01": "Avro",
    rb"SEQ[\x01-\x06]": "a Hadoop SequenceFile",
    rb"SQLite format 3": "an SQLite database",
    rb".{8}DUCK": "a DuckDB database",
    rb"GGUF": "GGUF",
    rb"....TFL3": "a TensorFlow Lite model",
    rb"\xba\x16\x4f\x2f": "a fastText model",
    rb"Ix(F2|FI|Mp|M2|PQ)|Iw(Fl|PQ)|IHN[fps]": "a Faiss index",
    rb"MATLAB 5": "a MATLAB file",
    rb".{257}ustar": "a tar archive",
    rb"\xfd7zXZ": "compressed with xz",
    rb"version https://git-lfs": "a Git LFS pointer",
    rb"(\xef\xbb\xbf)?\s*\{\s*\"": JSON_LINES,
    rb"(\xef\xbb\xbf)?\s*\[\s*[\[{\"]": JSON_DOCUMENT,
    rb"\xff\xfe\{\0|\xfe\xff\0\{": "JSON in UTF-16",
}
# These have no mark at their start, which may therefore look like another format's.
_BY_SUFFIX = {
    "bvecs": "a .bvecs file",
    "fvecs": "an .fvecs file",
    "ivecs": "an .ivecs file",
    "lance": "Lance",
    "onnx": "an ONNX model",
    "pb": "a Protocol Buffers message",
    "tfrecord": "TFRecord",
    "tfrecords": "TFRecord",
}

_PROGRAMS_READ_IT = "`rowcall publish` reads it; in Python, load it and pass the "
_ADVICE = {
    "a NumPy array": _PROGRAMS_READ_IT + 'array: numpy.load(path, mmap_mode="r")',
    "an .npz archive": _PROGRAMS_READ_IT + "arrays",
    "safetensors": _PROGRAMS_READ_IT + "tensors",
    "text": "`rowcall publish` reads CSV and word vectors; in Python, pass a DataFrame",
    "ORC": 'pass pyarrow.dataset.dataset(path, format="orc") in place of the path',
    "a Git LFS pointer": "fetch the file itself with `git lfs pull`",
    "JSON in UTF-16": "save it as UTF-8",
    JSON_DOCUMENT: "write JSON Lines, with one object on each line, or load it and pass "
    "rowcall.Keyed(keys, rows)",
}


def codec_of(start: bytes) -> str | None:
    return next((codec for mark, codec in _CODECS.items() if start.startswith(mark)), None)


def recognise(name: str, start: bytes) -> str:
    """Words that follow "it is". `start` is the file's first START_BYTES."""
    if not start:
        return EMPTY
    if by_suffix := _BY_SUFFIX.get(name.rpartition(".")[2]):
        return by_suffix
    if codec := codec_of(start):
        inner = JSON_LINES if re.search(r"\.(nd)?jsonl?\.\w+$", name) else None
        with contextlib.suppress(zlib.error):
            inner = recognise("", zlib.decompressobj(wbits=31).decompress(start, START_BYTES))
        if inner in (JSON_LINES, JSON_DOCUMENT, EMPTY, "text"):
            return inner
        return f"compressed with {codec}"
    for pattern, kind in _BY_START.items():
        if re.match(pattern, start, re.DOTALL):
            return "an .npz archive" if kind == ZIP and name.endswith(".npz") else kind
    is_text = b"\0" not in start or start.startswith((b"\xff\xfe", b"\xfe\xff"))
    return "text" if is_text else "in an unknown format"


def unreadable(path: object, kind: str) -> InvalidArgumentError:
    advice = _ADVICE.get(
        kind,
        "unpack it first"
        if kind.startswith("compressed") or kind.endswith("archive")
        else "the Python package reads PyTorch, TensorFlow, Keras, Parquet, Feather and JSON Lines",
    )
    return InvalidArgumentError(f"{path} is {kind}; {advice}")
