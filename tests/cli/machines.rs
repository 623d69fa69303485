//! What programs read: JSON under its schema, Prometheus metrics, and the input of `--on-finding`.

use std::collections::BTreeSet;

use fabwrap_record::log::{Counter, Link};
use fabwrap_testing::Sandbox;
use fabwrap_testing::jobs::cluster::Cluster;
use fabwrap_testing::needs::skip;
use fabwrap_testing::process::state_of;
use fabwrap_testing::report::Report;
use fabwrap_testing::schema::{CLOSED, PUBLISHED};
use fabwrap_testing::wait::wait_until;
use serde_json::{Value, json};

use crate::site::with_bad_link;

/// A job whose rank crashes. It needs [`with_app`], as does the next.
const DIES: &str = r#"bash -c 'RANK=0 ./app runs "kill -SEGV \$PPID"; echo out; exit 7'"#;
/// A job that runs until the file `end` exists. Its rank leaves its pid in `pid`.
const WAITS: &str = r#"bash -c 'wait="until [ -e end ]; do sleep 0.05; done"
    RANK=0 ./app runs "echo \$PPID >pid; $wait"; eval "$wait"'"#;
const ODD: &str = "a\"} 1\nevil{x=\"\\\u{1b}[2J'$(touch hit)\n[[expect]]";

fn json_of(sandbox: &Sandbox, script: &str) -> Value {
    let output = sandbox.run(&format!("{script} --format json"));
    serde_json::from_str(&output.out).expect(&output.err)
}

fn with_app(sandbox: Sandbox) -> Sandbox {
    sandbox.output("$TESTS/cli/programs/build-starts-library");
    sandbox
}

fn stored() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.output(
        "cp -r $TESTS/cli/folders/format-1 job; cp -r $TESTS/cli/folders/tcp-fallback other",
    );
    sandbox
}

#[test]
fn every_kind_of_output_has_its_schema() {
    let sandbox = stored();
    for (kind, command) in [
        ("report", "report job"),
        ("runs", "report job other"),
        ("log_root", "report ."),
        ("diff", "diff other job"),
        ("check", "check --profile roce"),
    ] {
        let output = json_of(&sandbox, &format!("fabwrap {command}"));
        CLOSED.assert_is(kind, &output);
        assert!(PUBLISHED.allows(&output), "{command}");
    }
}

#[test]
fn the_schema_allows_new_keys_and_no_change_to_old_ones() {
    let report = stored().report().json;
    let changed = |change: fn(&mut Value)| {
        let mut report = report.clone();
        change(&mut report);
        (PUBLISHED.allows(&report), CLOSED.allows(&report))
    };
    assert_eq!(
        changed(|it| it["ranks"][0]["usage"]["novel"] = 1.into()),
        (true, false)
    );
    assert_eq!(
        changed(|it| it["pairs"][0]["bytes"] = "1".into()),
        (false, false)
    );
    assert_eq!(
        changed(|it| it["findings"][0] = json!({ "rule": "x" })),
        (false, false)
    );
}

/// Also has promtool check them.
#[track_caller]
pub fn samples(sandbox: &Sandbox, file: &str) -> Vec<String> {
    if sandbox.run("command -v promtool").status.success() {
        sandbox.output(&format!("promtool check metrics <{file}"));
    } else {
        skip("the check of metrics by promtool");
    }
    let text = sandbox.output(&format!(
        r#"sed -E '/^#/d; s/job_id="\w*",?//; s/\{{\}}//' {file}"#
    ));
    let samples: Vec<_> = text.lines().map(String::from).collect();
    let series = samples.iter().map(|line| line.rsplit_once(' ').unwrap().0);
    assert_eq!(BTreeSet::from_iter(series).len(), samples.len(), "{text}");
    samples
}

fn metrics(sandbox: &Sandbox) -> Vec<String> {
    sandbox.run("fabwrap report --format prometheus job >metrics");
    samples(sandbox, "metrics")
}

