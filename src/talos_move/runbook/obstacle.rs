//! What stands between a step and its goal, and what the operator can do about it.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::{ConfigStage, Servers, Task};
use crate::engine::{self, Cause, Failure};
use crate::kubernetes::steps::KubernetesObstacle;
use crate::model::{
    Advice, Etcd, Mark, MemberId, NodeName, Observation, RESCUE, RESTORE, RESUME, ROLLBACK, View,
    advice, list,
};

/// The first group reads after "waiting for"; the second stands alone.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Obstacle {
    #[error("{node} to answer at {} ({error})", .at.iter().map(IpAddr::to_string).collect::<Vec<_>>().join(" or "))]
    Silent {
        node: NodeName,
        at: BTreeSet<IpAddr>,
        error: String,
        is_survivor: bool,
        /// The other control planes that do not answer, or `None` if no node does.
        others: Option<Vec<NodeName>>,
        how_to_reach: Option<String>,
    },
    #[error("{node} to go down")]
    GoingDown { node: NodeName },
    #[error("{node} to take the address {address}")]
    Address { node: NodeName, address: IpAddr },
    #[error("{node} to synchronise its clock, without which etcd and the kubelet do not start")]
    Clock { node: NodeName },
    #[error("etcd on {node} to be healthy")]
    Unhealthy { node: NodeName, note: String, silent: Vec<NodeName> },
    #[error("{node} to catch up with etcd's log")]
    Behind { node: NodeName },
    #[error("etcd to list {node} at {} instead of {}", list(.wanted), list(.listed))]
    PeerUrl { node: NodeName, listed: BTreeSet<IpAddr>, wanted: BTreeSet<IpAddr> },
    #[error("{node} to find etcd and ask to join")]
    Joining { node: NodeName, note: String },
    #[error("learner {member} to become a voter")]
    Learner { member: MemberId },
    #[error("Kubernetes to answer ({error})")]
    KubernetesSilent { error: String },
    #[error(transparent)]
    Kubernetes(Box<KubernetesObstacle>),

    #[error("another machine answers at {address}, where {node} should be")]
    Stranger { node: NodeName, address: IpAddr },
    #[error("{node} has a config that reip did not make, running or staged")]
    ConfigChanged { node: NodeName },
    #[error(
        "{node} could not be reached at {via} while it tried {config}, so Talos has put the previous config back"
    )]
    TryReverted { node: NodeName, config: ConfigStage, via: IpAddr },
    #[error(
        "{servers} does not work on {node} with the new servers, so it has its previous config again"
    )]
    ServersDead { node: NodeName, servers: Servers },
    #[error("etcd has a voter, {member}, that is not one of the planned control planes")]
    UnknownVoter { member: MemberId },
    #[error("Talos does not manage to remove member {member}, whose node is switched off")]
    Unremovable { member: MemberId },
    #[error("etcd cannot list {node} at {address}, because it still lists member {member} there")]
    ListedForAnother { node: NodeName, address: IpAddr, member: MemberId },
    #[error("{node} is not a member of etcd, and its old etcd data could not be set aside")]
    Stranded { node: NodeName },
    #[error("{node} serves another etcd cluster than the one that is being moved")]
    OtherCluster { node: NodeName },
    #[error(
        "etcd on {node} has the data, but it still expects a member that has gone, so it has no quorum"
    )]
    QuorumLost { node: NodeName },
    #[error("another reip has taken over the cluster: {0}")]
    TakenOver(Box<Mark>),
    #[error("{node} was to keep etcd's data, and has none any more")]
    Emptied { node: NodeName },
    #[error("{node} holds the data, so the run cannot go on without it")]
    SurvivorFenced { node: NodeName },
    #[error("{node} was declared switched off, but it answers")]
    FencedButUp { node: NodeName },
    #[error("{node} could not start etcd from the snapshot: {note}")]
    RecoveryFailed { node: NodeName, note: String },
    #[error("every node answers again, so the rest of the move can be planned")]
    RestUnplanned,
    #[error("{}", Task::sentence(.0))]
    Tasks(Vec<Task>),
    #[error("the state file lacks {stage} for {node}")]
    Unplanned { node: NodeName, stage: ConfigStage },
    #[error("the state file has steps for Kubernetes, and does not say what they are to achieve")]
    NoDesiredState,
}

