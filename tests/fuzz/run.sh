#!/usr/bin/env bash
# Usage: tests/fuzz/run.sh [SECONDS [NAME_fuzz...]]
#
# Builds the fuzz targets, or the named ones, under ASan and UBSan and runs each for SECONDS (10).
# With 0 it only builds. A target starts from tests/fuzz/seeds/NAME_fuzz/ and uses the dictionary
# tests/fuzz/NAME_fuzz.dict, where they exist. Its corpus and any failing input stay in
# build-fuzz/fuzz/NAME_fuzz/; pass such an input to build-fuzz/tests/bin/NAME_fuzz to replay it.
set -euo pipefail
cd "$(dirname "$0")/../.."

seconds=${1:-10}
if [[ ! $seconds =~ ^[0-9]+$ ]]; then
  echo "usage: $0 [SECONDS [NAME_fuzz...]]" >&2
  exit 2
fi
targets=("${@:2}")
if ((${#targets[@]} == 0)); then
  mapfile -t targets < <(basename -a -s .cc tests/fuzz/*_fuzz.cc)
fi

build='build-fuzz'
cmake -S . -B $build -G Ninja --log-level=WARNING -DROWCALL_FUZZ=ON -DROWCALL_WERROR=ON \
  -DROWCALL_SANITIZE=address,undefined -DCMAKE_CXX_FLAGS_RELEASE=-O1 \
  -DCMAKE_C_COMPILER=clang-19 -DCMAKE_CXX_COMPILER=clang++-19
cmake --build $build --target "${targets[@]}"
((seconds > 0)) || exit 0

status=0
for target in "${targets[@]}"; do
  work=$build/fuzz/$target
  mkdir -p "$work/corpus"
  arguments=(-max_total_time="$seconds" -timeout=25 -rss_limit_mb=1024 -malloc_limit_mb=256
    -artifact_prefix="$work/" "$work/corpus")
  if [[ -d tests/fuzz/seeds/$target ]]; then arguments+=("tests/fuzz/seeds/$target"); fi
  if [[ -f tests/fuzz/$target.dict ]]; then arguments+=(-dict="tests/fuzz/$target.dict"); fi
  if UBSAN_OPTIONS=print_stacktrace=1 "$build/tests/bin/$target" "${arguments[@]}" 2>"$work/log"; then
    echo "$target: $(grep -a DONE "$work/log")"
  else
    tail -n 60 "$work/log"
    echo "$target: FAILED; see $work/log"
    status=1
  fi
done
exit $status
