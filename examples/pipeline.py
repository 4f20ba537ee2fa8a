"""Append sightings and label them in one transaction, so that no reader sees one without the other.

Usage: python pipeline.py postgresql+psycopg://user@host/database < sightings.csv

Each line of the input is id,longitude,latitude.
"""

import csv
import sys
from collections.abc import Iterable

from geoalchemy2 import Geometry, WKTElement
from sqlalchemy import Engine, create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

import pgdbscan


class Base(DeclarativeBase):
    pass


class Sighting(Base):
    __tablename__ = "sightings"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    geom: Mapped[WKTElement] = mapped_column(Geometry("POINT", srid=4326))


def append_and_cluster(engine: Engine, rows: Iterable[list[str]]) -> pgdbscan.Result:
    """If anything fails, neither the rows nor their labels are kept."""
    with Session(engine) as session, session.begin():
        session.add_all(
            Sighting(id=int(key), geom=WKTElement(f"POINT({longitude} {latitude})", srid=4326))
            for key, longitude, latitude in rows
        )
        # This flushes the session, sees its uncommitted rows, and leaves the commit to it.
        result = pgdbscan.cluster(session, Sighting, eps="150m", minpoints=3, into="sighting_labels", keep_ids=True)
        if result.skipped:
            raise ValueError(f"sightings without a valid location: {result.skipped}")
    return result


def main(url: str) -> None:
    engine = create_engine(url)
    Base.metadata.create_all(engine)
    print(append_and_cluster(engine, csv.reader(sys.stdin)))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
