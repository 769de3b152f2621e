//! The stretches of runbook that every strategy has.

use std::collections::BTreeSet;
use std::net::IpAddr;

use crate::cluster::{Address, NodeName, Origin};
use crate::config::{self, Settings};
use crate::net::Host;
use crate::plan::draft::Draft;
use crate::plan::survivor::Endpoint;
use crate::plan::{Options, Pin, Target};
use crate::runbook::kubernetes::Chore;
use crate::runbook::{Edition, Servers, Step, Task};

impl Endpoint<'_, '_> {
    /// Whether it is that node's own address.
    pub fn is(self, node: &NodeName) -> bool {
        matches!(self, Self::Node(target) if target.name() == node)
    }
}

/// For steps that disturb nothing.
pub const MANY: usize = 32;

pub fn each<'t>(
    targets: &'t [&Target<'_>],
    step: impl Fn(NodeName) -> Step + 't,
) -> impl Iterator<Item = Step> + 't {
    targets.iter().map(move |target| step(target.name().clone()))
}

fn differ(target: &Target<'_>, one: Edition, other: Edition) -> bool {
    target.edition(one) != target.edition(other)
}

/// Every firewall admits both networks before any node moves.
pub fn open(draft: &mut Draft, all: &[Target<'_>]) {
    let closed = all.iter().filter(|target| differ(target, Edition::Original, Edition::Opened));
    let steps = closed
        .map(|target| Step::Configure { node: target.name().clone(), config: Edition::Opened });
    draft.phase_at_once("Prepare the nodes", MANY, steps);
}

/// Gives a node its new addresses beside the old. A second address would move etcd and the
/// kubelet if it sorted lower, hence the pin; and can cut off an operator who is routed from its
/// subnet, hence the try.
pub fn bridge(target: &Target<'_>, options: Options) -> Vec<Step> {
    let node = || target.name().clone();
    let is_there = !options.carry && target.stays_on_its_link();
    let has_both = target.renumbered.iter().all(|(_, new)| target.node.holds(new.addr()));
    if has_both || (!is_there && !options.carry) {
        return Vec::new();
    }
    // A control plane that has only its old address cannot forward to a new one.
    let via = if is_there && !target.node.is_forwarded { target.to() } else { target.node.address };
    let mut steps = vec![
        Step::Configure { node: node(), config: Edition::Pinned },
        Step::Try { node: node(), config: Edition::Bridged, via },
    ];
    let is_near = |address: IpAddr| target.renumbered.iter().any(|(_, new)| new.contains(&address));
    // Only a control plane forwards calls, which is how a node is made to call anything.
    let gateways = |settings: &Settings| -> BTreeSet<_> {
        settings
            .links
            .iter()
            .flat_map(|link| &link.routes)
            .filter_map(|route| route.gateway)
            .collect()
    };
    let new_gateways = &gateways(target.after()) - &gateways(target.before());
    let reachable = new_gateways
        .into_iter()
        .filter(|gateway| is_there && target.node.is_control_plane() && is_near(*gateway));
    steps.extend(reachable.map(|gateway| Step::CheckGateway { node: node(), gateway }));
    // Servers further away would be asked through the old gateway, which proves nothing.
    let servers = &target.after().ntp;
    let is_next_door = |server: &Host| server.address().is_some_and(is_near);
    if is_there
        && *servers != target.before().ntp
        && !servers.is_empty()
        && servers.iter().all(is_next_door)
    {
        steps.push(Step::CheckTime { node: node(), servers: servers.clone() });
    }
    steps
}

/// Bridges several nodes side by side: each of them takes its steps in order.
pub fn bridge_all(draft: &mut Draft, targets: &[&Target<'_>], options: Options) {
    let steps: Vec<_> = targets.iter().flat_map(|target| bridge(target, options)).collect();
    let only = |is_it: fn(&Step) -> bool| steps.iter().filter(move |step| is_it(step)).cloned();
    draft.phase_at_once(
        "Hold the current addresses",
        MANY,
        only(|step| matches!(step, Step::Configure { .. })),
    );
    draft.phase_at_once(
        "Add the new addresses",
        MANY,
        only(|step| matches!(step, Step::Try { .. })),
    );
    // They share a network, so one of them asks for all.
    let first = targets.first().map(|target| target.name());
    let checks = only(|step| matches!(step, Step::CheckGateway { .. } | Step::CheckTime { .. }));
    draft.phase("Check the new network", checks.filter(|step| step.node() == first));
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
    draft.phase_at_once("Shut down the workers", MANY, each(&workers, shut_down));
    draft.phase_at_once("Shut down the control planes", MANY, each(&members, shut_down));
    draft.phase("Stop etcd", first.map(|target| shut_down(target.name().clone())));
    let machines =
        first.iter().chain(&rest).map(|target| (target.name().clone(), target.to())).collect();
    draft.phase("Your turn", operator(all, leader, Some(Task::Carry { machines })));
}

/// One pause for everything that the operator must do before `first` boots on the new network.
pub fn operator(all: &[Target<'_>], first: &Target<'_>, carry: Option<Task>) -> Option<Step> {
    let on_lease = |target: &&Target<'_>| {
        let leased =
            |own: &Address| own.origin == Origin::Dhcp && !target.will_hold(own.net.addr());
        !target.pins.contains(&Pin::StaticAddress) && target.node.addresses.iter().any(leased)
    };
    let leases: Vec<_> =
        all.iter().filter(on_lease).map(|target| (target.name().clone(), target.to())).collect();
    let reserve = (!leases.is_empty()).then_some(Task::Reserve { leases });

    let control_planes = || all.iter().filter(|target| target.node.is_control_plane());
    let repoint = match Endpoint::of(first, all) {
        Endpoint::Outside(endpoint) if control_planes().any(Target::moves) => {
            let all = control_planes().map(Target::to).collect();
            Some(Task::Repoint { endpoint: endpoint.clone(), first: first.to(), all })
        }
        _ => None,
    };
    let tasks: Vec<_> = [reserve, repoint, carry].into_iter().flatten().collect();
    (!tasks.is_empty()).then_some(Step::Operator { tasks })
}

/// Takes a node that keeps its place in etcd, if it has one, to its moved config.
pub fn update(target: &Target<'_>) -> Option<Step> {
    let live = &target.node.live;
    let has_pending = live.next_boot() != live.running;
    let is_needed =
        target.needs_reboot || has_pending || differ(target, Edition::Opened, Edition::Moved);
    is_needed.then(|| bring(target, Edition::Moved, target.needs_reboot))
}

/// Moves the member that has kept the old cluster endpoint alive.
pub fn last_member(draft: &mut Draft, last: &Target<'_>) {
    let has_new_endpoint = last.before().endpoint != last.after().endpoint;
    draft.chores("Leave the old endpoint", has_new_endpoint.then_some(Chore::FollowEndpoint));
    draft.phase("Move the last member", update(last));
}

pub fn bring(target: &Target<'_>, config: Edition, by_reboot: bool) -> Step {
    let node = target.name().clone();
    match (by_reboot, target.node.is_control_plane()) {
        (true, true) => Step::Restart { node, config },
        (true, false) => Step::Boot { node, config },
        (false, _) => Step::Try { node, config, via: target.to() },
    }
}

/// Has one node try each new set of DNS and NTP servers. That proves something only where the
/// nodes stay, and a worker is risked unless it would look for an endpoint that is not there yet.
pub fn canaries(draft: &mut Draft, all: &[Target<'_>]) {
    let is_live = |target: &&Target<'_>| target.changes_servers() && !target.needs_reboot;
    let mut candidates: Vec<_> = all.iter().filter(is_live).collect();
    candidates.retain(|_| !all.iter().any(Target::moves));
    candidates.sort_by_key(|target| {
        target.node.is_control_plane() == (target.before().endpoint == target.after().endpoint)
    });
    let mut tried = Vec::new();
    let steps = candidates.into_iter().filter_map(|target| {
        let (before, after) = (target.before(), target.after());
        let set = (&after.nameservers, &after.ntp);
        (!tried.contains(&set)).then(|| tried.push(set))?;
        // A time server may be known by its name.
        let dns = (before.nameservers != after.nameservers).then_some(Servers::Dns);
        let servers = dns.into_iter().chain([Servers::Ntp]).collect();
        Some(Step::Canary { node: target.name().clone(), servers })
    });
    draft.phase("Try the new servers", steps);
}

/// Narrows the firewalls again, and proves the result.
pub fn close(draft: &mut Draft, all: &[Target<'_>]) {
    let (mut live, mut by_reboot) = (Vec::new(), Vec::new());
    for target in all {
        let Ok(moved) = target.edition(Edition::Moved) else { continue };
        if moved == target.config {
            continue;
        }
        let reboots = config::needs_reboot(&moved, &target.config);
        (if reboots { &mut by_reboot } else { &mut live }).push(bring(
            target,
            Edition::Final,
            reboots,
        ));
    }
    draft.phase_at_once("Close the old network out", MANY, live);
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

    /// A worker gets its API certificate from a control plane, and loses it with a reboot. Its
    /// config must be in place before the last control plane leaves the old network.
    pub fn stage(&self, draft: &mut Draft) {
        // With both addresses, it can be reached through a control plane on either network.
        let forwarded: Vec<_> =
            self.all().filter(|target| target.node.is_forwarded && !self.options.carry).collect();
        bridge_all(draft, &forwarded, self.options);
        let rebooting = self.all().filter(|target| target.needs_reboot);
        let steps = rebooting
            .map(|target| Step::Stage { node: target.name().clone(), config: Edition::Moved });
        draft.phase_at_once("Stage the workers", MANY, steps);
    }

    /// One goes first, so that a mistake costs one worker.
    pub fn finish(&self, draft: &mut Draft) {
        let mut steps = self.all().filter_map(update).peekable();
        draft.phase("Move the first worker", steps.next());
        if steps.peek().is_some() {
            draft.phase_at_once("Move the other workers", self.options.parallel, steps);
            draft.tolerate(self.options.failures);
        }
    }
}
