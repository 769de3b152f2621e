//! Links and their addresses, in v1alpha1 and in the link documents of Talos 1.12.

use std::collections::HashMap;
use std::net::IpAddr;

use ipnet::IpNet;

use super::fields::{LINK_KINDS, VIP_KINDS};
use super::{ConfigError, MachineConfig, V1ALPHA1, filter, identity};
use crate::model::yaml::{Node, Path, Yaml, YamlError};

const INTERFACES: &str = "machine.network.interfaces";
const DHCP_V4: &str = "DHCPv4Config";
const DHCP_V6: &str = "DHCPv6Config";
const ALIAS: &str = "LinkAliasConfig";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Link {
    /// As the config calls it: a name, an alias, or a selector such as `{driver=igb}`.
    pub name: String,
    pub addresses: Vec<IpNet>,
    pub routes: Vec<Route>,
    pub vips: Vec<IpAddr>,
    /// The config asks for DHCP here. Talos also runs it on links that no config mentions.
    pub dhcp: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    /// `None` is the default route.
    pub destination: Option<IpNet>,
    pub gateway: Option<IpAddr>,
}

/// The static address for a link that has so far had a lease.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StaticLink {
    pub link: String,
    pub address: IpNet,
    pub gateway: Option<IpAddr>,
    /// Of the default route and of the link, where they are not what Talos would give them.
    pub metric: Option<u32>,
    pub mtu: Option<u32>,
    /// The node's other links with a DHCP client, which must keep it.
    pub other_dhcp_links: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    V1alpha1,
    Document,
}

/// One map that configures a link. A link can have several, and their settings add up.
struct Section {
    path: Path,
    form: Form,
    link: Link,
}

fn sections(yaml: &Yaml) -> Vec<Section> {
    let mut sections = Vec::new();
    let mut add = |path: Path, form, name| {
        sections.push(Section { link: link(yaml.get(&path), name), path, form });
    };
    if let Some(list) = yaml.find(V1ALPHA1).map(|root| root.at(INTERFACES)) {
        for (index, interface) in yaml.get(&list).items().iter().enumerate() {
            if interface.at("ignore").is_true() || interface.field("$patch").is_some() {
                continue;
            }
            let (path, name) = (list.index(index), interface_name(interface));
            add(path.clone(), Form::V1alpha1, name.clone());
            for (index, vlan) in interface.at("vlans").items().iter().enumerate() {
                let id = vlan.at("vlanId").text().unwrap_or_default();
                add(path.at("vlans").index(index), Form::V1alpha1, format!("{name}.{id}"));
            }
        }
    }
    for (path, root) in LINK_KINDS.iter().flat_map(|kind| yaml.all(kind)) {
        add(path.clone(), Form::Document, identity(root).1.to_owned());
        if let Some(peer) = root.at("peer.name").parsed() {
            add(path.at("peer"), Form::Document, peer);
        }
    }
    sections
}

fn interface_name(interface: &Node) -> String {
    interface.at("interface").parsed().filter(|name: &String| !name.is_empty()).unwrap_or_else(
        || {
            let terms = interface.at("deviceSelector").fields();
            let terms =
                terms.map(|(key, value)| format!("{key}={}", value.text().unwrap_or_default()));
            format!("{{{}}}", terms.collect::<Vec<_>>().join(", "))
        },
    )
}

fn link(node: &Node, name: String) -> Link {
    let listed = node.at("addresses").items().iter().filter(|item| item.field("$patch").is_none());
    let addresses = listed.map(|item| item.field("address").unwrap_or(item));
    let route = |route: &Node| Route {
        destination: (route.field("network").unwrap_or(route.at("destination")).parsed())
            .filter(|net: &IpNet| net.prefix_len() > 0),
        gateway: route.at("gateway").parsed(),
    };
    Link {
        name,
        addresses: addresses
            .chain([node.at("cidr")])
            .filter_map(|a| filter::net(a.text()?))
            .collect(),
        routes: node.at("routes").items().iter().map(route).collect(),
        vips: node.at("vip.ip").parsed().into_iter().collect(),
        dhcp: node.at("dhcp").is_true(),
    }
}

