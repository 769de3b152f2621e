//! What any plan asks of Kubernetes, before and after its work on the nodes.

use std::collections::{BTreeMap, BTreeSet};

use super::draft::Draft;
use super::strategy::{network, pods};
use super::{End, Finding, Plan, Request, Strategy, Target};
use crate::engine::Job;
use crate::kubernetes::desired::{DesiredState, Registration, Renumbering};
use crate::kubernetes::edits::Edit;
use crate::kubernetes::facts::{
    Addon, Announcement, Cordon, KubeNode, Kubernetes, NoKubernetes, Pod,
};
use crate::kubernetes::gitops::Syncer;
use crate::kubernetes::products::Turn;
use crate::kubernetes::steps::KubernetesStep;
use crate::kubernetes::webhooks;
use crate::kubernetes::workloads::Workloads;
use crate::model::{Id, NodeName};
use crate::talos_move::inventory::{Inventory, Node};
use crate::talos_move::runbook::{Purpose, Step};

impl Plan<'_> {
    /// Completes the runbook with its steps. Where Kubernetes is down, an earlier run's knowledge
    /// stands in, since this one is to bring it back; without that it is left alone.
    pub(super) fn involve_kubernetes(&mut self, request: &Request<'_>) {
        let (inventory, end) = (request.inventory, request.end());
        let history = Vec::from_iter(end.into_iter().flat_map(End::history));
        let earlier: Vec<_> = history.iter().filter_map(|book| book.kubernetes.as_ref()).collect();
        let (found, diverging) = edits(inventory, &self.targets);
        let mut edits = end.map(|end| end.edits(request.mapping)).unwrap_or_default();
        let known = BTreeSet::from_iter(edits.iter().map(|edit| edit.object.clone()));
        edits.extend(found.into_iter().filter(|edit| !known.contains(&edit.object)));
        let desired = self.desired(inventory, &earlier, edits);
        let Some(work) = &mut self.work else { return };
        let book = &mut work.runbook;
        let Some(mut desired) = desired else {
            book.retain_steps(|step| !matches!(step, Step::Kubernetes(_)));
            // A recovery cannot wait for what it is there to bring back.
            let is_accepted = |error: &NoKubernetes| {
                self.options.without_kubernetes
                    || self.purpose != Purpose::Move
                    || !history.is_empty()
                    || *error == NoKubernetes::Absent
            };
            let finding = |error| Finding::KubernetesDown {
                is_accepted: is_accepted(error),
                error: error.to_string(),
            };
            let finding = inventory.kubernetes.as_ref().err().map(finding);
            return self.add(finding);
        };
        let mut findings = Vec::from_iter(diverging);
        // A recovery asks nothing of Kubernetes before etcd is back.
        let at_work = inventory.kubernetes.as_ref().ok().filter(|_| book.is_a_move());
        if let Some(kubernetes) =
            at_work.filter(|_| !desired.pods.change() && !desired.services.change())
        {
            findings.extend(pods::spare(book, &mut desired, kubernetes, self.options.drain));
        }
        if desired.speaks_bgp && book.is_a_move() {
            network::tell_the_routers(book, &self.targets);
        }
        let has = |wanted| {
            book.steps().any(|step| matches!(step, Step::Kubernetes(own) if *own == wanted))
        };
        let (stops_all, stops_writers) =
            (has(KubernetesStep::StopApplications), has(KubernetesStep::StopWriters));
        desired.syncers = syncers(inventory, &desired, &earlier, has(KubernetesStep::StopSystem));

        let rebooted = book.steps().filter(|step| step.reboots()).filter_map(Step::node);
        let rebooted =
            BTreeSet::from_iter(rebooted.filter_map(|node| Some(&desired.nodes.get(node)?.name)));
        let ends = |pod: &&Pod| {
            stops_all || (stops_writers && pod.has_claim) || rebooted.contains(&pod.node)
        };
        let ending =
            Vec::from_iter(inventory.kubernetes.iter().flat_map(|own| &own.pods).filter(ends));
        findings.extend(about(&ending, &desired, stops_all || stops_writers));

        let mut draft = Draft::default();
        let is_first = inventory.kubernetes.is_ok() && earlier.is_empty();
        let preparations = [
            is_first.then_some(KubernetesStep::IssueToken),
            ending.iter().any(|pod| pod.is_bare()).then_some(KubernetesStep::SavePods),
            at_work.and(owners(&desired)).map(|owners| KubernetesStep::Suspend { owners }),
            at_work
                .and(objects(&desired, |turn| turn == Turn::Nodes))
                .map(|objects| KubernetesStep::Widen { objects }),
        ];
        draft.steps("Prepare Kubernetes", preparations.into_iter().flatten());

        let network = objects(&desired, |turn| turn == Turn::Network);
        book.retain_steps(|step| {
            let Step::Kubernetes(KubernetesStep::UpdateNetwork { objects }) = step else {
                return true;
            };
            network.clone().map(|network| *objects = network).is_some()
        });
        draft.extend(std::mem::take(&mut book.phases));
        let moves_the_api = !book.moved.is_empty() || !desired.former_endpoints.is_empty();
        let mut steps = last_steps(&desired, &self.targets, stops_writers);
        // What an earlier run has left undone, or a snapshot brings back, is not known in advance.
        if request.recovery.is_none() && !lags(inventory) {
            let before = Vec::from_iter(draft.phases().iter().flat_map(|phase| &phase.steps));
            steps.retain(|step| has_work(step, &before, &desired, &self.targets));
        }
        let kubeconfig = moves_the_api.then_some(KubernetesStep::UpdateKubeconfig);
        draft.steps("Update Kubernetes", kubeconfig.into_iter().chain(steps));
        (book.phases, book.kubernetes) = (draft.into_phases(), Some(desired));
        self.add(findings);
    }

    fn desired(
        &self,
        inventory: &Inventory,
        earlier: &[&DesiredState],
        edits: Vec<Edit>,
    ) -> Option<DesiredState> {
        let targets = &self.targets;
        let nodes = match &inventory.kubernetes {
            Ok(kubernetes) if earlier.is_empty() => registrations(kubernetes, targets),
            _ => {
                let known = &earlier.first()?.nodes;
                let present = targets.iter().filter_map(|own| known.get_key_value(own.name()));
                present.map(|(name, own)| (name.clone(), own.clone())).collect()
            }
        };
        let after = targets.iter().find(|target| target.node.is_control_plane())?.after();
        let endpoint = after.endpoint.clone()?;
        let before = || targets.iter().map(Target::before);
        let mut former_endpoints = Vec::new();
        let known = before().filter_map(|own| own.endpoint.as_ref());
        for url in known.chain(earlier.iter().map(|desired| &desired.endpoint)) {
            if *url != endpoint && !former_endpoints.contains(url) {
                former_endpoints.push(url.clone());
            }
        }
        let pods = before().flat_map(|own| &own.pod_subnets);
        let services = before().flat_map(|own| &own.service_subnets);
        let pods = Renumbering::between(pods.copied(), &after.pod_subnets);
        let services = Renumbering::between(services.copied(), &after.service_subnets);
        let arguments =
            before().filter(|own| own.flannel_arguments.len() == after.flannel_arguments.len());
        let arguments =
            arguments.flat_map(|own| own.flannel_arguments.iter().zip(&after.flannel_arguments));
        let now = inventory.kubernetes.as_ref().map(Workloads::of).unwrap_or_default();
        let (drains, awaits_pods) = match nodes.len() > 1 && !pods.change() && !services.change() {
            true => self.care(inventory, earlier),
            false => (false, false),
        };
        Some(DesiredState {
            endpoint,
            former_endpoints,
            endpoint_has_answered: inventory.kubernetes.iter().any(|own| own.endpoint_answers)
                || earlier.iter().any(|own| own.endpoint_has_answered),
            port: after.api_port,
            drains,
            awaits_pods,
            speaks_bgp: inventory.kubernetes.iter().any(|own| own.leftovers.speaks_bgp)
                || earlier.iter().any(|own| own.speaks_bgp),
            syncers: Vec::new(),
            edits,
            workloads: earlier.iter().fold(now, |all, own| all.with(&own.workloads)),
            pods,
            services,
            arguments: arguments
                .filter(|(old, new)| old != new)
                .map(|(old, new)| (old.clone(), new.clone()))
                .collect(),
            nodes,
        })
    }

    /// Whether a node is drained before its reboot, and whether its pods are waited for after it. Where
    /// nodes lose the API for a while, evicted pods may have nowhere to go, so only a budget is reason enough.
    fn care(&self, inventory: &Inventory, earlier: &[&DesiredState]) -> (bool, bool) {
        let mut members = self.targets.iter().filter(|target| target.node.is_control_plane());
        let is_rolling =
            self.options.strategy == Strategy::Rolling || members.all(Target::is_member_in_place);
        // The rest of a move is done as it was begun.
        let begun = earlier.first().filter(|_| self.purpose == Purpose::Move);
        let is_wanted = self.options.drain
            && !self.options.carry
            && matches!(self.purpose, Purpose::Move | Purpose::Rollback)
            && begun.is_none_or(|own| own.drains || own.awaits_pods);
        match &inventory.kubernetes {
            _ if !is_wanted => (false, false),
            Ok(kubernetes) => (is_rolling || !kubernetes.budgets.is_empty(), true),
            // Silence is no leave to skip a drain, unless it is etcd that the run must bring back.
            Err(_) => {
                (inventory.members().is_some() && earlier.iter().any(|own| own.drains), false)
            }
        }
    }
}

