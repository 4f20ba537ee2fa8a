"""The notations of numbers in text."""

import pyarrow as pa

from pgdbscan.io.arrays import replace_characters
from pgdbscan.io.readers.source import DecimalMark

MINUS = "\u2212"
SIGN = f"[-+{MINUS}]?"
OTHER_MARK: dict[DecimalMark, DecimalMark] = {".": ",", ",": "."}
GROUP_MARKS = "'\u2019 \xa0\u202f"  # besides the point and the comma

_EXPONENT = r"(?:[eE][-+]?[012]?\d\d?)"
_MAX_BIGINT = str(2**63 - 1)
_NINETEEN_DIGIT_BIGINT = "|".join(
    rf"{_MAX_BIGINT[:index]}[{int(index == 0)}-{int(digit) - 1}]\d{{{18 - index}}}"
    for index, digit in enumerate(_MAX_BIGINT)
    if digit != "0"
)


def build_grouped_pattern(group_marks: str) -> str:
    return rf"{SIGN}[1-9]\d{{0,2}}(?:[{group_marks}]\d{{3}}){{1,4}}"


AMBIGUOUS_PATTERNS = {f"ambiguous {mark}": rf"{SIGN}[1-9]\d{{0,2}}[{mark}]\d{{3}}" for mark in OTHER_MARK}
# A leading zero indicates a code, and a plus before an integer indicates a telephone number.
NUMBER_PATTERNS = {
    "integer": rf"[-{MINUS}]?(?:0|[1-9]\d{{0,14}})",
    "long integer": rf"-?(?:[1-9]\d{{15,17}}|{_NINETEEN_DIGIT_BIGINT}|{_MAX_BIGINT})|{-(2**63)}",
    **AMBIGUOUS_PATTERNS,
    **{
        f"decimal {mark}": rf"{SIGN}(?:0|[1-9]\d{{0,14}})?[{mark}]\d+{_EXPONENT}?"
        rf"|{build_grouped_pattern(other_mark + GROUP_MARKS)}[{mark}]\d+"
        for mark, other_mark in OTHER_MARK.items()
    },
    **{f"grouped {marks}": build_grouped_pattern(marks) for marks in (*OTHER_MARK, GROUP_MARKS)},
    "power": rf"[-{MINUS}]?(?:\de[012]?\d\d?|0[eE][-+]\d\d?|[1-9]\d{{0,14}}[eE][-+][012]?\d\d?)",
    "not finite": "NaN|nan|-?Infinity|-?inf|-?Inf",
    "code": r"\d+[eE]\d+",
}


def normalize_numbers(values: pa.Array, decimal_mark: DecimalMark) -> pa.Array:
    """Return `values` with a decimal point, an ASCII minus and no thousands marks."""
    group_marks = dict.fromkeys(OTHER_MARK[decimal_mark] + GROUP_MARKS, "")
    return replace_characters(values, {MINUS: "-", **group_marks, decimal_mark: "."})
