//! A healthy cluster, built from its configs, for a test to spoil.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use reip::config::MachineConfig;
use reip::engine::Job;
use reip::kubernetes::facts::{Ipam, Item, Kind, KubeNode, Kubernetes};
use reip::mapping::Mapping;
use reip::model::*;
use reip::talos_move::inventory::*;
use reip::talos_move::plan::{self, Finding, Options, Plan, Request};
use reip::talos_move::runbook::{ConfigStage, Step};

/// The whole network moves, and each address keeps its host number.
pub const MOVE: &str = "192.168.1.0/24: 192.168.10.0/24";
/// The same by single addresses, which leaves every subnet in a config where it is.
pub const ONE_BY_ONE: &str = "192.168.1.1: 192.168.10.1
192.168.1.101: 192.168.10.101
192.168.1.102: 192.168.10.102
192.168.1.103: 192.168.10.103
192.168.1.111: 192.168.10.111";

#[derive(Clone)]
pub struct Site {
    pub inventory: Inventory,
    pub options: Options,
    pub patches: BTreeMap<String, String>,
    /// The address from which this computer would dial another.
    pub operator: fn(IpAddr) -> Option<IpAddr>,
}

pub fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

/// An address on the old network.
pub fn old(host: u8) -> IpAddr {
    [192, 168, 1, host].into()
}

pub fn new(host: u8) -> IpAddr {
    [192, 168, 10, host].into()
}

/// The config of a node with one static address. Those named `cp…` are control planes.
pub fn plain(name: &str, host: u8) -> String {
    let kind = if name.starts_with("cp") { "controlplane" } else { "worker" };
    format!(
        "version: v1alpha1
machine:
  type: {kind}
  token: s3cret.t0ken
  network:
    hostname: {name}
    interfaces:
      - interface: eth0
        addresses:
          - 192.168.1.{host}/24
        routes:
          - gateway: 192.168.1.1
cluster:
  controlPlane:
    endpoint: https://192.168.1.101:6443
"
    )
}

/// cp1 to cp3 at .101 to .103 and w1 at .111. The endpoint is cp1, and cp2 leads.
pub fn site() -> Site {
    with_workers(1)
}

pub fn with_workers(count: u8) -> Site {
    let control_planes = (1..=3).map(|n| (format!("cp{n}"), 100 + n));
    let nodes = control_planes.chain((1..=count).map(|n| (format!("w{n}"), 110 + n)));
    Site::of(nodes.map(|(name, host)| node(&name, &plain(&name, host), None)))
}

/// A node as it would report itself, given its config and perhaps a lease.
pub fn node(name: &str, config: &str, lease: Option<IpNet>) -> Node {
    let config = MachineConfig::parse(config).unwrap();
    let settings = config.settings().clone();
    let configured = settings.links.iter().flat_map(|link| {
        let own =
            |net: &IpNet| Address { net: *net, link: link.name.clone(), origin: Origin::Config };
        link.addresses.iter().map(own)
    });
    let leased = lease.map(|net| Address { net, link: "eth0".into(), origin: Origin::Dhcp });
    let addresses: Vec<_> = configured.chain(leased).collect();
    let hosts: BTreeSet<_> = addresses.iter().map(|own| own.net.addr()).collect();
    let sorted = Vec::from_iter(hosts.iter().copied());
    let chosen = |filter: &reip::config::Filter| match filter.is_empty() {
        true => vec![sorted[0]],
        false => filter.select(&sorted),
    };
    let mut kubelet = chosen(&settings.kubelet_subnets);
    kubelet.dedup_by_key(|address| address.is_ipv4());
    let origin = if lease.is_some() { Origin::Dhcp } else { Origin::Config };
    let gateway = Route {
        destination: None,
        gateway: Some(old(1)),
        metric: 1024,
        link: "eth0".into(),
        origin,
    };
    let mut node = Node {
        id: format!("id-{name}").as_str().into(),
        name: name.into(),
        hostname: Sourced {
            value: name.into(),
            origin: settings.hostname.as_ref().map_or(Origin::Default, |_| Origin::Config),
        },
        version: Version::v1(12),
        address: addresses[0].net.addr(),
        live: Live {
            release: Release { line: Version::v1(12), patch: 6 },
            temporary: None,
            will_force: false,
            boot: "boot".into(),
            stage: Stage::Up,
            running: Digest::of(config.text()),
            saved: None,
            addresses: hosts,
            time_synced: true,
            etcd: Etcd::default(),
        },
        config,
        may_be_trying: false,
        will_stop_etcd: false,
        is_forwarded: false,
        addresses,
        other_routes: lease.map(|_| gateway).into_iter().collect(),
        resolvers: Sourced {
            value: lease.map_or(settings.nameservers.clone(), |_| vec![old(1)]),
            origin,
        },
        time_servers: Sourced { value: settings.ntp.clone(), origin: Origin::Config },
        leased_domains: Vec::new(),
        leases: Vec::from_iter(lease.map(|_| Lease {
            link: "eth0".into(),
            mtu: Some(1500),
            origin: Origin::Default,
        })),
        peers: BTreeSet::new(),
        kubelet,
        is_cluster_api: false,
        is_container: false,
        etcd_listens: match settings.etcd_advertised.is_empty() && settings.etcd_listen.is_empty() {
            true => [[0, 0, 0, 0].into()].into(),
            false => chosen(&settings.etcd_advertised).into_iter().collect(),
        },
        endpoints: Endpoints {
            configured: settings.endpoint_address().into_iter().collect(),
            ..Endpoints::default()
        },
    };
    if node.is_control_plane() {
        node.peers = chosen(&settings.etcd_advertised).into_iter().collect();
    }
    node
}

