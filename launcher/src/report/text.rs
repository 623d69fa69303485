//! The report for people: the verdict, then what was and was not seen, then the details.

use std::collections::BTreeMap;
use std::path::Path;

use fabwrap_diagnose::job::coverage::coverage;
use fabwrap_diagnose::job::dumps::{Dump, dumps};
use fabwrap_diagnose::job::pairs::{Pair, pairs};
use fabwrap_diagnose::job::tcp::listed_pairs;
use fabwrap_diagnose::job::{Member, RankId};
use fabwrap_diagnose::text::{self, count};
use fabwrap_diagnose::{Finding, Job, judge};
use fabwrap_record::log::{Ending, Status, Time};

use super::page::Page;
use super::{dump_text, environment};

/// Without `--verbose`.
const MOST_ROWS: usize = 12;

pub fn finding(job: &Job, finding: &Finding) -> String {
    let mut page = Page::default();
    page.line(
        0,
        format!(
            "{}[{}]: {}",
            finding.level,
            finding.rule.id(),
            finding.summary
        ),
    );
    let step = finding
        .step
        .and_then(|step| job.steps[step].name.as_ref())
        .map(|name| format!("step {name}"));
    let hosts = Some(text::host_list(finding.hosts.iter().map(String::as_str)))
        .filter(|hosts| !hosts.is_empty());
    let ranks = (!finding.ranks.is_empty()).then(|| job.rank_list(finding.ranks.iter().copied()));
    let place: Vec<_> = [hosts, ranks, step].into_iter().flatten().collect();
    page.labelled("where", (!place.is_empty()).then(|| place.join(", ")));
    page.labelled("evidence", finding.evidence.iter().cloned());
    page.labelled("fix", [finding.fix.clone()]);
    page.0
}

fn verdict(page: &mut Page, job: &Job, findings: &[Finding]) {
    if !findings.iter().any(Finding::is_above_note) {
        page.line(
            0,
            if job.ranks.is_empty() {
                "no verdict: no rank was seen"
            } else {
                "no fault found in what was observed"
            },
        );
    }
    for one in findings {
        page.gap();
        page.0 += &finding(job, one);
    }
}

/// As in `4 of 4 ranks on 4 hosts, 12 pairs`.
fn seen(job: &Job) -> String {
    let coverage = coverage(job);
    let ranks = match coverage.ranks_expected {
        Some(expected) => format!(
            "{} of {}",
            text::thousands(coverage.ranks_seen as u64),
            count(expected, "rank")
        ),
        None => count(coverage.ranks_seen, "rank"),
    };
    let over_tcp = match listed_pairs(job).len() {
        0 => String::new(),
        pairs => format!(", {}", count(pairs, "TCP pair")),
    };
    format!(
        "{ranks} on {}, {}{over_tcp}",
        count(job.hosts().len(), "host"),
        count(pairs(job).len(), "RDMA pair")
    )
}

/// The one line that a healthy job gets.
pub fn closing_line(job: &Job, findings: &[Finding], folder: &Path) -> String {
    let outcome = match findings
        .iter()
        .filter(|finding| finding.is_above_note())
        .count()
    {
        0 if job.ranks.is_empty() => "no verdict".into(),
        0 => "no fault found".into(),
        findings => count(findings, "finding"),
    };
    let mut parts = vec![format!("saw {}", seen(job)), outcome];
    parts.extend(ended_by(job));
    parts.extend(
        Some(dumps(job).len())
            .filter(|&dumps| dumps > 0)
            .map(|dumps| count(dumps, "dump")),
    );
    parts.extend(
        Some(coverage(job).unobserved.len())
            .filter(|&gaps| gaps > 0 && !job.ranks.is_empty())
            .map(|gaps| format!("{} not observed", count(gaps, "thing"))),
    );
    format!(
        "{}; fabwrap report {}",
        parts.join("; "),
        text::quoted(&folder.to_string_lossy())
    )
}

