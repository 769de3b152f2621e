//! `reip rehearse MAPPING`: builds the twin, and rehearses on it.

use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use tempfile::NamedTempFile;

use super::Conclusion;
use super::passed::CONNECTION;
use crate::cli::plan;
use crate::cli::terminal::{Terminal, screen};
use crate::cli::{Stop, load, runtime};
use crate::config::MachineConfig;
use crate::files::TextFile;
use crate::lab::twin::find_kubernetes;
use crate::model::{Version, count};
use crate::rehearse::Step;
use crate::rehearse::handover::Inherited;
use crate::rehearse::twin::{self, Move, Original, Twin};
use crate::talos_move::commands::{Console, Wanted};
use crate::talos_move::inspect::{Download, Inspection, Source};
use crate::talos_move::plan::{Options, Strategy};

#[derive(Debug, clap::Args)]
#[group(id = "twin", requires = "mapping", conflicts_with = "scenario")]
#[command(next_help_heading = "Twin")]
pub struct Args {
    /// Start the twin's etcd from a snapshot of the real one
    #[arg(long, conflicts_with = "from")]
    with_data: bool,

    /// Ask no cluster: build the twin from this folder, with one machine config for each node
    #[arg(long, value_name = "DIR", conflicts_with_all = CONNECTION)]
    from: Option<PathBuf>,

    /// The Talos that those nodes run, such as 1.12 [default: that of their installer image]
    #[arg(long, value_name = "VERSION", requires = "from", value_parser = version)]
    talos: Option<Version>,

    /// Also write the twin here, as a scenario without secrets or data
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,

    /// The new network's true router, to check the mapping against; may be repeated
    #[arg(long = "gateway", value_name = "ADDRESS")]
    gateways: Vec<IpAddr>,
}

/// A twin, and what the real cluster has shown besides.
struct Built {
    name: String,
    twin: Twin,
    /// Those of the real cluster's plan.
    steps: Option<Vec<Step>>,
    /// The snapshot, and a line about it.
    data: Option<(Inherited, String)>,
}

pub(super) fn run(args: &super::Args) -> Result<Conclusion, Stop> {
    let builder =
        Builder { args: &args.twin, plan: args.apply.parse()?, flags: args.apply.moving() };
    if let Some(folder) = &args.twin.save {
        twin::ensure_vacant(folder).context("--save").map_err(Stop::refused)?;
    }
    let Built { name, mut twin, steps, data } = runtime::block_on(&builder.plan.common, async {
        match &args.twin.from {
            Some(folder) => builder.of_files(folder).await,
            None => builder.of_cluster().await,
        }
    })?;
    if let Some((snapshot, _)) = &data {
        twin.start_from(&snapshot.path());
    }
    let folder = tempfile::tempdir().map_err(Stop::refused)?;
    let scenario = twin.save(folder.path()).map_err(Stop::refused)?;
    screen::say(&format!("Starting a twin of {name}: {}.", count(scenario.nodes.len(), "node")));

    let mut results = args.play(&scenario, Vec::new())?;
    results.verdict.scenario = format!("a twin of {name}");
    results.verdict.data = data.map(|(_, line)| line);
    if let Some(steps) = steps {
        results.verdict.compare_plan(&steps);
    }
    args.conclude(results)
}

struct Builder<'a> {
    args: &'a Args,
    plan: plan::Args,
    flags: Vec<String>,
}

