//! The people at the keyboard: they start reip, kill it, let it sleep, and copy its state around.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Parser;
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use reip::state;
use reip::talos_move::runbook::{Purpose, Runbook};
use serde_json::json;
use tempfile::TempDir;
use tokio::time::sleep;

use super::files;
use super::ledger::{Promise, serving};
use super::network::Network;
use super::process::{Line, Process, Report, STATE};
use super::site::{Pace, Shared};
use crate::scenario::Scenario;
use crate::world::{Power, name_of};

/// What strikes this shortly before a command ends may come after its last look.
const LAST_LOOK: Duration = Duration::from_secs(60);

pub struct Operator {
    pub site: Shared,
    pub scenario: Scenario,
    /// The folder in which commands run. Each stands for another computer.
    pub folder: PathBuf,
    /// The machines that the operator has switched off and promised to keep so.
    pub fenced: BTreeSet<usize>,
    pub last: Option<Report>,
    root: TempDir,
    made: usize,
}

/// Dropping it is a kill.
pub struct Running {
    pub process: Rc<Process>,
    future: LocalBoxFuture<'static, Report>,
}

#[derive(Clone, Copy, Debug)]
pub enum Moment {
    /// So many calls have changed a node, and then so much time has passed.
    After {
        changes: usize,
        then: Duration,
    },
    End,
}

impl Moment {
    pub fn after(changes: usize) -> Self {
        Self::After { changes, then: Duration::ZERO }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.process.end_consent();
    }
}

/// Nothing checks these, but a talosconfig must have them.
static CREDENTIALS: LazyLock<[String; 2]> = LazyLock::new(|| {
    let own = rcgen::generate_simple_self_signed([]).unwrap();
    [own.cert.pem(), own.signing_key.serialize_pem()].map(|pem| BASE64_STANDARD.encode(pem))
});

