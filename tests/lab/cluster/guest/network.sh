# shellcheck shell=bash disable=SC2034
# The lab's private network, as both the host and the guests know it.

NODE_IDS=(1 2 3 4)

# Reserved for documentation (RFC 5737). Node N is $SUBNET.N.
SUBNET=192.0.2
SWITCH_ADDRESS=$SUBNET.254
SWITCH_PORT=7000

# The lab's own ssh server. The one on port 22 is the jobs', and is ended along with their leftovers.
CONTROL_PORT=2222

ROCE_PORT=4791

# The kernel picks ports from here up, and so both ends of a connection between ranks.
HIGH_PORTS=32768

# Room for RoCE's largest payload, 4096 bytes, and its headers.
MTU=4200