fn ended_by(job: &Job) -> Option<String> {
    match job.logs.ending?.1 {
        Ending::Timeout => Some("ended by --timeout".into()),
        Ending::Hang => Some("ended by --on-hang kill".into()),
        Ending::Signal(_) => None,
    }
}

pub fn outcome(job: &Job) -> String {
    let Some((at, status)) = job.logs.exit else {
        let launch = job.logs.launch.as_ref();
        if launch.is_some_and(|(_, it)| it.launcher == fabwrap_record::log::Launcher::Exec) {
            let running = job.ranks.iter().filter(|rank| rank.exit().is_none());
            return match running.count() {
                0 => "no rank is running".into(),
                ranks => format!("no end is recorded for {}", count(ranks, "rank")),
            };
        }
        return "no end is recorded: it still runs, or its wrapper was killed".into();
    };
    let how = ended_by(job).unwrap_or_else(|| match status {
        Status::Code(code) => format!("exited with {code}"),
        Status::Signal(signal) => format!("killed by {}", text::signal_name(signal.into())),
    });
    format!("{how} after {}", text::duration(at.since(start(job))))
}

pub fn start(job: &Job) -> Time {
    let launch = job.logs.launch.as_ref().map(|(at, _)| *at);
    launch
        .or(job.steps.first().map(|step| step.started))
        .unwrap_or_default()
}

fn command_line(words: &[String]) -> String {
    words
        .iter()
        .map(|word| text::quoted(word))
        .collect::<Vec<_>>()
        .join(" ")
}

pub fn particulars(page: &mut Page, job: &Job) {
    page.labelled(
        "command",
        job.logs
            .launch
            .as_ref()
            .map(|(_, launch)| command_line(&launch.command)),
    );
    page.labelled("outcome", [outcome(job)]);
    page.labelled(
        "profile",
        job.logs
            .profile
            .as_ref()
            .map(|profile| profile.name.clone()),
    );
    let baseline = job
        .logs
        .baseline
        .as_ref()
        .map(|baseline| baseline.name.clone());
    page.labelled("baseline", baseline.filter(|name| !name.is_empty()));
    page.labelled("seen", [seen(job)]);
    page.labelled("not seen", coverage(job).unobserved);
}

pub fn report(job: &Job, findings: &[Finding], detail: &super::detail::Detail) -> String {
    let verbose = detail.verbose;
    let mut page = Page::default();
    verdict(&mut page, job, findings);
    page.heading("job");
    particulars(&mut page, job);

    let most = if verbose { usize::MAX } else { MOST_ROWS };
    let mut pairs = pairs(job);
    if !pairs.is_empty() {
        pairs.sort_by_key(|pair| std::cmp::Reverse(pair.bytes));
        page.heading("pairs, by bytes posted");
        page.lines(
            2,
            text::at_most(most, "pair", pairs.iter().map(|pair| pair_line(job, pair))),
        );
    }
    super::tcp::write(&mut page, job, most);
    failed_calls(&mut page, job, most);
    super::placement::write(&mut page, job, most);
    environment::write_differences(&mut page, job, most);

    let dumps = dumps(job);
    if verbose {
        super::ports_text::write(&mut page, job);
        job.ranks
            .iter()
            .for_each(|rank| rank_details(&mut page, job, rank));
        dumps
            .iter()
            .for_each(|dump| dump_text::write(&mut page, job, dump, true));
    } else {
        // The latest of the fullest.
        let with_stacks = |dump: &&Dump| {
            dump.ranks
                .values()
                .filter(|rank| rank.stacks.is_some_and(|stacks| !stacks.threads.is_empty()))
                .count()
        };
        dumps
            .iter()
            .max_by_key(with_stacks)
            .into_iter()
            .for_each(|dump| dump_text::write(&mut page, job, dump, false));
        if !job.ranks.is_empty() {
            page.heading(format!(
                "--verbose adds each port's state and each rank's settings{}",
                if dumps.is_empty() {
                    ""
                } else {
                    ", and every dump in full"
                }
            ));
        }
    }
    page.0
}

