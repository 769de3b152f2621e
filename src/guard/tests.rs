use std::collections::BTreeSet;

use super::call::{Apply, Leave, Reboot, Remove, Restore, SetAside, Wipe};
use super::*;
use crate::config::MachineConfig;
use crate::model::{Etcd, Member, MemberId, RaftStatus, Service};

fn name(id: u64) -> NodeName {
    format!("cp{id}").as_str().into()
}

fn members(ids: &[u64]) -> Vec<Member> {
    let member = |&id| Member {
        id: MemberId(id),
        name: Some(name(id)),
        peers: BTreeSet::new(),
        clients: BTreeSet::new(),
        is_learner: false,
    };
    ids.iter().map(member).collect()
}

fn empty() -> Seen {
    Seen { etcd: Etcd::default(), is_stopped: true, has_log: false, disk: Disk::Empty, log: None }
}

/// A member without quorum, at revision 10.
fn stopped(id: u64, listed: &[u64], is_kept: bool) -> Seen {
    let data = Data { keys: 9, revision: 10, applied: 20, members: members(listed), is_kept };
    let log = Log {
        cluster: MemberId(7),
        member: MemberId(id),
        committed: 20,
        writes: 0,
        last_write: 0,
        removed: BTreeSet::new(),
        adds_voter: false,
    };
    let etcd = Etcd { has_data: true, ..Etcd::default() };
    Seen { etcd, is_stopped: true, has_log: true, disk: Disk::Known(data), log: Some(log) }
}

fn serving(id: u64, listed: &[u64]) -> Seen {
    let member = MemberId(id);
    let status = RaftStatus {
        member,
        leader: member,
        is_learner: false,
        committed: 20,
        applied: 20,
        db_bytes: 0,
    };
    let etcd = Etcd {
        service: Service::Healthy,
        has_data: true,
        status: Some(status),
        members: Some(members(listed)),
        ..Etcd::default()
    };
    Seen { etcd, is_stopped: false, ..stopped(id, listed, false) }
}

fn with_log(mut seen: Seen, change: impl FnOnce(&mut Log)) -> Seen {
    change(seen.log.as_mut().unwrap());
    seen
}

/// cp1 is the keeper.
fn evidence<const N: usize>(nodes: [Seen; N]) -> Evidence {
    let nodes = (1..).map(name).zip(nodes).collect();
    Evidence { keeper: Keeper::Node(name(1)), nodes, silent: BTreeSet::new() }
}

fn refusal(call: impl Call, id: u64, evidence: &Evidence, consent: &Consent) -> Option<Refusal> {
    allow(call, &name(id), evidence, consent).err()
}

fn unasked(call: impl Call, id: u64, evidence: &Evidence) -> Option<Refusal> {
    refusal(call, id, evidence, &Consent::default())
}

fn is_a_loss(refusal: Option<Refusal>) -> bool {
    matches!(refusal, Some(Refusal::Loses(_)))
}

fn config() -> MachineConfig {
    MachineConfig::parse("machine: {type: controlplane}\ncluster: {}\n").unwrap()
}

fn force() -> Reboot {
    Reboot(config().forcing_new_cluster().unwrap())
}

fn stop() -> Apply {
    Apply(config().with_etcd_stopped().unwrap())
}

fn fencing(ids: &[u64]) -> Consent {
    Consent { fenced: ids.iter().copied().map(name).collect(), ..Consent::default() }
}

#[test]
fn a_member_leaves_only_beside_a_keeper_that_serves_the_same_cluster() {
    let whole = evidence([serving(1, &[1, 2]), serving(2, &[1, 2])]);
    assert_eq!(unasked(Leave, 2, &whole), None);
    assert_eq!(unasked(Leave, 1, &whole), Some(Refusal::Keeps(name(1))));
    for keeper in [serving(1, &[1]), stopped(1, &[1, 2], true), empty()] {
        let parted = evidence([keeper, serving(2, &[1, 2])]);
        assert_eq!(unasked(Leave, 2, &parted), Some(Refusal::NotHeld(name(2))));
    }
}

