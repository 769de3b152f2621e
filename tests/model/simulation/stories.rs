//! Histories written by hand: the ways in which reip has lost data, and plans that are wrong on purpose.

use std::time::Duration;

use reip::engine::Phase;
use reip::state::Store;
use reip::talos_move::plan::Options;
use reip::talos_move::runbook::{Purpose, Runbook, Step};

use super::faults::{Fault, Nodes};
use super::operator::{Moment, Operator};
use super::process::{Report, STATE};
use super::simulate;
use super::site::{Defect, Pace};
use crate::scenario::Scenario;
use crate::world::name_of;

const NODE1: Nodes = 0b001;
const NODE2: Nodes = 0b010;
const NODE3: Nodes = 0b100;
const ALL: Nodes = Nodes::MAX;

/// Talos 1.10.0 restores from a copy where the later ones force a new cluster.
const FORCES: &str = "v1.12.6";
const RESTORES: &str = "v1.10.0";

fn tell(members: usize, talos: &'static str, story: impl AsyncFnOnce(&mut Operator) + Send) {
    tell_of(Scenario::new(members, 0), talos, story);
}

fn tell_of(scenario: Scenario, talos: &'static str, story: impl AsyncFnOnce(&mut Operator) + Send) {
    simulate(0, async || {
        let (latency, boot) = (Duration::from_millis(100), Duration::from_secs(5));
        let pace = Pace { talos, latency, boot, writes: None };
        let operator = &mut Operator::new(scenario, pace, 0);
        story(operator).await;
        let site = operator.site.now();
        assert_eq!(site.ledger.broken, None, "{}", site.story.join("\n"));
    })
}

impl Operator {
    async fn after(&mut self, faults: &[Fault]) -> &mut Self {
        for fault in faults {
            self.suffer(*fault);
            self.pause(70).await;
        }
        self
    }

    async fn expect(&mut self, words: &str, exit: u8, clue: &str) -> Report {
        let report = self.run(words).await;
        let text = format!("{} {} {}", report.reason, report.next, report.status);
        let story = self.site.now().story.join("\n");
        assert!(report.exit == exit && text.contains(clue), "{report:#?}\n{story}");
        report
    }

    async fn kill(&mut self, words: &str, changes: usize) {
        let mut running = self.start(words);
        assert!(self.wait(&mut running, Moment::after(changes)).await.is_none());
    }

    /// Kills the command once the story has this line.
    async fn kill_at(&mut self, words: &str, clue: &str) {
        let mut running = self.start(words);
        while !self.site.now().story.iter().any(|line| line.contains(clue)) {
            assert!(self.wait(&mut running, Moment::after(1)).await.is_none());
        }
    }

    fn changes(&self) -> usize {
        *self.site.now().changes.borrow()
    }

    /// Every write that was ever acknowledged is in some node's etcd folder.
    fn assert_nothing_is_lost(&self) {
        let site = self.site.now();
        let is_there = |write| site.data.replicas.iter().flatten().any(|own| own.has(write));
        assert!((0..site.ledger.writes.len() as u32).all(is_there), "{}", site.story.join("\n"));
    }

    /// As a planner with a mistake would have written it. Such a planner has shown no loss.
    fn spoil_plan(&self, spoil: impl FnOnce(&mut Runbook)) {
        let store = Store::<Runbook>::open(&self.folder.join(STATE)).unwrap();
        let change = |state: &mut reip::state::State<Runbook>| {
            let mut book = state.run.plan.clone();
            spoil(&mut book);
            state.take_over(book);
            state.consent = Default::default();
        };
        store.update(change).unwrap();
    }
}

fn only(book: &mut Runbook, steps: Vec<Step>) {
    book.phases = vec![Phase { title: String::new(), at_once: 1, failures: 0, steps }];
    // With these it looks whole, so `resume` runs it and only the guard stands in its way.
    let joins = [1, 2].map(|node| Step::Join { node: name_of(node) });
    book.phases[0].steps.extend(joins.into_iter().chain([Step::Verify]));
}

#[test]
fn data_that_cannot_be_copied_counts_as_the_newest() {
    for defect in [Defect::CopyFails, Defect::CopyIsCutShort] {
        tell(3, FORCES, async |at| {
            at.after(&[Fault::Bootstrap(NODE1 | NODE3), Fault::Defect(NODE2, defect)]).await;
            at.expect("rescue", 2, "node2").await;
            at.expect("rescue --rebuild", 2, "node2").await;
            assert_eq!(at.changes(), 0);
            at.after(&[Fault::Heal]).await.expect("rescue --data-from node2", 0, "Safe").await;
        });
    }
}

