//! Whose turn it is over RDMA, by the receives that are posted and not yet filled.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{Channels, Network, Pair, Place, Places, State, sums};
use crate::grouping::Grouping;
use crate::text;

impl<'a> Network<'a> {
    /// A broadcast does not use the edge into its root, so the root's receives there are for the
    /// next collective. The last place of the chain then seems to hold data, though it lacks as
    /// much as the one before. If no other place holds data, the root has not begun.
    fn without_chain_ends(
        holders: impl Iterator<Item = Place<'a>>,
        room: &BTreeMap<Pair<'a>, u64>,
    ) -> impl Iterator<Item = Place<'a>> {
        let (rooms, open) = (
            sums(room),
            room.iter().filter(|it| *it.1 > 0).map(|it| *it.0),
        );
        let (after, before) = (
            open.clone().grouped(),
            open.map(|(from, to)| (to, from)).grouped(),
        );
        let (mut sure, mut roots) = (Vec::new(), Vec::new());
        for place in holders {
            match (
                before.get(&place).map(Vec::as_slice),
                after.get(&place).map(Vec::as_slice),
            ) {
                (Some([one]), Some([other])) if one == other && rooms.len() == 2 => {
                    roots.extend([place, *other])
                }
                (Some([before]), Some([root])) if rooms[&place].0 >= rooms[before].0 => {
                    roots.push(*root)
                }
                _ => sure.push(place),
            }
        }
        if sure.is_empty() { roots } else { sure }.into_iter()
    }

    /// Along a ring the room that receivers offer never grows, except across the place that holds it up.
    pub(super) fn by_room(&self, channels: &Channels) -> Option<(Places<'a>, String)> {
        let room = self.amounts(|edge| match edge.state {
            State::Rdma { room } => room,
            _ => 0,
        });
        let rooms = sums(&room);
        let mut holders = rooms.clone();
        holders.retain(|_, (asks, is_asked)| asks < is_asked);
        if !channels.are_even {
            holders = Self::without_chain_ends(holders.into_keys(), &room)
                .map(|it| (it, rooms[&it]))
                .collect();
        }
        // One that asks for nothing cannot be waiting for the others.
        if holders.values().any(|&(asks, _)| asks == 0) {
            holders.retain(|_, (asks, _)| *asks == 0);
        }
        let two_way = room
            .iter()
            .filter_map(|(&(from, to), &there)| Some((from, there, *room.get(&(to, from))?)));
        let delivered = Places::from_iter(
            two_way
                .clone()
                .filter(|(_, there, back)| there < back)
                .map(|it| it.0),
        );
        // Where both of NCCL's trees are at work, a GPU has children in one of them and holds their data itself.
        let at_work = two_way
            .filter(|&(_, there, back)| there.max(back) > 0)
            .count()
            / 2;
        let is_silent = |(from, to)| {
            let there = room[&(from, to)];
            at_work < rooms.len()
                && there > 0
                && there == room[&(to, from)]
                && !delivered.contains(&to)
        };
        let mut suspects = Places::from_iter(holders.into_keys());
        if at_work >= rooms.len() {
            // Its ancestors hold one child's data. But they have sent as much in the other tree, where they are leaves.
            let totals = sums(&self.amounts(|edge| edge.arrived));
            let holds_data = |place: &Place| channels.are_even && totals[place].0 > totals[place].1;
            let weight = |place: &Place| {
                (
                    holds_data(place),
                    rooms[place].1.saturating_sub(rooms[place].0),
                )
            };
            suspects = suspects
                .into_iter()
                .max_set_by_key(weight)
                .into_iter()
                .collect();
        }
        let is_all_two_way = room
            .iter()
            .all(|(&(from, to), &there)| there == 0 || room.contains_key(&(to, from)));
        if at_work > 1 && at_work + 1 == rooms.len() && is_all_two_way && !channels.has_transfers {
            // In one tree all parents hold data, also those that have done their part. On a bare branch none does.
            suspects = rooms
                .keys()
                .filter(|it| !delivered.contains(*it))
                .copied()
                .collect();
        }
        let suspects = self.follow_tree(suspects, is_silent);
        let (asks, is_asked) = rooms[suspects.first()?];
        let is_asked = text::count(is_asked, "message");
        let evidence = format!(
            "its peers have posted receives for {is_asked} that it has not sent; it has posted {asks} itself"
        );
        Some((suspects, evidence))
    }
}
