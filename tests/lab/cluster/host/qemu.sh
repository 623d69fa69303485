# shellcheck shell=bash disable=SC2153
# The virtual machine of one node. It is emulated, because KVM is missing or hangs on many CI machines.

# Emulating AVX and five-level paging, which `max` has, is slower than doing without them.
GUEST_CPU=qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+rdrand
GUEST_CPUS=${FABWRAP_LAB_CPUS:-1}

kernel_arguments() {
  # A guest's time-stamp counter is the host's. Calibrating it on a busy host makes the guests' clocks
  # drift apart, so they are told its rate, which is half the BogoMIPS.
  local tsc_khz
  tsc_khz=$(awk '$1 == "bogomips" { printf "%d", $3 * 500; exit }' /proc/cpuinfo)
  # QEMU caches translated code by address, so with random addresses each process would be translated anew.
  # Before version 8 it can garble the flags at cmpxchg16b. The kernel's allocator uses that instruction, and an
  # interrupt right after it then ends in a double fault.
  echo "console=ttyS0 quiet oops=panic panic=-1 mitigations=off cryptomgr.notests no_timer_check clearcpuid=cx16" \
    "norandmaps init_on_alloc=0 audit=0 lsm=yama tsc=reliable tsc_early_khz=$tsc_khz maxcpus=$GUEST_CPUS NODE_ID=$1"
}

# run_guest ID: becomes QEMU. In its options a comma of a path is written twice.
run_guest() {
  local id=$1 cache=${CACHE//,/,,} share=$CACHE/tools/files/usr/share cpus=$GUEST_CPUS
  # n4 has a second CPU, which stays offline until a script asks for it.
  ((id != 4 || cpus > 1)) || cpus=2
  local stacks=()
  [[ ! -e $CACHE/stacks/disk ]] || stacks=(-drive "file=$cache/stacks/disk,format=raw,if=virtio,readonly=on")
  exec "$TOOLS/qemu-system-x86_64" -name "n$id" -nodefaults -no-user-config -display none -no-reboot \
    -L "$share/qemu" -L "$share/seabios" \
    -accel tcg -cpu "$GUEST_CPU" -smp "$cpus" -m 1536 \
    -serial "file:n$id.console" \
    -netdev "tap,id=net,ifname=port$id,script=no,downscript=no" \
    -device "virtio-net-pci,netdev=net,mac=52:54:00:00:00:0$id,romfile=" \
    -drive "file=$cache/root/disk,format=raw,if=virtio,readonly=on" \
    -drive "file=$cache/nccl/disk,format=raw,if=virtio,readonly=on" \
    -drive "file=$cache/gpu/disk,format=raw,if=virtio,readonly=on" "${stacks[@]}" \
    -virtfs "local,path=${JOB//,/,,},mount_tag=job,security_model=none" \
    -virtfs "local,path=${SHARE//,/,,},mount_tag=lab,security_model=none,readonly=on" \
    -kernel "$CACHE/kernel/vmlinux" -initrd "$CACHE/kernel/initrd" -append "$(kernel_arguments "$id")"
}
