//! Where a run and its cluster stand: what `status` shows, and every stop.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::Serialize;

use super::BOLD;
use super::table::table;
use crate::engine::{Event, Job};
use crate::model::{Cluster, Etcd, Mark, NodeName, Observation, Service, View, count, list};
use crate::state::{SetAside, State};
use crate::talos_move::runbook::{Action, ConfigStage, Machine, Purpose, Runbook, Step, clusters};

#[derive(Debug, Serialize)]
pub struct StatusReport {
    cluster: Cluster,
    purpose: Purpose,
    finished: bool,
    steps: usize,
    steps_done: usize,
    next_step: Option<String>,
    /// Why reip last exited.
    stopped_because: Option<String>,
    nodes: Vec<NodeRow>,
    /// Whether some member serves with quorum.
    quorum: bool,
    /// The nodes that serve with quorum, cluster by cluster.
    clusters: Vec<Vec<NodeName>>,
    /// The control planes that may hold data which the serving cluster lacks.
    #[serde(skip)]
    outsiders: Vec<NodeName>,
    /// The nodes that are known to hold etcd's data.
    copies: Vec<NodeName>,
    /// The control planes that did not answer.
    #[serde(skip)]
    silent: Vec<NodeName>,
    /// The nodes whose `/var` reip has asked Talos to erase.
    wiped: BTreeSet<NodeName>,
    set_aside: Vec<SetAside>,
    /// The nodes that a rescue could not reach, and has left as they were.
    unreached: Vec<NodeName>,
    /// The run is at the step at which the machines are carried.
    #[serde(skip)]
    is_carried: bool,
    snapshot: Option<SnapshotRow>,
    /// The mark of a run that has gone further than this state file knows.
    pub overtaken_by: Option<Mark>,
}

#[derive(Debug, Serialize)]
struct NodeRow {
    name: NodeName,
    /// Those of its old and new addresses that it has. Empty if it does not answer.
    addresses: Vec<IpAddr>,
    config: Option<ConfigName>,
    staged: Option<ConfigName>,
    state: String,
}

/// A program is told which of the configs on the way it is. An operator needs only a few words.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(transparent)]
struct ConfigName {
    exact: &'static str,
    #[serde(skip)]
    plain: &'static str,
}

impl ConfigName {
    const UNKNOWN: Self = Self { exact: "unknown", plain: "unknown" };

    fn of(purpose: Purpose, stage: ConfigStage) -> Self {
        use ConfigStage::*;
        let (exact, plain) = match (purpose, stage) {
            (Purpose::Rollback, Final) => ("original", "original"),
            (Purpose::Rollback, Original) => ("edited", "edited"),
            (Purpose::Rollback, Moved) => ("original address", "temporary"),
            (_, Original | Final) => (stage.label(), stage.label()),
            (_, EtcdStopped | MovedEtcdStopped | SpareAddress) => (stage.label(), "etcd stopped"),
            (_, _) => (stage.label(), "temporary"),
        };
        Self { exact, plain }
    }
}

#[derive(Debug, Serialize)]
struct SnapshotRow {
    file: PathBuf,
    taken: Option<Timestamp>,
    keys: u64,
}

