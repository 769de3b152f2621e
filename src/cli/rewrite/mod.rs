//! `reip rewrite`.

mod files;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anstyle::{AnsiColor, Style};
use anyhow::{Context, anyhow};

use super::{Outcome, Stop, load, print};
use crate::config::{self, MachineConfig, Rewrite};
use crate::mapping::Mapping;
pub use files::TextFile;

const BOLD: Style = Style::new().bold();
const WARNING: (Style, &str) = (AnsiColor::Yellow.on_default().bold(), "warning");
const ASSUMED: (Style, &str) = (AnsiColor::Cyan.on_default().bold(), "assumed");
const NOTE: (Style, &str) = (BOLD, "note");

/// Print machine configs or patches as they will be after the move; needs no cluster
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  \
    reip rewrite mapping.yaml cp1.yaml --diff\n  \
    reip rewrite mapping.yaml patches/*.yaml --in-place")]
pub struct Args {
    /// The file of old and new addresses
    mapping: PathBuf,
    /// Machine configs, or patches for them; `-` is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Change the files instead of printing them: all of them, or none
    #[arg(long, short)]
    in_place: bool,
    /// Print what changes, with secrets hidden
    #[arg(long)]
    diff: bool,
    /// Print a patch for talosctl that makes the same change
    #[arg(long, conflicts_with_all = ["in_place", "diff"])]
    patch: bool,
}

/// One file, before and after.
struct Job<'a> {
    file: TextFile,
    old: MachineConfig,
    rewrite: Rewrite,
    /// The key in the mapping's `patches` that applied.
    patched_as: Option<&'a str>,
}

pub fn run(args: Args) -> Outcome {
    let mapping = load::mapping(&args.mapping)?;
    let folder = args.mapping.parent().unwrap_or(Path::new(""));
    let (mut jobs, mut errors) = (Vec::new(), Vec::new());
    for path in &args.files {
        match Job::new(path, &mapping, folder) {
            Ok(job) => jobs.push(job),
            Err(error) => errors.push(format!("{}: {error:#}", path.display())),
        }
    }
    if !errors.is_empty() {
        return Err(Stop::refused(anyhow!(errors.join("\n"))));
    }
    let output = jobs.iter().map(|job| job.output(&args)).collect::<Result<String, _>>()?;
    if args.in_place {
        let changed = jobs.iter().filter(|job| job.changes());
        files::replace_all(
            &changed.map(|job| (&job.file, job.rewrite.config.text())).collect::<Vec<_>>(),
        )?;
    }
    print(output)?;
    for job in &jobs {
        job.report(&mapping);
    }
    for node in mapping.patches().keys() {
        if !jobs.iter().any(|job| job.patched_as == Some(node)) {
            let text = format!("the patch for {node} was not applied: no config has that hostname");
            tell(WARNING, &args.mapping, text);
        }
    }
    Ok(ExitCode::SUCCESS)
}

impl<'a> Job<'a> {
    fn new(path: &Path, mapping: &'a Mapping, folder: &Path) -> anyhow::Result<Self> {
        let file = TextFile::read(path)?;
        let old = MachineConfig::parse(file.text())?;
        let entry = mapping.patches().iter().find(|(node, _)| is_node(&old, node));
        let patch = entry.map(|(_, patch)| folder.join(patch)).map(|path| {
            TextFile::read(&path).with_context(|| format!("the patch {}", path.display()))
        });
        let patch = patch.transpose()?;
        let mut rewrite =
            config::rewrite_patched(&old, mapping, patch.as_ref().map(TextFile::text)).map_err(
                |error| match (error, &patch) {
                    (config::ConfigError::InPatch(cause), Some(patch)) => {
                        anyhow!(cause).context(format!("the patch {}", patch.path().display()))
                    }
                    (error, _) => anyhow!(error),
                },
            )?;
        if old.is_complete() && rewrite.config != old {
            rewrite.config = rewrite.config.as_control_plane()?;
        }
        Ok(Self { file, old, rewrite, patched_as: entry.map(|(node, _)| node.as_str()) })
    }

    fn changes(&self) -> bool {
        self.old != self.rewrite.config
    }

    fn output(&self, args: &Args) -> Result<String, Stop> {
        let (path, new) = (self.file.path().display(), &self.rewrite.config);
        if args.diff && self.changes() {
            let diff = config::diff(&self.old, new);
            return Ok(format!("{BOLD}--- {path}{BOLD:#}\n{BOLD}+++ {path}{BOLD:#}\n{diff}"));
        }
        if args.diff || args.in_place {
            return Ok(String::new());
        }
        let patch = args.patch.then(|| self.patch()).transpose()?;
        let text = patch.as_ref().unwrap_or(new).text();
        Ok(match args.files.len() {
            1 => text.to_owned(),
            _ => format!(
                "---\n# {path}\n{}\n",
                text.trim_start_matches('\u{feff}').trim_end_matches('\n')
            ),
        })
    }

    fn patch(&self) -> Result<MachineConfig, Stop> {
        let path = self.file.path();
        let patch = config::patch_between(&self.old, &self.rewrite.config);
        let patch = patch.with_context(|| path.display().to_string()).map_err(Stop::refused)?;
        if patch.may_hold_secrets() {
            tell(
                WARNING,
                path,
                "the patch repeats values that may be secret; keep it as you keep the config",
            );
        }
        if !self.old.is_complete() {
            let text = "this is only part of a config, and the patch replaces whole lists; \
                        what other files add to those lists would be lost";
            tell(WARNING, path, text);
        }
        Ok(patch)
    }

    fn report(&self, mapping: &Mapping) {
        let (path, rewrite) = (self.file.path(), &self.rewrite);
        if !self.changes() {
            tell(NOTE, path, "the mapping changes nothing here");
        }
        if let Some(node) = self.patched_as {
            tell(NOTE, path, format!("applied the mapping's patch for {node}"));
        }
        if let Some(issuer) = &rewrite.pinned_issuer {
            tell(
                NOTE,
                path,
                format!("pinned {issuer} as the token issuer, so that pods' tokens stay valid"),
            );
        }
        if self.old.settings().machine_type != rewrite.config.settings().machine_type {
            tell(
                NOTE,
                path,
                "`init` became `controlplane`, so that this node never founds a second etcd cluster",
            );
        }
        for change in rewrite.changes.iter().filter(|change| change.assumed) {
            let config::Change { role, place, old, new, .. } = change;
            tell(ASSUMED, path, format!("{old} -> {new} ({role}) at {place}"));
        }
        for doubt in rewrite.doubts(&self.old, mapping) {
            tell(WARNING, path, doubt);
        }
    }
}

/// Whether a key of the mapping's `patches` names this node, by hostname or by old address.
fn is_node(config: &MachineConfig, key: &str) -> bool {
    let settings = config.settings();
    let named = |name: &str| name == key || name.split('.').next() == Some(key);
    let mut addresses = settings.links.iter().flat_map(|link| &link.addresses);
    settings.hostname.as_deref().is_some_and(named)
        || addresses.any(|own| key.parse() == Ok(own.addr()))
}

fn tell((style, label): (Style, &str), path: &Path, text: impl std::fmt::Display) {
    // With stderr gone there is nobody left to tell.
    let _ = writeln!(anstream::stderr(), "{style}{label}:{style:#} {}: {text}", path.display());
}
