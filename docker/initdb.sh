#!/bin/sh
# The image runs this once, on a new data directory.
set -eu
export PGUSER="$POSTGRES_USER" PGDATABASE="$POSTGRES_DB"
psql --no-psqlrc --command 'CREATE EXTENSION pgdbscan CASCADE'
packages=$("$PGDBSCAN_PREFIX/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
"$PGDBSCAN_PREFIX/bin/pgdbscan" install --plpython --python-path "$packages"