impl StatusReport {
    pub fn new(state: &State<Runbook>, folder: &Path, view: &View) -> Self {
        let (run, book) = (&state.run, &state.run.plan);
        let etcds = || {
            view.iter().filter_map(|(node, observation)| Some((node, &observation.live()?.etcd)))
        };
        let clusters = clusters(view);
        let listed = etcds().find_map(|(_, etcd)| etcd.members.as_ref());
        let is_member = |node: &NodeName| {
            let mut members = listed.into_iter().flatten();
            let is_serving = clusters.iter().any(|(_, nodes)| nodes.contains(&node));
            listed.is_none() || is_serving || members.any(|own| own.name.as_ref() == Some(node))
        };
        let may_have_data = |node: &NodeName| match view.get(node).and_then(Observation::live) {
            Some(live) => live.etcd.has_data,
            None => !state.consent.fenced.contains(node) && !has_left(state, node),
        };
        let outsiders = book.control_planes().map(|(node, _)| node);
        let outsiders = outsiders.filter(|node| may_have_data(node) && !is_member(node));
        let row = |(name, machine)| Some(NodeRow::new(name, machine, view.get(name)?, state));
        Self {
            cluster: state.cluster.clone(),
            purpose: book.purpose,
            finished: run.is_finished(),
            steps: book.steps().count(),
            steps_done: run.done().len(),
            next_step: run
                .next_step()
                .map(|(number, step)| format!("{number}. {}", book.title(step))),
            stopped_because: run.handed_over(),
            nodes: book.machines.iter().filter_map(row).collect(),
            quorum: listed.is_some(),
            outsiders: outsiders.cloned().collect(),
            clusters: clusters
                .iter()
                .map(|(_, nodes)| nodes.iter().copied().cloned().collect())
                .collect(),
            copies: etcds()
                .filter(|(node, etcd)| etcd.has_data && is_member(node))
                .map(|(node, _)| node.clone())
                .collect(),
            silent: (book.control_planes().map(|(node, _)| node.clone()))
                .filter(|node| view.get(node).and_then(Observation::live).is_none())
                .collect(),
            wiped: (state.runs().flat_map(|run| &run.journal))
                .filter_map(|entry| {
                    let Event::Intent { action: Action::Wipe { node } } = &entry.event else {
                        return None;
                    };
                    Some(node.clone())
                })
                .collect(),
            set_aside: state.set_aside.clone(),
            unreached: book.unreached.clone(),
            is_carried: run.next_step().is_some_and(|(step, _)| Some(step) == book.carry_step()),
            overtaken_by: None,
            snapshot: state.baselines().next_back().map(|backup| SnapshotRow {
                file: folder.join(&backup.file),
                taken: backup.taken,
                keys: backup.keys,
            }),
        }
    }

    /// For a stop, whose reason has just been given.
    pub fn without_reason(self) -> Self {
        Self { stopped_because: None, ..self }
    }

    fn data(&self) -> String {
        let mut on_nodes = match (self.quorum, self.copies.as_slice()) {
            _ if self.clusters.len() > 1 => format!(
                "Not safe: different etcd clusters serve on {}, and each takes writes of its own. `reip rescue --dry-run` \
                 shows what each holds.",
                Vec::from_iter(self.clusters.iter().map(|nodes| format!("[{}]", list(nodes)))).join(" and ")
            ),
            (true, copies) if !self.outsiders.is_empty() => format!(
                "etcd has quorum, with the data on {}. Not checked: what data lies outside that cluster, on {}.",
                list(copies),
                list(&self.outsiders)
            ),
            (true, copies) => format!("Safe: etcd has quorum, with the data on {}.", list(copies)),
            (false, []) if self.is_carried => {
                "The machines are off or on their way, as planned. etcd's data is on the disks of those that are still its members."
                    .into()
            }
            (false, []) if self.silent.is_empty() => {
                "etcd is down, and no control plane has data to start it from.".into()
            }
            (false, []) => format!(
                "No control plane that answers has etcd's data. Not seen: {}.",
                list(&self.silent)
            ),
            (false, copies) => {
                format!("etcd is down, and its data is on the disk of {}.", list(copies))
            }
        };
        if !self.wiped.is_empty() {
            on_nodes += &format!(" reip has had /var erased on {}.", list(&self.wiped));
        }
        match &self.snapshot {
            Some(SnapshotRow { file, taken, keys }) => {
                let age = taken.map_or("unknown age".into(), |taken| format!("{taken:.0}"));
                format!(
                    "{on_nodes} The snapshot of {age} ({}) is {}.",
                    count(*keys, "key"),
                    file.display()
                )
            }
            None => on_nodes,
        }
    }
}

