-- A table, because a view would cluster again for every query.
{{ config(materialized='table') }}

SELECT id, cluster_id, kind
FROM pgdbscan.cluster('{{ ref("report_points") }}', eps => 150, minpoints => 3, unit => 'm', key => '{id}')
