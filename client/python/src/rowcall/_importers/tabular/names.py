"""What a column's name says about it."""

import re

_NOUNS = "word|token|term|name|label|item|user|entity|node"


def named_like_id(name: str) -> bool:
    """As the CSV reader has it: "id" or "key" as a word at the end, which "acid" lacks."""
    pattern = rf"(?i:(^|[^a-z]|^({_NOUNS}))(id|key))$|(I[dD]|K(ey|EY))$"
    return bool(re.search(pattern, name.strip()))


def named_like_noun(name: str) -> bool:
    return bool(re.fullmatch(_NOUNS, name.strip().lower()))


def is_unnamed_index(name: str) -> bool:
    """What pandas and Dask call an index that had no name, once it is a column."""
    pattern = r"|index|unnamed: 0|level_0|__index_level_\d+__|__null_dask_index__"
    return bool(re.fullmatch(pattern, name.lower()))


def named_like_row_number(name: str) -> bool:
    """As the reader of key files has it."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    marks = r"index|idx|ix|row(num|id)?|remap|(re)?mapped|encoded|internal|inner|new"
    return any(re.fullmatch(marks, word) for word in words)


def named_like_vector(name: str) -> bool:
    return bool(re.search(r"(embeddings?|embs?|vectors?|vecs?|features|factors)$", name.lower()))


def numbered_series(names: list[str]) -> list[list[str]]:
    """The names that differ only in a number, in the order of those numbers."""
    found: dict[tuple[str, str], list[tuple[int, str]]] = {}
    for name in names:
        if parts := re.fullmatch(r"(.*?)([0-9]+)([^0-9]*)", name, re.DOTALL):
            found.setdefault((parts[1], parts[3]), []).append((int(parts[2]), name))
    return [[name for _, name in sorted(series)] for series in found.values()]
