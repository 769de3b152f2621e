//! How grave each finding is, and what to do about it. A line in backticks can be pasted into the
//! mapping.

use std::net::IpAddr;

use derive_more::Display;
use ipnet::IpNet;
use serde::Serialize;

use super::{Finding, Unfit};
use crate::config::Role;
use crate::kubernetes::facts::Ipam;
use crate::model::{Advice, Loss, RESCUE, RESTORE, RESUME, Severity, advice, list};
use crate::talos_move::inventory::Origin;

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
}

fn endpoint_line(address: IpAddr) -> String {
    format!("`endpoint: https://{}`", std::net::SocketAddr::new(address, 6443))
}

fn text(text: impl Into<String>) -> Advice {
    Advice { text: text.into(), commands: Vec::new() }
}

impl Unfit {
    fn fix(&self) -> &'static str {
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
            Self::Irreplaceable { .. } => {
                "Take that node out of the cluster first, or choose a range that contains the old one."
            }
        }
    }
}

impl Finding {
    pub fn severity(&self) -> Severity {
        self.judge().0
    }

    pub fn fix(&self) -> Advice {
        self.judge().1
    }

    fn judge(&self) -> (Severity, Advice) {
        let [blocker, warning, note] = [Severity::Blocker, Severity::Warning, Severity::Note]
            .map(|severity| move |fix: Advice| (severity, fix));
        let blocker_unless = |is_tolerable| if is_tolerable { warning } else { blocker };
        match self {
            Self::Unreachable { .. } => blocker(advice!(
                "Bring it back, or open its port 50000 to this computer. \
                 If it is gone for good, remove it from the cluster and from the talosconfig's nodes."
            )),
            Self::NoQuorum => blocker(advice!(
                "It may only be starting, so try again first. Then run {}, which says why and repairs it.",
                RESCUE
            )),
            Self::Unhealthy { node } => blocker(advice!(
                "Read `talosctl service etcd` and `talosctl logs etcd` on {node}. A move needs every member."
            )),
            Self::Learner { .. } | Self::MembersDiffer { .. } | Self::StalePeerUrl { .. } => {
                blocker(advice!("If that is still so in a minute, run {}.", RESCUE))
            }
            Self::RenamedMember { node, .. } => {
                blocker(advice!("Reboot {node}, so that etcd takes its current name."))
            }
            Self::DuplicateName { .. } => blocker(advice!("Give one of them another hostname.")),
            Self::Alarm { corrupt: true, .. } => {
                blocker(advice!("Replace that member, then run `talosctl etcd alarm disarm`."))
            }
            Self::Alarm { .. } => {
                blocker(advice!("Run `talosctl etcd defrag`, then `talosctl etcd alarm disarm`."))
            }
            Self::PinnedEtcdFlag { node, .. } => {
                blocker(advice!("Remove it from cluster.etcd.extraArgs and reboot {node}."))
            }
            Self::PendingConfig { node } => blocker(advice!(
                "Wait for the try to end. To take up a staged config, reboot {node}; to drop it, apply the running one again."
            )),
            Self::PossibleTry { .. } => {
                warning(advice!("Make sure that nobody is trying a config now."))
            }
            Self::HasOverlay { .. } => blocker(advice!(
                "To finish that move, run `reip apply MAPPING --take-over`. To remove them, run {}.",
                RESCUE
            )),
            Self::Omni { .. } => blocker(advice!("Change the addresses in Omni.")),
            Self::ClusterApi { .. } => {
                blocker(advice!("Run `reip capi plan` against its management cluster."))
            }
            Self::UnknownVersion { .. } => {
                blocker(advice!("Upgrade whichever is older, Talos or reip."))
            }
            Self::DiskSpace { .. } => {
                blocker(advice!("Make room, or choose another place with --state."))
            }
            Self::WorkersUncertain { .. } => warning(advice!(
                "Give any other worker an address pair in the mapping, or add its address to -n (--nodes)."
            )),
            Self::NoDirectEtcd => {
                note(advice!("Nothing: the move and the check of every key work without it."))
            }
            Self::KubernetesDown { is_accepted: false, .. } => blocker(advice!(
                "Bring it back, or open port 6443 of a control plane to this \
                 computer. To move the nodes with no drain, no new kubeconfig and no check of Kubernetes, pass --without-kubernetes."
            )),
            Self::KubernetesDown { .. } => warning(advice!(
                "The nodes and etcd do not need it. Once it answers, on port 6443 of a control plane or \
                 at its endpoint, run `reip apply` again after the move: it then only updates kube-proxy and the CNI."
            )),
            Self::ForeignNodes { .. } => {
                warning(advice!("Give their kubelets the new endpoint, and move them, yourself."))
            }

            Self::UnknownAddress { is_certain, .. } => blocker_unless(!is_certain)(advice!(
                "Correct that line, or remove it if the address is none of the cluster's. If it is a node, it does not answer on port 50000."
            )),
            Self::UnknownRange { .. } => warning(advice!(
                "If something in Kubernetes uses it, change it there: `reip scan` finds it."
            )),
            Self::TwoPatches { .. } => blocker(advice!("Merge them into one file.")),
            Self::UnknownPatch { .. } => blocker(advice!("Use the node's hostname as the key.")),
            Self::DoesNotFit { old, .. } => {
                blocker(advice!("Add `{old}: NEW` or `{old}: keep` to the mapping."))
            }
            Self::PrefixChanges { from, to, .. } => {
                warning(match MissingPair::along(*from, to.addr()) {
                    Some(pair) if from.prefix_len() > to.prefix_len() => {
                        advice!("If that is not meant, add {pair} to the mapping.")
                    }
                    _ => text(format!(
                        "If that is not meant, add a pair such as `{}: {}/{}` for each node.",
                        from.addr(),
                        to.addr(),
                        from.prefix_len()
                    )),
                })
            }
            Self::Collision { first: address, .. }
            | Self::HeldByNode { address, .. }
            | Self::Occupied { address, .. } => {
                blocker(advice!("Choose a free address: `{address}: NEW-ADDRESS`."))
            }
            Self::Overlap { .. } => blocker(advice!(
                "Use --strategy scale-down without --carry, which moves such nodes in turn."
            )),
            Self::VipOverlap { .. } => blocker(advice!("Move the VIP with a mapping of its own.")),
            Self::NeedsSpare { .. } | Self::BadSpare { .. } => {
                blocker(advice!("Pass --spare ADDRESS with a free address of their subnet."))
            }
            Self::Unsuited { .. } => blocker(advice!("Use --strategy scale-down.")),
            Self::FixedAddress { origin: Origin::KernelArgument, .. } => blocker(advice!(
                "Change `ip=` in the boot loader or the boot image; extraKernelArgs is read only by an install or upgrade. \
                 Better, drop it there and put the address in the machine config first."
            )),
            Self::FixedAddress { origin: Origin::Platform, .. } => blocker(advice!(
                "Change it where the platform has it: the cloud's or nocloud's network config, or META key 0x0a on bare metal."
            )),
            Self::FixedAddress { address, .. } => blocker(advice!(
                "Something other than Talos adds it, such as SLAAC or kube-vip. Change it there, and add `{address}: keep`."
            )),
            Self::ClusterRange { range, .. } => blocker(advice!(
                "Add `{range}: keep` to the mapping, and move the range with a mapping of its own."
            )),
            Self::RangeUnfit { why, .. } => blocker(text(why.fix())),
            Self::WorkloadOutage { role: Role::PodRange } => warning(advice!(
                "Choose a maintenance window; --parallel shortens it. A range that \
                 contains the old one needs no outage."
            )),
            Self::WorkloadOutage { .. } => warning(advice!(
                "Choose a maintenance window. A larger range that begins at the same address needs no outage."
            )),
            Self::InBalancerPool { .. } => {
                blocker(advice!("Choose another address, or take it out of the pool first."))
            }
            Self::ServiceAddress { .. } => {
                blocker(advice!("Choose another address for one of them, with a pair of its own."))
            }
            Self::CephMonitors { is_accepted, are_services: true, .. } => {
                blocker_unless(*is_accepted)(advice!(
                    "These are addresses of Services, which all change at once, so Ceph would lose quorum. First set \
                 `spec.network.provider: host` in the CephCluster, and wait until Rook has failed every monitor over. \
                 Or be ready to rebuild the monitor map, and pass --move-ceph-monitors."
                ))
            }
            Self::Managed { .. } => warning(advice!(
                "Change its values or manifests with `reip rewrite MAPPING DIR --in-place`. If it syncs by itself, \
                 suspend it now, and push the change after the move."
            )),
            Self::Immutable { object, .. } if object.kind == "PersistentVolume" => {
                warning(advice!(
                    "If its server stays where it is, add `ADDRESS: keep` to the mapping. Otherwise replace it after the move, \
                 which keeps its data and its claim: 1. Stop the pods that use it. 2. Run `kubectl patch pv NAME -p \
                 '{{\"spec\":{{\"persistentVolumeReclaimPolicy\":\"Retain\"}}}}'`. 3. Run `kubectl delete pv NAME --wait=false`. \
                 4. Run `kubectl patch pv NAME --type merge -p '{{\"metadata\":{{\"finalizers\":null}}}}'`. \
                 5. Run `kubectl create -f FILE`, and start the pods. The new volume has the policy Retain."
                ))
            }
            Self::Immutable { .. } => warning(advice!(
                "After the move, run `kubectl replace --force -f FILE`. Volumes that exist already are not touched."
            )),
            Self::ObjectRefused { .. } => {
                blocker(advice!("Correct the mapping, the object, or the rule that refuses it."))
            }
            Self::BarePods { .. } => {
                note(advice!("They start from the beginning, on the same node."))
            }
            Self::EmptyDir { .. } => warning(advice!("Copy out what you need, with `kubectl cp`.")),
            Self::CannotStop { .. } => blocker(advice!(
                "Scale them down until the move is over. Give a DaemonSet a nodeSelector that no Node has."
            )),
            Self::Webhooks { .. } => warning(advice!(
                "reip restores them before the applications start. If a GitOps tool would undo the change, suspend it."
            )),
            Self::CephMonitors { is_accepted, .. } => blocker_unless(*is_accepted)(advice!(
                "If a majority of them change at once, Ceph loses quorum. Move one node at a time and \
                 let Rook fail its monitor over, or be ready to rebuild the monitor map; then pass --move-ceph-monitors."
            )),
            Self::Leftovers { .. } => warning(advice!(
                "Change them where they come from, such as in Git or in Helm values."
            )),
            Self::OneByOne { .. } => {
                note(advice!("Nothing. With those pods on workers, the move would be shorter."))
            }
            Self::ScalesDown { .. } => {
                warning(advice!("To keep more copies of the data, fix that first."))
            }
            Self::NotAsSaved { .. } => blocker(advice!(
                "Undo that change, or save the plan again with --out, and have it approved."
            )),
            Self::Unscanned { .. } => warning(advice!("`reip scan MAPPING` says why.")),
            Self::Unwritable { .. } | Self::Rejected { .. } => {
                blocker(advice!("Correct the mapping or the node's patch."))
            }

            Self::Unfenced { node, .. } => blocker(advice!(
                "Bring it back; or switch it off, keep it off until its disk is wiped, and say so with --fenced {node}."
            )),
            Self::FencedButUp { node } => {
                blocker(advice!("Switch {node} off, or leave --fenced out."))
            }
            Self::SetsAside { .. } => note(advice!(
                "Nothing is erased. reip says at the end where that data is. --set-aside-image names another image."
            )),
            Self::Split { .. } => blocker(advice!(
                "reip will not choose between them, and quorum proves nothing. Compare what each holds, \
                 then name a node with the real data: `reip rescue --data-from NODE`. The other data is set aside."
            )),
            Self::NoDataOn { .. } => blocker(advice!(
                "Without --data-from, {} shows what each node holds.",
                RESCUE.with("--dry-run")
            )),
            Self::ForeignSnapshot { is_accepted, .. } => blocker_unless(*is_accepted)(advice!(
                "Check the file and the talosconfig's context. If this snapshot is meant, pass \
                 --from-another-cluster."
            )),
            Self::GoesOnAlone { .. } => {
                warning(advice!("If the other members can be brought back, do that instead."))
            }
            Self::ChangedSince { .. } => blocker(advice!(
                "Take that one change back with `talosctl edit machineconfig`, and run this again. \
                 Other changes are kept."
            )),
            Self::Late { .. } => blocker(advice!("The node may be busy. Run this again.")),
            Self::Unfinished { is_accepted, .. } => blocker_unless(*is_accepted)(advice!(
                "Go to that computer, and run `reip status` and then {} there. If that state file is lost, run `reip apply MAPPING --take-over`, which plans the rest from where the nodes are.",
                RESUME
            )),
            Self::Container { .. } => {
                blocker(advice!("Create the containers anew on the new network."))
            }
            Self::NotAboutAddresses => blocker(advice!(
                "It may only be electing a leader, so run this again first. Then bring the other members back or fix the network between them. If a majority is lost \
                 for good, run {}.",
                RESCUE.with("--rebuild")
            )),
            Self::Loses { .. } => {
                warning(advice!("If a member with newer data is alive, {} loses less.", RESCUE))
            }
            Self::Drops { is_chosen: true, .. } | Self::SnapshotHasMore { is_chosen: true, .. } => {
                warning(advice!("Your yes is for this loss alone. reip stops if it finds more."))
            }
            Self::Drops { loss: Loss::Unread { .. }, .. } => blocker(advice!(
                "Such data counts as the newest. Fix what kept reip from copying it, and run {}. If that \
                 node's files are damaged, name a node with the real data: `reip rescue --data-from NODE`.",
                RESCUE
            )),
            Self::Drops { .. } => blocker(advice!(
                "Compare what each node holds, then name one with the real data: `reip rescue --data-from NODE`."
            )),
            Self::SnapshotHasMore { node, .. } => blocker(advice!(
                "If another control plane has those writes, bring it back and run this again. Otherwise go back to the \
                 snapshot with {}, or give them up with {}.",
                RESTORE,
                RESCUE.with("--data-from").with(node)
            )),
            Self::Arrived { .. } => {
                note(advice!("Nothing, if that is the node that had the old address."))
            }
            Self::Contradicted { old, actual, .. } => blocker(advice!(
                "Change it to `{old}: {actual}` or remove it, and run `reip rescue MAPPING`. reip knows each member by its etcd data."
            )),
            Self::NoTime { gateways, ntp, .. } => {
                let line = gateways.first().map_or(String::new(), |old| {
                    format!("`{old}: NEW-ADDRESS` for a new router, or ")
                });
                let ntp = list(ntp);
                blocker(advice!(
                    "A rebuild cannot help, and the data is safe. Bring back {ntp} or the way there, and etcd starts by \
                     itself. Otherwise write a mapping with {line}`ntp: [NEW-ADDRESS]`, and run `reip rescue MAPPING`."
                ))
            }
            Self::NameTaken { address, .. } => blocker(advice!(
                "Write a mapping with `OLD-ADDRESS: {address}` for that node, and run `reip rescue MAPPING`, which gives it its old name back."
            )),
            Self::Unreached { nodes, old_endpoint, old_gateway } => {
                let router = old_gateway.map_or(String::new(), |gateway| format!(
                    " With discovery on, it finds one if your router also answers at {gateway} until the worker is repaired."
                ));
                // The worker checks the control plane's certificate against the address that it dials.
                let certificate = old_endpoint.map_or(String::new(), |endpoint| format!(
                    " A worker that has rebooted answers only after a control plane has given it a certificate.{router} \
                     Without discovery, it asks for one only at {endpoint}: add that to machine.certSANs of a control plane \
                     and forward port 50001 there, or install the worker again."
                ));
                warning(advice!(
                    "Bring it back, and run {}. If it has another address or name now, add `OLD-ADDRESS: NEW-ADDRESS` \
                     for it to a mapping.{certificate} If it is gone for good, run {}.",
                    RESCUE,
                    RESCUE.fencing(nodes)
                ))
            }
            Self::EndpointGone { endpoint, control_planes, .. } => {
                let new = if let [only] = control_planes[..] {
                    only.to_string()
                } else {
                    "NEW-ADDRESS".into()
                };
                warning(advice!(
                    "If a control plane had that address, write a mapping with `{endpoint}: {new}`, and run `reip \
                     rescue MAPPING`. If it is a load balancer that only the nodes can reach, write `{endpoint}: keep`."
                ))
            }
            Self::GatewayGone { gateway, .. } => warning(advice!(
                "Write a mapping with `{gateway}: NEW-ADDRESS`, and run `reip rescue MAPPING`. If the nodes do \
                 not need it, write `{gateway}: keep`."
            )),
            Self::StillToMove { .. } => warning(advice!("Run `reip apply MAPPING`.")),
            Self::NotOriginal { .. } => blocker(advice!(
                "Keep the original addresses on the left side, and change only the right side."
            )),
            Self::NoData => blocker(advice!(
                "Name the other control planes with -n, or run `reip restore --snapshot FILE`."
            )),
            Self::Unmatched { .. } => blocker(advice!(
                "Write a mapping with its old and its new address, and run `reip rescue MAPPING`."
            )),
            Self::Unsaved { is_vital: true, .. } => blocker(advice!(
                "Fix what kept reip from copying it, and run this again. If that node's files are damaged, name \
                 a node with the real data: `reip rescue --data-from NODE`."
            )),
            Self::Unsaved { .. } => warning(advice!(
                "It may be newer than what reip has. If it matters, run this again before you agree."
            )),
            Self::NotAHost { .. } | Self::InsideClusterRange { .. } => {
                blocker(advice!("Choose another address."))
            }
            Self::SharedAddress { .. } => blocker(advice!("Take it out of one of their patches.")),
            Self::AddressMissing { .. } => {
                blocker(advice!("Make the node's patch and its address pair agree."))
            }
            Self::Renames { .. } => {
                blocker(advice!("Rename it separately, before or after the move."))
            }
            Self::OffLink { role, was, .. } => blocker(advice!(
                "Give it a pair of its own, `{was}: NEW-ADDRESS`, with the {role} of the new network. If that differs between nodes, use patches."
            )),
            Self::InheritedServer { role, .. } => {
                let key = if *role == Role::Resolver { "nameservers" } else { "ntp" };
                blocker(advice!("Add `{key}: [NEW-ADDRESS]` to the mapping."))
            }
            Self::DeadEndpoint { control_plane: address, .. } => {
                blocker(text(format!("Set {} in the mapping.", endpoint_line(*address))))
            }
            Self::ForeignEndpoint { .. } => warning(advice!(
                "Make sure that a load balancer there forwards port 6443 to the new addresses."
            )),
            Self::Blackholed { node, .. } => {
                blocker(advice!("Remove or narrow that route with a patch for {node}."))
            }
            Self::LeftBehind { address, is_routed: false, .. } => blocker(advice!(
                "Add `{address}: NEW-ADDRESS` to the mapping. It cannot be kept, as no route would lead there."
            )),
            Self::LeftBehind { address, .. } | Self::StillNamed { address, .. } => {
                blocker_unless(matches!(self, Self::StillNamed { .. }))(advice!(
                    "Add `{address}: NEW-ADDRESS` to the mapping, or `{address}: keep` if it is routed from the new network."
                ))
            }
            Self::LeasedRoute { node, .. } => {
                warning(advice!("If it is still needed, add it with a patch for {node}."))
            }
            Self::FilterMatchesNothing { pair: Some(pair), .. }
            | Self::LockedOut { pair: Some(pair), .. } => {
                blocker(advice!("Add {pair} to the mapping, or correct that subnet with a patch."))
            }
            Self::FilterMatchesNothing { node, .. } => {
                blocker(advice!("Correct them with a patch for {node}."))
            }
            Self::FilterChoosesOther { node, .. } => blocker(advice!(
                "Set cluster.etcd.advertisedSubnets and machine.kubelet.nodeIP.validSubnets to the new subnet, with a patch for {node}."
            )),
            Self::Disconnected { node, other, .. } => blocker(advice!(
                "Keep {node} and {other} on one network, or give {node} a gateway with a patch."
            )),
            Self::LockedOut { node, from, .. } => {
                blocker(advice!("Give {node} a patch whose rule admits {from}."))
            }
            Self::OperatorUnknown { .. } => {
                warning(advice!("Check the rules for port 50000 in the diff."))
            }
            Self::NoRoute { .. } => blocker(advice!(
                "Give this computer an address in the new network or a route to it. If the machines must be carried there, use --carry."
            )),
            Self::Untried { .. } => {
                warning(advice!("Check the switch ports, and have a console at hand."))
            }
            Self::KeepsMembers { .. } => note(advice!("Nothing. The outage is as shown above.")),
            Self::Taken { .. } => {
                blocker(advice!("Switch it off or give it another address, and run this again."))
            }
            Self::Apart { is_vital, .. } => blocker_unless(!is_vital)(advice!(
                "Run `reip COMMAND MAPPING` with the mapping of that move, which takes them the rest of the way."
            )),
            Self::CannotLeave { instead: Some(strategy), .. } => blocker(advice!(
                "Run `reip apply MAPPING --strategy {strategy}`, in which no member leaves."
            )),
            Self::CannotLeave { .. } => blocker(advice!(
                "First set the cluster endpoint of all control planes to one control plane's address, or turn on discovery."
            )),
        }
    }
}
