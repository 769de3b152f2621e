//! A scenario: the cluster, its networks, the mapping to try on it and how that should end.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use include_dir::{Dir, include_dir};
use ipnet::IpNet;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use super::fault::Fault;
use super::twin::{Nic, Outside};
use super::{Version, yaml};

pub(super) static BUILT_IN: Dir = include_dir!("$CARGO_MANIFEST_DIR/scenarios");

/// A machine's number is the last byte of its MAC address, and faults need a few too.
pub(super) const MAX_NODES: u8 = 200;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    /// The built-in name, or the folder.
    #[serde(skip)]
    pub source: OsString,
    /// The bytes of `mapping.yaml`, which the lab hands on unread.
    #[serde(skip)]
    pub mapping: Vec<u8>,

    pub version: u32,
    #[serde(default)]
    pub about: String,
    #[serde(default)]
    pub talos: Version,
    /// Talos's waits are divided by this. etcd's are not.
    #[serde(default = "default_time_scale")]
    pub time_scale: NonZeroU32,
    #[serde(default)]
    pub discovery: bool,
    /// Shared by the control planes, and then the cluster's endpoint.
    pub vip: Option<IpAddr>,
    pub networks: Vec<Network>,
    /// Whether the gateways of a site forward between its networks.
    #[serde(default)]
    pub routed: bool,
    #[serde(default)]
    pub access: Access,
    #[serde(default)]
    pub outside: Outside,
    #[serde(default)]
    pub quirks: Quirks,
    pub nodes: Vec<Node>,
    /// How many keys etcd holds at the start.
    #[serde(default)]
    pub keys: u64,
    /// A snapshot that etcd starts from.
    pub snapshot: Option<PathBuf>,
    #[serde(default)]
    pub config: Additions,
    /// If present, even with nothing under it, the nodes run Kubernetes.
    #[serde(default, deserialize_with = "present")]
    pub kubernetes: Option<Kubernetes>,
    /// What was done to the cluster before the operator arrives.
    pub mishap: Option<Mishap>,
    #[serde(default)]
    pub faults: Vec<Fault>,
    /// What a rehearsal gives reip instead of `apply MAPPING`.
    #[serde(default)]
    pub command: Vec<String>,
    /// What reip needs on its command line here, such as `--carry`.
    #[serde(default)]
    pub flags: Vec<String>,
    #[serde(default)]
    pub expect: Expected,
    /// What was guessed about the real cluster that this stands for. A verdict repeats it.
    #[serde(default)]
    pub assumes: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Network {
    pub subnet: IpNet,
    /// Also serves DNS and NTP, and leads to the internet.
    pub gateway: IpAddr,
    /// The operator's address, while the operator is at this site.
    pub operator: Option<IpAddr>,
    #[serde(default)]
    pub site: Site,
    /// What DHCP, the boot loader or the platform names here, if not the gateway.
    pub nameservers: Option<Vec<IpAddr>>,
    pub ntp: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Kubernetes {
    /// Created in this order at the start. Their pods must come to run.
    pub objects: Vec<Value>,
}

/// Ways in which the nodes and their routers differ from the usual.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Quirks {
    /// No registry answers, so only the images that a node has can run.
    pub air_gapped: bool,
    /// Images that each node has for pods.
    pub images: Vec<String>,
    /// SELinux keeps containers away from etcd's folder.
    pub selinux: bool,
    /// The nodes say that they run in containers.
    pub containers: bool,
    /// The routers answer a TCP connection to themselves with "administratively prohibited".
    pub routers_reject: bool,
}

/// What the operator can connect to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Access {
    #[default]
    Everything,
    /// Port 50000 of the control planes, and nothing else.
    ControlPlaneApi,
    /// Everything but etcd's port.
    NoEtcd,
    /// Likewise, but only on the control planes.
    NoEtcdOrWorkers,
}

