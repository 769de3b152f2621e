//! Times planning the move of a cluster with full configs, at two sizes.
//!
//! `cargo bench --bench plan [-- NODES]`

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[allow(dead_code)]
#[path = "../tests/plan/site.rs"]
mod site;

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use reip::output::PlanReport;
use site::{Site, node, rule};

/// A control plane as `talosctl gen config` writes it, with a network section added.
const TEMPLATE: &str = include_str!("control-plane.yaml");
const CONTROL_PLANES: u32 = 5;

fn main() {
    let nodes = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(1_000);
    let rounds = std::env::var("ROUNDS").map_or(3, |rounds| rounds.parse().unwrap());
    // The sizes take turns, so that a busy moment hits them alike.
    let plain = |nodes| measure(nodes, "without a firewall", "");
    let (small, large) = (0..rounds).map(|_| (plain(nodes), plain(10 * nodes))).unzip();
    let [small, large] = [small, large].map(|mut times: Vec<Duration>| {
        times.sort();
        times[times.len() / 2]
    });
    let ratio = large.div_duration_f64(small);
    println!(
        "medians {small:.2?} and {large:.2?}: ten times the nodes took {ratio:.1} times as long"
    );
    let rules = [("talos", "50000-50001"), ("kubelet", "10250"), ("etcd", "2379-2380")];
    let firewall = rules.map(|(name, ports)| rule(name, ports, "{subnet: 10.0.0.0/13}")).concat();
    measure(nodes, "with three firewall rules", &firewall);
}

fn measure(nodes: u32, label: &str, firewall: &str) -> Duration {
    let old = |n| Ipv4Addr::from_bits(Ipv4Addr::new(10, 0, 1, 0).to_bits() + n);
    let new = |n| Ipv4Addr::from_bits(Ipv4Addr::new(10, 8, 1, 0).to_bits() + nodes - n);
    let pairs: String = (0..nodes).map(|n| format!("{}: {}\n", old(n), new(n))).collect();
    let control_plane = with_secrets(TEMPLATE) + firewall;
    // Larger than a real worker's, which lacks most of the keys.
    let worker = (control_plane.replace("type: controlplane", "type: worker"))
        .replace("              vip:\n                ip: 10.0.0.100\n", "");
    let site = Site::of((0..nodes).map(|n| {
        let template = if n < CONTROL_PLANES { &control_plane } else { &worker };
        node(&format!("node-{n}"), &template.replace("NODE", &old(n).to_string()), None)
    }));
    let request = site.with_kubernetes().request(&(pairs + "10.0.0.0/13: 10.8.0.0/13"));

    let start = Instant::now();
    let plan = reip::talos_move::plan::plan(request);
    let planned = start.elapsed();
    assert!(plan.findings.is_empty() && plan.work.is_some(), "{:?}", plan.findings.first());
    let lines = PlanReport::new(&request.inventory.cluster, &plan).to_string().lines().count();
    let shown = start.elapsed() - planned;
    println!("{nodes} nodes {label}: planned in {planned:.2?}, {lines} lines shown in {shown:.2?}");
    planned
}

/// Replaces each `RANDOM(n)` with as much text as n bytes take in base64.
fn with_secrets(template: &str) -> String {
    let fill = |piece: &str| match piece.split_once(')').map(|(size, rest)| (size.parse(), rest)) {
        Some((Ok(size), rest)) => "QUJD".repeat(usize::div_ceil(size, 3)) + rest,
        _ => piece.to_owned(),
    };
    template.split("RANDOM(").map(fill).collect()
}
