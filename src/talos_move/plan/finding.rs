//! What preflight has to say: each finding with its reason, and what to do about it. A line in backticks
//! can be pasted into the mapping.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use derive_more::Display;
use ipnet::IpNet;
use jiff::Timestamp;
use serde::Serialize;

use super::Strategy;
use crate::config::{ConfigError, Role};
use crate::kubernetes::edits::Manager;
use crate::kubernetes::facts::Ipam;
use crate::mapping::Value;
use crate::model::text::first_few;
use crate::model::{
    Advice, Explain, Host, Id, Loss, Mark, MemberId, NodeName, Severity, Url, Version, Vlan, count,
    explained, fences, list,
};
use crate::talos_move::inventory::{Node, Origin};
use crate::talos_move::runbook::Loan;

explained! {
    /// Displays as its reason.
    #[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
    #[serde(tag = "kind", rename_all = "kebab-case")]
    pub enum Finding: Severity {
        // The cluster as it is.
        #[error("{node} cannot be reached: {error}")]
        #[fix(Blocker, "Bring it back, or open its port 50000 to this computer. If it is gone for good, remove it from \
            the cluster and from the talosconfig's nodes.")]
        Unreachable { node: NodeName, error: String },
        #[error("no control plane has a working etcd")]
        #[fix(Blocker, "It may only be starting, so try again first. Then run `reip rescue`, which says why and \
            repairs it.")]
        NoQuorum,
        #[error("etcd on {node} did not answer in time, although Talos calls it healthy")]
        #[fix(Blocker, "The node may be busy. Run this again.")]
        Late { node: NodeName },
        #[error("another run is not finished: {mark}")]
        #[fix({ blocker_unless(*is_accepted) }, "Go to that computer, and run `reip status` and then `reip resume` \
            there. If that state file is lost, run `reip apply MAPPING --take-over`, which plans the rest from where \
            the nodes are.")]
        Unfinished { mark: Box<Mark>, is_accepted: bool },
        #[error("{node} runs in a container, whose address and reboots are not Talos's to manage")]
        #[fix(Blocker, "Create the containers anew on the new network.")]
        Container { node: NodeName },
        #[error("etcd on {node} is not healthy")]
        #[fix(Blocker, "Read `talosctl service etcd` and `talosctl logs etcd` on {node}. A move needs every member.")]
        Unhealthy { node: NodeName },
        #[error("etcd has a learner, {member}, that has not finished joining")]
        #[fix(Blocker, "If that is still so in a minute, run `reip rescue`.")]
        Learner { member: MemberId },
        #[error("{node} and {other} list different etcd members")]
        #[fix(Blocker, "If that is still so in a minute, run `reip rescue`.")]
        MembersDiffer { node: NodeName, other: NodeName },
        #[error("etcd knows {node} by another name, {listed}")]
        #[fix(Blocker, "Reboot {node}, so that etcd takes its current name.")]
        RenamedMember { node: NodeName, listed: NodeName },
        #[error("etcd lists {node} at {}, but it is at {}", list(.listed), list(.actual))]
        #[fix(Blocker, "If that is still so in a minute, run `reip rescue`.")]
        StalePeerUrl { node: NodeName, listed: BTreeSet<IpAddr>, actual: BTreeSet<IpAddr> },
        #[error("two machines are called {node}")]
        #[fix(Blocker, "Give one of them another hostname.")]
        DuplicateName { node: NodeName },
        #[error("etcd member {member} has raised a {} alarm", if *.corrupt { "CORRUPT" } else { "NOSPACE" })]
        #[fix(Blocker if *corrupt, "Replace that member, then run `talosctl etcd alarm disarm`.")]
        #[fix(Blocker, "Run `talosctl etcd defrag`, then `talosctl etcd alarm disarm`.")]
        Alarm { member: MemberId, corrupt: bool },
        #[error("etcd's alarms cannot be read: {error}")]
        #[fix(Blocker, "Run this again. If it still fails, read `talosctl logs etcd` on the control planes.")]
        AlarmsUnknown { error: String },
        #[error("{node} sets the etcd flag `{flag}`, which overrides what Talos works out from its address")]
        #[fix(Blocker, "Remove it from cluster.etcd.extraArgs and reboot {node}.")]
        PinnedEtcdFlag { node: NodeName, flag: String },
        #[error("{node} has a staged config, or is trying one")]
        #[fix(Blocker, "Wait for the try to end. To take up a staged config, reboot {node}; to drop it, apply the \
            running one again.")]
        PendingConfig { node: NodeName },
        #[error("a config was tried on {node} since it booted, so it was not asked to check the new one: that would \
            make a pending try permanent")]
        #[fix(Warning, "Make sure that nobody is trying a config now.")]
        PossibleTry { node: NodeName },
        #[error("{node} still has settings that an unfinished run of reip has given it")]
        #[fix(Blocker, "To finish that move, run `reip apply MAPPING --take-over`. To remove them, run `reip rescue`.")]
        HasOverlay { node: NodeName },
        #[error("{node} is managed by Omni, which would put its own config back")]
        #[fix(Blocker, "Change the addresses in Omni.")]
        Omni { node: NodeName },
        #[error("{node} belongs to Cluster API, which would go on using its old address or replace it")]
        #[fix(Blocker, "Run `reip capi plan` against its management cluster.")]
        ClusterApi { node: NodeName },
        #[error("{node} runs Talos {version}; reip knows {} to {}", Version::OLDEST, Version::NEWEST)]
        #[fix(Blocker, "Upgrade whichever is older, Talos or reip.")]
        UnknownVersion { node: NodeName, version: Version },
        #[error("the snapshots need about {} MB beside the state file, and {} MB are free", .needed >> 20, .free >> 20)]
        #[fix(Blocker, "Make room, or choose another place with --state.")]
        DiskSpace { needed: u64, free: u64 },
        #[error("cluster discovery is off and Kubernetes does not answer, so the list of workers may be incomplete \
            (found: {})", few(.found))]
        #[fix(Warning, "Give any other worker an address pair in the mapping, or add its address to -n (--nodes).")]
        WorkersUncertain { found: Vec<NodeName> },
        #[error("port 2379 is closed to this computer, so verification cannot compare etcd's cluster ID or the \
            members' hashes")]
        #[fix(Note, "Nothing: the move and the check of every key work without it.")]
        NoDirectEtcd,
        #[error("Kubernetes does not answer, so it is neither searched for old addresses nor updated: {error}")]
        #[fix(Blocker if !is_accepted, "Bring it back, or open port 6443 of a control plane to this computer. To move \
            the nodes with no drain, no new kubeconfig and no check of Kubernetes, pass --without-kubernetes.")]
        #[fix(Warning, "The nodes and etcd do not need it. Once it answers, on port 6443 of a control plane or at its \
            endpoint, run `reip apply` again after the move: it then only updates kube-proxy and the CNI.")]
        KubernetesDown { error: String, is_accepted: bool },
        #[error("Kubernetes also has Nodes that do not run Talos: {}", few(.nodes))]
        #[fix(Warning, "Give their kubelets the new endpoint, and move them, yourself.")]
        ForeignNodes { nodes: Vec<NodeName> },

        // The mapping against the cluster.
        #[error("line {line} of the mapping moves {old}, which no node has or refers to")]
        #[fix({ blocker_unless(!is_certain) }, "Correct that line, or remove it if the address is none of the \
            cluster's. If it is a node, it does not answer on port 50000.")]
        UnknownAddress { line: usize, old: String, is_certain: bool },
        #[error("line {line} of the mapping moves the range {old}, which is in no machine config and in no pool that \
            reip knows")]
        #[fix(Warning, "If something in Kubernetes uses it, change it there: `reip scan` finds it.")]
        UnknownRange { line: usize, old: String },
        #[error("the mapping has two patches for {node}")]
        #[fix(Blocker, "Merge them into one file.")]
        TwoPatches { node: NodeName },
        #[error("the mapping has a patch for {name}, and no node has that name")]
        #[fix(Blocker, "Use the node's hostname as the key, or `controlplane`, `worker` or `all`.")]
        UnknownPatch { name: String },
        #[error("{old} is in use, and the new side of line {line} of the mapping has no room for it")]
        #[fix(Blocker, "Add `{old}: NEW` or `{old}: keep` to the mapping.")]
        DoesNotFit { old: String, line: usize },
        #[error("line {line} of the mapping also changes the prefix length of {} from /{} to /{}", few(.nodes),
            .from.prefix_len(), .to.prefix_len())]
        #[fix(Warning if let Some(pair) = MissingPair::keeping_length(*from, *to), "If that is not meant, add {pair} \
            to the mapping.")]
        #[fix(Warning, "If that is not meant, add a pair such as `{}: {}/{}` for each node.", from.addr(), to.addr(),
            from.prefix_len())]
        PrefixChanges { line: usize, from: IpNet, to: IpNet, nodes: Vec<NodeName> },
        #[error("{first} ({first_use}) and {second} ({second_use}) would both be {target}")]
        #[fix(Blocker, "Choose a free address: `{first}: NEW-ADDRESS`.")]
        Collision {
            first: IpAddr,
            first_use: String,
            second: IpAddr,
            second_use: String,
            target: IpAddr,
        },
        #[error("{node} is at {new} already, so only the settings that still name {old} change")]
        #[fix(Note, "Nothing, if that is the node that had the old address.")]
        Arrived { node: NodeName, old: IpAddr, new: IpAddr },
        #[error("{address} would become {target}, which {holder} has and keeps")]
        #[fix(Blocker, "Choose a free address: `{address}: NEW-ADDRESS`.")]
        HeldByNode { address: IpAddr, target: IpAddr, holder: NodeName },
        #[error("{address} would become {target} while {holder} still has it")]
        #[fix(Blocker, "Use --strategy scale-down without --carry, which moves such nodes in turn.")]
        Overlap { address: IpAddr, target: IpAddr, holder: NodeName },
        #[error("{address} would become {target} while that is still in use, and one of the two is a VIP")]
        #[fix(Blocker, "Move the VIP with a mapping of its own.")]
        VipOverlap { address: IpAddr, target: IpAddr },
        #[error("{} would trade addresses, which takes a free one in between", few(.nodes))]
        #[fix(Blocker, "Pass --spare ADDRESS with a free address of their subnet.")]
        NeedsSpare { nodes: Vec<NodeName> },
        #[error("the spare address {address} is in use, or is outside the subnet of {node}")]
        #[fix(Blocker, "Pass --spare ADDRESS with a free address of their subnet.")]
        BadSpare { address: IpAddr, node: NodeName },
        #[error("the strategy {strategy} cannot be used: {why}")]
        #[fix(Blocker, "Use --strategy scale-down.")]
        Unsuited { strategy: Strategy, why: Unsuited },
        #[error("another machine already answers at {target}, where {address} would go")]
        #[fix(Blocker, "Choose a free address: `{address}: NEW-ADDRESS`.")]
        Occupied { address: IpAddr, target: IpAddr },
        #[error("{node} has {address} from {origin}, which a machine config cannot take away")]
        #[fix(Blocker if *origin == Origin::KernelArgument, "Change `ip=` in the boot loader or the boot image; \
            extraKernelArgs is read only by an install or upgrade. Better, drop it there and put the address in the \
            machine config first.")]
        #[fix(Blocker if *origin == Origin::Platform, "`reip apply` moves it, unless another node is to get that \
            address: then move {node} with a mapping of its own first. If the platform asks for DHCP, add \
            `dhcp: keep` to the mapping.")]
        #[fix(Blocker, "Something other than Talos adds it, such as SLAAC or kube-vip. Change it there, and add \
            `{address}: keep`.")]
        FixedAddress { node: NodeName, address: IpAddr, origin: Origin },
        #[error("the mapping changes the {role} {range}, along with addresses of nodes or servers")]
        #[fix(Blocker, "Add `{range}: keep` to the mapping, and move the range with a mapping of its own.")]
        ClusterRange { role: Role, range: IpNet },
        #[error("the {role} cannot become {range}: {why}")]
        #[fix({ why.explain().0 }, "{}", why.explain().1)]
        RangeUnfit { role: Role, range: IpNet, why: Unfit },
        #[error("workloads will be down: {}", if *.role == Role::PodRange {
            "every Node is recreated and every node reboots, and until it has, its pods cannot reach the others"
        } else {
            "every Service gets a new address and every pod is recreated, whatever its disruption budget, and loses \
             its emptyDir volumes"
        })]
        #[fix(Warning if *role == Role::PodRange, "Choose a maintenance window; --parallel shortens it. A range that \
            contains the old one needs no outage.")]
        #[fix(Warning, "Choose a maintenance window. A larger range that begins at the same address needs no outage.")]
        WorkloadOutage { role: Role },
        #[error("{address} would lie inside the load-balancer pool {pool}, which may give it to a Service")]
        #[fix(Blocker, "Choose another address, or take it out of the pool first.")]
        InBalancerPool { address: IpAddr, pool: String },
        #[error("a Ceph monitor is known by its address, and these would get another: {}", list(.monitors))]
        #[fix({ blocker_unless(*is_accepted) } if *are_services, "These are addresses of Services, which all change at \
            once, so Ceph would lose quorum. First set `spec.network.provider: host` in the CephCluster, and wait \
            until Rook has failed every monitor over. Or be ready to rebuild the monitor map, and pass \
            --move-ceph-monitors.")]
        #[fix({ blocker_unless(*is_accepted) }, "If a majority of them change at once, Ceph loses quorum. Move one \
            node at a time and let Rook fail its monitor over, or be ready to rebuild the monitor map; then pass \
            --move-ceph-monitors.")]
        CephMonitors { monitors: Vec<String>, are_services: bool, is_accepted: bool },
        #[error("{address} would belong both to a node or VIP and to {service}")]
        #[fix(Blocker, "Choose another address for one of them, with a pair of its own.")]
        ServiceAddress { address: IpAddr, service: Id },
        #[error("Kubernetes holds {} that the move does not change, listed here with storage and networking first",
            count(*.total, "old address"))]
        #[fix(Warning, "Change them where they come from, such as in Git or in Helm values.")]
        Leftovers { total: usize, examples: Vec<String> },
        #[error("{manager} owns {}, and will put the old addresses back unless its source changes too", list(.objects))]
        #[fix(Warning, "Change its values or manifests with `reip rewrite MAPPING DIR --in-place`. If it syncs by \
            itself, suspend it now, and push the change after the move.")]
        Managed { manager: Manager, objects: Vec<Id> },
        #[error("these would undo the run's changes, so it suspends them: {}", list(.owners))]
        #[fix(Note, "Push nothing yet. Where a source must change, the run ends by asking you for that, and \
            `reip resume` then lets them sync again.")]
        Suspends { owners: Vec<Id> },
        #[error("these name a link that not all nodes leave for the same one: {}", list(.objects))]
        #[fix(Warning, "Add the new links to them yourself, before the move.")]
        DivergingLinks { objects: Vec<Id> },
        #[error("these disruption budgets let no pod stop just now, and may hold a reboot back: {}", list(.budgets))]
        #[fix(Warning, "Longhorn and some database operators make way once a node is cordoned. Relax any other before \
            the move. With --no-drain, reip heeds no budget.")]
        SpentBudgets { budgets: Vec<String> },
        #[error("{} are down at the same time, although {why}", few(.nodes))]
        #[fix(Warning if writers.is_empty(), "Stop what depends on those pods first, or use a strategy that reboots \
            one node at a time.")]
        #[fix(Warning, "Choose a maintenance window. reip cordons all Nodes and first stops these pods, which mount a \
            volume: {}. Applications start again at the end, after the storage.", first_few(writers.iter()))]
        AllReplicasDown { nodes: Vec<NodeName>, why: String, writers: Vec<String> },
        #[error("Kubernetes does not allow {object} to change, so the run writes a replacement, {file}, into the \
            state's folder")]
        #[fix(Warning if object.kind == "PersistentVolume", "If its server stays where it is, add `ADDRESS: keep` to \
            the mapping. Otherwise replace it after the move, which keeps its data and its claim: 1. Stop the pods \
            that use it. 2. Run `kubectl patch pv NAME -p \
            '{{\"spec\":{{\"persistentVolumeReclaimPolicy\":\"Retain\"}}}}'`. 3. Run `kubectl delete pv NAME \
            --wait=false`. 4. Run `kubectl patch pv NAME --type merge -p '{{\"metadata\":{{\"finalizers\":null}}}}'`. \
            5. Run `kubectl create -f FILE`, and start the pods. The new volume has the policy Retain.")]
        #[fix(Warning, "After the move, run `kubectl replace --force -f FILE`. Volumes that exist already are not \
            touched.")]
        Immutable { object: Id, file: String },
        #[error("the API server would refuse the change to {object}: {why}")]
        #[fix(Blocker, "Correct the mapping, the object, or the rule that refuses it.")]
        ObjectRefused { object: Id, why: String },
        #[error("these pods have no controller, so reip saves them and creates them again at the end: {}", list(.pods))]
        #[fix(Note, "They start from the beginning, on the same node.")]
        BarePods { pods: Vec<String> },
        #[error("these pods are replaced, and lose what is in their emptyDir volumes: {}", list(.pods))]
        #[fix(Warning, "Copy out what you need, with `kubectl cp`.")]
        EmptyDir { pods: Vec<String> },
        #[error("these pods mount a volume and ignore cordons, so they would be writing when storage stops: {}",
            list(.pods))]
        #[fix(Blocker, "Scale them down until the move is over. Give a DaemonSet a nodeSelector that no Node has.")]
        CannotStop { pods: Vec<String> },
        #[error("while the workloads are stopped, these admission webhooks fail closed, and are not asked about Nodes, \
            system namespaces or requests of cluster administrators: {}", list(.names))]
        #[fix(Warning, "reip restores them before the applications start. If anything but Flux or Argo CD would undo \
            the change, suspend it.")]
        Webhooks { names: Vec<String> },
        #[error("{} reboot one after another, since {why}", list(.nodes))]
        #[fix(Note, "Nothing. With those pods on workers, the move would be shorter.")]
        OneByOne { nodes: Vec<NodeName>, why: String },
        #[error("this plan shrinks etcd, because it cannot keep all members: {why}")]
        #[fix(Warning, "To keep more copies of the data, fix that first.")]
        ScalesDown { why: String },
        #[error("this is not the plan that was saved: {what}")]
        #[fix(Blocker, "Undo that change, or save the plan again with --out, and have it approved.")]
        NotAsSaved { what: String },
        #[error("not all of Kubernetes could be searched for old addresses: {}", list(.unread))]
        #[fix(Warning, "`reip scan MAPPING` says why.")]
        Unscanned { unread: Vec<String> },
        #[error("the config of {node} cannot be rewritten: {error}")]
        #[fix(Blocker, "Correct the mapping or the node's patch.")]
        Unwritable { node: NodeName, error: String },
        #[error("{node} refuses its new config: {error}")]
        #[fix(Blocker, "Correct the mapping or the node's patch.")]
        Rejected { node: NodeName, error: String },

        // The cluster as it would be.
        #[error("{node} would have {address}, the network or broadcast address of its subnet")]
        #[fix(Blocker, "Choose another address.")]
        NotAHost { node: NodeName, address: IpNet },
        #[error("{address} of {node} would lie inside the {role} {range}, which Talos hides from etcd, the kubelet and \
            certificates")]
        #[fix(Blocker, "Choose another address.")]
        InsideClusterRange { node: NodeName, address: IpAddr, role: Role, range: IpNet },
        #[error("{node} and {other} would both have {address}")]
        #[fix(Blocker, "Take it out of one of their patches.")]
        SharedAddress { node: NodeName, other: NodeName, address: IpAddr },
        #[error("the new config of {node} does not give it {address}")]
        #[fix(Blocker, "Make the node's patch and its address pair agree.")]
        AddressMissing { node: NodeName, address: IpAddr },
        #[error("the patch for {node} changes its hostname, which would make it another node to Kubernetes and etcd")]
        #[fix(Blocker, "Rename it separately, before or after the move.")]
        Renames { node: NodeName },
        #[error("the {role} {address} would be outside every subnet of {}", few(.nodes))]
        #[fix(Blocker, "Give it a pair of its own, `{was}: NEW-ADDRESS`, with the {role} of the new network. If that \
            differs between nodes, use patches.")]
        OffLink { role: Role, address: IpAddr, was: IpAddr, nodes: Vec<NodeName> },
        #[error("{address} ({}) is on the network that {} would leave", list(.roles), few(.nodes))]
        #[fix(Blocker if *is_routed, "Add `{address}: NEW-ADDRESS` to the mapping, or `{address}: keep` if it is \
            routed from the new network.")]
        #[fix(Blocker, "Add `{address}: NEW-ADDRESS` to the mapping. It cannot be kept, as no route would lead there.")]
        LeftBehind { address: IpAddr, roles: BTreeSet<Role>, is_routed: bool, nodes: Vec<NodeName> },
        #[error("{} would leave the network of {address} and still refer to it ({})", few(.nodes), list(.roles))]
        #[fix(Warning, "Add `{address}: NEW-ADDRESS` to the mapping, or `{address}: keep` if it is routed from the new \
            network.")]
        StillNamed { address: IpAddr, roles: BTreeSet<Role>, nodes: Vec<NodeName> },
        #[error("the {role} {address}, from {origin}, is on the network that {} would leave", few(.nodes))]
        #[fix(Blocker, "Add `{}: [NEW-ADDRESS]` to the mapping.",
            if *role == Role::Resolver { "nameservers" } else { "ntp" })]
        InheritedServer { role: Role, address: IpAddr, origin: Origin, nodes: Vec<NodeName> },
        #[error("the cluster endpoint of {} would lead to {endpoint}, where there would be no control plane; a worker \
            gets its API certificate there", few(.nodes))]
        #[fix(Blocker, "Set `endpoint: https://{}` in the mapping.", SocketAddr::new(*control_plane, *port))]
        DeadEndpoint { endpoint: IpAddr, control_plane: IpAddr, port: u16, nodes: Vec<NodeName> },
        #[error("the cluster endpoint of {} would be {endpoint}, which is neither a control plane nor a VIP; a worker \
            that finds no control plane as it boots never starts its API", few(.nodes))]
        #[fix(Warning, "Make sure that a load balancer there forwards port 6443 to the new addresses.")]
        ForeignEndpoint { endpoint: IpAddr, nodes: Vec<NodeName> },
        #[error("the blackhole route {route} of {node} would swallow all that it sends to {address}")]
        #[fix(Blocker, "Remove or narrow that route with a patch for {node}.")]
        Blackholed { node: NodeName, route: IpNet, address: IpAddr },
        #[error("the cluster endpoint would be {endpoint}, but {why}")]
        #[fix(Blocker, "Correct the mapping, or make that lead to the control planes first. The kubeconfig will name \
            it, so it must work from this computer too.")]
        SilentEndpoint { endpoint: Url, why: String },
        #[error("the patch for {node} turns DHCP off on {link}, which would lose {}",
            if *.keeps_address { "its gateway".into() } else { .address.to_string() })]
        #[fix(Blocker, "Talos runs DHCP unasked only where the config is silent. Add `dhcp: true` to that interface in \
            the patch, or a DHCPv4Config. For a VIP, `vip: ADDRESS` in the mapping needs no patch.")]
        EndsDhcp { node: NodeName, link: String, address: IpAddr, keeps_address: bool },
        #[error("{node} would have {address} on two links, {}", .links.join(" and "))]
        #[fix(Blocker, "A patch adds to what the pairs have moved. For a VLAN, write `vlan: ID` in the mapping instead.")]
        OnTwoLinks { node: NodeName, address: IpAddr, links: Vec<String> },
        #[error("{link} of {node} would carry a VLAN, and be down after the next boot")]
        #[fix(Blocker, "Add a LinkConfig for {link} to the patch, or write `vlan: ID` in the mapping instead.")]
        ParentDown { node: NodeName, link: String },
        #[error("`vlan: {vlan}` cannot be done for {}: {why}", few(.nodes))]
        #[fix(Blocker if *why == NoVlan::NotStatic, "Remove `dhcp: keep`, so that the address becomes static. For an \
            address from cloud-init, set the tag on the hypervisor, and use --carry.")]
        #[fix(Blocker, "Add a pair that takes them to the subnet of that VLAN, or remove the line. A subnet cannot be \
            tried on a second link while it is on the first.")]
        Vlan { vlan: Vlan, why: NoVlan, nodes: Vec<NodeName> },
        #[error("the VIP {vip} would be in no subnet of {}", few(.nodes))]
        #[fix(Blocker, "Choose a free address in the subnet that all control planes share.")]
        VipOffLink { vip: IpAddr, nodes: Vec<NodeName> },
        #[error("the VIP {vip} is in use: {by}")]
        #[fix(Blocker, "Choose a free address in the subnet that all control planes share.")]
        VipTaken { vip: IpAddr, by: String },
        #[error("the gateway {gateway} of {} comes from {origin}, and would stay as it is", few(.nodes))]
        #[fix(Blocker if *origin == Origin::Dhcp, "Make the leases static first, with a mapping of the one line \
            `dhcp: pin`. If you change the gateway on the DHCP server, add `dhcp: keep` to this one.")]
        #[fix(Blocker, "Change it there, and reboot one node after another. Then run this again.")]
        InheritedGateway { gateway: IpAddr, origin: Origin, nodes: Vec<NodeName> },
        #[error("the kernel arguments of {} change, and take effect only with the next upgrade", few(.nodes))]
        #[fix(Warning, "Until then, each boot has the old ones. Afterwards, run `talosctl upgrade` on each node, with \
            the image that it has now.")]
        KernelArguments { nodes: Vec<NodeName> },
        #[error("the {role}s would go from {} to {}, which adds, drops or reorders an IP family", list(.from), list(.to))]
        #[fix(Blocker, "reip does not do that: Nodes, Services, kube-proxy and the CNI would keep the families that \
            they have. Take the ranges out of the patch, and follow your CNI's manual.")]
        Families { role: Role, from: Vec<IpNet>, to: Vec<IpNet> },
        #[error("the {role}s of {node} would not match its new address, so {}", match .role {
            Role::EtcdFilter => "etcd would not start",
            Role::KubeletFilter => "the kubelet would not start",
            _ => "it would announce none",
        })]
        #[fix(Blocker if let Some(pair) = pair, "Add {pair} to the mapping, or correct that subnet with a patch.")]
        #[fix(Blocker, "Correct them with a patch for {node}.")]
        FilterMatchesNothing { node: NodeName, role: Role, pair: Option<MissingPair> },
        #[error("{service} on {node} would use {}, not {}", list(.chosen), list(.intended))]
        #[fix(Blocker, "Set cluster.etcd.advertisedSubnets and machine.kubelet.nodeIP.validSubnets to the new subnet, \
            with a patch for {node}.")]
        FilterChoosesOther {
            node: NodeName,
            service: &'static str,
            chosen: BTreeSet<IpAddr>,
            intended: BTreeSet<IpAddr>,
        },
        #[error("{node} would have no route to {other} at {address}")]
        #[fix(Blocker, "Keep {node} and {other} on one network, or give {node} a gateway with a patch.")]
        Disconnected { node: NodeName, other: NodeName, address: IpAddr },
        #[error("the firewall of {node} would shut out {who} ({from}) on port {}", list(.ports))]
        #[fix(Blocker if let Some(pair) = pair, "Add {pair} to the mapping, or correct that subnet with a patch.")]
        #[fix(Blocker, "Give {node} a patch whose rule admits {from}.")]
        LockedOut {
            node: NodeName,
            who: String,
            from: IpAddr,
            ports: Vec<u16>,
            pair: Option<MissingPair>,
        },
        #[error("the firewall of {node} admits this computer under an address that it does not have, so reip cannot \
            tell whether it still will")]
        #[fix(Warning, "Check the rules for port 50000 in the diff.")]
        OperatorUnknown { node: NodeName },
        #[error("this computer has no route to {address}, where {node} would be")]
        #[fix(Blocker, "Give this computer a route to the new network, or a free address there, as with {command}. If \
            the machines must be carried there, use --carry.")]
        NoRoute { node: NodeName, address: IpAddr, command: String },
        #[error("this computer is not in {subnet}, and gets no answer from there")]
        #[fix(Warning, "Unless a router leads there, the run stops at its first try. Give this computer a free address \
            there, as with {command}. If the machines must be carried there, use --carry.")]
        NoAnswer { subnet: IpNet, command: String },
        #[error("reip cannot see through the proxy whether it has a route to the new addresses, whether firewalls will \
            admit it, or whether another machine has one of them")]
        #[fix(Warning, "Check that from the proxy's host. Each node still tries its new address before it reboots.")]
        Proxied,
        #[error("the new links of {node} cannot be tried before it reboots, since that would take away an address that \
            is in use")]
        #[fix(Warning, "Check the switch ports, and have a console at hand.")]
        Untried { node: NodeName },
        #[error("{node} could not leave etcd: none of the endpoints that it knows leads to {survivor}")]
        #[fix(Blocker if let Some(strategy) = instead, "Run `reip apply MAPPING --strategy {strategy}`, in which no \
            member leaves.")]
        #[fix(Blocker, "First set the cluster endpoint of all control planes to one control plane's address, or turn \
            on discovery.")]
        CannotLeave { node: NodeName, survivor: NodeName, instead: Option<Strategy> },
        #[error("this plan keeps all members, because it cannot shrink etcd: {why}")]
        #[fix(Note, "Nothing. The outage is as shown above.")]
        KeepsMembers { why: String },

        // Recovery.
        #[error("another machine answers at {address}, where {node} would go")]
        #[fix(Blocker, "Switch it off or give it another address, and run this again.")]
        Taken { node: NodeName, address: IpAddr },
        #[error("a run has stopped midway, and has left {} on another network than {other}, with no route between them",
            few(.nodes))]
        #[fix({ blocker_unless(!is_vital) }, "Run `reip COMMAND MAPPING` with the mapping of that move, which takes \
            them the rest of the way.")]
        Apart { nodes: Vec<NodeName>, other: NodeName, is_vital: bool },
        #[error("{node} does not answer, and may still be running: {error}")]
        #[fix(Blocker, "Bring it back; or switch it off, keep it off until its disk is wiped, and say so with --fenced \
            {node}.")]
        Unfenced { node: NodeName, error: String },
        #[error("{node} was declared switched off, but it answers")]
        #[fix(Blocker, "Switch {node} off, or leave --fenced out.")]
        FencedButUp { node: NodeName },
        #[error("the etcd data of {} is set aside on each node, in /var/lib/etcd-set-aside-TIME, by a privileged \
            container of {}", list(.nodes), list(.images))]
        #[fix(Note, "Nothing is erased. reip says at the end where that data is. --set-aside-image names another \
            image.")]
        SetsAside { nodes: Vec<NodeName>, images: BTreeSet<String> },
        #[error("{} hold the data of different etcd clusters, and nothing shows which is the real one",
            .sides.iter().map(|side| format!("[{}]", list(side))).collect::<Vec<_>>().join(" and "))]
        #[fix(Blocker, "reip will not choose between them, and quorum proves nothing. Compare what each holds, then \
            name a node with the real data: `reip rescue --data-from NODE`. The other data is set aside.")]
        Split { sides: Vec<Vec<NodeName>> },
        #[error("--data-from names {node}, which is no control plane whose etcd data could be read")]
        #[fix(Blocker, "Without --data-from, `reip rescue --dry-run` shows what each node holds.")]
        NoDataOn { node: NodeName },
        #[error("nothing shows that the snapshot is of this cluster: {why}")]
        #[fix({ blocker_unless(*is_accepted) }, "Check the file and the talosconfig's context. If this snapshot is \
            meant, pass --from-another-cluster.")]
        ForeignSnapshot { why: &'static str, is_accepted: bool },
        #[error("etcd goes on with the data of {node} alone")]
        #[fix(Warning, "If the other members can be brought back, do that instead.")]
        GoesOnAlone { node: NodeName },
        #[error("the config of {node} has been changed since reip last set it, at {place}, and reip would have to \
            change that too")]
        #[fix(Blocker, "Take that one change back with `talosctl edit machineconfig`, and run this again. Other \
            changes are kept.")]
        ChangedSince { node: NodeName, place: String },
        #[error("etcd has no quorum, and changed addresses are not the reason")]
        #[fix(Blocker, "It may only be electing a leader, so run this again first. Then bring the other members back \
            or fix the network between them. If a majority is lost for good, run `reip rescue --rebuild`.")]
        NotAboutAddresses,
        #[error("line {line} of the mapping moves {old} to {new}, but the node that had {old}, {node}, is at {actual}")]
        #[fix(Blocker, "Change it to `{old}: {actual}` or remove it, and run `reip rescue MAPPING`. reip knows each \
            member by its etcd data.")]
        Contradicted { line: usize, old: IpAddr, new: IpAddr, node: NodeName, actual: IpAddr },
        #[error("etcd cannot start on {} until the clock is set, and no answer comes from NTP at {} (DNS: {}; gateway: \
            {})", few(.nodes), list(.ntp), list(.resolvers), list(.gateways))]
        #[fix(Blocker, "A rebuild cannot help, and the data is safe. Bring back {} or the way there, and etcd starts \
            by itself. Otherwise write a mapping with {}`ntp: [NEW-ADDRESS]`, and run `reip rescue MAPPING`.",
            list(ntp),
            gateways.first().map_or(String::new(), |old| format!("`{old}: NEW-ADDRESS` for a new router, or ")))]
        NoTime { nodes: Vec<NodeName>, ntp: Vec<Host>, resolvers: Vec<IpAddr>, gateways: Vec<IpAddr> },
        #[error("the node at {address} is named after that address, and so has the name that {other} had before")]
        #[fix(Blocker, "Write a mapping with `OLD-ADDRESS: {address}` for that node, and run `reip rescue MAPPING`, \
            which gives it its old name back.")]
        NameTaken { address: IpAddr, other: IpAddr },
        #[error("{} did not answer, and reip cannot repair a node that it does not reach", few(.nodes))]
        #[fix(Warning, "Bring it back.{} Then run `reip rescue`. If it has another address or name now, add \
            `OLD-ADDRESS: NEW-ADDRESS` for it to a mapping, and run `reip rescue MAPPING`. If it is gone for good, run `reip rescue{}`.",
            loan.as_ref().map_or(String::new(), |loan| how_to_certify(loan, *old_gateway)), fences(nodes))]
        Unreached { nodes: Vec<NodeName>, loan: Option<Loan>, old_gateway: Option<IpAddr> },
        #[error("{}", .node.as_ref().map_or(
            format!("the VIP {old} is outside the subnet of the control planes, and moves to {new}, which is free"),
            |node| format!("nothing answers at the cluster endpoint {old}, so reip takes it for the old address of \
                {node}, which is at {new}")))]
        #[fix(Warning, "{}To choose otherwise, write a mapping with `{old}: NEW-ADDRESS` or `{old}: keep`, and run \
            `reip rescue MAPPING`.", if node.is_none() { format!("Keep DHCP from giving out {new}. ") } else { "".into() })]
        Proposed { old: IpAddr, new: IpAddr, node: Option<NodeName> },
        #[error("the VIP {vip} is outside every subnet of {}", few(.nodes))]
        #[fix(Warning, "Write a mapping with `{vip}: NEW-ADDRESS`, for a free address in their subnet, and run \
            `reip rescue MAPPING`. If it is routed to them, write `{vip}: keep`.")]
        VipGone { vip: IpAddr, nodes: Vec<NodeName> },
        #[error("Kubernetes has a second Node for each machine that gets its old name back: {}", list(.nodes))]
        #[fix(Warning, "After the rescue, run `kubectl delete node {}`.", list(nodes).replace(',', ""))]
        SecondNodes { nodes: Vec<NodeName> },
        #[error("DHCP may change the address of {} again", few(.nodes))]
        #[fix(Note, "Reserve the addresses on the DHCP server. Or make them static after the rescue: write `dhcp: pin` \
            into pin.yaml, and run `reip apply pin.yaml`.")]
        Leased { nodes: Vec<NodeName> },
        #[error("the cluster endpoint of {} is {endpoint}, where no control plane is and nothing answers", few(.nodes))]
        #[fix(Warning, "If a control plane had that address, write a mapping with `{endpoint}: {}`, and run \
            `reip rescue MAPPING`. If another pair ends there already, write `endpoint: https://NEW-ADDRESS:6443` \
            instead. If it is a load balancer that only the nodes can reach, write `{endpoint}: keep`.",
            if let [only] = control_planes[..] { only.to_string() } else { "NEW-ADDRESS".into() })]
        EndpointGone { endpoint: IpAddr, control_planes: Vec<IpAddr>, nodes: Vec<NodeName> },
        #[error("the gateway {gateway} is outside every subnet of {}, so no route through it works", few(.nodes))]
        #[fix(Warning, "Write a mapping with `{gateway}: NEW-ADDRESS`, and run `reip rescue MAPPING`. If the nodes do \
            not need it, write `{gateway}: keep`.")]
        GatewayGone { gateway: IpAddr, nodes: Vec<NodeName> },
        #[error("the mapping also moves {}, which a cluster that has quorum does more safely with a planned move",
            few(.nodes))]
        #[fix(Warning, "Run `reip apply MAPPING`.")]
        StillToMove { nodes: Vec<NodeName> },
        #[error("line {line} of the mapping moves {old}, which the cluster did not have before the move")]
        #[fix(Blocker, "Keep the original addresses on the left side, and change only the right side.")]
        NotOriginal { line: usize, old: String },
        #[error("no control plane that answers has etcd data")]
        #[fix(Blocker, "Name the other control planes with -n, or run `reip restore --snapshot FILE`.")]
        NoData,
        #[error("the snapshot {}, with {} at revision {revision}. Everything written after it is lost: {}",
            .taken.zip(*.minutes_old).map_or("is of unknown age".into(), |(taken, old)| {
                format!("is from {taken:.0}, {old} min ago")
            }),
            count(*.keys, "key"),
            .newest.map_or("no node that answers can tell how much".into(), |newest| {
                format!("the nodes that answer are at revision {newest}")
            }))]
        #[fix(Warning, "If a member with newer data is alive, `reip rescue` loses less.")]
        Loses {
            taken: Option<Timestamp>,
            minutes_old: Option<i64>,
            keys: u64,
            revision: i64,
            newest: Option<i64>,
        },
        #[error("{loss}")]
        #[fix(Warning if *is_chosen, "Your yes is for this loss alone. reip stops if it finds more.")]
        #[fix(Blocker if matches!(loss, Loss::Unread { .. }), "Such data counts as the newest. Fix what kept reip from \
            copying it, and run `reip rescue`. If that node's files are damaged, name a node with the real data: \
            `reip rescue --data-from NODE`.")]
        #[fix(Blocker, "Compare what each node holds, then name one with the real data: \
            `reip rescue --data-from NODE`.")]
        Drops {
            #[serde(flatten)]
            loss: Loss,
            is_chosen: bool,
        },
        #[error("the snapshot {file} has writes that {node} lacks")]
        #[fix(Warning if *is_chosen, "Your yes is for this loss alone. reip stops if it finds more.")]
        #[fix(Blocker, "If another control plane has those writes, bring it back and run this again. Otherwise go back \
            to the snapshot with `reip restore`, or give them up with `reip rescue --data-from {node}`.")]
        SnapshotHasMore { file: String, node: NodeName, is_chosen: bool },
        #[error("{node} has etcd data, but no member has its name")]
        #[fix(Blocker, "Write a mapping with its old and its new address, and run `reip rescue MAPPING`.")]
        Unmatched { node: NodeName },
        #[error("the etcd data of {node} could not be saved: {error}")]
        #[fix(Blocker if *is_vital, "Fix what kept reip from copying it, and run this again. If that node's files are \
            damaged, name a node with the real data: `reip rescue --data-from NODE`.")]
        #[fix(Warning, "It may be newer than what reip has. If it matters, run this again before you agree.")]
        Unsaved { node: NodeName, error: String, is_vital: bool },
    }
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, thiserror::Error)]
#[serde(rename_all = "kebab-case")]
pub enum NoVlan {
    #[error("they stay in their subnet")]
    SameSubnet,
    #[error("their addresses are not in their configs")]
    NotStatic,
}

