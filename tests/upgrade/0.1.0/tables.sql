SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
COMMENT ON SCHEMA public IS 'standard public schema';
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.assignment (
    id integer NOT NULL,
    cluster_id integer,
    kind text
);
COMMENT ON TABLE public.assignment IS '{"eps": 15.0, "key": ["id"], "geom": "geom", "space": {"srid": 32632, "measure": "planar"}, "labels": "public.plain_labels", "output": "assign", "source": "public.new_points", "pgdbscan": 1, "minpoints": 3}';
CREATE TABLE public.column_points (
    id integer NOT NULL,
    category text,
    geom public.geometry(Point,32632),
    cluster_with_kind integer,
    kind text,
    cluster_without_kind integer
);
COMMENT ON COLUMN public.column_points.cluster_with_kind IS '{"eps": 15.0, "key": ["id"], "geom": "geom", "space": {"srid": 32632, "measure": "planar"}, "column": "cluster_with_kind", "source": "public.column_points", "ids_used": 4, "pgdbscan": 1, "minpoints": 3, "kind_column": "kind"}';
COMMENT ON COLUMN public.column_points.kind IS '{"eps": 15.0, "key": ["id"], "geom": "geom", "space": {"srid": 32632, "measure": "planar"}, "column": "cluster_with_kind", "source": "public.column_points", "ids_used": 4, "pgdbscan": 1, "minpoints": 3, "kind_column": "kind"}';
COMMENT ON COLUMN public.column_points.cluster_without_kind IS '{"eps": 15.0, "key": ["id"], "geom": "geom", "space": {"srid": 32632, "measure": "planar"}, "column": "cluster_without_kind", "source": "public.column_points", "ids_used": 4, "pgdbscan": 1, "minpoints": 3}';
CREATE VIEW public.live_labels AS
 SELECT cluster.id,
    cluster.cluster_id,
    cluster.kind
   FROM pgdbscan.cluster('points'::text, (15)::double precision, 3) cluster(id, cluster_id, kind);
CREATE TABLE public.mercator_labels (
    id integer NOT NULL,
    cluster_id integer,
    kind text
);
COMMENT ON TABLE public.mercator_labels IS '{"eps": 15.0, "key": ["id"], "geom": "geom", "space": {"srid": 3857, "measure": "planar"}, "source": "public.mercator_points", "ids_used": 4, "pgdbscan": 1, "minpoints": 3}';
CREATE TABLE public.mercator_points (
    id integer NOT NULL,
    category text,
    geom public.geometry(Point,3857)
);
CREATE TABLE public.new_points (
    id integer,
    geom public.geometry
);
CREATE TABLE public.option_labels (
    id integer NOT NULL,
    upper_category text,
    cluster_id integer,
    kind text,
    category text,
    geom public.geometry(Point,32632)
);
COMMENT ON TABLE public.option_labels IS '{"eps": 15.0, "key": ["id"], "geom": "geom", "space": {"srid": 32632, "measure": "planar"}, "derive": {"upper_category": "upper(category)"}, "filter": "id <> 7 AND category ~ ''^\\w$''", "source": "public.points", "include": ["category", "geom"], "group_by": ["upper_category"], "ids_used": 3, "pgdbscan": 1, "minpoints": 3}';
CREATE TABLE public.plain_labels (
    id integer NOT NULL,
    cluster_id integer,
    kind text
);
COMMENT ON TABLE public.plain_labels IS '{"eps": 15.0, "key": ["id"], "geom": "geom", "space": {"srid": 32632, "measure": "planar"}, "source": "public.points", "ids_used": 4, "pgdbscan": 1, "minpoints": 3}';
CREATE TABLE public.points (
    id integer NOT NULL,
    category text,
    geom public.geometry(Point,32632)
);
CREATE TABLE public.summary (
    cluster_id integer NOT NULL,
    size bigint,
    core_size bigint,
    center public.geometry(Point,32632),
    outline public.geometry(MultiPolygon,32632),
    area double precision,
    category_counts jsonb
);
COMMENT ON TABLE public.summary IS '{"key": ["cluster_id"], "space": {"srid": 32632, "measure": "planar"}, "labels": "public.plain_labels", "output": "summarize", "count_by": ["category"], "pgdbscan": 1}';
CREATE TABLE public.tracked_labels (
    id integer NOT NULL,
    cluster_id integer,
    kind text
);
COMMENT ON TABLE public.tracked_labels IS '{"eps": 15.0, "key": ["id"], "geom": "geom", "space": {"srid": 32632, "measure": "planar"}, "source": "public.tracked_points", "ids_used": 4, "pgdbscan": 1, "minpoints": 3}';
CREATE TABLE public.tracked_points (
    id integer NOT NULL,
    category text,
    geom public.geometry(Point,32632)
);
INSERT INTO public.assignment (id, cluster_id, kind) VALUES
	(0, NULL, 'noise'),
	(1, 1, 'border'),
	(2, 2, 'border');
