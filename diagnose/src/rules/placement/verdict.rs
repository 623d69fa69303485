//! Says whether some ranks' binding is in order, for the report and for rules that clear it.

use std::fmt;

use super::{Host, SHORTEST, contended, crowding, nic_far};
use crate::job::placement::Layer;
use crate::rules::prelude::*;

/// The worst last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Binding {
    /// It was observed, and no placement rule objects.
    Fine,
    /// A mask or the host's layout is unknown, or ranks that share CPUs were not sampled.
    Unobserved,
    /// Busy ranks outnumber the CPUs, unbound or on request.
    Oversubscribed,
    /// Processes outside the job take its CPUs.
    Contended,
    Faulty,
}

impl Binding {
    /// Scripts depend on these.
    pub fn id(self) -> &'static str {
        self.into()
    }
}

/// A line of evidence.
impl fmt::Display for Binding {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(match self {
            Self::Fine => "CPU binding is fine",
            Self::Unobserved => "CPU binding could not be judged: too little of it was observed",
            Self::Oversubscribed => {
                "CPU binding is not at fault, but busy ranks outnumber the CPUs (unbound, or on request)"
            }
            Self::Contended => "CPU binding gives it CPUs that processes outside the job also use",
            Self::Faulty => "CPU binding is at fault",
        })
    }
}

/// The worst that holds for any of these ranks.
pub fn binding(job: &Job, ranks: impl IntoIterator<Item = RankId>) -> Binding {
    let all = bindings(job);
    let own = ranks.into_iter().map(|rank| all[&rank]);
    own.max().unwrap_or(Binding::Unobserved)
}

/// Of every rank.
pub fn bindings(job: &Job) -> BTreeMap<RankId, Binding> {
    let unobserved = job.ranks.iter().map(|rank| (rank.id, Binding::Unobserved));
    let mut all: BTreeMap<_, _> = unobserved.collect();
    for host in Host::all(job) {
        all.extend(observed(&host).map(|rank| (rank, Binding::Fine)));
        let contending = host.ranks.iter().filter(|it| contended::of(it).is_some());
        all.extend(contending.map(|it| (it.id, Binding::Contended)));
        for it in crowding::find(&host) {
            let binding = if it.is_oversubscribed {
                Binding::Oversubscribed
            } else {
                Binding::Faulty
            };
            all.insert(it.rank.id, binding);
        }
    }
    let far = nic_far::find(job).into_iter().filter(|far| far.matters());
    all.extend(far.map(|far| (far.rank.id, Binding::Faulty)));
    all
}

/// The ranks whose binding can be judged. Their masks are enough if they are unbound or each have a
/// CPU, so that a job that failed at once is judged too.
fn observed(host: &Host) -> impl Iterator<Item = RankId> {
    let ranks = host
        .ranks
        .iter()
        .filter(|_| host.topology.allowed.is_some());
    let known = ranks.filter_map(|&rank| Some((rank, rank.cpus()?)));
    let by_step = known.grouped_by(|(rank, _)| rank.step);
    let mut observed = Vec::new();
    for ranks in by_step.into_values() {
        let masks: Vec<_> = ranks.iter().map(|(_, cpus)| *cpus).collect();
        let crowds = crowding::outnumbered(&masks).into_iter();
        let sharing: BTreeSet<_> = crowds.flat_map(|(_, inside)| inside).collect();
        for (index, (rank, cpus)) in ranks.into_iter().enumerate() {
            let is_unbound = rank.layer(cpus).0 == Layer::Unbound;
            if is_unbound || !sharing.contains(&index) || rank.cpu_time().sampled >= SHORTEST {
                observed.push(rank.id);
            }
        }
    }
    observed.into_iter()
}
