//! Sorts values into groups whose order is that of their keys, so that verdicts are repeatable.

use std::collections::{BTreeMap, BTreeSet};

pub trait Grouping: Iterator + Sized {
    /// The values of each key, in the order in which they came.
    fn grouped<K: Ord, V>(self) -> BTreeMap<K, Vec<V>>
    where
        Self: Iterator<Item = (K, V)>,
    {
        self.grouped_into()
    }

    /// The same for values that are to be kept in a set, or in any other collection.
    fn grouped_into<K: Ord, V, C: Default + Extend<V>>(self) -> BTreeMap<K, C>
    where
        Self: Iterator<Item = (K, V)>,
    {
        let mut groups = BTreeMap::<K, C>::new();
        for (key, value) in self {
            groups.entry(key).or_default().extend([value]);
        }
        groups
    }

    fn grouped_by<K: Ord>(self, key: impl Fn(&Self::Item) -> K) -> BTreeMap<K, Vec<Self::Item>> {
        self.map(|it| (key(&it), it)).grouped()
    }
}

impl<I: Iterator> Grouping for I {}

/// The smaller groups, or all if none is larger than the rest.
pub fn minority<T: Ord>(mut groups: Vec<Vec<T>>) -> BTreeSet<T> {
    groups.sort_by_key(Vec::len);
    if matches!(&groups[..], [.., second, first] if first.len() > second.len()) {
        groups.pop();
    }
    groups.into_iter().flatten().collect()
}
