# shellcheck shell=bash
# A disk with NVIDIA's own build of NCCL, which the guests mount on /opt/nccl.

# nccl_ring.c is written against this release's transport table.
NCCL_WHEEL=nvidia-nccl-cu12==2.32.7

build_nccl() {
  say "setup: fetching $NCCL_WHEEL (340 MB)"
  fetch_nccl "$NCCL_WHEEL"
  rm -f wheel/nvidia/nccl/lib/libnccl_device.*
  make_disk wheel/nvidia/nccl/lib disk
  rm -rf wheel
}

# fetch_nccl WHEEL: unpacks it into `wheel`, and writes `table-offset`.
fetch_nccl() {
  python3 -m pip download --quiet --no-deps --no-cache-dir --only-binary :all: --disable-pip-version-check \
    --dest wheel "$1"
  python3 -m zipfile --extract wheel/*.whl wheel

  # The table is a local symbol, which dlsym cannot find.
  nm wheel/nvidia/nccl/lib/libnccl.so.2 | awk '$3 == "ncclNetIb" { print "0x" $1 }' >table-offset
  [[ -s table-offset ]] || die "$1 has no symbol ncclNetIb"
}
