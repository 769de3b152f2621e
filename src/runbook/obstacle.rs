//! What stands between a step and its goal, and what the operator can do about it.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::kubernetes::Hitch;
use super::{Edition, Servers, Task};
use crate::cluster::{Etcd, Mark, MemberId, NodeName, Sight, View};
use crate::job::{self, Cause};
use crate::text::list;

/// The first group reads after "waiting for"; the second stands alone.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error("{node} to answer at {} ({error})", .at.iter().map(IpAddr::to_string).collect::<Vec<_>>().join(" or "))]
    Silent { node: NodeName, at: BTreeSet<IpAddr>, error: String, is_survivor: bool },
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
    Kubernetes(Box<Hitch>),

    #[error("another machine answers at {address}, where {node} should be")]
    Stranger { node: NodeName, address: IpAddr },
    #[error("{node} has a config that reip did not make, running or staged")]
    ConfigChanged { node: NodeName },
    #[error(
        "{node} could not be reached at {via} with its {config} config in force, so Talos has put the previous one back"
    )]
    TryReverted { node: NodeName, config: Edition, via: IpAddr },
    #[error(
        "{servers} does not work on {node} with the new servers, so it has its previous config again"
    )]
    ServersDead { node: NodeName, servers: Servers },
    #[error("etcd has a voter, {member}, that is none of the planned control planes")]
    UnknownVoter { member: MemberId },
    #[error("Talos does not manage to remove member {member}, whose node is switched off")]
    Unremovable { member: MemberId },
    #[error("{node} is no member of etcd, and its old etcd data could not be set aside")]
    Stranded { node: NodeName },
    #[error("{node} runs an etcd cluster of its own, beside the real one on {real}")]
    SecondCluster { node: NodeName, real: NodeName },
    #[error("{node} serves another etcd cluster than the one that is being moved")]
    OtherCluster { node: NodeName },
    #[error(
        "etcd on {node} has the data, but it still expects a member that has gone, so it has no quorum"
    )]
    QuorumLost { node: NodeName },
    #[error("another reip has taken over the cluster: {0}")]
    TakenOver(Box<Mark>),
    #[error("{node} holds the data, so the run cannot go on without it")]
    SurvivorFenced { node: NodeName },
    #[error("{node} was declared switched off, but it answers")]
    FencedButUp { node: NodeName },
    #[error("{node} could not start etcd from the snapshot: {note}")]
    RecoveryFailed { node: NodeName, note: String },
    #[error("{}", Task::sentence(.0))]
    Tasks(Vec<Task>),
    #[error("the state file does not know the {edition} config of {node}")]
    Unplanned { node: NodeName, edition: Edition },
    #[error("the state file has steps for Kubernetes, and does not say what they are to achieve")]
    Aimless,
}

impl Obstacle {
    /// A step looks only at the nodes that it needs. With all in view, it may show that another
    /// member can go on in the survivor's place.
    pub fn reconsider(&mut self, view: &View) {
        let mut etcds = view.values().filter_map(Sight::live).map(|live| &live.etcd);
        if let Self::Silent { is_survivor, .. } = self {
            *is_survivor &= !etcds.any(Etcd::may_be_voter);
        }
    }
}

impl job::Obstacle for Obstacle {
    fn cause(&self) -> Cause {
        match self {
            Self::Tasks(_) => Cause::Task,
            Self::Joining { .. } => Cause::Join,
            Self::Learner { .. } => Cause::Learner,
            Self::SecondCluster { .. } => Cause::SecondCluster,
            Self::Kubernetes(hitch) => hitch.cause(),
            _ => Cause::Other,
        }
    }

