//! What preflight has to say: each finding with its reason, and what to do about it.

mod fix;

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use jiff::Timestamp;
use serde::Serialize;

pub use self::fix::MissingPair;
use super::Strategy;
use crate::config::{ConfigError, Role};
use crate::kubernetes::edits::Manager;
use crate::kubernetes::facts::Ipam;
use crate::mapping::Value;
use crate::model::{Host, Id, Loss, Mark, MemberId, NodeName, Version, count, list};
use crate::talos_move::inventory::{Node, Origin};

/// Displays as its reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Finding {
    // The cluster as it is.
    #[error("{node} cannot be reached: {error}")]
    Unreachable { node: NodeName, error: String },
    #[error("no control plane has a working etcd")]
    NoQuorum,
    #[error("etcd on {node} did not answer in time, although Talos calls it healthy")]
    Late { node: NodeName },
    #[error("another run is not finished: {mark}")]
    Unfinished { mark: Box<Mark>, is_accepted: bool },
    #[error("{node} runs in a container, whose address and reboots are not Talos's to manage")]
    Container { node: NodeName },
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
    #[error("{node} still has settings that an unfinished run of reip has given it")]
    HasOverlay { node: NodeName },
    #[error("{node} is managed by Omni, which would put its own config back")]
    Omni { node: NodeName },
    #[error("{node} belongs to Cluster API, which would go on using its old address or replace it")]
    ClusterApi { node: NodeName },
    #[error("{node} runs Talos {version}; reip knows {} to {}", Version::OLDEST, Version::NEWEST)]
    UnknownVersion { node: NodeName, version: Version },
    #[error("the snapshots need about {} MB beside the state file, and {} MB are free", .needed >> 20, .free >> 20)]
    DiskSpace { needed: u64, free: u64 },
    #[error("cluster discovery is off and Kubernetes does not answer, so the list of workers may be incomplete (found: {})", few(.found))]
    WorkersUncertain { found: Vec<NodeName> },
    #[error(
        "port 2379 is closed to this computer, so verification cannot compare etcd's cluster ID or the members' hashes"
    )]
    NoDirectEtcd,
    #[error(
        "Kubernetes does not answer, so it is neither searched for old addresses nor updated: {error}"
    )]
    KubernetesDown { error: String, is_accepted: bool },
    #[error("Kubernetes also has Nodes that do not run Talos: {}", few(.nodes))]
    ForeignNodes { nodes: Vec<NodeName> },

    // The mapping against the cluster.
    #[error("line {line} of the mapping moves {old}, which no node has or refers to")]
    UnknownAddress { line: usize, old: String, is_certain: bool },
    #[error(
        "line {line} of the mapping moves the range {old}, which is in no machine config and in no pool that reip knows"
    )]
    UnknownRange { line: usize, old: String },
    #[error("the mapping has two patches for {node}")]
    TwoPatches { node: NodeName },
    #[error("the mapping has a patch for {name}, and no node has that name")]
    UnknownPatch { name: String },
    #[error("{old} is in use, and the new side of line {line} of the mapping has no room for it")]
    DoesNotFit { old: String, line: usize },
    #[error(
        "line {line} of the mapping also changes the prefix length of {} from /{} to /{}",
        few(.nodes), .from.prefix_len(), .to.prefix_len()
    )]
    PrefixChanges { line: usize, from: IpNet, to: IpNet, nodes: Vec<NodeName> },
    #[error("{first} ({first_use}) and {second} ({second_use}) would both be {target}")]
    Collision {
        first: IpAddr,
        first_use: String,
        second: IpAddr,
        second_use: String,
        target: IpAddr,
    },
    #[error("{node} is at {new} already, so only the settings that still name {old} change")]
    Arrived { node: NodeName, old: IpAddr, new: IpAddr },
    #[error("{address} would become {target}, which {holder} has and keeps")]
    HeldByNode { address: IpAddr, target: IpAddr, holder: NodeName },
    #[error("{address} would become {target} while {holder} still has it")]
    Overlap { address: IpAddr, target: IpAddr, holder: NodeName },
    #[error(
        "{address} would become {target} while that is still in use, and one of the two is a VIP"
    )]
    VipOverlap { address: IpAddr, target: IpAddr },
    #[error("{} would trade addresses, which takes a free one in between", few(.nodes))]
    NeedsSpare { nodes: Vec<NodeName> },
    #[error("the spare address {address} is in use, or is outside the subnet of {node}")]
    BadSpare { address: IpAddr, node: NodeName },
    #[error("the strategy {strategy} cannot be used: {why}")]
    Unsuited { strategy: Strategy, why: Unsuited },
    #[error("another machine already answers at {target}, where {address} would go")]
    Occupied { address: IpAddr, target: IpAddr },
    #[error("{node} has {address} from {origin}, which a machine config cannot take away")]
    FixedAddress { node: NodeName, address: IpAddr, origin: Origin },
    #[error("the mapping changes the {role} {range}, along with addresses of nodes or servers")]
    ClusterRange { role: Role, range: IpNet },
    #[error("the {role} cannot become {range}: {why}")]
    RangeUnfit { role: Role, range: IpNet, why: Unfit },
    #[error("workloads will be down: {}", if *.role == Role::PodRange {
        "every Node is recreated and every node reboots, and until it has, its pods cannot reach the others"
    } else {
        "every Service gets a new address and every pod is recreated, whatever its disruption budget, and loses its emptyDir volumes"
    })]
    WorkloadOutage { role: Role },
    #[error(
        "{address} would lie inside the load-balancer pool {pool}, which may give it to a Service"
    )]
    InBalancerPool { address: IpAddr, pool: String },
    #[error("a Ceph monitor is known by its address, and these would get another: {}", list(.monitors))]
    CephMonitors { monitors: Vec<String>, are_services: bool, is_accepted: bool },
    #[error("{address} would belong both to a node or VIP and to {service}")]
    ServiceAddress { address: IpAddr, service: Id },
    #[error("Kubernetes holds {} that the move does not change, listed here with storage and networking first", count(*.total, "old address"))]
    Leftovers { total: usize, examples: Vec<String> },
    #[error("{manager} owns {}, and will put the old addresses back unless its source changes too", list(.objects))]
    Managed { manager: Manager, objects: Vec<Id> },
    #[error(
        "Kubernetes does not allow {object} to change, so the run writes a replacement, {file}, into the state's folder"
    )]
    Immutable { object: Id, file: String },
    #[error("the API server would refuse the change to {object}: {why}")]
    ObjectRefused { object: Id, why: String },
    #[error("these pods have no controller, so reip saves them and creates them again at the end: {}", list(.pods))]
    BarePods { pods: Vec<String> },
    #[error("these pods are replaced, and lose what is in their emptyDir volumes: {}", list(.pods))]
    EmptyDir { pods: Vec<String> },
    #[error("these pods mount a volume and ignore cordons, so they would be writing when storage stops: {}", list(.pods))]
    CannotStop { pods: Vec<String> },
    #[error("while the workloads are stopped, these admission webhooks fail closed, and are not asked about Nodes, system namespaces or requests of cluster administrators: {}", list(.names))]
    Webhooks { names: Vec<String> },
    #[error("{} reboot one after another, since {why}", list(.nodes))]
    OneByOne { nodes: Vec<NodeName>, why: String },
    #[error("this plan shrinks etcd, because it cannot keep all members: {why}")]
    ScalesDown { why: String },
    #[error("this is not the plan that was saved: {what}")]
    NotAsSaved { what: String },
    #[error("not all of Kubernetes could be searched for old addresses: {}", list(.unread))]
    Unscanned { unread: Vec<String> },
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
    #[error("{node} and {other} would both have {address}")]
    SharedAddress { node: NodeName, other: NodeName, address: IpAddr },
    #[error("the new config of {node} does not give it {address}")]
    AddressMissing { node: NodeName, address: IpAddr },
    #[error(
        "the patch for {node} changes its hostname, which would make it another node to Kubernetes and etcd"
    )]
    Renames { node: NodeName },
    #[error("the {role} {address} would be outside every subnet of {}", few(.nodes))]
    OffLink { role: Role, address: IpAddr, was: IpAddr, nodes: Vec<NodeName> },
    #[error("{address} ({}) is on the network that {} would leave", list(.roles), few(.nodes))]
    LeftBehind { address: IpAddr, roles: BTreeSet<Role>, is_routed: bool, nodes: Vec<NodeName> },
    #[error("{} would leave the network of {address} and still refer to it ({})", few(.nodes), list(.roles))]
    StillNamed { address: IpAddr, roles: BTreeSet<Role>, nodes: Vec<NodeName> },
    #[error("the {role} {address}, from {origin}, is on the network that {} would leave", few(.nodes))]
    InheritedServer { role: Role, address: IpAddr, origin: Origin, nodes: Vec<NodeName> },
    #[error(
        "the cluster endpoint of {} would lead to {endpoint}, where there would be no control plane; a worker gets its API certificate there",
        few(.nodes)
    )]
    DeadEndpoint { endpoint: IpAddr, control_plane: IpAddr, nodes: Vec<NodeName> },
    #[error(
        "the cluster endpoint of {} would be {endpoint}, which is neither a control plane nor a VIP; a worker that finds no control plane as it boots never starts its API",
        few(.nodes)
    )]
    ForeignEndpoint { endpoint: IpAddr, nodes: Vec<NodeName> },
    #[error("the blackhole route {route} of {node} would swallow all that it sends to {address}")]
    Blackholed { node: NodeName, route: IpNet, address: IpAddr },
    #[error("DHCP gives {node} a route to {destination}, which its static config would lack")]
    LeasedRoute { node: NodeName, destination: IpNet },
    #[error("the {role}s of {node} would not match its new address, so {}", match (*.role == Role::EtcdFilter, *.role == Role::KubeletFilter) {
        (true, _) => "etcd would not start",
        (_, true) => "the kubelet would not start",
        _ => "it would announce none",
    })]
    FilterMatchesNothing { node: NodeName, role: Role, pair: Option<MissingPair> },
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
    LockedOut {
        node: NodeName,
        who: String,
        from: IpAddr,
        ports: Vec<u16>,
        pair: Option<MissingPair>,
    },
    #[error(
        "the firewall of {node} admits this computer under an address that it does not have, so reip cannot tell whether it still will"
    )]
    OperatorUnknown { node: NodeName },
    #[error("this computer has no route to {address}, where {node} would be")]
    NoRoute { node: NodeName, address: IpAddr },
    #[error("{node} changes link, so its new address cannot be tried before it reboots")]
    Untried { node: NodeName },
    #[error("{node} could not leave etcd: none of the endpoints that it knows leads to {survivor}")]
    CannotLeave { node: NodeName, survivor: NodeName, instead: Option<Strategy> },
    #[error("this plan keeps all members, because it cannot shrink etcd: {why}")]
    KeepsMembers { why: String },

    // Recovery.
    #[error("another machine answers at {address}, where {node} would go")]
    Taken { node: NodeName, address: IpAddr },
    #[error("a run has stopped midway, and has left {} on another network than {other}, with no route between them", few(.nodes))]
    Apart { nodes: Vec<NodeName>, other: NodeName, is_vital: bool },
    #[error("{node} does not answer, and may still be running: {error}")]
    Unfenced { node: NodeName, error: String },
    #[error("{node} was declared switched off, but it answers")]
    FencedButUp { node: NodeName },
    #[error("the etcd data of {} is set aside on each node, in /var/lib/etcd-set-aside-TIME, by a privileged container of {}", list(.nodes), list(.images))]
    SetsAside { nodes: Vec<NodeName>, images: BTreeSet<String> },
    #[error("{} hold the data of different etcd clusters, and nothing shows which is the real one", .sides.iter().map(|side| format!("[{}]", list(side))).collect::<Vec<_>>().join(" and "))]
    Split { sides: Vec<Vec<NodeName>> },
    #[error("--data-from names {node}, which is no control plane whose etcd data could be read")]
    NoDataOn { node: NodeName },
    #[error("nothing shows that the snapshot is of this cluster: {why}")]
    ForeignSnapshot { why: &'static str, is_accepted: bool },
    #[error("etcd goes on with the data of {node} alone")]
    GoesOnAlone { node: NodeName },
    #[error(
        "the config of {node} has been changed since reip last set it, at {place}, and reip would have to change that too"
    )]
    ChangedSince { node: NodeName, place: String },
    #[error("etcd has no quorum, and changed addresses are not the reason")]
    NotAboutAddresses,
    #[error(
        "line {line} of the mapping moves {old} to {new}, but the node that had {old}, {node}, is at {actual}"
    )]
    Contradicted { line: usize, old: IpAddr, new: IpAddr, node: NodeName, actual: IpAddr },
    #[error(
        "etcd cannot start on {} until the clock is set, and no answer comes from NTP at {} (DNS: {}; gateway: {})",
        few(.nodes), list(.ntp), list(.resolvers), list(.gateways)
    )]
    NoTime { nodes: Vec<NodeName>, ntp: Vec<Host>, resolvers: Vec<IpAddr>, gateways: Vec<IpAddr> },
    #[error(
        "the node at {address} is named after that address, and so has the name that {other} had before"
    )]
    NameTaken { address: IpAddr, other: IpAddr },
    #[error("{} did not answer, and reip cannot repair a node that it does not reach", few(.nodes))]
    Unreached { nodes: Vec<NodeName>, old_endpoint: Option<IpAddr>, old_gateway: Option<IpAddr> },
    #[error("the cluster endpoint of {} is {endpoint}, where no control plane is and nothing answers", few(.nodes))]
    EndpointGone { endpoint: IpAddr, control_planes: Vec<IpAddr>, nodes: Vec<NodeName> },
    #[error("the gateway {gateway} is outside every subnet of {}, so no route through it works", few(.nodes))]
    GatewayGone { gateway: IpAddr, nodes: Vec<NodeName> },
    #[error("the mapping also moves {}, which a cluster that has quorum does more safely with a planned move", few(.nodes))]
    StillToMove { nodes: Vec<NodeName> },
    #[error(
        "line {line} of the mapping moves {old}, which the cluster did not have before the move"
    )]
    NotOriginal { line: usize, old: String },
    #[error("no control plane that answers has etcd data")]
    NoData,
    #[error(
        "the snapshot {}, with {} at revision {revision}. Everything written after it is lost: {}",
        .taken.zip(*.minutes_old).map_or("is of unknown age".into(), |(taken, old)| format!("is from {taken:.0}, {old} min ago")),
        count(*.keys, "key"),
        .newest.map_or("no node that answers can tell how much".into(), |newest| format!("the nodes that answer are at revision {newest}"))
    )]
    Loses {
        taken: Option<Timestamp>,
        minutes_old: Option<i64>,
        keys: u64,
        revision: i64,
        newest: Option<i64>,
    },
    #[error("{loss}")]
    Drops {
        #[serde(flatten)]
        loss: Loss,
        is_chosen: bool,
    },
    #[error("the snapshot {file} has writes that {node} lacks")]
    SnapshotHasMore { file: String, node: NodeName, is_chosen: bool },
    #[error("{node} has etcd data, but no member has its name")]
    Unmatched { node: NodeName },
    #[error("the etcd data of {node} could not be saved: {error}")]
    Unsaved { node: NodeName, error: String, is_vital: bool },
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
    #[error("not every control plane is a healthy member")]
    MemberDown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Unfit {
    #[error("Kubernetes does not answer")]
    KubernetesDown,
    #[error("pods get their addresses from {ipam}")]
    Ipam { ipam: Ipam },
    #[error("the flag `{flag}` in extraArgs overrides it")]
    Flag { flag: &'static str },
    #[error("it overlaps the {role} {other}")]
    Overlaps { role: Role, other: IpNet },
    #[error("it has no room for {needed} times a /{each}")]
    TooSmall { needed: usize, each: u8 },
    #[error("Kubernetes takes nothing larger than a /{prefix}")]
    TooLarge { prefix: u8 },
    #[error(
        "the Node {node} would have to be deleted, and it has a finalizer or does not run Talos"
    )]
    Irreplaceable { node: NodeName },
}

