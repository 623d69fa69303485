//! Works out the traffic class that a RoCE connection sends with, and who chose it.
//!
//! The vendor driver applies a port's override inside the kernel and does not give it back to a
//! query. So the effective class is inferred from the request and the port's file, unless an mlx5
//! adapter has been asked itself.

use std::fmt;

use fabwrap_record::log::probe::PROBE_WORKER;
use fabwrap_record::log::{ClassFile, ClassRule, Dscp, Gid};

use super::{Connection, Job, Member, RankId};
use crate::logs::ProcessLog;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Class<'a> {
    pub requested: u8,
    pub effective: u8,
    /// Of the effective class.
    pub origin: Origin<'a>,
    /// The rank whose settings or host decided it. Unknown while the peer is.
    pub chooser: Option<RankId>,
    /// The adapter has said that it holds the effective class.
    pub read_back: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Origin<'a> {
    #[strum(serialize = "port")]
    PortGlobal,
    PortRule,
    /// It holds another class than the request and the port's file give.
    Adapter,
    Variable(&'a str),
    /// NCCL gives both ends the class of the rank that connects.
    Peer,
    NcclDefault,
    UcxDefault,
    ConnectionManager,
    Program,
}

pub const NCCL_CLASS: &str = "NCCL_IB_TC";
/// For NCCL's control messages alone.
pub const NCCL_CONTROL_CLASS: &str = "NCCL_IB_FIFO_TC";
const UCX_DEFAULT: u8 = 106;

impl Origin<'_> {
    /// Scripts depend on these.
    pub fn id(&self) -> &str {
        match self {
            Self::Variable(name) => name,
            other => other.into(),
        }
    }
}

impl fmt::Display for Origin<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::PortGlobal => "the port's traffic_class file",
            Self::PortRule => "an address rule in the port's traffic_class file",
            Self::Variable(name) => name,
            Self::Adapter => "the driver or the firmware",
            Self::Peer => "the connecting peer's setting",
            Self::NcclDefault => "NCCL's default, as NCCL_IB_TC is unset",
            Self::UcxDefault => "UCX's default",
            Self::ConnectionManager => "the connection manager",
            Self::Program => "the program",
        })
    }
}

impl Class<'_> {
    pub fn dscp(&self) -> Dscp {
        Dscp::of_class(self.effective)
    }
}

/// As `strtol` reads it, which NCCL uses.
pub fn number(text: &str) -> Option<u8> {
    crate::settings::integer(text)?.try_into().ok()
}

/// What a rank's libraries and settings say of classes, worked out once for all its connections.
pub(super) struct ClassSettings<'a> {
    has_nccl: bool,
    has_ucx: bool,
    has_connection_manager: bool,
    nccl: Option<u8>,
    nccl_control: Option<u8>,
    /// Other libraries' variables, by name.
    others: Vec<(&'a str, u8)>,
}

impl<'a> ClassSettings<'a> {
    pub(super) fn of(process: &'a ProcessLog) -> Self {
        let has = |library| {
            process
                .verbs
                .libraries
                .iter()
                .any(|it| it.contains(library))
        };
        let setting = |name| number(&process.settings.get(name)?.value);
        let all = process.settings.keys().map(String::as_str);
        let others = all.filter(|name| name.ends_with("_TRAFFIC_CLASS") || name.ends_with("_TOS"));
        Self {
            // The probe chooses its class as NCCL does.
            has_nccl: has("ccl.so") || process.program() == PROBE_WORKER,
            has_ucx: has("libuct_ib"),
            has_connection_manager: has("librdmacm"),
            nccl: setting(NCCL_CLASS),
            nccl_control: setting(NCCL_CONTROL_CLASS),
            others: Vec::from_iter(others.filter_map(|name| Some((name, setting(name)?)))),
        }
    }

    /// NCCL's variable that asks for this class.
    fn nccl_choice(&self, class: u8) -> Option<&'static str> {
        let both = [
            (NCCL_CLASS, self.nccl),
            (NCCL_CONTROL_CLASS, self.nccl_control),
        ];
        both.into_iter()
            .find_map(|(name, value)| (value == Some(class)).then_some(name))
    }

    fn is_nccl_default(&self, class: u8) -> bool {
        class == 0 && self.nccl.is_none()
    }
}

/// Whether it is only the class of NCCL's control messages.
pub fn is_control(job: &Job, class: &Class) -> bool {
    let choice = |rank: RankId| job[rank].classes.nccl_choice(class.requested);
    class.chooser.and_then(choice) == Some(NCCL_CONTROL_CLASS)
}

/// `None` on InfiniBand.
pub fn class<'a>(job: &Job<'a>, connection: &Connection<'a>) -> Option<Class<'a>> {
    let (rank, remote) = (connection.from.rank, connection.remote);
    let qp = &connection.from.qp.description;
    let requested = remote.dscp(qp.local.link).and(remote.traffic_class)?;
    // DEVX commands hold only the DSCP, and bypass the driver's override.
    let is_devx = qp.direct.is_some_and(|direct| direct.devx);
    let overridden = overridden(connection).filter(|_| !is_devx);
    let inferred = overridden.map_or(requested, |(class, _)| class);
    let held = qp.held.and_then(|held| held.dscp.filter(|_| held.agrees));
    let (effective, (origin, chooser)) = match (held, overridden) {
        (Some(held), _) if held != Dscp::of_class(inferred) => {
            (held.0 << 2, (Origin::Adapter, Some(rank)))
        }
        (_, Some((class, origin))) => (class, (origin, Some(rank))),
        _ => (requested, chosen_by(job, connection, requested, is_devx)),
    };
    Some(Class {
        requested,
        effective,
        origin,
        chooser,
        read_back: held.is_some(),
    })
}

