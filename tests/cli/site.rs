//! A log root with many users' jobs: who may read it, `clean`, and the epilog.

use fabwrap_record::log::{Counter, Link, Rate};
use fabwrap_testing::Sandbox;
use fabwrap_testing::jobs::cluster::Cluster;
use fabwrap_testing::needs::{is_root, skip};
use fabwrap_testing::process::state_of;
use fabwrap_testing::wait::wait_until;

/// A simulated job on `su3-n[01-12]`, with two ports each. The second port of one host may be bad.
pub fn with_bad_link(bad_host: Option<u32>) -> Sandbox {
    let cluster = Cluster {
        hosts: 12,
        rails: 2,
        link: Link::Ethernet,
        library: "/lib/libmpi.so.40",
    };
    cluster.sandbox(
        |host, facts, counts| {
            let is_bad = Some(host) == bad_host && facts.device == "mlx5_1";
            let (megabits, lanes) = if is_bad {
                (25_000, "1X EDR")
            } else {
                (100_000, "4X EDR")
            };
            let lanes = lanes.into();
            facts.rate = Some(Rate { megabits, lanes });
            counts.growth = [(Counter::SymbolErrors, u64::from(is_bad) * 1870)].into();
        },
        |from, to| {
            if [from, to].map(Some).contains(&bad_host) {
                2400
            } else {
                600
            }
        },
    )
}

/// Copies it to `path`, as a launch of that name.
pub fn add_job(sandbox: &Sandbox, path: &str, bad_host: Option<u32>) {
    let source = with_bad_link(bad_host);
    sandbox.output(&format!(
        r#"mkdir -p {path}; cp -r '{}'/* {path}; sed -i 's|"launch":"simulated"|"launch":"{path}"|' {path}/nodes/*"#,
        source.path("job").display()
    ));
}

/// Three finished jobs of equal size, 30, 20 and 0 days old.
fn finished_jobs() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.output(
        "fabwrap --dir root/new env RANK=0 true
        for days in 30 20; do cp -r root/new root/$days; find root/$days -exec touch -d -${days}days {} +; done",
    );
    sandbox
}

#[test]
fn clean_lists_first_and_removes_only_when_told() {
    let sandbox = finished_jobs();
    let before = sandbox.output("find root");
    let plan = sandbox.output("fabwrap clean root --older-than 25d");
    assert!(
        plan.starts_with("would remove root/30 (") && plan.contains("1 of 3 job folders"),
        "{plan}"
    );
    assert_eq!(sandbox.output("find root"), before);
    assert_eq!(
        sandbox.output("FABWRAP_LOG_ROOT=root fabwrap clean --older-than 25d --yes >log; ls root"),
        "20\nnew\n"
    );
    let size = "$(du -cB1 root/new/*.jsonl root/new/nodes/* | tail -1 | cut -f1)";
    assert_eq!(
        sandbox.output(&format!(
            "fabwrap clean root --max-size {size}B --yes >log; ls root"
        )),
        "new\n"
    );
    for (arguments, words) in [
        ("root", "--older-than"),
        ("root --older-than 30", "with a unit"),
        ("root/new --max-size 0", "is a job folder"),
        ("absent --max-size 0", "No such file"),
    ] {
        let output = sandbox.run(&format!("fabwrap clean --yes {arguments}"));
        assert!(
            output.status.code() == Some(2) && output.err.contains(words),
            "{}",
            output.err
        );
    }
}

#[test]
fn clean_touches_nothing_that_is_not_a_jobs() {
    let sandbox = finished_jobs();
    sandbox.output(
        "mv root/new outside; cp -r outside root/linked-nodes; cp -r outside root/linked-log; cp -r outside root/newer
        cd root; ln -s ../outside link; ln -s .. up; echo mine >30/notes; mkdir 20/nodes/more .fabwrap-cache-0 other
        touch file .fabwrap-cache-0/job.jsonl; echo '{}' >other/job.jsonl
        rm -r linked-nodes/nodes; ln -s ../../outside/nodes linked-nodes; ln -sf ../../outside/job.jsonl linked-log
        sed -i 's/\"format\":1/\"format\":2/' newer/job.jsonl; find . -exec touch -hd -30days {} +",
    );
    let before = sandbox.output("touch log; find . | sort");
    sandbox.output("fabwrap clean root --max-size 0 --yes >log");
    assert_eq!(sandbox.output("find . | sort"), before);
    assert!(
        sandbox
            .read("log")
            .contains("keeping root/30: notes is not fabwrap's")
    );
}

