"""Reads the data in PyTorch's pickles, and imports and calls nothing that they name."""

import io
import pickle
from typing import Any, ClassVar

# A sound pickle asks to call only what rebuilds values of these packages.
_VALUE_PACKAGES = "_codecs", "collections", "numpy", "pathlib", "torch"


class Inert:
    """Stands for any object in a pickle, and only records what it was to be made from."""

    kind: ClassVar[str]  # The class or function, such as "torch.Size".
    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __new__(cls, *_: object, **__: object) -> "Inert":
        return super().__new__(cls)

    def __init__(self, *arguments: object) -> None:
        # Pickle makes a plain object with __new__ alone, so only a call gets here.
        if self.kind.partition(".")[0] not in _VALUE_PACKAGES:
            raise pickle.UnpicklingError(f"it asks to call {self.kind}, and no code is run")
        self.arguments = arguments

    def __setstate__(self, state: object) -> None:
        self.state = state


# The unpickler in C sizes an array by any index in the file, so one bad byte can take gigabytes.
class _Unpickler(pickle._Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if (module, name) == ("collections", "OrderedDict"):
            return type(name, (dict,), {})
        return type(name, (Inert,), {"kind": f"{module}.{name}"})

    def persistent_load(self, pid: object) -> object:
        return pid


def loads(data: bytes) -> Any:
    return _Unpickler(io.BytesIO(data)).load()


def to_sizes(value: Any) -> tuple[int, ...]:
    """Takes a torch.Size or a sequence."""
    sizes = tuple(value.arguments[0] if isinstance(value, Inert) else value)
    if not all(isinstance(size, int) and 0 <= size < 2**63 for size in sizes):
        raise ValueError(f"{sizes} are not sizes")
    return sizes
