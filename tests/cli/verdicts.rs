//! Compares the verdict on every recorded and simulated job with verdicts.txt.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

use fabwrap_record::log::NODES;
use fabwrap_testing::Sandbox;
use fabwrap_testing::jobs::{incidents, rows};
use fabwrap_testing::paths::in_checkout;
use fabwrap_testing::report::{Report, list};
use serde_json::Value;

const SNAPSHOT: &str = "tests/cli/verdicts.txt";
const REWRITE: &str = "FABWRAP_REWRITE_VERDICTS";
const HEAD: &str = "\
# What `fabwrap report` says of each job. For some of these jobs that is not yet right.
# To rewrite this file: FABWRAP_REWRITE_VERDICTS=1 cargo test --test cli verdicts
";

/// Puts all the job folders under `jobs`.
fn gather(sandbox: &Sandbox) {
    sandbox.output(
        "set -e; mkdir jobs; cd jobs
         cp -rL $TESTS/../examples/recorded examples
         mkdir folders; cp -r $TESTS/cli/folders/*/ folders
         for archive in $TESTS/cli/folders/*.tar.gz; do
             name=$(basename $archive .tar.gz); mkdir $name; tar -xzf $archive --no-same-owner -C $name
         done",
    );
    let folder = |name: &str| sandbox.path(&format!("jobs/{name}"));
    incidents::reimaged(&folder("incidents/reimaged-node"), false).unwrap();
    incidents::reimaged(&folder("incidents/wrong-trust-mode"), true).unwrap();
    incidents::congested(&folder("incidents/congested-with-bad-link"), true).unwrap();
    incidents::congested(&folder("incidents/congested"), false).unwrap();
    for mut row in rows::rows() {
        let began = row.job.seconds();
        for second in began..began + rows::SECONDS_WATCHED {
            row.job.at(second);
        }
        let folder = folder(&format!("scoreboard/{}", row.name));
        row.job.write(&folder).unwrap();
    }
}

fn job_folders(folder: &Path) -> Vec<PathBuf> {
    if folder.join(NODES).is_dir() {
        return vec![folder.into()];
    }
    let entries = fs::read_dir(folder).unwrap();
    let mut inner = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
    inner.sort();
    inner.iter().flat_map(|it| job_folders(it)).collect()
}

/// As in `0-3,7` or `n1-n4`. Not by fabwrap's own folding, which is under test too.
fn folded(items: &Value) -> String {
    let split = |item: &str| {
        let stem = item.trim_end_matches(|letter: char| letter.is_ascii_digit());
        Some((stem.to_owned(), item[stem.len()..].parse::<u64>().ok()?))
    };
    let items = list(items).iter();
    let mut items = Vec::from_iter(items.map(|item| item.to_string().replace('"', "")));
    items.sort_by_key(|item| split(item));
    let runs = items.chunk_by(|one, next| {
        split(one).is_some_and(|(stem, number)| split(next) == Some((stem, number + 1)))
    });
    let runs = runs.map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run.concat(),
    });
    Vec::from_iter(runs).join(",")
}

fn add_findings(text: &mut String, findings: &Value, indent: usize) {
    for finding in list(findings) {
        let [level, rule] = ["level", "rule"].map(|key| finding[key].as_str().unwrap());
        let [hosts, ranks] = ["hosts", "ranks"].map(|key| folded(&finding[key]));
        let state = match finding["cleared"].as_bool().unwrap() {
            true => "cleared",
            false => "active",
        };
        let line = format!("{level} {rule} {state} hosts={hosts} ranks={ranks}");
        writeln!(text, "{:indent$}{line}", "").unwrap();
        if let Some(symptoms) = finding.get("symptoms") {
            add_findings(text, symptoms, indent + 2);
        }
    }
}

fn verdict(sandbox: &Sandbox, name: &Path) -> String {
    let name = name.display();
    let output = sandbox.run(&format!("fabwrap report --format json jobs/{name}"));
    let json: Value =
        serde_json::from_str(&output.out).unwrap_or_else(|_| panic!("{name}: {}", output.err));
    let [ranks, pairs] = ["ranks", "pairs"].map(|key| list(&json[key]));
    let [rdma, tcp] = ["rdma", "tcp"].map(|transport| {
        let pairs = pairs.iter().filter(|pair| pair["transport"] == transport);
        pairs.filter_map(|pair| pair["bytes"].as_u64()).sum::<u64>()
    });
    let (status, ranks, pairs) = (output.status.code().unwrap(), ranks.len(), pairs.len());
    let mut text = format!(
        "{name}\n  exit={status} ranks={ranks} pairs={pairs} rdma_bytes={rdma} tcp_bytes={tcp}\n"
    );
    add_findings(&mut text, &json["findings"], 2);
    text
}

#[test]
fn every_job_has_the_verdict_of_the_snapshot() {
    let sandbox = Sandbox::new();
    gather(&sandbox);
    let (root, mut text) = (sandbox.path("jobs"), HEAD.to_owned());
    for folder in job_folders(&root) {
        text += "\n";
        text += &verdict(&sandbox, folder.strip_prefix(&root).unwrap());
    }
    if env::var_os(REWRITE).is_some_and(|value| value == "1") {
        return fs::write(in_checkout(SNAPSHOT), text).unwrap();
    }
    fs::write(sandbox.path("now"), text).unwrap();
    let diff = sandbox.run(&format!(
        "diff -U2 -F '^[a-z]' \"$TESTS/../{SNAPSHOT}\" now"
    ));
    assert!(
        diff.status.success(),
        "verdicts changed; if they should, run this again with {REWRITE}=1\n{}{}",
        diff.out,
        diff.err
    );
}

#[test]
fn on_the_generated_cluster_only_the_faults_are_more_than_notes() {
    let sandbox = Sandbox::new();
    sandbox
        .output("mkdir jobs; tar -xzf $TESTS/cli/folders/generated.tar.gz --no-same-owner -C jobs");
    for folder in job_folders(&sandbox.path("jobs")) {
        let name = folder.file_name().unwrap().to_str().unwrap();
        let wanted: &[&str] = match name {
            "dead-rail" => &["link-degraded n5"],
            _ if name.starts_with("bad-ports") => &["link-errors n7", "link-degraded n5"],
            _ => &[],
        };
        let report = Report::of(&[&folder]);
        let findings = report.list("findings").iter();
        let found = findings
            .filter(|it| it["level"] != "note")
            .map(|it| format!("{} {}", it["rule"].as_str().unwrap(), folded(&it["hosts"])));
        assert_eq!(Vec::from_iter(found), wanted, "{name}");
    }
}

#[test]
fn a_rank_that_does_not_send_shows_a_dead_rail_only_if_another_sends_for_it() {
    let sandbox = Sandbox::new();
    sandbox.output(
        r#"tar -xzf $TESTS/cli/folders/generated.tar.gz --no-same-owner; mv dead-rail job
           sed -i 's/"process": 4, "kind"/"process": 3, "kind"/' job/nodes/n5-*"#,
    );
    let verdict = sandbox.report().verdict();
    assert_eq!(verdict, "suspect link-degraded n5 32,33,34,36,37,38,39");
    sandbox.output(r"sed -i 's/\[7, \[500000000000/[7, [0/' job/nodes/n5-*");
    assert!(!sandbox.report().verdict().contains("link-degraded"));
}
