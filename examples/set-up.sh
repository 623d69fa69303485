# shellcheck shell=bash
# What the examples share. FABWRAP_BINARY names a fabwrap to use in place of a new build, and
# FABWRAP_LAB the folder of a lab that is up already.

EXAMPLE=${0##*/}
source tests/install.sh
unset FABWRAP_DIR FABWRAP_FORMAT

lab() { "${AS_ROOT[@]}" tests/lab/cluster/lab "$@"; }

# Sets BINARY, and makes the folder KEPT for the example's job folders.
prepare() {
  BINARY=${FABWRAP_BINARY:-${CARGO_TARGET_DIR:-target}/debug/fabwrap}
  if [[ -z ${FABWRAP_BINARY:-} ]]; then
    install_toolchain
    step "building fabwrap"
    cargo build --locked --package fabwrap --bins --examples
  fi
  local root=${FABWRAP_LOG_ROOT:-fabwrap-logs}
  mkdir -p "$root"
  KEPT=$(mktemp -d "$root/$EXAMPLE-XXXX")
}

# in_lab TITLE: runs the script on standard input on n1, and copies the folders that it makes to KEPT.
in_lab() {
  local script
  script=$(cat)
  prepare </dev/null
  SCRATCH=$(mktemp -d)
  LAB=${FABWRAP_LAB:-$SCRATCH}
  trap '[[ $LAB != "$SCRATCH" ]] || lab down "$LAB"; "${AS_ROOT[@]}" rm -rf "$SCRATCH"' EXIT
  # Each node keeps its copy in memory.
  strip -o "$SCRATCH/fabwrap" "$BINARY"
  if [[ $LAB == "$SCRATCH" ]]; then
    step "fetching the lab and booting four nodes"
    lab setup
    lab up "$LAB" --owner $$
  fi
  lab install "$LAB" "$SCRATCH/fabwrap"

  step "$1"
  local name=${KEPT##*/}
  lab run "$LAB" 300 <<<"reset_lab && mkdir -m 1777 $name && cd $name || exit"$'\n'"$script"
  "${AS_ROOT[@]}" tar -C "$LAB/job/$name" --exclude '.fabwrap-cache-*' -c . | tar -C "$KEPT" --no-overwrite-dir -x
}

# report FOLDER...: shows the verdict. Each example has a fault, so it fails if nothing is found.
report() {
  local status=0
  step "fabwrap report $*"
  "$BINARY" report "$@" || status=$?
  ((status == 1))
}
