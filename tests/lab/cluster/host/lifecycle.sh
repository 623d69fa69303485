# shellcheck shell=bash
# `lab setup`, `lab up` and `lab down`.

lab_setup() {
  [[ $# == 0 || $* == --stacks ]] || usage_error
  "$LAB_SOURCE/setup/build" "$@"
}

lab_up() {
  local folder='' owner='' lifetime=$DEFAULT_LIFETIME_SECONDS
  while (($#)); do
    case $1 in
      --owner) require_number "$1" "${2:-}" && owner=$2 && shift ;;
      --lifetime) require_number "$1" "${2:-}" && lifetime=$2 && shift ;;
      -*) usage_error ;;
      *) [[ $folder ]] && usage_error || folder=$1 ;;
    esac
    shift
  done
  [[ $folder ]] || usage_error
  local owner_identity=()
  if [[ $owner ]]; then
    start_time "$owner" || die "--owner: there is no process $owner"
    owner_identity=("$owner" "$REPLY")
  fi
  use_folder "$folder"
  "$LAB_SOURCE/setup/build"

  # The lab's processes inherit the lock, so it is free exactly when the last of them has ended.
  # The wait covers a lab that is just following its owner.
  exec {lock}>>"$LAB_LOCK"
  flock -w 2 "$lock" || die "another lab is running; end it with: $0 down $(<"$LAB_LOCK")"
  echo "$DIR" >"$LAB_LOCK"

  prepare_folder
  say "booting ${#NODE_IDS[@]} nodes"
  SECONDS=0
  trap stop_lab EXIT
  setsid --fork unshare --net --pid --fork --kill-child \
    "$LAB_SOURCE/host/supervisor" "$DIR" "$lifetime" "${owner_identity[@]}" \
    </dev/null &>"$STATE/supervisor.log"
  exec {lock}>&-
  wait_for_boot
  trap - EXIT
  say "up after $SECONDS s"
}

lab_down() {
  (($# == 1)) || usage_error
  use_folder "$1"
  stop_lab
}

prepare_folder() {
  if [[ -e $STATE || -e $SHARE ]] && [[ ! -e $STATE/supervisor.log ]]; then
    die "$DIR has a 'state' or 'share' that is not a lab's; choose another folder"
  fi
  rm -rf "$STATE" "$SHARE"
  mkdir -p "$JOB" "$STATE"
  touch "$STATE/supervisor.log"
  chmod 1777 "$JOB"

  # Each node copies `files` over its root when it boots.
  local files=$SHARE/files
  mkdir -p "$SHARE/scripts" "$files"/usr/local/{bin,lib/lab}
  cp -r "$LAB_SOURCE/guest/etc" "$files/"
  find "$LAB_SOURCE/guest" -maxdepth 1 -type f -exec cp -t "$files/usr/local/lib/lab" {} +
  cp "$CACHE"/workloads/bin/* "$files/usr/local/bin/"
  chmod -R u=rwX,go=rX "$SHARE"
}

wait_for_boot() {
  local id
  until [[ -s $STATE/supervisor ]]; do
    ((SECONDS < 10)) || die_with_log "the lab did not start"
    sleep 0.05
  done
  for id in "${NODE_IDS[@]}"; do
    until node_is_ready "$id"; do
      lab_is_running || die_with_log "the lab did not come up"
      ((SECONDS < BOOT_SECONDS)) || { show_console "$id" && die "n$id did not come up in $BOOT_SECONDS s"; }
      sleep 0.2
    done
  done
  control 90 1 wait_for_idle_nodes || { show_console 1 && die "Slurm did not come up"; }
}

# The supervisor is the first process of its PID namespace: the kernel ends all others with it, and
# lets it finish only after them.
stop_lab() {
  lab_is_running || return 0
  kill -KILL "$SUPERVISOR" 2>/dev/null || true
  while lab_is_running; do sleep 0.05; done
}
