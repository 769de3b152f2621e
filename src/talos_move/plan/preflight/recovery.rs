//! What only a recovery meets: nodes that do not answer, and faults that it cannot repair.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::links::stale;
use super::shared;
use crate::config::Role;
use crate::mapping::{Mapping, Value};
use crate::model::NodeName;
use crate::talos_move::inventory::{Address, Node, Origin};
use crate::talos_move::plan::destination::{Destination, End};
use crate::talos_move::plan::diagnosis::Diagnosis;
use crate::talos_move::plan::survivor::Endpoint;
use crate::talos_move::plan::{Finding, Pin, Recovery, Request, Target};
use crate::talos_move::runbook::{Loan, Purpose};

pub(super) fn check(
    request: &Request<'_>,
    diagnosis: Option<&Diagnosis<'_>>,
    destination: &Destination<'_>,
    findings: &mut Vec<Finding>,
) {
    let (Some(recovery), targets) = (request.recovery, &destination.targets) else { return };
    check_fences(request, recovery, diagnosis, targets, findings);
    findings.extend(apart(recovery, diagnosis, targets));
    let is_redirected = request.end().is_some_and(|end| end.replaced.is_some());
    let ranges = targets.iter().find(|own| is_redirected && own.changes_ranges());
    let error = || "a pod or service range cannot change on the way".into();
    findings
        .extend(ranges.map(|own| Finding::Unwritable { node: own.name().clone(), error: error() }));

    let Some(diagnosis) = diagnosis.filter(|_| request.purpose() == Purpose::Rescue) else {
        return;
    };
    findings.extend(
        contradictions(request.mapping, diagnosis).into_iter().filter(|_| request.end().is_none()),
    );
    findings.extend(unmatched(request, recovery, diagnosis));
    findings.extend(without_time(request, targets));
    // A node that does not answer may be the reason for the others, and may have newer data.
    findings.extend(unreached(request, recovery, diagnosis, destination));
    findings.extend(dead_endpoints(request, targets));
    let stale = stale(targets).into_iter().filter(|((own, _), _)| !request.mapping.keeps(*own));
    findings.extend(stale.map(|((address, role), nodes)| match role {
        Role::Vip => Finding::VipGone { vip: address, nodes },
        _ => Finding::GatewayGone { gateway: address, nodes },
    }));
    findings.extend(recovery.proposed.iter().map(|(&old, &new)| Finding::Proposed {
        old,
        new,
        node: request.inventory.holder(new).map(|it| it.name.clone()),
    }));
    findings.extend(second_nodes(request));
    let is_leased = |own: &&Target<'_>| {
        let is_main = |net: &Address| net.net.addr() == own.to() && net.origin == Origin::Dhcp;
        own.node.addresses.iter().any(is_main) && !own.pins.contains(&Pin::StaticAddress)
    };
    let nodes = Vec::from_iter(targets.iter().filter(is_leased).map(|own| own.name().clone()));
    let is_due = !nodes.is_empty() && !destination.moved.is_empty();
    findings.extend(is_due.then_some(Finding::Leased { nodes }));
}

/// A kubelet registers under whatever name its machine has, and that Node outlasts the name.
fn second_nodes(Request { inventory, .. }: &Request<'_>) -> Option<Finding> {
    let registered = &inventory.kubernetes.as_ref().ok()?.nodes;
    let names = BTreeSet::from_iter(inventory.nodes.iter().map(|node| node.name.as_str()));
    let exists = |name: &str| registered.iter().any(|node| node.item.name == name);
    let has_two = |node: &&Node| {
        let (now, old) = (node.short_hostname(), node.name.as_str());
        node.hostname.origin != Origin::Config && !names.contains(now) && exists(now) && exists(old)
    };
    let nodes = inventory.nodes.iter().filter(has_two).map(|node| node.short_hostname().into());
    let nodes = Vec::from_iter(nodes);
    (!nodes.is_empty()).then_some(Finding::SecondNodes { nodes })
}

