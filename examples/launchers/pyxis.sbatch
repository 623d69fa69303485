#!/bin/bash
#SBATCH --nodes=4 --ntasks-per-node=8
# The outer fabwrap gives the verdict. The inner one loads the shim inside the container, which needs
# only the binary and the folder of the logs, at the same paths.
fabwrap=$(command -v fabwrap) logs=$PWD/fabwrap-logs
mkdir -p "$logs"
"$fabwrap" --log-root "$logs" srun --container-image="$IMAGE" --container-mounts="$fabwrap,$logs" \
  "$fabwrap" exec -- ./train
