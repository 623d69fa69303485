# shellcheck shell=bash disable=SC2034
# A lab's folder, and what can be read from it about the lab's health.

use_folder() {
  DIR=$(realpath -m "$1")
  JOB=$DIR/job     # /job on every node
  SHARE=$DIR/share # /lab on every node, read-only
  STATE=$DIR/state # process ids, consoles and logs
}

# start_time PID: sets REPLY to what tells this process from a later one with its id. Fails if it has ended.
start_time() {
  local stat fields
  { read -r stat <"/proc/$1/stat"; } 2>/dev/null || return 1
  read -ra fields <<<"${stat##*) }"
  REPLY=${fields[19]}
  [[ ${fields[0]} != Z ]]
}

# is_alive PID START_TIME
is_alive() { start_time "$1" && [[ $REPLY == "$2" ]]; }

# Sets SUPERVISOR to the id of the process whose namespaces the lab lives in.
lab_is_running() {
  local started
  { read -r SUPERVISOR started <"$STATE/supervisor"; } 2>/dev/null && is_alive "$SUPERVISOR" "$started"
}

node_is_ready() { grep -qs '^lab: node ready' "$STATE/n$1.console"; }

show_console() {
  say "console of n$1:"
  tail -n 60 "$STATE/n$1.console" 2>/dev/null | tr -d '\r' >&2 || true
}

# The supervisor logs why it ended, with the console of a guest that died.
die_with_log() {
  cat "$STATE/supervisor.log" >&2 2>/dev/null || true
  die "$@"
}

require_running_lab() { lab_is_running || die_with_log "no lab is running in $DIR"; }

require_number() { [[ $2 =~ ^[1-9][0-9]*$ ]] || die "$1 must be a positive whole number, not '$2'"; }
