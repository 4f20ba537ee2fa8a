"""Map tiles: the choice of a server, and the download of the tiles under a static map."""

import math
import re
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException
from importlib.metadata import version
from io import BytesIO
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

import numpy as np

from pgdbscan.common.arrays import Bytes
from pgdbscan.common.errors import Error, InputError
from pgdbscan.plotting.view import MERCATOR_RADIUS, View

MAX_ZOOM = 19
_MAX_TILE_COUNT = 36
_TIMEOUT_SECONDS = 10
_MAX_TILE_BYTES = 2**22
_CONNECTION_COUNT = 2
_TILE_PIXELS = 256
_WORLD_SIZE = 2 * math.pi * MERCATOR_RADIUS


class TileServer(NamedTuple):
    url: str  # with {z}, {x} and {y}
    attribution: str


class Basemap(NamedTuple):
    pixels: Bytes
    extent: tuple[float, float, float, float]  # left, right, bottom, top


_OPEN_STREET_MAP = TileServer(
    "https://tile.openstreetmap.org/{z}/{x}/{y}.png", "© OpenStreetMap contributors, openstreetmap.org/copyright"
)


def parse_basemap(basemap: object, attribution: str | None) -> TileServer | None:
    if isinstance(basemap, bool):
        return _OPEN_STREET_MAP if basemap else None
    if not isinstance(basemap, str) or not re.match(r"(?i)https?://[\w\[](?=.*\{z\})(?=.*\{x\})(?=.*\{y\})", basemap):
        raise InputError(
            f"basemap must be a boolean or a tile URL, got {basemap!r}", "Pass True, or a URL with {z}, {x} and {y}."
        )
    return TileServer(basemap, attribution or f"Tiles: {urlsplit(basemap).hostname}")


def fetch_basemap(server: TileServer, view: View, width_pixels: float) -> Basemap:
    """Download and join the tiles under a Web Mercator view that is drawn `width_pixels` wide."""
    ideal_zoom = round(math.log2(width_pixels / _TILE_PIXELS * _WORLD_SIZE / view.size[0]))
    corners = np.array([(view.low[0], -view.high[1]), (view.high[0], -view.low[1])]) / _WORLD_SIZE + 0.5
    for zoom in range(min(max(ideal_zoom, 0), MAX_ZOOM), -1, -1):
        (left, top), (right, bottom) = np.floor(corners * 2**zoom).astype(int).tolist()
        columns, rows = range(left, right + 1), range(max(top, 0), min(bottom + 1, 2**zoom))
        if len(columns) * len(rows) <= _MAX_TILE_COUNT:
            break
    addresses = [(zoom, column % 2**zoom, row) for row in rows for column in columns]
    with ThreadPoolExecutor(_CONNECTION_COUNT) as pool:  # `map` cancels the pending downloads after an error.
        tiles = list(pool.map(lambda address: _fetch_tile(server, *address), addresses))
    pixels = np.vstack([np.hstack(tiles[start : start + len(columns)]) for start in range(0, len(tiles), len(columns))])
    west, east, south, north = (np.array([left, columns.stop, rows.stop, rows.start]) / 2**zoom - 0.5) * _WORLD_SIZE
    return Basemap(pixels, (west, east, -south, -north))


def _fetch_tile(server: TileServer, zoom: int, column: int, row: int) -> Bytes:
    from PIL import Image  # a dependency of matplotlib

    indexes = {"z": zoom, "x": column, "y": row}
    url = re.sub(r"(?i)\{([zxy])\}", lambda match: str(indexes[match[1].lower()]), server.url)
    try:
        request = Request(url, headers={"User-Agent": f"pgdbscan/{version('pgdbscan')}"})
        with urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
            image = Image.open(BytesIO(response.read(_MAX_TILE_BYTES)), formats=("PNG", "JPEG", "WEBP"))
        return np.asarray(image.convert("RGBA").resize((_TILE_PIXELS, _TILE_PIXELS)))
    except (OSError, HTTPException, ValueError) as error:
        # The message omits the URL, which may contain an API key.
        raise Error(
            f"cannot load tile {zoom}/{column}/{row} from {urlsplit(url).hostname}: {error}",
            "Check the tile URL and the network, or omit basemap.",
        ) from None
