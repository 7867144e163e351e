"""The warning about tensors that an import leaves out, and that could be a table's ids."""

from collections.abc import Mapping

# A table often has rows that no id names, for padding and for unknown ids.
_MOST_EXTRA_ROWS = 2


def could_be_ids(table: str, rows: int, lengths: Mapping[str, int]) -> tuple[str, ...]:
    """`lengths` has the source's lists of integers or strings, by name."""
    return tuple(
        f'left out "{name}", which could be the ids of "{table}"; if it is, publish '
        "rowcall.Keyed(ids, rows)"
        for name, length in lengths.items()
        if length and 0 <= rows - length <= _MOST_EXTRA_ROWS
    )
