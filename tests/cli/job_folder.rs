//! `fabwrap report` on folders that are stored, damaged or no job's at all.

use fabwrap_testing::Sandbox;
use fabwrap_testing::report::{Report, ranks_in};
use serde_json::json;

/// A copy of a folder in format 1, from an NCCL ring in the lab with RDMA between n2 and n3 cut.
pub fn stored() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.output("cp -r $TESTS/cli/folders/format-1 job");
    sandbox
}

const VERDICT: &str = "cause stalled-pair n2,n3 1,2";

#[test]
fn a_folder_in_format_1_opens_whole() {
    let report = stored().report();
    assert_eq!(report.verdict(), VERDICT);
    let gap = "ranks 0,3 on n[1,4]: in the dump, no answer from the node";
    assert_eq!(
        report.json["coverage"],
        json!({ "ranks_expected": 4, "ranks_seen": 4, "unobserved": [gap] })
    );
    assert_eq!(report.list("pairs").len(), 8);
    assert_eq!(
        report.pair(1, 2)["to"],
        json!({ "rank": 2, "host": "n3", "device": "rxe0", "port": 1 })
    );
    assert!(!ranks_in(report.dump("stall"), "run_round").is_empty());
}

#[test]
fn the_text_gives_the_verdict_first() {
    let output = stored().run("fabwrap report job");
    assert_eq!(output.status.code(), Some(1));
    assert!(
        output
            .out
            .starts_with("cause[stalled-pair]: RDMA between n2 and n3"),
        "{}",
        output.out
    );
    assert!(output.out.contains("4 of 4 ranks on 4 hosts, 8 RDMA pairs"));
}

#[test]
fn what_is_no_job_folder_gets_a_message_that_says_why() {
    let sandbox = stored();
    sandbox.output("mkdir empty garbled; touch file; echo nonsense >garbled/job.jsonl");
    let cases = [
        ("absent", "No such file"),
        ("empty", "is not a job folder"),
        ("file", "Not a directory"),
        ("garbled", "it is damaged"),
    ];
    for (folder, words) in cases {
        let output = sandbox.run(&format!("fabwrap report {folder}"));
        assert_eq!((output.status.code(), output.out.as_str()), (Some(2), ""));
        assert!(output.err.contains(words), "{folder}: {}", output.err);
    }
}

#[test]
fn damage_costs_only_what_it_hit_and_is_named() {
    let cases = [
        (
            "truncate -s -9 job/nodes/n1-*",
            "ends in an incomplete line",
        ),
        (
            "sed -i '1s/^/x/' job/nodes/n2-*",
            "1 damaged or unknown line",
        ),
        (
            r#"echo '{"at":1,"event":{"of_the_future":1}}' >>job/job.jsonl"#,
            "1 damaged or unknown line",
        ),
        ("rm job/job.jsonl", "job.jsonl is missing"),
        ("truncate -s 0 job/nodes/n4-*", "rank 3 left no record"),
        (
            "gzip job/nodes/n4-*; truncate -s -9 job/nodes/n4-*",
            ".gz cannot be read",
        ),
        (
            "f=$(ls job/nodes/n4-*); gzip <$f >$f.zst; rm $f",
            ".zst cannot be read",
        ),
        (
            r#"sed 's/"launch":"/&x/' job/nodes/n4-* >job/n9.jsonl"#,
            "from another launch",
        ),
        ("mkfifo job/nodes/pipe.jsonl", "not a regular file"),
    ];
    for (damage, words) in cases {
        let sandbox = stored();
        sandbox.output(damage);
        let report = sandbox.report();
        assert_eq!(report.verdict(), VERDICT, "{damage}");
        assert!(
            report.json["coverage"]["unobserved"]
                .to_string()
                .contains(words),
            "{damage}: {}",
            report.json["coverage"]
        );
    }
}

