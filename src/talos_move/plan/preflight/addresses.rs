//! Does the mapping fit the addresses that the cluster uses?

use std::collections::BTreeMap;
use std::net::IpAddr;

use crate::config::Role;
use crate::kubernetes::facts::NoKubernetes;
use crate::mapping::{Dhcp, Mapping, New, Value};
use crate::model::NodeName;
use crate::talos_move::inventory::{Address, Node, Origin};
use crate::talos_move::plan::target::is_incidental;
use crate::talos_move::plan::uses::{Use, Uses};
use crate::talos_move::plan::{Finding, Request};
use crate::talos_move::runbook::Purpose;

pub(super) fn check(request: &Request<'_>, findings: &mut Vec<Finding>) {
    let uses = Uses::of(request.inventory);
    check_pairs(request, &uses, findings);
    check_targets(request, &uses, findings);
    for node in &request.inventory.nodes {
        check_node(request, node, findings);
    }
}

fn check_pairs(request: &Request<'_>, uses: &Uses<'_>, findings: &mut Vec<Finding>) {
    let is_used = |value: Value| {
        let mut of_objects =
            request.inventory.kubernetes.iter().flat_map(|own| &own.leftovers.values);
        uses.touches(value) || of_objects.any(|own| own.extent().meets(value.extent()))
    };
    // What the nodes report and what Kubernetes holds may have the planned addresses by now.
    let was_there = |old: Value, replaced: &Mapping| {
        let meets = |own: Value| own.extent().meets(old.extent());
        let had = |node: &Node| {
            let named = node.config.mentions().into_iter().filter_map(|own| own.value.host());
            let own = node.addresses.iter().map(|own| own.net.addr());
            own.chain(named).map(Value::Address).any(meets)
        };
        match replaced.pairs() {
            pairs if pairs.iter().any(|own| own.old == old) => true,
            pairs if pairs.iter().any(|own| meets(own.target())) => {
                request.inventory.nodes.iter().any(had)
            }
            _ => is_used(old),
        }
    };
    // A recovery goes on without a node, or Kubernetes, that might show the address to be in use.
    let is_certain = request.recovery.is_none_or(|own| {
        let is_down = matches!(request.inventory.kubernetes, Err(NoKubernetes::Silent(_)));
        let mut members =
            own.copies.values().flat_map(|copy| &copy.members).flat_map(|own| &own.name);
        let is_here =
            |name: &NodeName| request.inventory.nodes.iter().any(|node| node.name == *name);
        !is_down
            && own.consent.fenced.is_empty()
            && !own.has_waited
            && own.named.iter().all(|address| request.inventory.holder(*address).is_some())
            && members.all(is_here)
            && request.inventory.missing.is_empty()
    });
    let is_certain = is_certain && !changes_only_servers(request, uses);
    for pair in request.mapping.pairs().iter().filter(|pair| pair.new != New::Keep) {
        let (line, old) = (pair.line, pair.old.to_string());
        findings.extend(match request.end().and_then(|end| end.replaced.as_ref()) {
            // A mapping from the planned addresses to the true ones would move every node back.
            Some(replaced) => {
                (!was_there(pair.old, replaced)).then_some(Finding::NotOriginal { line, old })
            }
            // The pair may have been carried out already.
            None if is_used(pair.old) || is_used(pair.target()) => None,
            None if matches!(pair.old, Value::Range(..)) => {
                Some(Finding::UnknownRange { line, old })
            }
            None => Some(Finding::UnknownAddress { line, old, is_certain }),
        });
    }
    for address in uses.hosts.keys() {
        if let Some(pair) = request.mapping.does_not_fit(*address) {
            findings.push(Finding::does_not_fit(Value::Address(*address), pair.line));
        }
    }
}

/// Such a mapping may serve several clusters, each of which uses only some of its lines.
fn changes_only_servers(request: &Request<'_>, uses: &Uses<'_>) -> bool {
    let mapping = request.mapping;
    let is_a_server = |own: &Use<'_>| {
        own.roles.contains(&Role::Resolver) || own.roles.contains(&Role::TimeServer)
    };
    let is_named =
        |address: IpAddr| mapping.address(address).is_some() || mapping.origin(address).is_some();
    let named = || uses.hosts.iter().filter(|(address, _)| is_named(**address)).map(|(_, own)| own);
    let replaces = mapping.nameservers().is_some() || mapping.ntp().is_some();
    (replaces || named().any(is_a_server)) && !named().any(Use::is_ours)
}

