# shellcheck shell=bash disable=SC2034
# Names that the scripts on the host share. The caller sets HERE.

LAB_SOURCE=$(realpath "$HERE/../lab/cluster")
CHECKOUT=$(realpath "$HERE/../..")
# shellcheck source=../lab/cluster/host/settings.sh
source "$LAB_SOURCE/host/settings.sh"
CACHE=$CACHE/aarch64
TOOLS=$CACHE/tools/wrappers

say() { echo "aarch64: $*" >&2; }