/// Each site has one wire. Everything starts at the old one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Site {
    #[default]
    Old,
    New,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Node {
    pub name: String,
    pub role: Role,
    pub addresses: Vec<IpNet>,
    /// Stands for this many nodes, with a number after the name and addresses that count up.
    count: Option<u8>,
    #[serde(default)]
    pub source: Source,
    #[serde(default)]
    pub hostname: Naming,
    #[serde(default)]
    pub config: Vec<Addition>,
    /// A file with its whole config, in place of a generated one.
    pub machine_config: Option<PathBuf>,
    /// `eth0` alone, if empty. An address from outside the config is on the first.
    #[serde(default)]
    pub ports: Vec<Nic>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Init,
    ControlPlane,
    Worker,
}

impl Node {
    pub(super) fn control_plane(name: String, address: IpNet) -> Self {
        Self {
            name,
            role: Role::ControlPlane,
            addresses: vec![address],
            count: None,
            source: Source::default(),
            hostname: Naming::default(),
            config: Vec::new(),
            machine_config: None,
            ports: Vec::new(),
        }
    }
}

impl Role {
    pub fn runs_etcd(self) -> bool {
        self != Self::Worker
    }
}

/// Where a node's addresses, gateway, DNS and NTP come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    /// `machine.network`.
    #[default]
    V1alpha1,
    /// `LinkConfig` and its kin, from Talos 1.12.
    Documents,
    Dhcp,
    Cmdline,
    Platform,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Naming {
    /// The node's name, from the same source as its addresses.
    #[default]
    Name,
    /// Derived from the node's identity.
    Stable,
    /// None is given, so it follows the address.
    Address,
}

/// With a `kind`, one more document. Without, it is merged into the main one: maps merge, `null`
/// deletes and everything else replaces.
pub type Addition = Map<String, Value>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Additions {
    pub all: Vec<Addition>,
    pub controlplane: Vec<Addition>,
    pub worker: Vec<Addition>,
}

/// Nodes got their new addresses all at once, without a reboot, and etcd lost its quorum.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Mishap {
    pub moved: BTreeMap<String, Vec<IpNet>>,
    /// Whether the control planes were rebooted afterwards.
    pub rebooted: bool,
    /// Whether they no longer share a link, and their old network is gone.
    pub apart: bool,
    /// A member that missed the last writes.
    pub behind: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Expected {
    pub outcome: Ending,
    /// Where each node is at the end, by name.
    pub addresses: BTreeMap<String, Vec<IpNet>>,
    /// What every node uses at the end.
    pub nameservers: Option<Vec<IpAddr>>,
    pub ntp: Option<Vec<String>>,
    /// Where all pods and Services are at the end.
    pub pod_ranges: Option<Vec<IpNet>>,
    pub service_ranges: Option<Vec<IpNet>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    #[default]
    Done,
    RolledBack,
    Refused,
    Failed,
}

impl std::fmt::Display for Ending {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Done => "done",
            Self::RolledBack => "rolled back",
            Self::Refused => "refused",
            Self::Failed => "failed",
        })
    }
}

impl Scenario {
    /// Loads a folder or, if there is none with a `scenario.yaml`, the built-in of that name.
    pub fn load(source: impl AsRef<OsStr>) -> Result<Self> {
        let folder = Path::new(source.as_ref());
        let built_in = !folder.join("scenario.yaml").exists();
        if built_in && !Self::built_in().any(|name| name == folder.as_os_str()) {
            let names = Self::built_in().collect::<Vec<_>>().join(", ");
            bail!("{folder:?} is no folder with a scenario.yaml, nor one of: {names}");
        }
        let read = |name| {
            let path = folder.join(name);
            match BUILT_IN.get_file(&path).filter(|_| built_in) {
                Some(file) => Ok(file.contents().to_vec()),
                None => fs::read(&path).with_context(|| format!("cannot read {}", path.display())),
            }
        };
        let scenario = Self::parse(&String::from_utf8_lossy(&read("scenario.yaml")?))
            .with_context(|| folder.join("scenario.yaml").display().to_string())?;
        Ok(Self { source: folder.into(), mapping: read("mapping.yaml")?, ..scenario })
    }

