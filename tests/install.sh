# shellcheck shell=bash
# Installs what building and testing need on Debian. It does nothing that has been done.

AS_ROOT=()
((EUID == 0)) || AS_ROOT=(sudo --preserve-env)

step() { printf '\n== %s (%d s)\n' "$*" "$SECONDS" >&2; }

# install_packages PACKAGE...
install_packages() {
  local package missing=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  step "installing ${missing[*]}"
  "${AS_ROOT[@]}" apt-get update -qq
  DEBIAN_FRONTEND=noninteractive "${AS_ROOT[@]}" apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Debian's own Rust is too old.
install_toolchain() {
  install_packages gcc libc6-dev binutils
  [[ ! -d ${CARGO_HOME:-$HOME/.cargo}/bin ]] || PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH
  command -v cargo >/dev/null && return
  install_packages curl ca-certificates
  step "installing Rust with rustup"
  curl --proto '=https' -fsS https://sh.rustup.rs | sh -s -- -y --no-modify-path
  PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH
}

# cargo_test_as_root ARGUMENT...: the lab needs root, and the build should stay the user's.
cargo_test_as_root() {
  local runner=()
  ((EUID == 0)) || runner=(--config "target.'cfg(all())'.runner = ['sudo', '--preserve-env', 'env', 'PATH=$PATH']")
  cargo "${runner[@]}" test "$@"
}