#[test]
fn only_a_keeper_with_quorum_removes_a_member_and_never_itself() {
    let (whole, down) = (evidence([serving(1, &[1, 2, 3])]), evidence([stopped(1, &[1, 2], true)]));
    assert_eq!(unasked(Remove(MemberId(3)), 1, &whole), None);
    assert_eq!(unasked(Remove(MemberId(1)), 1, &whole), Some(Refusal::Keeps(name(1))));
    assert_eq!(unasked(Remove(MemberId(2)), 1, &down), Some(Refusal::KeepsNothing(name(1))));
}

#[test]
fn a_config_is_judged_by_what_it_does() {
    let whole = evidence([serving(1, &[1, 2]), serving(2, &[1, 2])]);
    assert_eq!(unasked(Apply(config()), 2, &whole), None);
    assert_eq!(unasked(stop(), 2, &whole), Some(Refusal::InUse(name(2))));
    assert_eq!(unasked(Reboot(stop().0), 2, &whole), Some(Refusal::InUse(name(2))));
    assert_eq!(unasked(Apply(force().0), 1, &whole), Some(Refusal::InUse(name(1))));
}

#[test]
fn data_goes_only_if_it_is_kept_and_etcd_cannot_start() {
    let beside = |seen| evidence([serving(1, &[1]), seen]);
    let kept = || stopped(2, &[1, 2], true);
    assert_eq!(unasked(SetAside, 2, &beside(kept())), None);
    assert_eq!(unasked(Wipe, 2, &beside(kept())), Some(Refusal::NoWipe));
    let restarting = beside(Seen { is_stopped: false, ..kept() });
    assert_eq!(unasked(SetAside, 2, &restarting), Some(Refusal::CouldStart(vec![name(2)])));
    assert!(is_a_loss(unasked(SetAside, 2, &beside(stopped(2, &[1, 2], false)))));
    assert!(is_a_loss(unasked(SetAside, 2, &beside(Seen { disk: Disk::Unread, ..kept() }))));
}

#[test]
fn a_yes_lapses_when_the_node_shows_more() {
    let shown = evidence([serving(1, &[1]), stopped(2, &[2], false)]);
    let consent = Consent { losses: shown.losses(), is_fresh: true, ..Consent::default() };
    assert_eq!(refusal(SetAside, 2, &shown, &consent), None);
    let mut further = stopped(2, &[2], false);
    if let Disk::Known(data) = &mut further.disk {
        data.revision += 1;
    }
    let logged = with_log(stopped(2, &[2], false), |log| (log.writes, log.last_write) = (1, 21));
    let other = with_log(stopped(2, &[2], false), |log| log.member = MemberId(9));
    for more in [further, logged, other] {
        assert!(is_a_loss(refusal(SetAside, 2, &evidence([serving(1, &[1]), more]), &consent)));
    }
    let up = evidence([serving(1, &[1]), serving(2, &[2])]);
    assert!(is_a_loss(refusal(stop(), 2, &up, &consent)));
}

#[test]
fn only_the_process_that_asked_may_drop_what_a_serving_etcd_takes_meanwhile() {
    let shown = evidence([serving(1, &[1]), serving(2, &[2])]);
    let later = evidence([serving(1, &[1]), Seen { disk: Disk::Unread, ..serving(2, &[2]) }]);
    let consent = |is_fresh| Consent { losses: shown.losses(), is_fresh, ..Consent::default() };
    assert_eq!(refusal(stop(), 2, &later, &consent(true)), None);
    assert!(is_a_loss(refusal(stop(), 2, &later, &consent(false))));
    assert_eq!(refusal(stop(), 2, &shown, &consent(false)), None);
}

