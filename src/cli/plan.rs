//! `reip plan`.

use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};

use super::flags::{Common, Limits, Pace, duration};
use super::report::Report;
use super::terminal::{Planned, Terminal};
use super::{load, runtime};
use crate::model::{Invocation, Outcome, Status, Stop, advice};
use crate::output::PlanReport;
use crate::state;
use crate::talos_move::commands::{self, Console, Input};
use crate::talos_move::plan::{Options, Order, Plan, Saved, Strategy};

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
    args.report.on(|| runtime::block_on(&args.common, only_plan(&args, out.as_deref())))
}

async fn only_plan(args: &Args, out: Option<&Path>) -> Outcome {
    let (wanted, terminal) = (load::wanted(&args.mapping)?, Terminal::new(&args.common));
    let context = terminal.context(None)?;
    let input = context.gather(Order::Apply, wanted, args.options()).await?;
    show((&terminal, &context), &input, args.boot_time, out).await
}

/// Shows the plan of any command, and saves it if nothing blocks it.
async fn show(
    (terminal, context): (&Terminal<'_>, &commands::Context<'_>),
    input: &Input,
    boot_time: Duration,
    out: Option<&Path>,
) -> Outcome {
    let mut plan = Plan { boot_time, ..input.plan().await };
    let saving = out.filter(|_| plan.blockers() == 0 && plan.work.is_some());
    if let Some(out) = saving {
        let mut saved = input.to_save(&plan);
        saved.source = input.mapping_file().and_then(|file| load::seen_from(out, file));
        save(&saved, out)
            .with_context(|| format!("cannot write {}", out.display()))
            .map_err(Stop::refused)?;
        plan.digest = Some(saved.digest);
    }
    let cluster = &input.inspection.inventory.cluster;
    // The JSON of a recovery is a stream of events, whether it runs or not.
    if plan.invocation.verb == "apply" {
        let mut report = PlanReport::new(cluster, &plan);
        report.extent = terminal.extent();
        terminal.print(&report)?;
        terminal.record(&Planned { report });
    } else {
        terminal.show(cluster, &plan)?;
    }
    // A plan that is only shown has no state saved, so even a missing fence is a refusal.
    let refused =
        |stop| if plan.blockers() > 0 { Stop { status: Status::Refused, ..stop } } else { stop };
    context.verdict(input, &plan).map_err(refused)?;
    if let Some(out) = saving {
        let out = out.to_string_lossy();
        let apply = advice!("`reip apply {}`", shlex::try_quote(&out).unwrap_or_default());
        let invocation = Invocation {
            verb: "apply",
            mapping: None,
            flags: Vec::new(),
            ..plan.invocation.clone()
        };
        terminal.say(&format!(
            "Saved the plan. {} runs exactly this.",
            invocation.complete(apply).text
        ));
    }
    Ok(ExitCode::SUCCESS)
}

/// What `rollback`, `restore` and `rescue` take, so that they can be planned as a move can.
#[derive(Debug, clap::Args)]
pub struct Recovery {
    /// Only show the plan; changes nothing
    #[arg(long)]
    dry_run: bool,

    /// Only save the plan, so that `reip apply PLAN` runs exactly this
    #[arg(long, value_name = "PLAN")]
    out: Option<PathBuf>,

    /// How long one of your machines takes to reboot, for the estimate of the duration
    #[arg(long, value_name = "TIME", default_value = "3m", value_parser = duration)]
    boot_time: Duration,

    /// Use the state file although it is out of date, because its newer copy is lost
    #[arg(long)]
    take_over: bool,

    #[command(flatten)]
    pub report: Report,

    #[command(flatten)]
    pub common: Common,

    #[command(flatten)]
    pub limits: Limits,
}

impl Recovery {
    pub fn only_plans(&self) -> bool {
        self.dry_run || self.out.is_some()
    }

    pub fn run(&self, order: Order, mapping: Option<&Path>, options: Options) -> Outcome {
        let terminal = Terminal::new(&self.common);
        let command = async {
            let wanted = mapping.map(load::wanted).transpose()?.unwrap_or_default();
            let context = terminal.context(Some(&self.limits))?;
            let options = Options { take_over: self.take_over, ..options };
            let input = context.gather(order, wanted, options).await?;
            match self.only_plans() {
                true => {
                    show((&terminal, &context), &input, self.boot_time, self.out.as_deref()).await
                }
                false => Ok(context.run(input, self.boot_time).await?.exit),
            }
        };
        self.report.on(|| match self.only_plans() {
            true => runtime::block_on(&self.common, command),
            false => terminal.run(command),
        })
    }
}

/// A slip of the hand must not cost the mapping, or any other file.
fn save(saved: &Saved, out: &Path) -> anyhow::Result<()> {
    let is_a_plan = || fs::read(out).is_ok_and(|old| load::saved_plan(&old).is_some());
    ensure!(!out.exists() || is_a_plan(), "it exists, and is not a plan. Choose another name");
    Ok(state::replace(out, format!("{:#}\n", serde_json::json!(saved)).as_bytes())?)
}

/// The flags that give these options.
#[cfg(target_os = "linux")]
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
        let rest = self.pace.options(Options::choosing(strategy));
        Options { carry, spare, move_ceph_monitors, without_kubernetes, take_over, ..rest }
    }

    #[cfg(target_os = "linux")]
    pub async fn gather(&self, terminal: &Terminal<'_>) -> Result<Input, Stop> {
        let wanted = load::wanted(&self.mapping)?;
        terminal.context(None)?.gather(Order::Apply, wanted, self.options()).await
    }
}
