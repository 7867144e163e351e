"""Compares a version that is being published with its parent, as `rowcall publish` does.

docs/reference/checks.md has the thresholds and their reasons.
"""

import contextlib
import os
import re
import warnings
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from .._dtypes import Array
from .._errors import DataLossError, FailedPreconditionError, InvalidArgumentError
from .._log import tell
from .._tables import Table, show_key
from .folder import ModelFolder
from .part_file import Json
from .stored_keys import estimate_overlap, find_lost_key
from .survey import Survey
from .table_type import TableType

_CHECKS = (
    "not-finite",
    "width",
    "key-type",
    "empty",
    "rows-lost",
    "key-overlap",
    "zeros",
    "norms",
    "similar-name",
)
_LEAST_ROWS_KEPT = 0.8
_LEAST_KEYS_SHARED = 0.5
_NEARLY_ALL_ZERO = 0.9
_LEAST_NON_ZERO_KEPT = 2 / 3
_FEWEST_ZERO_ROWS_IN_DELTA = 5
_MOST_ROWS = 0.5
_LARGEST_JUMP = 5
_SHORTEST_MISTYPED_NAME = 4

_FOUND_BY = {"dense": "row number", "integer": "integer key", "string": "string key"}


class Scale(NamedTuple):
    """The size of a table's values, as its manifest has it."""

    least_median: float = 0
    most_median: float = 0
    largest: float = 0
    zero_share: float = 0

    @classmethod
    def of(cls, table: Json | None) -> "Scale | None":
        if table is None or "scale" not in table:
            return None
        return cls(*(float(table["scale"].get(field, 0)) for field in cls._fields))

    def after_delta(self, survey: Survey, share: float) -> "Scale":
        """A delta moves an estimate as far as its share of the rows."""
        least, most = self.least_median, self.most_median
        if median := survey.median()[0]:
            least = min(least, least * (median / least) ** share) if least else median
            most = max(most, most * (median / most) ** share) if most else median
        zero_share = self.zero_share + share * (survey.zeros()[0] - self.zero_share)
        return Scale(least, most, max(self.largest, survey.largest), zero_share)