/// What `fabwrap dump` prints.
pub fn dump_with_verdict(job: &Job, dump: &Dump) -> String {
    let mut page = Page::default();
    verdict(&mut page, job, &judge(job));
    dump_text::write(&mut page, job, dump, false);
    page.0
}

fn pair_line(job: &Job, pair: &Pair) -> String {
    let to = match (pair.to.rank, pair.to.port) {
        (Some(rank), Some(port)) => format!("{} ({port})", job.rank_list([rank])),
        _ => format!(
            "{}, outside the job",
            pair.to.address.as_deref().unwrap_or_default()
        ),
    };
    let class = match text::ranges(pair.dscp.iter().map(|dscp| dscp.0.into())) {
        none if none.is_empty() => format!(
            "service level {}",
            text::ranges(pair.service_levels.iter().map(|&level| level.into()))
        ),
        dscp => format!("DSCP {dscp}"),
    };
    let error = pair
        .first_error
        .map(|error| format!(", first error: status {}", error.status))
        .unwrap_or_default();
    let counted = format!(
        "{} in {}",
        count(pair.bytes, "byte"),
        count(pair.requests, "request")
    );
    let traffic = match (pair.is_unobserved, pair.requests, pair.blocks) {
        (false, ..) => counted,
        (true, 0, 0) => "traffic unobserved".into(),
        (true, 0, blocks) => format!(
            "bytes unobserved, at least {} posted",
            count(blocks, "queue block")
        ),
        (true, ..) => format!("{counted} and more unobserved"),
    };
    format!(
        "{} ({}) to {to}: {traffic}, {class}{error}",
        job.rank_list([pair.from.0]),
        pair.from.1
    )
}

fn failed_calls(page: &mut Page, job: &Job, most: usize) {
    let of_queue_pairs = job
        .ends
        .iter()
        .map(|end| (end.rank, &end.qp.description.failed_calls));
    let mut failures = BTreeMap::<(&str, u32), Vec<RankId>>::new();
    for (rank, calls) in job
        .ranks
        .iter()
        .map(|rank| (rank.id, &rank.process.verbs.failed_calls))
        .chain(of_queue_pairs)
    {
        calls.iter().for_each(|failed| {
            failures
                .entry((&failed.call, failed.errno))
                .or_default()
                .push(rank)
        });
    }
    if !failures.is_empty() {
        page.heading("verbs calls that failed (libraries also probe with calls that may fail)");
        let lines = failures.into_iter().map(|((call, errno), ranks)| {
            format!(
                "{call}: {}, in {}",
                std::io::Error::from_raw_os_error(errno as i32),
                job.placed(ranks)
            )
        });
        page.lines(2, text::at_most(most, "call", lines));
    }
}

fn rank_details(page: &mut Page, job: &Job, rank: &Member) {
    let record = &rank.process.record;
    let step = job.steps[rank.step]
        .name
        .as_ref()
        .map(|name| format!(", step {name}"))
        .unwrap_or_default();
    page.heading(format!(
        "{}{step}, pid {}",
        job.placed([rank.id]),
        record.pid
    ));
    page.labelled("command", [command_line(&record.command)]);
    page.labelled("CPUs", record.cpus.clone());
    page.labelled(
        "memory",
        record
            .memory
            .as_ref()
            .map(|memory| format!("{}, NUMA nodes {}", memory.policy, memory.nodes)),
    );
    environment::write_rank(page, job, rank);
    page.labelled(
        "events",
        rank.process.verbs.events.iter().map(|event| {
            format!(
                "{} on {}",
                count(event.count, &format!("{} event", event.name)),
                event.device
            )
        }),
    );
}