pub(super) fn read(yaml: &Yaml) -> Vec<Link> {
    let vips = VIP_KINDS.iter().flat_map(|kind| yaml.all(kind)).map(|(_, root)| Link {
        name: root.at("link").parsed().unwrap_or_default(),
        vips: root.at("name").parsed().into_iter().collect(),
        ..Link::default()
    });
    let leased = [DHCP_V4, DHCP_V6].into_iter().flat_map(|kind| yaml.all(kind));
    let leased = leased.map(|(_, root)| Link {
        name: identity(root).1.to_owned(),
        dhcp: true,
        ..Link::default()
    });
    let (mut links, mut positions) = (Vec::<Link>::new(), HashMap::new());
    for part in sections(yaml).into_iter().map(|section| section.link).chain(vips).chain(leased) {
        let position = *positions.entry(part.name.clone()).or_insert(links.len());
        match links.get_mut(position) {
            None => links.push(part),
            Some(link) => {
                link.addresses.extend(part.addresses);
                link.routes.extend(part.routes);
                link.vips.extend(part.vips);
                link.dhcp |= part.dhcp;
            }
        }
    }
    links
}

impl MachineConfig {
    /// Adds an address to the link that has `existing`.
    pub fn with_address_beside(&self, existing: IpAddr, added: IpNet) -> Result<Self, ConfigError> {
        let has_it =
            |section: &Section| section.link.addresses.iter().any(|a| a.addr() == existing);
        let section = sections(&self.yaml).into_iter().find(has_it);
        let section = section.ok_or(ConfigError::NoSuchAddress(existing))?;
        self.edited(|yaml| section.add_address(yaml, added))
    }

    /// Ends DHCP on a link and gives it a static address and default route.
    pub fn with_static_link(&self, pin: &StaticLink) -> Result<Self, ConfigError> {
        let name = self.name_in_config(pin)?;
        let is_v4 = pin.address.addr().is_ipv4();
        self.edited(|yaml| {
            let named = |yaml: &Yaml| sections(yaml).into_iter().filter(|s| s.link.name == name);
            if named(yaml).next().is_none() {
                declare(yaml, &name, pin)?;
            }
            if let Some(section) = named(yaml).next() {
                section.add_address(yaml, pin.address)?;
                pin.gateway.map_or(Ok(()), |gateway| {
                    section.add_default_route(yaml, gateway, pin.metric)
                })?;
                if let Some(mtu) = pin.mtu {
                    yaml.set(&section.path.at("mtu"), &Node::number(mtu))?;
                }
            }
            for section in named(yaml).filter(|section| section.link.dhcp) {
                section.end_dhcp(yaml, is_v4)?;
            }
            let client = find_named(yaml, if is_v4 { DHCP_V4 } else { DHCP_V6 }, &name);
            client.map_or(Ok(()), |path| yaml.remove(&path))
        })
    }

    /// Lets a link reach these hosts without a gateway, and gives it one more address. It keeps its
    /// own, from whatever source.
    pub fn with_neighbours(
        &self,
        (own, is_leased): (&StaticLink, bool),
        hosts: &[IpAddr],
        added: Option<IpAddr>,
    ) -> Result<Self, ConfigError> {
        let name = self.name_in_config(own)?;
        let states_dhcp = self.settings.links.iter().any(|link| link.name == name && link.dhcp);
        self.edited(|yaml| {
            let named = |yaml: &Yaml| sections(yaml).into_iter().find(|s| s.link.name == name);
            if named(yaml).is_none() {
                declare(yaml, &name, own)?;
            }
            let Some(section) = named(yaml) else { return Ok(()) };
            let key = if section.form == Form::V1alpha1 { "network" } else { "destination" };
            for host in hosts {
                let route = Node::map([(key, Node::string(IpNet::from(*host)))]);
                yaml.push(&section.path.at("routes"), &route)?;
            }
            added.map_or(Ok(()), |address| section.add_address(yaml, address.into()))?;
            // Talos runs DHCP unasked only on a link that the config does not mention.
            match section.form {
                _ if states_dhcp || !is_leased || own.address.addr().is_ipv6() => Ok(()),
                Form::V1alpha1 => yaml.set(&section.path.at("dhcp"), &Node::boolean(true)),
                Form::Document => yaml.add(DHCP_V4, [("name", Node::string(&name))]).map(drop),
            }
        })
    }

