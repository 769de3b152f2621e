//! The mapping: which addresses move where.
//!
//! `read` turns a file of any form into pairs and settings, `lookup` answers where a value goes,
//! and [`text`] finds the values in free text. Nothing here does I/O.

mod errors;
mod index;
pub(crate) mod lookalike;
mod lookup;
mod own;
mod pair;
mod read;
pub mod search;
pub mod text;
mod version;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;

use ipnet::IpNet;

pub use errors::MappingErrors;
pub use lookup::Moved;
pub use own::{Others, Own};
pub use pair::{New, Pair, Value};
pub(crate) use pair::{advance, distance};

use crate::model::{Host, Url, Vlan};
use index::Index;

/// The size of the largest mapping file that is read.
pub const MAX_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, Default)]
pub struct Mapping {
    index: Index,
    settings: Settings,
    unused: Vec<Unused>,
    /// The old addresses of nodes that have their new ones already.
    arrived: BTreeSet<IpAddr>,
    /// What holds in load-balancer pools, where that differs.
    in_pools: Option<Box<Self>>,
}

/// An address or a prefix length that the file has outside of any pair or comment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unused {
    pub line: usize,
    pub value: String,
}

/// What a mapping says besides its pairs.
#[derive(Clone, Debug, Default)]
struct Settings {
    nameservers: Option<Vec<IpAddr>>,
    ntp: Option<Vec<Host>>,
    endpoint: Option<Url>,
    vip: Option<IpAddr>,
    vlan: Option<Vlan>,
    patches: BTreeMap<String, PathBuf>,
    dhcp: Option<Dhcp>,
    others: Option<Others>,
    pool_pairs: Vec<Pair>,
    reviewed: Vec<String>,
}

impl Settings {
    /// Whether these are a move even without any pair.
    fn change_something(&self) -> bool {
        let Self {
            nameservers,
            ntp,
            endpoint,
            vip,
            vlan,
            patches,
            dhcp,
            pool_pairs,
            others: _,
            reviewed: _,
        } = self;
        nameservers.is_some()
            || ntp.is_some()
            || endpoint.is_some()
            || vip.is_some()
            || vlan.is_some()
            || !patches.is_empty()
            || !pool_pairs.is_empty()
            || *dhcp == Some(Dhcp::Pin)
    }
}

/// What becomes of a node that has its address from DHCP.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dhcp {
    /// It gets the new address as a static one.
    #[default]
    Pin,
    /// It stays on DHCP, and the move pauses while the operator changes the reservation.
    Keep,
}

impl Mapping {
    /// Reads a mapping in any of its forms. `name` is what errors call the file.
    pub fn parse(name: &str, bytes: &[u8]) -> Result<Self, MappingErrors> {
        read::mapping(name, bytes)
    }

    /// A mapping of address pairs alone, checked as a file of them would be.
    pub fn from_addresses(
        pairs: impl IntoIterator<Item = (IpAddr, IpAddr)>,
    ) -> Result<Self, MappingErrors> {
        let line = |(old, new)| format!("\"{old}\": \"{new}\"\n");
        let text: String = pairs.into_iter().map(line).collect();
        if text.is_empty() {
            return Ok(Self::default());
        }
        Self::parse("mapping", text.as_bytes())
    }

    /// A mapping that moves everything in these subnets to somewhere else, to search them with.
    pub fn emptying(subnets: impl IntoIterator<Item = IpNet>) -> Self {
        let elsewhere = |subnet: IpNet| {
            let mirrored = match subnet.addr() {
                IpAddr::V4(address) => IpAddr::V4(!address),
                IpAddr::V6(address) => IpAddr::V6(!address),
            };
            let new = New::Subnet(IpNet::new(mirrored, subnet.prefix_len()).ok()?.trunc());
            Some(Pair { old: Value::Subnet(subnet), new, line: 0 })
        };
        Self::default().with_pairs(subnets.into_iter().filter_map(elsewhere))
    }

    /// Every pair once, by old address, a wider pair before those inside it.
    pub fn pairs(&self) -> &[Pair] {
        self.index.pairs()
    }

    pub fn unused(&self) -> &[Unused] {
        &self.unused
    }

    pub fn nameservers(&self) -> Option<&[IpAddr]> {
        self.settings.nameservers.as_deref()
    }

    pub fn ntp(&self) -> Option<&[Host]> {
        self.settings.ntp.as_deref()
    }

    /// The `endpoint` setting alone. A `vip` implies an endpoint too.
    pub fn endpoint(&self) -> Option<&Url> {
        self.settings.endpoint.as_ref()
    }

    /// The address that the control planes are to share.
    pub fn vip(&self) -> Option<IpAddr> {
        self.settings.vip
    }

    /// The VLAN that the addresses move to.
    pub fn vlan(&self) -> Option<Vlan> {
        self.settings.vlan
    }

    /// Patch files by node, by role (`controlplane`, `worker`) or for `all`, as written: a relative
    /// path starts at the mapping file's folder.
    pub fn patches(&self) -> &BTreeMap<String, PathBuf> {
        &self.settings.patches
    }

    pub fn with_patches(mut self, patches: BTreeMap<String, PathBuf>) -> Self {
        self.settings.patches = patches;
        self
    }

    /// Patterns for the files that reip does not edit or cannot read, and the owner has checked.
    pub fn reviewed(&self) -> &[String] {
        &self.settings.reviewed
    }