    pub fn built_in() -> impl Iterator<Item = &'static str> {
        let is_talos = |dir: &&Dir| BUILT_IN.contains(dir.path().join("scenario.yaml"));
        BUILT_IN.dirs().filter(is_talos).filter_map(|dir| dir.path().to_str())
    }

    pub fn control_planes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.role.runs_etcd())
    }

    /// Whether it stands for a real cluster.
    pub fn is_twin(&self) -> bool {
        self.nodes.iter().any(|node| node.machine_config.is_some())
    }

    pub fn has_new_site(&self) -> bool {
        self.networks.iter().any(|network| network.site == Site::New)
    }

    pub fn operator_addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.networks.iter().filter_map(|network| network.operator)
    }

    /// The network at `site` that an address belongs to.
    pub fn network_of(&self, address: IpAddr, site: Site) -> Option<&Network> {
        self.networks.iter().find(|net| net.site == site && net.subnet.contains(&address))
    }

    /// The network that an address belongs to, at the new site if it has one there.
    pub fn network_around(&self, address: IpAddr) -> Result<&Network> {
        self.network_of(address, Site::New)
            .or(self.network_of(address, Site::Old))
            .with_context(|| format!("{address} lies in none of the scenario's networks"))
    }

    /// A plain cluster of one node, on the same version of Talos.
    pub(super) fn alone(&self, node: Node, network: Network) -> Self {
        let (nodes, networks, config) = (vec![node], vec![network], Additions::default());
        Self { nodes, networks, config, vip: None, discovery: false, ..self.clone() }
    }

    fn parse(text: &str) -> Result<Self> {
        // First, since a newer format would otherwise be reported as an unknown key.
        let version = yaml::parse::<Value>(text)?.get("version").cloned();
        ensure!(version == Some(1.into()), "this reip reads scenarios that say `version: 1`");
        let mut scenario: Self = yaml::parse(text)?;
        scenario.count_out()?;
        scenario.check()?;
        Ok(scenario)
    }

    /// Replaces each node that has a `count` by that many, in `expect` too.
    fn count_out(&mut self) -> Result<()> {
        for node in std::mem::take(&mut self.nodes) {
            let Some(count) = node.count else {
                self.nodes.push(node);
                continue;
            };
            let expected = self.expect.addresses.remove(&node.name);
            for number in 1..=count {
                let name = format!("{}{number}", node.name);
                let nth = |first: &[IpNet]| -> Result<Vec<_>> {
                    let each = first.iter().map(|net| {
                        advance(*net, number - 1)
                            .with_context(|| format!("{net} has no room for {name}"))
                    });
                    each.collect()
                };
                if let Some(first) = &expected {
                    self.expect.addresses.entry(name.clone()).or_insert(nth(first)?);
                }
                let addresses = nth(&node.addresses)?;
                self.nodes.push(Node { name, addresses, count: None, ..node.clone() });
            }
        }
        Ok(())
    }

    fn check(&self) -> Result<()> {
        ensure!(self.control_planes().next().is_some(), "`nodes` needs a control plane");
        ensure!(self.nodes.len() <= MAX_NODES.into(), "a lab holds at most {MAX_NODES} nodes");
        for Network { subnet, gateway, operator, .. } in &self.networks {
            for address in operator.iter().chain([gateway]) {
                ensure!(subnet.contains(address), "{address} lies outside its network, {subnet}");
            }
        }
        let old = self.networks.iter().filter(|net| net.site == Site::Old);
        let mut taken: BTreeSet<_> =
            old.flat_map(|net| net.operator.into_iter().chain([net.gateway])).collect();
        let nodes = self.nodes.iter().flat_map(|node| &node.addresses).map(IpNet::addr);
        for address in nodes.chain(self.vip) {
            ensure!(taken.insert(address), "{address} is used twice");
            let known = self.network_of(address, Site::Old).is_some();
            ensure!(known, "{address} lies in none of the old site's `networks`");
        }
        let mut names = BTreeSet::new();
        for Node { name, addresses, .. } in &self.nodes {
            let fit = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
            let is_label = (1..64).contains(&name.len()) && name.chars().all(fit);
            ensure!(is_label, "node name {name:?} must be lower-case letters, digits and dashes");
            ensure!(names.insert(name), "two nodes are called {name}");
            ensure!(!addresses.is_empty(), "{name} needs an address");
        }
        for (number, object) in (1..).zip(self.kubernetes.iter().flat_map(|it| &it.objects)) {
            for field in ["/apiVersion", "/kind", "/metadata/name"] {
                let is_given = object.pointer(field).is_some_and(Value::is_string);
                let field = field[1..].replace('/', ".");
                ensure!(is_given, "object {number} under `kubernetes` needs `{field}`");
            }
        }
        for fault in &self.faults {
            fault.check(self).with_context(|| format!("in `faults`, {{{fault}}}"))?;
        }
        if let Some(Mishap { moved, behind, .. }) = &self.mishap {
            for name in moved.keys().chain(behind) {
                ensure!(names.contains(name), "`mishap` names {name}, which is not in `nodes`");
            }
            for address in moved.values().flatten().map(IpNet::addr) {
                let known = self.network_of(address, Site::Old).is_some();
                ensure!(
                    known && taken.insert(address),
                    "`mishap` needs {address} to be free, in one of the old site's `networks`"
                );
            }
        }
        match self.expect.addresses.keys().find(|name| !names.contains(name)) {
            Some(name) => bail!("`expect` names {name}, which is not in `nodes`"),
            None => Ok(()),
        }
    }
}

