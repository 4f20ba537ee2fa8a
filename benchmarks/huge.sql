-- 150 million points like the workload sparse: 70% in 750,000 blobs, the rest noise. It takes 10 GB, and 3 GB for the key.
CREATE SCHEMA IF NOT EXISTS pgdbscan_benchmark;
SELECT setseed(0);
CREATE UNLOGGED TABLE pgdbscan_benchmark.huge AS
SELECT id, CASE WHEN id % 10 < 3 THEN ST_Point(side * random(), side * random())
    ELSE ST_Point(side * (hashint4(blob) / 2^32 + 0.5) + random_normal(0, 150),
        side * (hashint4(-blob - 1) / 2^32 + 0.5) + random_normal(0, 150)) END::geometry(Point) AS geom
FROM (SELECT generate_series(1::bigint, 150000000) AS id) AS ids,
    LATERAL (SELECT abs(hashint8(id) % 750000), 100 * sqrt(150e6::float8)) AS generated (blob, side);
ALTER TABLE pgdbscan_benchmark.huge ADD PRIMARY KEY (id);
VACUUM ANALYZE pgdbscan_benchmark.huge;
