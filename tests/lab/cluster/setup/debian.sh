# shellcheck shell=bash
# Fetches Debian's packages from the host's sources and unpacks them without installing them.
# No maintainer script runs, which is what makes it quick, and the host's apt state is left alone.

# Dependencies that only maintainer scripts, Perl tools, graphics or network boot would use.
UNUSED_PACKAGES='perl.*|libperl.*|lib.*-perl|dpkg|debconf|ucf|adduser|passwd|usrmerge|init-system-helpers'
UNUSED_PACKAGES+='|libhwloc-plugins|libicu[0-9]+|libxml2|libx11-.*|ipxe-qemu|iso-codes'

install_host_packages() {
  local missing=()
  command -v cc >/dev/null || missing+=(gcc)
  [[ -e /usr/include/stdio.h ]] || missing+=(libc6-dev)
  command -v objcopy >/dev/null || missing+=(binutils)
  command -v mke2fs >/dev/null || missing+=(e2fsprogs)
  command -v xz >/dev/null || missing+=(xz-utils)
  command -v zstd >/dev/null || missing+=(zstd)
  python3 -m pip --version &>/dev/null || missing+=(python3-pip)
  ((${#missing[@]})) || return 0
  say "setup: installing ${missing[*]} on the host"
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# An empty status file makes apt resolve dependencies as for a machine with nothing on it.
# They are the lists of $ARCHITECTURE, if that is set.
read_package_lists() {
  say "setup: reading Debian's package lists"
  mkdir -p "$SCRATCH"/apt/{lists,archives}/partial
  touch "$SCRATCH/apt/status"
  cat >"$SCRATCH/apt/config" <<CONFIG
Dir::State::status "$SCRATCH/apt/status";
Dir::State::lists "$SCRATCH/apt/lists";
Dir::Cache "$SCRATCH/apt";
Dir::Cache::pkgcache "pkgcache.bin";
APT::Architecture "${ARCHITECTURE:-amd64}";
APT::Install-Recommends "false";
APT::Sandbox::User "root";
Acquire::Languages "none";
Acquire::GzipIndexes "false";
Acquire::Retries "3";
#clear Acquire::IndexTargets::deb::DEP-11;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
CONFIG
  private_apt update
}

private_apt() { apt-get -qq -c "$SCRATCH/apt/config" "$@"; }

# with_dependencies PACKAGE...: prints these and what they need, one name a line.
with_dependencies() {
  private_apt install --print-uris "$@" | awk '{ sub(/_.*/, "", $2); print $2 }' | grep -Evx "$UNUSED_PACKAGES"
}

# unpack FOLDER PACKAGE...: FOLDER gets the packages' files, with /usr merged as on an installed system.
# Static libraries are left out, unless $KEEP_ARCHIVES is set.
unpack() {
  local folder=$1 debs name unused=(--exclude=./usr/share/{doc,info,locale,man})
  shift
  [[ ${KEEP_ARCHIVES:-} ]] || unused+=(--exclude='*.a')
  debs=$(mktemp -d "$SCRATCH/debs.XXXX")
  (cd "$debs" && xargs -n 40 -P 4 apt-get -qq -c "$SCRATCH/apt/config" download <<<"$*")
  for name in bin sbin lib lib64; do
    mkdir -p "$folder/usr/$name"
    ln -sfn "usr/$name" "$folder/$name"
  done
  # shellcheck disable=SC2016 # the inner shell expands its own arguments
  printf '%s\0' "$debs"/*.deb | xargs -0 -I '{}' -P 2 bash -o pipefail -c '
    dpkg-deb --fsys-tarfile "$0" | tar -x --keep-directory-symlink "$@"' '{}' -C "$folder" "${unused[@]}"
}
