//! `cargo install --git`, from a repository of the checkout's files as they are now.

use crate::report::{leave_out, wants_all};
use crate::{Elsewhere, succeeded};

#[test]
fn cargo_install_gives_one_file_that_wraps_a_job() {
    if !wants_all() {
        return leave_out("cargo install, which takes a minute; tests/run includes it");
    }
    let here = Elsewhere::new();
    succeeded(here.build("$CHECKOUT/tests/package/install-with-cargo $BUILT $PWD/prefix"));
    assert_eq!(here.output("ls prefix/*"), "fabwrap\n");
    let shim = here.wraps_a_job("prefix/bin/fabwrap");
    assert!(shim.starts_with(here.path(".cache/fabwrap")), "{shim:?}");
}
