# shellcheck shell=bash
# Fills $TREE with the files that all three packages have, below their prefix.

# lay_out BINARY
lay_out() {
  local doc=$TREE/share/doc/fabwrap
  mkdir -p "$TREE/bin" "$TREE/lib/fabwrap" "$doc/examples"
  strip --strip-debug -o "$TREE/bin/fabwrap" "$1"

  # The binary writes its shim to the cache for any job. The builder's own settings must not affect this one.
  env -i PATH="$PATH" FABWRAP_SITE_CONFIG=/dev/null FABWRAP_CACHE="$WORK/cache" \
    "$TREE/bin/fabwrap" --dir "$WORK/job" true 2>"$WORK/job.err" || true
  install -m 755 "$WORK"/cache/libfabwrap-*.so "$TREE/lib/fabwrap" || die "no shim was laid: $(<"$WORK/job.err")"

  "$TREE/bin/fabwrap" __manual "$TREE/share"
  gzip -9n "$TREE"/share/man/man1/*
  install -D -m 644 "$PACKAGING/modulefile" "$TREE/share/modulefiles/fabwrap/$VERSION"

  cp -r README.md CHANGELOG.md LICENSE-* docs env-profiles "$doc"
  # The scripts at the top of examples/ need a checkout.
  cp -rL examples/README.md examples/*/ "$doc/examples"
  others_licences >"$doc/LICENSE-THIRD-PARTY"
  chmod -R u+w,go-w,a+rX "$TREE"
}

# The notices of the crates that are linked in, from the sources that cargo has unpacked.
others_licences() {
  local crates name release licence file
  crates=$(cargo tree --quiet --locked --package fabwrap --edges normal,no-proc-macro --prefix none --format '{p} {l}')
  cat "$PACKAGING/third-party.txt"
  while read -r name release licence; do
    printf '\n==== %s %s: %s\n' "$name" "${release#v}" "$licence"
    for file in "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"$name-${release#v}"/{LICEN[CS]E,COPYING,NOTICE}*; do
      [[ ! -f $file ]] || { printf '\n-- %s\n' "${file##*/}" && cat "$file"; }
    done
  done < <(sed -e '/^fabwrap/d' -e 's/ (\*)$//' <<<"$crates" | sort -u)
}
