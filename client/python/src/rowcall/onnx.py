"""Rowcall's operator for ONNX Runtime, which `python -m rowcall split` puts into a graph."""

from ._native import library

__all__ = ["library_path"]


def library_path() -> str:
    """What to pass to SessionOptions.register_custom_ops_library()."""
    library.load()
    return library.find("librowcall_onnx.so")
