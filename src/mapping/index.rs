//! Finds the most specific pair for a value in logarithmic time.

use std::cmp::Reverse;
use std::iter;

use super::pair::{Extent, Pair};

/// Pairs in address order. Any two are apart or one is inside the other, so they form a forest.
#[derive(Clone, Debug, Default)]
pub(super) struct Index {
    pairs: Vec<Pair>,
    parents: Vec<Option<usize>>,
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
        index
    }

    pub fn pairs(&self) -> &[Pair] {
        &self.pairs
    }

    /// The pairs that cover all of `extent`, the most specific first.
    pub fn covering(&self, extent: Extent) -> impl Iterator<Item = &Pair> {
        let after = self.pairs.partition_point(|pair| pair.old.extent().first <= extent.first);
        iter::successors(after.checked_sub(1), |position| *self.parents.get(*position)?)
            .filter_map(|position| self.pairs.get(position))
            .filter(move |pair| pair.old.extent().contains(extent))
    }
}
