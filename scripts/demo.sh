#!/usr/bin/env bash
# Runs both jobs on synthetic data. Arguments go to `divslt demo`.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
"$root/scripts/setup.sh"
exec "$root/.venv/bin/divslt" demo "$@"
