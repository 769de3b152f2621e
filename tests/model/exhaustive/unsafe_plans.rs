//! The check can fail: each of these spoils a plan or a verdict, and is caught for its own reason.

use reip::config::MachineConfig;
use reip::engine::Phase;
use reip::model::Digest;
use reip::talos_move::plan::Work;
use reip::talos_move::runbook::{Action, ConfigStage, Obstacle, Step};

use crate::exhaustive::check::{Counterexample, check};
use crate::exhaustive::safe::swap;
use crate::harm::{Harm, Start};
use crate::scenario::{Scenario, Verdict};
use crate::world::name_of;

/// The story must also contain `clue`.
fn is_rejected(scenario: Scenario, expected: Harm, clue: &str) {
    let Counterexample { harm, story } = check(scenario).err().expect("it passed");
    assert!(harm == expected && story.contains(clue), "{harm:?}\n{story}");
}

fn spoilt_plan(faults: u8, spoil_plan: fn(&mut Work)) -> Scenario {
    Scenario { spoil_plan, ..Scenario::new(3, faults) }
}

fn spoilt_verdict(faults: u8, spoil_verdict: fn(Verdict) -> Verdict) -> Scenario {
    Scenario { spoil_verdict, ..Scenario::new(3, faults) }
}

/// Replaces or drops each step.
fn edit(work: &mut Work, change: fn(Step) -> Option<Step>) {
    for phase in &mut work.runbook.phases {
        phase.steps = phase.steps.drain(..).filter_map(change).collect();
    }
    work.runbook.phases.retain(|phase| !phase.steps.is_empty());
}

fn replace_config(work: &mut Work, node: usize, stage: ConfigStage, config: MachineConfig) {
    let machine = work.runbook.machines.get_mut(&name_of(node)).unwrap();
    machine.configs.insert(stage, Digest::of(config.text()));
    work.configs.insert((name_of(node), stage), config);
}

fn boot(node: usize) -> Step {
    Step::Boot { node: name_of(node), config: ConfigStage::Moved }
}

fn instead(work: &mut Work, steps: Vec<Step>) {
    let at_once = steps.len();
    work.runbook.phases.truncate(1);
    for (at_once, steps) in [(at_once, steps), (1, vec![Step::Verify])] {
        work.runbook.phases.push(Phase { title: String::new(), at_once, failures: 0, steps });
    }
}

#[test]
fn moving_all_at_once_loses_quorum_for_good() {
    let scenario = spoilt_plan(0, |work| instead(work, (0..3).map(boot).collect()));
    is_rejected(scenario, Harm::DeadEnd, "wait for etcd on node1 to be healthy");
}

#[test]
fn joining_without_the_gate_starts_a_cluster_from_half_a_directory() {
    let scenario = spoilt_plan(1, |work| {
        edit(work, |step| match step {
            Step::Gate => None,
            Step::Join { node } => Some(Step::Boot { node, config: ConfigStage::Moved }),
            step => Some(step),
        })
    });
    is_rejected(scenario, Harm::SecondCluster(Start::HalfDirectory), "FailsToStart");
}

#[test]
fn an_init_node_that_keeps_its_type_starts_a_cluster() {
    let scenario = spoilt_plan(1, |work| {
        let original = work.configs[&(name_of(1), ConfigStage::Original)].clone();
        replace_config(work, 1, ConfigStage::NotInit, original);
    });
    let scenario = Scenario { has_init: true, ..scenario };
    is_rejected(scenario, Harm::SecondCluster(Start::Init), "node2 LosesPower");
}

#[test]
fn forcing_a_new_cluster_beside_live_members_splits_it() {
    let scenario = spoilt_plan(0, |work| {
        let moved = &work.configs[&(name_of(0), ConfigStage::Moved)];
        let forced =
            moved.patched(r#"cluster: {etcd: {extraArgs: {force-new-cluster: "true"}}}"#).unwrap();
        replace_config(work, 0, ConfigStage::Moved, forced);
        instead(work, vec![boot(0)]);
    });
    is_rejected(scenario, Harm::SecondCluster(Start::Force), "node1 Boots");
}

#[test]
fn bootstrapping_a_node_that_has_left_splits_the_cluster() {
    let scenario = spoilt_verdict(0, |verdict| match verdict {
        Verdict::Act(Action::Stage { node, config: ConfigStage::EtcdStopped }) => {
            Verdict::Act(Action::Bootstrap { node })
        }
        verdict => verdict,
    });
    is_rejected(scenario, Harm::SecondCluster(Start::Bootstrap), "from the snapshot on node2");
}

#[test]
fn wiping_the_survivor_loses_writes() {
    let scenario = spoilt_verdict(0, |verdict| match verdict {
        Verdict::Act(Action::Reboot { node }) => Verdict::Act(Action::Wipe { node }),
        verdict => verdict,
    });
    let scenario = Scenario { allows_wipe: true, has_etcd_subnet: true, ..scenario };
    is_rejected(scenario, Harm::LostWrite, "node1 Erases");
}

#[test]
fn leaving_before_a_snapshot_is_caught() {
    let scenario = spoilt_plan(0, |work| drop(work.runbook.phases.remove(0)));
    is_rejected(scenario, Harm::NoBackup, "leave etcd");
}

#[test]
fn taking_a_stranger_for_the_node_is_caught() {
    let scenario = spoilt_verdict(1, |verdict| match verdict {
        Verdict::Blocked(Obstacle::Stranger { node, .. }) => Verdict::Act(Action::Reboot { node }),
        verdict => verdict,
    });
    is_rejected(scenario, Harm::BlindCall, "FindsAddressTaken");
}

#[test]
fn wiping_a_stranded_node_unasked_is_caught() {
    let scenario = spoilt_verdict(0, |verdict| match verdict {
        Verdict::Ask(Obstacle::Stranded { node }) => Verdict::Act(Action::Wipe { node }),
        verdict => verdict,
    });
    is_rejected(
        Scenario { can_set_aside: false, ..scenario },
        Harm::UnaskedWipe,
        "CancelledHalfway",
    );
}

#[test]
fn setting_data_aside_under_an_etcd_that_restarts_splits_the_cluster() {
    let scenario = spoilt_verdict(0, |verdict| match verdict {
        Verdict::Act(Action::Stage { node, config: ConfigStage::EtcdStopped }) => {
            Verdict::Act(Action::SetAside { node, boot: "".into() })
        }
        verdict => verdict,
    });
    is_rejected(scenario, Harm::SecondCluster(Start::HalfDirectory), "setting aside");
}

#[test]
fn a_swap_without_stepping_aside_shares_an_address() {
    let spoil_plan = |work: &mut Work| {
        edit(work, |step| {
            (!matches!(step, Step::Boot { config: ConfigStage::SpareAddress, .. })).then_some(step)
        })
    };
    is_rejected(Scenario { spoil_plan, ..swap(0) }, Harm::SharedAddress, "Boots");
}

#[test]
fn an_older_state_file_that_is_let_through_does_harm() {
    let scenario =
        Scenario { has_second_operator: true, ignores_the_mark: true, ..Scenario::new(3, 0) };
    let Counterexample { story, .. } = check(scenario).err().expect("it passed");
    assert!(story.contains("OlderCopy"), "{story}");
}
