#!/bin/sh
# Usage: sync.sh FROM TO [SECONDS]
#
# Copies the repository FROM to TO, once or every SECONDS. Each is a folder or an rclone remote. TO
# must be empty or a copy of the same repository. Of TO's files, it deletes only those that FROM
# is on record as having had, and that `rowcall prune` can have deleted from it. A version's manifest
# arrives after its files and leaves before them, so that a server which reads TO never sees half a
# version.
#
# The chart runs it in rclone's image, which has only BusyBox besides. The files in $work are lists,
# whose lines start with a path such as MODEL/NUMBER/NAME.
set -u
if [ $# -lt 2 ] || [ $# -gt 3 ]; then
  echo "usage: $0 FROM TO [SECONDS]" >&2
  exit 2
fi
from=$1
to=$2
work=$(mktemp -d) || exit
trap 'rm -rf "$work"' EXIT
trap exit INT TERM

export LC_ALL=C
# Otherwise rclone tries to create the bucket, which takes a permission of its own.
export RCLONE_S3_NO_CHECK_BUCKET="${RCLONE_S3_NO_CHECK_BUCKET:-true}"
# A model's folder may be a link to another volume.
export RCLONE_COPY_LINKS=true

tab=$(printf '\t')
in_version='^[^/]+/[1-9][0-9]*/'
# The files that make a numbered folder count.
mark="$in_version(manifest[.]json|dropped)($tab|\$)"

# list PLACE LIST: each file's path, size and time of writing.
list() {
  rclone lsf --recursive --files-only --fast-list --use-server-modtime --format pst \
    --separator "$tab" --exclude '.*' --exclude '.*/**' --exclude '*.partial' "$1" >"$2"
}

# on_files LIST COMMAND ARGUMENT...: runs rclone on the listed paths, if there are any.
on_files() {
  [ ! -s "$1" ] || rclone --files-from-raw "$@"
}

# fetch LIST PLACE FOLDER
fetch() {
  rm -rf "$3" && mkdir "$3" && on_files "$1" copy "$2" "$3"
}

# These four take a list, and filter their input by it.
among() {
  awk 'FILENAME == ARGV[1] { listed[$0]; next } $0 in listed' "$1" -
}

except() {
  awk 'FILENAME == ARGV[1] { listed[$0]; next } !($0 in listed)' "$1" -
}

of_models() {
  awk -F "[/$tab]" 'FILENAME == ARGV[1] { listed[$0]; next } $1 in listed' "$1" -
}

of_files() {
  awk -F: 'FILENAME == ARGV[1] { listed[$0]; next } $1 in listed' "$1" -
}

check_identity() {
  if ! grep -q "^repository[.]json$tab" "$work/early"; then
    echo "$0: $from is not a repository, so $to is left as it is" >&2
    return 1
  fi
  rclone mkdir "$to" && list "$to" "$work/present" || return
  # This file holds the repository's UUID. It goes first, so that a copy cut short can go on.
  echo repository.json >"$work/files"
  if [ ! -s "$work/present" ]; then
    on_files "$work/files" copy "$from" "$to"
  elif ! on_files "$work/files" check --quiet --download "$from" "$to"; then
    echo "$0: $to holds something other than a copy of $from, so it is left as it is" >&2
    return 1
  fi
}

# Prints PATH:SEAL for each sealed file in a folder.
seals() {
  (cd "$1" && grep -raoE -m1 '^[{]"checksum":"[0-9a-f]{16}",' .) | cut -c3-
}

# A full version does not name its predecessor, so only a record can tell a version that FROM has
# pruned from another copy's with the same number. A record lists what two places have both had, as
# PATH and PATH:SEAL. It is kept in one of them, under the name that this prints for the other.
record_of() {
  if [ -d "$1" ]; then uname -n && realpath "$1"; else echo "${1%/}"; fi |
    md5sum | sed 's,^,.synced/,; s, .*,,'
}

# recall RECORD...: prints TO's record of FROM, and those of the given files that exist.
recall() {
  record_of "$from" >"$work/files" && fetch "$work/files" "$to" "$work/records" || return
  for record in "$work"/records/.synced/* "$@"; do
    [ ! -f "$record" ] || sort "$record" || return
  done
}

# Records what has reached TO, and forgets what neither has any more. A record in FROM is better,
# because it stays with a folder that is moved, copied or restored.
remember() {
  in_from=$from/$(record_of "$to")
  recall "$in_from" >"$work/shared" && list "$to" "$work/listing" || return
  cut -f1 "$work/listing" >"$work/arrived"
  sort -u "$work/from" "$work/arrived" >"$work/both"
  {
    of_files "$work/both" <"$work/shared"
    cat "$work/from" "$work/seals" | of_models "$work/synced" | of_files "$work/arrived"
  } | sort -u >"$work/record" || return
  [ -d "$from" ] && rclone copyto --checksum "$work/record" "$in_from" 2>/dev/null && return
  rclone copyto --checksum "$work/record" "${to%/}/$(record_of "$from")"
}

# Prints the files that show FROM and TO to have given one number to different versions. A damaged
# file has its original's seal or none, so it is no conflict. Lists in $work/protected the files of
# TO that have a seal which FROM's lack, and in $work/seals the seals of FROM's changed files.
find_conflicts() {
  grep -E "${in_version}[^/]+[.]json\$" "$work/changed" >"$work/files"
  fetch "$work/files" "$from" "$work/ours" && fetch "$work/files" "$to" "$work/theirs" || return
  seals "$work/ours" >"$work/seals"
  seals "$work/theirs" | except "$work/seals" | cut -d: -f1 >"$work/protected"
  cut -d: -f1 "$work/seals" | among "$work/protected"
  # One has published where the other has dropped the model.
  grep -E "$mark" "$work/from" | sed 's,/dropped$,/manifest.json,; t; s,/manifest.json$,/dropped,' |
    among "$work/to"
}

# Prints the models of FROM that TO has a later version of.
find_outdated() {
  awk -F/ -v mark="$mark" '
    $0 !~ mark { next }
    FILENAME == ARGV[1] { if ($2 > ours[$1] + 0) ours[$1] = $2 + 0; next }
    $1 in ours && $2 > ours[$1] { print $1 }' "$work/from" "$work/to" | sort -u
}

# Prints the files of $work/gone that `rowcall prune` could delete, going by TO's JSON files
# in $work/json. It deletes only below a whole version or a drop, and nothing that a remaining
# manifest leads to. Whatever else FROM lacks, it has lost or never had. A model that would be left
# with a broken version keeps all its files. Those in $work/unknown remain, with all that they need.
find_pruned() {
  awk -F/ -v mark="$mark" -v json="$work/json" '
    # The text of a file, cut down so that each innermost object names a file that it needs.
    function read(path,    line, text) {
      while ((getline line <(json "/" path)) > 0) text = text line
      close(json "/" path)
      gsub(/\\.|[ \t\r]/, "", text)
      gsub(/"metadata":[{]("[^"]*":"[^"]*",?)*[}]|"replaces":[{][^}]*[}]/, "", text)
      gsub(/"tensors":[{]("[^"]*":[{][^}]*[}],?)*[}]/, "", text)
      return text
    }
    function field(object, name) {
      if (!match(object, "\"" name "\":\"?[^\",}]+")) return ""
      object = substr(object, RSTART + length(name) + 3, RLENGTH - length(name) - 3)
      sub(/"/, "", object)
      return object
    }
    function follow(model, number, name,    text, count, objects, i, object, version, path) {
      text = read(model "/" number "/" name)
      if (text !~ /^[{]"checksum":.*[}]$/) broken[model]
      count = split(text, objects, "{")
      for (i = 3; i <= count; i++) {
        object = substr(objects[i], 1, index(objects[i], "}"))
        if ((name = field(object, "name")) == "") continue
        if ((version = field(object, "version")) + 0 == 0) version = number
        path = model "/" version "/" name
        if (!(path in needed) && field(object, "checksum") != "") queue[++queued] = path
        if (!(path in exists)) broken[model]
        needed[path]
      }
    }
    FILENAME == ARGV[1] { gone[$0]; models[$1]; next }
    FILENAME == ARGV[2] { unknown[$0]; next }
    { exists[$0] }
    $1 in models && $0 ~ mark {
      if ($3 != "dropped") manifests[$0]
      if ($0 in gone || $2 <= cutoff[$1] + 0) next
      if ($3 == "dropped" || field(read($0), "kind") !~ /^(delta)?$/) cutoff[$1] = $2 + 0
    }
    END {
      for (path in manifests) {
        split(path, parts, "/")
        if (!(path in gone) || path in unknown || parts[2] >= cutoff[parts[1]] + 0)
          queue[++queued] = path
      }
      for (done = 1; done <= queued; done++) {
        split(queue[done], parts, "/")
        follow(parts[1], parts[2], parts[3])
      }
      for (path in gone) {
        split(path, parts, "/")
        if (path in needed || path in unknown || parts[1] in broken) continue
        if (parts[2] < cutoff[parts[1]] + 0) print path
      }
    }' "$work/gone" "$work/unknown" "$work/both"
}

# Manifests and drops go last. Of two files that differ, either may be the damaged one, so TO's is
# set aside and not overwritten.
copy_changed() {
  aside=${to%/}/.replaced/$(date -u +%Y%m%dT%H%M%SZ)-$$
  grep -vE "$mark" "$work/copies" >"$work/files"
  on_files "$work/files" copy --checksum --backup-dir "$aside" "$from" "$to" || return
  grep -E "$mark" "$work/copies" >"$work/files"
  on_files "$work/files" copy --checksum --backup-dir "$aside" "$from" "$to" || return
  # The folder is there only if a file was set aside.
  rclone lsf --recursive --files-only "$aside" 2>/dev/null | while read -r path; do
    echo "$0: $path differed and was copied again; the file that $to had is now in $aside" >&2
  done
}

delete_pruned() {
  except "$work/from" <"$work/to" | grep -E "${in_version}[^/]+\$" |
    of_models "$work/synced" >"$work/gone"
  [ -s "$work/gone" ] || return 0
  cut -d/ -f1 "$work/gone" >"$work/models"
  sort -u "$work/from" "$work/to" >"$work/both"
  grep '[.]json$' "$work/both" | of_models "$work/models" >"$work/files"
  fetch "$work/files" "$to" "$work/json" && recall "$from"/.synced/* >"$work/had" || return
  seals "$work/json" | of_files "$work/gone" | cat - "$work/gone" | except "$work/had" |
    cut -d: -f1 >"$work/unknown" && find_pruned >"$work/pruned" || return
  cut -d/ -f1,2 "$work/unknown" | sort -u | while read -r folder; do
    echo "$0: $to keeps $folder, which $from is not known to have had, so it may be another" \
      "copy's; to delete it, sync $to to a new folder, prune there, and sync that back" >&2
  done
  except "$work/pruned" <"$work/gone" | except "$work/unknown" | while read -r path; do
    echo "$0: $from lacks $path but does not seem to have pruned it, so $to keeps it" >&2
  done
  grep '/manifest[.]json$' "$work/pruned" >"$work/files"
  on_files "$work/files" delete "$to" || return
  grep -v '/manifest[.]json$' "$work/pruned" >"$work/files"
  on_files "$work/files" delete "$to" || return
  sed 's,^,/,; s,[^/]*$,**,' "$work/pruned" | sort -u >"$work/folders"
  [ ! -s "$work/folders" ] || rclone rmdirs --leave-root --include-from "$work/folders" "$to"
}

sync_once() {
  # A listing takes time, so only a later one is sure to have the files of the versions in this one.
  list "$from" "$work/early" && check_identity && list "$from" "$work/late" || return
  { grep -E "$mark" "$work/early"; grep -vE "$mark" "$work/late"; } | sort >"$work/wanted" &&
    cut -f1 "$work/wanted" >"$work/from" || return
  cut -f1 "$work/present" >"$work/to"
  # Comparing contents reads the files, so later rounds do it only for those written since.
  cut -f1,2 "$work/present" >"$work/sizes"
  {
    except "$work/compared" <"$work/wanted"
    cut -f1,2 "$work/wanted" | except "$work/sizes"
  } | cut -f1 | sort -u >"$work/changed"

  find_conflicts >"$work/conflicts" || return
  sort -t/ -u -k1,1 "$work/conflicts" | while IFS=/ read -r model number _; do
    echo "$0: $from and $to differ on version $number of $model, so that model is left as it is;" \
      "copy $to to a new folder, and publish there" >&2
  done
  find_outdated >"$work/outdated"
  while read -r model; do
    echo "$0: $to has a later version of $model than $from, so that model is left as it is" >&2
  done <"$work/outdated"
  # A model that only TO has is somebody else's.
  cut -d/ -f1 "$work/conflicts" "$work/outdated" >"$work/skipped"
  cut -d/ -f1 "$work/from" | except "$work/skipped" >"$work/synced"

  except "$work/protected" <"$work/changed" | of_models "$work/synced" >"$work/copies"
  if [ -s "$work/copies" ]; then
    copy_changed
    status=$?
    # What a failed copy has brought must be on record too, or it would never be deleted.
    remember && [ $status -eq 0 ] || return
  fi
  of_models "$work/synced" <"$work/wanted" >"$work/compared"
  delete_pruned && [ ! -s "$work/conflicts" ]
}

: >"$work/compared"
if [ $# -lt 3 ]; then
  sync_once
  exit
fi
while true; do
  sync_once
  sleep "$3" &
  wait $!
done