impl NodeRow {
    fn new(
        name: &NodeName,
        machine: &Machine,
        observation: &Observation,
        stored: &State<Runbook>,
    ) -> Self {
        let state = match observation {
            Observation::Silent(error) => format!("does not answer ({error})"),
            Observation::Stranger(address) => format!("another machine answers at {address}"),
            Observation::Up(live) if machine.is_control_plane() => {
                format!("etcd {}", describe(&live.etcd))
            }
            Observation::Up(_) => "up".into(),
        };
        // A config has the name that the first run gave it. Where several stages are the same text,
        // those at the two ends are the best names.
        let stage = |digest| {
            let name_in = |book: &Runbook| {
                let machine = book.machines.get(name)?;
                let ends = [ConfigStage::Final, ConfigStage::Original].into_iter();
                let stage = ends
                    .chain(machine.configs.keys().copied())
                    .find(|own| machine.is(digest, &[*own]))?;
                Some(ConfigName::of(book.purpose, stage))
            };
            stored.runs().find_map(|run| name_in(&run.plan)).unwrap_or(ConfigName::UNKNOWN)
        };
        let live = observation.live();
        Self {
            name: name.clone(),
            addresses: machine
                .addresses()
                .into_iter()
                .filter(|address| live.is_some_and(|live| live.addresses.contains(address)))
                .collect(),
            config: live.map(|live| stage(live.running)),
            staged: live
                .filter(|live| live.next_boot() != live.running)
                .map(|live| stage(live.next_boot())),
            state,
        }
    }
}

/// It was last seen without data, and with its etcd kept stopped.
fn has_left(state: &State<Runbook>, node: &NodeName) -> bool {
    let done = state.run.done();
    let mut steps = (1..).zip(state.run.plan.steps()).filter(|(number, _)| done.contains(number));
    steps.any(|(_, step)| matches!(step, Step::Leave { node: own } | Step::Empty { node: own } if own == node))
}

fn describe(etcd: &Etcd) -> &'static str {
    match etcd.service {
        _ if etcd.members.is_some() && etcd.is_leader() => "leader",
        _ if etcd.members.is_some() => "voter",
        _ if etcd.status.is_some_and(|status| status.is_learner) => "learner",
        Service::Healthy => "does not answer in time",
        Service::Running => "without quorum",
        _ if etcd.has_data => "stopped, with data",
        Service::Preparing => "asking to join",
        Service::Waiting | Service::Ended => "stopped, without data",
    }
}

impl fmt::Display for StatusReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let progress = if self.finished && !self.unreached.is_empty() {
            format!("done for all nodes but {}, which did not answer", list(&self.unreached))
        } else if self.finished {
            "finished".into()
        } else {
            format!("{} of {} steps done", self.steps_done, self.steps)
        };
        writeln!(
            f,
            "{BOLD}The {} of cluster {}{BOLD:#}: {progress}",
            self.purpose, self.cluster.name
        )?;
        self.next_step.as_ref().map_or(Ok(()), |step| writeln!(f, "At step {step}"))?;
        self.stopped_because.as_ref().map_or(Ok(()), |reason| writeln!(f, "Stopped: {reason}"))?;
        let row = |node: &NodeRow| {
            let or_dash = |name: &Option<ConfigName>| name.map_or("-", |own| own.plain).to_owned();
            [
                node.name.to_string(),
                if node.addresses.is_empty() { "-".into() } else { list(&node.addresses) },
                or_dash(&node.config),
                or_dash(&node.staged),
                node.state.clone(),
            ]
        };
        writeln!(f)?;
        table(f, ["NODE", "ADDRESS", "CONFIG", "NEXT BOOT", "STATE"], self.nodes.iter().map(row))?;
        writeln!(f, "\n{BOLD}Data:{BOLD:#} {}", self.data())?;
        for old in &self.set_aside {
            // Until the cluster is whole again, that folder may be the best copy.
            let is_whole = self.finished && self.clusters.len() == 1 && self.outsiders.is_empty();
            match old.how_to_delete().filter(|_| is_whole) {
                Some(command) => {
                    writeln!(f, "{old}. The cluster has all of it. To delete it: {command}")?
                }
                None => writeln!(f, "{old}. It may have writes that the cluster lacks.")?,
            }
        }
        let Some(mark) = &self.overtaken_by else { return Ok(()) };
        writeln!(f, "This state file is out of date: {mark}.")
    }
}