fn check_targets(request: &Request<'_>, uses: &Uses<'_>, findings: &mut Vec<Finding>) {
    let moved = |address: IpAddr| request.mapping.address(address).map(|moved| moved.to);
    let mut claimed: BTreeMap<IpAddr, (IpAddr, &Use<'_>)> = BTreeMap::new();
    for (&address, used) in &uses.hosts {
        let Some(target) = moved(address) else { continue };
        if request.mapping.has_arrived(address)
            && let Some(node) = request.inventory.holder(target)
        {
            let arrived = Finding::Arrived { node: node.name.clone(), old: address, new: target };
            findings.extend(request.recovery.is_none().then_some(arrived));
            continue;
        }
        let earlier = findings.len();
        let collision = |second: IpAddr, second_use: &Use<'_>| Finding::Collision {
            first: address,
            first_use: used.to_string(),
            second,
            second_use: second_use.to_string(),
            target,
        };
        if let Some((other, other_use)) = claimed.insert(target, (address, used))
            && !Role::may_merge(&used.roles, &other_use.roles)
        {
            findings.push(collision(other, other_use));
        }
        let sitting = uses.hosts.get(&target);
        findings.extend(match (sitting.and_then(|sitting| sitting.holder), moved(target)) {
            (Some(holder), None) => {
                Some(Finding::HeldByNode { address, target, holder: holder.clone() })
            }
            // Nodes that trade addresses are put in order by the strategy. A VIP cannot be.
            (Some(_), Some(_)) if used.holder.is_some() => None,
            (_, Some(_)) if used.is_ours() && sitting.is_some_and(Use::is_ours) => {
                Some(Finding::VipOverlap { address, target })
            }
            // Some control planes have the new VIP already.
            (None, None)
                if request.recovery.is_some()
                    && [Some(used), sitting]
                        .iter()
                        .all(|own| own.is_some_and(|own| own.roles.contains(&Role::Vip))) =>
            {
                None
            }
            (None, None) => sitting
                .filter(|sitting| sitting.excludes(used))
                .map(|sitting| collision(target, sitting)),
            (_, Some(_)) => None,
        });
        // On the far side of a carry, what answers here today is on another network.
        let is_occupied = !request.options.carry && request.inventory.occupied.contains(&target);
        if used.is_ours() && is_occupied && findings.len() == earlier {
            findings.push(Finding::Occupied { address, target });
        }
    }
}

fn check_node(request: &Request<'_>, node: &Node, findings: &mut Vec<Finding>) {
    let changes = |own: &&Address| {
        request.mapping.interface(own.net).is_some()
            || (own.origin == Origin::Dhcp && request.mapping.pins(own.net))
    };
    for own in node.addresses.iter().filter(changes) {
        let origin = match own.origin {
            Origin::Config => continue,
            // A DHCP client that the config did not start is one that it cannot stop.
            Origin::Dhcp => {
                let leases = node.leases.iter().filter(|lease| lease.link == own.link);
                let mut origins = leases.map(|lease| lease.origin);
                match origins
                    .find(|origin| matches!(origin, Origin::KernelArgument | Origin::Platform))
                {
                    Some(origin) if request.mapping.dhcp() == Dhcp::Pin => origin,
                    _ => continue,
                }
            }
            _ if is_incidental(node, own) => continue,
            // A move pauses for the operator, but cannot make a node wait at a spare address.
            Origin::Platform
                if matches!(request.purpose(), Purpose::Move | Purpose::Rollback)
                    && request
                        .mapping
                        .origin(own.net.addr())
                        .is_none_or(|old| old == own.net.addr()) =>
            {
                continue;
            }
            origin @ (Origin::Default | Origin::KernelArgument | Origin::Platform) => origin,
        };
        findings.push(Finding::FixedAddress {
            node: node.name.clone(),
            address: own.net.addr(),
            origin,
        });
    }
}
