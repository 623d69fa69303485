# shellcheck shell=bash
# Refuses to package what would not start on an old node, or in an old container.

OLDEST_GLIBC=2.17

# check_binary FILE
check_binary() {
  local headers
  headers=$(readelf --wide --program-headers --dynamic "$1" 2>/dev/null) || die "$1 is not a program"
  [[ $headers != *INTERP* && $headers != *'(NEEDED)'* ]] ||
    die "$1 is not linked statically; install libc6-dev, or on RHEL glibc-static, and build from clean"
}

# check_shim FILE
check_shim() {
  local library version
  for library in $(readelf --wide --dynamic "$1" | sed -n 's/.*(NEEDED).*\[\(.*\)\]$/\1/p'); do
    [[ $library == @(libc.so.6|ld-linux-*) ]] || die "the shim needs $library"
  done
  # Versions without a number, such as GLIBC_ABI_DT_RELR, sort last and are all newer.
  version=$(readelf --wide --version-info "$1" | sed -n 's/.*Name: GLIBC_\([^ ]*\).*/\1/p' |
    sort --version-sort - <(echo "$OLDEST_GLIBC") | tail -n 1)
  [[ $version == "$OLDEST_GLIBC" ]] || die "the shim needs GLIBC_$version, which glibc $OLDEST_GLIBC lacks"
}