#[track_caller]
pub fn assert_has(samples: &[String], wanted: &[&str]) {
    for line in wanted {
        assert!(
            samples.iter().any(|it| it == line),
            "{line} is not in {samples:#?}"
        );
    }
}

#[test]
fn metrics_agree_with_the_report() {
    let sandbox = stored();
    let report = sandbox.report();
    let bytes = report
        .list("pairs")
        .iter()
        .map(|it| it["bytes"].as_u64().unwrap());
    assert_has(
        &metrics(&sandbox),
        &[
            "fabwrap_ranks_seen 4",
            r#"fabwrap_findings{level="cause"} 1"#,
            r#"fabwrap_host_blamed{host="n3",rule="stalled-pair",level="cause"} 1"#,
            &format!(
                r#"fabwrap_sent_bytes_total{{transport="rdma"}} {}"#,
                bytes.sum::<u64>()
            ),
        ],
    );
}

#[test]
fn a_job_of_2048_ranks_with_faults_all_over_has_few_series() {
    let cluster = Cluster {
        hosts: 256,
        rails: 8,
        link: Link::Ethernet,
        library: "/lib/libnccl.so.2",
    };
    let sandbox = cluster.sandbox(
        |host, _, counts| {
            counts.growth = [(Counter::SymbolErrors, u64::from(host % 4 == 0) * 9000)].into()
        },
        |_, _| 22,
    );
    let samples = metrics(&sandbox);
    assert_has(
        &samples,
        &["fabwrap_ranks_seen 2048", "fabwrap_blamed_hosts 64"],
    );
    let of_hosts = samples
        .iter()
        .filter(|it| it.starts_with("fabwrap_host_blamed"));
    assert_eq!(of_hosts.count(), 32);
    assert!(samples.len() < 100, "{samples:#?}");
}

