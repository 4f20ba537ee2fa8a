#!/bin/sh
# Finds the anchorages in one day of ship positions, in the database that PGDBSCAN_DSN or PG* names.
#
# Usage: nightly.sh POSITIONS_FILE REPORT
#
# Appends one line of JSON to REPORT for each attempt at each command. The exit status is pgdbscan's:
# 0 for success, 2 for invalid input, and 1 for a failure that outlasted the retries.
set -eu

if [ $# -ne 2 ]; then
    echo "Usage: $0 POSITIONS_FILE REPORT" >&2
    exit 2
fi
positions_file=$1
report=$2

# A command that fails changes nothing, so it is safe to repeat.
run_with_retries() {
    attempt=1
    while true; do
        status=0
        pgdbscan "$@" --json >>"$report" || status=$?
        [ "$status" -ne 0 ] || return 0
        [ "$status" -eq 1 ] && [ "$attempt" -lt "${ATTEMPTS:-3}" ] || exit "$status"
        attempt=$((attempt + 1))
        sleep "${PAUSE:-60}"
    done
}

# An empty file fails here, so the previous results stay.
run_with_retries load "$positions_file" positions --srid 4326 --overwrite
# Every night's rows are new, so ids follow the location. AIS sends POINT(181 91) for an unknown position.
run_with_retries cluster positions --keyless --eps 500m --minpoints 3 --on-invalid skip \
    --into anchorages --keep-ids-by location
run_with_retries summarize anchorages --aggregate "ships=count(DISTINCT mmsi)" --into anchorage_summary
