#!/bin/bash
#SBATCH --nodes=4 --ntasks-per-node=8
# The outer fabwrap gives the verdict, and the inner one loads the shim inside the container. The
# host's LD_PRELOAD names a file that the container may lack, so it stays outside.
fabwrap=$(command -v fabwrap) logs=$PWD/fabwrap-logs
mkdir -p "$logs"
"$fabwrap" --log-root "$logs" srun env -u LD_PRELOAD apptainer exec --bind "$fabwrap,$logs" "$IMAGE" \
  "$fabwrap" exec -- ./train
