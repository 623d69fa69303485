//! `peer-unreachable`, `retry-exceeded`, `access-error` and `receiver-not-ready`, from the first
//! failed completion of a queue pair. Flushes, and errors that follow from another failure, are left out.

use std::collections::BTreeMap;

use fabwrap_record::log::{CompletionError, Time};

use super::places::{self, Place, route};
use super::stalled_pair;
use super::stalls::Stall;
use super::standstill;
use crate::job::coverage::silence;
use crate::job::{Connection, Job, RankId};
use crate::{Finding, Level, Rule, State, text};

struct Failure<'a> {
    connection: Connection<'a>,
    error: CompletionError,
    at: Time,
}

/// What an `ibv_wc_status` means, and the rule for it.
fn meaning(status: u32) -> Option<(Rule, &'static str)> {
    Some(match status {
        1 => (Rule::AccessError, "local length error"),
        4 => (Rule::AccessError, "local protection error"),
        8 => (Rule::AccessError, "local access error"),
        9 => (Rule::AccessError, "remote invalid request"),
        10 => (Rule::AccessError, "remote access error"),
        11 => (Rule::AccessError, "remote operation error"),
        12 => (Rule::RetryExceeded, "transport retry count exceeded"),
        13 => (
            Rule::ReceiverNotReady,
            "receiver-not-ready retry count exceeded",
        ),
        _ => return None,
    })
}

pub fn judge(job: &Job, stalls: &[Stall]) -> Vec<Finding> {
    let mut by_rule = BTreeMap::<Rule, Vec<Failure>>::new();
    for &connection in job
        .connections
        .iter()
        .filter(|connection| connection.datagrams.is_none())
    {
        let Some(error) = connection.from.qp.error() else {
            continue;
        };
        let failure = Failure {
            connection,
            error,
            at: connection.from.node.time(error.at),
        };
        let rule = match meaning(error.status) {
            Some((Rule::RetryExceeded, _)) if !ever_worked(&connection) => Rule::PeerUnreachable,
            Some((rule, _)) => rule,
            None => continue,
        };
        if !is_consequence(job, rule, &failure, stalls) {
            by_rule.entry(rule).or_default().push(failure);
        }
    }

    let mut findings = Vec::new();
    for (rule, mut failures) in by_rule {
        failures.sort_by_key(|failure| failure.at);
        if matches!(rule, Rule::RetryExceeded | Rule::PeerUnreachable) {
            let places = places::group(job, failures, |failure| &failure.connection);
            findings.extend(
                places
                    .into_iter()
                    .map(|(place, failures)| gave_up(job, rule, place, &failures)),
            );
        } else {
            findings.push(refused(job, rule, &failures));
        }
    }
    if job.succeeded() {
        findings
            .iter_mut()
            .for_each(|finding| (finding.level, finding.state) = (Level::Suspect, State::Cleared));
    }
    findings
}

pub fn ever_worked(connection: &Connection) -> bool {
    let ends = [Some(connection.from), connection.to].into_iter().flatten();
    // Where completions are unseen, nothing shows that it has not.
    let may_have = |qp: &crate::logs::QpLog| {
        qp.is_direct() && qp.expectations.last().is_none_or(|it| it.next.0 != 0)
    };
    ends.map(|end| end.qp)
        .any(|qp| qp.counts.sends_completed > 0 || qp.counts.receives_completed > 0 || may_have(qp))
}

