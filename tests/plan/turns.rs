//! Nodes that move onto each other's addresses: shifts, swaps and rotations.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use reip::talos_move::runbook::{ConfigStage, Step};

use crate::site::*;

/// Plays the steps. Each node holds the addresses of the config that it last took up.
/// No two may hold the same, and a worker that boots must find a control plane at its endpoint.
fn play(site: &Site, ready: &Ready, mapping: &str) -> BTreeMap<String, Vec<IpAddr>> {
    let nodes = site.inventory.nodes.iter();
    let mut held: BTreeMap<_, _> =
        nodes.map(|node| (node.name.to_string(), vec![node.address])).collect();
    for step in ready.steps() {
        let (node, stage) = match step {
            Step::Configure { node, config }
            | Step::Try { node, config, .. }
            | Step::Boot { node, config }
            | Step::Restart { node, config } => (node.as_str(), *config),
            Step::RebootAlone { node } | Step::Join { node } => (node.as_str(), ConfigStage::Moved),
            _ => continue,
        };
        let settings = ready.config(node, stage).settings();
        held.insert(
            node.into(),
            settings.links[0].addresses.iter().map(|net| net.addr()).collect(),
        );
        let endpoint = settings.endpoint_address().unwrap();
        let has_trustd =
            held.iter().any(|(name, own)| name.starts_with("cp") && own.contains(&endpoint));
        let boots_worker = step.reboots() && node.starts_with('w');
        assert!(
            !boots_worker || has_trustd || endpoint == old(100),
            "{step:?}: {held:?}\n{mapping}"
        );
        let all: Vec<_> = held.values().flatten().collect();
        assert_eq!(BTreeSet::from_iter(&all).len(), all.len(), "{step:?}: {held:?}\n{mapping}");
    }
    held
}

#[test]
fn no_two_machines_ever_share_an_address_and_all_end_in_place() {
    for seed in 0..120 {
        let mut random = fastrand::Rng::with_seed(seed);
        let site = with_workers(random.u8(0..=4));
        let site = if random.bool() { site.with_vip() } else { site };
        let site = site.with(|site| site.options.spare = Some(old(50)));
        let nodes = &site.inventory.nodes;
        // With no free address among the places, every node is in a ring or stays.
        let free = (0..random.u8(0..=2)).map(|n| old(60 + n));
        let mut places: Vec<_> = nodes.iter().map(|node| node.address).chain(free).collect();
        random.shuffle(&mut places);
        if nodes.iter().zip(&places).all(|(node, place)| node.address == *place) {
            continue;
        }
        let pairs = nodes.iter().zip(&places).map(|(node, to)| format!("{}: {to}\n", node.address));
        let mapping: String = pairs.collect();

        let wanted = nodes.iter().zip(&places).map(|(node, to)| (node.name.to_string(), vec![*to]));
        assert_eq!(play(&site, &site.ready(&mapping), &mapping), wanted.collect(), "{mapping}");
    }
}

#[test]
fn a_shift_begins_at_its_free_end_and_needs_no_spare() {
    let shift = "192.168.1.111-192.168.1.113: 192.168.1.112-192.168.1.114";
    assert_eq!(with_workers(3).ready(shift).nodes(Step::reboots), ["w3", "w2", "w1"]);
}

#[test]
fn a_swap_costs_one_more_reboot() {
    let site = with_workers(2).with(|site| site.options.spare = Some(old(50)));
    let ready = site.ready("192.168.1.111: 192.168.1.112\n192.168.1.112: 192.168.1.111");
    assert_eq!(ready.nodes(Step::reboots), ["w2", "w1", "w2"]);
}
