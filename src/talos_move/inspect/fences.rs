//! Looking for the machines that the operator has declared switched off.

use std::collections::BTreeSet;
use std::net::IpAddr;

use futures::future::join_all;

use super::Fleet;
use crate::model::{Consent, Loss, NodeName};

/// Those that answer. A member that the plan never saw is looked for where etcd listed it.
pub async fn returned(fleet: &Fleet, consent: &Consent) -> BTreeSet<NodeName> {
    let listed_at = |node: &NodeName| -> Vec<IpAddr> {
        let peers = consent.losses.iter().filter_map(|loss| match loss {
            Loss::Unseen { node: own, peers, .. } if own == node => Some(peers),
            _ => None,
        });
        peers.flatten().copied().collect()
    };
    let answers = async |node: &NodeName| {
        let elsewhere = join_all(listed_at(node).into_iter().map(|at| fleet.is_unplanned_at(at)));
        let (seen, elsewhere) = tokio::join!(fleet.look(node), elsewhere);
        (seen.live().is_some() || elsewhere.contains(&true)).then(|| node.clone())
    };
    join_all(consent.fenced.iter().map(answers)).await.into_iter().flatten().collect()
}
