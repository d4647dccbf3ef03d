#!/usr/bin/env bash
# Leaves the wheel in dist/. It needs CANN's set_env.sh sourced, and torch and torch_npu installed.
set -euo pipefail
cd "$(dirname "$0")"
python3 -m pip wheel --verbose --no-build-isolation --no-deps --no-index --wheel-dir dist .
