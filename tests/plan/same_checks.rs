//! Every command that takes a mapping refuses each destination that `plan` refuses.

use std::collections::BTreeSet;

use fastrand::Rng;
use reip::mapping::Mapping;
use reip::model::{NodeName, Severity};
use reip::talos_move::plan::{Finding, Order, Recovery};
use reip::talos_move::runbook::ConfigStage;

use crate::findings::recovery::{end_of_the_move, recover, rescuing, without_quorum};
use crate::site::*;

/// Mostly a sound move to a third network, with a few lines that may spoil it.
fn mapping(random: &mut Rng) -> String {
    let subnet =
        random.choice(["192.168.20", "192.168.20", "192.168.10", "10.244.0", "192.168.1"]).unwrap();
    let mut lines = Vec::from_iter(
        (subnet != "192.168.1" && random.u8(..6) > 0)
            .then(|| format!("192.168.1.0/24: {subnet}.0/24")),
    );
    let mut olds = [1, 77, 101, 102, 103, 111];
    random.shuffle(&mut olds);
    for old in &olds[..random.usize(1..4)] {
        let network = random.choice([subnet, subnet, subnet, "192.168.30"]).unwrap();
        let host = random.choice([0, 1, 5, 6, 7, 101, 103, 111, 255]).unwrap();
        lines.push(format!("192.168.1.{old}: {network}.{host}"));
    }
    let settings = ["endpoint: https://192.168.1.102:6443", "ntp: [192.168.1.9]", "", "", "", ""];
    lines.extend(random.choice(settings).filter(|line| !line.is_empty()).map(String::from));
    lines.join("\n")
}

/// The usual move, stopped with the nodes at these stages.
fn midway(stages: [ConfigStage; 4]) -> Site {
    let ready = site().ready(MOVE);
    let names = site().inventory.nodes.into_iter().map(|own| own.name);
    Site::of(
        names.zip(stages).map(|(name, stage)| {
            node(name.as_str(), ready.config(name.as_str(), stage).text(), None)
        }),
    )
}

#[test]
fn every_command_refuses_each_destination_that_plan_refuses() {
    use ConfigStage::{BothAddresses, Final, Original, Pinned};
    let (begun, half) = (
        midway([Pinned, BothAddresses, Original, Pinned]),
        midway([Final, BothAddresses, Final, Original]),
    );
    let resume = |now: &Site| {
        let ends = [Original, Final].map(|stage| end_of_the_move(now, stage));
        let end = ends[0].clone().replacing(site().request(MOVE).mapping.clone(), &ends[1]);
        Recovery { order: Order::Resume, end: Some(end), ..Recovery::default() }
    };
    let take_over = Recovery { is_half_moved: true, ..Recovery::default() };
    let commands = [
        ("resume MAPPING, early", resume(&begun), begun.clone()),
        ("resume MAPPING, late", resume(&half), half),
        ("apply --take-over", take_over, begun.clone()),
        ("rescue MAPPING, without quorum", rescuing(&site()), without_quorum(site())),
        ("rescue MAPPING, in a move", Recovery { is_half_moved: true, ..rescuing(&site()) }, begun),
    ];
    let is_blocker = |finding: &&Finding| finding.severity() == Severity::Blocker;
    let (mut kinds, mut accepted) = (BTreeSet::new(), [0; 5]);
    for seed in 0..150 {
        let lines = mapping(&mut Rng::with_seed(seed));
        let pairs = Vec::from_iter(lines.lines().filter(|line| line.starts_with("192"))).join("\n");
        if Mapping::parse("mapping", pairs.as_bytes()).is_err() {
            continue;
        }
        let findings = site().findings(&lines);
        let refusals = Vec::from_iter(findings.iter().filter(is_blocker));
        kinds.extend(refusals.iter().map(|own| serde_json::json!(own)["kind"].to_string()));
        for ((command, recovery, now), accepted) in commands.iter().zip(&mut accepted) {
            let (own, work) = recover(now, Some(&lines), recovery);
            let goes = work.is_some() && !own.iter().any(|own| is_blocker(&own));
            assert!(
                !goes || refusals.is_empty(),
                "seed {seed}: {command} runs\n{lines}\n{refusals:#?}"
            );
            *accepted += usize::from(goes);
        }
    }
    assert!(kinds.len() >= 8, "too few kinds of refusal: {kinds:?}");
    assert!(
        accepted.iter().all(|count| *count >= 5),
        "a command refuses nearly everything: {accepted:?}"
    );
}

#[test]
fn a_take_over_removes_the_temporary_settings_from_a_config_that_was_edited() {
    use ConfigStage::{BothAddresses, Final};
    let edit = |text: &str| text.replacen("machine:\n", "machine:\n  nodeLabels: {zone: a}\n", 1);
    let ready = site().ready(MOVE);
    let names = || site().inventory.nodes.into_iter().map(|own| own.name);
    let text = |name: &NodeName, stage| edit(ready.config(name.as_str(), stage).text());
    let now = Site::of(names().map(|name| node(name.as_str(), &text(&name, BothAddresses), None)));
    let take_over = Recovery { is_half_moved: true, ..Recovery::default() };
    let work = recover(&now, Some(MOVE), &take_over).1.unwrap();
    for name in names() {
        assert!(text(&name, Final).contains("zone: a"));
        assert_eq!(work.configs[&(name.clone(), Final)].text(), text(&name, Final));
    }
}