#[test]
fn a_named_node_stands_for_the_newest_data_of_its_cluster() {
    tell(3, FORCES, async |at| {
        let behind = Fault::Partition { side: NODE1, with_operator: false };
        at.after(&[behind, Fault::Bootstrap(NODE3)]).await;
        at.expect("rescue", 2, "different etcd clusters").await;
        at.kill("rescue --data-from node1", 1).await;
        at.after(&[Fault::Heal]).await;
        let store = Store::<Runbook>::open(&at.folder.join(STATE)).unwrap();
        assert_eq!(store.state().run.plan.survivor, name_of(1));
    });
}

#[test]
fn a_yes_lapses_when_quorum_has_come_back() {
    for talos in [FORCES, RESTORES] {
        tell(2, talos, async |at| {
            at.after(&[Fault::Partition { side: NODE1, with_operator: false }]).await;
            at.kill("rescue --rebuild", 1).await;
            let changes = at.after(&[Fault::Heal]).await.changes();
            at.expect("resume", 2, "has quorum again").await;
            assert_eq!(at.changes(), changes);
            at.expect("rescue", 0, "Safe").await;
            at.assert_nothing_is_lost();
        });
    }
}

#[test]
fn a_yes_lapses_when_a_node_shows_more_without_quorum() {
    tell(3, RESTORES, async |at| {
        let parted = Fault::Partition { side: NODE1, with_operator: false };
        at.after(&[Fault::PowerOff(NODE3), parted]).await;
        at.kill("rescue --rebuild --fenced node3", 1).await;
        at.after(&[Fault::Heal, parted]).await.expect("resume", 3, "reip rescue").await;
        at.assert_nothing_is_lost();
    });
}

#[test]
fn a_restore_that_is_resumed_asks_again_for_what_was_written_meanwhile() {
    tell(3, FORCES, async |at| {
        at.kill("restore --snapshot FILE", 1).await;
        at.pause(3600).await;
        at.expect("resume", 3, "reip restore").await;
        at.assert_nothing_is_lost();
        at.expect("restore", 0, "may have writes that the cluster lacks").await;
    });
}

#[test]
fn a_fence_does_not_outlast_its_run() {
    tell(3, FORCES, async |at| {
        at.after(&[Fault::PowerOff(NODE2 | NODE3)]).await;
        at.expect("rescue --fenced node2 --fenced node3", 0, "Safe").await;
        let minority = Fault::Partition { side: NODE1, with_operator: true };
        at.after(&[Fault::PowerOnWiped, minority]).await;
        at.expect("rescue --rebuild", 3, "--fenced").await;
    });
}

#[test]
fn a_fence_ends_when_the_machine_is_seen_again() {
    tell(3, FORCES, async |at| {
        at.after(&[Fault::PowerOff(NODE2 | NODE3)]).await;
        at.kill("rescue --fenced node2 --fenced node3", 1).await;
        at.after(&[Fault::PowerOn]).await.expect("resume", 0, "node1, node2, node3").await;
        assert_eq!(at.site.now().world.clusters.len(), 1);
        at.after(&[Fault::Partition { side: NODE1, with_operator: true }]).await;
        at.expect("rescue --rebuild", 3, "must be named with --fenced").await;
    });
}

#[test]
fn no_member_leaves_once_another_cluster_has_appeared_in_the_middle_of_a_run() {
    tell(3, FORCES, async |at| {
        let mut apply = at.start("apply MAPPING");
        while !at.site.now().story.iter().any(|line| line.contains("node2: Leave")) {
            assert!(at.wait(&mut apply, Moment::after(1)).await.is_none());
        }
        at.pause(5).await;
        at.suffer(Fault::Bootstrap(NODE2));
        let report = at.wait(&mut apply, Moment::End).await.unwrap();
        assert!(report.exit != 0 && report.reason.contains("node2"), "{report:?}");
        assert!(at.site.now().story.iter().all(|line| !line.contains("node3: Leave")));
    });
}

#[test]
fn two_clusters_are_never_called_safe() {
    tell(3, FORCES, async |at| {
        at.kill_at("apply MAPPING", "node2: Reboot").await;
        at.after(&[Fault::PowerOff(NODE1)]).await;
        at.expect("restore --fenced node1", 0, "Safe").await;
        at.after(&[Fault::PowerOn]).await.expect("status", 0, "Not safe").await;
        at.expect("resume", 1, "does not work on node1").await;
    });
}

