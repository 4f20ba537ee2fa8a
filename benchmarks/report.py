"""Print each result as soon as it is measured."""

from typing import NamedTuple

from benchmarks.timing import Measurement

_ROW_FORMAT = "{:<34}{:>11}{:>9}{:>9}{:>9}{:>9}{:>10}  {}"


class ReportRow(NamedTuple):
    name: str
    subject: Measurement
    baseline: Measurement
    is_match: bool | None  # None if the outputs are not expected to be equal
    note: str = ""


def print_heading(name: str, description: str | None, is_speedup: bool) -> None:
    ratio = "speedup" if is_speedup else "cost"
    print(f"\n{name}: {description}")
    print(_ROW_FORMAT.format("workload", "rows", "time s", "base s", ratio, "peak MB", "base MB", "output"))


def print_report_row(report_row: ReportRow, is_speedup: bool) -> None:
    name, subject, baseline, is_match, note = report_row
    ratio = baseline.seconds / subject.seconds if is_speedup else subject.seconds / baseline.seconds
    times = f"{subject.seconds:.3f}", f"{baseline.seconds:.3f}", f"{ratio:.2f}x"
    memory = _format_megabytes(subject.peak_bytes), _format_megabytes(baseline.peak_bytes)
    comparison = "" if is_match is None else "matches" if is_match else "DIFFERS"
    status = "; ".join(filter(None, [comparison, note]))
    print(_ROW_FORMAT.format(name, f"{len(subject.clustering.labels):,}", *times, *memory, status), flush=True)


def print_skipped_row(name: str, reason: str) -> None:
    print(f"{name:<34}{reason}", flush=True)


def _format_megabytes(size_bytes: int | None) -> str:
    return "-" if size_bytes is None else f"{size_bytes / 1e6:,.0f}"