INSERT INTO public.column_points (id, category, geom, cluster_with_kind, kind, cluster_without_kind) VALUES
	(20, 'b', '0101000020787F00000000000000C31E410000000090056041', NULL, 'noise', NULL),
	(21, 'b', NULL, NULL, 'skipped', NULL),
	(5, 'a', '0101000020787F00000000000020941E410000002090056041', 1, 'border', 1),
	(6, 'a', '0101000020787F00000000000048941E410000000090056041', 1, 'core', 1),
	(7, 'a', '0101000020787F00000000000070941E410000002090056041', 1, 'core', 1),
	(8, 'a', '0101000020787F00000000000098941E410000000090056041', 1, 'core', 1),
	(9, 'a', '0101000020787F000000000000C0941E410000002090056041', 1, 'border', 1),
	(10, 'a', '0101000020787F000000000000C0A31E410000000090056041', 2, 'border', 2),
	(11, 'a', '0101000020787F000000000000E8A31E410000002090056041', 2, 'core', 2),
	(12, 'a', '0101000020787F00000000000010A41E410000000090056041', 2, 'core', 2),
	(13, 'b', '0101000020787F00000000000038A41E410000002090056041', 2, 'core', 2),
	(14, 'b', '0101000020787F00000000000060A41E410000000090056041', 2, 'border', 2);
INSERT INTO public.mercator_labels (id, cluster_id, kind) VALUES
	(5, 1, 'border'),
	(6, 1, 'core'),
	(7, 1, 'core'),
	(8, 1, 'core'),
	(9, 1, 'border'),
	(10, 2, 'border'),
	(11, 2, 'core'),
	(12, 2, 'core'),
	(13, 2, 'core'),
	(14, 2, 'border'),
	(20, NULL, 'noise'),
	(21, NULL, 'skipped');
INSERT INTO public.mercator_points (id, category, geom) VALUES
	(5, 'a', '0101000020110F00000000000020941E410000002090056041'),
	(6, 'a', '0101000020110F00000000000048941E410000000090056041'),
	(7, 'a', '0101000020110F00000000000070941E410000002090056041'),
	(8, 'a', '0101000020110F00000000000098941E410000000090056041'),
	(9, 'a', '0101000020110F000000000000C0941E410000002090056041'),
	(10, 'a', '0101000020110F000000000000C0A31E410000000090056041'),
	(11, 'a', '0101000020110F000000000000E8A31E410000002090056041'),
	(12, 'a', '0101000020110F00000000000010A41E410000000090056041'),
	(13, 'b', '0101000020110F00000000000038A41E410000002090056041'),
	(14, 'b', '0101000020110F00000000000060A41E410000000090056041'),
	(20, 'b', '0101000020110F00000000000000C31E410000000090056041'),
	(21, 'b', NULL);
INSERT INTO public.new_points (id, geom) VALUES
	(0, '0101000020787F000000000000D0841E41000000A090056041'),
	(1, '0101000020787F00000000000070941E41000000A090056041'),
	(2, '0101000020787F00000000000010A41E41000000A090056041');
INSERT INTO public.option_labels (id, upper_category, cluster_id, kind, category, geom) VALUES
	(5, 'A', NULL, 'noise', 'a', '0101000020787F00000000000020941E410000002090056041'),
	(6, 'A', NULL, 'noise', 'a', '0101000020787F00000000000048941E410000000090056041'),
	(8, 'A', NULL, 'noise', 'a', '0101000020787F00000000000098941E410000000090056041'),
	(9, 'A', NULL, 'noise', 'a', '0101000020787F000000000000C0941E410000002090056041'),
	(10, 'A', 1, 'border', 'a', '0101000020787F000000000000C0A31E410000000090056041'),
	(11, 'A', 1, 'core', 'a', '0101000020787F000000000000E8A31E410000002090056041'),
	(12, 'A', 1, 'border', 'a', '0101000020787F00000000000010A41E410000000090056041'),
	(13, 'B', NULL, 'noise', 'b', '0101000020787F00000000000038A41E410000002090056041'),
	(14, 'B', NULL, 'noise', 'b', '0101000020787F00000000000060A41E410000000090056041'),
	(20, 'B', NULL, 'noise', 'b', '0101000020787F00000000000000C31E410000000090056041'),
	(21, 'B', NULL, 'skipped', 'b', NULL);
INSERT INTO public.plain_labels (id, cluster_id, kind) VALUES
	(5, 1, 'border'),
	(6, 1, 'core'),
	(7, 1, 'core'),
	(8, 1, 'core'),
	(9, 1, 'border'),
	(10, 2, 'border'),
	(11, 2, 'core'),
	(12, 2, 'core'),
	(13, 2, 'core'),
	(14, 2, 'border'),
	(20, NULL, 'noise'),
	(21, NULL, 'skipped');
