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

# The glibc of RHEL 8.
old_glibc=2.28

# link_for_old_glibc PACKAGE...: after `choose`, makes $work/stage, in which the libraries and the
# programs of these Cargo packages need no newer glibc.
link_for_old_glibc() {
  if [ -z "${SYSROOT:-}" ]; then
    SYSROOT=$PWD/target/sysroot/$arch/$machine-conda-linux-gnu/sysroot
    if [ ! -d "$SYSROOT" ]; then
      command -v micromamba > /dev/null || fail "install micromamba, or set SYSROOT to a system with glibc $old_glibc"
      micromamba create -qy -p "$PWD/target/sysroot/$arch" -c conda-forge "sysroot_linux-${machine#x86_}=$old_glibc" >&2
    fi
  fi
  [ -e "$SYSROOT/usr/lib64/crt1.o" ] || fail "$SYSROOT has no usr/lib64/crt1.o"
  # Only the last link differs from the stage's. This compiler's libgcc_s may want a newer glibc,
  # but the one that is loaded will be the user's.
  local flags=("--sysroot=$SYSROOT" "-B$SYSROOT/usr/lib64" "-L$SYSROOT/usr/lib64" "-L$SYSROOT/lib64" "-Wl,--allow-shlib-undefined")
  local triple=$machine-unknown-linux-gnu release=${CARGO_TARGET_DIR:-target}/release options=() package needed
  if [ "$machine" != "$(uname -m)" ]; then
    options=(--target "$triple" --config "target.$triple.linker='$machine-linux-gnu-gcc'")
    release=${release%/*}/$triple/release
  fi
  cp -R "$stage" "$work/stage"
  rm -r "$work"/stage/{lib,versions,bin/vpapi,bin/vpapi-agent}
  mkdir "$work/release"
  (
    flock 9
    for package in "$@"; do
      cargo rustc --release -p "$package" --bin "${package%-cli}" "${options[@]}" -- "${flags[@]/#/-Clink-arg=}"
      cp "$release/${package%-cli}" "$work/stage/bin"
    done
    cp "$release"/libvpapi_{capi,sde}.a "$work/release"
  ) 9> target/stage.lock
  guest-lib/stage "$triple" "$work/release" "$work/stage" "${flags[@]}"
  needed=$(glibc_needed "$work/stage")
  printf '%s\n' "$needed" $old_glibc | sort -CV || fail "the result needs glibc $needed; is $SYSROOT newer than $old_glibc?"
}

# The newest version of glibc that the programs and libraries under a folder need.
glibc_needed() {
  find "$1" -type f \( -name 'lib*.so.*' -o -name vpapi -o -name vpapi-agent \) -perm -u+x \
    -exec readelf -VW {} + | grep -o 'GLIBC_[0-9.]*' | cut -d_ -f2 | sort -V | tail -n 1
}
