# shellcheck shell=bash
# Brings the lab back to how it booted, so that one boot serves many scenarios. Runs on n1.

# Undoes every fault, and ends all jobs and all that earlier scripts left running. Files are kept.
reset_lab() {
  local own group off=("$MARKS"/off-*) marks
  own=$(</proc/self/cgroup)
  for group in "$SCRIPTS"/*/; do
    [[ ! -d $group || $group == "$CGROUPS${own#0::}/" ]] || empty_cgroup "$group"
  done
  switch_request heal || return
  if [[ -e ${off[0]} ]]; then
    switch_request power-on && rm "${off[@]}" || return
  fi
  ask_each node_reset "${NODE_IDS[@]}" || return
  marks=("$MARKS"/heal-*)
  [[ ! -e ${marks[0]} ]] || rm "${marks[@]}"
  wait_for_idle_nodes
}

# end_script NAME: for a script that has run out of time.
end_script() {
  [[ ! -d $SCRIPTS/$1 ]] || empty_cgroup "$SCRIPTS/$1"
  kill_jobs
  ask_each node_end_logins "${NODE_IDS[@]}"
}

# SIGKILL first, because a plain cancel gives each job 30 s to end.
kill_jobs() {
  local jobs
  mapfile -t jobs < <(squeue --noheader --format %A)
  ((${#jobs[@]})) || return 0
  scancel --quiet --full --signal KILL "${jobs[@]}" 2>/dev/null
  scancel --quiet "${jobs[@]}" 2>/dev/null
  return 0
}

wait_for_idle_nodes() {
  local deadline=$((SECONDS + 80)) states
  while :; do
    states=$(sinfo --noheader --format '%D %t')
    [[ $states != "${#NODE_IDS[@]} idle" ]] || return 0
    if ((SECONDS > deadline)); then
      echo "lab: the nodes did not become idle" >&2
      { sinfo --Node --long && squeue && tail /var/log/slurm/*; } >&2
      return 1
    fi
    kill_jobs
    [[ ! $states =~ down|dr[an][ig] ]] || scontrol update NodeName=ALL State=RESUME 2>/dev/null || true
    sleep 0.1
  done
}
