#!/bin/bash
# Installs what is missing, builds everything and runs the tests.
#
#   tests/run.sh              the unit tests, then the tests that run real clusters
#   tests/run.sh --download   also serve a real model from Hugging Face
#   tests/run.sh --image      also build the container image, with buildah and as root
#   tests/run.sh --long       the long forms of the fault tests, with a 10-minute soak
#
# Any other argument goes to pytest, such as `-k replica` or `--seed 7`. ROWCALL_BUILD names
# another build folder. Tests that need a framework or a tool that is not installed are skipped,
# and say so.
set -euo pipefail
cd "$(dirname "$0")/.."

if [[ ${1:-} == -h || ${1:-} == --help ]]; then
  sed -n '2,/^set/s/^# \?//p' tests/run.sh
  exit
fi

build=$(realpath -m "${ROWCALL_BUILD:-build}")
deploy/install-deps.sh
# A folder that is configured already keeps its generator.
CMAKE_GENERATOR=Ninja cmake -S . -B "$build" -DROWCALL_TESTS=ON
cmake --build "$build" --parallel "$(nproc)"
ctest --test-dir "$build" --parallel "$(nproc)" --output-on-failure --no-tests=error
ROWCALL_BIN=$build/bin .venv/bin/python -m pytest "$@"
