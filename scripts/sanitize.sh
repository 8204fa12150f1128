#!/usr/bin/env bash
# Builds the C++ module with AddressSanitizer and UndefinedBehaviorSanitizer, in a copy, and runs its tests on that.
set -euo pipefail
cd "$(dirname "$0")/.."
python=$PWD/.venv/bin/python copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cp -r fairseq_divslt tests pyproject.toml "$copy"
cd "$copy"
rm -f fairseq_divslt/decoding/_native*
g++ -std=c++17 -O1 -g1 -fopenmp -shared -fPIC -fsanitize=address,undefined -fno-sanitize-recover=all -DSHARED_PAGES=0 \
    -I"$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')" \
    fairseq_divslt/decoding/csrc/module.cpp -o fairseq_divslt/decoding/_native.so
# Python itself leaks at its exit. The sanitiser must find C++'s library loaded, to see exceptions.
LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)" ASAN_OPTIONS=detect_leaks=0 \
    "$python" -m pytest -q --capture=sys tests/decoding/test_native.py
