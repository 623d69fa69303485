//! Reads an answer of NCCL's RAS as an operator would. It gives counts and no verdict, so the rule is fixed here.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::json;

use super::score::Ranks;

#[derive(Deserialize)]
struct Answer {
    communicators: Vec<Communicator>,
}

#[derive(Deserialize)]
struct Communicator {
    ranks: Vec<Member>,
    missing_ranks: Vec<Member>,
}

#[derive(Deserialize)]
struct Member {
    /// Within the communicator.
    rank: u32,
    host: String,
    pid: u32,
    #[serde(default)]
    collective_counts: BTreeMap<String, u64>,
}

impl Communicator {
    fn members(&self) -> impl Iterator<Item = &Member> {
        self.ranks.iter().chain(&self.missing_ranks)
    }

    /// If the counts differ: the ranks that have launched the fewest collectives, or of equally many the rarest mix.
    fn furthest_behind(&self) -> Vec<&Member> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for member in &self.ranks {
            groups
                .entry(&member.collective_counts)
                .or_default()
                .push(member);
        }
        if groups.len() < 2 {
            return Vec::new();
        }
        let groups = groups.into_iter();
        let last =
            groups.min_by_key(|(counts, members)| (counts.values().sum::<u64>(), members.len()));
        last.map(|(_, members)| members).unwrap_or_default()
    }
}

/// The missing ranks, or if there are none, those furthest behind in each communicator. No answer names nobody.
pub fn named(answer: &str) -> Ranks {
    let Ok(Answer { communicators }) = serde_json::from_str(answer) else {
        return Ranks::new();
    };
    let mut named = Vec::from_iter(communicators.iter().flat_map(|it| &it.missing_ranks));
    if named.is_empty() {
        named.extend(communicators.iter().flat_map(Communicator::furthest_behind));
    }
    let world = communicators.iter().max_by_key(|it| it.members().count());
    let is_named = |member: &&Member| {
        named
            .iter()
            .any(|it| (&it.host, it.pid) == (&member.host, member.pid))
    };
    let members = world.into_iter().flat_map(Communicator::members);
    members.filter(is_named).map(|member| member.rank).collect()
}

pub fn check_reading() {
    let member = |rank: u32, pid: u32, [reduces, gathers]: [u64; 2]| {
        let counts = json!({ "AllReduce": reduces, "AllGather": gathers });
        json!({ "rank": rank, "host": "10.0.0.1", "pid": pid, "collective_counts": counts })
    };
    let world = |counts: [[u64; 2]; 3]| {
        let ranks = Vec::from_iter(
            (0..)
                .zip(counts)
                .map(|(rank, it)| member(rank, 100 + rank, it)),
        );
        json!({ "ranks": ranks, "missing_ranks": [] })
    };
    let read = |communicators| {
        Vec::from_iter(named(
            &json!({ "communicators": communicators }).to_string(),
        ))
    };
    assert_eq!(read(json!([world([[9, 0]; 3])])), [0; 0]);
    assert_eq!(read(json!([world([[9, 0], [5, 0], [20, 0]])])), [1]);
    assert_eq!(read(json!([world([[9, 0], [9, 0], [8, 1]])])), [2]);

    let row =
        json!({ "ranks": [member(0, 101, [5, 0]), member(1, 102, [4, 0])], "missing_ranks": [] });
    assert_eq!(read(json!([row, world([[0, 0]; 3])])), [2]);
    let gone = json!({ "rank": 0, "host": "10.0.0.1", "pid": 100 });
    let rest = [member(1, 101, [5, 0]), member(2, 102, [4, 0])];
    assert_eq!(
        read(json!([{ "ranks": rest, "missing_ranks": [gone] }])),
        [0]
    );
    assert!(named("").is_empty());
}
