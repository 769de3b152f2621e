//! What stands before every call that can drop etcd data or start a cluster.
//!
//! The clients take such a call only as a [`Permit`], and only [`allow`] makes one. It knows nothing
//! of plans or steps, so a mistake in them cannot talk it into a loss.

pub mod call;
mod evidence;
#[cfg(test)]
mod tests;

use derive_more::Deref;

pub use call::{Call, Risk};
pub use evidence::{Data, Disk, Evidence, Keeper, Log, Seen};

use crate::model::{Consent, Loss, NodeName, Service, list};

/// A call that may be sent, once.
#[derive(Debug, Deref)]
pub struct Permit<C> {
    call: C,
}

impl<C> Permit<C> {
    /// For the conformance suite, whose job is to break a throwaway cluster. `clippy.toml` forbids it
    /// anywhere else.
    pub(crate) fn unguarded(call: C) -> Self {
        Self { call }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("{}. Nobody has agreed to that", .0.iter().map(Loss::to_string).collect::<Vec<_>>().join("; "))]
    Loses(Vec<Loss>),
    #[error("etcd on {0} serves with quorum, and nobody has agreed to stop it")]
    InUse(NodeName),
    #[error("no other member with quorum is seen to have the data of {0}")]
    NotHeld(NodeName),
    #[error("{0} has the data that the cluster is to go on with")]
    Keeps(NodeName),
    #[error("{0} does not have the data that the cluster is to go on with")]
    KeepsNothing(NodeName),
    #[error("etcd could still start on {}", list(.0))]
    CouldStart(Vec<NodeName>),
    #[error("{} may still have etcd data", list(.0))]
    NotEmpty(Vec<NodeName>),
    #[error("etcd on {0} expects no other member, so it is only slow to start")]
    OnlySlow(NodeName),
    #[error("{0} is no member yet, and could start an etcd cluster of its own after a reboot")]
    WouldFound(NodeName),
    #[error("nobody has passed --allow-wipe")]
    NoWipe,
    #[error("{0} does not answer")]
    Silent(NodeName),
}

/// Allows a call to `node` if all that it could drop is held by what goes on, or is what the operator
/// was shown and has accepted.
pub fn allow<C: Call>(
    call: C,
    node: &NodeName,
    evidence: &Evidence,
    consent: &Consent,
) -> Result<Permit<C>, Refusal> {
    call.risk().map_or(Ok(()), |risk| check(risk, node, evidence, consent))?;
    Ok(Permit { call })
}

fn check(
    risk: Risk,
    node: &NodeName,
    evidence: &Evidence,
    consent: &Consent,
) -> Result<(), Refusal> {
    let seen = evidence.nodes.get(node).ok_or_else(|| Refusal::Silent(node.clone()))?;
    let is_keeper = matches!(&evidence.keeper, Keeper::Node(keeper) if keeper == node);
    let this = |refusal: fn(NodeName) -> Refusal| Err(refusal(node.clone()));
    let accepted = |mut losses: Vec<Loss>| {
        losses.retain(|loss| !consent.covers(loss));
        if losses.is_empty() { Ok(()) } else { Err(Refusal::Loses(losses)) }
    };
    let others_are = |is_it: fn(&Seen) -> bool, refusal: fn(Vec<NodeName>) -> Refusal| {
        let others = evidence.nodes.iter().filter(|(other, seen)| *other != node && !is_it(seen));
        let others = Vec::from_iter(others.map(|(other, _)| other.clone()));
        if others.is_empty() { Ok(()) } else { Err(refusal(others)) }
    };
    // A control plane that does not answer may be serving, or may come back and serve.
    let unfenced = evidence.silent.iter().find(|silent| !consent.fenced.contains(*silent));
    let all_accounted_for = || unfenced.map_or(Ok(()), |node| Err(Refusal::Silent(node.clone())));

    match risk {
        Risk::Leave | Risk::SetAside | Risk::Wipe if is_keeper => this(Refusal::Keeps),
        Risk::Leave if seen.serves() && evidence.is_with_the_keeper(seen) => Ok(()),
        Risk::Leave => this(Refusal::NotHeld),

        Risk::Remove(member) => match seen.etcd.status {
            _ if !is_keeper || !seen.etcd.is_serving() => this(Refusal::KeepsNothing),
            Some(status) if status.member != member => Ok(()),
            Some(_) | None => this(Refusal::Keeps),
        },

        // A reboot that cuts into a join leaves a database without a log, and etcd founds a cluster from that.
        Risk::Boot { is_init } => match seen.etcd.has_data {
            true if seen.has_log => Ok(()),
            false if !is_init && seen.etcd.service != Service::Preparing => Ok(()),
            true | false => this(Refusal::WouldFound),
        },

        // The data stays on the disk. Only the writes that it would have taken are at stake.
        Risk::Stop if !seen.serves() => Ok(()),
        Risk::Stop if evidence.is_with_the_keeper(seen) => this(Refusal::InUse),
        Risk::Stop => accepted(evidence.losses_on(node)),

        Risk::Wipe if !consent.wipe => Err(Refusal::NoWipe),
        // An etcd that restarts on an empty folder founds a cluster.
        Risk::SetAside | Risk::Wipe if !seen.is_stopped => {
            Err(Refusal::CouldStart(vec![node.clone()]))
        }
        Risk::SetAside | Risk::Wipe => {
            // A known control plane may be rebooting. It is accounted for before a cluster starts.
            let mut unknown = evidence.unseen();
            unknown.retain(|loss| !evidence.silent.contains(loss.node()));
            accepted([evidence.losses_on(node), unknown].concat())
        }

        Risk::Force if !is_keeper || seen.disk == Disk::Empty => this(Refusal::KeepsNothing),
        Risk::Force if seen.serves() => this(Refusal::InUse),
        Risk::Force if seen.expects_nobody() => this(Refusal::OnlySlow),
        Risk::Force => {
            others_are(|other| other.is_stopped, Refusal::CouldStart)?;
            all_accounted_for()?;
            let mut losses = evidence.losses();
            // Of two members, each has logged every write that was acknowledged.
            losses.retain(|loss| match loss {
                Loss::Unseen { node, member, .. } => {
                    !(consent.fenced.contains(node) && seen.is_one_of_two_with(*member))
                }
                Loss::Writes { .. } | Loss::Logged { .. } | Loss::Unread { .. } => true,
            });
            accepted(losses)
        }

        Risk::Restore if matches!(evidence.keeper, Keeper::Node(_)) => this(Refusal::KeepsNothing),
        Risk::Restore if seen.disk != Disk::Empty => Err(Refusal::NotEmpty(vec![node.clone()])),
        Risk::Restore => {
            others_are(|other| other.disk == Disk::Empty, Refusal::NotEmpty)?;
            all_accounted_for()
        }
    }
}