/// An old member that reip cannot reach may be alive, and would return as a second cluster. A worker
/// that the control planes leave behind never gets a certificate again.
fn check_fences(
    request: &Request<'_>,
    recovery: &Recovery,
    diagnosis: Option<&Diagnosis<'_>>,
    targets: &[Target<'_>],
    findings: &mut Vec<Finding>,
) {
    let (inventory, fenced) = (request.inventory, &recovery.consent.fenced);
    let mut absent =
        BTreeSet::from_iter(diagnosis.into_iter().flat_map(Diagnosis::absent).map(|own| own.0));
    absent.extend(recovery.lost(inventory).map(|(name, _)| name.clone()));
    // Workers hold up neither a rescue nor the return of the control planes that they wait for.
    let needs_workers = match request.purpose() {
        Purpose::Rescue => false,
        Purpose::Restore => !request.is_going_back() && targets.iter().any(Target::moves),
        Purpose::Move | Purpose::Rollback => !request.must_wake(),
    };
    let planned = request.end().into_iter().flat_map(|end| end.absent(inventory));
    let is_restore = request.purpose() == Purpose::Restore;
    let needs_members = is_restore || request.end().is_some_and(|end| end.is_of_a_move());
    let mut nodes = Vec::new();
    for (name, machine) in planned {
        if needs_workers || (needs_members && machine.is_control_plane()) {
            absent.insert(name.clone());
        } else if is_restore && !fenced.contains(name) {
            nodes.push(name.clone());
        }
    }
    if !nodes.is_empty() {
        findings.push(Finding::Unreached { nodes, loan: None, old_gateway: None });
    }
    if request.end().is_none() && request.purpose() == Purpose::Move {
        absent.extend(inventory.missing.iter().map(|own| own.name.clone()));
    }
    let why = |node: &NodeName| {
        let missing = inventory.missing.iter().find(|missing| missing.name == *node);
        missing.map_or("no answer at its addresses".into(), |missing| missing.error.clone())
    };
    findings.extend(
        absent
            .difference(fenced)
            .map(|node| Finding::Unfenced { error: why(node), node: node.clone() }),
    );
    let alive = inventory.nodes.iter().filter(|node| fenced.contains(&node.name));
    findings.extend(alive.map(|node| Finding::FencedButUp { node: node.name.clone() }));
}

/// Only the mapping says where the rest of a half-moved cluster belongs.
fn apart(
    recovery: &Recovery,
    diagnosis: Option<&Diagnosis<'_>>,
    targets: &[Target<'_>],
) -> Option<Finding> {
    let is_first = |own: &&Target<'_>| diagnosis.is_none_or(|known| known.best.id == own.node.id);
    let first = targets.iter().find(is_first).filter(|_| recovery.is_half_moved)?;
    let is_apart = |own: &&Target<'_>| {
        let is_near = own.addresses.iter().any(|net| net.contains(&first.to()));
        let is_mapped = [own, &first].iter().any(|own| !own.changes.is_empty());
        !is_near
            && !is_mapped
            && [own, &first].iter().all(|own| !recovery.routed.contains(own.name()))
    };
    let apart = Vec::from_iter(targets.iter().filter(is_apart));
    (!apart.is_empty()).then(|| Finding::Apart {
        nodes: apart.iter().map(|own| own.name().clone()).collect(),
        other: first.name().clone(),
        is_vital: apart.iter().any(|own| own.node.is_control_plane()),
    })
}

/// A node with data that does not say which member it is may be one that seems absent.
fn unmatched(
    request: &Request<'_>,
    recovery: &Recovery,
    diagnosis: &Diagnosis<'_>,
) -> Vec<Finding> {
    let is_in_doubt = !diagnosis.has_quorum && diagnosis.absent().next().is_some();
    let unmatched = request.inventory.control_planes().filter(|node| {
        let is_nameless = recovery.copies.get(&node.name).is_some_and(|own| own.member.is_none());
        is_in_doubt
            && is_nameless
            && diagnosis.member_of(node).is_none()
            && !diagnosis.foreign.contains(&node.name)
    });
    unmatched.map(|node| Finding::Unmatched { node: node.name.clone() }).collect()
}

/// Nothing else can work until the members have the time.
fn without_time(request: &Request<'_>, targets: &[Target<'_>]) -> Option<Finding> {
    let stays_without = |target: &&Target<'_>| {
        let is_changed = target.changes_servers()
            || target.pins.contains(&Pin::Patch)
            || target.config.default_gateways() != target.node.config.default_gateways();
        target.node.is_control_plane() && !target.node.live.time_synced && !is_changed
    };
    let nodes = Vec::from_iter(targets.iter().filter(stays_without).map(|target| target.node));
    let first = nodes.first().filter(|_| !request.end().is_some_and(|end| end.is_of_a_move()))?;
    let leased = first.other_routes.iter().filter_map(|route| route.gateway);
    Some(Finding::NoTime {
        nodes: nodes.iter().map(|node| node.name.clone()).collect(),
        ntp: first.time_servers.value.clone(),
        resolvers: first.resolvers.value.clone(),
        gateways: first.config.default_gateways().into_iter().chain(leased).collect(),
    })
}

/// Once etcd lists a member at its new address, nothing shows which member had the old one.
fn dead_endpoints(request: &Request<'_>, all: &[Target<'_>]) -> Vec<Finding> {
    let gone: BTreeMap<_, _> = shared(all, |target| {
        target.after().endpoint_address().filter(|endpoint| {
            matches!(Endpoint::of(target, all), Endpoint::Outside(_))
                && target.before().endpoint_address() == Some(*endpoint)
                && !request.inventory.occupied.contains(endpoint)
                && !request.mapping.keeps(*endpoint)
        })
    });
    let control_planes =
        || all.iter().filter(|own| own.node.is_control_plane()).map(Target::to).collect();
    let finding = |(endpoint, nodes)| Finding::EndpointGone {
        endpoint,
        control_planes: control_planes(),
        nodes,
    };
    gone.into_iter().map(finding).collect()
}

