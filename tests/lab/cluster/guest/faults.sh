# shellcheck shell=bash
# Faults to inject. Network faults touch only RDMA, or only TCP between high ports, so Slurm and ssh keep working.

# cut_pair A B: RDMA between the two is lost in both directions.
cut_pair() {
  local a b
  node_id "${1:-}" && a=$REPLY && node_id "${2:-}" && b=$REPLY || return
  switch_request cut "$a" "$b" "$b" "$a"
}

# cut_one_way FROM TO
cut_one_way() {
  local from
  node_id "${1:-}" && from=$REPLY && node_id "${2:-}" || return
  switch_request cut "$from" "$REPLY"
}

# slow_pair FROM TO NETEM...: as in `slow_pair 1 2 rate 4mbit`.
slow_pair() {
  needs_healing "${1:-}" && node_id "${2:-}" || return
  ask "$1" node_slow_path "$REPLY" "${@:3}"
}

# shape_all NETEM...: every path at once. `slow_pair` still changes single ones.
shape_all() {
  local id calls=() call
  for id in "${NODE_IDS[@]}"; do
    needs_healing "$id" && ask "$id" node_slow_paths "$@" </dev/null &
    calls+=($!)
  done
  for call in "${calls[@]}"; do wait "$call" || return; done
}

# lossy_class NODE PERCENT: that share of the RDMA packets that reach NODE with DSCP 0 is dropped.
lossy_class() { needs_healing "${1:-}" && ask "$1" node_lossy_class "${2:?PERCENT is missing}"; }

# cut_tcp A B: TCP between the two is lost in both directions. Neither should be n1, where srun listens.
cut_tcp() {
  local a b
  node_id "${1:-}" && a=$REPLY && node_id "${2:-}" && b=$REPLY || return
  needs_healing "$a" && ask "$a" node_drop_tcp "$b" && needs_healing "$b" && ask "$b" node_drop_tcp "$a"
}

# slow_tcp FROM TO NETEM...
slow_tcp() {
  needs_healing "${1:-}" && node_id "${2:-}" || return
  ask "$1" node_slow_tcp "$REPLY" "${@:3}"
}

# hide_verbs NODE: its device node is gone, as in a container that was not given it.
hide_verbs() { ask "${1:-}" node_hide_verbs; }

needs_healing() { node_id "$1" && : >"$MARKS/heal-$REPLY"; }

# Undoes the faults above. Only nodes with a fault of their own are asked.
heal() {
  local id nodes=()
  switch_request heal || return
  for id in "${NODE_IDS[@]}"; do [[ ! -e $MARKS/heal-$id ]] || nodes+=("$id"); done
  ((${#nodes[@]})) || return 0
  ask_each node_heal "${nodes[@]}" && rm -f "$MARKS"/heal-*
}

# host_class NODE [TCLASS]: imitates the vendor driver's port-wide class, which Soft-RoCE lacks. The sysfs
# file appears and packets are marked on their way out. Without TCLASS the file is empty, as after a reimage.
host_class() { ask "${1:-}" node_host_class "${2:-}"; }

# low_memlock NODE KIB: the node's slurmd starts again under that limit, which jobs inherit.
low_memlock() { ask "${1:-}" node_low_memlock "${2:?KIB is missing}"; }

# second_cpu: n4 gets one, so that a rank there can be bound to less than the whole node.
second_cpu() { ask 4 node_second_cpu; }

# skew_clock NODE SECONDS: the node's clock runs that many whole seconds ahead, or behind if negative.
skew_clock() { ask "${1:-}" node_skew_clock "${2:?SECONDS is missing}"; }

# power_off NODE: the host kills the guest, which sends nothing more.
power_off() {
  node_id "${1:-}" || return
  if [[ $REPLY == 1 ]]; then
    echo "lab: n1 runs the script and cannot be powered off" >&2
    return 2
  fi
  : >"$MARKS/off-$REPLY"
  switch_request power-off "$REPLY"
}
