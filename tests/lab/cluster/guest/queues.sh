# shellcheck shell=bash
# A port whose queue for DSCP 0 is shallow, so that it drops only under load. `heal` undoes it.

# Soft-RoCE keeps at most 128 packets of one connection on their way, so one flow never fills this.
SHALLOW_QUEUE=132
DEEP_QUEUE=10000

# lossy_queue RATE: every node sends RDMA at RATE, as in 24mbit. Only DSCP 0 has the shallow queue.
lossy_queue() {
  local id calls=() call
  for id in "${NODE_IDS[@]}"; do
    needs_healing "$id" && ask "$id" node_lossy_queue "${1:?RATE is missing}" </dev/null &
    calls+=($!)
  done
  for call in "${calls[@]}"; do wait "$call" || return; done
}

# Packets below 256 bytes bypass both queues, so that acknowledgements do not wait behind data.
node_lossy_queue() {
  local rdma="protocol ip u32 match ip protocol 17 0xff match ip dport $ROCE_PORT 0xffff"
  : >"$MARKS/netem"
  tc -batch - <<RULES
qdisc add dev eth0 root handle 1: prio bands 5
qdisc add dev eth0 parent 1:4 netem rate $1 limit $SHALLOW_QUEUE
qdisc add dev eth0 parent 1:5 netem rate $1 limit $DEEP_QUEUE
filter add dev eth0 parent 1: prio 1 $rdma match u16 0 0xff00 at 2 flowid 1:1
filter add dev eth0 parent 1: prio 2 $rdma match ip dsfield 0 0xfc flowid 1:4
filter add dev eth0 parent 1: prio 3 $rdma flowid 1:5
RULES
}
