//! Times parsing a mapping and then parsing and rewriting full configs, at two sizes.
//!
//! `cargo bench --bench rewrite [-- NODES]`

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use reip::config::{MachineConfig, rewrite};
use reip::mapping::Mapping;

/// A control plane as `talosctl gen config` writes it, with a network section added.
const TEMPLATE: &str = include_str!("control-plane.yaml");
/// The addresses in the template that move.
const CHANGES: usize = 14;

fn main() -> anyhow::Result<()> {
    let nodes = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(1_000);
    let small = measure(nodes)?;
    let large = measure(10 * nodes)?;
    println!("ten times the work took {:.1} times as long", large.div_duration_f64(small));
    Ok(())
}

fn measure(nodes: u32) -> anyhow::Result<Duration> {
    let old = |node| Ipv4Addr::from_bits(Ipv4Addr::new(10, 0, 1, 0).to_bits() + node);
    let new = |node| Ipv4Addr::from_bits(Ipv4Addr::new(10, 8, 1, 0).to_bits() + nodes - node);
    let pairs: String = (0..nodes).map(|node| format!("{}: {}\n", old(node), new(node))).collect();
    let pairs = pairs + "10.0.0.0/13: 10.8.0.0/13\n";
    let template = with_secrets(TEMPLATE);
    let configs: Vec<_> =
        (0..nodes).map(|node| template.replace("NODE", &old(node).to_string())).collect();
    let bytes: usize = configs.iter().map(String::len).sum();

    let start = Instant::now();
    let mapping = Mapping::parse("mapping", pairs.as_bytes())?;
    for text in configs {
        let moved = rewrite(&MachineConfig::parse(text)?, &mapping)?;
        anyhow::ensure!(moved.changes.len() == CHANGES && moved.pinned_issuer.is_some());
    }
    let elapsed = start.elapsed();
    println!("{nodes} configs ({} kB) with {nodes} pairs: {elapsed:.2?}", bytes / 1000);
    Ok(elapsed)
}

/// Replaces each `RANDOM(n)` with n random bytes in base64, as long as the real key would be.
fn with_secrets(template: &str) -> String {
    let mut random = fastrand::Rng::with_seed(1);
    let fill = |piece: &str| match piece.split_once(')').map(|(size, rest)| (size.parse(), rest)) {
        Some((Ok(size), rest)) => {
            BASE64_STANDARD.encode((0..size).map(|_: usize| random.u8(..)).collect::<Vec<_>>())
                + rest
        }
        _ => piece.to_owned(),
    };
    template.split("RANDOM(").map(fill).collect()
}
