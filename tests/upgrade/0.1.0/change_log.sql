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
INSERT INTO pgdbscan._changes (tracking, source, key, old_shape) VALUES
	('3867e43a-8800-4d53-b973-47efdc169ad7', 'public.tracked_points', '{30}', NULL),
	('3867e43a-8800-4d53-b973-47efdc169ad7', 'public.tracked_points', '{10}', '0101000020787F000000000000C0A31E410000000090056041');
