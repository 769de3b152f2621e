//! Finds the pairs for a value, on either side, without going through all of them.

use std::cmp::Reverse;
use std::iter;
use std::net::IpAddr;

use super::pair::{Extent, Pair};

/// Pairs in address order. Any two are apart or one is inside the other, so they form a forest.
#[derive(Clone, Debug, Default)]
pub(super) struct Index {
    pairs: Vec<Pair>,
    parents: Vec<Option<usize>>,
    /// The subnets and ranges, of which there are few, and then the others by their new address.
    by_target: Vec<Pair>,
}

/// Why a pair was left out of the index.
#[derive(Debug)]
pub(super) enum Conflict {
    /// This pair has the same old value and another new one.
    Contradicts(Pair),
    /// This pair shares some of its addresses, and neither is the more specific.
    Overlaps(Pair),
}

impl Index {
    /// Drops repeated pairs, and reports each that conflicts together with its tag.
    pub fn build<T>(mut tagged: Vec<(Pair, T)>, mut report: impl FnMut(Pair, T, Conflict)) -> Self {
        tagged.sort_by_cached_key(|(pair, _)| {
            let extent = pair.old.extent();
            (extent.first, Reverse(extent.last))
        });
        let mut index = Self::default();
        let mut open: Vec<(usize, Pair)> = Vec::new();
        for (pair, tag) in tagged {
            let extent = pair.old.extent();
            while open.pop_if(|(_, outer)| outer.old.extent().last < extent.first).is_some() {}
            match open.last() {
                Some(&(_, outer)) if (outer.old, outer.new) == (pair.old, pair.new) => {}
                Some(&(_, outer)) if outer.old.extent() == extent => {
                    report(pair, tag, Conflict::Contradicts(outer));
                }
                Some(&(_, outer)) if !outer.old.extent().contains(extent) => {
                    report(pair, tag, Conflict::Overlaps(outer));
                }
                parent => {
                    index.parents.push(parent.map(|(position, _)| *position));
                    open.push((index.pairs.len(), pair));
                    index.pairs.push(pair);
                }
            }
        }
        index.by_target = index.pairs.clone();
        index.by_target.sort_by_key(|pair| pair.target().address());
        index
    }

    pub fn pairs(&self) -> &[Pair] {
        &self.pairs
    }

    /// The pairs that may take some address to this one.
    pub fn leading_to(&self, address: IpAddr) -> impl Iterator<Item = &Pair> {
        [None, Some(address)].into_iter().flat_map(|key| {
            let start = self.by_target.partition_point(|pair| pair.target().address() < key);
            self.by_target.iter().skip(start).take_while(move |pair| pair.target().address() == key)
        })
    }

    /// The pairs that cover all of `extent`, the most specific first.
    pub fn covering(&self, extent: Extent) -> impl Iterator<Item = &Pair> {
        let after = self.pairs.partition_point(|pair| pair.old.extent().first <= extent.first);
        iter::successors(after.checked_sub(1), |position| *self.parents.get(*position)?)
            .filter_map(|position| self.pairs.get(position))
            .filter(move |pair| pair.old.extent().contains(extent))
    }
}