/// The global value has priority. Rules apply to RoCE v2, the most specific first. Neither applies
/// to datagrams.
fn overridden(connection: &Connection) -> Option<(u8, Origin<'static>)> {
    let from = connection.from;
    let facts = from
        .port_facts()
        .filter(|_| connection.datagrams.is_none())?;
    let local = &from.qp.description.local;
    let ClassFile::Present { global, rules } = &facts.class_file else {
        return None;
    };
    let is_version_1 = facts
        .gids
        .iter()
        .any(|entry| entry.index == local.gid_index && entry.version == Some(1));
    let covers = |(network, bits): (Gid, u8)| {
        connection.remote.gid.is_some_and(|gid| {
            (gid.0.to_bits() ^ network.0.to_bits()).leading_zeros() >= bits.into()
        })
    };
    let applies = |rule: &&ClassRule| {
        !is_version_1
            && rule.source.is_none_or(|source| Some(source) == local.gid)
            && rule.destination.is_none_or(covers)
    };
    let best = rules.iter().filter(applies).max_by_key(|rule| {
        let bits = rule.destination.map(|(_, bits)| bits);
        (bits.is_some(), rule.source.is_some(), bits)
    });
    global
        .map(|class| (class, Origin::PortGlobal))
        .or(best.map(|rule| (rule.class, Origin::PortRule)))
}

/// Where the class that was asked for comes from, and whose choice that is.
fn chosen_by<'a>(
    job: &Job<'a>,
    connection: &Connection,
    requested: u8,
    only_dscp_is_known: bool,
) -> (Origin<'a>, Option<RankId>) {
    let rank = &job[connection.from.rank];
    let peer = connection.to.map(|to| &job[to.rank]);
    let is_datagram = connection.datagrams.is_some();
    let is_requested =
        |class: u8| class == requested || (only_dscp_is_known && class & !3 == requested);
    let settings = &rank.classes;
    let is_nccl = settings.has_nccl && !is_datagram && !only_dscp_is_known;
    let own = |origin| (origin, Some(rank.id));
    let other_variable = || settings.others.iter().find(|it| is_requested(it.1));
    let chose = |peer: &Member| {
        peer.classes.nccl_choice(requested).is_some() || peer.classes.is_nccl_default(requested)
    };

    let nccl_variable = settings.nccl_choice(requested).filter(|_| is_nccl);
    if let Some(name) = nccl_variable.or_else(|| Some(other_variable()?.0)) {
        own(Origin::Variable(name))
    } else if is_nccl && settings.is_nccl_default(requested) {
        own(Origin::NcclDefault)
    } else if is_nccl && peer.is_some_and(chose) {
        (Origin::Peer, peer.map(|peer| peer.id))
    } else if settings.has_ucx && is_requested(UCX_DEFAULT) {
        own(Origin::UcxDefault)
    } else if is_nccl {
        // It may have come from a file, from the communicator's options, or from the peer's.
        (Origin::Program, peer.map(|_| rank.id))
    } else if settings.has_connection_manager && !settings.has_ucx && !is_datagram {
        own(Origin::ConnectionManager)
    } else {
        own(Origin::Program)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simulation::*;

    fn effective(global: Option<u8>, rules: &[(Option<usize>, Option<u8>, u8)]) -> (u8, String) {
        let rules = rules.iter().map(|&(source, bits, class)| ClassRule {
            source: source.and_then(address),
            destination: address(1).zip(bits),
            class,
        });
        let class_file = ClassFile::Present {
            global,
            rules: rules.collect(),
        };
        let mut simulation = Simulation::new(2);
        simulation
            .connect_with_class(0, 1, 8)
            .port(0, |facts| facts.class_file = class_file);
        let job = Job::new(&simulation.logs);
        class(&job, &job.connections[0])
            .map(|class| (class.effective, class.origin.id().into()))
            .unwrap()
    }

    #[test]
    fn the_global_value_beats_the_most_specific_rule_which_beats_the_request() {
        let rules = [
            (Some(0), None, 32),
            (None, Some(120), 64),
            (None, Some(128), 96),
            (Some(0), Some(104), 128),
            (Some(7), Some(128), 160),
        ];
        assert_eq!(effective(Some(106), &rules), (106, "port".into()));
        assert_eq!(effective(None, &rules), (128, "port-rule".into()));
        assert_eq!(effective(None, &rules[..3]).0, 96);
        assert_eq!(effective(None, &rules[..1]).0, 32);
        assert_eq!(effective(None, &rules[4..]), (8, "program".into()));
    }

    #[test]
    fn numbers_are_read_as_nccl_reads_them() {
        assert_eq!(
            ["106", " 0x6a", "0152", "0", "auto"].map(number),
            [Some(106), Some(106), Some(106), Some(0), None]
        );
    }
}
