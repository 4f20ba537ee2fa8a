"""Clustering a source with several values of eps, for `suggest`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from pgdbscan.algorithms.dbscan.k_distance import compute_k_distances
from pgdbscan.algorithms.dbscan.neighborhood import Components, PointSet
from pgdbscan.algorithms.hierarchy.context import RunContext
from pgdbscan.algorithms.hierarchy.cuts import cut_spanning_tree
from pgdbscan.algorithms.hierarchy.locations import MAX_MAGNITUDE
from pgdbscan.common.parameters import Request
from pgdbscan.common.progress import Progress, ignore_progress
from pgdbscan.common.resources import Resources
from pgdbscan.execution.diagnostics import get_largest_cluster_sizes
from pgdbscan.execution.engines import build_labels, build_neighborhood, find_point_components, run_engine
from pgdbscan.kernels.threads import ThreadPool
from pgdbscan.postgres.eps_selection import (
    Candidate,
    Sweep,
    Trial,
    choose_eps,
    generate_eps_candidates,
    is_sweep_saturated,
    refine_eps,
    sample_row_indexes,
)
from pgdbscan.postgres.plan import RunPlan, ScanSpec
from pgdbscan.postgres.reading.chunks import NonPointGeometryError
from pgdbscan.postgres.reading.rows import read_rows
from pgdbscan.postgres.session import Session
from pgdbscan.postgres.steps import call_step, serialize_json

_MIN_TREE_ROW_COUNT = 20_000  # For fewer rows, the time saved does not repay compiling the tree's kernels.
_MAX_TREE_NEIGHBOR_COUNT = 100  # The tree's cost grows with minpoints, and the grid's hardly does.
_TREE_ROW_BYTES = 400  # including the border rows of every eps, and a run of the grid engine


def sweep_variants(session: Session, plan: RunPlan, variants: Sequence[Request], resources: Resources) -> list[Sweep]:
    """Sweep eps for `variants` of minpoints and time_eps. The plan's eps must be 1 in the result's unit."""
    variant_plans = [
        plan.run_step(session.connection, "_apply_variant", serialize_json(variant)) for variant in variants
    ]
    sweeps = []
    # The rows are read once, unless the times are fractional: their ticks depend on time_eps.
    for _, group in groupby(zip(variants, variant_plans, strict=True), lambda pair: pair[1].source.time_tick_query):
        pairs = list(group)
        scan, points = _read_points(session, pairs[0][1], plan.scan, resources)
        with ThreadPool(resources.job_count) as thread_pool:
            sweeps += [
                _EpsSweeper(session, variant_plan, scan, points, resources, thread_pool).sweep_eps(
                    variant.get("time_eps")
                )
                for variant, variant_plan in pairs
            ]
        del points  # Release the memory before the next read.
    return sweeps


@dataclass(frozen=True)
class _EpsSweeper:
    session: Session
    plan: RunPlan
    scan: ScanSpec
    points: PointSet
    resources: Resources
    thread_pool: ThreadPool

    def sweep_eps(self, time_eps: str | None) -> Sweep:
        connection, plan, points = self.session.connection, self.plan, self.points
        row_indexes = sample_row_indexes(connection, plan, len(points.coordinates))
        k_distances = compute_k_distances(points, row_indexes, build_neighborhood(plan), self.thread_pool)
        curve = k_distances / plan.threshold.eps
        candidates = generate_eps_candidates(connection, plan, curve, has_non_points=points.has_non_points)
        trial_plans = list(map(self._plan_trial, candidates))
        trials: dict[float, Trial] = {}
        for (number, eps), trial_plan, cut in zip(candidates, trial_plans, self._cut_tree(trial_plans), strict=True):
            self.resources.report_progress(Progress("trying", len(trials), len(candidates)))
            trials[number] = _build_trial(trial_plan, eps, points, cut or self._find_components(trial_plan))
            if is_sweep_saturated(connection, trials, has_non_points=points.has_non_points):
                break
        while candidate := refine_eps(connection, plan, trials):
            self.resources.report_progress(Progress("refining"))
            trial_plan = self._plan_trial(candidate)
            trials[candidate.number] = _build_trial(
                trial_plan, candidate.eps, points, self._find_components(trial_plan)
            )
        ascending_trials = [trials[number] for number in sorted(trials)]
        return Sweep(plan.threshold.minpoints, time_eps, curve, ascending_trials, choose_eps(connection, plan, trials))

    def _plan_trial(self, candidate: Candidate) -> RunPlan:
        return self.plan.run_step(self.session.connection, "_change_eps", str(candidate.number))

    def _cut_tree(self, trial_plans: list[RunPlan]) -> Iterable[Components | None]:
        """Return the components of each trial from one spanning tree, or None for a trial that needs its own run."""
        plan, resources = self.plan, self.resources
        if not _prefers_spanning_tree(plan, self.points, resources):
            return [None] * len(trial_plans)
        context = RunContext(
            self.thread_pool, resources.report_progress, resources.memory_budget_bytes, plan.metric.axis_pair
        )
        eps_values = [trial_plan.threshold.eps for trial_plan in trial_plans]
        return cut_spanning_tree(self.points, plan.threshold.minpoints, eps_values, context)

    def _find_components(self, trial_plan: RunPlan) -> Components:
        if self.scan.expects_points and self.resources.engine != "index":
            return find_point_components(self.session.connection, trial_plan, self.points, self.thread_pool)
        resources = replace(self.resources, report_progress=ignore_progress)
        components = run_engine(self.session, trial_plan, self.scan, resources).components
        call_step(self.session.connection, "_drop_temporary_tables", self.plan.state)
        return components


def _prefers_spanning_tree(plan: RunPlan, points: PointSet, resources: Resources) -> bool:
    """Return whether one spanning tree can replace a run for each eps, and is likely to be faster."""
    row_count = len(points.coordinates)
    if resources.engine != "auto" or points.has_non_points or plan.source.has_time:
        return False
    weight = 1 if points.weights is None else np.minimum(points.weights, plan.threshold.minpoints).mean()
    return bool(
        _MIN_TREE_ROW_COUNT <= row_count <= resources.memory_budget_bytes / _TREE_ROW_BYTES
        and plan.threshold.minpoints <= _MAX_TREE_NEIGHBOR_COUNT * weight
        and np.abs(points.coordinates).max() <= MAX_MAGNITUDE
    )


def _read_points(session: Session, plan: RunPlan, scan: ScanSpec, resources: Resources) -> tuple[ScanSpec, PointSet]:
    try:
        with session.connection.transaction():
            return scan, read_rows([session.connection], plan, scan, resources).points
    except NonPointGeometryError:
        return _read_points(session, plan, replace(scan, expects_points=False), resources)


def _build_trial(plan: RunPlan, eps: float | str, points: PointSet, components: Components) -> Trial:
    row_count = len(components.is_core)
    labels = build_labels(plan, components, np.ones(row_count, np.bool_))
    sizes = np.bincount(labels.cluster_id + 1)  # Index 0 counts the noise rows.
    cluster_groups = np.zeros(len(sizes), np.int64)
    if plan.source.group_columns:
        cluster_groups[labels.cluster_id + 1] = points.attributes[:, 0]
    largest_share = get_largest_cluster_sizes(sizes[1:], cluster_groups[1:]).sum() / row_count
    return Trial(eps, labels.cluster_count, float(sizes[0] / row_count), float(largest_share))
