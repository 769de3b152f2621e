//! What to do about each finding. A line in backticks can be pasted into the mapping.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::Serialize;

use super::{Finding, Unfit};
use crate::cluster::Origin;
use crate::cluster::kubernetes::Ipam;
use crate::config::Role;

/// A subnet pair that the mapping lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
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
}

impl fmt::Display for MissingPair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}: {}`", self.old, self.new)
    }
}

fn endpoint_line(address: IpAddr) -> String {
    format!("`endpoint: https://{}`", std::net::SocketAddr::new(address, 6443))
}

impl Unfit {
    fn mend(&self) -> &'static str {
        match self {
            Self::KubernetesDown => {
                "Bring it back, or open port 6443 of a control plane to this computer."
            }
            Self::Ipam { ipam: Ipam::Cilium } => {
                "reip does not drive those. Add the new range to Cilium's pool list, as its \
                 manual describes, and leave the pair out of the mapping."
            }
            Self::Ipam { ipam: Ipam::Calico } => {
                "reip does not drive those. Add an IPPool with the new range, disable the old \
                 one and recreate the pods, as Calico's manual describes; leave the pair out of the mapping."
            }
            Self::Ipam { .. } => {
                "reip moves the pod range of flannel, and of Cilium with `ipam: kubernetes`. Follow your \
                 CNI's manual, and leave the pair out of the mapping."
            }
            Self::Flag { .. } => {
                "Remove that flag first, and state the range in podSubnets or serviceSubnets."
            }
            Self::Overlaps { .. } | Self::TooSmall { .. } | Self::TooLarge { .. } => {
                "Choose another range."
            }
            Self::Webhook { .. } => "Set its failurePolicy to Ignore until the move is over.",
            Self::Irreplaceable { .. } => {
                "Take that node out of the cluster first, or choose a range that contains the old one."
            }
        }
    }
}