#[test]
fn clean_keeps_a_users_file_that_ends_like_a_log() {
    let sandbox = finished_jobs();
    let output = sandbox.output(
        "echo '{}' >root/30/nodes/loss-1-2.jsonl; touch root/20/nodes/my.probe; find root -exec touch -d -40days {} +
        fabwrap clean root --older-than 30d --yes",
    );
    assert!(
        output.contains("nodes/loss-1-2.jsonl is not fabwrap's"),
        "{output}"
    );
    assert_eq!(sandbox.output("ls root"), "20\n30\n");
}

#[test]
fn clean_keeps_a_job_whose_rank_outlives_its_launcher() {
    let sandbox = Sandbox::new();
    let left_after = |age: &str| {
        sandbox.output(&format!("find root -exec touch -d -{age} {{}} +; fabwrap clean root --max-size 0 --yes >log; ls root | xargs"))
    };
    sandbox.output(
        r#"fabwrap --dir root/job sh -c 'RANK=0 sleep 600 >/dev/null 2>&1 & echo $! >rank
            until grep -qs process root/job/nodes/*; do sleep 0.05; done' 2>/dev/null
        kill -KILL $(ls root/job/nodes | sed 's/.*-//; s/.jsonl//'); cp -r root/job elsewhere"#,
    );
    let on_this_host = left_after("30days");
    sandbox.output("kill $(<rank)");
    assert_eq!(on_this_host, "job\n");

    // On another host only its log shows that it ran on.
    sandbox.output(
        r#"mv elsewhere root; sed -i 's/"host":"/&other-/' root/elsewhere/nodes/*
        printf '{"at":%s000,"event":{"token":"x"}}\n' $(date +%s -d +1min) >>$(ls root/elsewhere/nodes/*)"#,
    );
    wait_until("the rank is gone", || {
        state_of(sandbox.read("rank").trim()).is_none_or(|it| it == 'Z')
    });
    assert_eq!(left_after("6days"), "elsewhere\n");
    assert_eq!(left_after("8days"), "\n");
}

#[test]
fn clean_waits_for_jobs_that_run_or_whose_end_is_unknown() {
    let sandbox = Sandbox::new();
    let left_after = |age: &str| {
        sandbox.output(&format!("find root -exec touch -d -{age} {{}} +; fabwrap clean root --max-size 0 --yes >log; ls root | xargs"))
    };
    let waits = "sh -c 'echo $$ >>pids; until [ -e end ]; do sleep 0.05; done'";
    let jobs = sandbox.start(&format!(
        "fabwrap --dir root/no-rank {waits} &
        RANK=0 fabwrap exec --dir root/exec -- {waits} &
        fabwrap --dir root/killed env RANK=0 {waits} & echo $! >wrapper; wait"
    ));
    wait_until("all run", || sandbox.read("pids").lines().count() == 3);
    sandbox.wait_for("wrapper", "\n");
    sandbox.output("kill -KILL $(<wrapper)");
    assert_eq!(left_after("30days"), "exec killed no-rank\n");

    sandbox.output("touch end");
    wait_until("all end", || {
        sandbox
            .read("pids")
            .lines()
            .all(|pid| state_of(pid).is_none())
    });
    jobs.finish();
    let logs_end = "tail -qn1 root/*/nodes/* | grep -c '\"end\"'";
    wait_until("the agents leave", || sandbox.run(logs_end).out == "2\n");
    assert_eq!(left_after("1min"), "exec killed\n");
    assert_eq!(left_after("6days"), "killed\n");
    assert_eq!(left_after("8days"), "\n");
}

const OPERATORS: u32 = 54300;

/// A shared log root and a copy of fabwrap, in a place that other users can reach.
struct Site {
    sandbox: Sandbox,
    place: Sandbox,
}

impl Site {
    fn new() -> Option<Self> {
        if !is_root() {
            skip("a test with several users, which needs root");
            return None;
        }
        let site = Self {
            sandbox: Sandbox::new(),
            place: Sandbox::public(),
        };
        site.output(&format!(
            "install -d -m 3773 -g {OPERATORS} root; install -D $(command -v fabwrap) bin/fabwrap"
        ));
        Some(site)
    }

    /// As root. `ann`, `bob` and `operator` run a command as that user; all have one primary group.
    #[track_caller]
    fn output(&self, script: &str) -> String {
        self.sandbox.output(&format!(
            r#"set -e; cd {}; unset FABWRAP_DIR HOME; export PATH=$PWD/bin:$PATH FABWRAP_LOG_ROOT=$PWD/root
            ann() {{ setpriv --reuid 54301 --regid 54310 --clear-groups "$@"; }}
            bob() {{ setpriv --reuid 54302 --regid 54310 --clear-groups "$@"; }}
            operator() {{ setpriv --reuid 54303 --regid 54310 --groups {OPERATORS} "$@"; }}
            {script}"#,
            self.place.folder().display()
        ))
    }
}

#[test]
fn a_shared_root_is_open_to_its_group_and_closed_to_other_users() {
    let Some(site) = Site::new() else { return };
    // One key, which must not make them meet.
    site.output(
        "(umask 77; ann fabwrap --job-key same env RANK=0 true; ann fabwrap env RANK=0 true)
        (umask 0; bob fabwrap --job-key same env RANK=0 true; bob fabwrap --dir root/named env RANK=0 true; bob touch root/job.jsonl)",
    );
    assert!(
        site.output("operator fabwrap report root")
            .starts_with("4 jobs on 1 host")
    );
    assert!(
        site.output("ann fabwrap report root")
            .starts_with("2 jobs on 1 host")
    );
    assert!(
        site.output("ann fabwrap report 2>&1")
            .contains("root/54301/")
    );
    let can = |user: &str, test: &str, paths: &str| {
        site.output(&format!("find {paths} -not -path '*/.fabwrap-cache*' | while read -r path; do ! {user} test {test} $path || echo $path; done"))
    };
    assert_eq!(can("operator", "! -r", "root"), "");
    assert_eq!(can("operator", "-w", "root/*/"), "");
    assert_eq!(can("bob", "-r", "root/54301"), "");
    assert_eq!(can("ann", "-r", "root/54302 root/named"), "");
    site.output("! ann ls root");

    // A job with a key counts as finished only after a while.
    site.output("find root -type f -exec touch -d -1hour {} +");
    site.output("operator fabwrap clean --max-size 0 --yes; ann fabwrap clean --max-size 0 --yes");
    let count = "find root -mindepth 2 -name job.jsonl | wc -l";
    assert_eq!(site.output(count), "2\n");
    assert_eq!(
        site.output(&format!(
            "fabwrap clean --max-size 0 --yes >log; {count}; find root -name '*.so' | wc -l"
        )),
        "0\n3\n"
    );
}