impl Obstacle {
    /// What the operator is asked to do by hand.
    pub fn tasks(&self) -> Vec<Task> {
        if let Self::Tasks(tasks) = self { tasks.clone() } else { Vec::new() }
    }

    /// A step looks only at the nodes that it needs. With all in view, it may show that another
    /// member can go on in the survivor's place.
    pub fn reconsider<'a>(&mut self, view: &View, members: impl Iterator<Item = &'a NodeName>) {
        let Self::Silent { node, is_survivor, others, .. } = self else { return };
        let etcds = || view.values().filter_map(Observation::live).map(|live| &live.etcd);
        *is_survivor &= !etcds().any(Etcd::may_be_voter);
        let silent = members
            .filter(|own| *own != node && view.get(*own).and_then(Observation::live).is_none());
        *others = etcds().next().map(|_| silent.cloned().collect());
    }
}

impl From<Obstacle> for Failure {
    fn from(obstacle: Obstacle) -> Self {
        let advice = engine::Obstacle::advice(&obstacle);
        Self::fatal(obstacle).advising(advice)
    }
}

impl engine::Obstacle for Obstacle {
    fn explain(&self) -> (Cause, Advice) {
        let [task, join, learner, other] = [Cause::Task, Cause::Join, Cause::Learner, Cause::Other]
            .map(|cause| move |advice: Advice| (cause, advice));
        match self {
            Self::Silent { node, is_survivor, how_to_reach, others, .. } => {
                let without_it = if *is_survivor { RESTORE } else { RESUME }.fencing([node]);
                let mildest = advice!(
                    "Check that this computer has a route to {node} and that {node} is on and cabled, then run {}.",
                    RESUME
                );
                let if_lost = advice!("If it is lost, keep it off and run {}.", without_it.clone());
                let advice = match others.as_deref() {
                    None => advice!(
                        "No node answers, so suspect this computer's own connection first, and then the power. Fix that and run {}.",
                        RESUME
                    ),
                    Some([]) => mildest.and(if_lost),
                    Some(others) => {
                        let names = list(others);
                        mildest.and(if_lost).and(advice!(
                            "There is no answer from {names} either. To go on without all of them, run {}.",
                            without_it.clone().fencing(others)
                        ))
                    }
                };
                other(how_to_reach.iter().fold(advice, |all, how| all.and(advice!("{how}"))))
            }
            Self::GoingDown { node } => other(advice!(
                "Look at the console of {node}, and power-cycle it if it hangs. Then run {}.",
                RESUME
            )),
            Self::Address { node, .. } => other(advice!(
                "Check the link of {node} (`talosctl get addresses`) and any DHCP reservation, then run {}.",
                RESUME
            )),
            Self::Clock { node } => other(advice!(
                "{node} cannot reach its NTP server: suspect the new gateway, DNS or NTP address. Fix \
                 the network and run {}. If the mapping is wrong, correct it and run `reip resume MAPPING`, or go \
                 back with {}.",
                RESUME,
                ROLLBACK
            )),
            Self::Unhealthy { silent, .. } if !silent.is_empty() => {
                let nodes = list(silent);
                other(advice!(
                    "There is no answer from {nodes}, which may have cost etcd its quorum. Bring back the nodes that \
                     you can, and run {}. If one of two members is lost for good, keep it switched off and run {}. \
                     If more are lost, run {}, which goes on with the remaining data, or go back to the snapshot \
                     with {}.",
                    RESUME,
                    RESUME.fencing(silent),
                    RESCUE.fencing(silent),
                    RESTORE.fencing(silent),
                ))
            }
            Self::Unhealthy { node, note, .. } => other(advice!(
                "Talos says: {note:?}. Read `talosctl logs etcd` on {node} and check that the members \
                 reach each other on port 2380, then run {}. If it has lost its quorum for \
                 good, {} goes on with the data that is left.",
                RESUME,
                RESCUE.with("--rebuild")
            )),
            Self::Learner { .. } => learner(advice!(
                "Check that the members reach each other on port 2380, without NAT, then run {}. It promotes the learner if port 2379 is open to this computer, and otherwise lets it join anew.",
                RESUME
            )),
            Self::Behind { .. } | Self::PeerUrl { .. } => other(advice!(
                "Check that the members reach each other on port 2380, without NAT, then run {}.",
                RESUME
            )),
            Self::Joining { node, note } => join(advice!(
                "Talos says: {note:?}. {node} looks for etcd on port 2379 of its cluster endpoint: make \
                 that lead to a member, then run {}, which reboots {node} if it still does not ask.",
                RESUME
            )),
            Self::Stranger { address, .. } => other(advice!(
                "Switch off whatever holds {address}, or give it another address, then run {}.",
                RESUME
            )),
            Self::ConfigChanged { .. } => other(advice!(
                "Going on would overwrite that change. Stop whatever applies configs, \
                 put back the config that reip last sent (they are in the folder beside the state file) and run \
                 {}; or run {}.",
                RESUME,
                ROLLBACK
            )),
            Self::TryReverted { config: ConfigStage::BothAddresses, via, .. } => other(advice!(
                "Give this computer a route to {via} and run {}. If the machines must be \
                 carried to the new network, run {} and start again with --carry.",
                RESUME,
                ROLLBACK
            )),
            Self::TryReverted { .. } => other(advice!(
                "That config cuts this computer off: suspect its gateway or its firewall \
                 rules. Run {} from a computer that it admits, or {}.",
                RESUME,
                ROLLBACK
            )),
            Self::Unremovable { .. } => other(advice!(
                "Talos looks for etcd at the cluster endpoint, which may have been that node. Run {}, which plans \
                 the rest with another endpoint.",
                RESUME
            )),
            Self::ListedForAnother { .. } => other(advice!(
                "Talos cannot correct this by itself. Open port 2379 of the control planes to this \
                 computer, so that reip can, and then run {}.",
                RESUME
            )),
            Self::Stranded { node } => other(advice!(
                "Nothing was erased, and etcd stays stopped on {node}. If it lacks an image, let it reach a registry \
                 and run {}, or name an image that it has with `reip resume --set-aside-image IMAGE`. \
                 As a last resort, copy off what you need from its /var (hostPath and local \
                 volumes) and run {}, which erases all of that.",
                RESUME,
                RESUME.with("--allow-wipe")
            )),
            Self::OtherCluster { .. } => other(advice!(
                "reip will not choose between them. Run {}, which first shows what each node holds.",
                RESCUE
            )),
            Self::QuorumLost { .. } => other(advice!(
                "This release of Talos cannot safely drop that member. Run {}, which \
                 rebuilds etcd from that node's own data, erases nothing, and finishes this run.",
                RESCUE
            )),
            Self::TakenOver(_) => other(advice!(
                "This run changes nothing more. Run `reip status` on the computer where the other one runs."
            )),
            Self::SurvivorFenced { node } => other(advice!("Run {}.", RESTORE.fencing([node]))),
            Self::FencedButUp { node } => other(advice!(
                "Run {}, which plans the rest with {node}. To go on without it, switch it off and run {}.",
                RESUME,
                RESUME.fencing([node])
            )),
            Self::RecoveryFailed { node, .. } => other(advice!(
                "Read `talosctl dmesg` on {node}. Then run {} again, if need be with another --snapshot.",
                RESTORE
            )),
            Self::Emptied { .. } | Self::UnknownVoter { .. } => {
                other(advice!("Run {}, which plans the rest from what the nodes hold now.", RESUME))
            }
            Self::RestUnplanned => {
                other(advice!("Run {}, which shows that plan and asks.", RESUME))
            }
            Self::Tasks(_) => task(advice!(
                "When that is done, run {}. On another computer it needs the talosconfig, the state file \
                 and the folder beside it.",
                RESUME
            )),
            Self::KubernetesSilent { .. } => other(advice!(
                "Every step before this one is done. Check that port 6443 of a control plane \
                 is open to this computer and read the API server's log (`talosctl logs -k`), then run {}.",
                RESUME
            )),
            Self::Kubernetes(obstacle) => obstacle.explain(),
            Self::ServersDead { .. } => other(advice!(
                "No other node has been given them. Bring the servers up and run {}; \
                 or run {} and correct the mapping.",
                RESUME,
                ROLLBACK
            )),
            Self::Unplanned { .. } | Self::NoDesiredState => {
                other(advice!("This is a bug in reip. Run {}.", ROLLBACK))
            }
        }
    }
}
