//! Nests symptoms under their causes, and ranks what is left. It knows no rule by name: all that it
//! goes by is what the rules declare, and the findings' subjects and times.

use std::collections::{BTreeMap, BTreeSet};

use crate::finding::{Causes, Effect, Finding, Level, Reach, State, When};
use crate::grouping::Grouping;
use crate::job::Job;

/// Best first.
pub fn resolve(job: &Job, findings: Vec<Finding>) -> Vec<Finding> {
    let by_step = findings.into_iter().grouped_by(|it| it.step);
    let mut all = Vec::from_iter(by_step.into_values().flat_map(|it| nest(job, it)));
    rank(&mut all);
    all
}

pub fn rank(findings: &mut [Finding]) {
    findings.sort_by_key(|it| {
        let urgency = (it.level, it.state, !it.stops_job);
        (urgency, it.since, it.rule.priority)
    });
}

/// Who explains whom is decided on the findings as their rules gave them, so their order has no say.
fn nest(job: &Job, findings: Vec<Finding>) -> Vec<Finding> {
    let mut parents = vec![None; findings.len()];
    for (index, symptom) in findings.iter().enumerate() {
        // Faults of hosts explain it only if they cover all of it together.
        let (mut together, mut alone) = (Vec::new(), Vec::new());
        for (other, fault) in findings.iter().enumerate() {
            if root(&parents, other) == index {
                continue;
            }
            let causes = fault.rule.causes.iter();
            for causes in causes.filter(|it| explains(job, fault, it, symptom)) {
                match causes.reach {
                    Reach::Hosts => together.push(other),
                    _ => alone.push(other),
                }
            }
            // Of two findings that restate each other, the one that was emitted first stays.
            if restates(symptom, fault) && (!fault.rule.restates || other < index) {
                together.push(other);
            }
        }
        if covers(together.iter().map(|&it| &findings[it]), symptom) {
            alone.extend(together);
        }
        let best = |&it: &usize| (findings[it].level, findings[it].rule.priority);
        parents[index] = alone.into_iter().min_by_key(best);
    }

    let all = findings.into_iter().enumerate();
    let (mut faults, symptoms): (BTreeMap<_, _>, _) =
        all.partition(|&(index, _)| parents[index].is_none());
    for (index, symptom) in symptoms {
        match faults.get_mut(&root(&parents, index)) {
            Some(fault) if !outweighs_guess(fault, &symptom) => adopt(fault, symptom),
            _ => drop(faults.insert(index, symptom)),
        }
    }
    for fault in faults.values_mut() {
        rank(&mut fault.symptoms);
    }
    faults.into_values().collect()
}

/// A guess at why ranks wait takes the place of other reasons for that, but hides no proved failure.
fn outweighs_guess(fault: &Finding, symptom: &Finding) -> bool {
    fault.rule.is_guess
        && fault.level != Level::Cause
        && symptom.level == Level::Cause
        && !symptom.shows().is_some_and(Effect::is_by_elimination)
}

fn root(parents: &[Option<usize>], mut index: usize) -> usize {
    while let Some(parent) = parents[index] {
        index = parent;
    }
    index
}

fn explains(job: &Job, fault: &Finding, causes: &Causes, symptom: &Finding) -> bool {
    let Some(effect) = symptom.shows().filter(|it| causes.effects.contains(it)) else {
        return false;
    };
    let is_able = match causes.when {
        // Two guesses at why ranks wait do not add up to a cause.
        When::Always if symptom.rule.is_guess && effect.is_by_elimination() => {
            fault.level == Level::Cause
        }
        When::Always => fault.is_above_note(),
        When::Proved => fault.level == Level::Cause,
        When::Halting => fault.is_ongoing_cause(),
        When::Outage => fault.outage.iter().any(|it| it.contains(&symptom.since)),
    };
    let is_in_time = fault.since <= symptom.since || !effect.is_instant();
    is_able
        && is_in_time
        && match causes.reach {
            Reach::Anywhere => true,
            Reach::SomeHosts | Reach::Hosts => touches(fault, symptom),
            Reach::Ranks => symptom.ranks.is_subset(&fault.ranks),
            Reach::FewHosts => {
                let members = fault.step_members(job).iter();
                let hosts = BTreeSet::from_iter(members.map(|it| it.node.host));
                !symptom.ranks.is_disjoint(&fault.ranks) && fault.hosts.len() * 2 <= hosts.len()
            }
            Reach::Settings => symptom.settings.is_subset(&fault.settings),
        }
}

/// Whether `second` says again what `first` says, at least of some hosts and settings.
fn restates(second: &Finding, first: &Finding) -> bool {
    let is_same_matter = if second.settings.is_empty() {
        second.rule == first.rule || (second.shows().is_some() && second.shows() == first.shows())
    } else {
        !second.settings.is_disjoint(&first.settings)
    };
    second.rule.restates
        && is_same_matter
        && (first.is_above_note() || !second.is_above_note())
        && touches(first, second)
}

/// A fault of the path between two hosts explains nothing on their paths to other hosts.
fn touches(fault: &Finding, symptom: &Finding) -> bool {
    match fault.blamed_path() {
        Some(path) if !symptom.paths.is_empty() => symptom.paths.contains(path),
        _ => {
            let mut hosts = symptom.hosts.iter().chain(symptom.paths.iter().flatten());
            hosts.any(|host| fault.hosts.contains(host))
        }
    }
}

/// Whether these faults together leave nothing of the symptom unexplained.
fn covers<'f>(faults: impl Iterator<Item = &'f Finding> + Clone, symptom: &Finding) -> bool {
    let has_host = |host: &String| faults.clone().any(|it| it.hosts.contains(host));
    let has_path = |path: &[String; 2]| {
        faults.clone().any(|it| match it.blamed_path() {
            Some(own) => own == path,
            None => path.iter().any(|host| it.hosts.contains(host)),
        })
    };
    let has_setting = |setting| faults.clone().any(|it| it.settings.contains(setting));
    (symptom.hosts.iter().all(has_host)
        || (!symptom.paths.is_empty() && symptom.paths.iter().all(has_path)))
        && (!symptom.rule.restates || symptom.settings.iter().all(has_setting))
}

/// Nests `symptom` under `fault`. Harm that was seen raises a suspect to a cause.
fn adopt(fault: &mut Finding, mut symptom: Finding) {
    let effect = symptom.shows();
    let is_harm = effect.is_some_and(Effect::is_harm) && symptom.is_above_note();
    let is_proof = symptom.level == Level::Cause || (is_harm && effect != fault.shows());
    if is_proof && !fault.rule.is_guess {
        fault.level = Level::Cause;
    }
    fault.stops_job |= symptom.stops_job && symptom.state == State::Ongoing;
    if symptom.fix.is_sites_own && symptom.fix != fault.fix {
        let advice = &mut fault.fix.from_profile;
        advice.get_or_insert_with(|| symptom.fix.advice.clone());
    }
    if !effect.is_some_and(Effect::is_by_elimination) {
        symptom.evidence.retain(|it| !fault.evidence.contains(it));
        fault.symptoms.push(symptom);
    }
}
