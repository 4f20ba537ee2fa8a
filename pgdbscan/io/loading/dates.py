"""Dates and times in text, and their conversion to ISO 8601."""

import re
from datetime import date
from functools import lru_cache
from typing import get_args

import pyarrow as pa
import pyarrow.compute as pc

from pgdbscan.common.arrays import Integers
from pgdbscan.io.arrays import join_texts
from pgdbscan.io.loading.value_kinds import Example, is_every_match
from pgdbscan.io.readers.source import DateOrder

_MONTH_NAMES = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH = f"(?i:{'|'.join(name[:3] for name in _MONTH_NAMES)})[a-zA-Z]*"
_DATE = (
    rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?|(?:\d\d?[-/. ]+(?:\d\d?|{_MONTH})|{_MONTH}\.? \d\d?)[-/., ]+\d{{4}}"
    rf"|\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d|\d\d?[- ]{_MONTH}[- ]\d\d"
)
_MINUTES = r":[0-5]\d(?::[0-5]\d(?:[.,]\d{1,9})?)?"
_TIME = rf"(?:(?:0?\d|1[0-2]){_MINUTES} ?(?i:[ap]m)|(?:[01]?\d|2[0-3]){_MINUTES})"
_ZONE = r" ?(?:Z|UTC|GMT|[-+](?:0\d|1[0-5])(?::?[0-5]\d|:[0-5]\d:[0-5]\d)?)"
_ISO = rf"\d{{4}}-\d\d-\d\d(?:[T ]\d\d:[\d:.]+(?:{_ZONE})?)?"
_FIRST_YEAR = 1969  # of the 100 that two digits denote, as in POSIX

TIME_PATTERNS = {
    "date": _DATE,
    "timestamp": f"(?:{_DATE})(?:T|,? +){_TIME}",
    "timestamptz": f"(?:{_DATE})(?:T|,? +){_TIME}{_ZONE}",
}


class DateProfile:
    """Which orders of day and month fit the dates of a column."""

    def __init__(self, requested_order: DateOrder | None) -> None:
        self.requested_order = requested_order
        self.orders: list[DateOrder] = [requested_order] if requested_order else list(get_args(DateOrder))
        self.is_iso = True
        self.known_dates: set[str] = set()
        self.invalid_example: Example | None = None
        self.ambiguous_example: Example | None = None
        self.short_year_example: Example | None = None

    def add(self, values: pa.Array, row_numbers: Integers) -> None:
        """Add a batch whose values are null or match one of TIME_PATTERNS."""
        self.is_iso = self.is_iso and is_every_match(values, _ISO)
        dates = pc.binary_slice(values.cast(pa.binary()), 0, 10).cast(pa.string()) if self.is_iso else _split(values)[0]
        for text in pc.unique(dates).drop_null().to_pylist():
            if text not in self.known_dates:
                self.known_dates.add(text)
                self._add_date(text, values, dates, row_numbers)

    def _add_date(self, text: str, values: pa.Array, dates: pa.Array, row_numbers: Integers) -> None:
        def find_example() -> Example:
            index = dates.index(text).as_py()
            return Example(values[index].as_py(), int(row_numbers[index]))

        readings = {order: parse_date(text, order, self.requested_order is None) for order in self.orders}
        self.orders = [order for order in self.orders if readings[order]]
        if not self.orders:
            self.invalid_example = self.invalid_example or find_example()
        if len({readings[order] for order in self.orders}) > 1:
            self.ambiguous_example = self.ambiguous_example or find_example()
        if not re.search(r"\d{4}", text):
            self.short_year_example = self.short_year_example or find_example()

    def convert(self, values: pa.Array) -> pa.Array:
        if self.is_iso:
            return values
        dates, times = _split(values)
        dates = dates.dictionary_encode()
        iso_dates = [
            parse_date(text, self.orders[0], self.requested_order is None) for text in dates.dictionary.to_pylist()
        ]
        return join_texts(
            pa.array(iso_dates, pa.string()).take(dates.indices), " ", pc.replace_substring(times, ",", ".")
        )


def _split(values: pa.Array) -> list[pa.Array]:
    parts = pc.extract_regex(values, f"^(?P<date>{_DATE})(?:(?:T|,? +)(?P<time>.*))?$")
    return list(parts.flatten())


@lru_cache(maxsize=2**16)
def parse_date(text: str, order: DateOrder, is_order_assumed: bool) -> str | None:
    """Return the date in ISO 8601, or None if `text` is not a date in that order."""
    first, second, third = re.findall(r"\w+", text.lower())
    if is_order_assumed and re.fullmatch(r"\d\d-\d\d-\d\d", text):  # The year may be first.
        return None
    if first.isdigit() and len(first) == 4:
        year, month, day = first, second, third
    elif first.isalpha() or (order == "mdy" and second.isdigit() and not (is_order_assumed and "." in text)):
        month, day, year = first, second, third
    else:
        day, month, year = first, second, third
    month_numbers = [number for number, name in enumerate(_MONTH_NAMES, 1) if name.startswith(month)]
    try:
        full_year = int(year) if len(year) == 4 else _FIRST_YEAR + (int(year) - _FIRST_YEAR) % 100
        return date(full_year, month_numbers[0] if month_numbers else int(month), int(day)).isoformat()
    except ValueError:
        return None
