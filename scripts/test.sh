#!/usr/bin/env bash
# Runs the tests, but for those marked slow: `-m slow` runs those. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/setup.sh
unset PYTHONDONTWRITEBYTECODE # or each command that starts afresh compiles the package again
exec .venv/bin/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder -m "not slow" "$@"
