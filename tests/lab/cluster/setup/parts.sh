# shellcheck shell=bash
# Keeps the parts of a cache up to date. The caller defines `stamp PART` and each `build_PART`.

is_current() { [[ -f $CACHE/$1/stamp && $(<"$CACHE/$1/stamp") == "$(stamp "$1")" ]]; }

# A part is built aside and renamed, so that an interrupted run leaves nothing that looks finished.
build() (
  local part=$1 digest
  is_current "$part" && return
  digest=$(stamp "$part")
  mkdir "$SCRATCH/$part"
  cd "$SCRATCH/$part" || exit
  "build_$part"
  echo "$digest" >stamp
  [[ ! -e $CACHE/$part ]] || mv "$CACHE/$part" "$SCRATCH/$part.old"
  mv "$SCRATCH/$part" "$CACHE/$part"
  say "setup: $part ready after $SECONDS s"
)

make_disk() {
  local folder=$1 image=$2 mebibytes
  read -r mebibytes _ < <(du -sm "$folder")
  mke2fs -q -t ext4 -b 4096 -O ^has_journal,^metadata_csum -d "$folder" "$image" \
    "$((mebibytes * 5 / 4 + 32))M" >/dev/null
}
