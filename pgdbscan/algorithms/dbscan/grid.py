"""The grid engine, which makes no region queries. Only undecided pairs are passed to the distance predicate."""

import numpy as np

from pgdbscan.algorithms.dbscan.neighborhood import Components, DistancePredicate, Neighborhood, PointSet
from pgdbscan.algorithms.dbscan.solver import Solver
from pgdbscan.kernels.threads import ThreadPool


def run_grid_engine(
    points: PointSet, neighborhood: Neighborhood, distance_predicate: DistancePredicate, threads: ThreadPool
) -> Components:
    solver = Solver(points, neighborhood, distance_predicate, threads)
    solver.classify_cores(np.ones(solver.row_count, np.bool_))
    solver.merge_cores(solver.state.is_core)
    solver.assign_borders(~solver.state.is_core)
    return solver.build_components()