#[test]
fn any_other_root_keeps_jobs_private() {
    let Some(site) = Site::new() else { return };
    for mode in ["3777", "1773"] {
        let script = format!(
            "rm -rf root/*; chmod 0{mode} root; ann fabwrap env RANK=0 true; find root/* -printf '%m\\n' | grep -o '...$' | sort -u"
        );
        assert_eq!(site.output(&script), "600\n700\n", "{mode}");
    }
    let report = site.output("operator fabwrap report root || echo $?");
    assert!(
        report.contains("Permission denied") && report.ends_with("2\n"),
        "{report}"
    );
}

#[test]
fn the_epilog_drains_only_its_own_node_and_only_for_its_own_job() {
    let Some(site) = Site::new().filter(|_| Sandbox::prepared("command -v jq", "jq").is_some())
    else {
        return;
    };
    let own = site.place.folder().join("root/54301");
    for (folder, bad_host) in [
        ("job7.0-a1", Some(2)),
        ("job7.1-b2", None),
        ("20270115T080000Z-job8-c3", Some(6)),
    ] {
        add_job(&site.sandbox, &own.join(folder).to_string_lossy(), bad_host);
    }
    site.output(
        r#"cp -r $TESTS/cli/folders/format-1 root/54301/job9.0-d4; chown -R 54301 root/54301
        sed "s|^LOG_ROOT=.*|LOG_ROOT=$PWD/root|; s|PATH=|PATH=$PWD/bin:|" $TESTS/../examples/site/epilog >epilog
        printf '#!/bin/sh\necho "$@"\n' >bin/scontrol; printf '#!/bin/sh\necho $STATE\n' >bin/sinfo; chmod +x bin/* epilog"#,
    );
    let run = |node: &str, job: u32, state: &str| {
        site.output(&format!(
            "env -i STATE={state} SLURMD_NODENAME={node} SLURM_JOB_ID={job} SLURM_JOB_UID=54301 SLURM_JOB_GID=54310 ./epilog"
        ))
    };
    assert_eq!(
        run("su3-n03", 7, "completing"),
        "update nodename=su3-n03 state=drain reason=fabwrap: link-degraded in job 7 of uid 54301\n"
    );
    assert!(run("su3-n07", 8, "completing").starts_with("update nodename=su3-n07 "));
    for (node, job, state) in [
        ("su3-n04", 7, "idle"),
        ("su3-n07", 7, "idle"),
        ("n2", 9, "idle"),
        ("su3-n03", 70, "idle"),
        ("su3-n03", 7, "draining"),
    ] {
        assert_eq!(run(node, job, state), "", "{node} {job} {state}");
    }
}
