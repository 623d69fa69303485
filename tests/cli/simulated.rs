//! Incidents at full size, from simulated node logs. No such cluster has run fabwrap.

use std::io;
use std::path::Path;

use fabwrap_testing::Sandbox;
use fabwrap_testing::jobs::incidents;

/// A terminal's lines. All that comes before the job's details must fit in them.
const SCREEN: usize = 24;

/// With the folder `job`, which `write` makes.
fn with_job(write: impl FnOnce(&Path) -> io::Result<()>) -> Sandbox {
    let sandbox = Sandbox::new();
    write(&sandbox.path("job")).unwrap();
    sandbox
}

pub fn reimaged(has_class: bool) -> Sandbox {
    with_job(|folder| incidents::reimaged(folder, has_class))
}

pub fn congested(has_bad_link: bool) -> Sandbox {
    with_job(|folder| incidents::congested(folder, has_bad_link))
}

/// The verdict, and its text.
fn report(sandbox: Sandbox) -> (String, String) {
    let whole = sandbox.run("fabwrap report job").out;
    let text = whole.split("\njob\n").next().unwrap().to_string();
    println!("{text}");
    let rows = text.lines().map(|line| line.len().div_ceil(120).max(1));
    assert!(rows.sum::<usize>() <= SCREEN);
    (sandbox.report().verdict(), text)
}

#[track_caller]
fn assert_says(text: &str, phrases: &[&str]) {
    phrases
        .iter()
        .for_each(|phrase| assert!(text.contains(phrase), "{phrase}"));
}

#[test]
fn a_reimaged_node_among_64_is_one_finding() {
    let (verdict, text) = report(reimaged(false));
    assert_eq!(
        verdict,
        "cause traffic-class-drift su3-n17 128,129,130,131,132,133,134,135"
    );
    let why = [
        "su3-n17 mlx5_[0-7]",
        "traffic_class is empty",
        "trust is pcp (dscp on 63 other hosts)",
        "NCCL_IB_TC is unset",
    ];
    assert_says(&text, &why);
    assert_says(
        &text,
        &[
            "DSCP 0; 63 other hosts use DSCP 26",
            "48,000 retransmits",
            "times slower",
            "nodename=su3-n17 state=drain",
        ],
    );
}

#[test]
fn a_wrong_trust_mode_alone_is_a_suspect() {
    let (verdict, text) = report(reimaged(true));
    assert_eq!(
        verdict,
        "suspect host-qos-drift su3-n17 128,129,130,131,132,133,134,135"
    );
    assert_says(&text, &["su3-n17 mlx5_[0-7]: trust is pcp"]);
}

#[test]
fn a_bad_link_stands_above_waits_that_are_everywhere() {
    let (verdict, text) = report(congested(true));
    assert_eq!(
        verdict,
        "cause link-degraded su3-n41 40; suspect port-congested  "
    );
    assert_says(
        &text,
        &[
            "14 Gb/s (1X FDR)",
            "1,870 symbol errors",
            "slow-host: RDMA between su3-n41 and 4 other hosts is up to 4.0 times slower",
            "75 of 94 ports wait",
        ],
    );
}

#[test]
fn waits_that_are_everywhere_blame_no_host() {
    let (verdict, text) = report(congested(false));
    assert_eq!(verdict, "suspect port-congested  ");
    assert_says(
        &text,
        &[
            "75 of 94 ports wait",
            "for each GB sent during this job",
            "the switches' PortXmitWait",
        ],
    );
}
