//! Typed access to a parsed document, with the path in every error.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::lab::host::Json;
use crate::lab::host::pki::Pair;

/// A document, and what it forbids in the main one.
const REPLACED: &[(&str, &str)] = &[
    ("KubeAPIServerConfig", "cluster.apiServer cluster.controlPlane.localAPIServerPort"),
    ("KubeAPIServerCAConfig", "cluster.ca"),
    ("KubeClusterConfig", "cluster.clusterName cluster.controlPlane.endpoint"),
    ("KubeControllerManagerConfig", "cluster.controllerManager"),
    ("KubeCoreDNSConfig", "cluster.coreDNS"),
    ("KubeFlannelCNIConfig", "cluster.network"),
    ("KubeNetworkConfig", "cluster.network"),
    ("KubePrismConfig", "machine.features.kubePrism"),
    ("KubeProxyConfig", "cluster.proxy"),
    ("KubeServiceAccountConfig", "cluster.serviceAccount"),
    ("KubeletConfig", "machine.kubelet"),
    (
        "KubeNodeConfig",
        "machine.kubelet.nodeIP machine.nodeLabels machine.nodeAnnotations machine.nodeTaints \
        cluster.allowSchedulingOnControlPlanes",
    ),
];

/// All documents of a config. Many settings can be in the main document or in one of their own.
pub struct Documents<'a> {
    pub main: Field<'a>,
    /// The path of each is its kind.
    pub others: Vec<Field<'a>>,
}

impl<'a> Documents<'a> {
    pub fn new(main: &'a Value, others: &'a [Value]) -> Self {
        let others = others.iter().map(|value| Field { value, path: value["kind"].text().into() });
        Self { main: Field { value: main, path: String::new() }, others: others.collect() }
    }

    pub fn check_conflicts(&self) -> Result<()> {
        for (kind, keys) in REPLACED.iter().filter(|(kind, _)| self.first(kind).is_some()) {
            for key in keys.split_whitespace() {
                not_in_main(&format!("{kind}: .{key}"), self.main.at(key).is_set())?;
            }
        }
        Ok(())
    }

    pub fn all(&self, kind: &'static str) -> impl Iterator<Item = &Field<'a>> {
        self.others.iter().filter(move |document| document.path == kind)
    }

    pub fn first(&self, kind: &'static str) -> Option<&Field<'a>> {
        self.all(kind).next()
    }

    /// The document of that kind, or else the section of the main one that it replaces.
    pub fn either(&self, kind: &'static str, section: &str) -> Field<'a> {
        self.first(kind).cloned().unwrap_or_else(|| self.main.at(section))
    }
}

#[derive(Clone)]
pub struct Field<'a> {
    pub value: &'a Value,
    pub path: String,
}

impl<'a> Field<'a> {
    /// Follows dotted keys. What is missing is null.
    pub fn at(&self, keys: &str) -> Self {
        let value = keys.split('.').fold(self.value, |value, key| &value[key]);
        Self { value, path: format!("{}.{keys}", self.path) }
    }

    pub fn is_set(&self) -> bool {
        !self.value.is_null()
    }

    /// The value at `keys`, or the type's default.
    pub fn get<T: DeserializeOwned + Default>(&self, keys: &str) -> Result<T> {
        Ok(self.optional(keys)?.unwrap_or_default())
    }

    /// An empty string counts as unset, as it does in Go.
    pub fn optional<T: DeserializeOwned>(&self, keys: &str) -> Result<Option<T>> {
        let Self { value, path } = self.at(keys);
        if value == "" { Ok(None) } else { Option::deserialize(value).context(path) }
    }

    pub fn require<T: DeserializeOwned>(&self, keys: &str) -> Result<T> {
        self.optional(keys)?.with_context(|| format!("{} is required", self.at(keys).path))
    }

    pub fn items(&self, keys: &str) -> Result<Vec<Self>> {
        let Self { value, path } = self.at(keys);
        ensure!(value.is_null() || value.is_array(), "{path} must be a list");
        Ok(value.list().iter().map(|value| Self { value, path: format!("{path}[]") }).collect())
    }

    /// Reads every item of a list.
    pub fn map<T>(&self, list: &str, read: impl Fn(&Self) -> Result<T>) -> Result<Vec<T>> {
        self.items(list)?.iter().map(read).collect()
    }

    /// One required field of every item of a list.
    pub fn each<T: DeserializeOwned>(&self, list: &str, key: &str) -> Result<Vec<T>> {
        self.map(list, |item| item.require(key))
    }

    /// A certificate and its key, which are empty if the field is unset.
    pub fn pair(&self) -> Result<Pair> {
        Ok(if self.is_set() { Pair::from_config(self.value)? } else { Pair::default() })
    }

    /// Go's notation, as far as configs use it: `90s`, `2m0s`, `1h`.
    pub fn duration(&self, keys: &str) -> Result<Option<Duration>> {
        let Some(text) = self.optional::<String>(keys)? else { return Ok(None) };
        let parsed = text.parse::<jiff::SignedDuration>().with_context(|| self.at(keys).path)?;
        Ok(Some(parsed.unsigned_abs()).filter(|duration| !duration.is_zero()))
    }
}

/// Talos refuses a setting that is both in a document of its own and in the main one.
pub fn not_in_main(setting: &str, is_set: bool) -> Result<()> {
    ensure!(!is_set, "{setting} is already set in v1alpha1 config");
    Ok(())
}

/// A string as it is, and any other value as JSON.
pub fn word(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// A subnet, or a bare address as a subnet of one.
pub fn net_or_address(text: &str) -> Result<IpNet> {
    let parsed = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    parsed.with_context(|| format!("{text:?} is not a valid address or subnet"))
}
