# shellcheck shell=bash
# The programs that the host runs. They too are only unpacked: installing QEMU would make apt remove
# any other release of qemu-utils that the host has.

TOOL_PACKAGES=(qemu-system-x86 iproute2 nftables socat openssh-client)
TOOL_PROGRAMS=(bin/qemu-system-x86_64 bin/ip sbin/nft bin/socat bin/ssh bin/ssh-keygen)

build_tools() {
  local packages program
  # The C library has to match the host's loader, so the host's is used.
  mapfile -t packages < <(with_dependencies "${TOOL_PACKAGES[@]}" | grep -vx libc6)
  say "setup: fetching QEMU and the host's other tools (${#packages[@]} packages)"
  unpack files "${packages[@]}"

  mkdir wrappers
  for program in "${TOOL_PROGRAMS[@]}"; do
    cat >"wrappers/${program#*/}" <<WRAPPER
#!/bin/sh
usr=\${0%/*}/../files/usr
export LD_LIBRARY_PATH="\$usr/lib/x86_64-linux-gnu" QEMU_MODULE_DIR="\$usr/lib/x86_64-linux-gnu/qemu"
exec "\$usr/$program" "\$@"
WRAPPER
  done
  chmod +x wrappers/*
}
