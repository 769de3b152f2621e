//! Rewrites a Talos config or patch, with the checks that knowing its fields allows.

use std::path::Path;

use anyhow::{Context, anyhow};

use super::summary::Label;
use super::{Request, TextFile};
use crate::config::{self, ConfigError, MachineConfig, Rewrite};
use crate::mapping::Mapping;

pub struct Config<'a> {
    pub old: MachineConfig,
    pub rewrite: Rewrite,
    /// The key in the mapping's `patches` that applied.
    pub patched_as: Option<&'a str>,
}

/// `None` for any other text. An error for what can only be a Talos config, and does not parse.
pub fn parse(text: &str) -> Result<Option<MachineConfig>, ConfigError> {
    if !["machine", "cluster", "v1alpha1"].iter().any(|word| text.contains(word)) {
        return Ok(None);
    }
    let is_template = || ["{{", "{%", "${", "%{"].iter().any(|mark| text.contains(mark));
    match MachineConfig::parse(text) {
        Ok(config) => Ok(config.is_for_talos().then_some(config)),
        Err(error) if has_section(text, "machine:") && !is_template() => Err(error),
        Err(_) => Ok(None),
    }
}

/// Whether a line starts with this key, in a text that need not be valid YAML.
pub fn has_section(text: &str, key: &str) -> bool {
    text.contains(key) && text.lines().any(|line| line.starts_with(key))
}

impl<'a> Config<'a> {
    pub fn new(old: MachineConfig, request: &Request<'a>) -> anyhow::Result<Self> {
        let mapping = request.mapping;
        let entry = mapping.patches().iter().find(|(node, _)| is_node(&old, node));
        let in_patch = |path: &Path| format!("the patch {}", path.display());
        let patch = entry.map(|(_, patch)| request.patch_file(patch));
        let patch =
            patch.map(|path| TextFile::read(&path).with_context(|| in_patch(&path))).transpose()?;
        let rewrite = config::rewrite_patched(&old, mapping, patch.as_ref().map(TextFile::text));
        let mut rewrite = rewrite.map_err(|error| match (error, &patch) {
            (ConfigError::InPatch(cause), Some(patch)) => {
                anyhow!(cause).context(in_patch(patch.path()))
            }
            (error, _) => anyhow!(error),
        })?;
        if let Some(lost) = rewrite.lost_gateway(&old, mapping) {
            return Err(lost.into());
        }
        if old.is_complete() && rewrite.config != old {
            rewrite.config = rewrite.config.as_control_plane()?;
        }
        Ok(Self { old, rewrite, patched_as: entry.map(|(node, _)| node.as_str()) })
    }

    /// A patch for talosctl that makes the same change.
    pub fn patch(&self, remarks: &mut Vec<(Label, String)>) -> Result<MachineConfig, ConfigError> {
        let patch = config::patch_between(&self.old, &self.rewrite.config)?;
        if patch.may_hold_secrets() {
            let text =
                "the patch repeats values that may be secret; keep it as you keep the config";
            remarks.push((Label::Warning, text.into()));
        }
        if !self.old.is_complete() {
            let text = "this is only part of a config, and the patch replaces whole lists; \
                        what other files add to those lists would be lost";
            remarks.push((Label::Warning, text.into()));
        }
        Ok(patch)
    }

    pub fn remarks(&self, mapping: &Mapping) -> Vec<(Label, String)> {
        let rewrite = &self.rewrite;
        let was_init = self.old.settings().machine_type != rewrite.config.settings().machine_type;
        let notes = [
            self.patched_as.map(|node| format!("applied the mapping's patch for {node}")),
            rewrite.pinned_issuer.as_ref().map(|issuer| format!("pinned {issuer} as the token issuer, so that pods' tokens stay valid")),
            was_init.then(|| "`init` became `controlplane`, so that this node never founds a second etcd cluster".into()),
        ];
        let assumed = rewrite.changes.iter().filter(|change| change.assumed).map(|change| {
            let config::Change { role, place, old, new, .. } = change;
            (Label::Assumed, format!("{old} -> {new} ({role}) at {place}"))
        });
        let doubts = rewrite
            .doubts(&self.old, mapping)
            .into_iter()
            .map(|caveat| (Label::Warning, caveat.to_string()));
        notes
            .into_iter()
            .flatten()
            .map(|note| (Label::Note, note))
            .chain(assumed)
            .chain(doubts)
            .collect()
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
