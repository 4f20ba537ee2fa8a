"""Seeded point sets, as (count, 2) arrays in meters."""

import numpy as np
from numpy.typing import NDArray

Points = NDArray[np.float64]


def generate_sparse(point_count: int) -> Points:
    """Small blobs in uniform noise. The area grows with the count, so a row keeps a few neighbors."""
    rng = np.random.default_rng(1)
    extent = 100 * point_count**0.5
    blobs = rng.uniform(0, extent, (max(point_count // 200, 1), 2))
    members = blobs[rng.integers(len(blobs), size=int(0.7 * point_count))]
    members += rng.normal(scale=150, size=members.shape)
    return _add_noise(members, point_count, extent, rng)


def generate_hotspots(point_count: int) -> Points:
    """One city whose hotspots have Zipf-distributed sizes. The density grows with the count."""
    rng = np.random.default_rng(2)
    extent = 40_000
    spots = rng.normal(extent / 2, extent / 7, (2000, 2))
    radii = rng.lognormal(np.log(120), 0.6, (len(spots), 1))
    popularity = np.arange(1, len(spots) + 1) ** -0.8
    spot_indexes = rng.choice(len(spots), int(0.85 * point_count), p=popularity / popularity.sum())
    members = spots[spot_indexes] + radii[spot_indexes] * rng.standard_normal((len(spot_indexes), 2))
    return _add_noise(members, point_count, extent, rng)


def generate_duplicates(point_count: int) -> Points:
    return np.zeros((point_count, 2))


def generate_two_dense_cells(point_count: int) -> Points:
    """Distinct points that alternate between two dense cells 60 m apart, just beyond eps 50."""
    points = np.random.default_rng(3).uniform(-1, 1, (point_count, 2))
    points[1::2, 0] += 60
    return points


def generate_lattice(point_count: int) -> Points:
    """A square lattice in random order, in which nearly all spanning tree edges are tied."""
    indexes = np.random.default_rng(4).permutation(point_count)
    return 10.0 * np.column_stack(np.divmod(indexes, int(np.ceil(point_count**0.5))))


def generate_line(point_count: int) -> Points:
    """Equally spaced points on a diagonal, in random order."""
    return np.outer(np.random.default_rng(5).permutation(point_count), [3.0, 4.0])


def generate_blob_in_ring(point_count: int) -> Points:
    """A disc of radius 0.01 inside a ring that is 10.001 from its edge, just beyond eps 10."""
    rng = np.random.default_rng(6)
    radii, angles = 0.01 * np.sqrt(rng.random(point_count)), rng.uniform(0, 2 * np.pi, point_count)
    radii[1::2] = 10.011
    return np.column_stack([radii * np.cos(angles), radii * np.sin(angles)])


def _add_noise(members: Points, point_count: int, extent: float, rng: np.random.Generator) -> Points:
    noise = rng.uniform(0, extent, (point_count - len(members), 2))
    return rng.permutation(np.concatenate([members, noise]))
