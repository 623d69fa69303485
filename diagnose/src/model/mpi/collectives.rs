//! Compares the latest collectives of a communicator's members: their names, roots and sizes.

use std::collections::BTreeSet;

use fabwrap_record::log::{MpiCollective, MpiHistory};

use crate::grouping::{Grouping, minority};
use crate::job::RankId;
use crate::model::nccl::agreement::Disagreement;
use crate::text;

type Entry<'a> = (RankId, &'a MpiCollective);

/// The first on a communicator where ranks are stuck. `stuck` has those, each with the numbers of the
/// collectives that ranks are in. Sizes count only there, since a size that differs often goes through.
pub fn disagreement<'a>(
    histories: impl Iterator<Item = (RankId, &'a MpiHistory)>,
    stuck: &BTreeSet<(&str, Option<u64>)>,
) -> Option<Disagreement<'a>> {
    let ids = BTreeSet::from_iter(stuck.iter().map(|it| it.0));
    let entries = histories.flat_map(|(rank, history)| {
        history.collectives.iter().filter_map(move |call| {
            let id = &**history.communicators.get(call.communicator)?;
            Some(((call.number, id), (rank, call)))
        })
    });
    let entries = entries.filter(|((_, id), _)| ids.contains(id)).grouped();
    let found = entries
        .into_iter()
        .filter_map(|((number, communicator), all)| {
            let name = &all[0].1.name;
            let is_stuck = stuck.contains(&(communicator, Some(number)));
            let (what, sides) = (sides(&all, |it| Some(plain_name(&it.name))))
                .map(|it| ("made a different call from the rest".into(), it))
                .or_else(|| {
                    Some((
                        format!("gave {name} another root than the rest"),
                        sides(&all, |it| it.root)?,
                    ))
                })
                .or_else(|| {
                    let bytes = |it: &MpiCollective| {
                        it.size
                            .map(|(count, each)| u64::from(count) * u64::from(each))
                    };
                    let sides = sides(&all, bytes).filter(|_| is_stuck)?;
                    Some((
                        format!("gave {name} another count or type size than the rest"),
                        sides,
                    ))
                })?;
            let ranks = |side: &Vec<Entry>| Vec::from_iter(side.iter().map(|it| it.0));
            Some(Disagreement {
                communicator,
                odd: minority(sides.iter().map(ranks).collect()),
                what: format!("{what}, as collective {number}"),
                sides: sides
                    .iter()
                    .map(|it| (ranks(it), describe(it[0].1)))
                    .collect(),
                // The members may have got over an earlier one.
                is_proved: stuck
                    .range((communicator, Some(0))..)
                    .next()
                    .is_some_and(|it| it.0 == communicator),
            })
        });
    // A rank that waits in one group is absent from the next, and leaves the others there without a majority.
    let firsts = found.grouped_by(|it| it.communicator).into_values();
    let firsts = firsts.filter_map(|it| it.into_iter().next());
    firsts.min_by_key(|it| (!it.is_proved, it.odd.len()))
}

/// `None` if those that have a key agree on it.
fn sides<'a, K: Ord>(
    all: &[Entry<'a>],
    key: impl Fn(&MpiCollective) -> Option<K>,
) -> Option<Vec<Vec<Entry<'a>>>> {
    let groups = all
        .iter()
        .filter_map(|&it| Some((key(it.1)?, it)))
        .grouped();
    (groups.len() > 1).then(|| groups.into_values().collect())
}

/// The large-count form of a call matches the plain one, and in practice so does one with an offset into the file.
fn plain_name(name: &str) -> String {
    name.trim_end_matches("_c").replace("_at_all", "_all")
}

/// As in `MPI_Bcast of 400 elements of 4 bytes, with root 0`.
fn describe(call: &MpiCollective) -> String {
    let size = call.size.map(|(count, each)| match count {
        0 => " of no elements".into(),
        _ => format!(
            " of {} of {}",
            text::count(count, "element"),
            text::count(each, "byte")
        ),
    });
    let root = call.root.map(|root| format!(", with root {root}"));
    format!(
        "{}{}{}",
        call.name,
        size.unwrap_or_default(),
        root.unwrap_or_default()
    )
}