#[test]
fn a_log_that_is_cut_anywhere_still_gives_a_report() {
    let sandbox = stored();
    let path = sandbox.path(sandbox.output("ls job/nodes/n2-*").trim());
    let whole = std::fs::read(&path).unwrap();
    for length in (0..whole.len()).step_by(whole.len() / 60) {
        std::fs::write(&path, &whole[..length]).unwrap();
        assert!(
            sandbox.report().json["coverage"]["ranks_seen"].as_u64() >= Some(3),
            "{length}"
        );
    }
}

#[test]
fn a_folder_that_has_been_through_windows_or_macos_is_unharmed() {
    let sandbox = stored();
    sandbox.output(r"sed -i 's/$/\r/; 1s/^/\xef\xbb\xbf/' job/job.jsonl job/nodes/*; echo x >job/nodes/._n1.jsonl");
    assert_eq!(sandbox.report().json, stored().report().json);
}

#[test]
fn a_folder_gives_the_same_report_however_it_was_passed_on() {
    let with_clock = || {
        let sandbox = stored();
        sandbox.output(
            r#"cd job/nodes; printf '{"at":1,"event":{"clock":{"log":"%s","ahead":700}}}\n' n2-* >>../job.jsonl"#,
        );
        sandbox
    };
    let original = with_clock().report().json;
    assert_ne!(original, stored().report().json);
    for (change, name) in [
        ("gzip job/nodes/*", "job"),
        ("gzip -r job", "job"),
        ("gzip -rk job", "job"),
        ("mv job/nodes/* job; rmdir job/nodes", "job"),
        ("cp job/nodes/n2-* 'job/nodes/n2 (1).jsonl'", "job"),
        ("head -c 3000 job/nodes/n2-* >job/nodes/a.jsonl", "job"),
        ("mv job/nodes/n2-* job/nodes/renamed.jsonl", "job"),
        ("mv job/job.jsonl 'job/job (1).jsonl'", "job"),
        ("echo '{\"loss\":1}' >job/results.jsonl", "job"),
        ("cd job; tar -czf nodes.tgz nodes; rm -r nodes", "job"),
        ("tar -czf sent.tar.gz job", "sent.tar.gz"),
        ("gzip job/nodes/*; tar -C job -cf sent.tar .", "sent.tar"),
    ] {
        let sandbox = with_clock();
        sandbox.output(change);
        assert_eq!(Report::of(&[sandbox.path(name)]).json, original, "{change}");
    }
}

#[test]
fn an_archive_that_is_cut_short_or_holds_several_jobs_is_refused() {
    let sandbox = stored();
    sandbox.output(
        "fabwrap --dir other env RANK=0 true 2>/dev/null; tar -czf two.tgz job other; tar -cz job | head -c 2000 >cut.tgz",
    );
    for (name, words) in [
        ("two.tgz", "several jobs"),
        ("cut.tgz", "cannot read cut.tgz"),
    ] {
        let output = sandbox.run(&format!("fabwrap report {name}"));
        assert_eq!(output.status.code(), Some(2));
        assert!(output.err.contains(words), "{}", output.err);
    }
}

#[test]
fn a_newer_format_is_said_and_read_as_far_as_it_goes() {
    let sandbox = stored();
    let output = sandbox.run(
        r#"sed -i 's/"format":1,/"format":2,"novel":[1],/' job/job.jsonl; fabwrap report job"#,
    );
    assert_eq!(output.status.code(), Some(2));
    assert!(
        output.err.contains("format 2, which is newer")
            && output.out.starts_with("cause[stalled-pair]"),
        "{}",
        output.err
    );
}

#[test]
fn folders_of_one_launch_are_joined() {
    let sandbox = stored();
    sandbox.output("mkdir -p collected/nodes; mv job/nodes/n3-* collected/nodes; cp job/nodes/n2-* collected/nodes");
    assert_eq!(
        Report::of(&[sandbox.path("collected"), sandbox.path("job")]).json,
        stored().report().json
    );
}

#[test]
fn a_finished_job_cannot_be_dumped() {
    let output = Sandbox::new().run("fabwrap env RANK=0 true 2>/dev/null; fabwrap dump job");
    assert_eq!(output.status.code(), Some(2));
    assert!(
        output.err.contains("no rank of the job in job is running"),
        "{}",
        output.err
    );
}
