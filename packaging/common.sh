# shellcheck shell=bash
# What the packaging scripts share. It moves to the root of the checkout.
set -euo pipefail
umask 022
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# shellcheck disable=SC2034
version=$(sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml)
dist=$PWD/target/dist

fail() {
  echo "${0##*/}: $*" >&2
  exit 1
}

# choose [amd64|arm64]: sets arch, machine and stage, and brings the stage up to date.
# shellcheck disable=SC2034
choose() {
  arch=${1:-$(uname -m)}
  case $arch in
    amd64 | x86_64) arch=amd64 machine=x86_64 ;;
    arm64 | aarch64) arch=arm64 machine=aarch64 ;;
    *) fail "$arch is not amd64 or arm64" ;;
  esac
  # The man pages come from this machine's programs.
  scripts/stage native "$arch"
  stage=$PWD/target/lab/$arch
  mkdir -p "$dist"
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
}

# The newest version of glibc that the programs and libraries under a folder need.
glibc_needed() {
  find "$1" -type f \( -name 'libpapi.so.*' -o -name vpapi -o -name vpapi-agent \) -perm -u+x \
    -exec readelf -VW {} + | grep -o 'GLIBC_[0-9.]*' | cut -d_ -f2 | sort -V | tail -n 1
}
