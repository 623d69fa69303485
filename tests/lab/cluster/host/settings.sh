# shellcheck shell=bash disable=SC2034
# Names and messages that every script on the host shares. The caller sets LAB_SOURCE.

source "$LAB_SOURCE/guest/network.sh"

CACHE=$(realpath -m "${FABWRAP_LAB_CACHE:-/var/cache/fabwrap-lab}")
TOOLS=$CACHE/tools/wrappers

# One lab fills a small machine, so the lock is the machine's and not the cache's.
LAB_LOCK=/run/fabwrap-lab.lock

BOOT_SECONDS=180
DEFAULT_LIFETIME_SECONDS=2400
DEFAULT_RUN_SECONDS=300

# As in timeout(1): the time ran out, or the lab failed rather than the script.
STATUS_TIME_LIMIT=124
STATUS_LAB_FAILED=125

PATH=$PATH:/usr/sbin:/sbin

say() { echo "lab: $*" >&2; }

die() {
  say "$@"
  exit "$STATUS_LAB_FAILED"
}
