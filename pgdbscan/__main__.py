"""The process of the `pgdbscan` command."""

import sys

from pgdbscan.cli import main


class _FrameImportBlocker:
    """pyarrow and pyogrio import pandas if it is installed, which takes a third of a small run. No file needs it."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name in ("geopandas", "pandas"):
            raise ModuleNotFoundError(name=name)


def run_command() -> None:
    if sys.argv[1:2] in (["load"], ["export"]):
        sys.meta_path.insert(0, _FrameImportBlocker())
    main()


if __name__ == "__main__":
    run_command()