    fn advice(&self) -> String {
        match self {
            Self::Silent { node, is_survivor: true, .. } => format!(
                "Check that {node} is on and cabled and that this computer has a route to it, then \
                 run `reip resume`. If it is lost, keep it off and run `reip restore --fenced {node}`."
            ),
            Self::Silent { node, .. } => format!(
                "Check that {node} is on and cabled and that this computer has a route to it, then \
                 run `reip resume`. If it is lost, keep it off and run `reip resume --fenced {node}`."
            ),
            Self::GoingDown { node } => {
                format!("Look at the console of {node}, and power-cycle it if it hangs. Then run `reip resume`.")
            }
            Self::Address { node, .. } => format!(
                "Check the link of {node} (`talosctl get addresses`) and any DHCP reservation, then run `reip resume`."
            ),
            Self::Clock { node } => format!(
                "{node} cannot reach its NTP server: suspect the new gateway, DNS or NTP address. Mend \
                 the network and run `reip resume`, or run `reip rollback` and correct the mapping."
            ),
            Self::Unhealthy { silent, .. } if !silent.is_empty() => {
                let fences: String = silent.iter().map(|node| format!(" --fenced {node}")).collect();
                format!(
                    "There is no answer from {}, which may have cost etcd its quorum. Bring back what you can and \
                     run `reip resume`. Keep off what is lost, and run `reip resume{fences}`, which can do without \
                     one member of two. If more are lost, run `reip rescue{fences}`, which goes on with the \
                     remaining data; or go back to the snapshot with `reip restore{fences}`.",
                    list(silent)
                )
            }
            Self::Unhealthy { node, note, .. } => format!(
                "Talos says: {note:?}. Read `talosctl logs etcd` on {node} and check that the members \
                 reach each other on port 2380, then run `reip resume`. If it has lost its quorum for \
                 good, `reip rescue --rebuild` goes on with the data that is left."
            ),
            Self::Learner { .. } => "Check that the members reach each other on port 2380, without NAT, then run `reip \
                 resume`. It promotes the learner if port 2379 is open to this computer, and otherwise lets it join anew."
                .into(),
            Self::Behind { .. } | Self::PeerUrl { .. } => {
                "Check that the members reach each other on port 2380, without NAT, then run `reip resume`.".into()
            }
            Self::Joining { node, note } => format!(
                "Talos says: {note:?}. {node} looks for etcd on port 2379 of its cluster endpoint: make \
                 that lead to a member, then run `reip resume`, which reboots {node} if it still does not ask."
            ),
            Self::Stranger { address, .. } => {
                format!("Switch off whatever holds {address}, or give it another address, then run `reip resume`.")
            }
            Self::ConfigChanged { .. } => "Going on would overwrite that change. Stop whatever applies configs, \
                 put back the config that reip last sent (they are in the folder beside the state file) and run \
                 `reip resume`; or run `reip rollback`."
                .into(),
            Self::TryReverted { config: Edition::Bridged, via, .. } => format!(
                "Give this computer a route to {via} and run `reip resume`. If the machines must be \
                 carried to the new network, run `reip rollback` and start again with --carry."
            ),
            Self::TryReverted { .. } => "That config cuts this computer off: suspect its gateway or its firewall \
                 rules. Run `reip resume` from a computer that it admits, or `reip rollback`."
                .into(),
            Self::UnknownVoter { member } => {
                format!("Make it leave, or run `talosctl etcd remove-member {member}`; then run `reip resume`.")
            }
            Self::Unremovable { member } => format!(
                "Talos looks for etcd at the cluster endpoint, which may have been that node. Make it lead to a \
                 member, or run `etcdctl member remove {member}`; then run `reip resume`. If neither can be done, \
                 `reip restore` gives the nodes another endpoint, and goes back to the snapshot."
            ),
            Self::Stranded { node } => format!(
                "Nothing was erased, and etcd stays stopped on {node}. If it lacks an image, let it reach a registry \
                 and run `reip resume`. As a last resort, copy off what you need from its /var (hostPath and local \
                 volumes) and run `reip resume --allow-wipe`, which erases all of that."
            ),
            Self::SecondCluster { node, .. } => format!(
                "Whatever was written to it is missing from the real cluster. Run `reip resume`, which stops it, \
                 sets its data aside on {node}, and lets {node} join the real one."
            ),
            Self::OtherCluster { .. } => "reip will not choose between them. Run `reip rescue --dry-run` to see what \
                 each node holds, and then `reip rescue`."
                .into(),
            Self::QuorumLost { .. } => "This release of Talos cannot safely drop that member. Run `reip rescue`, which \
                 rebuilds etcd from that node's own data, erases nothing, and finishes this run."
                .into(),
            Self::TakenOver(_) => "This one changes nothing more. Run `reip status` where the other runs.".into(),
            Self::SurvivorFenced { node } => format!("Run `reip restore --fenced {node}`."),
            Self::FencedButUp { node } => format!("Switch {node} off, then run `reip resume`."),
            Self::RecoveryFailed { node, .. } => format!(
                "Read `talosctl dmesg` on {node}. Then run `reip restore` again, if need be with another --snapshot."
            ),
            Self::Tasks(_) => "Then run `reip resume`. On another computer it needs the talosconfig, the state file \
                 and the folder beside it."
                .into(),
            Self::KubernetesSilent { .. } => "Every step before this one is done. Check that port 6443 of a control plane \
                 is open to this computer and read the API server's log (`talosctl logs -k`), then run `reip resume`."
                .into(),
            Self::Kubernetes(hitch) => hitch.advice(),
            Self::ServersDead { .. } => "No other node has been given them. Bring the servers up and run `reip resume`; \
                 or run `reip rollback` and correct the mapping."
                .into(),
            Self::Unplanned { .. } | Self::Aimless => "This is a bug in reip. Run `reip rollback`.".into(),
        }
    }
}
