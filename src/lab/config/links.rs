//! Links, from `machine.network.interfaces` and from documents. Both forms add up.
//!
//! A machine has one cable. Its ports, and the bonds, bridges and VLANs on those, are names for it.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::{Result, ensure};
use ipnet::IpNet;

use super::field::{Documents, Field, net_or_address};
use crate::lab::net::{Device, Route};
use crate::lab::scenario::twin::Nic;

/// The longest chain of links is a VLAN on a bridge on a bond on the port.
const DEEPEST_STACK: usize = 4;

#[derive(Clone, Debug, Default)]
pub struct Link {
    pub name: String,
    /// As the kernel calls it; empty for a physical link.
    pub kind: &'static str,
    pub lower: Vec<String>,
    pub addresses: Vec<IpNet>,
    pub routes: Vec<Route>,
    pub dhcp: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Links {
    pub all: Vec<Link>,
    pub vips: Vec<(String, IpAddr)>,
    /// The port that each alias stands for.
    pub aliases: BTreeMap<String, String>,
    pub ports: Vec<Nic>,
    /// One document about any link turns default DHCP off on all of them.
    has_documents: bool,
}

impl Links {
    pub fn read(documents: &Documents, nics: &[Nic]) -> Result<Self> {
        let mut links = Self { ports: nics.into(), ..Self::default() };
        for alias in documents.all("LinkAliasConfig") {
            // The expression is not evaluated: it matches unless it names another MAC address.
            let selector = alias.require::<String>("selector.match")?.to_lowercase();
            let fits =
                |nic: &&Nic| selector.matches(':').count() < 5 || selector.contains(&nic.mac);
            if let Some(nic) = nics.iter().find(fits) {
                links.aliases.insert(alias.require("name")?, nic.name.clone());
            }
        }
        for interface in documents.main.items("machine.network.interfaces")? {
            links.read_interface(&interface)?;
        }
        for document in &documents.others {
            links.read_document(&document.path, document)?;
        }
        Ok(links)
    }

    /// What really carries a link's traffic. `None` if the link does not exist on this machine.
    pub fn device(&self, name: &str) -> Option<Device> {
        let named = || self.all.iter().filter(|link| link.name == name);
        if self.rests_on_port(name, DEEPEST_STACK) {
            Some(Device::Wire)
        } else {
            let is_local = name == Device::Loopback.name()
                || named().any(|link| matches!(link.kind, "dummy" | "wireguard"));
            is_local.then_some(Device::Loopback)
        }
    }

    /// Where an address from outside the config goes.
    pub fn first_port(&self) -> &str {
        self.ports.first().map_or(Device::Wire.name(), |nic| &nic.name)
    }

    pub fn default_dhcp(&self) -> bool {
        let port = self.first_port();
        let mentions_port =
            |link: &Link| link.name == port || link.lower.iter().any(|name| name == port);
        !self.has_documents && !self.all.iter().any(mentions_port)
    }

    fn rests_on_port(&self, name: &str, depth: usize) -> bool {
        let mut lower =
            self.all.iter().filter(|link| link.name == name).flat_map(|link| &link.lower);
        self.ports.iter().any(|nic| nic.name == name)
            || (depth > 0 && lower.any(|name| self.rests_on_port(name, depth - 1)))
    }

    fn resolve(&self, name: String) -> String {
        self.aliases.get(&name).cloned().unwrap_or(name)
    }

    fn read_interface(&mut self, interface: &Field) -> Result<()> {
        let (name, selector) = (interface.optional("interface")?, interface.at("deviceSelector"));
        ensure!(
            name.is_some() != selector.is_set(),
            "{}: either `interface` or `deviceSelector` must be set, and not both",
            interface.path
        );
        let Some(name) = name.or(selected(&selector, &self.ports)?) else {
            return Ok(());
        };
        let mut link = Link { name: self.resolve(name), ..Link::default() };
        if interface.get("ignore")? {
            self.all.push(link);
            return Ok(());
        }
        for kind in ["bond", "bridge", "wireguard"] {
            let section = interface.at(kind);
            if section.is_set() {
                link.kind = kind;
                link.lower = section.get("interfaces")?;
                for selector in section.items("deviceSelectors")? {
                    link.lower.extend(selected(&selector, &self.ports)?);
                }
            }
        }
        if interface.get("dummy")? {
            link.kind = "dummy";
        }
        for vlan in interface.items("vlans")? {
            let name = format!("{}.{}", link.name, vlan.require::<u16>("vlanId")?);
            let lower = vec![link.name.clone()];
            self.add(Link { name, kind: "vlan", lower, ..Link::default() }, &vlan)?;
        }
        self.add(link, interface)
    }

