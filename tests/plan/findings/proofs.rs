//! Where a rescue checks that old etcd data can be set aside.

use reip::engine::Job;
use reip::model::Consent;
use reip::talos_move::plan::{Order, Recovery};
use reip::talos_move::runbook::Step;

use super::recovery::{readdressed, recover, rescuing, without_quorum};
use crate::site::*;

/// The checks and the stops of a rescue that goes on with one member, and all its findings as text.
fn forced(site: &Site, mapping: Option<&str>, consent: &Consent) -> (Vec<String>, String) {
    let (order, consent) = (Order::Rescue { data_from: None, rebuild: true }, consent.clone());
    let (findings, work) = recover(site, mapping, &Recovery { order, consent, ..rescuing(site) });
    let findings = String::from_iter(findings.iter().map(ToString::to_string));
    let work = work.expect(&findings);
    let steps = work.runbook.steps().filter_map(|step| match step {
        Step::ProveSetAside { .. } => Some("check".into()),
        Step::Hold { .. } | Step::Boot { .. } => Some("stop".into()),
        _ => None,
    });
    (steps.collect(), findings)
}

#[test]
fn it_comes_before_any_stop_and_the_plan_names_the_image() {
    let site = site().configured("", "machine: {kubelet: {image: nas.test/kubelet:v1}}");
    let site = without_quorum(site.after(MOVE));
    let (steps, findings) = forced(&site, None, &Consent::default());
    assert_eq!(steps, ["check", "check", "stop", "stop"]);
    assert!(findings.contains("container of nas.test/kubelet:v1"), "{findings}");
    let named = Consent { image: "busybox:1.37".parse().ok(), ..Consent::default() };
    assert!(forced(&site, None, &named).1.contains("container of busybox:1.37"));
}

#[test]
fn it_waits_for_what_gives_a_node_the_time() {
    let site = readdressed().seen("cp", |node| node.live.time_synced = false);
    let (steps, _) = forced(&site, Some("ntp: [192.168.10.5]"), &Consent::default());
    assert_eq!(steps, ["stop", "stop", "check", "check"]);
}
