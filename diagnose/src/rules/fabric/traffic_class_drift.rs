//! `traffic-class-drift`: some hosts or ranks mark their packets differently from the rest.

use fabwrap_record::log::Dscp;

use super::{QOS, packet_loss};
use crate::job::classes::{Class, NCCL_CLASS, Origin, class, is_control, number};
use crate::job::ports::port_list;
use crate::job::{Connection, PortName};
use crate::rules::prelude::*;
use crate::settings;

pub const RULE: Rule = Rule::new("traffic-class-drift", Domain::Node, 51, Signal::Ports)
    .shows(WrongClass)
    .causes(&[SLOWS, causes(&[QosDrift], Hosts, Always)]);
pub const CHECK: Check = Check::single(&[RULE], &[Signal::Ports], judge);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
enum Mark {
    #[strum(to_string = "DSCP {0}")]
    Dscp(Dscp),
    #[strum(to_string = "service level {0}")]
    ServiceLevel(u8),
}

/// One rank's choice for what leaves one port, which with NCCL may be its peer's.
#[derive(Clone, Copy, PartialEq)]
struct Choice<'a> {
    chooser: RankId,
    port: PortName<'a>,
    mark: Mark,
    class: Option<Class<'a>>,
}

struct Drift<'a> {
    odd: Vec<Choice<'a>>,
    /// Absent in a tie.
    usual: Option<(Choice<'a>, usize)>,
}

fn judge(scope: &Scope) -> Option<Finding> {
    let job = scope.job;
    let mut wrong = scope.departures.ranks(&Subject::Class);
    let variable = Subject::Variable(NCCL_CLASS.into());
    wrong.extend(scope.departures.ranks(&variable));
    // Libraries have different defaults. So choices are also compared among those that asked for the same.
    let mut groups = BTreeMap::<_, Vec<Choice>>::new();
    let mut previous = None;
    for connection in &scope.connections {
        let Some(choice) = choice(job, connection) else {
            continue;
        };
        // A rank makes the same choice for many queue pairs in a row.
        let made = Some((choice, connection.datagrams.is_none()));
        if std::mem::replace(&mut previous, made) == made {
            continue;
        }
        let program = job[choice.chooser].record().command.first();
        let requested = choice.class.map(|class| Dscp::of_class(class.requested));
        // A port's override does not apply to datagrams, so their class must not hide that of its connections.
        let kind = (program, connection.datagrams.is_none(), requested.is_some());
        for asked in BTreeSet::from([None, requested]) {
            groups.entry((kind, asked, false)).or_default().push(choice);
        }
        // All hosts have MPI's mark. That must not hide a host whose NCCL has fallen back to the same mark.
        if nccl_asks_for(job, choice.chooser, choice.mark) {
            groups.entry((kind, None, true)).or_default().push(choice);
        }
    }
    let Drift { odd, usual } = groups
        .values()
        .filter_map(|choices| drift(job, choices, &wrong))
        .max_by_key(|drift| drift.usual.map(|(_, hosts)| hosts))?;

    let choosers: BTreeSet<_> = odd.iter().map(|choice| choice.chooser).collect();
    let ports = scope.ports.iter();
    let theirs = ports.filter(|port| !port.ranks.is_disjoint(&choosers));
    let mut finding = scope.finding(RULE, Level::Suspect, &choosers);
    finding.since = theirs.map(|it| it.since).min().unwrap_or(finding.since);
    let ports = odd.iter().map(|choice| choice.port);
    let own_ports = ports.filter(|port| finding.hosts.contains(port.host));
    finding.ports = own_ports.map(Into::into).collect();
    let usual_class = usual.and_then(|(usual, _)| usual.class);
    let is_by_setting =
        usual_class.is_some_and(|it| matches!(it.origin, Origin::Variable(_) | Origin::Peer));
    let who = if is_by_setting {
        job.placed(&choosers)
    } else {
        job.who(&choosers)
    };

    let marks = BTreeSet::from_iter(odd.iter().map(|choice| choice.mark));
    let (marks, hosts) = (marks.iter().join(" and "), finding.host_list());
    finding.summary = match usual.map(|(usual, others)| (usual.mark, others)) {
        Some((usual, 1)) => format!("{who} sends RDMA with {marks}; the rest use {usual}"),
        Some((usual, count)) => {
            format!("{who} sends RDMA with {marks}; {count} other hosts use {usual}")
        }
        None => format!(
            "{hosts} disagree on how RDMA is marked, and neither side is a majority: {marks}"
        ),
    };
    finding.list(4, "group", evidence(job, &odd));
    finding.add_all(usual_class.map(|it| format!("elsewhere: {}", class_words(it))));
    // Retransmits that are too few for `packet-loss` still show that a wrong class does harm.
    finding.add_all(packet_loss::evidence_for(scope, &finding));
    finding.settings = QOS.into();
    for class in odd.iter().filter_map(|it| it.class).chain(usual_class) {
        if let Origin::Variable(name) = class.origin {
            finding.concerns(Subject::Variable, [name]);
        }
    }

    let expected = usual_class.map(|class| class.effective);
    finding.fix = match (odd[0].class, expected) {
        (Some(class), Some(expected)) if !is_by_setting || is_override(class) => Fix::draining(
            "apply the host's QoS set-up, with its trust mode, and restart the job",
            &finding.hosts,
            format!("RoCE traffic class {}, expected {expected}", class.effective),
        ),
        (Some(_), Some(expected)) => format!("give every rank the same class, {expected}: see how the launcher passes variables on, and what this rank's script changes").into(),
        (Some(_), None) => "find which class the switches keep lossless, and give it to both sides".into(),
        (None, _) => "give every rank the same service level (NCCL_IB_SL, UCX_IB_SL), unless the subnet manager assigns them by path".into(),
    };
    if finding.fix.command.is_none() {
        finding.rule = RULE.domain(Domain::Settings);
    }
    Some(finding)
}