    fn add(&mut self, mut link: Link, settings: &Field) -> Result<()> {
        let (mut addresses, cidr): (Vec<String>, _) =
            (settings.get("addresses")?, settings.optional("cidr")?);
        ensure!(
            addresses.is_empty() || cidr.is_none(),
            "{}: can't have both .cidr and .addresses",
            settings.path
        );
        addresses.extend(cidr);
        for text in addresses {
            let address = net_or_address(&text)?;
            // On a VLAN a bare address validates and is then skipped.
            link.addresses.extend((link.kind != "vlan" || text.contains('/')).then_some(address));
        }
        link.routes = settings.map("routes", |item| route(item, "network"))?;
        link.dhcp = settings.get("dhcp")?;
        self.vips.extend(settings.optional("vip.ip")?.map(|ip| (link.name.clone(), ip)));
        self.all.push(link);
        Ok(())
    }

    fn read_document(&mut self, kind: &str, document: &Field) -> Result<()> {
        let (link_kind, lower) = match kind {
            "LinkConfig" | "DHCPv4Config" | "DHCPv6Config" => ("", Vec::new()),
            "BondConfig" => ("bond", document.get("links")?),
            "BridgeConfig" => ("bridge", document.get("links")?),
            "VLANConfig" => ("vlan", vec![document.require("parent")?]),
            "DummyLinkConfig" => ("dummy", Vec::new()),
            "WireguardConfig" => ("wireguard", Vec::new()),
            "Layer2VIPConfig" => {
                self.vips
                    .push((self.resolve(document.require("link")?), document.require("name")?));
                return Ok(());
            }
            _ => return Ok(()),
        };
        let mut routes = Vec::new();
        for item in document.items("routes")? {
            let destination = item.optional::<IpNet>("destination")?;
            let everything = destination.is_some_and(|net| net.addr().is_unspecified());
            ensure!(!everything, "{}: destination must be a valid IP prefix", item.path);
            routes.push(route(&item, "destination")?);
        }
        self.has_documents = true;
        self.all.push(Link {
            name: self.resolve(document.require("name")?),
            kind: link_kind,
            lower: lower.into_iter().map(|name| self.resolve(name)).collect(),
            addresses: document.each("addresses", "address")?,
            routes,
            dhcp: kind == "DHCPv4Config",
        });
        Ok(())
    }
}

fn route(item: &Field, destination: &str) -> Result<Route> {
    let (destination, gateway) = (item.optional::<IpNet>(destination)?, item.optional("gateway")?);
    ensure!(
        destination.is_some() || gateway.is_some(),
        "{}: either network or gateway should be set",
        item.path
    );
    Ok(Route {
        destination: destination.filter(|net| net.prefix_len() > 0),
        gateway,
        source: item.optional("source")?,
        metric: item.optional("metric")?.filter(|it| *it > 0).unwrap_or(Route::DEFAULT_METRIC),
    })
}

/// A port has no bus, driver or PCI ID to tell it apart by, so only its MAC address is compared.
fn selected(selector: &Field, ports: &[Nic]) -> Result<Option<String>> {
    let patterns: [Option<String>; 2] =
        [selector.optional("hardwareAddr")?, selector.optional("permanentAddr")?];
    let fits = |Nic { mac, .. }: &&Nic| {
        let mut patterns = patterns.iter().flatten().map(|pattern| pattern.to_lowercase());
        patterns.all(|pattern| match pattern.split_once('*') {
            Some((start, end)) => mac.starts_with(start) && mac.ends_with(end),
            None => pattern == *mac,
        })
    };
    let selects = selector.is_set() && selector.optional("physical")? != Some(false);
    Ok(ports.iter().find(fits).filter(|_| selects).map(|nic| nic.name.clone()))
}
