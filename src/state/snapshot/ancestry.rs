//! Whether two databases come from one cluster.
//!
//! IDs cannot show that: a node that is bootstrapped again at its address gets the same cluster ID
//! and member ID as the first time. What was written at each revision can.

use std::collections::BTreeSet;

use super::compare::{compare, side_by_side};
use super::{Snapshot, SnapshotError};

/// Kubernetes publishes its CA here, unencrypted.
const CA_KEY: &str = "/registry/configmaps/kube-system/kube-root-ca.crt";

impl Snapshot {
    /// Whether both have the same write at every revision that both still have, and there is such a
    /// revision. A database that was never written to agrees with any.
    pub fn agrees_with(&self, other: &Self) -> Result<bool, SnapshotError> {
        let (mut has_shared, mut differs) = (false, false);
        side_by_side(self, other, |ours, theirs| {
            if let Some((ours, theirs)) = ours.zip(theirs) {
                has_shared = true;
                differs |= ours != theirs;
            }
        })?;
        Ok(!differs && (has_shared || self.is_unwritten() || other.is_unwritten()))
    }

    /// Whether it is proved that this database has, or has since replaced, all that `other` has.
    pub fn holds(&self, other: &Self) -> Result<bool, SnapshotError> {
        if other.is_unwritten() {
            return Ok(true);
        }
        let comparison = compare(other, self)?;
        Ok(comparison.lost == 0 && comparison.is_unbroken)
    }

    pub fn is_unwritten(&self) -> bool {
        self.revision() <= 1
    }

    /// Whether the Kubernetes in it has this CA. `None` if it holds no Kubernetes.
    pub fn has_kubernetes_ca(&self, pem: &[u8]) -> Result<Option<bool>, SnapshotError> {
        let (pem, mut has_it) = (pem.trim_ascii(), None);
        for write in self.history()? {
            if let Some(value) = write?.value_of(CA_KEY).filter(|value| !value.is_empty()) {
                has_it = Some(value.windows(pem.len().max(1)).any(|part| part == pem));
            }
        }
        Ok(has_it)
    }

    /// The names of the Kubernetes Nodes in it.
    pub fn kubernetes_nodes(&self) -> Result<BTreeSet<String>, SnapshotError> {
        let mut nodes = BTreeSet::new();
        for write in self.history()? {
            let write = write?;
            match write.key_name().strip_prefix("/registry/minions/") {
                Some(name) if write.is_deletion => nodes.remove(name),
                Some(name) => nodes.insert(name.to_owned()),
                None => false,
            };
        }
        Ok(nodes)
    }
}
