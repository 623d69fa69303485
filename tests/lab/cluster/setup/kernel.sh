# shellcheck shell=bash
# The guests' kernel and initial RAM disk. Whatever can be decompressed is decompressed here, once,
# since under emulation it would take seconds at every boot.

# Debian's smaller cloud kernel has neither Soft-RoCE nor 9p.
KERNEL_PACKAGE=linux-image-6.12-amd64

# Loaded in this order. The checksums come first because their users look them up only at run time.
KERNEL_MODULES=(
  crc32_generic crc32c_generic virtio_pci virtio_blk virtio_net ext4 overlay 9pnet_virtio 9p
  rdma_rxe rdma_ucm nf_tables nft_numgen sch_prio sch_netem cls_u32 tcp_diag
)

build_kernel() {
  local image module
  image=$(apt-cache -c "$SCRATCH/apt/config" depends "$KERNEL_PACKAGE" | awk '/Depends: linux-image/ { print $2 }')
  [[ $image ]] || die "apt's sources have no $KERNEL_PACKAGE; the lab needs Debian 12 with its security updates"
  say "setup: fetching $image"
  unpack files "$image" busybox-static
  extract_vmlinux files/boot/vmlinuz-* >vmlinux

  mkdir -p ramdisk/{bin,modules}
  cp files/bin/busybox ramdisk/bin/
  cp "$LAB_SOURCE/guest/init" ramdisk/
  for module in "${KERNEL_MODULES[@]}"; do add_module "$module"; done
  (cd ramdisk && find . | bin/busybox cpio -o -H newc 2>/dev/null) >initrd
  rm -rf files ramdisk
}

# The x86 boot protocol's header says where the compressed kernel lies. Its last four bytes are its size.
extract_vmlinux() {
  local setup_sectors offset length
  read -r setup_sectors < <(od -An -tu1 -j $((0x1f1)) -N 1 "$1")
  read -r offset length < <(od -An -tu4 -j $((0x248)) -N 8 "$1")
  dd if="$1" bs=1M iflag=skip_bytes,count_bytes status=none \
    skip=$(((setup_sectors + 1) * 512 + offset)) count=$((length - 4)) | zstd -dc
}

# add_module NAME: adds the module to the RAM disk, after those that it depends on.
add_module() {
  local name=${1//-/_} file dependencies dependency
  local target=ramdisk/modules/$name.ko
  [[ ! -e $target ]] || return 0
  file=$(find files/usr/lib/modules -name "${name//_/[-_]}.ko.xz")
  if [[ ! $file ]]; then
    grep -q "/${name//_/[-_]}.ko" files/usr/lib/modules/*/modules.builtin || die "the kernel has no module $name"
    return
  fi
  xz -dc "$file" >"$target"
  # Checking the type information and the signature, which this drops too, is most of a module's load time.
  "${OBJCOPY:-objcopy}" --remove-section .BTF "$target"
  dependencies=$(tr '\0' '\n' <"$target" | LC_ALL=C sed -n 's/^depends=//p')
  for dependency in ${dependencies//,/ }; do add_module "$dependency"; done
  echo "$name" >>ramdisk/modules/order
}
