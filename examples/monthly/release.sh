#!/bin/sh
# Releases the month that is named, or else the last one. It is safe to run again.
set -eu
MONTH=${1:-$(date -d "$(date +%Y-%m-15) -1 month" +%Y-%m)}
export MONTH
exec dpbeam --job "$(dirname "$0")/job.yaml" --json
