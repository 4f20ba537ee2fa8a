import zipfile
from datetime import date, datetime, time, timedelta

import openpyxl
import pytest

import pgdbscan
from pgdbscan import InputError

ROWS = [["name", "lon", "lat"], ["Zürich", 8.541694123456789, 47.25], ["Bern", 7, 46.75]]
EXPECTED_ROWS = [("Zürich", 8.541694123456789, 47.25), ("Bern", 7, 46.75)]
SHEET_MEMBER = "xl/worksheets/sheet1.xml"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "in.xlsx"


def write_workbook(path, number_formats=(), **sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for reference, number_format in number_formats:
            sheet[reference].number_format = number_format
    workbook.save(path)
    return path


def replace_in_sheet(path, old, new):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert old.encode() in members[SHEET_MEMBER]
    members[SHEET_MEMBER] = members[SHEET_MEMBER].replace(old.encode(), new.encode())
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def fetch_rows(db, columns="name, ST_X(geom), ST_Y(geom)"):
    return db.execute(f"SELECT {columns} FROM t ORDER BY id").fetchall()


@pytest.mark.parametrize(
    "rows",
    [ROWS, [["Sites in 2024"], [], *ROWS, [], ["Total", None, None]], [[], *([None, *row] for row in ROWS)]],
    ids=["plain", "title and total", "offset"],
)
def test_layout_does_not_change_the_rows(db, path, rows):
    pgdbscan.load(db, write_workbook(path, empty=[], sites=rows), "t")
    assert fetch_rows(db) == EXPECTED_ROWS


def test_cell_values_are_kept(db, path):
    cells = {
        "whole": (12.0, 12),
        "small": (1.23e-17, 1.23e-17),
        "postal_code": (1234, "01234"),
        "flag": (True, True),
        "day": (date(2024, 2, 1), date(2024, 2, 1)),
        "midnight": (datetime(2024, 2, 1), datetime(2024, 2, 1)),
        "start": (time(1, 2, 3), "01:02:03"),
        "duration": (timedelta(hours=30), "PT108000S"),
        "error": ("#DIV/0!", "#DIV/0!"),
        "note": (' a,"b"_x000D_\nc ', ' a,"b"\r\nc '),
        "missing": (None, None),
    }
    values, expected = zip(*cells.values(), strict=True)
    write_workbook(path, [("E2", "00000")], sites=[["lon", "lat", *cells], [8, 47, *values]])
    pgdbscan.load(db, path, "t")
    assert fetch_rows(db, ", ".join(cells).replace("start", "start::text")) == [expected]


def test_layer_chooses_among_several_sheets(db, path):
    write_workbook(path, notes=[["About"]], sites=ROWS)
    for layer, message in [(None, "has 2 sheets"), ("other", "no sheet 'other'")]:
        with pytest.raises(InputError, match=f"{message}\n.*layer.*'notes', 'sites'"):
            pgdbscan.load(db, path, "t", layer=layer)
    pgdbscan.load(db, path, "t", layer="sites")
    assert fetch_rows(db) == EXPECTED_ROWS


def test_declared_range_does_not_truncate_the_sheet(db, path):
    replace_in_sheet(write_workbook(path, sites=ROWS), 'ref="A1:C3"', 'ref="A1:A1"')
    pgdbscan.load(db, path, "t")
    assert fetch_rows(db) == EXPECTED_ROWS


@pytest.mark.parametrize(
    ("row_xml", "message"),
    [
        ('<row r="1048576"><c r="XFD1048576"><v>1</v></c></row>', "more than 1,000 columns"),
        ('<row r="99999999999"/>', "more than 1,048,576 rows"),
        (f"<row>{'<c/>' * 500_000}</row>", "expands to more than 200 times"),
        ("<row>", "as an Excel workbook"),
    ],
    ids=["distant cell", "distant row", "archive bomb", "malformed XML"],
)
def test_invalid_sheet_is_refused(db, path, row_xml, message):
    replace_in_sheet(write_workbook(path, sites=ROWS), "</sheetData>", f"{row_xml}</sheetData>")
    with pytest.raises(InputError, match=message):
        pgdbscan.load(db, path, "t")


def test_empty_or_truncated_workbook_is_refused(db, path):
    with pytest.raises(InputError, match="workbook is empty"):
        pgdbscan.load(db, write_workbook(path, sites=[]), "t")
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(InputError, match="as an Excel workbook"):
        pgdbscan.load(db, path, "t")


def test_decimal_mark_does_not_apply_to_numeric_cells(db, tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["x", "y"], [155.125, "463.125"]):
        workbook.active.append(row)
    workbook.save(tmp_path / "in.xlsx")
    pgdbscan.load(db, tmp_path / "in.xlsx", "cells", srid=28992, decimal_mark=",")
    assert db.execute("SELECT ST_AsText(geom) FROM cells").fetchall() == [("POINT(155.125 463125)",)]
