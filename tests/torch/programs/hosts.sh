# shellcheck shell=bash
# Three hosts, n1 to n3, as network namespaces of the test's own.

set_up() {
  mount -t tmpfs run /run
  echo '127.0.0.1 localhost' >hosts
  mount --bind hosts /etc/hosts
  echo 'nameserver 127.0.0.1' >resolv.conf
  mount --bind resolv.conf /etc/resolv.conf
  ip link add switch up type bridge
  for n in 1 2 3; do
    echo "10.77.0.$n n$n" >>hosts
    ip netns add "n$n"
    ip link add "port$n" up master switch type veth peer name eth0 netns "n$n"
    ip -n "n$n" address add "10.77.0.$n/24" dev eth0
    ip -n "n$n" link set eth0 up
    ip -n "n$n" link set lo up
  done
}

# on HOST COMMAND...
on() {
  # shellcheck disable=SC2016
  ip netns exec "$1" unshare --uts sh -c 'hostname "$0" && exec "$@"' "$@"
}

# drop HOST RULE...: its firewall drops what comes in and matches.
drop() {
  on "$1" nft "table inet wall { chain in { type filter hook input priority 0; ${*:2} drop; }; }"
}

# node HOST FOLDER OPTION...: one node's torchrun, in the background and with a wrapper of its own.
node() {
  on "$1" fabwrap --dir "$2" --stall 2s --idle 4s --max-idle 8s --timeout 120s \
    torchrun "${@:3}" "$TESTS/torch/programs/train.py" none 2>"$2.err" &
}

set -e
set_up
set +e