/// Members that do not answer must be fenced. Any other node is named, and does not hold etcd up.
fn unreached(
    request: &Request<'_>,
    Recovery { known, consent, named, dead_endpoint, .. }: &Recovery,
    diagnosis: &Diagnosis<'_>,
    Destination { targets, moved, .. }: &Destination<'_>,
) -> Option<Finding> {
    let inventory = request.inventory;
    // The talosconfig keeps the old addresses until the last step of a run.
    let moves = || request.end().and_then(End::moved).into_iter().chain([moved]);
    let is_accounted_for = |name: &NodeName| {
        let address = name.as_str().parse().ok();
        let vacated = address.filter(|own| !may_have_a_new_holder(request, named, *own));
        let is_it = |node: &Node| {
            node.name == *name
                || address.is_some_and(|own| node.holds(own))
                || node.short_hostname().eq_ignore_ascii_case(name.as_str())
        };
        let mut members = diagnosis.members.iter().map(|(member, _)| member);
        consent.fenced.contains(name)
            || inventory.nodes.iter().any(is_it)
            || vacated.is_some_and(|old| moves().any(|own| own.contains_key(&old)))
            || members.any(|own| {
                own.name.as_ref() == Some(name)
                    || vacated.is_some_and(|old| own.peers.contains(&old))
            })
    };
    let open = known.iter().filter(|name| !is_accounted_for(name)).cloned();
    let (addresses, mut nodes): (Vec<_>, Vec<_>) =
        open.partition(|name| name.as_str().parse::<IpAddr>().is_ok());
    // A silent address may be the new one of a member that is absent.
    if addresses.len() > diagnosis.absent().count() {
        nodes.extend(addresses);
    }
    if !nodes.is_empty() {
        let is_dead = |old: &IpAddr| {
            let is_used = |own: &Target<'_>| {
                own.will_hold(*old) || own.after().endpoint_address() == Some(*old)
            };
            !inventory.occupied.contains(old) && !targets.iter().any(is_used)
        };
        // The same one each time, since a route may lead to it.
        let lender =
            targets.iter().filter(|own| own.node.is_control_plane()).min_by_key(|own| own.to());
        let loan = dead_endpoint.filter(is_dead).zip(lender).map(|(address, own)| Loan {
            node: own.name().clone(),
            address,
            workers: nodes.clone(),
            route: own.addresses.iter().all(|net| !net.contains(&address)).then(|| own.to()),
        });
        let is_gateway =
            |new: &IpAddr| lender.is_some_and(|own| own.config.default_gateways().contains(new));
        let old_gateway = request.mapping.address_pairs().find(|(_, new)| is_gateway(new));
        return Some(Finding::Unreached { nodes, loan, old_gateway: old_gateway.map(|own| own.0) });
    }
    let is_blind = !inventory.discovery && inventory.kubernetes.is_err();
    let workers = inventory.nodes.iter().filter(|node| !node.is_control_plane());
    (is_blind && targets.iter().any(|own| own.config != own.node.config)).then(|| {
        Finding::WorkersUncertain { found: workers.map(|node| node.name.clone()).collect() }
    })
}

/// Whether the operator may mean another node by an address that a member once had.
fn may_have_a_new_holder(request: &Request<'_>, named: &[IpAddr], address: IpAddr) -> bool {
    let pairs = || request.mapping.address_pairs();
    let mut held = request.inventory.nodes.iter().flat_map(|node| &node.addresses);
    let may_be_leased = pairs().all(|(old, _)| old != address)
        && held.any(|own| own.origin == Origin::Dhcp && own.net.contains(&address));
    named.contains(&address) && (may_be_leased || pairs().any(|(_, new)| new == address))
}

/// A pair for a whole subnet only guesses at a node's address, so it cannot be wrong.
fn contradictions(mapping: &Mapping, diagnosis: &Diagnosis<'_>) -> Vec<Finding> {
    let of_members = diagnosis.readdressed().flat_map(|(member, node)| {
        let pairs = mapping.address_pairs().filter(|(old, _)| member.peers.contains(old));
        pairs
            .filter(|&(old, new)| !node.holds(old) && !node.holds(new))
            .map(move |pair| (pair, node))
    });
    let finding = |((old, new), node): (_, &Node)| Finding::Contradicted {
        line: mapping.pair_for(Value::Address(old)).map_or(0, |pair| pair.line),
        old,
        new,
        node: node.name.clone(),
        actual: node.address,
    };
    of_members.map(finding).collect()
}