fn advance(net: IpNet, steps: u8) -> Option<IpNet> {
    let address = match net.addr() {
        IpAddr::V4(ip) => IpAddr::V4(ip.to_bits().checked_add(steps.into())?.into()),
        IpAddr::V6(ip) => IpAddr::V6(ip.to_bits().checked_add(steps.into())?.into()),
    };
    IpNet::new(address, net.prefix_len()).ok().filter(|_| net.contains(&address))
}

fn present<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Kubernetes>, D::Error> {
    Ok(Some(Option::deserialize(from)?.unwrap_or_default()))
}

fn default_time_scale() -> NonZeroU32 {
    NonZeroU32::MIN.saturating_add(9)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SMALLEST: &str = "version: 1
networks: [{subnet: 192.168.1.0/24, gateway: 192.168.1.1}]
nodes: [{name: cp1, role: controlplane, addresses: [192.168.1.101/24]}]
";

    #[test]
    fn built_in_scenarios_say_where_every_node_ends() {
        for name in Scenario::built_in() {
            let scenario = Scenario::load(name).unwrap();
            assert_eq!(scenario.expect.addresses.len(), scenario.nodes.len(), "{name}");
        }
    }

    #[test]
    fn mistakes_are_named() {
        assert_eq!(Scenario::parse(SMALLEST).unwrap().time_scale.get(), 10);
        for (from, to, complaint) in [
            ("version: 1", "version: 2\nfuture: 1", "`version: 1`"),
            ("nodes:", "nodez:", "unknown field `nodez`"),
            ("controlplane", "worker", "needs a control plane"),
            ("1.101/24", "2.101/24", "192.168.2.101 lies in none"),
            ("1.101/24", "1.1/24", "192.168.1.1 is used twice"),
            ("nodes:", "kubernetes: {objects: [{}]}\nnodes:", "object 1 under `kubernetes` needs"),
            ("cp1", "../cp1", "lower-case letters"),
            ("name: cp1", "name: cp, count: 156", "has no room for cp156"),
        ] {
            let error = Scenario::parse(&SMALLEST.replace(from, to)).unwrap_err().to_string();
            assert!(error.contains(complaint), "{error}");
        }
    }
}