#[test]
fn the_last_of_two_members_is_not_forced_unasked() {
    tell(2, FORCES, async |at| {
        at.kill("apply MAPPING", 1).await;
        at.site.now().write();
        {
            let mut site = at.site.now();
            (0..2).for_each(|node| site.data.crash(node));
            site.change(|world| {
                (0..2).for_each(|it| world.machines[it].stop(crate::world::Power::Cut))
            });
            site.power_on(0);
        }
        at.pause(30).await;
        at.expect("resume --fenced node2", 3, "has not applied the last 1 write").await;
        at.assert_nothing_is_lost();
        at.expect("resume", 0, "Safe").await;
    });
}

#[test]
fn a_lone_member_that_is_slow_to_start_is_waited_for() {
    tell(2, FORCES, async |at| {
        at.kill_at("apply MAPPING", "node2: Leave").await;
        at.after(&[Fault::SlowStart(NODE1)]).await.expect("resume", 1, "to be healthy").await;
        at.after(&[Fault::Heal]).await.expect("resume", 0, "Safe").await;
        assert_eq!(at.site.now().world.clusters.len(), 1);
    });
}

#[test]
fn a_run_that_has_slept_through_a_takeover_changes_nothing() {
    for changes in 1..12 {
        tell(3, FORCES, async |at| {
            let mut sleeper = at.start("restore --snapshot FILE");
            assert!(at.wait(&mut sleeper, Moment::after(changes)).await.is_none());
            at.folder = at.copy_folder();
            at.expect("resume", 0, "Safe").await;
            let before = at.changes();
            assert_eq!(at.wait(&mut sleeper, Moment::End).await.unwrap().exit, 1);
            assert_eq!(at.changes(), before);
        });
    }
}

#[test]
fn a_run_that_cannot_mark_the_cluster_is_refused() {
    tell(3, FORCES, async |at| {
        at.after(&[Fault::Defect(ALL, Defect::MetaIsReadOnly)]).await;
        at.expect("apply MAPPING", 2, "cannot mark the cluster").await;
        assert_eq!(at.changes(), 0);
    });
}

#[test]
fn a_move_is_refused_while_the_alarms_cannot_be_read() {
    tell(3, FORCES, async |at| {
        at.after(&[Fault::Defect(ALL, Defect::AlarmListFails)]).await;
        at.expect("apply MAPPING", 2, "alarms cannot be read").await;
        assert_eq!(at.changes(), 0);
    });
}

#[test]
fn the_fallback_leaves_newer_data_alone() {
    tell(3, FORCES, async |at| {
        at.kill("apply MAPPING", 1).await;
        at.after(&[Fault::SlowStart(ALL)]).await;
        at.expect("resume --fallback restore", 1, "not restoring").await;
        at.assert_nothing_is_lost();
    });
}

#[test]
fn a_plan_that_empties_every_member_of_a_healthy_cluster_loses_nothing() {
    tell(3, FORCES, async |at| {
        at.kill_at("apply MAPPING", "node2: Leave").await;
        at.spoil_plan(|book| only(book, [2, 0].map(|it| Step::Empty { node: name_of(it) }).into()));
        at.expect("resume", 1, "nobody has agreed to stop it").await;
        at.assert_nothing_is_lost();
    });
}

#[test]
fn a_plan_that_forces_a_member_that_is_behind_loses_nothing() {
    tell(3, FORCES, async |at| {
        // Every control plane gets a config that stops etcd only in a restore's plan.
        let behind = Fault::Partition { side: NODE1, with_operator: false };
        at.after(&[behind, Fault::Reset(NODE3)]).await.kill("restore --snapshot FILE", 1).await;
        at.spoil_plan(|book| {
            (book.survivor, book.purpose) = (name_of(0), Purpose::Rescue);
            only(book, vec![Step::Force { node: name_of(0) }]);
        });
        at.expect("resume", 3, "node2 has").await;
        at.assert_nothing_is_lost();
        assert_eq!(at.site.now().world.clusters.len(), 1);
    });
}

#[test]
fn a_plan_that_takes_an_empty_cluster_for_the_real_one_loses_nothing() {
    tell(3, FORCES, async |at| {
        at.after(&[Fault::Bootstrap(NODE1 | NODE3)]).await.kill("restore --snapshot FILE", 1).await;
        at.spoil_plan(|book| {
            (book.survivor, book.purpose) = (name_of(0), Purpose::Rescue);
            only(book, vec![Step::Empty { node: name_of(1) }]);
        });
        at.expect("resume --allow-wipe", 3, "node2 has").await;
        at.assert_nothing_is_lost();
    });
}