/// This computer has an address in every network.
fn next_door(to: IpAddr) -> Option<IpAddr> {
    let IpAddr::V4(to) = to else { return Some(to) };
    let [a, b, c, _] = to.octets();
    Some([a, b, c, 250].into())
}

impl Site {
    /// All control planes are voters, and the second one leads.
    pub fn of(nodes: impl IntoIterator<Item = Node>) -> Self {
        let mut nodes: Vec<_> = nodes.into_iter().collect();
        let member = |(node, id): (&Node, u64)| Member {
            id: MemberId(id),
            name: Some(node.name.clone()),
            peers: node.peers.clone(),
            clients: node.peers.clone(),
            is_learner: false,
        };
        let members: Vec<_> =
            nodes.iter().filter(|node| node.is_control_plane()).zip(1..).map(member).collect();
        for (node, Member { id, .. }) in nodes.iter_mut().zip(&members) {
            let leader = MemberId(2.min(members.len() as u64));
            let status = RaftStatus {
                member: *id,
                leader,
                is_learner: false,
                committed: 9,
                applied: 9,
                db_bytes: 100 << 20,
            };
            node.live.etcd = Etcd {
                service: Service::Healthy,
                note: String::new(),
                has_data: true,
                status: Some(status),
                members: Some(members.clone()),
            };
        }
        let registered = |(node, index): (&Node, u8)| KubeNode {
            item: Item {
                kind: Kind::Node,
                namespace: None,
                name: node.name.to_string(),
                uid: "uid".into(),
            },
            created: Default::default(),
            is_talos: true,
            is_ready: true,
            addresses: node.kubelet.iter().copied().collect(),
            pod_ranges: vec![format!("10.244.{index}.0/24").parse().unwrap()],
            cordon: None,
            has_volumes: false,
            has_finalizer: false,
        };
        let kubernetes = Kubernetes {
            nodes: nodes.iter().zip((0..=255).cycle()).map(registered).collect(),
            ipam: Ipam::NodeRanges,
            ..Kubernetes::default()
        };
        let inventory = Inventory {
            kubernetes: Ok(kubernetes),
            mark: None,
            cluster: Cluster { id: "cluster-id".into(), name: "home".into() },
            nodes,
            missing: Vec::new(),
            alarms: Ok(Vec::new()),
            discovery: true,
            occupied: BTreeSet::new(),
            operator: BTreeMap::new(),
            access: Default::default(),
            etcd_id: Some(MemberId(77)),
            free_bytes: Some(1 << 30),
        };
        Self {
            inventory,
            options: Options::default(),
            patches: BTreeMap::new(),
            operator: next_door,
        }
    }

    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    /// Changes what is seen of each node whose name begins with `who`.
    pub fn seen(mut self, who: &str, change: impl FnMut(&mut Node)) -> Self {
        let nodes = self.inventory.nodes.iter_mut();
        nodes.filter(|node| node.name.as_str().starts_with(who)).for_each(change);
        self
    }

    /// Changes what is seen of Kubernetes.
    pub fn running(self, change: impl FnOnce(&mut Kubernetes)) -> Self {
        self.with(|site| change(site.inventory.kubernetes.as_mut().unwrap()))
    }

    /// Starts those nodes from another config.
    fn rebuilt(self, who: &str, config: impl Fn(&MachineConfig) -> String) -> Self {
        let site = self.seen(who, |own| {
            let lease = own.addresses.iter().find(|own| own.origin == Origin::Dhcp);
            *own = node(own.name.as_str(), &config(&own.config), lease.map(|own| own.net));
        });
        Self { inventory: Self::of(site.inventory.nodes).inventory, ..site }
    }

    pub fn configured(self, who: &str, patch: &str) -> Self {
        self.rebuilt(who, |config| config.patched(patch).unwrap().text().into())
    }

    pub fn edited(self, who: &str, from: &str, to: &str) -> Self {
        self.rebuilt(who, |config| config.text().replace(from, to))
    }

