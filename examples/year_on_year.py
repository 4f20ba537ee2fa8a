"""Compare the crime hotspots of two years, from a table crimes with a column year.

Usage: python year_on_year.py DSN OLD_YEAR NEW_YEAR MAP_PATH
"""

import sys

import pgdbscan


def compare_years(db: str, old_year: int, new_year: int, map_path: str) -> pgdbscan.Comparison:
    for year in (old_year, new_year):
        pgdbscan.cluster(db, "crimes", "150m", 3, where=f"year = {year:d}", into=f"hotspots_{year:d}")
    comparison = pgdbscan.compare_runs(db, f"hotspots_{old_year:d}", f"hotspots_{new_year:d}", into="hotspot_changes")
    pgdbscan.plot(db, "hotspot_changes", map_path, title=f"Hotspots, {old_year} to {new_year}", overwrite=True)
    return comparison


if __name__ == "__main__":
    dsn, old_year, new_year, map_path = sys.argv[1:]
    print(compare_years(dsn, int(old_year), int(new_year), map_path))