impl Operator {
    pub fn new(scenario: Scenario, pace: Pace, seed: u64) -> Self {
        // reip syncs every write, which costs nothing in memory.
        let root = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        let folder = root.path().join("0");
        let at = |nodes: std::ops::Range<usize>| {
            Vec::from_iter(nodes.map(|it| scenario.old_address(it)))
        };
        let [crt, key] = &*CREDENTIALS;
        let (endpoints, nodes) = (at(0..scenario.members), at(scenario.nodes()));
        let context =
            json!({"endpoints": endpoints, "nodes": nodes, "ca": crt, "crt": crt, "key": key});
        let talosconfig = json!({"context": "model", "contexts": {"model": context}});
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("talosconfig"), talosconfig.to_string()).unwrap();
        let site = Shared::new(&scenario, pace, seed);
        let operator =
            Self { site, scenario, folder, fenced: BTreeSet::new(), last: None, root, made: 0 };
        operator.take_snapshot();
        operator
    }

    /// As with `talosctl etcd snapshot`, of whichever cluster serves.
    pub fn take_snapshot(&self) {
        let mut site = self.site.now();
        let Some(cluster) = serving(&site.world).next() else { return };
        let database = site.data.clusters[cluster].1.clone();
        let file = files::with_checksum(files::database(&database, site.copies.len()));
        site.copies.push(database);
        fs::write(self.root.path().join("FILE"), file).unwrap();
    }

    /// A copy of the folder as it is now.
    pub fn copy_folder(&mut self) -> PathBuf {
        self.made += 1;
        let copy = self.root.path().join(self.made.to_string());
        copy_all(&self.folder, &copy);
        copy
    }

    pub fn lose_state(&mut self) {
        self.site.now().tell("the state file is lost");
        self.folder = self.copy_folder();
        let _ = fs::remove_file(self.folder.join(STATE));
    }

    pub fn has_state(&self) -> bool {
        self.folder.join(STATE).exists()
    }

    /// A node may be named by one of its addresses.
    pub fn fenced_by(&self, line: &Line) -> Vec<usize> {
        let is_named = |node: &usize| {
            let addresses = [self.scenario.old_address(*node), self.scenario.new_address(*node)];
            let mut names =
                addresses.map(|at| at.to_string()).into_iter().chain([name_of(*node).to_string()]);
            names.any(|name| line.fenced.contains(&name.as_str().into()))
        };
        self.scenario.nodes().filter(is_named).collect()
    }

    /// Whoever passes `--fenced` switches that machine off first.
    pub fn start(&mut self, words: &str) -> Running {
        let file = self.root.path().join("FILE").display().to_string();
        let line = Line::try_parse_from(
            words.split(' ').map(|word| if word == "FILE" { &file } else { word }),
        );
        let (line, mut site) = (line.unwrap(), self.site.now());
        for node in self.fenced_by(&line) {
            if site.world.machines[node].power != Power::Cut {
                site.cut_power(node);
            }
            self.fenced.insert(node);
        }
        self.made += 1;
        let computer = self.folder.file_name().unwrap().display().to_string();
        site.tell(format_args!("reip {} (in folder {computer})", words));
        let (process, may_wipe, start) = (self.made, line.allow_wipe, site.start);
        let network = Network { site: self.site.clone(), computer, process, may_wipe, start };
        let process = Rc::new(Process::new(line, self.folder.clone(), self.scenario, network));
        let own = process.clone();
        Running { process, future: async move { own.run().await }.boxed_local() }
    }

    /// Lets it run, and judges it if it ends before that moment.
    pub async fn wait(&mut self, running: &mut Running, until: Moment) -> Option<Report> {
        let mut seen = self.site.now().changes.subscribe();
        let moment = async {
            let Moment::After { changes, then } = until else {
                sleep(Duration::from_hours(6)).await;
                panic!("reip does not end");
            };
            let wanted = *seen.borrow() + changes;
            drop(seen.wait_for(|count| *count >= wanted).await);
            sleep(then).await;
        };
        let report = tokio::select! {
            biased;
            () = moment => return None,
            report = &mut running.future => report,
        };
        running.process.end_consent();
        self.judge(&running.process, &report);
        self.last = Some(report.clone());
        Some(report)
    }

    pub async fn run(&mut self, words: &str) -> Report {
        let mut running = self.start(words);
        self.wait(&mut running, Moment::End).await.unwrap()
    }

    fn judge(&self, process: &Process, report: &Report) {
        let site = &mut *self.site.now();
        site.tell(format_args!("  exit {}: {}", report.exit, report.reason));
        site.tell(format_args!("      Next: {}", report.next));
        if site.disturbed.is_some_and(|then| then.elapsed() < LAST_LOOK && then > process.began) {
            return;
        }
        let is_untroubled =
            self.made == 1 && site.disturbed.is_none() && !process.interrupt.is_cancelled();
        if is_untroubled && report.exit == 1 {
            site.ledger.accuse(Promise::NoTroubleNoFailure, report.reason.clone());
        }
        let world = &site.world;
        let in_sight =
            world.nodes().filter(|node| world.serves(*node) && !world.reached(*node).is_empty());
        let clusters = BTreeSet::from_iter(in_sight.map(|node| world.cluster_of(node)));
        let has_just_changed = site.settled.elapsed() < LAST_LOOK && site.settled > process.began;
        if report.status.contains("Safe") && clusters.len() > 1 && !has_just_changed {
            site.ledger.accuse(Promise::SafeIsTrue, "two clusters serve".into());
        }
        if report.exit != 0 || process.line.dry_run || process.line.verb == "status" {
            return;
        }
        let state = state::peek::<Runbook>(&process.folder.join(STATE));
        let purpose = state.ok().map(|(state, _)| state.run.plan.purpose);
        let (scenario, verb) = (self.scenario, process.line.verb.as_str());
        let places = match (verb, purpose) {
            ("apply" | "resume", Some(Purpose::Move)) | ("apply", None) => {
                Some(Vec::from_iter(scenario.nodes().map(|node| scenario.new_address(node))))
            }
            ("rollback", _) | ("resume", Some(Purpose::Rollback)) => {
                Some(Vec::from_iter(scenario.nodes().map(|node| scenario.old_address(node))))
            }
            _ => None,
        };
        let is_late = |node: &usize| {
            let own = &site.nodes[*node];
            !own.was_rebooted && own.booted > Some(process.began)
        };
        let late = Vec::from_iter(scenario.nodes().filter(is_late));
        // A command with nothing to do asks for no yes, but its fences say which machines are gone.
        let (fenced, replicas) = (self.fenced_by(&process.line), &site.data.replicas);
        let has = |node: usize, write| replicas[node].as_ref().is_some_and(|own| own.has(write));
        site.ledger.give_up_unless(|write| {
            scenario.nodes().any(|node| has(node, write) && !fenced.contains(&node))
                || fenced.iter().all(|node| !has(*node, write))
        });
        site.ledger.judge_done(&site.world, &site.data, places.as_deref(), &late);
    }
}

fn copy_all(from: &Path, to: &Path) {
    fs::create_dir(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let copy = to.join(entry.file_name());
        match entry.path().is_dir() {
            true => copy_all(&entry.path(), &copy),
            false => drop(fs::copy(entry.path(), copy).unwrap()),
        }
    }
}
