//! What `fabwrap diff` prints.

use fabwrap_diagnose::text;

use crate::page::Page;
use crate::value::diff::Diff;

const MOST_ROWS: usize = 20;

pub fn text(diff: &Diff) -> String {
    let mut page = Page::for_stdout();
    let faults = Vec::from_iter(diff.findings.iter().filter(|it| it.is_fault()));
    if faults.is_empty() {
        page.line(0, "no change that matters was found in what was observed");
    }
    super::finding::write_each(&mut page, faults);

    page.heading("changes");
    let hosts = [
        ("the good run", diff.hosts.gone),
        ("the other", diff.hosts.new),
    ];
    let hosts = hosts.into_iter().filter(|(_, hosts)| !hosts.is_empty());
    let list = |hosts: &[String]| text::host_list(hosts.iter().map(String::as_str));
    let hosts = hosts.map(|(run, hosts)| format!("only in {run}: {}", list(hosts)));
    page.labelled("hosts", hosts);
    let mut write = |label, noun, lines: Vec<String>, none: &str| match lines.is_empty() {
        true => page.labelled(label, [none]),
        false => page.labelled(label, text::at_most(MOST_ROWS, noun, lines)),
    };
    for area in ["nodes", "ports", "limits", "settings", "libraries"] {
        let changes = diff.changes.iter().filter(|change| change.area == area);
        let lines = changes.map(|it| it.words.into());
        write(area, "change", lines.collect(), "none seen");
    }
    let none = match diff.speeds.len() {
        0 => "not compared: the runs have no timed sends of comparable size".into(),
        pairs => format!("none seen in {}", text::count(pairs, "pair")),
    };
    let marked = diff.speeds.iter().filter_map(|it| it.words);
    write("speeds", "pair", marked.map(Into::into).collect(), &none);

    let steps = diff.good.step_milliseconds.zip(diff.bad.step_milliseconds);
    let words = |(before, after): (f64, f64)| {
        let [then, now] = [before, after].map(|it| text::step((it * 1e6) as u64));
        format!(
            "a step takes {now}, and took {then} ({:+.0}%)",
            (after / before - 1.0) * 100.0
        )
    };
    page.labelled("steps", steps.filter(|it| it.0 > 0.0).map(words));

    for (label, run) in [("good run", &diff.good), ("other run", &diff.bad)] {
        let heading = format!("{label}: {}", run.folder);
        super::verdict::write_job_summary(&mut page, &heading, &run.job_summary);
    }
    page.finish()
}
