# shellcheck shell=bash
# `lab run` and `lab install`, which reach the nodes through their control ssh servers.

# control SECONDS ID WORD...: calls a function of guest/node.sh or guest/helpers.sh on a node.
# A dead guest closes no connection, so the call is watched rather than waited for.
control() {
  local seconds=$1 id=$2 client status=0
  shift 2
  nsenter --target "$SUPERVISOR" --net timeout --foreground "$seconds" \
    "$TOOLS/ssh" -n -F "$SHARE/files/etc/ssh/ssh_config" -p "$CONTROL_PORT" "root@$SUBNET.$id" \
    "source /usr/local/lib/lab/helpers.sh && ${*@Q}" &
  client=$!
  while kill -0 "$client" 2>/dev/null; do
    if ! lab_is_running; then
      kill "$client" 2>/dev/null || true
      die_with_log "the lab has ended"
    fi
    sleep 0.05
  done
  wait "$client" || status=$?
  return "$status"
}

lab_install() {
  (($# == 2)) || usage_error
  use_folder "$1"
  [[ -f $2 && -r $2 ]] || die "$2 is not a readable file"
  require_running_lab

  local name=${2##*/} id copies=() copy
  install -m 755 "$2" "$SHARE/incoming.$$"
  mv "$SHARE/incoming.$$" "$SHARE/files/usr/local/bin/$name"
  for id in "${NODE_IDS[@]}"; do
    # A node that is off takes its copy when it boots.
    [[ ! -e $STATE/n$id.off ]] || continue
    control 120 "$id" node_install "$name" &
    copies+=($!)
  done
  for copy in "${copies[@]}"; do wait "$copy" || die "could not install $name on every node"; done
}

lab_run() {
  (($# == 1 || $# == 2)) || usage_error
  use_folder "$1"
  local seconds=${2:-$DEFAULT_RUN_SECONDS} status=0 started
  require_number SECONDS "$seconds"
  require_running_lab

  RUN=$$-$RANDOM
  cat >"$SHARE/scripts/$RUN"
  trap 'end_run; exit 130' INT
  trap 'end_run; exit 143' TERM HUP
  started=${EPOCHREALTIME/[.,]/}
  control "$seconds" 1 run_script "$RUN" || status=$?

  # A script may exit with 124 by itself, as after a timeout(1) of its own.
  if ((status == STATUS_TIME_LIMIT && ${EPOCHREALTIME/[.,]/} - started >= seconds * 1000000)); then
    say "the script is still running after $seconds s; ending it"
    end_run
  fi
  rm -f "$SHARE/scripts/$RUN"
  return "$status"
}

end_run() {
  control 30 1 end_script "$RUN" || { say "n1 could not end the script" && show_console 1; }
}
