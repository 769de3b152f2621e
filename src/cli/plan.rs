//! `reip plan`, and the part of `reip apply` that changes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, anyhow};
use futures::StreamExt;
use serde::Serialize;

use super::flags::{Common, Pace};
use super::report::Report;
use super::{Outcome, Stop, load, print, print_json, runtime};
use crate::cluster::{Cluster, Digest, Mark, NoKubernetes, Node};
use crate::mapping::Mapping;
use crate::plan::{self, Finding, Options, Plan, Request, Strategy};
use crate::report::{PlanReport, Reporter, screen};
use crate::runbook::{Edition, Purpose, Runbook};
use crate::scan;
use crate::state::{self, MappingRecord, State, StoreError};
use crate::survey::{Survey, answering, kubernetes, survey};
use crate::talos::Talosconfig;
use crate::text::count;

/// Show what a move would do and what stands in its way; changes nothing
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  reip plan mapping.yaml\n  reip plan mapping.csv --carry --json"
)]
pub struct Args {
    /// The file of old and new addresses
    pub mapping: PathBuf,

    /// How etcd gets to its new addresses
    #[arg(long, value_enum, default_value_t)]
    pub strategy: Strategy,

    /// The machines must be moved by hand: shut them down and wait
    #[arg(long)]
    pub carry: bool,

    /// A free address through which nodes can trade places
    #[arg(long, value_name = "ADDRESS")]
    spare: Option<IpAddr>,

    /// Go ahead although Ceph monitors get new addresses
    #[arg(long)]
    move_ceph_monitors: bool,
    /// Go ahead although Kubernetes does not answer: no drain, no new kubeconfig, no check of it
    #[arg(long)]
    without_kubernetes: bool,
    /// Go ahead although the cluster has the mark of an unfinished run, whose state file is lost
    #[arg(long)]
    take_over: bool,

    #[command(flatten)]
    pace: Pace,

    #[command(flatten)]
    pub report: Report,

    #[command(flatten)]
    pub common: Common,
}

pub fn run(args: Args) -> Outcome {
    args.report.on(|| runtime::block_on(args.common.verbose, only_plan(&args)))
}

async fn only_plan(args: &Args) -> Outcome {
    let input = Input::gather(args).await?;
    let plan = input.plan().await;
    let report = PlanReport::new(&input.survey.inventory.cluster, &plan);
    if args.common.json { print_json(&report) } else { print(&report) }?;
    Reporter::new(false).emit(&Planned { report });
    refuse_blocked(&plan)?;
    if plan.work.is_none() { nothing_to_do(&args.common, AS_MAPPED) } else { Ok(ExitCode::SUCCESS) }
}

pub const AS_MAPPED: &str = "the cluster is as the mapping says";

#[derive(Serialize)]
#[serde(tag = "event", rename = "plan")]
struct Planned<'a> {
    #[serde(flatten)]
    report: PlanReport<'a>,
}

/// Shows the plan of a command that goes on to run it. As JSON, it is the first of the events.
pub fn show(common: &Common, cluster: &Cluster, plan: &Plan<'_>) -> Result<(), Stop> {
    let report = PlanReport::new(cluster, plan);
    tracing::debug!("\n{}", anstream::adapter::strip_str(&report.to_string()));
    if !common.json {
        print(&report)?;
    }
    Reporter::new(common.json).emit(&Planned { report });
    Ok(())
}

pub fn nothing_to_do(common: &Common, why: &str) -> Outcome {
    if !common.json {
        print(format_args!("\nNothing to do: {why}.\n"))?;
    }
    Ok(ExitCode::SUCCESS)
}

pub fn refuse_blocked(plan: &Plan<'_>) -> Result<(), Stop> {
    match plan.blockers() {
        0 => Ok(()),
        blockers => Err(Stop::refused(anyhow!(
            "the plan has {}; nothing was changed",
            count(blockers, "blocker")
        ))),
    }
}

/// Everything that a plan is made from.
#[derive(Debug)]
pub struct Input {
    pub talosconfig: Talosconfig,
    pub survey: Survey,
    pub record: MappingRecord,
    pub mapping: Mapping,
    pub patches: BTreeMap<String, String>,
    options: Options,
}

impl Input {
    pub async fn gather(args: &Args) -> Result<Self, Stop> {
        let mut mapping = load::mapping(&args.mapping)?;
        let mut patches = read_patches(&args.mapping, &mapping).map_err(Stop::refused)?;
        let record = MappingRecord {
            sha256: Digest::of(format!("{}{patches:?}", mapping.canonical())),
            pairs: mapping.pairs().iter().map(ToString::to_string).collect(),
        };
        let talosconfig = args.common.talosconfig()?;
        let previous = finished_state(&args.common.state, &record)?;

        let seeds = args.common.seeds(&talosconfig);
        let look = async || {
            survey(&talosconfig.credentials, &seeds, Some(&mapping)).await.map_err(Stop::refused)
        };
        let mut survey = look().await?;
        // Kubernetes also knows of workers, so the whole look is repeated.
        if !args.without_kubernetes && kubernetes_comes_back(&survey).await {
            survey = look().await?;
        }
        survey.inventory.occupied.extend(answering(args.spare.into_iter().collect()).await);
        survey.inventory.free_bytes = state::free_bytes(&args.common.state);
        if let Some(previous) = previous {
            super::session::same_cluster(
                &args.common.state,
                &previous.cluster,
                &survey.inventory.cluster,
            )?;
            // A swap would swap back, and a patch append again.
            if previous.mapping == record && has_arrived(&previous, &survey) {
                (mapping, patches) =
                    (Mapping::from_addresses([]).map_err(Stop::refused)?, BTreeMap::new());
            }
        }
        search_kubernetes(&mut survey, &mapping).await;
        let options = args.pace.options(Options {
            strategy: args.strategy,
            carry: args.carry,
            spare: args.spare,
            move_ceph_monitors: args.move_ceph_monitors,
            without_kubernetes: args.without_kubernetes,
            take_over: args.take_over,
            ..Options::default()
        });
        Ok(Self { talosconfig, survey, record, mapping, patches, options })
    }

