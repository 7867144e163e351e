#!/usr/bin/env bash
# Usage: build.sh FOLDER
#
# Builds FOLDER/ranker, offline, with Debian's golang-go, golang-google-grpc-dev,
# golang-github-golang-protobuf-1-5-dev, protoc-gen-go and protoc-gen-go-grpc. In a Go module, run
# the same protoc command with your own import path.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
out=$(realpath -m "${1:?usage: build.sh FOLDER}")

mkdir -p "$out/src/ranker"
cp "$here/main.go" "$out/src/ranker"

protos=(rowcall/v1/description.proto rowcall/v1/embedding.proto)
packages=$(printf 'M%s=ranker/rowcallpb,' "${protos[@]}")
protoc -I "$here/../../proto" \
  --go_out="${packages%,}:$out/src" --go-grpc_out="${packages%,}:$out/src" "${protos[@]}"

GO111MODULE=off GOPATH="$out:/usr/share/gocode" go build -o "$out/ranker" ranker
