#!/bin/sh
# Usage: sync.sh FROM TO [SECONDS]
#
# Makes TO a copy of the repository FROM, once or every SECONDS. Each is a folder or an rclone
# remote. A version's manifest arrives after its files and leaves before them, so that a server
# which reads TO never sees half a version. TO must be empty, or an earlier copy of FROM.
set -u
from=$1
to=$2
work=$(mktemp -d) || exit
trap 'rm -rf "$work"' EXIT
trap exit INT TERM

list_manifests() {
  rclone lsf --recursive --files-only --fast-list --exclude '.*' --exclude '.*/**' \
    --exclude '*.partial' "$1" >"$work/all" || return
  grep '/manifest\.json$' "$work/all" >"$2" || true
}

# Writes the lines of $1 that $2 lacks to $3, and fails if there are none.
difference() {
  sort "$1" "$2" "$2" | uniq -u >"$3"
  [ -s "$3" ]
}

sync_once() {
  # Listed first: a version that is published from now on waits for the next round.
  list_manifests "$from" "$work/wanted" || return
  if ! grep -qx repository.json "$work/all"; then
    echo "$0: $from is not a repository, so $to is left as it is" >&2
    return 1
  fi
  rclone mkdir "$to" && list_manifests "$to" "$work/present" || return
  # This file holds the repository's UUID. It goes first, so that a copy cut short can go on.
  echo repository.json >"$work/identity"
  if [ ! -s "$work/all" ]; then
    rclone copy --files-from-raw "$work/identity" "$from" "$to" || return
  elif ! rclone check --quiet --download --files-from-raw "$work/identity" "$from" "$to"; then
    echo "$0: $to holds something other than a copy of $from, so it is left as it is" >&2
    return 1
  fi
  if difference "$work/present" "$work/wanted" "$work/pruned"; then
    rclone delete --files-from-raw "$work/pruned" "$to" || return
  fi
  # Published files never change, so their sizes are enough to compare.
  rclone sync --size-only --fast-list \
    --exclude manifest.json --exclude '.*' --exclude '.*/**' "$from" "$to" || return
  if difference "$work/wanted" "$work/present" "$work/new"; then
    rclone copy --files-from-raw "$work/new" "$from" "$to"
  fi
}

if [ $# -lt 3 ]; then
  sync_once
  exit
fi
while true; do
  sync_once
  sleep "$3" &
  wait $!
done
