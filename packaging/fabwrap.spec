# Packages the tree that packaging/build has laid out.

# The binary uses an installed shim only if it equals the embedded one byte for byte, so nothing may strip it.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _binary_payload w6.gzdio

Name: fabwrap
Version: %{fabwrap_version}
Release: 1
Summary: Names the pair, node or limit behind a hung or slow MPI or NCCL job
License: MIT OR Apache-2.0
# The shim has libibverbs' symbol versions, but provides nothing to other packages.
AutoReqProv: no
Requires: glibc >= %{oldest_glibc}

%description
Put it in front of the launch command: fabwrap srun -N4 ./app
It needs no root, no daemon and no change to the program.

%install
mkdir -p "%{buildroot}"
cp -a "%{tree}" "%{buildroot}/usr"

%files
%defattr(-,root,root,-)
/usr/bin/fabwrap
/usr/lib/fabwrap
/usr/share/bash-completion/completions/fabwrap
/usr/share/fish/vendor_completions.d/fabwrap.fish
/usr/share/zsh/site-functions/_fabwrap
/usr/share/modulefiles/fabwrap
%doc /usr/share/man/man1/*
%dir /usr/share/doc/fabwrap
%license /usr/share/doc/fabwrap/LICENSE-*
%doc /usr/share/doc/fabwrap/README.md
%doc /usr/share/doc/fabwrap/CHANGELOG.md
%doc /usr/share/doc/fabwrap/docs
%doc /usr/share/doc/fabwrap/env-profiles
%doc /usr/share/doc/fabwrap/examples