fn choice<'a>(job: &Job<'a>, connection: &Connection<'a>) -> Option<Choice<'a>> {
    let (from, class) = (connection.from, class(job, connection));
    let level = connection.remote.service_level;
    let asks_for_level = |rank| nccl_asks_for(job, rank, Mark::ServiceLevel(level));
    let (chooser, mark) = match (class, connection.to) {
        (Some(class), _) if is_control(job, &class) => return None,
        (Some(class), _) => (class.chooser?, Mark::Dscp(class.dscp())),
        (None, Some(to)) if asks_for_level(to.rank) && !asks_for_level(from.rank) => {
            (to.rank, Mark::ServiceLevel(level))
        }
        (None, _) => (from.rank, Mark::ServiceLevel(level)),
    };
    Some(Choice {
        chooser,
        port: from.port(),
        mark,
        class,
    })
}

/// Whether that is what the rank's NCCL would choose, if it has one.
fn nccl_asks_for(job: &Job, rank: RankId, mark: Mark) -> bool {
    let asked = |name| job[rank].setting(name).and_then(number).unwrap_or(0);
    match mark {
        Mark::Dscp(dscp) => Dscp::of_class(asked(NCCL_CLASS)) == dscp,
        Mark::ServiceLevel(level) => asked("NCCL_IB_SL") == level,
    }
}

