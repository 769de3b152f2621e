//! What preflight has to say: each finding with its reason, and its mend.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use jiff::Timestamp;
use serde::Serialize;

use super::Strategy;
use crate::cluster::{MemberId, Node, NodeName, Origin, Version};
use crate::config::{ConfigError, Role};
use crate::text::{count, list};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    /// The plan is refused.
    Blocker,
    Warning,
    Note,
}

/// Displays as its reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Finding {
    // The cluster as it is.
    #[error("{node} cannot be reached: {error}")]
    Unreachable { node: NodeName, error: String },
    #[error("no control plane has a working etcd")]
    NoQuorum,
    #[error("etcd on {node} is not healthy")]
    Unhealthy { node: NodeName },
    #[error("etcd has a learner, {member}, that has not finished joining")]
    Learner { member: MemberId },
    #[error("{node} and {other} list different etcd members")]
    MembersDiffer { node: NodeName, other: NodeName },
    #[error("etcd knows {node} by another name, {listed}")]
    RenamedMember { node: NodeName, listed: NodeName },
    #[error("etcd lists {node} at {}, but it is at {}", list(.listed), list(.actual))]
    StalePeerUrl { node: NodeName, listed: BTreeSet<IpAddr>, actual: BTreeSet<IpAddr> },
    #[error("two machines are called {node}")]
    DuplicateName { node: NodeName },
    #[error("etcd member {member} has raised a {} alarm", if *.corrupt { "CORRUPT" } else { "NOSPACE" })]
    Alarm { member: MemberId, corrupt: bool },
    #[error(
        "{node} sets the etcd flag `{flag}`, which overrides what Talos works out from its address"
    )]
    PinnedEtcdFlag { node: NodeName, flag: String },
    #[error("{node} has a staged config, or is trying one")]
    PendingConfig { node: NodeName },
    #[error(
        "a config was tried on {node} since it booted, so it was not asked to check the new one: that would make a pending try permanent"
    )]
    PossibleTry { node: NodeName },
    #[error("{node} is managed by Omni, which would put its own config back")]
    Omni { node: NodeName },
    #[error("{node} runs Talos {version}; reip knows {} to {}", Version::OLDEST, Version::NEWEST)]
    UnknownVersion { node: NodeName, version: Version },
    #[error("the snapshots need about {} MB beside the state file, and {} MB are free", .needed >> 20, .free >> 20)]
    DiskSpace { needed: u64, free: u64 },
    #[error("cluster discovery is off, so the list of workers may be incomplete (found: {})", list(.found))]
    WorkersUncertain { found: Vec<NodeName> },
    #[error(
        "port 2379 is closed to this computer, so verification cannot compare etcd's cluster ID or the members' hashes"
    )]
    NoDirectEtcd,

    // The mapping against the cluster.
    #[error("line {line} of the mapping moves {old}, which no node has or refers to")]
    UnknownAddress { line: usize, old: String },
    #[error("the mapping has a patch for {name}, and no node has that name")]
    UnknownPatch { name: String },
    #[error("{address} is in use, and line {line} of the mapping has no room for it")]
    DoesNotFit { address: IpAddr, line: usize },
    #[error("{first} ({first_use}) and {second} ({second_use}) would both be {target}")]
    Collision {
        first: IpAddr,
        first_use: String,
        second: IpAddr,
        second_use: String,
        target: IpAddr,
    },
    #[error("{address} would become {target}, which {holder} has and keeps")]
    HeldByNode { address: IpAddr, target: IpAddr, holder: NodeName },
    #[error("{address} would become {target} while {holder} still has it")]
    Overlap { address: IpAddr, target: IpAddr, holder: NodeName },
    #[error(
        "{address} would become {target} while that is still in use, and one of the two is a VIP"
    )]
    VipOverlap { address: IpAddr, target: IpAddr },
    #[error("{} would trade addresses, which takes a free one in between", list(.nodes))]
    NeedsSpare { nodes: Vec<NodeName> },
    #[error("the spare address {address} is in use, or is outside the subnet of {node}")]
    BadSpare { address: IpAddr, node: NodeName },
    #[error("the strategy {strategy} cannot be used: {why}")]
    Unsuited { strategy: Strategy, why: Unsuited },
    #[error("another machine already answers at {target}, where {address} would go")]
    Occupied { address: IpAddr, target: IpAddr },
    #[error("{node} has {address} from {origin}, which a machine config cannot take away")]
    FixedAddress { node: NodeName, address: IpAddr, origin: Origin },
    #[error("the mapping changes the {role} {range}")]
    ClusterRange { role: Role, range: IpNet },
    #[error("the config of {node} cannot be rewritten: {error}")]
    Unwritable { node: NodeName, error: String },
    #[error("{node} refuses its new config: {error}")]
    Rejected { node: NodeName, error: String },

    // The cluster as it would be.
    #[error("{node} would have {address}, the network or broadcast address of its subnet")]
    NotAHost { node: NodeName, address: IpNet },
    #[error(
        "{address} of {node} would lie inside the {role} {range}, which Talos hides from etcd, the kubelet and certificates"
    )]
    InsideClusterRange { node: NodeName, address: IpAddr, role: Role, range: IpNet },
    #[error("the new config of {node} does not give it {address}")]
    AddressMissing { node: NodeName, address: IpAddr },
    #[error(
        "the patch for {node} changes its hostname, which would make it another node to Kubernetes and etcd"
    )]
    Renames { node: NodeName },
    #[error("the {role} {address} would be outside every subnet of {}", list(.nodes))]
    OffLink { role: Role, address: IpAddr, was: IpAddr, nodes: Vec<NodeName> },
    #[error("the {role} {address} is on the network that {} would leave", list(.nodes))]
    LeftBehind { role: Role, address: IpAddr, nodes: Vec<NodeName> },
    #[error("DHCP gives {node} a route to {destination}, which its static config would lack")]
    LeasedRoute { node: NodeName, destination: IpNet },
    #[error(
        "the {role}s of {node} would match none of its addresses, so that service would never start"
    )]
    FilterMatchesNothing { node: NodeName, role: Role },
    #[error("{service} on {node} would use {}, not {}", list(.chosen), list(.intended))]
    FilterChoosesOther {
        node: NodeName,
        service: &'static str,
        chosen: BTreeSet<IpAddr>,
        intended: BTreeSet<IpAddr>,
    },
    #[error("{node} would have no route to {other} at {address}")]
    Disconnected { node: NodeName, other: NodeName, address: IpAddr },
    #[error("the firewall of {node} would shut out {who} ({from}) on port {}", list(.ports))]
    LockedOut { node: NodeName, who: String, from: IpAddr, ports: Vec<u16> },
    #[error(
        "the firewall of {node} admits this computer under an address that it does not have, so reip cannot tell whether it still will"
    )]
    OperatorUnknown { node: NodeName },
    #[error("this computer has no route to {address}, where {node} would be")]
    NoRoute { node: NodeName, address: IpAddr },
    #[error("{node} changes link, so its new address cannot be tried before it reboots")]
    Untried { node: NodeName },
    #[error("{node} could not leave etcd: none of the endpoints that it knows leads to {survivor}")]
    CannotLeave { node: NodeName, survivor: NodeName },
    #[error(
        "{node} could not rejoin etcd: its cluster endpoint would not lead to {survivor}, the member that stays"
    )]
    CannotRejoin { node: NodeName, survivor: NodeName, address: IpAddr },

    // Recovery.
    #[error("{node} does not answer, and may still be running: {error}")]
    Unfenced { node: NodeName, error: String },
    #[error("{node} was declared switched off, but it answers")]
    FencedButUp { node: NodeName },
    #[error("this erases all of /var on {}: etcd's data, images, logs, and any hostPath or local volumes", list(.nodes))]
    NeedsWipe { nodes: Vec<NodeName> },
    #[error("etcd has split: {} each run a cluster of their own", .sides.iter().map(|side| format!("[{}]", list(side))).collect::<Vec<_>>().join(" and "))]
    Split { sides: Vec<Vec<NodeName>> },
    #[error("etcd has no quorum, and changed addresses are not the reason")]
    NotAboutAddresses,
    #[error("no control plane that answers has etcd data")]
    NoData,
    #[error(
        "the snapshot is from {taken:.0}, {minutes_old} min ago, with {} at revision {revision}. Everything written after it is lost: {}",
        count(*.keys, "key"),
        .newest.map_or("no node that answers can tell how much".into(), |newest| format!("the nodes that answer are at revision {newest}"))
    )]
    Loses { taken: Timestamp, minutes_old: i64, keys: u64, revision: i64, newest: Option<i64> },
    #[error("{node} has etcd data, but no member has its name")]
    Unmatched { node: NodeName },
    #[error("the etcd data of {node} could not be saved: {error}")]
    Unsaved { node: NodeName, error: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[serde(rename_all = "kebab-case")]
pub enum Unsuited {
    #[error("it needs three members or more to keep quorum")]
    TooFewMembers,
    #[error("it keeps the cluster running, so the machines cannot be carried")]
    Carried,
    #[error("a node changes link, so it cannot hold both addresses")]
    ChangesLink,
}

impl Finding {
    pub(super) fn unwritable(node: &Node, error: &ConfigError) -> Self {
        Self::Unwritable { node: node.name.clone(), error: error.to_string() }
    }

    pub(super) fn is_collision(&self) -> bool {
        matches!(self, Self::Collision { .. } | Self::HeldByNode { .. })
    }

    pub fn severity(&self) -> Severity {
        match self {
            Self::NoDirectEtcd => Severity::Note,
            Self::PossibleTry { .. }
            | Self::Loses { .. }
            | Self::WorkersUncertain { .. }
            | Self::LeasedRoute { .. }
            | Self::OperatorUnknown { .. }
            | Self::Untried { .. } => Severity::Warning,
            _ => Severity::Blocker,
        }
    }

    pub fn mend(&self) -> String {
        match self {
            Self::Unreachable { .. } => "Bring it back, or open port 50000 to this computer: reip dials each node directly. \
                 If it is gone for good, remove it from the cluster and from the talosconfig's nodes."
                .into(),
            Self::NoQuorum => "If the addresses have changed already, run `reip rescue`.".into(),
            Self::Unhealthy { node } => {
                format!("Read `talosctl service etcd` and `talosctl logs etcd` on {node}. A move needs every member.")
            }
            Self::Learner { .. } | Self::MembersDiffer { .. } | Self::StalePeerUrl { .. } => {
                "If that is still so in a minute, run `reip rescue --dry-run`.".into()
            }
            Self::RenamedMember { node, .. } => format!("Reboot {node}, so that etcd takes its current name."),
            Self::DuplicateName { .. } => "Give one of them another hostname.".into(),
            Self::Alarm { corrupt: true, .. } => "Replace that member, then run `talosctl etcd alarm disarm`.".into(),
            Self::Alarm { .. } => "Run `talosctl etcd defrag`, then `talosctl etcd alarm disarm`.".into(),
            Self::PinnedEtcdFlag { node, .. } => format!("Remove it from cluster.etcd.extraArgs and reboot {node}."),
            Self::PendingConfig { node } => {
                format!("Wait for the try to end, or reboot {node}, or apply its running config again to drop the staged one.")
            }
            Self::PossibleTry { .. } => "Make sure that nobody is trying a config now.".into(),
            Self::Omni { .. } => "Change the addresses in Omni.".into(),
            Self::UnknownVersion { .. } => "Upgrade whichever is older, Talos or reip.".into(),
            Self::DiskSpace { .. } => "Make room, or choose another place with --state.".into(),
            Self::WorkersUncertain { .. } => {
                "Compare with `kubectl get nodes`. Give any other worker an address pair in the mapping, or name it with -n.".into()
            }
            Self::NoDirectEtcd => "Nothing: the move and the check of every key work without it.".into(),

            Self::UnknownAddress { .. } => {
                "Correct or remove that line. If it is a node, it does not answer on port 50000.".into()
            }
            Self::UnknownPatch { .. } => "Use the node's hostname as the key.".into(),
            Self::DoesNotFit { address, .. } => format!("Add `{address}: NEW-ADDRESS` to the mapping."),
            Self::Collision { first: address, .. } | Self::HeldByNode { address, .. } | Self::Occupied { address, .. } => {
                format!("Choose a free address: `{address}: NEW-ADDRESS`.")
            }
            Self::Overlap { .. } => "Use --strategy scale-down without --carry, which moves such nodes in turn.".into(),
            Self::VipOverlap { .. } => "Move the VIP with a mapping of its own.".into(),
            Self::NeedsSpare { .. } | Self::BadSpare { .. } => "Pass --spare ADDRESS with a free address of their subnet.".into(),
            Self::Unsuited { .. } => "Use --strategy scale-down.".into(),
            Self::FixedAddress { origin: Origin::KernelArgument, .. } => {
                "Change `ip=` in the boot loader or the boot image; extraKernelArgs is read only by an install or upgrade. \
                 Better, drop it there and put the address in the machine config first."
                    .into()
            }
            Self::FixedAddress { origin: Origin::Platform, .. } => {
                "Change it where the platform has it: the cloud's or nocloud's network config, or META key 0x0a on bare metal.".into()
            }
            Self::FixedAddress { address, .. } => {
                format!("Something other than Talos adds it, such as SLAAC or kube-vip. Change it there, and add `{address}: keep`.")
            }
            Self::ClusterRange { range, .. } => format!("reip moves node addresses only. Add `{range}: keep` to the mapping."),
            Self::Unwritable { .. } | Self::Rejected { .. } => "Correct the mapping or the node's patch.".into(),

            Self::Unfenced { node, .. } => {
                format!("Bring it back; or switch it off, keep it off until its disk is wiped, and say so with --fenced {node}.")
            }
            Self::FencedButUp { node } => format!("Switch {node} off, or leave --fenced out."),
            Self::NeedsWipe { .. } => "Copy off what you need, then pass --allow-wipe.".into(),
            Self::Split { .. } => "reip will not choose between them. Save each with `talosctl etcd snapshot`, decide which \
                 holds the real data, and run `reip restore --snapshot FILE --allow-wipe` with that one."
                .into(),
            Self::NotAboutAddresses => "Bring the other members back or mend the network between them. If a majority is lost \
                 for good, run `reip rescue --rebuild`."
                .into(),
            Self::Loses { .. } => "If a member with newer data is alive, `reip rescue` loses less. After the restore, restart \
                 pods that watch the Kubernetes API, such as operators."
                .into(),
            Self::NoData => "Name the other control planes with -n, or run `reip restore --snapshot FILE`.".into(),
            Self::Unmatched { .. } => "Give `reip rescue` a mapping with its old and its new address.".into(),
            Self::Unsaved { .. } => "Run this again. reip reboots nothing before it has a copy from every member.".into(),

            Self::NotAHost { .. } | Self::InsideClusterRange { .. } => "Choose another address.".into(),
            Self::AddressMissing { .. } => "Make the node's patch and its address pair agree.".into(),
            Self::Renames { .. } => "Rename it separately, before or after the move.".into(),
            Self::OffLink { role, was, .. } => format!("Add `{was}: NEW-ADDRESS` to the mapping, with the {role} of the new network."),
            Self::LeftBehind { address, .. } => {
                format!("Add `{address}: NEW-ADDRESS` to the mapping, or `{address}: keep` if it is routed from the new network.")
            }
            Self::LeasedRoute { node, .. } => format!("If it is still needed, add it with a patch for {node}."),
            Self::FilterMatchesNothing { .. } => "Add a pair for that subnet to the mapping: `OLD/LENGTH: NEW/LENGTH`.".into(),
            Self::FilterChoosesOther { node, .. } => format!(
                "Set cluster.etcd.advertisedSubnets and machine.kubelet.nodeIP.validSubnets to the new subnet, with a patch for {node}."
            ),
            Self::Disconnected { node, other, .. } => format!("Move {other} too, or give {node} a gateway with a patch."),
            Self::LockedOut { node, from, .. } => {
                format!("Add a pair for the subnet in that rule, or a patch for {node} whose rule admits {from}.")
            }
            Self::OperatorUnknown { .. } => "Check the rules for port 50000 in the diff.".into(),
            Self::NoRoute { .. } => {
                "Give this computer an address in the new network or a route to it. If the machines must be carried there, use --carry.".into()
            }
            Self::Untried { .. } => "Check the switch ports, and have a console at hand.".into(),
            Self::CannotLeave { .. } => "First set the cluster endpoint of all control planes to one control plane's address, or a VIP.".into(),
            Self::CannotRejoin { address, .. } => {
                format!("Add `endpoint: https://{}` to the mapping.", std::net::SocketAddr::new(*address, 6443))
            }
        }
    }
}
