//! `reip plan`.

use std::net::IpAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use super::flags::{Common, Pace};
use super::report::Report;
use super::terminal::{Planned, Terminal};
use super::{load, runtime};
use crate::model::{Outcome, Stop};
use crate::output::PlanReport;
use crate::talos_move::commands::{AS_MAPPED, Console, Input};
use crate::talos_move::plan::{Options, Strategy};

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
    let terminal = Terminal::new(&args.common);
    let input = args.gather(&terminal).await?;
    let plan = input.plan().await;
    let report = PlanReport::new(&input.inspection.inventory.cluster, &plan);
    terminal.print(&report)?;
    terminal.record(&Planned { report });
    Stop::if_blocked(plan.blockers())?;
    if plan.work.is_none() { terminal.nothing_to_do(AS_MAPPED) } else { Ok(ExitCode::SUCCESS) }
}

impl Args {
    pub fn options(&self) -> Options {
        let Self {
            strategy, carry, spare, move_ceph_monitors, without_kubernetes, take_over, ..
        } = *self;
        let rest = self.pace.options(Options::default());
        Options {
            strategy,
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
