#!/bin/bash
# Runs a program, and requeues the job away from the hosts at fault if it fails: sbatch -N8 requeue.sbatch ./app
# A fault of the program or its settings names no host, so that job simply fails.
#SBATCH --requeue
#SBATCH --open-mode=append
MOST_REQUEUES=3

requeues=${SLURM_RESTART_COUNT:-0}
folder=fabwrap-logs/job$SLURM_JOB_ID-run$requeues
fabwrap --dir "$folder" --on-hang kill srun --kill-on-bad-exit "$@" && exit
status=$?

at_fault=$(fabwrap report --format exclude "$folder")
[[ -n $at_fault ]] && ((requeues < MOST_REQUEUES)) || exit $status
# In one task of an array, SLURM_JOB_ID is the id of the whole array.
job=${SLURM_ARRAY_JOB_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}
job=${job:-$SLURM_JOB_ID}
excluded=$(squeue --noheader --jobs "$job" --format %x)
echo "requeueing without $at_fault" >&2

# Only a pending job can be changed, and the requeue sends this script SIGTERM. It then has KillWait seconds.
trap '' TERM
scontrol requeue "$job" &&
  scontrol update JobId="$job" ExcNodeList="${excluded:+$excluded,}$at_fault"
exit $status
