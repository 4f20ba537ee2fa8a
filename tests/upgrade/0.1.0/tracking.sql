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
INSERT INTO pgdbscan._tracking (id, name, labels, label_column, source, watch, state, watched_since) VALUES
	('3867e43a-8800-4d53-b973-47efdc169ad7', 'public.tracked_labels', 'public.tracked_labels', NULL, 'public.tracked_points', '{"family": ["33015"], "triggers": "5f1bc5f5a97291e5515a0f3c230272d2", "versions": ["3751(0,1)", "3751(0,2)", "3751(0,4)", "3751(0,6)", "3751(0,7)", "3751(0,9)"]}', '{"query": [" SELECT tracked_points.id AS key_1,\n    tracked_points.geom AS shape,\n    tracked_points.geom AS place\n   FROM public.tracked_points\n  WHERE true;", null, null], "tables": ["33015", "3666(68,33)", "3666(68,35)"], "parameters": {"eps": 15.0, "key": ["id"], "geom": "geom", "space": {"srid": 32632, "measure": "planar"}, "source": "public.tracked_points", "pgdbscan": 1, "minpoints": 3}}', '3746');
