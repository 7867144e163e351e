"""The declarations of rowcall/c.h. Each list is two fields, as nested ones are slow to set."""

import ctypes
import functools
from collections.abc import Iterator
from ctypes import POINTER, c_char_p, c_double, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

import grpc

from .._errors import BY_STATUS, Error, ResourceExhaustedError

_CODES = {code.value[0]: code.name for code in grpc.StatusCode}


def _lists(names: str, pointer: Any = c_void_p) -> Iterator[tuple[str, Any]]:
    for name in names.split():
        yield name, pointer
        yield f"{name}_count", c_size_t


class CQuery(ctypes.Structure):
    _fields_ = (
        ("table", c_char_p),
        *_lists("ids", c_char_p),  # Takes bytes, as well as an address.
        *_lists("key_text shape lengths offsets indices dense_shape weights"),
        *_lists("columns max_norm norm_type default_id default_id_key padding_id padding_id_key"),
        *_lists("empty_bag_id empty_bag_id_key score_against"),
        *((name, c_int32) for name in ("combiner", "on_missing", "metric", "dtype")),
        *_lists("out top_k vectors excluded_ids excluded_key_text excluded_lengths"),
    )


class CRequest(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("query_size", c_size_t),
        *_lists("queries"),
        ("model", c_char_p),
        ("version", c_uint64),
        ("min_version", c_uint64),
        ("timeout", c_double),
        ("allow_partial", c_int64),
    )


class CResult(ctypes.Structure):
    _fields_ = (
        *_lists("values"),
        ("dtype", c_int64),
        *_lists("shape missing unavailable lengths ids", POINTER(c_int64)),
        *_lists("key_text"),
    )


class CReply(ctypes.Structure):
    _fields_ = (
        ("version", c_uint64),
        ("results", POINTER(c_void_p)),
        *_lists("failed_shards", POINTER(c_int32)),
        *_lists("description"),
    )


def find(name: str) -> str:
    """The wheel's file, or else a name for the system's loader to search for."""
    bundled = Path(__file__).with_name(name)
    return str(bundled) if bundled.exists() else name


class Library:
    """The library's functions. Those that can wait release the GIL; the others are too short."""

    def __init__(self) -> None:
        try:
            waits, quick = (kind(find("librowcall.so")) for kind in (ctypes.CDLL, ctypes.PyDLL))
        except OSError as error:
            raise ImportError(
                f"{error}; Router, Engine and the ONNX operator need Rowcall's Linux wheel or its "
                "Debian package. rowcall.Client works without them"
            ) from None
        self.open = _declare(waits.rowcall_open, c_void_p, c_void_p)
        self.close = _declare(waits.rowcall_close, c_void_p)
        self.lookup = _declare(waits.rowcall_lookup, c_void_p, c_void_p, c_void_p)
        self.describe = _declare(waits.rowcall_describe, c_void_p, c_void_p)
        self.release = _declare(quick.rowcall_release, c_void_p)
        self._message, self._reason = quick.rowcall_error_message, quick.rowcall_error_reason
        self._message.restype = self._reason.restype = c_char_p

    def error(self, code: int) -> Error:
        """The exception for the call that has just returned `code` on this thread."""
        message = self._message().decode(errors="replace")
        if _CODES[code] == "RESOURCE_EXHAUSTED":
            error = ResourceExhaustedError(message)
            error.reason = self._reason().decode()
            return error
        return BY_STATUS.get(_CODES[code], Error)(message)


def _declare(function: Any, *arguments: Any) -> Any:
    function.argtypes = arguments
    return function


load = functools.cache(Library)