    pub fn dhcp(&self) -> Dhcp {
        self.settings.dhcp.unwrap_or_default()
    }

    /// Whether a lease becomes static. One whose address stays does so only if the file says `dhcp:
    /// pin`, and has either a pair for it or no pairs at all.
    pub fn pins(&self, lease: IpNet) -> bool {
        let pair = self.pair_for(Value::Address(lease.addr()));
        let is_meant = pair.map_or(self.pairs().is_empty(), |pair| pair.new != New::Keep);
        match self.settings.dhcp {
            Some(Dhcp::Keep) => false,
            Some(Dhcp::Pin) if is_meant => true,
            Some(Dhcp::Pin) | None => self.interface(lease).is_some(),
        }
    }

    /// What is left to do once these nodes have moved, old address to new. Whatever still names an
    /// old address follows, unless a node has that address now.
    pub fn after_arrivals(
        &self,
        moved: &BTreeMap<IpAddr, IpAddr>,
        is_held: impl Fn(IpAddr) -> bool,
    ) -> Self {
        let done = moved.iter().map(|(&old, &new)| {
            let last = if moved.contains_key(&new) { new } else { self.after(new) };
            let new = if is_held(old) { New::Keep } else { New::Address(last) };
            let old = Value::Address(old);
            Pair { old, new, line: self.pair_for(old).map_or(0, |pair| pair.line) }
        });
        let is_open = |pair: &&Pair| !moved.keys().any(|old| pair.old == Value::Address(*old));
        let pairs = self.pairs().iter().filter(is_open).cloned().chain(done);
        Self { arrived: moved.keys().copied().collect(), ..self.with_pairs(pairs) }
    }

    /// With those of these pairs whose old address it says nothing of.
    pub fn with_addresses(&self, more: impl IntoIterator<Item = (IpAddr, IpAddr)>) -> Self {
        let more = more.into_iter().filter(|(old, _)| self.is_silent_on(*old));
        let pair = |(old, new)| Pair { old: Value::Address(old), new: New::Address(new), line: 0 };
        self.with_pairs(self.pairs().iter().cloned().chain(more.map(pair)))
    }

    pub fn is_silent_on(&self, address: IpAddr) -> bool {
        self.address(address).is_none() && !self.keeps(address)
    }

    pub fn has_arrived(&self, old: IpAddr) -> bool {
        self.arrived.contains(&old)
    }

    /// The pairs alone, from new to old.
    pub fn reversed(&self) -> Self {
        let reversed = self.pairs().iter().filter(|pair| pair.new != New::Keep).map(|pair| {
            let new = match pair.old {
                Value::Address(address) => New::Address(address),
                Value::Subnet(subnet) => New::Subnet(subnet),
                Value::Range(first, last) => New::Range(first, last),
            };
            Pair { old: pair.target(), new, line: pair.line }
        });
        Self::default().with_pairs(reversed)
    }

    /// Of two pairs for one value, the earlier counts.
    fn with_pairs(&self, pairs: impl Iterator<Item = Pair>) -> Self {
        let index = Index::build(pairs.map(|pair| (pair, 0..0)).collect(), |_, _, _| {});
        Self { index, ..self.clone() }
    }

    /// The pairs that name one address on each side.
    pub fn address_pairs(&self) -> impl Iterator<Item = (IpAddr, IpAddr)> {
        self.pairs().iter().filter_map(|pair| {
            let Value::Address(old) = pair.old else { return None };
            Some((old, self.address(old)?.to))
        })
    }

    /// The mapping as YAML, the same for any two files that differ only in form and order. It leaves
    /// out `reviewed`, which changes no move and so must not make a saved plan stale.
    pub fn canonical(&self) -> String {
        let mut lines = vec!["addresses:".to_owned()];
        let entry = |key: &dyn fmt::Display, value: &dyn fmt::Display| {
            format!("  {}: {}", quoted(key), quoted(value))
        };
        lines.extend(self.pairs().iter().map(|pair| entry(&pair.old, &pair.new)));
        lines.extend(self.nameservers().map(|servers| format!("nameservers: {}", list(servers))));
        lines.extend(self.ntp().map(|servers| format!("ntp: {}", list(servers))));
        lines.extend(self.endpoint().map(|url| format!("endpoint: {}", quoted(url))));
        lines.extend(self.vip().map(|vip| format!("vip: {}", quoted(vip))));
        lines.extend(self.vlan().map(|vlan| format!("vlan: {vlan}")));
        if !self.patches().is_empty() {
            lines.push("patches:".to_owned());
            lines.extend(self.patches().iter().map(|(node, path)| entry(node, &path.display())));
        }
        lines.extend(self.settings.dhcp.map(|dhcp| match dhcp {
            Dhcp::Pin => "dhcp: pin".to_owned(),
            Dhcp::Keep => "dhcp: keep".to_owned(),
        }));
        lines.extend((self.others() == Others::Keep).then(|| "others: keep".to_owned()));
        if !self.pool_pairs().is_empty() {
            lines.push("only-pools:".to_owned());
            lines.extend(self.pool_pairs().iter().map(|pair| entry(&pair.old, &pair.new)));
        }
        lines.join("\n") + "\n"
    }
}

fn quoted(value: impl fmt::Display) -> String {
    serde_json::Value::from(value.to_string()).to_string()
}

fn list(values: &[impl fmt::Display]) -> String {
    format!("[{}]", values.iter().map(quoted).collect::<Vec<_>>().join(", "))
}
