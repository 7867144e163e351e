#!/bin/bash
# Builds Rowcall against conda-forge's current gRPC, Protobuf, Abseil and compiler instead of
# Debian 12's, and runs the tests. It needs micromamba. Any arguments go to CMake.
#
# All of it stays in build-current/. Delete that folder to move on to newer releases.
set -euo pipefail
cd "$(dirname "$0")/.."

build=$PWD/build-current
libraries=$build/libraries

# CMake, Ninja, gRPC's .proto files and the tests' own tools still come from the system.
deploy/install-deps.sh

# The lower bounds keep the solver from settling on old releases.
[[ -d $libraries/conda-meta ]] ||
  micromamba create --quiet --yes --prefix "$libraries" --override-channels --channel conda-forge \
    'libgrpc>=1.83' 'libhwy>=1.4' 'spdlog>=1.15' benchmark cli11 cxx-compiler fast_float fmt gmock \
    gperftools gtest libabseil libaio libprotobuf libzip nlohmann_json openssl pkg-config prometheus-cpp \
    rapidcheck xxhash zlib

cmake -S . -B "$build" -G Ninja -DCMAKE_PREFIX_PATH="$libraries" \
  -DCMAKE_C_COMPILER="$libraries/bin/gcc" -DCMAKE_CXX_COMPILER="$libraries/bin/g++" "$@"
cmake --build "$build" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"
ROWCALL_BUILD=$build tests/run.sh
