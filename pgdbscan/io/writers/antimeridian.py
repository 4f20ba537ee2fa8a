"""Cutting lon/lat geometries at the antimeridian, as RFC 7946 asks in section 3.1.9."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.affinity import translate
from shapely.geometry.base import BaseGeometry


def cut_at_antimeridian(geometries: NDArray[Any], has_shortest_edges: bool) -> NDArray[Any]:
    """Return geometries with longitudes from -180 to 180, and no edge across the antimeridian.

    With `has_shortest_edges`, an edge from 179 to -179 crosses it. Otherwise only one from 179 to 181 does.
    """
    west, _, east, _ = shapely.bounds(geometries).T
    for index in np.flatnonzero((west < -180) | (east > 180) | (has_shortest_edges & (east - west > 180))):
        geometries[index] = _cut_geometry(geometries[index], has_shortest_edges)
    return geometries


def _cut_geometry(geometry: BaseGeometry, has_shortest_edges: bool) -> BaseGeometry:
    parts = [part for part in shapely.get_parts(geometry) if not part.is_empty]
    if isinstance(geometry, shapely.GeometryCollection):
        return shapely.GeometryCollection([_cut_geometry(part, has_shortest_edges) for part in parts])
    dimension = shapely.get_dimensions(geometry)
    cut_part = (_cut_point, _cut_line, _cut_polygon)[dimension]
    pieces = [piece for part in parts for piece in cut_part(part, has_shortest_edges)]
    if len(pieces) == 1 and not geometry.geom_type.startswith("Multi"):
        return pieces[0]
    multi_type: Any = (shapely.MultiPoint, shapely.MultiLineString, shapely.MultiPolygon)[dimension]
    multi_geometry: BaseGeometry = multi_type(pieces)
    return multi_geometry


def _cut_point(point: BaseGeometry, _: bool) -> Iterator[BaseGeometry]:
    yield translate(point, -360 * round(point.bounds[0] / 360))


def _cut_line(line: BaseGeometry, has_shortest_edges: bool) -> Iterator[BaseGeometry]:
    """Cut edge by edge, because an overlay would also split the line where it crosses itself."""
    vertices = shapely.get_coordinates(line, include_z=line.has_z)
    turns = _count_turns(vertices[:, 0], has_shortest_edges)
    piece: list[NDArray[Any]] = []
    piece_turn = 0
    for (start, start_turn), (end, end_turn) in pairwise(zip(vertices, turns, strict=True)):
        start_x, end_x = start[0] + 360 * start_turn, end[0] + 360 * end_turn
        cuts = _list_antimeridians(*sorted((start_x, end_x)))[:: 1 if start_x < end_x else -1]
        # Each node is a vertex and the turns to add to its longitude, so that an original vertex keeps its digits.
        nodes = [(start, start_turn)]
        for x in cuts:
            nodes.append((np.r_[x, (start + (end - start) * (x - start_x) / (end_x - start_x))[1:]], 0))
        for edge in pairwise([*nodes, (end, end_turn)]):
            middle = sum(vertex[0] + 360 * turn for vertex, turn in edge) / 2
            edge_turn = piece_turn if abs(middle - 360 * piece_turn) <= 180 else round(middle / 360)
            if piece and edge_turn != piece_turn:
                yield shapely.LineString(piece)
                piece = []
            piece_turn = edge_turn
            piece += [np.r_[vertex[0] + 360 * (turn - edge_turn), vertex[1:]] for vertex, turn in edge[bool(piece) :]]
    yield shapely.LineString(piece)


def _cut_polygon(polygon: BaseGeometry, has_shortest_edges: bool) -> Iterator[BaseGeometry]:
    rings = [shapely.get_coordinates(ring, include_z=polygon.has_z) for ring in shapely.get_rings(polygon)]
    if all(abs(ring[:, 0]).max() <= 180 and not _count_turns(ring[:, 0], has_shortest_edges).any() for ring in rings):
        yield polygon
        return
    shell, *holes = (_cut_ring(ring, has_shortest_edges) for ring in rings)
    yield from shapely.get_parts(shapely.difference(shell, shapely.union_all(holes)) if holes else shell)


def _cut_ring(vertices: NDArray[Any], has_shortest_edges: bool) -> BaseGeometry:
    """Return the area within a ring. A ring that circles the globe encloses the nearer pole."""
    turns = _count_turns(vertices[:, 0], has_shortest_edges)
    unwrapped = vertices.copy()
    unwrapped[:, 0] += 360 * turns
    original_longitudes = dict(zip(unwrapped[:, 0], vertices[:, 0], strict=True))
    if turns[-1]:
        pole = unwrapped[[-1, 0]]
        pole[:, 1] = np.copysign(90, vertices[:, 1].mean())
        unwrapped = np.r_[unwrapped, pole]
    area = shapely.make_valid(shapely.Polygon(unwrapped), method="structure", keep_collapsed=False)
    west, east = unwrapped[:, 0].min(), unwrapped[:, 0].max()
    pieces = []
    for turn in range(round(west / 360), round(east / 360) + 1):
        for piece in shapely.get_parts(area & shapely.box(360 * turn - 180, -91, 360 * turn + 180, 91)):
            if piece.area:
                coordinates = shapely.get_coordinates(piece, include_z=piece.has_z)
                shifted = coordinates[:, 0] - 360 * turn
                # Adding and subtracting 360 rounds a longitude, so use the original one.
                originals = np.array([original_longitudes.get(x, np.nan) for x in coordinates[:, 0]])
                coordinates[:, 0] = np.where(abs(originals - shifted) < 1, originals, shifted)
                pieces.append(shapely.set_coordinates(piece, coordinates))
    return shapely.union_all(pieces)


def _count_turns(longitudes: NDArray[Any], has_shortest_edges: bool) -> NDArray[Any]:
    """Return the multiple of 360 to add to each longitude so that the path is continuous.

    An edge from -180 to 180 follows its parallel around the globe, as in a box around the world or a polar cap.
    """
    steps = np.diff(longitudes)
    jumps = np.where(has_shortest_edges & (abs(steps) != 360), -np.round(steps / 360), 0)
    return np.concatenate([[0], np.cumsum(jumps)])


def _list_antimeridians(west: float, east: float) -> list[int]:
    return [x for x in range(360 * round(west / 360) - 180, int(east) + 1, 360) if west < x < east]