INSERT INTO public.points (id, category, geom) VALUES
	(5, 'a', '0101000020787F00000000000020941E410000002090056041'),
	(6, 'a', '0101000020787F00000000000048941E410000000090056041'),
	(7, 'a', '0101000020787F00000000000070941E410000002090056041'),
	(8, 'a', '0101000020787F00000000000098941E410000000090056041'),
	(9, 'a', '0101000020787F000000000000C0941E410000002090056041'),
	(10, 'a', '0101000020787F000000000000C0A31E410000000090056041'),
	(11, 'a', '0101000020787F000000000000E8A31E410000002090056041'),
	(12, 'a', '0101000020787F00000000000010A41E410000000090056041'),
	(13, 'b', '0101000020787F00000000000038A41E410000002090056041'),
	(14, 'b', '0101000020787F00000000000060A41E410000000090056041'),
	(20, 'b', '0101000020787F00000000000000C31E410000000090056041'),
	(21, 'b', NULL);
INSERT INTO public.summary (cluster_id, size, core_size, center, outline, area, category_counts) VALUES
	(1, 5, 3, '0101000020787F00000000000070941E413333331390056041', '0106000020787F0000010000000103000000010000001700000079D83E3249941E41000000A08F056041C451999D45941E411DBF6DA18F056041F1DA235C23941E414950D5BC8F056041084BC3DD1A941E41E33518D18F056041DDDD809217941E41DD23F9E58F056041D5C8707B15941E41101324039005604115F801E514941E41395E6E2490056041D9A8B1E415941E413A9E1645900560412E90F95518941E41CE91726090056041AB8987DF1B941E41B1B6997290056041EC4BA19324941E41000000809005604114B45E6CBB941E41000000809005604155767820C4941E41B1B6997290056041D26F06AAC7941E41CE9172609005604127574E1BCA941E413A9E164590056041EB07FE1ACB941E41395E6E24900560412B378F84CA941E41101324039005604123227F6DC8941E41DD23F9E58F056041F8B43C22C5941E41E33518D18F0560410F25DCA3BC941E414950D5BC8F0560413CAE66629A941E411DBF6DA18F0560418727C1CD96941E41000000A08F05604179D83E3249941E41000000A08F056041', 293.61677202833977, '{"a": 5}'),
	(2, 5, 3, '0101000020787F00000000000010A41E41CDCCCC0C90056041', '0106000020787F00000100000001030000000100000017000000EC4BA193C4A31E41000000A08F056041AB8987DFBBA31E414F4966AD8F0560412E90F955B8A31E41326E8DBF8F056041D9A8B1E4B5A31E41C661E9DA8F05604115F801E5B4A31E41C7A191FB8F056041D5C8707BB5A31E41F0ECDB1C90056041DDDD8092B7A31E4123DC063A90056041084BC3DDBAA31E411DCAE74E90056041F1DA235CC3A31E41B7AF2A6390056041C451999DE5A31E41E340927E9005604179D83E32E9A31E4100000080900560418727C1CD36A41E4100000080900560413CAE66623AA41E41E340927E900560410F25DCA35CA41E41B7AF2A6390056041F8B43C2265A41E411DCAE74E9005604123227F6D68A41E4123DC063A900560412B378F846AA41E41F0ECDB1C90056041EB07FE1A6BA41E41C7A191FB8F05604127574E1B6AA41E41C661E9DA8F056041D26F06AA67A41E41326E8DBF8F0560415576782064A41E414F4966AD8F05604114B45E6C5BA41E41000000A08F056041EC4BA193C4A31E41000000A08F056041', 293.6167720283397, '{"a": 3, "b": 2}');
INSERT INTO public.tracked_labels (id, cluster_id, kind) VALUES
	(5, 1, 'border'),
	(6, 1, 'core'),
	(7, 1, 'core'),
	(8, 1, 'core'),
	(9, 1, 'border'),
	(10, 2, 'border'),
	(11, 2, 'core'),
	(12, 2, 'core'),
	(13, 2, 'core'),
	(14, 2, 'border'),
	(20, NULL, 'noise'),
	(21, NULL, 'skipped');