class Checks:
    """The findings of one new version, and what is to be done about them.

    It reads a few keys of the parent and none of its rows. Files that cannot be read are not
    compared, so that a damaged table can be published again.
    """

    def __init__(self, folder: ModelFolder, *, refuse: bool, waive: Iterable[str]) -> None:
        self._folder = folder
        self._refuse = refuse
        self._waived = [waive] if isinstance(waive, str) else list(waive)
        for waiver in self._waived:
            if (check := waiver.rpartition("=")[2]) not in _CHECKS:
                raise InvalidArgumentError(
                    f'"{check}" is not a check; they are {", ".join(_CHECKS)}'
                )
        self._findings: dict[str, str] = {}  # Each message, by what would waive it.

    def of_whole(self, name: str, table: Table, survey: Survey, old: Json | None) -> Scale:
        """Returns the scale to store with the table."""
        entry = {"name": name, "key_type": table.key_type}
        self._check_finite(entry, table.keys, survey)
        if old is not None:
            self._check_shape(entry, table, old)
            self._check_overlap(entry, table.keys, old)
        elif not len(table.rows):
            self._report(entry, "empty", "it has no rows", None)
        scale = Scale.of(old)
        self._check_zeros(entry, table.keys, survey, scale, share=1)
        if scale and old and TableType.of(old).row_shape == table.rows.shape[1:]:
            self._check_norms(entry, table.keys, survey, scale, share=1)
        median, _ = survey.median()
        return Scale(median, median, survey.largest, survey.zeros()[0])

    def of_delta(
        self, old: Json, keys: Array, survey: Survey, deleted: Array, rows: int
    ) -> Scale | None:
        """`deleted` has only keys that existed, and `rows` is what the table will have."""
        self._check_finite(old, keys, survey)
        if len(deleted):
            had = old["layer"]["rows"]
            if check := _loss_of_rows(rows, had):
                self._report(old, check, f"it has {rows} rows, but had {had}", deleted[0])
            if rows and (kept := (had - len(deleted)) / min(rows, had)) < _LEAST_KEYS_SHARED:
                self._report(old, "key-overlap", _shared_keys(kept), deleted[0])
        scale, share = Scale.of(old), survey.rows / max(rows, 1)
        self._check_zeros(old, keys, survey, scale, share)
        if scale is None:
            return None
        self._check_norms(old, keys, survey, scale, share)
        return scale.after_delta(survey, share)

    def of_new_name(self, name: str, carried_over: Iterable[str]) -> None:
        for other in carried_over:
            if _is_near_miss(name, other):
                cause = f'it is new, and table "{other}" carries over unchanged'
                self._report({"name": name}, "similar-name", cause, None)

    def judge(self) -> None:
        """Call it before the commit, since a warning too may be set to raise."""
        if self._refuse and self._findings:
            lines = "".join(f"\n  {message}" for message in self._findings.values())
            raise FailedPreconditionError(
                f"nothing was published:{lines}\nIf that is intended, pass "
                f"waive={list(self._findings)}"
            )
        for message in self._findings.values():
            warnings.warn(message, stacklevel=5)
        if self._folder.dry_run:
            count = len(self._findings)
            tell(f"dry run for {self._folder.path}: {count} finding{'s' * (count != 1)}")

    def _report(self, table: Json, check: str, cause: str, row: int | bytes | None) -> None:
        assert check in _CHECKS
        waiver = f"{table['name']}={check}"
        if check in self._waived or waiver in self._waived:
            return
        message = f'table "{table["name"]}" fails the check {check}: {cause}'
        if row is not None:
            message += (
                f"; look at {'row' if table['key_type'] == 'dense' else 'key'} {show_key(row)}"
            )
        self._findings.setdefault(waiver, message)

    def _check_finite(self, table: Json, keys: Array | None, survey: Survey) -> None:
        if survey.not_finite:
            cause = f"there is a NaN or an infinity in {survey.not_finite} of {survey.rows} rows"
            self._report(table, "not-finite", cause, _id_at(keys, survey.not_finite_row))

    def _check_zeros(
        self, table: Json, keys: Array | None, survey: Survey, old: Scale | None, share: float
    ) -> None:
        """`share` is that of the table's rows which are given."""
        zeros, row = survey.zeros()
        # A delta may well blank a few rows, since a dense table cannot delete them.
        enough = share >= _MOST_ROWS or survey.rows >= _FEWEST_ZERO_ROWS_IN_DELTA
        fails = nearly_all = zeros >= _NEARLY_ALL_ZERO and enough
        if old:
            after = old.zero_share + (1 if nearly_all else share) * (zeros - old.zero_share)
            fails = 1 - after < _LEAST_NON_ZERO_KEPT * (1 - old.zero_share)
        if fails:
            cause = f"about {zeros:.0%} of {survey.rows} rows are all zeros"
            self._report(table, "zeros", cause, _id_at(keys, row))

    def _check_norms(
        self, table: Json, keys: Array | None, survey: Survey, old: Scale, share: float
    ) -> None:
        median, row = survey.median()
        near = min(max(median, old.least_median), old.most_median)
        # The few rows of a small delta may be the hottest, or the newest.
        jump = max(median / near, near / median) if median and near else 1
        if share >= _MOST_ROWS and jump > _LARGEST_JUMP:
            cause = f"the median norm of its rows is {median:.3g}, but was {near:.3g}"
            self._report(table, "norms", cause, _id_at(keys, row))
        elif 0 < _LARGEST_JUMP * old.largest < survey.largest:
            cause = (
                f"its largest value has the size {survey.largest:.3g}, but had {old.largest:.3g}"
            )
            self._report(table, "norms", cause, _id_at(keys, survey.largest_row))

    def _check_shape(self, entry: Json, table: Table, old: Json) -> None:
        rows, *shape = table.rows.shape
        if shape != (old_shape := list(TableType.of(old).row_shape)):
            cause = f"its rows have the shape {shape}, but had {old_shape}"
            self._report(entry, "width", cause, _id_at(table.keys, 0) if rows else None)
        # A row that has gone is named as the old table named it.
        if table.key_type != old["key_type"]:
            now, then = _FOUND_BY[table.key_type], _FOUND_BY[old["key_type"]]
            cause = f"it is read by {now}, but was read by {then}"
            self._report(old, "key-type", cause, self._lost_row(table, old))
        if check := _loss_of_rows(rows, had := old["layer"]["rows"]):
            self._report(
                old, check, f"it has {rows} rows, but had {had}", self._lost_row(table, old)
            )

    def _lost_row(self, table: Table, old: Json) -> int | bytes | None:
        same_keys = table.key_type == old["key_type"]
        if old["key_type"] == "dense" and old["layer"]["rows"]:
            return len(table.rows) if same_keys else 0
        kept = table.keys if same_keys and table.keys is not None else np.empty(0, np.int64)
        with contextlib.suppress(DataLossError, OSError):
            return find_lost_key(self._folder, old, kept) if old["layer"]["rows"] else None
        return None

    def _check_overlap(self, table: Json, keys: Array | None, old: Json) -> None:
        if keys is None or table["key_type"] != old["key_type"]:
            return
        with contextlib.suppress(DataLossError, OSError):
            share, new_key = estimate_overlap(self._folder, old, keys)
            if share < _LEAST_KEYS_SHARED:
                self._report(table, "key-overlap", _shared_keys(share), new_key)


def _id_at(keys: Array | None, row: int) -> int | bytes:
    return row if keys is None else keys[row]


def _loss_of_rows(rows: int, had: int) -> str | None:
    """The check that fails, if any."""
    if not rows:
        return "empty"
    return "rows-lost" if had and rows / had < _LEAST_ROWS_KEPT else None


def _shared_keys(share: float) -> str:
    return f"about {share:.0%} of its keys are those that it had"


def _is_near_miss(*names: str) -> bool:
    """The same but for case and punctuation, or one slip of the fingers apart.

    Names that differ only in their numbers, or in a last part of one letter, are a series.
    """
    parted = [re.sub(r"(?<=\d)[_.-]+(?=\d)", " ", name.lower()) for name in names]
    plain = [re.sub("[_.-]", "", name) for name in parted]
    if plain[0] == plain[1]:
        return True
    stems = {re.sub("[_.-].$", "", name) for name in names}
    if min(map(len, plain)) < _SHORTEST_MISTYPED_NAME or len(stems) == 1:
        return False
    for _ in range(2):  # Takes off what they start with, and then what they end with.
        plain = [name[len(os.path.commonprefix(plain)) :][::-1] for name in plain]  # noqa: RUF071
    a, b = plain
    is_slip = max(len(a), len(b)) == 1 or (len(a) == 2 and a == b[::-1])
    return is_slip and any(map(str.isalpha, a + b))
