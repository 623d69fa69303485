# shellcheck shell=bash
# A disk with the stand-in GPU, its programs and its release of NCCL, which the guests mount on /opt/gpu.

GPU_SOURCE=$(realpath "$LAB_SOURCE/../../gpu")

build_gpu() {
  # The tests' download serves, if there is one. Otherwise root's stays out of the user's build folder.
  local nvidia=${CARGO_TARGET_DIR:-$GPU_SOURCE/../../target}/gpu-nvidia
  [[ -e $nvidia/wheels ]] || nvidia=$CACHE/gpu-nvidia
  "$GPU_SOURCE/build" files "$nvidia"
  cp --remove-destination "$nvidia/libnccl.so.2" files/
  make_disk files disk
  rm -rf files
}
