//! Does the mapping fit the addresses that the cluster uses?

use std::collections::BTreeMap;
use std::net::IpAddr;

use crate::mapping::{Dhcp, New, Value};
use crate::talos_move::inventory::{Address, Node, Origin};
use crate::talos_move::plan::target::is_incidental;
use crate::talos_move::plan::uses::{Use, Uses};
use crate::talos_move::plan::{Finding, Request};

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
        let meets = |own: &Value| {
            own.extent().first <= value.extent().last && value.extent().first <= own.extent().last
        };
        uses.touches(value) || of_objects.any(meets)
    };
    for pair in request.mapping.pairs() {
        let new = match pair.new {
            New::Keep => continue,
            New::Address(address) => Value::Address(address),
            New::Interface(interface) => Value::Address(interface.addr()),
            New::Subnet(subnet) => Value::Subnet(subnet),
            New::Range(first, last) => Value::Range(first, last),
        };
        // Where the new side is in use, the pair has been carried out already.
        if !is_used(pair.old) && !is_used(new) {
            let (line, old) = (pair.line, pair.old.to_string());
            findings.push(match pair.old {
                Value::Range(..) => Finding::UnknownRange { line, old },
                Value::Address(_) | Value::Subnet(_) => Finding::UnknownAddress { line, old },
            });
        }
    }
    for address in uses.hosts.keys() {
        if let Some(pair) = request.mapping.does_not_fit(*address) {
            findings.push(Finding::does_not_fit(Value::Address(*address), pair.line));
        }
    }
}

fn check_targets(request: &Request<'_>, uses: &Uses<'_>, findings: &mut Vec<Finding>) {
    let moved = |address: IpAddr| request.mapping.address(address).map(|moved| moved.to);
    let mut claimed: BTreeMap<IpAddr, (IpAddr, &Use<'_>)> = BTreeMap::new();
    for (&address, used) in &uses.hosts {
        let Some(target) = moved(address) else { continue };
        if request.mapping.has_arrived(address)
            && let Some(node) = request.inventory.holder(target)
        {
            findings.push(Finding::Arrived { node: node.name.clone(), old: address, new: target });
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
        if let Some((other, other_use)) = claimed.insert(target, (address, used)) {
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
            origin @ (Origin::Default | Origin::KernelArgument | Origin::Platform) => origin,
        };
        findings.push(Finding::FixedAddress {
            node: node.name.clone(),
            address: own.net.addr(),
            origin,
        });
    }
}
