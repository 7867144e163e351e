#!/bin/bash
# Usage: deploy/quickstart.sh [FILE[:TENSOR]]
#
# Installs packages, builds, serves FILE or a generated table on three shards, looks some rows up,
# runs a short load test and stops. With ROWCALL_BIN set, it uses the programs in that folder.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)

if (($# > 1)) || [[ ${1:-} == -* ]]; then
  echo "usage: $0 [FILE[:TENSOR]]" >&2
  exit 2
fi

# Shows a command as the user would type it, and runs it.
show() {
  printf '\n$ %s\n' "$*"
  "$@"
}

# The first of three ports in a row on which nothing listens.
free_ports() {
  local first port
  for ((first = 17400; ; first += 3)); do
    for port in $first $((first + 1)) $((first + 2)); do
      if grep -qsE ":$(printf %04X "$port") 0+:0000 0A" /proc/net/tcp /proc/net/tcp6; then
        continue 2
      fi
    done
    echo $first
    return
  done
}

if [[ -z ${ROWCALL_BIN:-} ]]; then
  "$root/deploy/install-deps.sh" build
  # A build folder that is already set up keeps its settings.
  [[ -f $root/build/build.ninja ]] || cmake -S "$root" -B "$root/build" -G Ninja -DROWCALL_TESTS=OFF
  cmake --build "$root/build" --parallel "$(nproc)" --target rowcall rowcall-loadtest rowcall-server
fi
PATH=${ROWCALL_BIN:-$root/build/bin}:$PATH

work=$(mktemp -d)
cluster=
stop() {
  if [[ -n $cluster ]] && kill "$cluster" 2>/dev/null; then wait "$cluster" || true; fi
  rm -rf "$work"
}
trap stop EXIT

file=${1:-$work/items.npy}
(($# == 1)) || show rowcall create "$file" --rows 1000000 --dim 16

address=127.0.0.1:$(free_ports)
up=(rowcall up --table "items=$file" --shards 3 --listen "$address")
printf '\n$ %s &\n' "${up[*]}"
"${up[@]}" >"$work/up" &
cluster=$!
until grep -s ^ready "$work/up"; do
  kill -0 $cluster 2>/dev/null || exit 1 # It has said why.
  sleep 0.1
done

show rowcall describe --target "$address"
# A table of the user's may be keyed, or shorter than this.
show rowcall lookup --target "$address" items 3,1,4 ${1:+--on-missing zeros}
show rowcall-loadtest --target "$address" items --table "items=$file" --duration 3s
printf '\nEvery reply matched the file. The programs are in %s.\n' "${PATH%%:*}"
