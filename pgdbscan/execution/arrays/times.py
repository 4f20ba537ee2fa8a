"""Converting a pandas time column to integer ticks, by the rules of `sql/plan/time.sql`."""

import decimal
import re
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pgdbscan.common.arrays import Flags, Integers
from pgdbscan.common.errors import InputError

_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,3})?\s*", re.IGNORECASE)
_MAX_TICKS = 2**61
_TICKS_PER_PERIOD = 2**30


class Ticks(NamedTuple):
    """Two rows are within time_eps exactly if their values differ by at most `tolerance`."""

    values: Integers
    tolerance: int
    is_usable: Flags  # false for a missing or infinite time


def convert_to_ticks(times: Any, time_eps: str) -> Ticks:
    is_usable = np.array(times.notna() & ~times.isin([np.inf, -np.inf]) if times.dtype.kind != "M" else times.notna())
    values, usable_times = np.zeros(len(times), np.int64), times[is_usable].infer_objects()
    value_type = pd.api.types.infer_dtype(usable_times)
    if not is_usable.any():
        return Ticks(values, 0, is_usable)
    if value_type in ("datetime64", "datetime", "date"):
        tolerance = _parse_microseconds(time_eps, times.name)
        values[is_usable] = pd.DatetimeIndex(pd.to_datetime(usable_times, utc=True)).round("us").as_unit("us").asi8
    elif value_type in ("integer", "floating", "mixed-integer-float", "decimal"):
        if not _NUMBER.fullmatch(time_eps):
            raise InputError(
                f"time_eps {time_eps} must be a plain number, because the time column {times.name!r} holds numbers",
                "Give it in the unit of that column.",
            )
        values[is_usable], tolerance = _convert_numbers(usable_times.to_numpy(), Decimal(time_eps))
    else:
        raise InputError(
            f"the time column {times.name!r} holds {value_type} values, not dates, timestamps or numbers",
            "Convert it with pandas.to_datetime.",
        )
    return Ticks(values, min(tolerance, 2 * _MAX_TICKS), is_usable)


def _parse_microseconds(time_eps: str, column_name: str) -> int:
    if _NUMBER.fullmatch(time_eps):
        raise InputError(
            f"time_eps {time_eps} needs a unit, because the time column {column_name!r} holds timestamps",
            f'Write "{time_eps}s", "{time_eps}min", "{time_eps}h" or "{time_eps}d".',
        )
    try:
        if re.search(r"\d,\d|^P[^T]*[YM]", time_eps):  # pandas reads 1,5h as 15 hours, and P1M as a minute.
            raise ValueError(time_eps)
        # pandas deprecates the units d and w.
        duration = pd.Timedelta(
            re.sub(r"(?<=[\d\s])(d|w|weeks?)(?![a-z])", lambda match: match[0][0].upper(), time_eps)
        )
        microseconds = int(duration // pd.Timedelta(microseconds=1))
    except (ValueError, OverflowError):
        raise InputError(
            f"time_eps {time_eps!r} is not a duration", "Write it like 30s, 10min, 2h or 7d, or pass a timedelta."
        ) from None
    _check_not_negative(microseconds, time_eps)
    return microseconds


def _check_not_negative(tolerance: int | Decimal, time_eps: object) -> None:
    if tolerance < 0:
        raise InputError(
            f"time_eps must not be negative, got {time_eps}", "It is the maximum time difference between neighbors."
        )


def _convert_numbers(numbers: Any, time_eps: Decimal) -> tuple[Integers, int]:
    """Return the ticks and the tolerance. A float counts as its shortest decimal representation.

    Time is divided into periods of length time_eps. The high bits of a tick number the periods, with every gap
    shortened to one period, and the low bits rank the offsets within a period.
    """
    _check_not_negative(time_eps, time_eps)
    if numbers.dtype.kind in "iu" and numbers.min() >= -_MAX_TICKS and numbers.max() <= _MAX_TICKS:
        return numbers.astype(np.int64), int(time_eps)
    distinct_numbers, inverse = np.unique(numbers, return_inverse=True)
    if not time_eps:
        return inverse.astype(np.int64), 0
    with decimal.localcontext(decimal.Context(prec=decimal.MAX_PREC)):
        decimals = np.array([Decimal(str(number)) for number in distinct_numbers])
        elapsed = decimals - decimals[0]
        periods, offsets = elapsed // time_eps, elapsed % time_eps
        period_numbers = np.cumsum(np.minimum(np.diff(periods, prepend=0), 2).astype(np.int64))
    ticks = period_numbers * _TICKS_PER_PERIOD + np.unique(offsets, return_inverse=True)[1]
    return ticks[inverse], _TICKS_PER_PERIOD
