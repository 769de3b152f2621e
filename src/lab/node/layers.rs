//! What each layer asks of the network, and what wins.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;

use super::{Environment, Hardware};
use crate::lab::config::Config;
use crate::lab::host::lowercase;
use crate::lab::net::gateway::PUBLIC_RESOLVERS;
use crate::lab::net::{Device, Route};
use crate::lab::scenario::{Naming, Network, Site, Source};
use crate::proto::resources::Layer;

/// What DHCP, the kernel command line or the platform gives a machine.
#[derive(Clone, Debug)]
pub struct Provided {
    source: Source,
    addresses: Vec<IpNet>,
    gateways: Vec<IpAddr>,
    nameservers: Vec<IpAddr>,
    ntp: Vec<String>,
    hostname: Option<String>,
    stable_hostname: String,
}

impl Provided {
    pub fn new(env: &Environment, machine: &Hardware) -> Self {
        let (scenario, node, identity) = (&env.scenario, &machine.spec, &machine.identity);
        let (site, reserved) = (*env.site.lock(), machine.reserved.lock());
        // A DHCP server answers only on its own wire. The other two do not know where they are.
        let site = if node.source == Source::Dhcp { site } else { Site::Old };
        let served = |net: &IpNet| Some((*net, scenario.network_of(net.addr(), site)?));
        let (addresses, networks): (_, Vec<_>) = reserved.iter().filter_map(served).unzip();
        let dns = |net: &&Network| net.nameservers.clone().unwrap_or(vec![net.gateway]);
        let ntp = |net: &&Network| net.ntp.clone().unwrap_or(vec![net.gateway.to_string()]);
        let part = |skip| identity.chars().skip(skip).take(3).collect::<String>().to_lowercase();
        Self {
            source: node.source,
            addresses,
            gateways: networks.iter().map(|network| network.gateway).collect(),
            nameservers: networks.iter().flat_map(dns).collect(),
            ntp: networks.iter().flat_map(ntp).collect(),
            hostname: (node.hostname == Naming::Name).then(|| node.name.clone()),
            stable_hostname: match node.machine_config {
                // It stands for a real machine, whose identity gave it this name.
                Some(_) => node.name.clone(),
                None => format!("talos-{}-{}", part(0), part(3)),
            },
        }
    }
}

/// A setting, and who asked for it.
#[derive(Clone, Debug, PartialEq)]
pub struct Spec<T> {
    pub origin: Origin,
    pub value: T,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Origin {
    pub layer: Layer,
    /// Begins the resource's ID: the layer's name or, for an operator, the operator's.
    pub name: String,
}

impl From<Layer> for Origin {
    fn from(layer: Layer) -> Self {
        Self { layer, name: lowercase(layer) }
    }
}

impl Origin {
    fn asks<T>(&self, value: T) -> Spec<T> {
        Spec { origin: self.clone(), value }
    }

    fn asks_on<T>(
        &self,
        config: &Config,
        link: &str,
        items: impl IntoIterator<Item = T>,
    ) -> Vec<Spec<OnLink<T>>> {
        items.into_iter().map(|item| self.asks(on(config, link, item))).collect()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct OnLink<T> {
    pub link: String,
    /// `None` where no such link exists, and the setting has no effect.
    pub device: Option<Device>,
    pub item: T,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    Dhcp4,
    Vip(IpAddr),
}

impl OnLink<Operator> {
    pub fn id(&self) -> String {
        format!("{}/{}", if self.item == Operator::Dhcp4 { "dhcp4" } else { "vip" }, self.link)
    }
}

/// Every list is ordered by layer, lowest first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layers {
    pub addresses: Vec<Spec<OnLink<IpNet>>>,
    pub routes: Vec<Spec<OnLink<Route>>>,
    pub operators: Vec<Spec<OnLink<Operator>>>,
    pub hostnames: Vec<Spec<String>>,
    pub resolvers: Vec<Spec<Vec<IpAddr>>>,
    pub time_servers: Vec<Spec<Vec<String>>>,
    /// The lowest address, for as long as the node keeps it.
    pub default_address: Option<IpNet>,
}

impl Layers {
    pub fn resolve(
        config: &Config,
        provided: &Provided,
        vips: &BTreeSet<IpAddr>,
        previous: Option<IpNet>,
    ) -> Self {
        let default = Origin::from(Layer::Default);
        let mut layers = Self {
            resolvers: vec![default.asks(PUBLIC_RESOLVERS.into())],
            time_servers: vec![default.asks(vec!["time.cloudflare.com".into()])],
            ..Self::default()
        };
        let loopback = IpNet::new_assert(std::net::Ipv4Addr::LOCALHOST.into(), 8);
        layers.addresses.push(default.asks(on(config, Device::Loopback.name(), loopback)));
        layers.add_provided(config, provided);
        layers.add_vips(config, vips);
        layers.add_configured(config);

        let held = layers.held();
        layers.default_address =
            previous.filter(|net| held.contains(net)).or(held.first().copied());
        let derived =
            |net: IpNet| format!("talos-{}", net.addr().to_string().replace(['.', ':'], "-"));
        let stable = config.names.stable_hostname.then(|| provided.stable_hostname.clone());
        if let Some(name) = stable.or(layers.default_address.map(derived)) {
            layers.hostnames.insert(0, default.asks(name));
        }
        layers
    }

