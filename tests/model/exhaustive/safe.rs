//! The plans that reip makes keep its promises.

use std::io::Write;

use reip::talos_move::plan::{Options, Strategy};

use crate::exhaustive::check::{Counterexample, Proof, check};
use crate::scenario::Scenario;

/// Replaces every scenario's number of node faults.
const FAULTS: &str = "REIP_MODEL_FAULTS";

fn holds(title: &str, mut scenario: Scenario) -> Proof {
    if let Ok(faults) = std::env::var(FAULTS) {
        scenario.faults = faults.parse().expect(FAULTS);
    }
    let proof = check(scenario)
        .unwrap_or_else(|Counterexample { harm, story }| panic!("{title}: {harm:?}\n{story}"));
    let Proof { states, plans, beyond_reach } = proof;
    let line = format!(
        "model: {title}: node faults {}, states {states}, plans {plans}, beyond reach {beyond_reach}\n",
        scenario.faults
    );
    // Unlike `eprintln!`, this is not captured.
    std::io::stderr().write_all(line.as_bytes()).unwrap();
    // Only two faults can end in the one second cluster that no tool can prevent.
    let excused = if scenario.members > 1 && scenario.faults > 1 { 57 } else { 0 };
    assert!(beyond_reach == excused || std::env::var(FAULTS).is_ok(), "{line}");
    proof
}

fn with(strategy: Strategy, carry: bool, scenario: Scenario) -> Scenario {
    Scenario { options: Options { strategy, carry, ..scenario.options }, ..scenario }
}

#[test]
fn one_member() {
    holds("1 member", Scenario::new(1, 2));
}

#[test]
fn three_members() {
    holds("3 members", Scenario::new(3, 2));
}

#[test]
fn three_members_whose_survivor_reboots_alone() {
    holds("3 members, etcd subnet", Scenario { has_etcd_subnet: true, ..Scenario::new(3, 2) });
}

#[test]
fn five_members() {
    holds("5 members", Scenario { at_once: 1, ..Scenario::new(5, 1) });
}

#[test]
fn a_vip_and_an_open_etcd_port() {
    holds("VIP", Scenario { has_vip: true, is_etcd_port_open: true, ..Scenario::new(3, 1) });
}

#[test]
fn where_no_container_can_set_data_aside() {
    holds("no container", Scenario { can_set_aside: false, ..Scenario::new(3, 1) });
}

#[test]
fn an_init_node() {
    holds("init node", Scenario { has_init: true, ..Scenario::new(3, 1) });
}

#[test]
fn a_worker() {
    holds("worker", Scenario { workers: 1, ..Scenario::new(3, 1) });
}

#[test]
fn a_rescue() {
    holds("rescue", Scenario { has_moved_already: true, ..Scenario::new(3, 1) });
}

#[test]
fn a_second_operator_with_an_older_state_file() {
    holds("two operators", Scenario { has_second_operator: true, ..Scenario::new(3, 0) });
}

#[test]
fn carried() {
    holds("carry", with(Strategy::ScaleDown, true, Scenario::new(3, 1)));
}

#[test]
fn rolling() {
    let routed = Scenario { is_routed: true, ..Scenario::new(3, 1) };
    holds("rolling", with(Strategy::Rolling, false, routed));
}

#[test]
fn rolling_with_an_etcd_subnet() {
    let routed = Scenario { is_routed: true, has_etcd_subnet: true, ..Scenario::new(3, 1) };
    holds("rolling, etcd subnet", with(Strategy::Rolling, false, routed));
}

#[test]
fn together() {
    holds("together", with(Strategy::Together, false, Scenario::new(3, 1)));
}

#[test]
fn together_and_carried() {
    holds("together, carry", with(Strategy::Together, true, Scenario::new(3, 1)));
}

#[test]
fn a_swap() {
    holds("swap", swap(1));
}

pub fn swap(faults: u8) -> Scenario {
    let options = Options { spare: Some([192, 168, 1, 150].into()), ..Options::default() };
    Scenario { swaps: true, options, ..Scenario::new(3, faults) }
}

#[test]
fn rollback_from_every_checkpoint() {
    let proof = holds("rollback", Scenario { rolls_back: true, ..Scenario::new(3, 1) });
    assert!(proof.plans > 1);
}

#[test]
fn rollback_where_the_survivor_reboots_alone() {
    let scenario = Scenario { rolls_back: true, has_etcd_subnet: true, ..Scenario::new(3, 1) };
    assert!(holds("rollback, etcd subnet", scenario).plans > 1);
}

#[test]
fn rollback_with_the_strategy_of_the_move() {
    let scenario = || Scenario { rolls_back: true, is_routed: true, ..Scenario::new(3, 0) };
    holds("rollback, rolling", with(Strategy::Rolling, false, scenario()));
    holds("rollback, together", with(Strategy::Together, false, scenario()));
    let apart = Scenario { is_routed: false, ..scenario() };
    holds("rollback, together, carry", with(Strategy::Together, true, apart));
}
