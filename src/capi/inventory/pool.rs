//! The pools of the in-cluster IPAM provider, and the addresses that they have given out.

use std::fmt;
use std::net::IpAddr;

use derive_more::Display;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Objects, PAUSED, ancestor};
use crate::model::{Id, Object, Ranges};

/// reip's finalizer. An address that has it counts as used even after its claim is gone.
pub const PIN: &str = "reip/reserved";

const GLOBAL: &str = "GlobalInClusterIPPool";

#[derive(Clone, Debug)]
pub struct Pool {
    pub id: Id,
    pub layout: Layout,
    /// The ProxmoxCluster that overwrites this pool's spec, and so is the place to edit it.
    pub source: Option<Id>,
    /// The value of its pause annotation.
    pub paused_by: Option<String>,
}

/// The part of a pool's spec that says which addresses it gives out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "camelCase")]
#[display("{addresses} {}", self.link())]
pub struct Layout {
    pub addresses: Ranges,
    pub prefix: u8,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<IpAddr>,
    #[serde(default, skip_serializing_if = "Ranges::is_empty")]
    pub excluded_addresses: Ranges,
    #[serde(
        default,
        rename = "allocateReservedIPAddresses",
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub allocates_reserved: bool,
}

/// The prefix length and gateway that a machine gets with its address. They never change later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub prefix: u8,
    pub gateway: Option<IpAddr>,
}

impl Link {
    /// How it reads after a range, if there is one.
    pub fn suffix(link: Option<Self>) -> String {
        link.map(|link| format!(" {link}")).unwrap_or_default()
    }

    /// Pools, addresses and Proxmox's ranges all spell it alike.
    pub fn read(object: &Object, place: &str) -> Option<Self> {
        let gateway = object.get(&format!("{place}/gateway"));
        Some(Self { prefix: object.get(&format!("{place}/prefix"))?, gateway })
    }

    pub fn write(self, object: &mut Object, place: &str) -> Option<()> {
        object.set(&format!("{place}/prefix"), self.prefix)?;
        object.set(&format!("{place}/gateway"), self.gateway.map(|gateway| gateway.to_string()))
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "/{}", self.prefix)?;
        self.gateway.map_or(Ok(()), |gateway| write!(f, " via {gateway}"))
    }
}

impl Pool {
    pub(super) fn read(object: &Object) -> Option<Self> {
        let id = Some(object.id()).filter(|id| id.kind.ends_with("InClusterIPPool"))?;
        let mut spec = object.0.get("spec")?.as_object()?.clone();
        // Go writes an absent gateway as an empty one.
        spec.retain(|_, value| value != "");
        Some(Self {
            id,
            layout: serde_json::from_value(spec.into()).ok()?,
            source: object.owners().find(|owner| owner.kind == "ProxmoxCluster"),
            paused_by: object.annotation(PAUSED).map(Into::into),
        })
    }
}

impl Layout {
    pub fn subnet(&self) -> Option<IpNet> {
        Some(IpNet::new(self.addresses.first()?, self.prefix).ok()?.trunc())
    }

    pub fn link(&self) -> Link {
        Link { prefix: self.prefix, gateway: self.gateway }
    }

    /// Whether one pool can list the addresses of both, under the prefix length of either. A move
    /// needs the one and its rollback the other.
    pub fn fits_beside(&self, other: &Self) -> bool {
        let takes = |host: &Self, guest: &Self| {
            host.subnet().is_some_and(|subnet| Ranges::from(subnet).covers(&guest.addresses))
        };
        takes(self, other) && takes(other, self)
    }

    /// The gateway and the ends of the subnet, which are never given out.
    pub fn reserved(&self) -> Ranges {
        let subnet = self.subnet().filter(|_| !self.allocates_reserved);
        let broadcast = subnet.map(|subnet| subnet.broadcast()).filter(IpAddr::is_ipv4);
        let network = subnet.map(|subnet| subnet.network());
        [self.gateway, network, broadcast].into_iter().flatten().collect()
    }

    pub fn is_ipv4(&self) -> bool {
        self.addresses.first().is_some_and(|first| first.is_ipv4())
    }

    pub fn usable(&self) -> Ranges {
        self.addresses.without(&self.excluded_addresses).without(&self.reserved())
    }
}

/// An IPAddress object.
#[derive(Clone, Debug)]
pub struct Address {
    pub id: Id,
    pub ip: IpAddr,
    pub link: Option<Link>,
    pub pool: Id,
    pub is_pinned: bool,
    pub is_deleting: bool,
    /// Its claim, for as long as that exists.
    pub claim: Option<Id>,
    pub machine: Option<Id>,
}

impl Address {
    /// Its machine, or else its claim.
    pub fn user(&self) -> Option<&Id> {
        self.machine.as_ref().or(self.claim.as_ref())
    }

    pub(super) fn read(object: &Object, objects: &Objects) -> Option<Self> {
        let id = Some(object.id()).filter(|id| id.kind == "IPAddress")?;
        let claim = objects.get(&id.sibling("IPAddressClaim", object.text("/spec/claimRef/name")?));
        Some(Self {
            ip: object.get("/spec/address")?,
            link: Link::read(object, "/spec"),
            pool: named_in(object)?,
            is_pinned: object.items("/metadata/finalizers").iter().any(|name| name == PIN),
            is_deleting: object.is_deleting(),
            claim: claim.map(Object::id),
            machine: claim.and_then(|claim| ancestor(claim, "Machine", objects)),
            id,
        })
    }
}

/// The pool of a claim or an address.
pub(super) fn named_in(object: &Object) -> Option<Id> {
    let id = object.reference("/spec/poolRef")?;
    Some(if id.kind == GLOBAL { Id { namespace: None, ..id } } else { id })
}

/// Pointers to wherever a machine template names a pool. Providers differ in the place, but not
/// in the form.
pub fn pool_references(template: &Object, pool: &Id) -> Vec<String> {
    fn search(value: &Value, pointer: &str, pool: &Id) -> Vec<String> {
        let below =
            |key: &dyn fmt::Display, value| search(value, &format!("{pointer}/{key}"), pool);
        match value {
            Value::Object(_) if value["kind"] == pool.kind && value["name"] == pool.name => {
                vec![pointer.into()]
            }
            Value::Object(map) => map.iter().flat_map(|(key, value)| below(key, value)).collect(),
            Value::Array(items) => {
                (0..).zip(items).flat_map(|(at, item): (usize, _)| below(&at, item)).collect()
            }
            _ => Vec::new(),
        }
    }
    let in_reach = pool.namespace.is_none() || pool.namespace == template.id().namespace;
    if in_reach { search(&template.0["spec"], "/spec", pool) } else { Vec::new() }
}