/// A second class beside the usual one is another library or destination. To lack the usual one is drift.
///
/// A class that only ranks known to be `wrong` choose is not the usual one, however many they are.
fn drift<'a>(job: &Job, choices: &[Choice<'a>], wrong: &BTreeSet<RankId>) -> Option<Drift<'a>> {
    let mut voters = BTreeMap::<Mark, (BTreeSet<&str>, BTreeSet<RankId>)>::new();
    let mut marks = BTreeMap::<_, BTreeSet<Mark>>::new();
    for choice in choices {
        let (hosts, ranks) = voters.entry(choice.mark).or_default();
        hosts.insert(job[choice.chooser].node.host);
        ranks.insert(choice.chooser);
        let own = marks.entry((choice.chooser, choice.port)).or_default();
        own.insert(choice.mark);
    }
    let votes = |mark: &Mark| (voters[mark].0.len(), voters[mark].1.len());
    let standing = |mark: &Mark| (!voters[mark].1.is_subset(wrong), votes(mark));
    let best = voters.keys().map(standing).max()?;
    let leading = Vec::from_iter(voters.keys().filter(|mark| standing(mark) == best));
    let most = best.1;
    let lacks = |choice: &&Choice| {
        let has = |mark: &&Mark| marks[&(choice.chooser, choice.port)].contains(mark);
        // Of marks that all ranks choose, a port may well carry just one.
        leading.iter().any(|mark| {
            !has(mark) && (leading.len() == 1 || !voters[mark].1.contains(&choice.chooser))
        })
    };
    let is_own_mark_rare = |choice: &&Choice| {
        leading.len() > 1
            || votes(&choice.mark).1 * 2 <= most.1
            || voters[&choice.mark].1.is_disjoint(&voters[leading[0]].1)
    };
    let examples = choices.iter().filter(|it| leading == [&it.mark]);
    let example = examples.min_by_key(|it| it.class.map(|class| class.origin));
    // The rank has the usual mark for one library, and another reaches more ports. Only a port's
    // override makes one library's marks differ, and then not on most hosts.
    let is_second_library = |choice: &Choice| {
        example.is_some_and(|usual| {
            let has_usual = voters[&usual.mark].1.contains(&choice.chooser);
            let is_by_port = [choice, usual]
                .iter()
                .any(|it| it.class.is_some_and(is_override));
            let is_widespread = votes(&choice.mark).0 * 2 > most.0.max(2);
            (has_usual && (is_widespread || !is_by_port))
                || (is_widespread && !is_by_port && nccl_asks_for(job, choice.chooser, usual.mark))
        })
    };
    let odd = choices.iter().filter(lacks).filter(is_own_mark_rare);
    let odd = Vec::from_iter(odd.filter(|it| !is_second_library(it)).copied());
    let usual = example.map(|&choice| (choice, most.0));
    (!odd.is_empty()).then_some(Drift { odd, usual })
}

fn is_override(class: Class) -> bool {
    matches!(
        class.origin,
        Origin::PortGlobal | Origin::PortRule | Origin::Adapter
    )
}

fn class_words(class: Class) -> String {
    let asked = class.requested;
    let words = format!("class {} from {}", class.effective, class.origin);
    if class.read_back {
        format!("{words} (read from the adapter; {asked} was asked for)")
    } else if is_override(class) {
        format!("{words} (inferred from that file, not read back; {asked} was asked for)")
    } else {
        words
    }
}

/// Where the variable that chose the class was set, unless in the environment.
fn source(chooser: &Member, class: Class) -> Option<String> {
    let Origin::Variable(name) = class.origin else {
        return None;
    };
    let origin = &chooser.settings().get(name)?.origin;
    (*origin != settings::Origin::Environment).then(|| format!(", set by {origin}"))
}

fn evidence(job: &Job, odd: &[Choice]) -> impl Iterator<Item = String> {
    let ports = odd.iter().map(|choice| {
        let is_accepted = choice.port.host != job[choice.chooser].node.host;
        let words = match choice.class {
            _ if is_accepted => {
                "not to blame: NCCL gave this end the connecting rank's choice".into()
            }
            Some(class) => {
                class_words(class) + &source(&job[choice.chooser], class).unwrap_or_default()
            }
            None => choice.mark.to_string(),
        };
        ((is_accepted, words), choice.port)
    });
    let groups = ports.grouped().into_iter();
    groups.map(|((_, words), ports)| format!("{}: {words}", port_list(ports)))
}
