//! Taking addresses to another VLAN of the same port.

use std::net::IpAddr;

use ipnet::IpNet;

use super::section::{Form, Section, section, sections};
use super::{Link, Route, vip};
use crate::config::{ConfigError, MachineConfig};
use crate::model::Vlan;
use crate::model::yaml::{Node, Yaml, YamlError};

/// What Linux allows for the name of a link.
const LONGEST_NAME: usize = 15;

impl MachineConfig {
    /// Puts these static addresses on the VLAN, with the routes and VIPs that need them.
    pub fn with_vlan(&self, addresses: &[IpNet], vlan: Vlan) -> Result<Self, ConfigError> {
        addresses.iter().try_fold(self.clone(), |config, net| {
            let link = config.settings.link_with(net.addr()).filter(|link| link.vlan() != vlan);
            let Some(link) = link else { return Ok(config) };
            config.edited(|yaml| {
                transfer(yaml, link, *net, vlan)?;
                yaml.keep_comments_of(&config.yaml)
            })
        })
    }

    /// The parents of its VLANs that it says nothing else of. Talos does not bring those up.
    pub fn unconfigured_parents(&self) -> Vec<&str> {
        let links = &self.settings.links;
        let parents = links.iter().filter(|link| link.tag.is_some()).map(Link::port);
        // A selector may stand for any port.
        let is_known =
            |port: &str| links.iter().any(|own| own.name == port || own.name.starts_with('{'));
        parents.filter(|port| !is_known(port)).collect()
    }

    /// Adds an address to the port that has `existing`, on the link's own VLAN unless one is given.
    pub fn with_address_beside(
        &self,
        existing: IpAddr,
        added: IpNet,
        vlan: Option<Vlan>,
    ) -> Result<Self, ConfigError> {
        let own = section(&self.yaml, |link| link.has(existing));
        let own = own.ok_or(ConfigError::NoSuchAddress(existing))?;
        self.edited(|yaml| {
            own.sibling(yaml, vlan.unwrap_or(own.link.vlan()))?.add_address(yaml, added)
        })
    }
}

fn transfer(yaml: &mut Yaml, link: &Link, net: IpNet, vlan: Vlan) -> Result<(), YamlError> {
    let Some(from) = section(yaml, |own| own.has(net.addr())) else { return Ok(()) };
    let to = from.sibling(yaml, vlan)?;
    to.add_address(yaml, net)?;
    from.remove_address(yaml, net)?;

    let is_of_its_family = |address: IpAddr| address.is_ipv4() == net.addr().is_ipv4();
    let stays = |own: &IpNet| *own != net && is_of_its_family(own.addr());
    let was_the_last = !link.dhcp && !link.addresses.iter().any(stays);
    let goes = |route: &Route| {
        let mut named = route.gateway.into_iter().chain(route.destination.map(|own| own.addr()));
        route.gateway.is_some_and(|gateway| net.contains(&gateway))
            || (was_the_last && named.any(is_of_its_family))
    };
    let routes = Vec::from_iter(from.link.routes.iter().enumerate().filter(|(_, own)| goes(own)));
    for (index, _) in &routes {
        let route = yaml.get(&from.path.at("routes").index(*index)).clone();
        yaml.push(&to.path.at("routes"), &route)?;
    }
    for (index, _) in routes.iter().rev() {
        from.remove_item(yaml, "routes", *index)?;
    }
    for address in link.vips.iter().filter(|own| net.contains(*own)) {
        vip::remove(yaml, *address)?;
        vip::put(yaml, &to.link.name, *address)?;
    }
    remove_if_unused(yaml, link)
}

/// An untagged link stays, since it carries the VLANs and would otherwise ask for a lease.
fn remove_if_unused(yaml: &mut Yaml, link: &Link) -> Result<(), YamlError> {
    let unused = Link { name: link.name.clone(), tag: link.tag.clone(), ..Link::default() };
    let is_unused = link.tag.is_some() && super::read(yaml).contains(&unused);
    let Some(own) = section(yaml, |own| is_unused && own.name == link.name) else { return Ok(()) };
    match own.path.split_last() {
        Some((list, _)) if yaml.get(&list).items().len() == 1 => yaml.remove(&list),
        _ => yaml.remove(&own.path),
    }
}

impl Section {
    /// The section for that VLAN of the same port, which is declared if the config has none.
    fn sibling(&self, yaml: &mut Yaml, vlan: Vlan) -> Result<Self, YamlError> {
        let port = self.link.port();
        let is_it = |own: &Self| {
            own.form == self.form && own.link.port() == port && own.link.vlan() == vlan
        };
        if let Some(found) = sections(yaml).into_iter().find(is_it) {
            return Ok(found);
        }
        // A new VLAN inherits the MTU of its port.
        let mtu = yaml.get(&self.path).field("mtu").filter(|_| self.link.tag.is_some());
        let mtu = mtu.map(|mtu| ("mtu", mtu.clone()));
        let (path, name) = match (vlan, self.form) {
            (Vlan::Untagged, _) => {
                (yaml.add("LinkConfig", [("name", Node::string(port))])?, port.into())
            }
            (Vlan::Tagged(id), Form::V1alpha1) => {
                let list = self.sibling(yaml, Vlan::Untagged)?.path.at("vlans");
                let (index, tag) = (yaml.get(&list).items().len(), Node::number(id.get().into()));
                yaml.push(&list, &Node::map([("vlanId", tag)].into_iter().chain(mtu)))?;
                (list.index(index), format!("{port}.{id}"))
            }
            (Vlan::Tagged(id), Form::Document) => {
                let name = Some(format!("{port}.{id}")).filter(|name| name.len() <= LONGEST_NAME);
                let name = name.unwrap_or(format!("vlan{id}"));
                let fields = [
                    ("name", Node::string(&name)),
                    ("vlanID", Node::number(id.get().into())),
                    ("parent", Node::string(port)),
                ];
                (yaml.add("VLANConfig", fields.into_iter().chain(mtu))?, name)
            }
        };
        Ok(Self { path, form: self.form, link: Link { name, ..Link::default() } })
    }
}