    /// The node's own addresses, sorted numerically with IPv4 first.
    pub fn held(&self) -> Vec<IpNet> {
        let present = self.addresses.iter().filter(|spec| spec.value.device.is_some());
        let mut held: Vec<_> =
            present.map(|spec| spec.value.item).filter(|net| is_global(net.addr())).collect();
        held.sort_by_key(|net| (net.addr(), net.prefix_len()));
        held.dedup();
        held
    }

    /// The host's name and its domain.
    pub fn hostname(&self) -> Option<(&str, &str)> {
        self.hostnames.last().map(|spec| spec.value.split_once('.').unwrap_or((&spec.value, "")))
    }

    /// The highest layer wins, but only for the IP families that it names.
    pub fn name_servers(&self) -> Vec<IpAddr> {
        let mut servers: Vec<IpAddr> = Vec::new();
        for spec in self.resolvers.iter().rev() {
            let above = servers.clone();
            let is_open = |ip: &&IpAddr| above.iter().all(|won| won.is_ipv4() != ip.is_ipv4());
            servers.extend(spec.value.iter().filter(is_open));
        }
        servers
    }

    pub fn ntp_servers(&self) -> Vec<String> {
        self.time_servers.last().map(|spec| spec.value.clone()).unwrap_or_default()
    }

    fn add_provided(&mut self, config: &Config, provided: &Provided) {
        let port = config.links.first_port();
        let fixed = match provided.source {
            Source::Cmdline => Some(Layer::Cmdline),
            Source::Platform => Some(Layer::Platform),
            Source::V1alpha1 | Source::Documents | Source::Dhcp => None,
        };
        if let Some(layer) = fixed {
            self.take(config, provided, &layer.into(), port);
        }
        let asked = config.links.all.iter().filter(|link| link.dhcp);
        let asked = asked.map(|link| (Layer::Configuration, &*link.name));
        let implied =
            (fixed.is_none() && config.links.default_dhcp()).then_some((Layer::Default, port));
        for (layer, link) in asked.chain(implied) {
            let client = on(config, link, Operator::Dhcp4);
            if provided.source == Source::Dhcp && client.device == Some(Device::Wire) {
                let origin = Origin { layer: Layer::Operator, name: client.id() };
                self.take(config, provided, &origin, link);
            }
            self.operators.push(Origin::from(layer).asks(client));
        }
    }

    fn take(&mut self, config: &Config, provided: &Provided, origin: &Origin, link: &str) {
        if provided.addresses.is_empty() && provided.source == Source::Dhcp {
            return;
        }
        let Provided { addresses, gateways, nameservers, ntp, hostname, .. } = provided;
        let routes = gateways.iter().map(|ip| Route::default_via(*ip));
        self.addresses.extend(origin.asks_on(config, link, addresses.clone()));
        self.routes.extend(origin.asks_on(config, link, routes));
        self.add_names(origin, hostname, nameservers, ntp);
    }

    fn add_names(&mut self, from: &Origin, host: &Option<String>, dns: &[IpAddr], ntp: &[String]) {
        self.hostnames.extend(host.clone().map(|name| from.asks(name)));
        self.resolvers.extend((!dns.is_empty()).then(|| from.asks(dns.into())));
        self.time_servers.extend((!ntp.is_empty()).then(|| from.asks(ntp.into())));
    }

    fn add_vips(&mut self, config: &Config, won: &BTreeSet<IpAddr>) {
        for (link, vip) in &config.links.vips {
            let operator = on(config, link, Operator::Vip(*vip));
            if won.contains(vip) {
                let origin = Origin { layer: Layer::Operator, name: operator.id() };
                self.addresses.push(origin.asks(on(config, link, IpNet::from(*vip))));
            }
            self.operators.push(Origin::from(Layer::Configuration).asks(operator));
        }
    }

    fn add_configured(&mut self, config: &Config) {
        let origin = Origin::from(Layer::Configuration);
        for link in &config.links.all {
            self.addresses.extend(origin.asks_on(config, &link.name, link.addresses.clone()));
            self.routes.extend(origin.asks_on(config, &link.name, link.routes.clone()));
        }
        let names = &config.names;
        self.add_names(&origin, &names.hostname, &names.servers, &config.time.servers);
    }
}

fn on<T>(config: &Config, link: &str, item: T) -> OnLink<T> {
    OnLink { link: link.into(), device: config.links.device(link), item }
}

pub fn is_global(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(ip) => !ip.is_loopback() && !ip.is_link_local(),
        IpAddr::V6(ip) => !ip.is_loopback() && !ip.is_unicast_link_local(),
    }
}
