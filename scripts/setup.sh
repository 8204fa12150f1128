#!/usr/bin/env bash
# Makes .venv from pinned versions, unless it is up to date. PYTHON names the interpreter to use.
set -euo pipefail
cd "$(dirname "$0")/.."

fail() { echo "setup: $*" >&2; exit 1; }

stamp=$( (pwd -P; cat pyproject.toml scripts/constraints.txt scripts/setup.sh setup.py fairseq_divslt/decoding/csrc/*) | cksum)
if [ "$(cat .venv/stamp 2>/dev/null)" = "$stamp" ] && .venv/bin/python -c '' 2>/dev/null; then
    exit 0
fi

python=
for candidate in ${PYTHON:-python3 python3.11 python3.12}; do
    if "$candidate" -c 'import sys; sys.exit(sys.version_info[:2] not in ((3, 11), (3, 12)))' 2>/dev/null; then
        python=$candidate
        break
    fi
done
[ -n "$python" ] || fail "this needs Python 3.11 or 3.12. Install one, and name it as PYTHON=... if it is not python3." \
    "For Python 3.10, see docs/install.md."
command -v "${CXX:-c++}" >/dev/null || fail "building fairseq needs a C++ compiler." \
    "Install build-essential (Debian, Ubuntu) or gcc-c++ (Fedora), or run xcode-select --install (macOS)."
"$python" -c 'import ensurepip, os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")' 2>/dev/null ||
    fail "$python lacks its venv module or its headers. On Debian and Ubuntu, install python3-venv and python3-dev."

echo "setup: installing into .venv; the first time, building fairseq takes a few minutes" >&2
# A venv cannot be moved, nor given another Python. One that can stay keeps its build of fairseq.
identity="$(pwd -P) $("$python" -c 'import sys; print(sys.version)')"
if [ "$(cat .venv/identity 2>/dev/null)" != "$identity" ] || ! .venv/bin/python -c '' 2>/dev/null; then
    "$python" -m venv --clear .venv
    echo "$identity" >.venv/identity
fi
rm -f .venv/stamp
export PATH="$PWD/.venv/bin:$PATH"
install() { python -m pip install --quiet --constraint scripts/constraints.txt "$@" >&2; }

install pip setuptools wheel cython ninja numpy "$(grep '^torch==' scripts/constraints.txt)"
# An isolated build would download a second torch, of several GB. Debugging symbols would double its time.
# This build fits only numpy 1, so it stays out of pip's cache, where an install beside numpy 2 would find it.
CFLAGS="${CFLAGS:-} -g0" CXXFLAGS="${CXXFLAGS:-} -g0" install --no-build-isolation --no-cache-dir --no-deps fairseq-fixed
install --no-build-isolation --editable '.[test,mediapipe,benchmark]'
# fairseq looks for a bare --user-dir beside itself, where an editable install leaves nothing.
ln -sfn "$PWD/fairseq_divslt" "$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/fairseq_divslt"
echo "$stamp" >.venv/stamp
