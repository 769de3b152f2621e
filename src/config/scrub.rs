//! A config that Talos still takes and that moves as the real one does, with nothing in it that is
//! not known to be harmless.

use std::collections::BTreeMap;
use std::ops::Range;

use super::fields::{Field, Shape};
use super::redact::{self, Show};
use super::walk::{self, Place, Scalar};
use super::yaml::{self, Yaml};
use super::{ConfigError, MachineConfig, Role, V1ALPHA1, find};

const HIDDEN: &str = "hidden";

/// Keys that decide how a node boots or finds its links, beyond those that a diff shows.
const NEEDED: [&str; 7] = [
    "bootTimeout",
    "hardwareAddr",
    "localAPIServerPort",
    "nodeAddressSortAlgorithm",
    "permanentAddr",
    "routePriority",
    "table",
];

/// etcd runs for real, so a flag either keeps its value or goes. These name no file, and every
/// version knows them.
const ETCD_FLAGS: [&str; 13] = [
    "advertise-client-urls",
    "auto-compaction-mode",
    "auto-compaction-retention",
    "election-timeout",
    "force-new-cluster",
    "heartbeat-interval",
    "initial-advertise-peer-urls",
    "initial-cluster",
    "initial-cluster-state",
    "listen-metrics-urls",
    "max-request-bytes",
    "quota-backend-bytes",
    "snapshot-count",
];
const ETCD_ARGUMENTS: &str = "cluster.etcd.extraArgs";

impl MachineConfig {
    /// Each secret becomes what `blank` makes of its place, free text is cut down to the addresses
    /// in it, and comments are emptied. The layout stays wherever that is safe.
    pub fn scrubbed(&self, blank: impl Fn(&str) -> String) -> Result<Self, ConfigError> {
        let mut yaml = self.yaml.clone();
        let flags = self.settings.etcd_flags.iter().filter(|it| !ETCD_FLAGS.contains(&it.as_str()));
        for (flag, root) in flags.zip(std::iter::repeat(yaml.find(V1ALPHA1)).map_while(|it| it)) {
            yaml.remove(&root.at(ETCD_ARGUMENTS).key(flag))?;
        }
        if let Some(config) = scrub(&yaml, &blank).and_then(|text| Self::parse(text).ok()) {
            return Ok(config);
        }
        let roots = Vec::from_iter(yaml.documents().map(|(_, root)| root.clone()));
        let plain = scrub(&Yaml::parse(yaml::render(&roots))?, &blank);
        let reason = "its secrets cannot be told from the rest";
        Self::parse(plain.ok_or_else(|| ConfigError::at(self.text(), 0, reason))?)
    }
}

/// `None` if something stands between the scalars that might be a value, as an overridden one is.
fn scrub(yaml: &Yaml, blank: &impl Fn(&str) -> String) -> Option<String> {
    let mut scalars: BTreeMap<usize, (Range<usize>, Option<String>)> = BTreeMap::new();
    walk::scalars(yaml, |scalar, place| {
        let span = scalar.node.span();
        let mut new = stand_in(&scalar, place, blank).filter(|new| new != scalar.text);
        if scalar.is_key {
            new = new.map(|key| format!("{key} {}", scalars.len()));
        }
        // An alias uses one scalar in several places, of which a secret one decides.
        let (_, chosen) = scalars.entry(span.start).or_insert((span, None));
        if chosen.is_none() || scalar.field == Field::Secret {
            *chosen = new;
        }
    });
    let (mut out, mut done) = (String::new(), 0);
    for (span, new) in scalars.into_values() {
        let gap = bare(yaml.text().get(done..span.start)?)?;
        match &new {
            None => out.extend([&gap, yaml.text().get(span.clone())?]),
            // The header of a block scalar goes with its text.
            Some(new) => out.extend([gap.split(['|', '>']).next()?, &written(new)]),
        }
        done = span.end;
    }
    Some(out + &bare(yaml.text().get(done..)?)?)
}

/// `None` if the scalar stays.
fn stand_in(
    scalar: &Scalar<'_>,
    place: &Place<'_>,
    blank: &impl Fn(&str) -> String,
) -> Option<String> {
    let (text, key) = (scalar.text, place.last_key());
    let is_switch =
        ["", "true", "false", "yes", "no", "on", "off"].contains(&&*text.to_lowercase());
    let is_quantity = text.starts_with(|c: char| c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_digit() || "hms".contains(c));
    let is_needed = match scalar.field {
        Field::Unlisted => NEEDED.contains(&key) && !scalar.is_key,
        Field::Holds(Role::Flag, _) => {
            is_quantity || (ETCD_FLAGS.contains(&key) && !text.contains(['@', '?']))
        }
        _ => false,
    };
    if is_switch || is_needed || key == "$patch" {
        return None;
    }
    let parts = |text: &str, spans: Vec<Range<usize>>| {
        let parts = Vec::from_iter(spans.into_iter().filter_map(|span| text.get(span)));
        if parts.is_empty() { HIDDEN.to_owned() } else { parts.join(",").replace("://,", "://") }
    };
    let addresses = |text| parts(text, find::in_free_text(text).map(|found| found.span).collect());
    Some(match (redact::show(scalar, key), scalar.field) {
        (Show::All, _) => return None,
        (Show::Nothing, _) => blank(&place.to_string()),
        (Show::Origin, Field::Issuer) => {
            Vec::from_iter(text.split(',').map(|url| parts(url, redact::origin(url)))).join(",")
        }
        (Show::Origin, _) => parts(text, redact::origin(text)),
        // It is how a node is known to belong to Omni.
        (_, Field::Holds(_, Shape::KernelArgument)) if text.starts_with("siderolink.api=") => {
            format!("siderolink.api={}", addresses(text))
        }
        (_, Field::Unlisted) if yaml::is_literal(text) => "0".into(),
        (Show::Addresses, _) => addresses(text),
    })
}

fn written(value: &str) -> String {
    let is_plain = value.chars().all(|c| c.is_ascii_alphanumeric() || ".()".contains(c));
    if is_plain { value.into() } else { serde_json::Value::from(value).to_string() }
}

/// What stands between two scalars, with its comments emptied.
fn bare(gap: &str) -> Option<String> {
    let mut out = String::new();
    redact::by_line(gap, &mut out, redact::punctuation);
    let is_whole =
        |line: &str| !line.split('#').next().unwrap_or(line).contains(redact::HIDDEN_PART);
    out.split(['\n', '\r']).all(is_whole).then_some(out)
}
