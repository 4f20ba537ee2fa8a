SELECT id, ST_Point(longitude, latitude, 4326) AS geom
FROM {{ ref('reports') }}
