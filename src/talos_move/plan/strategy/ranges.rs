//! A new pod range or service range: the nodes stay where they are, and Kubernetes' objects move.
//!
//! Objects get other addresses only while some node has a switched config, so a rollback can tell from
//! the configs that they need changing back.

use super::common::{self, Workers, each};
use crate::kubernetes::desired::Renumbering;
use crate::kubernetes::facts::{Addon, KubeService};
use crate::kubernetes::steps::KubernetesStep;
use crate::talos_move::inventory::Inventory;
use crate::talos_move::plan::draft::Draft;
use crate::talos_move::plan::{Finding, Options, Target};
use crate::talos_move::runbook::{ConfigStage, Step};

/// What the new ranges take.
#[derive(Clone, Debug)]
pub(in crate::talos_move::plan) struct Extent {
    pub pods: Renumbering,
    pub services: Renumbering,
    /// Some Node's share is outside the new pod range, so every pod gets a new address.
    pub renumbers_nodes: bool,
    /// The API and cluster DNS get new addresses, which a pod learns only as it starts.
    pub restarts_pods: bool,
}

impl Extent {
    /// `None` if no range changes.
    pub fn of(inventory: &Inventory, all: &[Target<'_>]) -> Option<Self> {
        let after = all.first()?.after();
        let before = || all.iter().filter(|target| target.changes_ranges()).map(Target::before);
        let pods = Renumbering::between(
            before().flat_map(|own| own.pod_subnets.clone()),
            &after.pod_subnets,
        );
        let services = Renumbering::between(
            before().flat_map(|own| own.service_subnets.clone()),
            &after.service_subnets,
        );
        let is_inside =
            |share: &ipnet::IpNet| pods.wanted.iter().any(|range| range.contains(share));
        // A Node without a share is a copy from a run that is being rolled back.
        let all_fit = match &inventory.kubernetes {
            Ok(kubernetes) => (kubernetes.nodes.iter())
                .all(|node| !node.pod_ranges.is_empty() && node.pod_ranges.iter().all(is_inside)),
            Err(_) => pods.former.iter().all(is_inside),
        };
        let kept = Renumbering::hosts(&services.wanted, KubeService::API_HOST);
        let old = Renumbering::hosts(&services.former, KubeService::API_HOST);
        (pods.change() || services.change()).then(|| Self {
            renumbers_nodes: pods.change() && !all_fit,
            restarts_pods: old.iter().any(|address| !kept.contains(address)),
            pods,
            services,
        })
    }
}

pub(super) fn draft<'t, 'a>(
    inventory: &Inventory,
    all: &'t [Target<'a>],
    extent: &Extent,
    options: Options,
) -> Result<(Draft, &'t Target<'a>), Box<Finding>> {
    let mut draft = Draft::default();
    let mut members: Vec<_> = all.iter().filter(|target| target.node.is_control_plane()).collect();
    members.sort_by_key(|member| member.node.live.etcd.is_leader());
    let leader = *members.last().ok_or(Finding::NoQuorum)?;
    let workers: Vec<_> = Workers::of(all, options).all().collect();
    let configure = |config| move |node| Step::Configure { node, config };
    // One API server restarts at a time.
    let in_turn = |config| {
        members.iter().flat_map(move |member| {
            let node = member.name().clone();
            [
                configure(config)(node.clone()),
                Step::Kubernetes(KubernetesStep::TakeUpRanges { node }),
            ]
        })
    };

    draft.phase("Back up", [Step::Snapshot { node: leader.name().clone() }]);
    common::open(&mut draft, all);
    // Where a rollback finds the API server down, the next phase is to bring it back.
    let has_outage = extent.renumbers_nodes || extent.restarts_pods;
    let stops = [KubernetesStep::StopApplications, KubernetesStep::StopSystem];
    draft.steps(
        "Stop the workloads",
        stops.into_iter().filter(|_| has_outage && inventory.kubernetes.is_ok()),
    );
    draft.phase("Switch the control planes", in_turn(ConfigStage::NewRanges));
    common::follow_the_api(&mut draft);
    let addons = [Addon::Flannel, Addon::KubeProxy];
    if extent.renumbers_nodes {
        // The controller manager does not start while a Node is outside its range.
        let edits = addons.map(|addon| KubernetesStep::Edit { addon });
        draft.steps(
            "Move the pod network",
            edits.into_iter().chain([KubernetesStep::RenumberNodes]),
        );
    } else if extent.pods.change() {
        draft.steps("Widen the pod network", addons.map(|addon| KubernetesStep::Update { addon }));
    }
    if extent.services.change() {
        draft.steps(
            "Move the Services",
            [KubernetesStep::SwitchServiceRange, KubernetesStep::RenumberServices],
        );
    }
    draft.side_by_side("Switch the workers", each(&workers, configure(ConfigStage::NewRanges)));
    draft.steps("Restart the pods", extent.restarts_pods.then_some(KubernetesStep::RestartPods));
    draft.steps(
        "Finish the service range",
        extent.services.change().then_some(KubernetesStep::SettleServiceRange),
    );

    // Only a reboot takes the old range off a node's pod bridge.
    let finally = |target: &&Target<'_>| {
        common::bring(target, ConfigStage::Moved, extent.renumbers_nodes || target.needs_reboot)
    };
    let settled = |member: &&Target<'_>| {
        Step::Kubernetes(KubernetesStep::TakeUpRanges { node: member.name().clone() })
    };
    draft.phase(
        "Finish the control planes",
        members.iter().flat_map(|member| [finally(member), settled(member)]),
    );
    draft.phase_at_once("Finish the workers", options.parallel, workers.iter().map(finally));
    draft.steps("Move the pods", extent.renumbers_nodes.then_some(KubernetesStep::RenumberPods));
    let starts = [KubernetesStep::StartSystem, KubernetesStep::StartApplications];
    draft.steps("Start the workloads", starts.into_iter().filter(|_| has_outage));
    common::close(&mut draft, all);
    Ok((draft, leader))
}
