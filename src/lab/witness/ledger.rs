//! The writes that etcd acknowledged, and what follows from them.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

/// The revision of each key that a member holds.
pub type Holdings = HashMap<u64, i64>;

#[derive(Clone, Copy, Debug)]
pub struct Ack {
    pub key: u64,
    pub cluster: u64,
    pub revision: i64,
    pub at: Instant,
}

#[derive(Debug, Default)]
pub struct Ledger {
    /// The acknowledged writes, oldest first.
    acks: Vec<Ack>,
    /// When the steady writer last began and ended.
    window: Option<(Instant, Option<Instant>)>,
    /// For each restore: how many acks came before it, and its snapshot's revision.
    restores: Vec<(usize, i64)>,
}

/// The figures of the steady writer's last run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Writes {
    pub seconds: f64,
    pub acknowledged: usize,
    /// The longest time, in seconds, in which no member acknowledged a write.
    pub longest_gap: f64,
}

/// Counts the acknowledged writes, seeds included, that some member lacks or has at another
/// revision.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loss {
    pub checked: usize,
    pub lost: usize,
    /// How many of the lost came after a snapshot that was then restored.
    pub after_snapshot: usize,
}

impl Ledger {
    pub fn record(&mut self, ack: Ack) {
        self.acks.push(ack);
    }

    pub fn restored(&mut self, revision: i64) {
        self.restores.push((self.acks.len(), revision));
    }

    pub fn open(&mut self, at: Instant) {
        self.window = Some((at, None));
    }

    pub fn close(&mut self, at: Instant) {
        if let Some((_, end)) = &mut self.window {
            end.get_or_insert(at);
        }
    }

    pub fn len(&self) -> usize {
        self.acks.len()
    }

    pub fn has_ack_since(&self, then: Instant) -> bool {
        self.acks.last().is_some_and(|ack| ack.at >= then)
    }

    pub fn writes(&self) -> Writes {
        let moments = self.moments();
        let lengths = || moments.iter().zip(moments.iter().skip(1)).map(|(from, to)| *to - *from);
        Writes {
            seconds: lengths().sum::<Duration>().as_secs_f64(),
            acknowledged: moments.len().saturating_sub(2),
            longest_gap: lengths().max().unwrap_or_default().as_secs_f64(),
        }
    }

    /// The gaps between writes of at least `length`. If there are none, the longest gap.
    pub fn gaps(&self, length: Duration) -> impl Iterator<Item = (Instant, Instant)> {
        let moments = self.moments();
        let all = Vec::from_iter(moments.iter().copied().zip(moments.iter().copied().skip(1)));
        let least = all.iter().map(|(from, to)| *to - *from).max().unwrap_or_default().min(length);
        all.into_iter().filter(move |(from, to)| *to - *from >= least)
    }

    /// The start of the steady writer's last run, each ack in it, and its end.
    fn moments(&self) -> Vec<Instant> {
        let Some((start, end)) = self.window else { return Vec::new() };
        let end = end.unwrap_or_else(Instant::now);
        let acks = self.acks.iter().map(|ack| ack.at).filter(|at| (start..=end).contains(at));
        [start].into_iter().chain(acks).chain([end]).collect()
    }

    /// Looks for the first `checked` acks, which must be older than what the members hold.
    pub fn loss(&self, checked: usize, members: &[Holdings]) -> Loss {
        let is_lost =
            |ack: &Ack| members.iter().any(|has| has.get(&ack.key) != Some(&ack.revision));
        let lost = self.acks.iter().take(checked).enumerate().filter(|(_, ack)| is_lost(ack));
        let after_snapshot = lost.clone().filter(|(index, ack)| {
            self.restores.iter().any(|(before, last)| index < before && ack.revision > *last)
        });
        Loss { checked, lost: lost.count(), after_snapshot: after_snapshot.count() }
    }

    /// Whether a second cluster ever took a write: only a restore may change the cluster's ID,
    /// and the old one must then stay silent.
    pub fn is_split(&self) -> bool {
        let mut ends: Vec<_> = self.restores.iter().map(|(before, _)| *before).collect();
        ends.push(self.acks.len());
        let eras = [0].into_iter().chain(ends.clone()).zip(ends);
        eras.filter_map(|(from, to)| self.acks.get(from..to))
            .any(|era| era.iter().map(|ack| ack.cluster).collect::<BTreeSet<_>>().len() > 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(ledger: &mut Ledger, cluster: u64, revision: i64) {
        ledger.record(Ack { key: ledger.len() as u64, cluster, revision, at: Instant::now() });
    }

    #[test]
    fn silence_at_either_end_is_a_gap() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        for (times, gap) in [(&[7, 8][..], 7.0), (&[1, 7], 6.0), (&[1, 2], 8.0), (&[], 10.0)] {
            let mut ledger = Ledger::default();
            ledger.open(start);
            for time in times {
                ledger.record(Ack { key: 0, cluster: 1, revision: 1, at: at(*time) });
            }
            ledger.close(at(10));
            let expected = Writes { seconds: 10.0, acknowledged: times.len(), longest_gap: gap };
            assert_eq!(ledger.writes(), expected);
            let longest = ledger.gaps(Duration::MAX).map(|(from, to)| (to - from).as_secs_f64());
            assert_eq!(Vec::from_iter(longest), [gap]);
        }
    }

    #[test]
    fn a_restore_excuses_only_what_lay_between_its_snapshot_and_itself() {
        let mut ledger = Ledger::default();
        (2..=5).for_each(|revision| write(&mut ledger, 1, revision));
        ledger.restored(3);
        write(&mut ledger, 2, 4);
        let whole = Holdings::from([(0, 2), (1, 3), (4, 4)]);
        let loss = |members: &[Holdings]| ledger.loss(5, members);
        assert_eq!(
            loss(std::slice::from_ref(&whole)),
            Loss { checked: 5, lost: 2, after_snapshot: 2 }
        );
        let damaged = Holdings::from([(0, 2), (1, 9)]);
        assert_eq!(loss(&[whole, damaged]), Loss { checked: 5, lost: 4, after_snapshot: 2 });
    }

    #[test]
    fn only_a_restore_may_change_the_cluster() {
        let mut ledger = Ledger::default();
        write(&mut ledger, 1, 2);
        ledger.restored(2);
        write(&mut ledger, 2, 3);
        assert!(!ledger.is_split());
        write(&mut ledger, 1, 3);
        assert!(ledger.is_split());
    }
}