impl Builder<'_> {
    async fn of_cluster(&self) -> Result<Built, Stop> {
        let terminal = Terminal::new(&self.plan.common);
        let input = self.plan.gather(&terminal).await?;
        let (plan, inspection) = (input.plan().await, &input.inspection);
        let original = Original::of_cluster(inspection).await;
        let has_kubernetes =
            plan.work.as_ref().is_some_and(|work| work.runbook.kubernetes.is_some());
        let built = original.and_then(|original| {
            let mut twin = self.twin(&original, &input.wanted, input.options)?;
            if has_kubernetes {
                self.add_kubernetes(&mut twin)?;
            }
            Ok((twin, original.name))
        });
        if let Err(refusal) = Stop::if_blocked(plan.blockers()) {
            // A refusal may be the very bug to report.
            if let Err(error) = built.and_then(|(twin, _)| self.save(&twin)) {
                self.args
                    .save
                    .iter()
                    .for_each(|_| screen::say(&format!("No twin was saved: {error:#}.")));
            }
            terminal.show(&inspection.inventory.cluster, &plan)?;
            return Err(refusal);
        }
        let work = plan.work.ok_or_else(super::nothing_to_rehearse)?;
        let (mut twin, name) = built.map_err(Stop::refused)?;
        self.finish(&mut twin, !input.options.carry).await.map_err(Stop::refused)?;
        let data = match self.args.with_data {
            true => Some(snapshot(inspection).await.context("--with-data").map_err(Stop::refused)?),
            false => None,
        };
        Ok(Built { name, twin, steps: Some(Step::all(&work.runbook)), data })
    }

    async fn of_files(&self, folder: &Path) -> Result<Built, Stop> {
        let wanted = load::wanted(&self.plan.mapping)?;
        let options = wanted.options(self.plan.options())?;
        let build = async {
            let original = Original::of_files(folder, &configs_in(folder)?, self.args.talos)?;
            let mut twin = self.twin(&original, &wanted, options)?;
            if twin.moves_ranges {
                self.add_kubernetes(&mut twin)?;
            } else {
                twin.assumes.push(
                    "Kubernetes comes along: a twin from files runs it only to change its ranges."
                        .into(),
                );
            }
            self.finish(&mut twin, false).await?;
            anyhow::Ok(Built { name: original.name, twin, steps: None, data: None })
        };
        build.await.map_err(Stop::refused)
    }

    fn twin(&self, original: &Original, wanted: &Wanted, options: Options) -> Result<Twin> {
        let Wanted { mapping, patches, .. } = wanted;
        let mapping = &mapping.for_cluster(&original.own());
        let of_plan = (options != self.plan.options()).then(|| plan::flags(options));
        // No flag may be given twice.
        let is_new = |flag: &String| {
            self.flags.iter().all(|own| own.split('=').next() != flag.split('=').next())
        };
        let of_plan = of_plan.into_iter().flatten().filter(is_new);
        let flags = &Vec::from_iter(self.flags.iter().cloned().chain(of_plan));
        let needs_route = options.strategy == Strategy::Rolling;
        Twin::of(original, Move { mapping, patches, flags, carry: options.carry, needs_route })
    }

    /// Where it cannot be had, the nodes and etcd are rehearsed without it.
    fn add_kubernetes(&self, twin: &mut Twin) -> Result<()> {
        let possible = match self.args.with_data {
            true => Err(anyhow!(
                "--with-data loads objects that only the real cluster's keys and machines fit"
            )),
            false => find_kubernetes(),
        };
        match possible {
            Ok(()) => twin.run_kubernetes(),
            Err(why) if twin.moves_ranges => {
                return Err(why.context("a range can move only on a twin with Kubernetes"));
            }
            Err(why) => {
                twin.assumes.push(format!("Kubernetes comes along. The twin has none: {why}."))
            }
        }
        Ok(())
    }

    async fn finish(&self, twin: &mut Twin, is_in_sight: bool) -> Result<()> {
        let trusted = twin.gateways.judge(&self.args.gateways, is_in_sight).await?;
        twin.assumes.splice(..0, trusted);
        self.save(twin)
    }

    fn save(&self, twin: &Twin) -> Result<()> {
        let Some(folder) = &self.args.save else { return Ok(()) };
        twin.save(folder)?;
        screen::say(&format!(
            "Saved the twin. Run it with `reip rehearse --scenario {}`.",
            folder.display()
        ));
        Ok(())
    }
}

/// Patches, mappings and the like often lie beside the configs, and are passed over.
fn configs_in(folder: &Path) -> Result<Vec<(PathBuf, MachineConfig)>> {
    let entries = fs::read_dir(folder).and_then(|all| all.map(|it| Ok(it?.path())).collect());
    let mut paths: Vec<PathBuf> =
        entries.with_context(|| format!("cannot read {}", folder.display()))?;
    paths.sort();
    let is_yaml = |path: &PathBuf| {
        let ending = path.extension().unwrap_or_default();
        ["yaml", "yml", "json"].iter().any(|known| ending.eq_ignore_ascii_case(known))
    };
    let is_hidden = |path: &PathBuf| {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
    };
    let mut configs = Vec::new();
    for path in paths.into_iter().filter(|path| is_yaml(path) && !is_hidden(path)) {
        let named = || path.display().to_string();
        let file = TextFile::read(&path).with_context(named)?;
        match MachineConfig::parse(file.text()) {
            Ok(config) if config.is_complete() => configs.push((path, config)),
            // Leaving out a node would make it the twin of another cluster.
            Err(error) if file.text().contains("v1alpha1") => {
                return Err(anyhow!(error).context(named()));
            }
            Ok(config) if config.has_authority() => bail!(
                "{} lacks `version: v1alpha1`, or a `machine.type` of controlplane or worker",
                named()
            ),
            _ => {
                screen::say(&format!("Passing over {}, which is no whole machine config.", named()))
            }
        }
    }
    Ok(configs)
}

async fn snapshot(inspection: &Inspection) -> Result<(Inherited, String)> {
    let mut serving =
        inspection.inventory.control_planes().filter(|node| node.live.etcd.is_serving());
    let session =
        serving.find_map(|node| inspection.sessions.get(&node.id)).context("no member serves")?;
    let Download { file, snapshot, .. } =
        Download::fetch(&session.client, Source::Snapshot, NamedTempFile::new()?).await?;
    let line = format!(
        "{} of the real etcd, at revision {}",
        count(snapshot.key_count(), "key"),
        snapshot.revision()
    );
    Ok((Inherited::new(file.into_file())?, line))
}

fn version(text: &str) -> Result<Version, String> {
    let (oldest, newest) = (Version::OLDEST, Version::NEWEST);
    let known = text.parse().ok().filter(|version| (oldest..=newest).contains(version));
    known.ok_or_else(|| format!("expected a version from {oldest} to {newest}"))
}
