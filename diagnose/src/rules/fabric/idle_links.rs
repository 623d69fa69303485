//! `link-degraded` and `pcie-degraded` on a node without a job, where no traffic shows which ports
//! are the rails.

use super::links::{Faults, degraded_links, degraded_slots, is_below};
use crate::job::ports::UsedPort;
use crate::model::rails::odd_among;
use crate::rules::prelude::*;

/// Ports are comparable if adapter and fabric are the same. `stated` gives the amount that a profile
/// expects of a port, which is then for the profile to judge.
pub fn judge(
    scope: &Scope,
    all: &[UsedPort],
    stated: impl Fn(Subject, &UsedPort) -> Option<u64>,
) -> Vec<Finding> {
    let ports = scope.ports.iter().copied();
    let siblings = ports.grouped_by(|port| (port.facts.link, &port.facts.model));
    let none_is_active = !scope.ports.iter().any(|port| port.is_active());
    let (mut rails, mut others) = (Vec::new(), Vec::new());
    for ports in siblings.into_values() {
        let (active, inactive): (Vec<_>, Vec<_>) = ports.iter().partition(|port| port.is_active());
        let mut faults = slow(&active);
        let sound = active.len() - faults.len();
        faults.retain(|(port, _)| stated(Subject::Rate, port).is_none());
        faults.extend(inactive.into_iter().filter_map(|port| {
            let state = port.facts.state.as_ref()?;
            Some((port, format!("is up and in state {state}")))
        }));
        // Rails come in twos, fours and eights. A port beyond a full set is for storage, or spare.
        let fills_a_set =
            sound > 2 && (sound + 1..=sound + faults.len()).contains(&sound.next_power_of_two());
        if fills_a_set || none_is_active {
            rails.extend(faults);
        } else {
            others.extend(faults);
        }
    }
    let mut notes = degraded_links(scope, others);
    for note in &mut notes {
        note.level = Level::Note;
        note.fix =
            "if jobs use this port, state its rate in a profile, which makes this a failure".into();
    }
    rails.extend(down(all, |port| stated(Subject::Ports, port)));
    [degraded_links(scope, rails), degraded_slots(scope), notes].concat()
}

/// The ports that are down and leave a gap in a set of rails. A card's second port often has no cable, so it is
/// compared only with the other second ports.
fn down<'p>(all: &'p [UsedPort<'p>], stated: impl Fn(&UsedPort) -> Option<u64>) -> Faults<'p> {
    let kinds = all.iter().grouped_by(|UsedPort { facts, .. }| {
        (facts.link, &facts.model, facts.port, facts.function)
    });
    let mut faults = Vec::new();
    for ports in kinds.into_values() {
        let active = ports.iter().filter(|port| port.is_active());
        let by_rate = active.grouped_by(|port| port.megabits());
        let sound = by_rate.values().map(Vec::len).max().unwrap_or(0);
        let set = sound.next_power_of_two();
        // Without their PCI functions, cards with two ports look like twice the set.
        let has_gap = match set - sound {
            0 => false,
            1 if set >= 8 => true,
            gap => sound > 2 && gap <= (set / 4).max(3) && ports.len().is_multiple_of(set),
        };
        let is_lost = |port: &&UsedPort| {
            port.facts.state.as_deref() == Some("DOWN") && stated(port) < Some(sound as u64)
        };
        let words = format!("is down, while {sound} comparable ports are active");
        let lost = ports.into_iter().filter(is_lost).filter(|_| has_gap);
        faults.extend(lost.map(|port| (port, words.clone())));
    }
    faults
}

/// The ports that run below a rate that at least three times as many ports have.
fn slow<'p>(ports: &[&'p UsedPort<'p>]) -> Faults<'p> {
    let odd = odd_among(vec![ports.to_vec()], |port| port.real_rate(), &[].into());
    let faults = odd.into_iter().filter_map(|one| {
        let usual = one.usual_ports;
        let is_slow = is_below(one.value.megabits.into(), one.usual.megabits.into());
        let (own, others) = (one.value, text::count(usual, "comparable port"));
        let run = text::agreeing(usual, "runs", "run");
        let words = format!("runs at {own}; {others} {run} at {}", one.usual);
        (is_slow && one.alike * 3 <= usual).then_some((one.port, words))
    });
    faults.collect()
}
