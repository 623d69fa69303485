# shellcheck shell=bash
# What scenario scripts are written with, beside the lab's own helpers. Each runs in a folder of its own.

# start ARGUMENT...: runs fabwrap in the background, with the job folder `job`, until the workload runs.
start() {
  launch "$@"
  await running out
}

# launch ARGUMENT...: the same without waiting.
launch() {
  : >err
  ${AS:-} fabwrap --dir job "$@" >out 2>err &
  WRAPPER=$!
}

# run ARGUMENT...: the same to its end, which may be a failure. With AS=as_user both run without root.
run() {
  launch "$@"
  finish
}

# start_bare COMMAND...: the same without fabwrap. JOB is then the id of the one job that Slurm runs, if any.
start_bare() {
  ${AS:-} "$@" >out 2>err &
  WRAPPER=$!
  await running out
  JOB=$(squeue --noheader --states running --format %A)
}

# attach [ARGUMENT...]: by default to that job. Keeps the verdict, the seconds that it took, and whether the job lives.
attach() {
  local began=$EPOCHREALTIME status=0
  (($#)) || set -- --slurm-job "$JOB"
  ${AS:-} fabwrap attach --dir job "$@" >verdict 2>attach.err || status=$?
  echo "attach took $(((${EPOCHREALTIME/./} - ${began/./}) / 1000)) ms" | tee took
  echo "$status" >attach.status
  if kill -0 "$WRAPPER"; then echo runs; fi >afterwards
}

# set_up_site SETTING...: the folder `site` becomes each node's /etc/fabwrap, and Slurm gets these settings.
set_up_site() {
  local node calls=() call
  printf '%s\n' "$@" >site/slurm.conf
  for node in "${NODE_IDS[@]}"; do
    ask "$node" node_site "$PWD/site" </dev/null &
    calls+=($!)
  done
  for call in "${calls[@]}"; do wait "$call" || return; done
}

# finish: waits for the wrapper and keeps its status.
finish() {
  local status=0
  wait "$WRAPPER" || status=$?
  echo "$status" >status
}

# cancel: ends the job as a user would.
cancel() {
  kill -TERM "$WRAPPER"
  finish
}

# abandon: as `cancel`, for a job that may have ended. Leaving it to the next reset would take many times as long.
abandon() {
  kill -TERM "$WRAPPER" 2>/dev/null || true
  finish
}

# await TEXT [FILE]: waits for a line, by default on the job's standard error.
await() {
  local text=$1 file=${2:-err}
  until [[ -e $file && $(<"$file") == *"$text"* ]]; do
    if [[ ! -e /proc/$WRAPPER && $(<"$file") != *"$text"* ]]; then
      echo "the job ended without '$text' in $file" >&2
      return 1
    fi
    pause 0.1
  done
}

# await_all SECONDS TEXT...: waits at most that long for all these on the job's standard error, and never fails.
await_all() {
  local deadline=$((SECONDS + $1)) text
  for text in "${@:2}"; do
    until [[ $(<err) == *"$text"* || ! -e /proc/$WRAPPER ]] || ((SECONDS >= deadline)); do pause 0.25; done
  done
}

# fault COMMAND...: injects a fault, and marks the moment from which the scoreboard counts.
fault() {
  "$@"
  : >injected
}

# cut_paths FROM TO [FROM TO]...: all in the same instant.
cut_paths() { switch_request cut "$@"; }

# slow_host NODE NETEM...: all paths from it and to it.
slow_host() {
  local peer calls=() call
  needs_healing "$1" && ask "$1" node_slow_paths "${@:2}" </dev/null &
  calls+=($!)
  for peer in "${NODE_IDS[@]}"; do
    ((peer != $1)) || continue
    slow_pair "$peer" "$@" </dev/null &
    calls+=($!)
  done
  for call in "${calls[@]}"; do wait "$call" || return; done
}

# pause SECONDS: sleep(1) would start a process, which is slow on an emulated CPU.
pause() {
  [[ -n ${NEVER:-} ]] || exec {NEVER}<> <(:)
  read -rt "$1" -u "$NEVER" || true
}

# signal_rank SIGNAL RANK
signal_rank() {
  local host pid
  read -r host pid < <(fabwrap report --verbose job | sed -nE "s/^rank $2 on ([^,]+).*, pid /\1 /p")
  on "$host" kill "-$1" "$pid"
}

# ask_ras: what NCCL's RAS says, twice and a second apart, into ras.1 and ras.2. Any node with a rank can answer.
ask_ras() {
  local node
  for node in "${NODE_IDS[@]}"; do
    on "$node" '/opt/gpu/ask-ras >ras.1 && sleep 1 && /opt/gpu/ask-ras >ras.2' 2>>ras.err && return
  done
  return 0
}

# list_leftovers: fabwrap's processes and the shared-memory files on all nodes, into `leftovers`.
list_leftovers() {
  local node
  for node in 1 2 3 4; do
    on "$node" 'cat /proc/[0-9]*/comm 2>/dev/null | grep -x -e "fabwrap.*" -e exe || true; ls /dev/shm'
  done >leftovers
}

# serve_and_call SERVER CLIENT...: as a rank of `srun -N2 bash -c`, runs each pair of commands in turn,
# the server on rank 0. The Nth pair's output goes to N.0 and N.1.
serve_and_call() {
  local turn server
  for ((turn = 0; $#; turn++)); do
    if ((SLURM_PROCID == 0)); then
      $1 &>"$turn.0" &
      server=$!
      until is_listening "$1"; do
        kill -0 "$server" || return
        pause 0.05
      done
      : >"$turn.listening"
      wait "$server" || return
    else
      until [[ -e $turn.listening ]]; do pause 0.05; done
      $2 &>"$turn.1" || return
    fi
    shift 2
  done
}

# is_listening COMMAND: on the connection manager, or on the port of the pingpongs and perftest, 18515.
is_listening() {
  case $1 in
    *rping* | *udaddy*) [[ $(rdma resource show cm_id) == *LISTEN* ]] ;;
    *) [[ $(</proc/net/tcp)$(</proc/net/tcp6) =~ :4853\ 0+:0000\ 0A ]] ;;
  esac
}
export -f serve_and_call is_listening pause