    /// A node reports a link by its real name, but its config may use a selector or an alias.
    fn name_in_config(&self, pin: &StaticLink) -> Result<String, ConfigError> {
        let links = &self.settings.links;
        let known = |link: &&Link| link.name == pin.link || link.addresses.contains(&pin.address);
        if let Some(link) = links.iter().find(known) {
            return Ok(link.name.clone());
        }
        let indirect = |link: &&Link| {
            link.name.starts_with('{') || find_named(&self.yaml, ALIAS, &link.name).is_some()
        };
        let vlan = |name: &str| name.rsplit_once('.')?.1.parse::<u16>().ok();
        let candidates: Vec<_> = (links.iter().filter(|link| link.dhcp).filter(indirect))
            .filter(|link| vlan(&link.name) == vlan(&pin.link))
            .collect();
        let others_named =
            (pin.other_dhcp_links.iter()).all(|other| links.iter().any(|link| link.name == *other));
        match candidates.as_slice() {
            [] => Ok(pin.link.clone()),
            [only] if others_named => Ok(only.name.clone()),
            _ => Err(ConfigError::AmbiguousLink(pin.link.clone())),
        }
    }
}

/// Adds an empty section for a link. v1alpha1 is the choice unless the config uses link documents,
/// because it works on every version and leaves the node's other links alone.
fn declare(yaml: &mut Yaml, name: &str, pin: &StaticLink) -> Result<(), YamlError> {
    let has = |kinds: &[&str]| kinds.iter().any(|kind| yaml.find(kind).is_some());
    let default_dhcp = !has(&LINK_KINDS) && !has(&[DHCP_V4, DHCP_V6]);
    let keeps_v4_lease = default_dhcp && pin.address.addr().is_ipv6();
    if default_dhcp && !has(&VIP_KINDS) && !has(&[ALIAS]) {
        let dhcp = keeps_v4_lease.then(|| ("dhcp", Node::boolean(true)));
        let interface = Node::map([("interface", Node::string(name))].into_iter().chain(dhcp));
        let list = yaml.ensure_v1alpha1()?.at(INTERFACES);
        return yaml.push(&list, &interface);
    }
    let declared = sections(yaml);
    yaml.add("LinkConfig", [("name", Node::string(name))])?;
    if default_dhcp {
        // The first link document turns the default DHCP client off on every link.
        let others = pin.other_dhcp_links.iter().map(String::as_str);
        for link in others.chain(keeps_v4_lease.then_some(name)) {
            if !declared.iter().any(|section| section.link.name == link) {
                yaml.add(DHCP_V4, [("name", Node::string(link))])?;
            }
        }
    }
    Ok(())
}

fn find_named(yaml: &Yaml, kind: &str, name: &str) -> Option<Path> {
    yaml.all(kind).find(|(_, root)| identity(root).1 == name).map(|(path, _)| path)
}

impl Section {
    fn add_address(&self, yaml: &mut Yaml, address: IpNet) -> Result<(), YamlError> {
        if self.link.addresses.contains(&address) {
            return Ok(());
        }
        let (list, cidr) = (self.path.at("addresses"), self.path.at("cidr"));
        // The older `cidr` holds one address and cannot stand beside `addresses`.
        if let Some(old) = yaml.get(&cidr).parsed::<String>().filter(|old| !old.is_empty()) {
            yaml.push(&list, &Node::string(old))?;
            yaml.remove(&cidr)?;
        }
        match self.form {
            Form::V1alpha1 => yaml.push(&list, &Node::string(address)),
            Form::Document => yaml.push(&list, &Node::map([("address", Node::string(address))])),
        }
    }

    fn add_default_route(
        &self,
        yaml: &mut Yaml,
        gateway: IpAddr,
        metric: Option<u32>,
    ) -> Result<(), YamlError> {
        if self.link.routes.contains(&Route { destination: None, gateway: Some(gateway) }) {
            return Ok(());
        }
        // Documents reject an explicit default destination.
        let everywhere = Node::string(if gateway.is_ipv4() { "0.0.0.0/0" } else { "::/0" });
        let network = (self.form == Form::V1alpha1).then_some(("network", everywhere));
        let metric = metric.map(|metric| ("metric", Node::number(metric)));
        let route = Node::map(
            network.into_iter().chain([("gateway", Node::string(gateway))]).chain(metric),
        );
        yaml.push(&self.path.at("routes"), &route)
    }

    /// Ends DHCP for one family. In v1alpha1 `dhcp: true` means IPv4 unless options say more.
    fn end_dhcp(&self, yaml: &mut Yaml, is_v4: bool) -> Result<(), YamlError> {
        let v6 = yaml.get(&self.path.at("dhcpOptions.ipv6")).is_true();
        let switch = match (is_v4, v6) {
            (true, false) => "dhcp",
            (true, true) => "dhcpOptions.ipv4",
            (false, true) => "dhcpOptions.ipv6",
            (false, false) => return Ok(()),
        };
        yaml.set(&self.path.at(switch), &Node::boolean(false))
    }
}
