//! What heads a report, and what goes with it.

use fabwrap_diagnose::simulation::*;
use fabwrap_diagnose::{Command, Finding, Job, diagnose};
use fabwrap_report::page::Page;
use fabwrap_report::page::appearance::Appearance;
use fabwrap_report::text::detail::Detail;
use fabwrap_report::{Report, html, text};
use serde_json::json;

use crate::rendered::{Rendered, between};

#[track_caller]
fn assert_headline(job: &Simulation, headline: &str, ranks: &str) {
    let all = Rendered::of(job);
    let heading = between(&all.html, "<h1>", "</h1>").to_lowercase();
    assert_eq!([all.text.lines().next().unwrap(), &heading], [headline; 2]);
    assert!(all.overview.contains(headline), "{}", all.overview);
    let is_clear = headline.starts_with("no fault found");
    assert_eq!(all.closing_line.contains("no fault found"), is_clear);
    for page in [&all.text, &all.html, &all.findings] {
        assert!(page.contains(ranks), "{page}");
    }
}

#[test]
fn no_fault_is_found_only_in_a_job_that_was_seen_and_neither_failed_nor_stood_still() {
    const CLEAR: &str = "no fault found in what was observed";
    assert_headline(&on_fabric(2), CLEAR, "");
    assert_headline(on_fabric(2).exit(0), CLEAR, "");
    assert_headline(
        Simulation::new(0).exit(0),
        "no verdict: no rank was seen",
        "",
    );

    let mut job = on_fabric(2);
    job.all_wait_in(collective("MPI_Barrier"), 7).at(40);
    let still = "no rank has made progress for 30 s, and no cause was found";
    assert_headline(&job, still, "ranks 0-1 on n[1-2]: waits in MPI_Barrier");

    let mut job = on_fabric(2);
    job.does(0, Doing::Computing).does(1, Doing::Computing);
    job.at(40).ending(Ending::Signal(15)).at(41);
    job.ends(0, Status::Signal(15)).ends(1, Status::Signal(15));
    let ranks = "killed by SIGTERM; last seen: uses the CPU";
    assert_headline(
        job.exit(143),
        "the job failed, and no cause was found",
        ranks,
    );
}

#[test]
fn a_symptom_shows_under_its_cause() {
    let mut job = on_fabric(4);
    job.port(3, |port| port.rate = rate(25));
    for second in 11..16 {
        job.at(second)
            .window(|from, to| [if from == 3 || to == 3 { 400 } else { 100 }; 2]);
    }
    let all = Rendered::of(&job);
    let (cause, symptom) = (
        &all.json["findings"][0],
        &all.json["findings"][0]["symptoms"][0],
    );
    let facts = [
        &cause["rule"],
        &cause["domain"],
        &cause["stops_job"],
        &symptom["rule"],
    ];
    assert_eq!(
        json!(facts),
        json!(["link-degraded", "node", false, "slow-host"])
    );
    let [fix, command, summary] =
        [&cause["fix"], &cause["command"], &symptom["summary"]].map(|it| it.as_str().unwrap());
    assert!(command.starts_with("scontrol update nodename=n4 ") && fix.ends_with(command));
    for page in [&all.text, &all.findings] {
        assert!(
            page.contains(&format!("  symptoms  slow-host: {summary}\n")),
            "{page}"
        );
    }
    assert!(between(&all.html, "<dt>Symptoms", "</dd>").contains(summary));
    assert!(
        all.overview.contains("symptoms  1 slow-host"),
        "{}",
        all.overview
    );
}

#[test]
fn the_calls_and_the_stacks_of_a_dump_have_their_own_times() {
    let mut job = Simulation::new(2);
    job.at(10).dump(0, &["main solve"]).dump(1, &["main solve"]);
    // The second node begins 2 s late, and takes 3 s more over its stacks.
    let (finished, part) = &mut job.logs.nodes.get_mut("n2").unwrap().dumps[0];
    (part.began, *finished) = (time(12), time(15));
    let all = Rendered::of(&job);
    let rank = &all.json["dumps"][0]["ranks"][1];
    assert_eq!(
        json!([rank["at"], rank["stacks_until"]]),
        json!([time(12), time(15)])
    );
    let times =
        "calls at 10 s, on some nodes up to 2.0 s later; stacks up to 3.0 s after the calls";
    assert!(
        all.text.contains(times) && all.html.contains(times),
        "{}",
        all.text
    );
}

#[test]
fn the_verdict_fits_one_screen_however_many_and_long_the_findings_are() {
    let mut simulation = on_fabric(4);
    simulation.stalls(1, 2).at(20).logs.damage = vec!["a damaged log ".repeat(99); 99];
    let job = Job::new(&simulation.logs);
    let mut diagnosis = diagnose(&job);
    let (mut long, words) = (diagnosis.findings[0].clone(), "lengthy words ".repeat(99));
    let command = format!("scontrol update nodename={}", "n".repeat(120));
    long.hosts = (0..99).map(|it| format!("n{it}x")).collect();
    long.evidence[0].text = words.clone();
    long.evidence = vec![long.evidence[0].clone(); 99];
    (long.summary, long.fix.advice) = (words.clone(), words.clone());
    (long.fix.command, long.fix.from_profile) = (Some(Command::Run(command.clone())), Some(words));
    let symptoms = vec![long.clone(); 9];
    diagnosis.findings = vec![Finding { symptoms, ..long }; 30];

    let appearance = Appearance {
        columns: Some(80),
        terminal_rows: Some(24),
        has_colour: false,
    };
    let screen = text::write(
        Page::new(appearance),
        &Report::new(&diagnosis),
        &Detail::default(),
    )
    .unwrap();
    let rows: usize = screen.lines().map(|it| it.len().div_ceil(80).max(1)).sum();
    assert!(rows < 24 && screen.contains(&command), "{rows}:\n{screen}");
    for label in ["where", "evidence", "symptoms", "fix", "not seen", "more"] {
        assert!(screen.contains(&format!("\n  {label} ")), "{screen}");
    }
}

#[test]
fn a_command_that_the_page_had_to_cut_has_no_copy_button() {
    let simulation = with_transmit_waits([900_000; 4], 10, 4);
    let job = Job::new(&simulation.logs);
    for (letters, can_be_copied) in [(1000, true), (100_000, false)] {
        let mut diagnosis = diagnose(&job);
        let command = Command::Run("x".repeat(letters));
        diagnosis.findings[0].fix.command = Some(command);
        let page = html::report(&Report::new(&diagnosis)).unwrap();
        assert_eq!(page.contains(r#"class="copy""#), can_be_copied);
    }
}