INSERT INTO public.tracked_points (id, category, geom) VALUES
	(5, 'a', '0101000020787F00000000000020941E410000002090056041'),
	(6, 'a', '0101000020787F00000000000048941E410000000090056041'),
	(7, 'a', '0101000020787F00000000000070941E410000002090056041'),
	(8, 'a', '0101000020787F00000000000098941E410000000090056041'),
	(9, 'a', '0101000020787F000000000000C0941E410000002090056041'),
	(11, 'a', '0101000020787F000000000000E8A31E410000002090056041'),
	(12, 'a', '0101000020787F00000000000010A41E410000000090056041'),
	(13, 'b', '0101000020787F00000000000038A41E410000002090056041'),
	(14, 'b', '0101000020787F00000000000060A41E410000000090056041'),
	(20, 'b', '0101000020787F00000000000000C31E410000000090056041'),
	(21, 'b', NULL),
	(30, 'b', '0101000020787F000000000000E8941E410000000090056041');
ALTER TABLE ONLY public.assignment
    ADD CONSTRAINT assignment_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.column_points
    ADD CONSTRAINT column_points_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.mercator_labels
    ADD CONSTRAINT mercator_labels_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.mercator_points
    ADD CONSTRAINT mercator_points_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.option_labels
    ADD CONSTRAINT option_labels_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.plain_labels
    ADD CONSTRAINT plain_labels_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.points
    ADD CONSTRAINT points_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.summary
    ADD CONSTRAINT summary_pkey PRIMARY KEY (cluster_id);
ALTER TABLE ONLY public.tracked_labels
    ADD CONSTRAINT tracked_labels_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.tracked_points
    ADD CONSTRAINT tracked_points_pkey PRIMARY KEY (id);
CREATE INDEX column_points_geom_idx ON public.column_points USING gist (geom);
CREATE INDEX mercator_points_geom_idx ON public.mercator_points USING gist (geom);
CREATE INDEX pgdbscan_3867e43a_clusters ON public.tracked_labels USING btree (cluster_id) WHERE (cluster_id IS NOT NULL);
CREATE INDEX points_geom_idx ON public.points USING gist (geom);
CREATE INDEX summary_center_idx ON public.summary USING gist (center);
CREATE INDEX summary_outline_idx ON public.summary USING gist (outline);
CREATE INDEX tracked_points_geom_idx ON public.tracked_points USING gist (geom);
CREATE TRIGGER pgdbscan_3867e43a_delete AFTER DELETE ON public.tracked_points REFERENCING OLD TABLE AS old_rows FOR EACH STATEMENT EXECUTE FUNCTION pgdbscan._log_changes('3867e43a-8800-4d53-b973-47efdc169ad7', '33015', '33066', '{"geom 31798","id 23"}', 'ARRAY[id::text]', 'geom', 'geom, id', '');
CREATE TRIGGER pgdbscan_3867e43a_edit AFTER INSERT OR DELETE OR UPDATE OR TRUNCATE ON public.tracked_labels FOR EACH STATEMENT WHEN ((current_setting('pgdbscan.writing'::text, true) IS DISTINCT FROM 'true'::text)) EXECUTE FUNCTION pgdbscan._log_changes('3867e43a-8800-4d53-b973-47efdc169ad7', '33015', '33066');
ALTER TABLE public.tracked_labels ENABLE ALWAYS TRIGGER pgdbscan_3867e43a_edit;
CREATE TRIGGER pgdbscan_3867e43a_insert AFTER INSERT ON public.tracked_points REFERENCING NEW TABLE AS new_rows FOR EACH STATEMENT EXECUTE FUNCTION pgdbscan._log_changes('3867e43a-8800-4d53-b973-47efdc169ad7', '33015', '33066', '{"geom 31798","id 23"}', 'ARRAY[id::text]', 'geom', 'geom, id', '');
CREATE TRIGGER pgdbscan_3867e43a_row AFTER INSERT OR DELETE OR UPDATE ON public.tracked_points FOR EACH ROW EXECUTE FUNCTION pgdbscan._log_changes('3867e43a-8800-4d53-b973-47efdc169ad7', '33015', '33066', '{"geom 31798","id 23"}', 'ARRAY[id::text]', 'geom', 'geom, id', '');
ALTER TABLE public.tracked_points ENABLE REPLICA TRIGGER pgdbscan_3867e43a_row;
CREATE TRIGGER pgdbscan_3867e43a_truncate AFTER TRUNCATE ON public.tracked_points FOR EACH STATEMENT EXECUTE FUNCTION pgdbscan._log_changes('3867e43a-8800-4d53-b973-47efdc169ad7', '33015', '33066');
ALTER TABLE public.tracked_points ENABLE ALWAYS TRIGGER pgdbscan_3867e43a_truncate;
CREATE TRIGGER pgdbscan_3867e43a_update AFTER UPDATE ON public.tracked_points REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows FOR EACH STATEMENT EXECUTE FUNCTION pgdbscan._log_changes('3867e43a-8800-4d53-b973-47efdc169ad7', '33015', '33066', '{"geom 31798","id 23"}', 'ARRAY[id::text]', 'geom', 'geom, id', '');
