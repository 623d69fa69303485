//! `cargo install --git`, from a repository of the checkout's files as they are now.

use fabwrap_testing::needs::{skip, wants_all};

use crate::{build, outside_the_checkout, wraps_a_job};

#[test]
#[ignore = "long"]
fn cargo_install_gives_one_file_that_wraps_a_job() {
    if !wants_all() {
        return skip("cargo install, which takes a minute; tests/run --long includes it");
    }
    let here = outside_the_checkout();
    build(
        &here,
        "$CHECKOUT/tests/package/install-with-cargo $BUILT $PWD/prefix",
    );
    assert_eq!(here.output("ls prefix/*"), "fabwrap\n");
    let shim = wraps_a_job(&here, "prefix/bin/fabwrap");
    assert!(shim.starts_with(here.path(".cache/fabwrap")), "{shim:?}");
}
