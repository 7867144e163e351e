#!/bin/bash
# Installs what Rowcall needs on Debian 12, as root or through sudo. It does nothing, and needs
# no network, when everything is there already.
#
#   deploy/install-deps.sh           to build and test: packages, and Python's in .venv
#   deploy/install-deps.sh build     only to build the programs, or the wheel
#   deploy/install-deps.sh runtime   only to run programs that were built elsewhere
#   deploy/install-deps.sh ci        all of the first, with linters and the deployment tests' tools
set -euo pipefail
cd "$(dirname "$0")/.."

runtime=(
  libabsl20220623 libaio1 libfmt9 libgrpc++1.51 libhwy1 libprometheus-cpp-core1.0
  libprometheus-cpp-pull1.0 libprotobuf32 libspdlog1.10 libssl3 libtcmalloc-minimal4 libxxhash0
  libzip4 zlib1g
)
build=(
  build-essential ccache cmake grpc-proto libabsl-dev libaio-dev libcli11-dev libfast-float-dev
  libgoogle-perftools-dev libgrpc++-dev libhwy-dev libprotobuf-dev libspdlog-dev libssl-dev
  libxxhash-dev libzip-dev ninja-build nlohmann-json3-dev pkg-config prometheus-cpp-dev
  protobuf-compiler protobuf-compiler-grpc python3-venv zlib1g-dev
)
test=(
  ca-certificates iproute2 libbenchmark-dev libgmock-dev libgtest-dev librapidcheck-dev
  librocksdb-dev openssl python3-dev strace
)
# The tests and benchmarks start these themselves.
servers=(fio memcached redis-server)
ci=(
  buildah busybox chromium clang-19 clang-format-19 clang-tidy-19 debootstrap git
  libclang-rt-19-dev llvm-19 nftables prometheus shellcheck
  # For the Debian packages and the Go example.
  file golang-github-golang-protobuf-1-5-dev golang-go golang-google-grpc-dev protoc-gen-go
  protoc-gen-go-grpc
)

as_root() {
  if ((EUID == 0)); then
    "$@"
  elif command -v sudo >/dev/null; then
    sudo "$@"
  else
    echo "$0: installing packages needs root, and there is no sudo" >&2
    exit 1
  fi
}

install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "$0: this needs Debian 12; elsewhere, install the like of: $*" >&2
    exit 1
  fi
  local package missing=()
  for package in "$@"; do
    if [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) != installed ]]; then
      missing+=("$package")
    fi
  done
  ((${#missing[@]} > 0)) || return 0
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}"
  # Debian starts a server that it installs. Nobody asked for these to run.
  if [[ -d /run/systemd/system ]]; then
    for package in "${missing[@]}"; do
      case $package in
        fio | memcached | prometheus | redis-server) as_root systemctl disable --now "$package" ;;
      esac
    done
  fi
}

install_python_packages() {
  local installed=.venv/requirements.txt
  cmp -s tests/requirements.txt $installed && return
  [[ -x .venv/bin/pip ]] || /usr/bin/python3 -m venv .venv
  .venv/bin/pip install --quiet --disable-pip-version-check -r tests/requirements.txt
  cp tests/requirements.txt $installed
}

case ${1:-test} in
  runtime) install_packages "${runtime[@]}" ;;
  build) install_packages "${build[@]}" ;;
  test)
    install_packages "${build[@]}" "${test[@]}" "${servers[@]}"
    install_python_packages
    ;;
  ci)
    install_packages "${build[@]}" "${test[@]}" "${servers[@]}" "${ci[@]}"
    install_python_packages
    ;;
  *)
    echo "usage: $0 [build | runtime | ci]" >&2
    exit 2
    ;;
esac