fn is_consequence(job: &Job, rule: Rule, failure: &Failure, stalls: &[Stall]) -> bool {
    let (from, to) = (failure.connection.from, failure.connection.to);
    if standstill::ending(job, job.step_of(from.rank)).is_some_and(|ending| ending <= failure.at) {
        return true;
    }
    if rule == Rule::AccessError {
        return false;
    }
    let peer_failed = to.is_some_and(|to| {
        let has_own_fault = to
            .qp
            .error()
            .is_some_and(|error| error.status != failure.error.status);
        has_own_fault
            || to.gone().is_some_and(|gone| gone < failure.at)
            || silence(job, &job[to.rank]).is_some()
    });
    // An adapter that retries for longer than `--stall` has been reported already.
    let is_same_path = |other: &Connection| {
        [
            (other.from.port(), other.to_port),
            (
                other.to_port.unwrap_or(other.from.port()),
                Some(other.from.port()),
            ),
        ]
        .contains(&(from.port(), failure.connection.to_port))
    };
    peer_failed
        || stalls.iter().any(|stall| {
            stall.cleared.is_none_or(|cleared| cleared >= failure.at)
                && stall.since <= failure.at
                && is_same_path(&stall.connection)
        })
}

fn evidence(job: &Job, failures: &[Failure]) -> Vec<String> {
    let lines = failures.iter().map(
        |Failure {
             connection, error, ..
         }| {
            let name = meaning(error.status).map_or("", |(_, name)| name);
            format!(
                "{}: {name} (status {}, vendor code {:#x})",
                route(job, connection),
                error.status,
                error.vendor_code
            )
        },
    );
    text::at_most(4, "connection", lines)
}

fn gave_up(job: &Job, rule: Rule, place: Place, failures: &[Failure]) -> Finding {
    let connections: Vec<_> = failures.iter().map(|failure| &failure.connection).collect();
    let (first, words) = (connections[0], place.words(&connections));
    let mut finding = place.blame(job, rule, failures[0].at, &connections);
    finding.evidence = evidence(job, failures);
    if rule == Rule::PeerUnreachable {
        finding.summary = format!("RDMA {words} never got through");
        finding.evidence.push(format!(
            "nothing ever completed on this connection, from GID index {} to {}",
            first.from.qp.description.local.gid_index,
            first.address()
        ));
        finding.fix = "check GID index, route, VLAN or P_Key, and whether these rails are connected at all; a longer timeout will not help".into();
    } else {
        finding.summary =
            format!("RDMA {words} worked and then stopped, until the adapter gave up");
        let budget = first.from.qp.description.retry_budget();
        finding.evidence.extend(budget.map(|budget| {
            format!(
                "its timeout and retry count allow about {} without an answer",
                text::duration(budget)
            )
        }));
        finding.evidence.extend(
            first
                .to
                .map(|to| format!("the receiver, {}, was alive then", job.rank_list([to.rank]))),
        );
        finding.fix = format!(
            "{}. Raise the timeout only if links are clean and the fabric is congested",
            place.advice()
        );
    }
    finding
}

/// `failures` are in order. Only the first one's rank is blamed for access errors, since a failed
/// request often fails at both ends.
fn refused(job: &Job, rule: Rule, failures: &[Failure]) -> Finding {
    let Failure {
        connection,
        error,
        at,
    } = &failures[0];
    let receiver: Option<RankId> = connection.to.map(|to| to.rank);
    let mut finding = if rule == Rule::ReceiverNotReady {
        let mut finding =
            stalled_pair::refusing(job, receiver.unwrap_or(connection.from.rank), *at);
        if receiver.is_none() {
            finding.summary = format!(
                "{}, outside the job, posts no receive buffers for {}",
                connection.address(),
                job.placed([connection.from.rank])
            );
        }
        finding
    } else {
        let fix = match error.status {
            1 | 9 => {
                "check that receive buffers are as large as the messages, and that both ends agree on MTU and access flags"
            }
            _ => {
                "check that the memory is still registered when it is used: keys, buffer lifetime, fork. For GPU memory, check ACS and the IOMMU"
            }
        };
        Finding {
            summary: format!(
                "a request of {} was refused: {}",
                job.placed([connection.from.rank]),
                meaning(error.status).map_or("", |(_, name)| name)
            ),
            fix: fix.into(),
            ..Finding::blaming(job, rule, *at, [connection.from.rank])
        }
    };
    finding.evidence = evidence(job, failures);
    finding
}

#[cfg(test)]
#[path = "tests/completion_errors.rs"]
mod tests;