#[test]
fn a_restore_is_finished_by_another_when_its_state_file_is_lost() {
    tell(3, FORCES, async |at| {
        at.kill_at("restore --snapshot FILE", "node3: SetAside").await;
        at.lose_state();
        at.expect("restore --snapshot FILE", 0, "Safe").await;
    });
}

#[test]
fn a_member_that_is_reset_during_a_rescue_is_not_rebooted_while_it_joins() {
    for changes in 1..10 {
        tell(3, FORCES, async |at| {
            at.after(&[Fault::MovedByHand]).await;
            let mut rescue = at.start("rescue -n 192.168.10.0/29");
            assert!(at.wait(&mut rescue, Moment::after(changes)).await.is_none());
            at.suffer(Fault::Reset(NODE2));
            at.wait(&mut rescue, Moment::End).await;
            assert_eq!(at.site.now().world.clusters.len(), 1);
        });
    }
}

#[test]
fn a_second_rescue_misses_no_node_at_an_address_that_the_first_has_replaced() {
    let ends_within = |changes| {
        let mut has_ended = false;
        tell(3, FORCES, async |at| {
            at.after(&[Fault::MovedByHand]).await;
            let mut rescue = at.start("rescue -n 192.168.10.0/29");
            has_ended = at.wait(&mut rescue, Moment::after(changes)).await.is_some();
            drop(rescue);
            at.pause(70).await;
            at.expect("rescue", 0, "").await;
        });
        has_ended
    };
    assert!((1..50).any(ends_within));
}

#[test]
fn a_rollback_with_nothing_to_do_fails_without_quorum() {
    tell(3, FORCES, async |at| {
        at.kill("apply MAPPING", 1).await;
        at.expect("rollback", 0, "Safe").await;
        at.after(&[Fault::PowerOff(NODE2 | NODE3)]).await;
        at.expect(
            "rollback --fenced node2 --fenced node3",
            2,
            "reip rescue --fenced node2 --fenced node3",
        )
        .await;
    });
}

#[test]
fn the_part_of_a_cluster_that_answers_is_not_taken_for_all_of_it() {
    tell(3, FORCES, async |at| {
        at.after(&[Fault::Bootstrap(NODE3), Fault::Partition { side: NODE3, with_operator: true }])
            .await;
        at.expect("rescue -n 192.168.1.96/28", 3, "192.168.1.101").await;
        at.expect("restore --snapshot FILE", 3, "--fenced node1").await;
    });
}

#[test]
fn a_fenced_machine_that_comes_back_is_taken_where_the_others_are() {
    for words in ["resume --take-over --fenced node3", "rollback --fenced node3"] {
        tell(3, FORCES, async |at| {
            at.kill_at("apply MAPPING", "node3: Try").await;
            at.pause(200).await;
            at.after(&[Fault::PowerOff(NODE3)]).await.kill(words, 2).await;
            at.after(&[Fault::PowerOn]).await.expect("resume", 0, "node1, node2, node3").await;
        });
    }
}

#[test]
fn a_run_is_not_verified_once_a_fenced_machine_answers() {
    tell(3, FORCES, async |at| {
        at.after(&[Fault::PowerOff(NODE2 | NODE3)]).await;
        let mut rescue = at.start("rescue --fenced node2 --fenced node3");
        assert!(at.wait(&mut rescue, Moment::after(3)).await.is_none());
        at.suffer(Fault::PowerOn);
        let report = at.wait(&mut rescue, Moment::End).await.unwrap();
        assert!(report.reason.contains("not true: no node that was declared switched off answers"));
    });
}

#[test]
fn a_copy_of_the_state_from_before_the_carry_does_not_send_the_machines_back() {
    let options = Options { carry: true, ..Options::default() };
    tell_of(Scenario { options, ..Scenario::new(3, 0) }, FORCES, async |operator| {
        operator.kill("apply MAPPING", 2).await;
        let early = operator.copy_folder();
        operator.expect("resume", 3, "power them on").await;
        operator.do_tasks().await;
        operator.kill("resume", 1).await;
        operator.after(&[Fault::Reset(ALL)]).await.folder = early;
        operator.expect("restore", 2, "`reip restore --take-over`").await;
        operator.expect("restore --take-over", 0, "192.168.10.1").await;
    });
}
