"""What a delta cannot change of a table."""

from typing import NamedTuple

from .part_file import Json


class TableType(NamedTuple):
    stored: str  # A dtype or a quantisation.
    key_type: str
    row_shape: tuple[int, ...]

    @classmethod
    def of(cls, table: Json) -> "TableType":
        """Of a manifest's table."""
        row_shape = tuple(map(int, table.get("row_shape", ())))
        return cls(table.get("quantization") or table["dtype"], table["key_type"], row_shape)
