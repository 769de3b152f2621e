//! The stretches of runbook that every strategy has.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::config;
use crate::kubernetes::steps::KubernetesStep;
use crate::model::NodeName;
use crate::talos_move::inventory::{Address, Origin};
use crate::talos_move::plan::draft::{Draft, MANY};
use crate::talos_move::plan::survivor::Endpoint;
use crate::talos_move::plan::{Options, Target};
use crate::talos_move::runbook::{ConfigStage, Servers, Step, Task};

pub fn each<'t>(
    targets: &'t [&Target<'_>],
    step: impl Fn(NodeName) -> Step + 't,
) -> impl Iterator<Item = Step> + 't {
    targets.iter().map(move |target| step(target.name().clone()))
}

fn differ(target: &Target<'_>, one: ConfigStage, other: ConfigStage) -> bool {
    target.stage(one) != target.stage(other)
}

/// Every firewall admits both networks before any node moves.
pub fn open(draft: &mut Draft, all: &[Target<'_>]) {
    let closed = all
        .iter()
        .filter(|target| differ(target, ConfigStage::Original, ConfigStage::FirewallOpen));
    let steps = closed.map(|target| Step::Configure {
        node: target.name().clone(),
        config: ConfigStage::FirewallOpen,
    });
    draft.side_by_side("Prepare the nodes", steps);
}

/// Gives a node its new addresses beside the old. A second address would move etcd and the
/// kubelet if it sorted lower, hence the pin; and can cut off an operator who is routed from its
/// subnet, hence the try.
pub fn add_addresses(target: &Target<'_>, options: Options) -> Vec<Step> {
    let node = || target.name().clone();
    let is_there = !options.carry && target.can_hold_both();
    let has = |net: &IpNet| target.node.addresses.iter().any(|own| own.net == *net);
    let has_both = target.renumbered.iter().all(|(_, new)| has(new));
    if has_both || (!is_there && !options.carry) {
        // An earlier run may have stopped at these very checks.
        return if is_there && target.is_unproven { checks(target) } else { Vec::new() };
    }
    // A control plane that has only its old address cannot forward to a new one.
    let via = if is_there && !target.node.is_forwarded { target.to() } else { target.node.address };
    let mut steps = vec![
        Step::Configure { node: node(), config: ConfigStage::Pinned },
        Step::Try { node: node(), config: ConfigStage::BothAddresses, via },
    ];
    steps.extend(is_there.then(|| checks(target)).into_iter().flatten());
    steps
}

/// For a recovery, which has provided these configs itself.
pub fn give_both_addresses(
    draft: &mut Draft,
    title: &str,
    members: &[&Target<'_>],
    checks: Vec<Step>,
) {
    let pins = each(members, |node| Step::Configure { node, config: ConfigStage::Pinned });
    draft.side_by_side("Keep the current addresses for now", pins);
    draft.side_by_side("Check that the old addresses are free", checks);
    let add = |own: &&Target<'_>| Step::Try {
        node: own.name().clone(),
        config: ConfigStage::BothAddresses,
        via: own.to(),
    };
    draft.side_by_side(title, members.iter().map(add));
}

/// What the node must find from its new address, or it would not come back from its reboot.
fn checks(target: &Target<'_>) -> Vec<Step> {
    let (node, after) = (|| target.name().clone(), target.after());
    let is_near = |address: &IpAddr| target.renumbered.iter().any(|(_, new)| new.contains(address));
    let routes = after.links.iter().flat_map(|link| &link.routes);
    let provided = target.provided.iter().flat_map(|own| own.gateways.iter().copied());
    let gateways = routes.filter_map(|route| route.gateway).chain(provided);
    let gateways = BTreeSet::from_iter(gateways.filter(is_near));
    let mut steps = Vec::from_iter(
        gateways.iter().map(|gateway| Step::CheckGateway { node: node(), gateway: *gateway }),
    );
    steps.extend(
        new_resolvers(target).map(|servers| Step::CheckResolvers { node: node(), servers }),
    );
    // What a lease will name is not known yet.
    let is_leased = target.node.time_servers.origin == Origin::Dhcp;
    let servers = match &after.ntp[..] {
        [] if !is_leased && target.before().ntp.is_empty() => {
            target.node.time_servers.value.clone()
        }
        stated => stated.to_vec(),
    };
    if !servers.is_empty() && target.config.waits_for_time() {
        steps.push(Step::CheckTime { node: node(), servers });
        steps.extend(target.uses_nts().then(|| Step::CheckNts { node: node() }));
    }
    steps
}

fn new_resolvers(target: &Target<'_>) -> Option<Vec<IpAddr>> {
    let provided = target.provided.as_ref().filter(|_| target.after().nameservers.is_empty());
    let wanted = provided.map_or(&target.after().nameservers, |own| &own.nameservers);
    let new = wanted.iter().filter(|new| !target.node.resolvers.value.contains(new));
    Some(Vec::from_iter(new.copied())).filter(|new| !new.is_empty())
}

/// Does that for several nodes side by side: each of them takes its steps in order.
pub fn add_addresses_to_all(draft: &mut Draft, targets: &[&Target<'_>], options: Options) {
    let steps: Vec<_> = targets.iter().flat_map(|target| add_addresses(target, options)).collect();
    let only = |is_it: fn(&Step) -> bool| steps.iter().filter(move |step| is_it(step)).cloned();
    draft.side_by_side(
        "Keep the current addresses for now",
        only(|step| matches!(step, Step::Configure { .. })),
    );
    draft.side_by_side("Add the new addresses", only(|step| matches!(step, Step::Try { .. })));
    // A node takes one check at a time, since a check may change its config for a moment.
    draft.side_by_side(
        "Find the new gateways",
        only(|step| matches!(step, Step::CheckGateway { .. })),
    );
    for step in &steps {
        let Step::CheckResolvers { servers, .. } = step else { continue };
        // One node is enough for the same servers.
        if !draft.has(
            |own| matches!(own, Step::CheckResolvers { servers: asked, .. } if asked == servers),
        ) {
            draft.phase("Ask the new DNS servers", [step.clone()]);
        }
    }
    draft.side_by_side(
        "Get the time over the new network",
        only(|step| matches!(step, Step::CheckTime { .. })),
    );
    draft.side_by_side("Try NTS", only(|step| matches!(step, Step::CheckNts { .. })));
}

/// Powers the machines off, `first` last of all, and hands over to the operator.
pub fn carry(
    draft: &mut Draft,
    all: &[Target<'_>],
    first: Option<&Target<'_>>,
    rest: Vec<&Target<'_>>,
) {
    let Some(leader) = first.or(rest.first().copied()) else { return };
    let shut_down = |node| Step::ShutDown { node };
    // Workers first, since they may be reached through a control plane.
    let (members, workers): (Vec<_>, Vec<_>) =
        rest.iter().partition(|target| target.node.is_control_plane());
    draft.side_by_side("Shut down the workers", each(&workers, shut_down));
    draft.side_by_side("Shut down the control planes", each(&members, shut_down));
    draft.phase("Stop etcd", first.map(|target| shut_down(target.name().clone())));
    let machines =
        first.iter().chain(&rest).map(|target| (target.name().clone(), target.to())).collect();
    draft.phase("Your turn", operator(all, leader, Some(Task::Carry { machines })));
}

/// One pause for everything that the operator must do before `first` boots on the new network.
pub fn operator(all: &[Target<'_>], first: &Target<'_>, carry: Option<Task>) -> Option<Step> {
    // The operator may have made the change that an earlier run asked for, which a boot would show.
    let is_unsure = |target: &Target<'_>| target.was_reassigned && target.needs_reboot;
    let gives_up = |target: &Target<'_>, origin| {
        let is_lost = |own: &Address| own.origin == origin && !target.addresses.contains(&own.net);
        target.node.addresses.iter().any(is_lost) || is_unsure(target)
    };
    let on_lease = all.iter().filter(|target| {
        let is_static = target.after().link_with(target.to()).is_some();
        target.provided.is_none() && !is_static && gives_up(target, Origin::Dhcp)
    });
    let leases = Vec::from_iter(on_lease.map(|target| (target.name().clone(), target.to())));
    let reserve = (!leases.is_empty()).then_some(Task::Reserve { leases });
    let provided = all.iter().filter(|target| gives_up(target, Origin::Platform));
    let machines = Vec::from_iter(
        provided.filter_map(|own| Some((own.name().clone(), own.provided.clone()?))),
    );
    let provide = (!machines.is_empty()).then_some(Task::Provide { machines });

    let control_planes = || all.iter().filter(|target| target.node.is_control_plane());
    let repoint = match Endpoint::of(first, all) {
        Endpoint::Outside(endpoint) if control_planes().any(Target::moves) => {
            let all = control_planes().map(Target::to).collect();
            Some(Task::Repoint { endpoint: endpoint.clone(), first: first.to(), all })
        }
        Endpoint::Node(_) | Endpoint::Vip(_) | Endpoint::Outside(_) | Endpoint::Unset => None,
    };
    let tasks: Vec<_> = [reserve, provide, repoint, carry].into_iter().flatten().collect();
    (!tasks.is_empty()).then_some(Step::Operator { tasks })
}

/// Takes a node that keeps its place in etcd, if it has one, to its moved config.
pub fn update(target: &Target<'_>) -> Option<Step> {
    let is_needed = target.needs_reboot
        || target.node.live.is_pending()
        // Only the note of an overlay is left to remove.
        || (target.node.config != target.config && target.node.config.without_note() == target.config)
        || differ(target, ConfigStage::FirewallOpen, ConfigStage::Moved);
    is_needed.then(|| bring(target, ConfigStage::Moved, target.needs_reboot))
}

/// For when the API server first answers at its new address. The nodes that have yet to move reach
/// it there too, so the CNI is without it for as short a time as can be. The objects are filled in later.
pub fn follow_the_api(draft: &mut Draft) {
    draft.steps("Update the CNI", [KubernetesStep::UpdateNetwork { objects: Vec::new() }]);
}

/// Moves the member that has kept the old cluster endpoint alive.
pub fn last_member(draft: &mut Draft, last: &Target<'_>) {
    draft.steps(
        "Stop using the old endpoint",
        last.changes_endpoint().then_some(KubernetesStep::FollowEndpoint),
    );
    draft.phase("Move the last member", update(last));
}

pub fn bring(target: &Target<'_>, config: ConfigStage, by_reboot: bool) -> Step {
    let node = target.name().clone();
    match (by_reboot, target.node.is_control_plane()) {
        (true, true) => Step::Restart { node, config },
        (true, false) => Step::Boot { node, config },
        (false, _) => Step::Try { node, config, via: target.to() },
    }
}

/// Has one node try each new set of DNS and NTP servers. That proves something only where the
/// nodes stay, and a worker is risked unless it would look for an endpoint that is not there yet.
pub fn try_servers(draft: &mut Draft, all: &[Target<'_>]) {
    let is_live = |target: &&Target<'_>| target.changes_servers() && !target.needs_reboot;
    let stay = !all.iter().any(Target::moves);
    let mut candidates: Vec<_> = all.iter().filter(|own| stay && is_live(own)).collect();
    candidates.sort_by_key(|target| target.node.is_control_plane() != target.changes_endpoint());
    let mut tried = Vec::new();
    let steps = candidates.into_iter().filter_map(|target| {
        let (before, after) = (target.before(), target.after());
        let set = (&after.nameservers, &after.ntp, target.uses_nts());
        (!tried.contains(&set)).then(|| tried.push(set))?;
        // A time server may be known by its name.
        let dns = (before.nameservers != after.nameservers).then_some(Servers::Dns);
        let nts = target.uses_nts().then_some(Servers::Nts);
        let servers = [dns, Some(Servers::Ntp), nts].into_iter().flatten().collect();
        // With a dead server among live ones, the node would seem to work.
        let each_alone = new_resolvers(target).filter(|_| after.nameservers.len() > 1);
        let node = target.name().clone();
        let each_alone =
            each_alone.map(|servers| Step::CheckResolvers { node: node.clone(), servers });
        Some(each_alone.into_iter().chain([Step::TryServers { node, servers }]))
    });
    draft.phase("Try the new servers", steps.flatten());
}

/// Narrows the firewalls again, and proves the result.
pub fn close(draft: &mut Draft, all: &[Target<'_>]) {
    let (mut live, mut by_reboot) = (Vec::new(), Vec::new());
    for target in all {
        let Ok(moved) = target.stage(ConfigStage::Moved) else { continue };
        if moved == target.config {
            continue;
        }
        let reboots = config::needs_reboot(&moved, &target.config);
        (if reboots { &mut by_reboot } else { &mut live }).push(bring(
            target,
            ConfigStage::Final,
            reboots,
        ));
    }
    draft.side_by_side("Remove the temporary settings", live);
    draft.phase("Reboot into the final configs", by_reboot);
    let moves = all.iter().any(Target::moves);
    draft.phase(
        "Verify",
        [Step::Verify].into_iter().chain(moves.then_some(Step::UpdateTalosconfig)),
    );
}

#[derive(Debug)]
pub struct Workers<'t, 'a> {
    targets: Vec<&'t Target<'a>>,
    options: Options,
}

impl<'t, 'a> Workers<'t, 'a> {
    pub fn of(all: &'t [Target<'a>], options: Options) -> Self {
        let targets = all.iter().filter(|target| !target.node.is_control_plane()).collect();
        Self { targets, options }
    }

    pub fn all(&self) -> impl Iterator<Item = &'t Target<'a>> {
        self.targets.iter().copied()
    }

    /// Leaves out those that another part of the plan moves.
    pub fn except(mut self, is_moved: impl Fn(&Target<'_>) -> bool) -> Self {
        self.targets.retain(|target| !is_moved(target));
        self
    }

    /// Those that can try the new network before their reboot.
    pub fn within_reach(&self) -> impl Iterator<Item = &'t Target<'a>> {
        self.all().filter(|worker| worker.is_untouched && !self.options.carry)
    }

    /// A worker gets its API certificate from a control plane, and loses it with a reboot. Its
    /// config must be in place before the last control plane leaves the old network.
    pub fn stage(&self, draft: &mut Draft) {
        // With both addresses, it can be reached through a control plane on either network.
        let forwarded =
            self.all().filter(|target| target.node.is_forwarded && !target.is_untouched);
        add_addresses_to_all(
            draft,
            &Vec::from_iter(forwarded.filter(|_| !self.options.carry)),
            self.options,
        );
        let rebooting = self.all().filter(|target| target.needs_reboot);
        let steps = rebooting
            .map(|target| Step::Stage { node: target.name().clone(), config: ConfigStage::Moved });
        // Each step is mostly a wait for the disk, and as many as may reboot at once can wait at once.
        draft.phase_at_once(
            "Stage the workers' new configs",
            MANY.max(self.options.parallel),
            steps,
        );
    }

    /// One goes first, so that a mistake costs one worker.
    pub fn finish(&self, draft: &mut Draft) {
        let mut steps = self.all().filter_map(update).peekable();
        let verb = if self.all().any(Target::moves) { "Move" } else { "Update" };
        draft.phase(&format!("{verb} the first worker"), steps.next());
        if steps.peek().is_some() {
            draft.phase_at_once(&format!("{verb} the other workers"), self.options.parallel, steps);
            draft.tolerate(self.options.failures);
        }
    }
}
