"""What full versions and deltas have in common."""

from collections.abc import Mapping

from .._errors import FailedPreconditionError, InvalidArgumentError
from .part_file import Json

_MOST_METADATA = 64 * 2**10


def check_base(parent: Json, base: int | None) -> None:
    newest = parent["version"]
    oldest = int(parent["same_as"]) if parent.get("kind") == "compaction" else newest
    if base is not None and not oldest <= base <= newest:
        raise FailedPreconditionError(
            f"the newest version is {newest}, not the expected base {base}; nothing was published"
        )


def check_metadata(metadata: Mapping[str, object]) -> dict[str, str]:
    text = {str(key): str(value) for key, value in metadata.items()}
    size = sum(len((key + value).encode()) for key, value in text.items())
    if size > _MOST_METADATA:
        raise InvalidArgumentError(f"the metadata has {size} bytes; keep it to {_MOST_METADATA}")
    return text
