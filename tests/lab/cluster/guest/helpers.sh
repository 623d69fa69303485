# shellcheck shell=bash disable=SC2034
# What a script of `lab run` finds in its shell. A NODE is written 2 or n2.

# shellcheck source=node.sh
source /usr/local/lib/lab/node.sh
# shellcheck source=environment.sh
source /usr/local/lib/lab/environment.sh
# shellcheck source=faults.sh
source /usr/local/lib/lab/faults.sh
# shellcheck source=queues.sh
source /usr/local/lib/lab/queues.sh
# shellcheck source=reset.sh
source /usr/local/lib/lab/reset.sh

# node_id NODE: sets REPLY to the node's number.
node_id() {
  REPLY=${1#n}
  [[ $REPLY =~ ^[0-9]$ && ${NODE_IDS[*]} == *$REPLY* ]] && return
  echo "lab: there is no node '$1'" >&2
  return 2
}

# ask NODE WORD...: runs a command on a node, with these functions loaded. Words arrive as they are.
ask() {
  node_id "$1" || return
  shift
  if [[ n$REPLY == "$HOSTNAME" ]]; then
    ("$@")
  elif [[ -e $MARKS/off-$REPLY ]]; then
    echo "lab: n$REPLY is powered off" >&2
    return 255
  else
    # shellcheck disable=SC2029 # quoted here for the remote shell
    ssh -p "$CONTROL_PORT" "root@n$REPLY" "source /usr/local/lib/lab/helpers.sh && ${*@Q}"
  fi
}

# ask_each COMMAND NODE...: all at once. Nodes that are off are left out.
ask_each() {
  local node calls=() call status=0
  for node in "${@:2}"; do
    [[ ! -e $MARKS/off-$node ]] || continue
    ask "$node" "$1" </dev/null &
    calls+=($!)
  done
  for call in "${calls[@]}"; do wait "$call" || status=$?; done
  return "$status"
}

# on NODE COMMAND [ARGUMENT...], or on NODE 'SHELL LINE': runs as root, in the same folder if it is shared.
on() {
  local folder=/job
  [[ $PWD != /job/* ]] || folder=$PWD
  ask "$1" run_in "$folder" "${@:2}"
}

run_in() {
  [[ $HOSTNAME == n1 ]] || join_cgroup "$SCRIPTS/on"
  cd "$1" || return
  shift
  if (($# == 1)); then eval "$1"; else "$@"; fi
}

# Root may lock memory past its limit and trace any process, so those are tried as an ordinary user.
as_user() {
  HOME=/home/user USER=user LOGNAME=user setpriv --reuid 4000 --regid 4000 --clear-groups "$@"
}

# run_script NAME: the host's entry point. A cgroup of its own finds all that the script starts.
run_script() {
  join_cgroup "$SCRIPTS/$1"
  cd /job || return
  unset SSH_CLIENT SSH_CONNECTION
  local script=/lab/scripts/$1
  set --
  # shellcheck disable=SC1090
  source "$script"
}