    /// Those nodes have no network section, and their addresses come from DHCP.
    pub fn on_dhcp(self, who: &str) -> Self {
        let site = self.seen(who, |node| node.addresses[0].origin = Origin::Dhcp);
        site.configured(who, "machine: {network: {interfaces: {$patch: delete}}}")
    }

    /// The control planes share .100, which is the endpoint.
    pub fn with_vip(self) -> Self {
        let vip = "machine: {network: {interfaces: [{interface: eth0, vip: {ip: 192.168.1.100}}]}}";
        self.configured("cp", vip).edited("", "1.101:6443", "1.100:6443")
    }

    /// Kubernetes lists the API servers, so a node can find etcd by way of port 6443.
    pub fn with_kubernetes(self) -> Self {
        let servers: BTreeSet<_> =
            self.inventory.control_planes().map(|node| node.address).collect();
        self.seen("", |node| node.endpoints.api_servers.clone_from(&servers))
    }

    /// A patch that the mapping names.
    pub fn patching(self, key: &str, patch: &str) -> Self {
        self.with(|site| drop(site.patches.insert(key.into(), patch.into())))
    }

    /// The request for these lines of a mapping. It is leaked, so that a plan can outlive its site.
    pub fn request(&self, lines: &str) -> Request<'static> {
        let is_pair = |line: &&str| {
            line.split([':', '.']).next().unwrap().chars().all(|c| c.is_ascii_hexdigit())
        };
        let (pairs, settings): (Vec<_>, Vec<_>) = lines.lines().partition(is_pair);
        let text = match lines.contains("addresses:") {
            true => lines.to_owned(),
            false => format!("addresses:\n  {}\n{}\n", pairs.join("\n  "), settings.join("\n")),
        };
        let mapping =
            Mapping::parse("mapping", text.as_bytes()).unwrap_or_else(|errors| panic!("{errors}"));
        let mut inventory = self.inventory.clone();
        let now = inventory.nodes.iter().map(|node| node.address);
        let first = [101, 102, 103, 111].map(old);
        let then =
            now.clone().chain(first).filter_map(|address| Some(mapping.address(address)?.to));
        inventory.operator =
            now.chain(then).filter_map(|to| Some((to, (self.operator)(to)?))).collect();
        Request {
            inventory: Box::leak(Box::new(inventory)),
            mapping: Box::leak(Box::new(mapping)),
            patches: Box::leak(Box::new(self.patches.clone())),
            options: self.options,
            recovery: None,
        }
    }

    pub fn plan(&self, mapping: &str) -> Plan<'static> {
        plan::plan(self.request(mapping))
    }

    pub fn findings(&self, mapping: &str) -> Vec<Finding> {
        self.plan(mapping).findings
    }

    /// A plan that nothing blocks.
    #[track_caller]
    pub fn ready(&self, mapping: &str) -> Ready {
        let plan = self.plan(mapping);
        assert_eq!(plan.blockers(), 0, "{:#?}", plan.findings);
        Ready(plan.work.expect("there is nothing to do"))
    }

    /// The cluster once the move is over.
    pub fn after(&self, mapping: &str) -> Self {
        let ready = self.ready(mapping);
        let moved = |Node { name, .. }: &Node| {
            node(name.as_str(), ready.config(name.as_str(), ConfigStage::Final).text(), None)
        };
        Self {
            inventory: Self::of(self.inventory.nodes.iter().map(moved)).inventory,
            ..self.clone()
        }
    }
}

pub struct Ready(pub plan::Work);

impl Ready {
    pub fn steps(&self) -> Vec<&Step> {
        self.0.runbook.steps().collect()
    }

    /// The nodes of the steps that match, in order.
    pub fn nodes(&self, matches: fn(&Step) -> bool) -> Vec<&str> {
        let steps = self.0.runbook.steps().filter(|step| matches(step));
        steps.map(|step| step.node().unwrap().as_str()).collect()
    }

    #[track_caller]
    pub fn config(&self, node: &str, stage: ConfigStage) -> &MachineConfig {
        &self.0.configs[&(node.into(), stage)]
    }
}

/// A firewall rule for these TCP ports.
pub fn rule(name: &str, ports: &str, ingress: &str) -> String {
    format!(
        "---\napiVersion: v1alpha1\nkind: NetworkRuleConfig\nname: {name}\n\
         portSelector: {{protocol: tcp, ports: [{ports}]}}\ningress: [{ingress}]\n"
    )
}

/// A patch that replaces a node's interface with one that has this name and address.
pub fn relink(interface: &str, address: &str) -> String {
    format!(
        "machine: {{network: {{interfaces: [{{interface: eth0, $patch: delete}}]}}}}\n---\n\
         machine: {{network: {{interfaces: [{{interface: {interface}, addresses: [{address}], \
         routes: [{{gateway: 192.168.10.1}}]}}]}}}}"
    )
}
