//! Clusters that are not fit to move.

use reip::model::*;
use reip::talos_move::inventory::*;
use reip::talos_move::runbook::ConfigStage;

use super::Case;
use crate::site::*;

fn either(trigger: Site, near_miss: Site) -> Case {
    [trigger.findings(MOVE), near_miss.findings(MOVE)]
}

/// Changes the third member in the lists of these nodes.
fn listing(who: &str, change: fn(&mut Member)) -> Site {
    site().seen(who, |node| change(&mut node.live.etcd.members.as_mut().unwrap()[2]))
}

fn stall(node: &mut Node) {
    (node.live.etcd.members, node.live.etcd.service) = (None, Service::Running);
}

pub fn unreachable() -> Case {
    let missing = Missing { name: "w2".into(), is_member: false, error: "timed out".into() };
    either(site().with(|site| site.inventory.missing.push(missing)), site())
}

pub fn no_quorum() -> Case {
    let lone = Site::of([node("cp1", &plain("cp1", 101), None)]);
    either(site().seen("cp", stall), lone)
}

pub fn unhealthy() -> Case {
    let stalled = |who| site().seen(who, stall);
    either(stalled("cp3"), stalled("w1"))
}

pub fn learner() -> Case {
    let joining = listing("cp", |member| member.is_learner = true);
    either(joining.seen("cp3", stall), site())
}

pub fn members_differ() -> Case {
    let client = |member: &mut Member| member.clients = [old(9)].into();
    either(listing("cp2", client), listing("cp", client))
}

pub fn renamed_member() -> Case {
    let with_domain = site().seen("cp3", |node| node.hostname.value += ".example.test");
    either(listing("cp", |member| member.name = Some("old-name".into())), with_domain)
}

pub fn stale_peer_url() -> Case {
    either(
        listing("cp", |member| member.peers = [old(9)].into()),
        listing("cp", |member| member.clients = [old(9)].into()),
    )
}

pub fn duplicate_name() -> Case {
    either(with_workers(2).seen("w2", |node| node.name = "w1".into()), with_workers(2))
}

pub fn alarm() -> Case {
    let alarm = Alarm { member: MemberId(1), is_corruption: false };
    either(site().with(|site| site.inventory.alarms = Ok(vec![alarm])), site())
}

pub fn alarms_unknown() -> Case {
    either(site().with(|site| site.inventory.alarms = Err("request timed out".into())), site())
}

pub fn pinned_etcd_flag() -> Case {
    let flag =
        |flag| site().configured("cp2", &format!("cluster: {{etcd: {{extraArgs: {{{flag}}}}}}}"));
    either(
        flag("advertise-client-urls: 'https://192.168.1.102:2379'"),
        flag("listen-metrics-urls: 'http://192.168.1.102:2381'"),
    )
}

pub fn pending_config() -> Case {
    either(
        site().seen("w1", |node| node.live.saved = Some(Digest::of("another"))),
        site().seen("w1", |node| node.live.saved = Some(node.live.running)),
    )
}

pub fn has_overlay() -> Case {
    let pinned = site().ready(MOVE).config("cp2", ConfigStage::Pinned).clone();
    either(site().seen("cp2", |node| node.config = pinned.clone()), site())
}

pub fn possible_try() -> Case {
    either(site().seen("w1", |node| node.may_be_trying = true), site())
}

pub fn omni() -> Case {
    let argument = |name| {
        let patch = format!("machine: {{install: {{extraKernelArgs: ['{name}=https://a.test']}}}}");
        site().configured("w1", &patch)
    };
    either(argument("siderolink.api"), argument("talos.config"))
}

pub fn cluster_api() -> Case {
    either(site().seen("w1", |node| node.is_cluster_api = true), site())
}

pub fn unknown_version() -> Case {
    let running = |minor| site().seen("w1", |node| node.version = Version::v1(minor));
    either(running(6), running(7))
}

pub fn late() -> Case {
    either(site().seen("cp", |node| node.live.etcd.members = None), site())
}

pub fn container() -> Case {
    either(site().seen("w1", |node| node.is_container = true), site())
}

pub fn unfinished() -> Case {
    let marked = |activity| {
        let mark = Mark {
            begun: jiff::Timestamp::UNIX_EPOCH,
            turn: 1,
            holder: 7,
            position: Position { earlier_runs: 0, steps_done: 5 },
            activity,
            purpose: "move".into(),
            computer: "laptop".into(),
            state_file: "/home/ops/reip-state.json".into(),
            updated: jiff::Timestamp::UNIX_EPOCH,
            is_asked: false,
            control_planes: Default::default(),
        };
        site().with(|site| site.inventory.mark = Some(mark))
    };
    either(marked(Activity::Stopped), marked(Activity::Finished))
}

pub fn disk_space() -> Case {
    let free =
        |megabytes: u64| site().with(|site| site.inventory.free_bytes = Some(megabytes << 20));
    either(free(315), free(316))
}

pub fn workers_uncertain() -> Case {
    let unlisted = with_workers(9).with(|site| site.inventory.discovery = false);
    let down = unlisted.clone().with(|site| {
        site.inventory.kubernetes =
            Err(reip::kubernetes::facts::NoKubernetes::Silent("refused".into()))
    });
    let [mut triggered, near_miss] = either(down, unlisted);
    triggered.retain(|finding| {
        !matches!(finding, reip::talos_move::plan::Finding::KubernetesDown { .. })
    });
    [triggered, near_miss]
}

pub fn no_direct_etcd() -> Case {
    either(site().with(|site| site.inventory.etcd_id = None), site())
}