    pub async fn plan(&self) -> Plan<'_> {
        let inventory = &self.survey.inventory;
        let mut plan = plan::plan(Request {
            inventory,
            mapping: &self.mapping,
            patches: &self.patches,
            options: self.options,
        });
        plan.add(dry_runs(&self.survey, &plan).await);
        plan
    }
}

/// An API server restarts after most changes to a config, which on a busy node takes a minute.
async fn kubernetes_comes_back(survey: &Survey) -> bool {
    let inventory = &survey.inventory;
    let Err(NoKubernetes::Silent(error)) = &inventory.kubernetes else { return false };
    if inventory.members().is_none() {
        return false;
    }
    screen::say(&format!("Waiting up to two minutes for Kubernetes ({error})."));
    let ask = async {
        while kubernetes::connect(survey).await.is_err() {
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), ask).await.is_ok()
}

async fn search_kubernetes(survey: &mut Survey, mapping: &Mapping) {
    if survey.inventory.kubernetes.is_err() || mapping.pairs().is_empty() {
        return;
    }
    match (kubernetes::connect(survey).await, &mut survey.inventory.kubernetes) {
        (Ok(client), Ok(found)) => {
            found.leftovers = scan::cluster::leftovers(&client, mapping).await
        }
        (Err(error), found) => *found = Err(error.into()),
        (Ok(_), Err(_)) => {}
    }
}

pub fn read_patches(
    mapping_path: &Path,
    mapping: &Mapping,
) -> anyhow::Result<BTreeMap<String, String>> {
    let folder = mapping_path.parent().unwrap_or(Path::new(""));
    let read = |(node, path): (&String, &PathBuf)| {
        let path = folder.join(path);
        let decoded = || anyhow::Ok(crate::text::decode(&std::fs::read(&path)?)?.0.into_owned());
        let text = decoded()
            .with_context(|| format!("cannot read the patch for {node}, {}", path.display()))?;
        Ok((node.clone(), text))
    };
    mapping.patches().iter().map(read).collect()
}

/// No new plan is made over an unfinished run: its try may be pending, and a dry run would make
/// that permanent.
fn finished_state(path: &Path, mapping: &MappingRecord) -> Result<Option<State<Runbook>>, Stop> {
    let state = match state::peek::<Runbook>(path) {
        Ok((state, _)) => state,
        Err(StoreError::Absent(_)) => return Ok(None),
        Err(error) => return Err(Stop::refused(error)),
    };
    if state.run.is_finished() {
        return Ok(Some(state));
    }
    let which =
        if state.mapping.sha256 == mapping.sha256 { "this mapping" } else { "another mapping" };
    Err(Stop::refused(anyhow!(
        "{} holds an unfinished {} of cluster {}, for {which}. See `reip status`, then run `reip resume` or `reip \
         rollback`. For another cluster, choose another file with --state",
        path.display(),
        state.run.plan.purpose,
        state.cluster.name,
    )))
}

fn has_arrived(previous: &State<Runbook>, survey: &Survey) -> bool {
    let book = &previous.run.plan;
    let is_there = |node: &Node| {
        book.machines.get(&node.name).is_some_and(|machine| {
            node.holds(machine.to) && machine.is(node.live.running, &[Edition::Final])
        })
    };
    book.purpose == Purpose::Move && survey.inventory.nodes.iter().all(is_there)
}

/// Has each node validate every config that it would be sent.
pub async fn dry_runs(survey: &Survey, plan: &Plan<'_>) -> Vec<Finding> {
    // A dry run would make the try of a run that is under way permanent.
    let is_taken =
        survey.inventory.mark.as_ref().is_some_and(Mark::is_midway) && !plan.options.take_over;
    let Some(work) = plan.work.as_ref().filter(|_| !is_taken) else { return Vec::new() };
    let settled =
        survey.inventory.nodes.iter().filter(|node| !node.may_be_trying && !node.live.is_pending());
    let checks = futures::stream::iter(settled).map(|node| async move {
        let client = &survey.sessions.get(&node.id)?.client;
        let mut seen = BTreeSet::from([node.config.text()]);
        for config in work.configs_of(&node.name).rev().filter(|config| seen.insert(config.text()))
        {
            match client.dry_run(config).await {
                Ok(()) => {}
                Err(error) if error.is_answer() => {
                    return Some(Finding::Rejected {
                        node: node.name.clone(),
                        error: error.to_string(),
                    });
                }
                Err(error) => {
                    return Some(Finding::Unreachable {
                        node: node.name.clone(),
                        error: error.to_string(),
                    });
                }
            }
        }
        None
    });
    checks.buffered(32).filter_map(std::future::ready).collect().await
}
