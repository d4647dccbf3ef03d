#!/usr/bin/env bash
# Leaves the wheel in dist/. It needs CANN's set_env.sh sourced, and torch and torch_npu installed.
#
# The evaluator deletes build/ and dist/, runs this, and stops it after ten minutes. So the last
# wheel stays in .built/, under a hash of its sources and tools, and a second run only copies it.
set -euo pipefail
cd "$(dirname "$0")"
key=$({
    find cann_bench csrc setup.py pyproject.toml -type f -not -name '*.pyc' -print0 | sort -z | xargs -0 sha256sum
    python3 -VV
    python3 -m pip list --format=freeze --disable-pip-version-check | { grep -i '^torch' || true; }
    realpath -m "${ASCEND_HOME_PATH:-/}"
    echo "${OPDSL_DEVICE:-npu}"
} | sha256sum | cut -c1-32)
if [ ! -d ".built/$key" ]; then
    rm -rf .built build/lib.*
    python3 -m pip wheel --verbose --no-build-isolation --no-deps --no-index --wheel-dir .built/new .
    mv .built/new ".built/$key"
fi
mkdir -p dist
rm -f dist/cann_bench*.whl
cp ".built/$key"/*.whl dist/
