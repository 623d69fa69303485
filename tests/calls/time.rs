//! Where the time goes under real MPI, in a program whose steps have a known length.

use fabwrap_testing::needs::installed;
use fabwrap_testing::report::Report;
use serde_json::Value;

use crate::job::Fixture;

fn run(fixture: &Fixture, arguments: &str) -> Option<Report> {
    installed(&["mpiexec.openmpi"]).then(|| {
        fixture.output("mpicc.openmpi -O2 $P/steps.c -o steps");
        fixture.report(&format!("fabwrap mpiexec.openmpi -n 2 ./steps {arguments}"))
    })
}

/// Also searches the symptoms: other tests may take the job's CPUs, and that is then the cause.
fn finding<'r>(report: &'r Report, rule: &str) -> Option<&'r Value> {
    let all = report.list("findings").iter();
    let mut all = all.flat_map(|it| {
        [it].into_iter()
            .chain(it["symptoms"].as_array().into_iter().flatten())
    });
    all.find(|it| it["rule"] == rule)
}

#[test]
fn every_format_has_the_steps_and_the_shares() {
    let fixture = Fixture::new();
    let Some(report) = run(&fixture, "last 4 10") else {
        return;
    };
    let step = report.json["time"]["step_milliseconds"].as_f64().unwrap();
    assert!(step >= 190.0, "{step}");
    let waits = |rank: usize| {
        report.json["ranks"][rank]["time"]["communication"]
            .as_f64()
            .unwrap()
    };
    assert!(
        waits(0) > 0.5 && waits(1) < 0.5,
        "{} {}",
        waits(0),
        waits(1)
    );
    assert_eq!(report.json["time"]["calls"][0]["name"], "MPI_Waitall");
    for (options, words) in [
        ("report job", "the costliest calls: MPI_Waitall"),
        ("report job --section time", "time by rank"),
        ("report job --format prometheus", "fabwrap_step_seconds{"),
        ("report job --format html", "Step time"),
        ("report job --format trace", r#"{"name":"step","ph":"C""#),
        ("diff job job", "(+0%)"),
    ] {
        let text = fixture.output(&format!("fabwrap {options} || true"));
        assert!(text.contains(words), "{options}: {text}");
    }
}

#[test]
#[ignore = "long"]
fn a_slow_rank_is_named_with_its_function() {
    for (arguments, ranks) in [
        ("last 20 4", "[1]"),
        ("last 45 4 15", "[1]"),
        ("turns 20 10", "[0,1]"),
    ] {
        let Some(report) = run(&Fixture::new(), arguments) else {
            return;
        };
        let late = finding(&report, "straggler").expect(arguments);
        assert_eq!(late["ranks"].to_string(), ranks);
        assert_ne!(late["level"], "note");
        assert!(
            late["evidence"].to_string().contains("in refine (steps)"),
            "{late}"
        );
    }
}

#[test]
#[ignore = "long"]
fn a_slowdown_of_all_ranks_blames_none() {
    let Some(report) = run(&Fixture::new(), "all 45 4 15") else {
        return;
    };
    assert!(finding(&report, "slowdown").is_some_and(|it| it["ranks"] == serde_json::json!([])));
}

#[test]
#[ignore = "long"]
fn what_only_looks_slow_is_at_most_a_note() {
    for arguments in [
        "pipeline 18",
        "manager 18",
        "root 18 4",
        "checkpoint 25 4",
        "warm-up 30 4 5",
        "output 18 3",
    ] {
        let Some(report) = run(&Fixture::new(), arguments) else {
            return;
        };
        for rule in ["straggler", "slowdown"] {
            assert!(
                finding(&report, rule).is_none_or(|it| it["level"] == "note"),
                "{arguments}: {}",
                report.verdict()
            );
        }
    }
}
