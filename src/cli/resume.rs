//! `reip resume`.

use std::path::PathBuf;

use super::flags::{Common, Fallback, Limits};
use super::report::Report;
use super::terminal::Terminal;
use super::{capi, load};
use crate::model::{Outcome, refuse};
use crate::talos_move::plan::{Options, Strategy};

/// Go on with the run in the state file, from wherever it stopped
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  \
    reip resume\n  \
    reip resume --report move.html\n  \
    reip resume mapping.yaml    # the addresses at the new site differ from the plan\n  \
    reip resume --fenced cp3    # cp3 is switched off for good")]
pub struct Args {
    /// A new destination for the move; the left side still has the original addresses
    mapping: Option<PathBuf>,

    /// Plan the rest with this strategy [default: as in the move, where that can work]
    #[arg(long, value_enum)]
    strategy: Option<Strategy>,

    #[command(flatten)]
    common: Common,

    #[command(flatten)]
    limits: Limits,

    #[command(flatten)]
    fallback: Fallback,

    #[command(flatten)]
    report: Report,

    /// Plan the rest anew from where the nodes are, because a newer copy of the state file is lost
    #[arg(long)]
    take_over: bool,
    /// This OpenStack cluster's subnet has the new DNS servers, though no event says so
    #[arg(long, value_name = "[NAMESPACE/]NAME")]
    dns_confirmed: Vec<String>,
}

pub fn run(args: Args) -> Outcome {
    let terminal = Terminal::new(&args.common);
    args.report.on_run(args.common.state_file(), || terminal.run(resume(&args, &terminal)))
}

async fn resume(args: &Args, terminal: &Terminal<'_>) -> Outcome {
    let Args { common, limits, fallback, dns_confirmed, take_over, .. } = args;
    if capi::stateful::applies(common) {
        if args.mapping.is_some() || args.strategy.is_some() {
            refuse!(
                "a run of Cluster API cannot get a new destination. Run `reip resume` or `reip rollback` first"
            );
        }
        return capi::stateful::resume(terminal, limits, dns_confirmed).await;
    }
    let wanted = args.mapping.as_deref().map(load::wanted).transpose()?;
    let options = Options { take_over: *take_over, ..Options::choosing(args.strategy) };
    let context = terminal.context(Some(limits))?;
    fallback.after(context.resume(wanted, options).await?, &context).await
}
