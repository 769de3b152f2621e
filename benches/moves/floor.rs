//! The part of a move that no tool can save, read from the lab's log of that very run.

use std::collections::BTreeMap;

/// The seconds during which some node was leaving etcd, or was between the start of a reboot and
/// the moment that it could be counted on again.
pub fn floor(log: &str) -> f64 {
    let mut open: BTreeMap<&str, usize> = BTreeMap::new();
    let mut spans: Vec<(f64, f64)> = Vec::new();
    for (at, node, what) in log.lines().filter_map(entry) {
        if ["call EtcdLeaveCluster", "reboot begins"].contains(&what) {
            open.insert(node, spans.len());
            spans.push((at, at));
            continue;
        }
        // A joiner counts once it votes. A lone member is ready first, and then corrects its URL.
        let is_last = what == "left etcd"
            || what.starts_with("promoted")
            || what.starts_with("updated its etcd peer");
        if let Some(&span) = open.get(node).filter(|_| is_last || what == "ready") {
            spans[span].1 = at;
        }
        if is_last {
            open.remove(node);
        }
    }
    let merge = |(total, reached): (f64, f64), (from, to): (f64, f64)| {
        (total + (to - from.max(reached)).max(0.0), reached.max(to))
    };
    spans.into_iter().fold((0.0, 0.0), merge).0
}

/// The seconds from the last Leave until a second member votes again.
pub fn alone(log: &str) -> f64 {
    let times = |word: &'static str| {
        log.lines().filter_map(entry).filter(move |own| own.2.starts_with(word))
    };
    times("left etcd")
        .next_back()
        .zip(times("promoted").next())
        .map_or(0.0, |(left, joined)| joined.0 - left.0)
}

/// The seconds from an etcd's last start until it stood for election. `None` if it never did.
pub fn election(log: &str) -> Option<f64> {
    let time = |line: &str| {
        let entry: serde_json::Value = serde_json::from_str(line).ok()?;
        entry["ts"].as_str()?.parse::<jiff::Timestamp>().ok()
    };
    let last_start = log.rfind("starting an etcd server")?;
    let mut lines = log.get(last_start..)?.lines();
    let started = time(lines.find(|line| line.contains("became follower"))?)?;
    let stood = time(lines.find(|line| line.contains("starting a new election"))?)?;
    Some(stood.duration_since(started).as_secs_f64())
}

fn entry(line: &str) -> Option<(f64, &str, &str)> {
    let (at, rest) = line.trim_start().split_once(' ')?;
    let (node, what) = rest.split_once(": ")?;
    Some((at.parse().ok()?, node, what))
}
