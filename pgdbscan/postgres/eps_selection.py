"""Calling the plan steps that hold the rules of `suggest`, in sql/analysis/eps_selection.sql."""

from collections.abc import Mapping
from typing import NamedTuple

from pgdbscan.common.arrays import Floats
from pgdbscan.postgres.plan import RunPlan
from pgdbscan.postgres.statements import Connection
from pgdbscan.postgres.steps import call_step, serialize_json


class Candidate(NamedTuple):
    number: float  # in the requested unit
    eps: float | str  # in the form that `cluster` takes


class Trial(NamedTuple):
    """The result of one exact run. The shares are fractions of the rows that are not skipped."""

    eps: float | str
    clusters: int
    noise_share: float
    largest_share: float  # with group_by, the sum over the largest cluster of each group


class VariantTrial(NamedTuple):
    """A `Trial` of a sweep over several values of minpoints or time_eps."""

    minpoints: int
    time_eps: str | None
    eps: float | str
    clusters: int
    noise_share: float
    largest_share: float


class Choice(NamedTuple):
    eps: float | str
    reason: str
    rank: list[float]  # The variant with the lowest is the best.


class Sweep(NamedTuple):
    """The measurements for one variant, a combination of minpoints and time_eps."""

    minpoints: int
    time_eps: str | None
    curve: Floats
    trials: list[Trial]  # in ascending order of eps
    choice: Choice

    @property
    def name(self) -> str:
        return f"minpoints {self.minpoints}" + (f", time_eps {self.time_eps}" if self.time_eps else "")


def select_best_sweep(sweeps: list[Sweep]) -> Sweep:
    return min(sweeps, key=lambda sweep: sweep.choice.rank)


def sample_row_indexes(connection: Connection, plan: RunPlan, row_count: int) -> list[int]:
    """Return the indexes of the usable rows, in key order, whose k-distances form the curve."""
    return list(call_step(connection, "_sample_row_indexes", plan.state, str(row_count)))


def generate_eps_candidates(
    connection: Connection, plan: RunPlan, curve: Floats, *, has_non_points: bool
) -> list[Candidate]:
    curve_literal = "{" + ",".join(map(repr, curve.tolist())) + "}"
    candidates = call_step(connection, "_generate_eps_candidates", plan.state, curve_literal, str(has_non_points))
    return [Candidate(**candidate) for candidate in candidates]


def is_sweep_saturated(connection: Connection, trials: Mapping[float, Trial], *, has_non_points: bool) -> bool:
    return bool(call_step(connection, "_is_sweep_saturated", _serialize_sweep(trials), str(has_non_points)))


def refine_eps(connection: Connection, plan: RunPlan, trials: Mapping[float, Trial]) -> Candidate | None:
    """Return the next candidate in the search for the option clustered_share, or None if there is none."""
    candidate = call_step(connection, "_refine_eps", plan.state, _serialize_sweep(trials))
    return Candidate(**candidate) if candidate else None


def choose_eps(connection: Connection, plan: RunPlan, trials: Mapping[float, Trial]) -> Choice:
    return Choice(**call_step(connection, "_choose_eps", plan.state, _serialize_sweep(trials)))


def _serialize_sweep(trials: Mapping[float, Trial]) -> str:
    """`trials` are keyed by the number of their candidate."""
    return serialize_json([trials[number]._asdict() | {"number": number} for number in sorted(trials)])