/// For addresses and for links, and a warning about the objects that cannot follow their link.
fn edits(inventory: &Inventory, targets: &[Target<'_>]) -> (Vec<Edit>, Option<Finding>) {
    let Ok(Kubernetes { leftovers, .. }) = &inventory.kubernetes else { return Default::default() };
    let (mut all, mut objects, renames) =
        (leftovers.edits.clone(), Vec::new(), network::renames(targets));
    for (resource, object, manager) in &leftovers.linked {
        let (edits, diverges) = Edit::of_links(resource, object, &renames);
        all.extend(edits.into_iter().map(|edit| Edit { manager: manager.clone(), ..edit }));
        objects.extend(diverges.then(|| object.id()));
    }
    (all, (!objects.is_empty()).then_some(Finding::DivergingLinks { objects }))
}

/// Those that own what this run changes, those that an earlier one has left suspended, and their parents.
fn syncers(
    inventory: &Inventory,
    desired: &DesiredState,
    earlier: &[&DesiredState],
    changes_webhooks: bool,
) -> Vec<Syncer> {
    let found = Vec::from_iter(inventory.kubernetes.iter());
    let webhooks = found.iter().flat_map(|own| &own.webhooks).filter(|_| changes_webhooks);
    let webhooks = webhooks.filter(|(_, own)| webhooks::namespaces(own).next().is_some());
    let edited =
        desired.edits.iter().filter(|edit| edit.is_in_source()).map(|edit| edit.object.clone());
    let changed = BTreeSet::from_iter(edited.chain(webhooks.map(|(item, _)| item.id())));

    let mut all = earlier.last().map(|own| own.syncers.clone()).unwrap_or_default();
    let known = all.len();
    for own in found.iter().flat_map(|own| &own.leftovers.syncers) {
        match all.iter_mut().find(|it| it.object == own.object) {
            Some(same) => same.owns.extend(own.owns.clone()),
            None => all.push(own.clone()),
        }
    }
    all.iter_mut().for_each(|own| own.owns.retain(|object| changed.contains(object)));
    let is_wanted = |own: &Syncer| {
        own.is_inherited || !own.owns.is_empty() || all.iter().take(known).any(|it| it == own)
    };
    Syncer::with_parents(&all, is_wanted).into_iter().cloned().collect()
}

/// What the operator should know of the pods that will end, and of the objects that will change.
fn about(ending: &[&Pod], desired: &DesiredState, stops_writers: bool) -> Vec<Finding> {
    let workloads = &desired.workloads;
    let those = |is_meant: &dyn Fn(&Pod) -> bool| {
        let pods = ending.iter().filter(|pod| pod.ended.is_none() && is_meant(pod));
        Some(Vec::from_iter(pods.map(|pod| pod.item.id().path()))).filter(|pods| !pods.is_empty())
    };
    let of_pods = [
        those(&|pod| stops_writers && workloads.cannot_stop(pod))
            .map(|pods| Finding::CannotStop { pods }),
        those(&|pod| pod.has_empty_dir && workloads.is_application(pod))
            .map(|pods| Finding::EmptyDir { pods }),
        those(&Pod::is_bare).map(|pods| Finding::BarePods { pods }),
    ];
    let mut managed = BTreeMap::<_, Vec<_>>::new();
    let is_suspended =
        |edit: &Edit| desired.syncers.iter().any(|own| own.owns.contains(&edit.object));
    for edit in desired.edits.iter().filter(|edit| !is_suspended(edit)) {
        edit.manager
            .iter()
            .for_each(|own| managed.entry(own.clone()).or_default().push(edit.object.clone()));
    }
    let managed =
        managed.into_iter().map(|(manager, objects)| Finding::Managed { manager, objects });
    let fixed = desired.edits.iter().filter(|edit| edit.turn == Turn::ByHand);
    let fixed =
        fixed.map(|edit| Finding::Immutable { object: edit.object.clone(), file: edit.file() });
    let suspended = owners(desired).map(|owners| Finding::Suspends { owners });
    of_pods.into_iter().flatten().chain(managed).chain(suspended).chain(fixed).collect()
}

/// `None` if no object has such a turn.
fn objects(desired: &DesiredState, is_meant: impl Fn(Turn) -> bool) -> Option<Vec<Id>> {
    let (mut seen, edits) =
        (BTreeSet::new(), desired.edits.iter().filter(|edit| is_meant(edit.turn)));
    let objects = edits.map(|edit| &edit.object).filter(|object| seen.insert(*object));
    Some(Vec::from_iter(objects.cloned())).filter(|all| !all.is_empty())
}

fn owners(desired: &DesiredState) -> Option<Vec<Id>> {
    let owners = Vec::from_iter(desired.syncers.iter().map(|own| own.object.clone()));
    (!owners.is_empty()).then_some(owners)
}

fn last_steps(
    desired: &DesiredState,
    targets: &[Target<'_>],
    has_stopped_writers: bool,
) -> Vec<KubernetesStep> {
    let copied = |target: &&Target<'_>| {
        target.before().nameservers != target.after().nameservers
            && !target.needs_reboot
            && !target.after().forwards_pod_dns
    };
    let nodes: BTreeSet<_> =
        targets.iter().filter(copied).map(|target| target.name().clone()).collect();
    let steps = [
        objects(desired, |turn| matches!(turn, Turn::Network | Turn::Nodes))
            .map(|objects| KubernetesStep::UpdateObjects { objects }),
        has_stopped_writers.then_some(KubernetesStep::Reconnect),
        has_stopped_writers.then_some(KubernetesStep::StartSystem),
        Some(KubernetesStep::Tidy),
        Some(KubernetesStep::Update { addon: Addon::KubeProxy }),
        Some(KubernetesStep::Update { addon: Addon::Flannel }),
        Some(KubernetesStep::Announce),
        (!nodes.is_empty()).then_some(KubernetesStep::RenewResolvers { nodes }),
        objects(desired, |turn| turn == Turn::ByHand)
            .map(|objects| KubernetesStep::WriteReplacements { objects }),
        objects(desired, |turn| turn.goes_with(Turn::Pools))
            .map(|objects| KubernetesStep::UpdateObjects { objects }),
        Some(KubernetesStep::Verify),
        owners(desired).map(|owners| KubernetesStep::HandBack { owners }),
    ];
    steps.into_iter().flatten().collect()
}

/// Whether one of the last steps can find anything to do after those `before` it.
fn has_work(
    step: &KubernetesStep,
    before: &[&Step],
    desired: &DesiredState,
    targets: &[Target<'_>],
) -> bool {
    let ranges_change = desired.pods.change() || desired.services.change();
    match step {
        KubernetesStep::Tidy => {
            let may_leave_work = |step: &&Step| matches!(step, Step::Kubernetes(own) if *own != KubernetesStep::IssueToken);
            desired.drains || ranges_change || before.iter().any(may_leave_work)
        }
        KubernetesStep::Update { .. } => {
            ranges_change || !desired.former_endpoints.is_empty() || !desired.arguments.is_empty()
        }
        KubernetesStep::Announce => {
            targets.iter().any(|own| own.needs_reboot || !own.renumbered.is_empty())
        }
        _ => true,
    }
}

fn registrations(
    kubernetes: &Kubernetes,
    targets: &[Target<'_>],
) -> BTreeMap<NodeName, Registration> {
    let index = Index::of(kubernetes);
    let registration = |target: &Target<'_>| {
        let node = index.find(target.node)?;
        Some((
            target.name().clone(),
            Registration { name: node.item.name.clone(), was_ready: node.is_ready },
        ))
    };
    targets.iter().filter_map(registration).collect()
}

/// Whether Kubernetes has been left behind by nodes that have moved already.
pub(super) fn lags(inventory: &Inventory) -> bool {
    let Ok(kubernetes) = &inventory.kubernetes else { return false };
    let endpoint =
        inventory.control_planes().find_map(|node| node.config.settings().endpoint.as_ref());
    let is_astray = kubernetes.proxy_server.as_ref().is_some_and(|server| {
        Some(server) != endpoint && server.host().address().is_some_and(|at| !at.is_loopback())
    });
    let index = Index::of(kubernetes);
    let nodes = inventory.nodes.iter().filter_map(|own| Some((&index.find(own)?.item.name, own)));
    let nodes = BTreeMap::from_iter(nodes);
    let is_wrong = |told: &Announcement| {
        let own = nodes.get(&told.node.name).map(|node| node.addresses.iter().map(|own| own.net));
        own.is_some_and(|own| !told.is_true_of(&Vec::from_iter(own)))
    };
    is_astray
        || !kubernetes.leftovers.edits.is_empty()
        || kubernetes.leftovers.syncers.iter().any(|own| own.is_inherited)
        || kubernetes.nodes.iter().any(|node| node.cordon == Some(Cordon::Ours))
        || kubernetes.announcements.iter().any(is_wrong)
}

/// Finds a machine's Node: by its name, with or without the domain, and else by its address.
pub(super) struct Index<'a> {
    by_name: BTreeMap<&'a str, &'a KubeNode>,
    all: &'a [KubeNode],
}

impl<'a> Index<'a> {
    pub fn of(kubernetes: &'a Kubernetes) -> Self {
        let all = &kubernetes.nodes;
        Self { by_name: all.iter().map(|node| (node.item.name.as_str(), node)).collect(), all }
    }

    pub fn find(&self, node: &Node) -> Option<&'a KubeNode> {
        let names = [node.name.as_str(), &node.hostname.value].map(str::to_lowercase);
        let named = names.iter().find_map(|name| self.by_name.get(name.as_str()).copied());
        named.or_else(|| self.all.iter().find(|own| own.addresses.iter().any(|at| node.holds(*at))))
    }
}
