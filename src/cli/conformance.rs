//! `reip conformance`.

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::Duration;

use clap::ValueEnum;

use super::flags::{Common, duration};
use super::terminal::{Terminal, screen};
use super::{Outcome, Status, Stop, print, runtime};
use crate::conformance::{self, Cluster, Fact, Patience, Row};
use crate::model::{list, refuse};

/// Try the facts about Talos and etcd that reip relies on; this destroys the cluster
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  reip conformance --destroy talos-default\n  \
    reip conformance --destroy talos-default --fact apply-makes-it-join --json\n\n\
    Exit status: 0 no fact differs, 1 one differs or none could be checked, 2 refused")]
pub struct Args {
    /// The name of the cluster, as your word that it may be destroyed; --yes does not stand for it
    #[arg(long, value_name = "CLUSTER")]
    destroy: Option<String>,

    /// Try only these facts; may be repeated
    #[arg(long = "fact", value_name = "NAME", value_enum, value_delimiter = ',')]
    facts: Vec<Fact>,

    /// How long to wait for something that should happen, such as a reboot
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = duration)]
    timeout: Duration,

    /// How long to watch for something that should not happen
    #[arg(long, value_name = "TIME", default_value = "45s", value_parser = duration)]
    watch: Duration,

    #[command(flatten)]
    common: Common,
}

pub fn run(Args { destroy, facts, timeout, watch, common }: Args) -> Outcome {
    runtime::block_on(&common, async {
        let terminal = Terminal::new(&common);
        let context = terminal.context(None)?;
        let inventory = context.inspect(&context.seeds, None).await?.inventory;
        let name = &inventory.cluster.name;
        if destroy.as_ref() != Some(name) {
            refuse!(
                "the talosconfig leads to cluster {name}, with {}. This command reboots and wipes its control \
                 planes. If you can afford to lose it, type its name after --destroy",
                list(
                    inventory.nodes.iter().map(|node| format!("{} ({})", node.name, node.address))
                )
            );
        }
        let patience = Patience { timeout, watch };
        let cluster =
            Cluster::of(&inventory, &context.computer, patience).map_err(Stop::refused)?;
        let wanted = if facts.is_empty() { Fact::value_variants() } else { &facts };
        let show = |row: &Row| match common.json {
            true => screen::say(&row.to_string()),
            // A reader that has gone away must not leave a node half-way.
            false => drop(print(format_args!("{row}\n"))),
        };
        let report =
            conformance::run(&cluster, &BTreeSet::from_iter(wanted.iter().copied()), show).await;
        terminal.print(&report)?;
        Ok(if report.holds_any() && !report.differs() {
            ExitCode::SUCCESS
        } else {
            Status::Failed.into()
        })
    })
}
