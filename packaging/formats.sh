# shellcheck shell=bash
# Makes each kind of package from $TREE, and prints its path. gzip, since RHEL 8's tools all read it.

make_tar() {
  local name=fabwrap-$VERSION-$MACHINE-linux
  cp -al "$TREE" "$WORK/$name"
  tar -C "$WORK" --owner=0 --group=0 --numeric-owner --sort=name -czf "$OUT/$name.tar.gz" "$name"
  echo "$OUT/$name.tar.gz"
}

make_deb() {
  local root=$WORK/deb architecture=amd64
  [[ $MACHINE == x86_64 ]] || architecture=arm64
  local package=$OUT/fabwrap_${VERSION}_$architecture.deb doc=$root/usr/share/doc/fabwrap
  mkdir -p "$root/DEBIAN"
  cp -al "$TREE" "$root/usr"
  # Debian's zsh looks elsewhere than the others.
  mv "$root"/usr/share/zsh/{site-functions,vendor-completions}
  cat "$doc/LICENSE-MIT" - >"$doc/copyright" <<<$'\nOr, at your option, LICENSE-APACHE. See also LICENSE-THIRD-PARTY.'
  cat - "$PACKAGING/control" >"$root/DEBIAN/control" <<FIELDS
Package: fabwrap
Version: $VERSION
Architecture: $architecture
Depends: libc6 (>= $OLDEST_GLIBC)
Installed-Size: $(du -sk "$root/usr" | cut -f 1)
FIELDS
  dpkg-deb --root-owner-group -Zgzip -z6 --build "$root" "$package" >/dev/null
  echo "$package"
}

make_rpm() {
  local name=fabwrap-$VERSION-1.$MACHINE.rpm
  rpmbuild --quiet -bb "$PACKAGING/fabwrap.spec" --define "_topdir $WORK/rpm" --define "_rpmdir $WORK" \
    --define "_rpmfilename $name" --define "tree $TREE" --define "fabwrap_version $VERSION" \
    --define "oldest_glibc $OLDEST_GLIBC" >&2
  mv "$WORK/$name" "$OUT"
  echo "$OUT/$name"
}