#[test]
fn one_of_two_is_forced_unasked_only_if_it_has_applied_its_whole_log() {
    let last = || stopped(1, &[1, 2], true);
    assert_eq!(refusal(force(), 1, &evidence([last()]), &fencing(&[2])), None);
    assert!(is_a_loss(unasked(force(), 1, &evidence([last()]))));
    let behind = with_log(last(), |log| (log.writes, log.last_write) = (1, 21));
    let growing = with_log(last(), |log| log.adds_voter = true);
    for doubtful in [behind, growing, stopped(1, &[1, 2, 3], true)] {
        assert!(is_a_loss(refusal(force(), 1, &evidence([doubtful]), &fencing(&[2, 3]))));
    }
}

#[test]
fn a_member_that_expects_nobody_is_not_forced() {
    let alone = || stopped(1, &[1], true);
    assert_eq!(unasked(force(), 1, &evidence([alone()])), Some(Refusal::OnlySlow(name(1))));
    let half_saved = with_log(alone(), |log| log.removed = [MemberId(2)].into());
    assert_eq!(unasked(force(), 1, &evidence([half_saved, empty()])), None);
}

#[test]
fn a_fence_is_for_one_member_id() {
    let shown = evidence([stopped(1, &[1, 2, 3], true)]);
    let consent = Consent { losses: shown.losses(), ..fencing(&[2, 3]) };
    assert_eq!(refusal(force(), 1, &shown, &consent), None);
    let mut rejoined = stopped(1, &[1, 2, 3], true);
    if let Disk::Known(data) = &mut rejoined.disk {
        data.members[2].id = MemberId(33);
    }
    assert!(is_a_loss(refusal(force(), 1, &evidence([rejoined]), &consent)));
}

#[test]
fn a_cluster_starts_only_where_no_other_can() {
    let running = Seen { is_stopped: false, ..stopped(2, &[1, 2], true) };
    let beside = evidence([stopped(1, &[1, 2], true), running]);
    assert_eq!(unasked(force(), 1, &beside), Some(Refusal::CouldStart(vec![name(2)])));

    let restoring = |other| Evidence { keeper: Keeper::Snapshot, ..evidence([empty(), other]) };
    assert_eq!(unasked(Restore, 1, &restoring(empty())), None);
    let full = restoring(stopped(2, &[2], true));
    assert_eq!(unasked(Restore, 1, &full), Some(Refusal::NotEmpty(vec![name(2)])));
    let silent = Evidence { silent: [name(3)].into(), ..restoring(empty()) };
    assert_eq!(unasked(Restore, 1, &silent), Some(Refusal::Silent(name(3))));
    assert_eq!(refusal(Restore, 1, &silent, &fencing(&[3])), None);
}

#[test]
fn no_node_boots_into_a_cluster_of_its_own() {
    let boots =
        |config, seen| unasked(Reboot(config), 2, &evidence([serving(1, &[1]), seen])).is_none();
    let init = MachineConfig::parse("machine: {type: init}\n").unwrap();
    let joining = Seen { etcd: Etcd { service: Service::Preparing, ..Etcd::default() }, ..empty() };
    assert!(boots(config(), empty()) && boots(init.clone(), stopped(2, &[1, 2], true)));
    assert!(boots(stop().0, joining.clone()));
    assert!(!boots(config(), joining) && !boots(init, empty()));
    assert!(!boots(config(), Seen { has_log: false, ..stopped(2, &[], true) }));
}

#[test]
fn a_restore_sets_data_aside_while_a_known_node_reboots_but_not_beside_an_unknown_member() {
    let alone = Evidence { keeper: Keeper::Snapshot, ..evidence([stopped(1, &[1, 2], true)]) };
    assert!(is_a_loss(unasked(SetAside, 1, &alone)));
    assert_eq!(unasked(SetAside, 1, &Evidence { silent: [name(2)].into(), ..alone }), None);
}
