//! Removes from a config everything that could be a secret. Talos still accepts the result, and it
//! moves as the real config does.

use std::collections::BTreeMap;
use std::ops::Range;

use super::fields::{Field, Shape};
use super::redact::{self, Show};
use super::walk::{self, Place, Scalar};
use super::{ConfigError, MachineConfig, Role, V1ALPHA1, find};
use crate::model::yaml::{self, Path, Yaml, YamlError};

const HIDDEN: &str = "hidden";
const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];

/// Keys that decide how a node boots or finds its links, beyond those that a diff shows.
const NEEDED: [&str; 10] = [
    "apiPort",
    "bootTimeout",
    "hardwareAddr",
    "localAPIServerPort",
    "nodeAddressSortAlgorithm",
    "nodeCIDRMaskSizeIPv4",
    "nodeCIDRMaskSizeIPv6",
    "permanentAddr",
    "routePriority",
    "table",
];

/// The programs that run for real in a lab, and where their flags are.
const PROGRAMS: [(&str, &str, &str); 5] = [
    ("etcd", V1ALPHA1, "cluster.etcd.extraArgs"),
    ("kube-apiserver", V1ALPHA1, "cluster.apiServer.extraArgs"),
    ("kube-apiserver", "KubeAPIServerConfig", "extraArgs"),
    ("kube-controller-manager", V1ALPHA1, "cluster.controllerManager.extraArgs"),
    ("kube-controller-manager", "KubeControllerManagerConfig", "extraArgs"),
];

/// Those programs would not start with a hidden value, so a flag is either kept or removed. These
/// flags are kept because they name no file and every version knows them.
const KEPT_FLAGS: [&str; 24] = [
    "advertise-address",
    "advertise-client-urls",
    "allocate-node-cidrs",
    "api-audiences",
    "auto-compaction-mode",
    "auto-compaction-retention",
    "bind-address",
    "cluster-cidr",
    "election-timeout",
    "force-new-cluster",
    "heartbeat-interval",
    "initial-advertise-peer-urls",
    "initial-cluster",
    "initial-cluster-state",
    "listen-metrics-urls",
    "max-request-bytes",
    "node-cidr-mask-size",
    "node-cidr-mask-size-ipv4",
    "node-cidr-mask-size-ipv6",
    "quota-backend-bytes",
    "service-account-issuer",
    "service-cluster-ip-range",
    "service-node-port-range",
    "snapshot-count",
];

impl MachineConfig {
    /// The flags that [`Self::scrubbed`] removes, as in `etcd --wal-dir`.
    pub fn removed_flags(&self) -> impl Iterator<Item = String> {
        removed_flags(&self.yaml).into_iter().map(|(flag, _)| flag)
    }

    /// Each secret becomes what `blank` makes of its place, free text is cut down to the addresses
    /// in it, and comments are emptied. The layout stays wherever that is safe.
    pub fn scrubbed(&self, blank: impl Fn(&str) -> String) -> Result<Self, ConfigError> {
        let mut yaml = self.yaml.clone();
        for (_, flag) in removed_flags(&self.yaml) {
            yaml.remove(&flag)?;
        }
        if let Some(config) = scrub(&yaml, &blank).and_then(|text| Self::parse(text).ok()) {
            return Ok(config);
        }
        let roots = Vec::from_iter(yaml.documents().map(|(_, root)| root.clone()));
        let plain = scrub(&Yaml::parse(yaml::render(&roots))?, &blank);
        let reason = "its secrets cannot be told from the rest";
        Self::parse(plain.ok_or_else(|| YamlError::at(self.text(), 0, reason))?)
    }
}

fn removed_flags(yaml: &Yaml) -> Vec<(String, Path)> {
    let mut found = Vec::new();
    for (program, kind, keys) in PROGRAMS {
        let Some(flags) = yaml.find(kind).map(|root| root.at(keys)) else { continue };
        let names = yaml.get(&flags).fields().map(|(name, _)| name);
        let names = names.filter(|name| !KEPT_FLAGS.contains(name) && *name != "$patch");
        found.extend(names.map(|name| (format!("{program} --{name}"), flags.key(name))));
    }
    found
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
    let is_needed = match scalar.field {
        Field::Unlisted => NEEDED.contains(&key) && !scalar.is_key,
        Field::Holds(Role::Flag, _) => KEPT_FLAGS.contains(&key) && !text.contains(['@', '?']),
        Field::Holds(..) | Field::Name | Field::Issuer | Field::Secret => false,
    };
    if is_switch || is_needed || key == "$patch" {
        return None;
    }
    let parts = |text: &str, spans: Vec<Range<usize>>| {
        let parts = Vec::from_iter(spans.into_iter().filter_map(|span| text.get(span)));
        if parts.is_empty() { HIDDEN.to_owned() } else { parts.join(",").replace("://,", "://") }
    };
    let addresses = |text| parts(text, find::in_free_text(text).map(|found| found.span).collect());
    let place = place.to_string();
    let is_under =
        |maps: [&str; 2]| !scalar.is_key && maps.iter().any(|map| place.starts_with(map));
    Some(match (redact::show(scalar, key), scalar.field) {
        (Show::All, _) => return None,
        // Kubernetes is strict about what these may be.
        _ if is_under(["machine.nodeTaints.", "KubeNodeConfig.taints."]) => EFFECTS
            .into_iter()
            .find(|effect| text.rsplit(':').next() == Some(effect))
            .unwrap_or(HIDDEN)
            .into(),
        (Show::Nothing, _) if is_under(["machine.nodeLabels.", "KubeNodeConfig.labels."]) => {
            HIDDEN.into()
        }
        (Show::Nothing, _) => blank(&place),
        (_, Field::Unlisted) if text.starts_with("-----BEGIN") => blank(&place),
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
