//! `reip plan`.

use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};

use super::flags::{Common, Pace, duration};
use super::report::Report;
use super::terminal::{Planned, Terminal};
use super::{load, runtime};
use crate::model::{Outcome, Stop};
use crate::output::PlanReport;
use crate::state;
use crate::talos_move::commands::{AS_MAPPED, Console, Input};
use crate::talos_move::plan::{Options, Plan, Saved, Strategy};

/// Show what a move would do and what stands in its way; changes nothing
#[derive(Debug, clap::Args)]
#[group(id = "plan")]
#[command(
    after_help = "Examples:\n  reip plan mapping.yaml\n  reip plan mapping.csv --carry --json\n  \
    reip plan mapping.yaml --out plan.json --report plan.html"
)]
pub struct Command {
    #[command(flatten)]
    args: Args,

    /// Save the plan, so that `reip apply PLAN` runs exactly this
    #[arg(long, value_name = "PLAN")]
    out: Option<PathBuf>,
}

/// What `apply` and `rehearse` take too.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The file of old and new addresses, or a saved plan
    pub mapping: PathBuf,

    /// How etcd gets to its new addresses [default: together with --carry, else scale-down]
    #[arg(long, value_enum)]
    pub strategy: Option<Strategy>,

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

    /// How long one of your machines takes to reboot, for the estimate of the duration
    #[arg(long, value_name = "TIME", default_value = "3m", value_parser = duration)]
    pub boot_time: Duration,

    #[command(flatten)]
    pace: Pace,

    #[command(flatten)]
    pub report: Report,

    #[command(flatten)]
    pub common: Common,
}

pub fn run(Command { args, out }: Command) -> Outcome {
    args.report.on(|| runtime::block_on(args.common.verbose, only_plan(&args, out.as_deref())))
}

async fn only_plan(args: &Args, out: Option<&Path>) -> Outcome {
    let terminal = Terminal::new(&args.common);
    let input = args.gather(&terminal).await?;
    let mut plan = Plan { boot_time: args.boot_time, ..input.plan().await };
    let saving = out.filter(|_| plan.blockers() == 0 && plan.work.is_some());
    if let Some(out) = saving {
        let mut saved = input.to_save(&plan);
        saved.source = load::seen_from(out, &args.mapping);
        save(&saved, out)
            .with_context(|| format!("cannot write {}", out.display()))
            .map_err(Stop::refused)?;
        plan.digest = Some(saved.digest);
    }
    let report = PlanReport::new(&input.inspection.inventory.cluster, &plan);
    terminal.print(&report)?;
    terminal.record(&Planned { report });
    Stop::if_blocked(plan.blockers())?;
    if let Some(out) = saving {
        terminal.say(&format!("Saved the plan. `reip apply {}` runs exactly this.", out.display()));
    }
    if plan.work.is_none() { terminal.nothing_to_do(AS_MAPPED) } else { Ok(ExitCode::SUCCESS) }
}

/// A slip of the hand must not cost the mapping, or any other file.
fn save(saved: &Saved, out: &Path) -> anyhow::Result<()> {
    let is_a_plan = || fs::read(out).is_ok_and(|old| load::saved_plan(&old).is_some());
    ensure!(!out.exists() || is_a_plan(), "it exists, and is not a plan. Choose another name");
    Ok(state::replace(out, format!("{:#}\n", serde_json::json!(saved)).as_bytes())?)
}

/// The flags that give these options.
pub fn flags(options: Options) -> Vec<String> {
    let Options {
        strategy,
        may_choose_strategy: _,
        carry,
        parallel,
        failures,
        spare,
        drain,
        move_ceph_monitors,
        without_kubernetes,
        take_over,
    } = options;
    let switches = [
        (carry, "--carry"),
        (!drain, "--no-drain"),
        (move_ceph_monitors, "--move-ceph-monitors"),
        (without_kubernetes, "--without-kubernetes"),
        (take_over, "--take-over"),
    ];
    let values = [
        format!("--strategy={strategy}"),
        format!("--parallel={parallel}"),
        format!("--max-failures={failures}"),
    ];
    let switches = switches.into_iter().filter(|(is_on, _)| *is_on).map(|(_, flag)| flag.into());
    values
        .into_iter()
        .chain(switches)
        .chain(spare.map(|spare| format!("--spare={spare}")))
        .collect()
}

impl Args {
    pub fn options(&self) -> Options {
        let Self {
            strategy, carry, spare, move_ceph_monitors, without_kubernetes, take_over, ..
        } = *self;
        let rest = self.pace.options(Options::default());
        Options {
            strategy: strategy.unwrap_or_default(),
            may_choose_strategy: strategy.is_none(),
            carry,
            spare,
            move_ceph_monitors,
            without_kubernetes,
            take_over,
            ..rest
        }
    }

    pub async fn gather(&self, terminal: &Terminal<'_>) -> Result<Input, Stop> {
        let wanted = load::wanted(&self.mapping)?;
        terminal.context(None)?.gather(wanted, self.options()).await
    }
}
