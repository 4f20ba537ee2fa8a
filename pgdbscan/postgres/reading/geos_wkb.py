"""The geometries that the prefilter receives. PL/Python imports this module, so it must not import the driver."""


def build_geos_wkb_sql(postgis_schema: str) -> str:
    """Return the expression for the WKB of the column `operand`, which is NULL for a geometry type that GEOS lacks."""
    return f"""CASE WHEN rtrim(replace({postgis_schema}.geometrytype(operand), 'MULTI', ''), 'M')
        IN ('POINT', 'LINESTRING', 'POLYGON') THEN {postgis_schema}.st_asbinary(operand) END"""