explained! {
    #[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
    #[serde(tag = "kind", rename_all = "kebab-case")]
    pub enum Unfit: Severity {
        #[error("Kubernetes does not answer")]
        #[fix(Blocker, "Bring it back, or open port 6443 of a control plane to this computer.")]
        KubernetesDown,
        #[error("pods get their addresses from {ipam}")]
        #[fix(Blocker if *ipam == Ipam::Cilium, "reip does not drive those. Add the new range to Cilium's pool list, \
            as its manual describes, and leave the pair out of the mapping.")]
        #[fix(Blocker if *ipam == Ipam::Calico, "reip does not drive those. Add an IPPool with the new range, disable \
            the old one and recreate the pods, as Calico's manual describes; leave the pair out of the mapping.")]
        #[fix(Blocker, "reip moves the pod range of flannel, and of Cilium with `ipam: kubernetes`. Follow your CNI's \
            manual, and leave the pair out of the mapping.")]
        Ipam { ipam: Ipam },
        #[error("the flag `{flag}` in extraArgs overrides it")]
        #[fix(Blocker, "Remove that flag first, and state the range in podSubnets or serviceSubnets.")]
        Flag { flag: &'static str },
        #[error("it overlaps the {role} {other}")]
        #[fix(Blocker, "Choose another range.")]
        Overlaps { role: Role, other: IpNet },
        #[error("it has no room for {needed} times a /{each}")]
        #[fix(Blocker, "Choose another range.")]
        TooSmall { needed: usize, each: u8 },
        #[error("Kubernetes takes nothing larger than a /{prefix}")]
        #[fix(Blocker, "Choose another range.")]
        TooLarge { prefix: u8 },
        #[error("the Node {node} would have to be deleted, and it has a finalizer or does not run Talos")]
        #[fix(Blocker, "Take that node out of the cluster first, or choose a range that contains the old one.")]
        Irreplaceable { node: NodeName },
    }
}

/// A subnet pair that the mapping lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Display)]
#[display("`{old}: {new}`")]
pub struct MissingPair {
    pub old: IpNet,
    pub new: IpNet,
}

impl MissingPair {
    /// The pair that takes `subnet` along to `address`, unless it is there already.
    pub fn along(subnet: IpNet, address: IpAddr) -> Option<Self> {
        let new = IpNet::new(address, subnet.prefix_len()).ok()?.trunc();
        (new != subnet.trunc()).then_some(Self { old: subnet.trunc(), new })
    }

    /// The pair that keeps the subnet of `from` from growing to that of `to`.
    fn keeping_length(from: IpNet, to: IpNet) -> Option<Self> {
        Self::along(from, to.addr()).filter(|_| from.prefix_len() > to.prefix_len())
    }
}

impl Finding {
    pub fn severity(&self) -> Severity {
        self.explain().0
    }

    pub fn fix(&self) -> Advice {
        self.explain().1
    }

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
                | Self::VipGone { .. }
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

fn blocker_unless(is_tolerable: bool) -> Severity {
    if is_tolerable { Severity::Warning } else { Severity::Blocker }
}

fn how_to_certify(Loan { node, address, route, .. }: &Loan, old_gateway: Option<IpAddr>) -> String {
    let gateway = old_gateway.map_or(String::new(), |gateway| format!(
        " If it has the old gateway, see that your router also answers at {gateway} for that long."
    ));
    let route = route.map_or(String::new(), |via| format!(
        " From another subnet it needs a static route on your router, to {} via {via}, until it is repaired.{gateway}",
        IpNet::from(*address)
    ));
    format!(
        " A worker that has rebooted asks for its certificate at {address}, which {node} holds for it during a rescue.{route}"
    )
}

/// A few names, and how many more there are.
fn few(nodes: &[NodeName]) -> String {
    match nodes.split_at_checked(4) {
        Some((first, rest)) if rest.len() > 1 => format!("{} and {} more", list(first), rest.len()),
        _ => list(nodes),
    }
}