impl Finding {
    pub fn mend(&self) -> String {
        match self {
            Self::Unreachable { .. } => "Bring it back, or open its port 50000 to this computer. \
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
                format!("Wait for the try to end. To take up a staged config, reboot {node}; to drop it, apply the running one again.")
            }
            Self::PossibleTry { .. } => "Make sure that nobody is trying a config now.".into(),
            Self::Omni { .. } => "Change the addresses in Omni.".into(),
            Self::ClusterApi { .. } => "Run `reip capi plan` against its management cluster.".into(),
            Self::UnknownVersion { .. } => "Upgrade whichever is older, Talos or reip.".into(),
            Self::DiskSpace { .. } => "Make room, or choose another place with --state.".into(),
            Self::WorkersUncertain { .. } => {
                "Give any other worker an address pair in the mapping, or name it with -n.".into()
            }
            Self::NoDirectEtcd => "Nothing: the move and the check of every key work without it.".into(),
            Self::KubernetesDown { is_accepted: false, .. } => "Bring it back, or open port 6443 of a control plane to this \
                 computer. To move the nodes with no drain, no new kubeconfig and no check of Kubernetes, pass --without-kubernetes."
                .into(),
            Self::KubernetesDown { .. } => "The nodes and etcd do not need it. Once it answers, on port 6443 of a control plane or \
                 at its endpoint, run this command again: it then updates kube-proxy and the CNI if they need it."
                .into(),
            Self::ForeignNodes { .. } => "Give their kubelets the new endpoint, and move them, yourself.".into(),

            Self::UnknownAddress { .. } => {
                "Correct that line, or remove it if the address is none of the cluster's. If it is a node, it does not answer on port 50000.".into()
            }
            Self::UnknownRange { .. } => "If it is a pool inside Kubernetes, change it there: `reip scan` finds it.".into(),
            Self::TwoPatches { .. } => "Merge them into one file.".into(),
            Self::UnknownPatch { .. } => "Use the node's hostname as the key.".into(),
            Self::DoesNotFit { old, .. } => format!("Add `{old}: NEW` or `{old}: keep` to the mapping."),
            Self::PrefixChanges { from, to, .. } => match MissingPair::along(*from, to.addr()) {
                Some(pair) if from.prefix_len() > to.prefix_len() => format!("If that is not meant, add {pair} to the mapping."),
                _ => format!("If that is not meant, add a pair such as `{}: {}/{}` for each node.", from.addr(), to.addr(), from.prefix_len()),
            },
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
            Self::ClusterRange { range, .. } => format!("Add `{range}: keep` to the mapping, and move the range with a mapping of its own."),
            Self::RangeUnfit { why, .. } => why.mend().into(),
            Self::WorkloadOutage { role: Role::PodRange } => "Choose a maintenance window; --parallel shortens it. A range that \
                 contains the old one needs no outage."
                .into(),
            Self::WorkloadOutage { .. } => "Choose a maintenance window. A larger range that begins at the same address needs no outage.".into(),
            Self::InBalancerPool { .. } => "Choose another address, or take it out of the pool first.".into(),
            Self::CephMonitors { .. } => "If a majority of them change at once, Ceph loses quorum. Move one node at a time and \
                 let Rook fail its monitor over, or be ready to rebuild the monitor map; then pass --move-ceph-monitors."
                .into(),
            Self::Leftovers { .. } => "`reip scan MAPPING` lists them. Change them where they come from, such as in Git or in Helm values.".into(),
            Self::Unscanned { .. } => "`reip scan MAPPING` says why.".into(),
            Self::Unwritable { .. } | Self::Rejected { .. } => "Correct the mapping or the node's patch.".into(),

            Self::Unfenced { node, .. } => {
                format!("Bring it back; or switch it off, keep it off until its disk is wiped, and say so with --fenced {node}.")
            }
            Self::FencedButUp { node } => format!("Switch {node} off, or leave --fenced out."),
            Self::SetsAside { .. } => "Nothing is erased. reip says at the end how to delete that data.".into(),
            Self::Split { .. } => "reip will not choose between them, and quorum proves nothing. Compare what each holds, \
                 then name a node with the real data: `reip rescue --data-from NODE`. The other data is set aside."
                .into(),
            Self::NoDataOn { .. } => "`reip rescue --dry-run` shows what each node holds.".into(),
            Self::ForeignSnapshot { .. } => "Check the file and the talosconfig's context. If this snapshot is meant, pass \
                 --from-another-cluster."
                .into(),
            Self::GoesOnAlone { .. } => "If the other members can be brought back, do that instead.".into(),
            Self::ChangedSince { .. } => "Take that one change back with `talosctl edit machineconfig`, and run this again. \
                 Other changes are kept."
                .into(),
            Self::Late { .. } => "The node may be busy. Run this again.".into(),
            Self::Unfinished { .. } => "Run `reip status` and `reip resume` there. If that state file is lost, run `reip \
                 rescue --dry-run`; once etcd is whole, pass --take-over to begin anew from where the nodes are."
                .into(),
            Self::Container { .. } => "Create the containers anew on the new network.".into(),
            Self::NotAboutAddresses => "It may only be electing a leader, so run this again first. Then bring the other members back or mend the network between them. If a majority is lost \
                 for good, run `reip rescue --rebuild`."
                .into(),
            Self::Loses { .. } => "If a member with newer data is alive, `reip rescue` loses less. After the restore, restart \
                 pods that watch the Kubernetes API, such as operators."
                .into(),
            Self::NoData => "Name the other control planes with -n, or run `reip restore --snapshot FILE`.".into(),
            Self::Unmatched { .. } => "Give `reip rescue` a mapping with its old and its new address.".into(),
            Self::Unsaved { is_vital: true, .. } => "Run this again. If that member's data is beyond reading, pass --rebuild.".into(),
            Self::Unsaved { .. } => "It may be newer than what reip has. If it matters, run this again before you agree.".into(),
            Self::NotAHost { .. } | Self::InsideClusterRange { .. } => "Choose another address.".into(),
            Self::SharedAddress { .. } => "Take it out of one of their patches.".into(),
            Self::AddressMissing { .. } => "Make the node's patch and its address pair agree.".into(),
            Self::Renames { .. } => "Rename it separately, before or after the move.".into(),
            Self::OffLink { role, was, .. } => format!(
                "Give it a pair of its own, `{was}: NEW-ADDRESS`, with the {role} of the new network. If that differs between nodes, use patches."
            ),
            Self::InheritedServer { role, .. } => {
                let key = if *role == Role::Resolver { "nameservers" } else { "ntp" };
                format!("Add `{key}: [NEW-ADDRESS]` to the mapping.")
            }
            Self::DeadEndpoint { control_plane: address, .. } => {
                format!("Set {} in the mapping.", endpoint_line(*address))
            }
            Self::ForeignEndpoint { .. } => "Make sure that a load balancer there forwards port 6443 to the new addresses.".into(),
            Self::Blackholed { node, .. } => format!("Remove or narrow that route with a patch for {node}."),
            Self::LeftBehind { address, is_routed: false, .. } => {
                format!("Add `{address}: NEW-ADDRESS` to the mapping. It cannot be kept, as no route would lead there.")
            }
            Self::LeftBehind { address, .. } | Self::StillNamed { address, .. } => {
                format!("Add `{address}: NEW-ADDRESS` to the mapping, or `{address}: keep` if it is routed from the new network.")
            }
            Self::LeasedRoute { node, .. } => format!("If it is still needed, add it with a patch for {node}."),
            Self::FilterMatchesNothing { pair: Some(pair), .. } | Self::LockedOut { pair: Some(pair), .. } => {
                format!("Add {pair} to the mapping, or correct that subnet with a patch.")
            }
            Self::FilterMatchesNothing { node, .. } => format!("Correct them with a patch for {node}."),
            Self::FilterChoosesOther { node, .. } => format!(
                "Set cluster.etcd.advertisedSubnets and machine.kubelet.nodeIP.validSubnets to the new subnet, with a patch for {node}."
            ),
            Self::Disconnected { node, other, .. } => format!("Keep {node} and {other} on one network, or give {node} a gateway with a patch."),
            Self::LockedOut { node, from, .. } => {
                format!("Give {node} a patch whose rule admits {from}.")
            }
            Self::OperatorUnknown { .. } => "Check the rules for port 50000 in the diff.".into(),
            Self::NoRoute { .. } => {
                "Give this computer an address in the new network or a route to it. If the machines must be carried there, use --carry.".into()
            }
            Self::Untried { .. } => "Check the switch ports, and have a console at hand.".into(),
            Self::CannotLeave { .. } => "First set the cluster endpoint of all control planes to one control plane's address, or turn on discovery.".into(),
        }
    }
}
