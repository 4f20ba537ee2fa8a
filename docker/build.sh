#!/bin/sh
# Installs the package in $PGDBSCAN_PREFIX, for the Python that PL/Python embeds, and the extension's files in $1.
set -eu
/usr/bin/python3 -m venv "$PGDBSCAN_PREFIX"
"$PGDBSCAN_PREFIX/bin/pip" install --quiet --no-cache-dir "$(dirname "$0")/.."
"$PGDBSCAN_PREFIX/bin/pgdbscan" install --extension-dir "$1"