impl Finding {
    /// The lines that are listed under it.
    pub fn details(&self) -> Vec<String> {
        let Self::Leftovers { total, examples } = self else { return Vec::new() };
        let more = total.saturating_sub(examples.len());
        let more = (more > 0).then(|| format!("and {more} more, which `reip scan MAPPING` lists"));
        examples.iter().cloned().chain(more).collect()
    }

    pub(super) fn unwritable(node: &Node, error: &ConfigError) -> Self {
        Self::Unwritable { node: node.name.clone(), error: error.to_string() }
    }

    pub(super) fn does_not_fit(old: Value, line: usize) -> Self {
        // An interface or a /32 moves as its address does.
        let old = match old {
            Value::Subnet(net) if net != net.trunc() || net == IpNet::from(net.addr()) => {
                Value::Address(net.addr())
            }
            Value::Address(_) | Value::Subnet(_) | Value::Range(..) => old,
        };
        Self::DoesNotFit { old: old.to_string(), line }
    }

    /// Whether a rescue leaves it to the operator.
    pub fn is_left_open(&self) -> bool {
        matches!(
            self,
            Self::Unreached { .. }
                | Self::Apart { .. }
                | Self::EndpointGone { .. }
                | Self::GatewayGone { .. }
                | Self::StillToMove { .. }
        )
    }

    pub(super) fn unreached(&self) -> &[NodeName] {
        if let Self::Unreached { nodes, .. } = self { nodes } else { &[] }
    }

    pub(super) fn is_collision(&self) -> bool {
        matches!(self, Self::Collision { .. } | Self::HeldByNode { .. })
    }
}

/// A few names, and how many more there are.
fn few(nodes: &[NodeName]) -> String {
    match nodes.split_at_checked(4) {
        Some((first, rest)) if rest.len() > 1 => format!("{} and {} more", list(first), rest.len()),
        _ => list(nodes),
    }
}