#[test]
fn a_jobs_words_stay_inside_their_labels() {
    let sandbox = with_bad_link(Some(2));
    let host = json!(ODD).to_string();
    let log = sandbox
        .read("job/nodes/su3-n03.jsonl")
        .replace("\"su3-n03\"", &host);
    let log = log.replace(r#""RANK""#, &format!(r#""SLURM_JOB_ID":{host},"RANK""#));
    std::fs::write(sandbox.path("job/nodes/su3-n03.jsonl"), log).unwrap();
    let samples = metrics(&sandbox);
    assert!(
        samples
            .iter()
            .all(|it| it.starts_with("fabwrap_") && !it.contains('\x1b'))
    );
    for start in [r#"{host="a\"} 1\\nevil"#, r#",slurm_job_id="a\"} 1\\nevil"#] {
        assert!(samples.iter().any(|it| it.contains(start)), "{samples:#?}");
    }
}

#[test]
fn a_jobs_words_stay_inside_their_strings_in_a_captured_profile() {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("odd"), ODD).unwrap();
    sandbox.output(
        r#"odd=$(<odd); FABWRAP_HOST=$odd fabwrap --dir "$odd" env RANK=0 NCCL_ALGO="$odd" "NCCL_$odd=1" true
        fabwrap profile capture "$odd" >run.toml
        FABWRAP_HOST=$odd fabwrap profile capture >node.toml"#,
    );
    for file in ["run.toml", "node.toml"] {
        let text = sandbox.read(file);
        let items = fabwrap_diagnose::document::parse(&text).unwrap();
        assert!(items[0].text().unwrap().ends_with(ODD), "{text}");
        assert!(!text.contains('\x1b') && !text.contains("\nevil"), "{text}");
    }
    let verdict = |value| {
        sandbox.output(&format!(
            "rm -rf job; fabwrap --profile run.toml env RANK=0 NCCL_ALGO={value} true"
        ));
        sandbox.report().verdict()
    };
    assert_eq!(verdict(r#""$(<odd)""#), "");
    assert!(verdict("Tree").contains("profile-violation"));
}

#[test]
fn the_metrics_file_follows_each_job_and_keeps_its_end() {
    let sandbox = with_app(Sandbox::new());
    sandbox.output("mkdir m; cd m; touch -d -1hour fabwrap-$UID-old.prom other.prom");
    let job = sandbox.start(&format!("umask 77; exec fabwrap --metrics-dir m {WAITS}"));
    let holds = |pattern| {
        sandbox
            .run(&format!("grep -q '{pattern}' m/fabwrap-*.prom"))
            .status
            .success()
    };
    wait_until("the job's start shows", || holds("^fabwrap_job_ended.* 0"));
    sandbox.output("cp m/fabwrap-*.prom early; ln m/fabwrap-*.prom link; cp link link-before");
    sandbox.output("fabwrap --dir second --metrics-dir m sh -c 'exit 3'; (($? == 3))");
    sandbox.wait_for("pid", "\n");
    sandbox.output("kill -SEGV $(<pid)");
    wait_until("the death shows", || {
        holds("^fabwrap_rule_findings.*rank-died")
    });
    sandbox.output("touch end");
    job.finish();

    assert_has(&samples(&sandbox, "early"), &["fabwrap_job_ended 0"]);
    assert_eq!(
        sandbox.read("link"),
        sandbox.read("link-before"),
        "replaced, not rewritten"
    );
    let ends = sandbox.output("grep -h ^fabwrap_job_exit_code m/* | cut -d' ' -f2 | sort");
    assert_eq!(ends, "0\n3\n");
    assert_eq!(
        sandbox.output("stat -c %a m/fabwrap-*; ls m | wc -l"),
        "644\n644\n3\n"
    );
}

#[test]
fn a_metrics_folder_that_is_missing_costs_one_warning() {
    let output = Sandbox::new().run("fabwrap --metrics-dir absent sh -c 'sleep 0.6; exit 3'");
    assert_eq!(
        (output.status.code(), output.err.lines().count()),
        (Some(3), 2),
        "{}",
        output.err
    );
    assert!(
        output
            .err
            .contains("cannot write metrics to absent: No such file")
    );
}

#[test]
#[ignore = "long"]
fn a_blocked_metrics_folder_delays_no_verdict() {
    let block = "mkdir -p m; exec 9<>/dev/fuse; mount -i -t fuse -o fd=9,rootmode=40000,user_id=0,group_id=0 none $PWD/m";
    let needs = format!("unshare -rm sh -ec '{block}'");
    let Some(sandbox) = Sandbox::prepared(&needs, "FUSE in a user namespace") else {
        return;
    };
    let sandbox = with_app(sandbox);
    let script = format!("{block}; fabwrap --metrics-dir m {DIES}; exit $?");
    std::fs::write(sandbox.path("script"), script).unwrap();
    let output = sandbox.start("unshare -rm bash script").finish();
    assert_eq!(
        (output.status.code(), output.out.as_str()),
        (Some(7), "out\n")
    );
    for words in ["cause[rank-died]", "the folder for metrics does not answer"] {
        assert!(output.err.contains(words), "{}", output.err);
    }
}

#[test]
fn a_finding_reaches_its_command_once_and_while_the_job_runs() {
    let sandbox = with_app(Sandbox::new());
    let job = sandbox.start(&format!(
        "SLURM_JOB_ID=77 exec fabwrap --on-finding 'cat >>pages' {WAITS}"
    ));
    sandbox.wait_for("pid", "\n");
    sandbox.output("kill -SEGV $(<pid)");
    sandbox.wait_for("pages", "\n");
    sandbox.output("sleep 0.6; touch end");
    job.finish();

    let notice: Value = serde_json::from_str(&sandbox.read("pages")).unwrap();
    CLOSED.assert_is("on_finding", &notice);
    let report = Report::of(&[notice["folder"].as_str().unwrap()]);
    assert_eq!(
        notice["job"],
        json!({ "id": report.json["job"]["id"], "slurm_job_id": "77" })
    );
    assert_eq!(
        (&notice["rule"], &notice["ranks"]),
        (&json!("rank-died"), &json!([0]))
    );
}

#[test]
fn a_command_that_fails_or_talks_leaves_the_job_as_it_was() {
    let sandbox = with_app(Sandbox::new());
    let command = "seq 100000; seq 100000 >&2; env >env; grep SigBlk /proc/self/status >mask; echo x >&7; exit 3";
    let output = sandbox.run(&format!(
        "echo in | {{ fabwrap --dir outer fabwrap --on-finding '{command}' {DIES} 7>&1; echo $?; cat; }}"
    ));
    assert_eq!(output.out, "out\n7\nin\n");
    sandbox.wait_for("mask", "0000000000000000");
    let env = sandbox.read("env");
    assert!(
        !env.contains("LD_PRELOAD") && !env.contains("FABWRAP_LAUNCH"),
        "{env}"
    );
    assert!(!output.err.contains("99999"));
}

#[test]
fn a_slow_command_outlives_the_job_and_holds_none_of_its_pipes() {
    let sandbox = with_app(Sandbox::new());
    let command = "echo $$ >pid; until [ -e go ]; do sleep 0.05; done; cat >page";
    let output = sandbox.run(&format!("fabwrap --on-finding '{command}' {DIES}"));
    assert_eq!(output.status.code(), Some(7));
    sandbox.wait_for("pid", "\n");
    assert!(state_of(sandbox.read("pid").trim()).is_some());
    sandbox.output("touch go");
    sandbox.wait_for("page", "rank-died");
}

#[test]
fn a_config_file_gives_the_command_and_none_takes_it_back() {
    let sandbox = with_app(Sandbox::new());
    let config = "on-finding = '~/absent; exit 3'\nmetrics-dir = '~/m'\nquery-adapter = false";
    std::fs::write(sandbox.path("c.toml"), config).unwrap();
    let run = |options| {
        sandbox
            .run(&format!(
                "mkdir -p m; FABWRAP_CONFIG=c.toml fabwrap {options} {DIES}"
            ))
            .err
    };
    let err = run("--on-finding NONE --metrics-dir None");
    assert!(
        !err.contains("on-finding") && !err.contains("c.toml"),
        "{err}"
    );
    assert_eq!(sandbox.output("ls m; find . -name None"), "");
    assert!(run("").contains("the --on-finding command exited with 3"));
    assert_eq!(sandbox.output("ls m | wc -l"), "1\n");
}

#[test]
fn exec_stays_as_the_wrapper_for_a_command_and_a_task_prolog_does_not() {
    let sandbox = with_app(Sandbox::new());
    sandbox.run(&format!("fabwrap exec --on-finding 'cat >page' -- {DIES}"));
    sandbox.wait_for("page", "rank-died");
    let step = "SLURM_JOB_ID=1 SLURM_STEP_ID=0 fabwrap task-prolog --dir other";
    let exports = sandbox.output(step);
    assert_eq!(
        sandbox.output(&format!("{step} --on-finding true --metrics-dir .")),
        exports
    );
}

#[test]
fn the_examples_for_paging_work() {
    let Some(sandbox) = Sandbox::prepared("command -v jq promtool", "jq and promtool") else {
        return;
    };
    let sandbox = with_app(sandbox);
    sandbox.output(r#"promtool check rules $TESTS/../examples/site/alerts.yml; mkdir bin; echo "cat >syslog" >bin/logger; chmod +x bin/logger"#);
    let output = sandbox.run(&format!(
        "site=$TESTS/../examples/site; PATH=$PWD/bin:$PATH FABWRAP_SITE_CONFIG=$site/config.toml \
         fabwrap --metrics-dir . --on-finding $site/page {DIES}"
    ));
    assert!(!output.err.contains("config.toml"), "{}", output.err);
    sandbox.wait_for("syslog", r#""rule":"rank-died""#);
}
