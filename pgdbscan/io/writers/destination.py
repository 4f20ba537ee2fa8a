"""The files that an export replaces."""

from dataclasses import dataclass
from pathlib import Path

from pgdbscan.common.paths import FileReplacement
from pgdbscan.io.diagnostics import FileDiagnostics
from pgdbscan.io.formats import Format

# The sidecar files that are written, and the indexes and journals that would become stale.
_SIDECAR_SUFFIXES = {
    Format.SHAPEFILE: (".shx", ".dbf", ".prj", ".cpg", ".qix", ".sbn", ".sbx", ".qpj"),
    Format.GEOPACKAGE: (".gpkg-wal", ".gpkg-shm", ".gpkg-journal"),
}


@dataclass(frozen=True)
class Destination:
    path: Path
    format: Format
    replacement: FileReplacement
    diagnostics: FileDiagnostics

    def list_files(self) -> list[Path]:
        """Return the dataset's paths. The main file is last, so that it is replaced after its sidecar files."""
        path, suffixes = self.path, _SIDECAR_SUFFIXES.get(self.format, ())
        return [*(path.with_suffix(suffix.upper() if path.suffix == ".SHP" else suffix) for suffix in suffixes), path]
