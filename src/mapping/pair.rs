//! One line of a mapping, and the arithmetic of moving what it covers.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use derive_more::Display;
use ipnet::IpNet;

use crate::model::Ranges;

/// An address, or many in a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
pub enum Value {
    Address(IpAddr),
    /// In free text this may have host bits, and is then an interface address. Never in a pair.
    Subnet(IpNet),
    /// From the first address to the last, both included.
    #[display("{_0}-{_1}")]
    Range(IpAddr, IpAddr),
}

/// The right side of a pair. It is of the same kind and family as the left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
pub enum New {
    /// `keep`, or the old value again.
    #[display("keep")]
    Keep,
    Address(IpAddr),
    /// An address with the prefix length that its interface is to have.
    Interface(IpNet),
    Subnet(IpNet),
    #[display("{_0}-{_1}")]
    Range(IpAddr, IpAddr),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
#[display("{old} -> {new}")]
pub struct Pair {
    pub old: Value,
    pub new: New,
    /// Where the mapping file has it, from 1.
    pub line: usize,
}

/// The addresses that a value covers. IPv4 sorts before IPv6, so families never overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Extent {
    pub first: IpAddr,
    pub last: IpAddr,
}

impl Extent {
    pub fn contains(self, other: Self) -> bool {
        self.first <= other.first && other.last <= self.last
    }

    pub fn meets(self, other: Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }
}

impl Value {
    pub fn between(first: IpAddr, last: IpAddr) -> Self {
        if first == last { Self::Address(first) } else { Self::Range(first, last) }
    }

    /// The one machine that this names, with or without the prefix length of its link.
    pub fn host(self) -> Option<IpAddr> {
        match self {
            Self::Address(address) => Some(address),
            Self::Subnet(net) => {
                (net != net.trunc() || net.prefix_len() == net.max_prefix_len()).then(|| net.addr())
            }
            Self::Range(..) => None,
        }
    }

    /// An address that is written with the prefix length of its link.
    pub fn interface(self) -> Option<IpNet> {
        if let Self::Subnet(net) = self { (net != net.trunc()).then_some(net) } else { None }
    }

    pub fn address(self) -> Option<IpAddr> {
        if let Self::Address(address) = self { Some(address) } else { None }
    }

    pub fn ranges(self) -> Ranges {
        Ranges::between(self.extent().first, self.extent().last)
    }

    pub(crate) fn extent(self) -> Extent {
        match self {
            Self::Address(address) => Extent { first: address, last: address },
            Self::Subnet(subnet) => Extent { first: subnet.network(), last: subnet.broadcast() },
            Self::Range(first, last) => Extent { first, last },
        }
    }
}

impl Pair {
    /// What the old value as a whole becomes.
    pub(crate) fn target(&self) -> Value {
        match self.new {
            New::Keep => self.old,
            New::Address(address) => Value::Address(address),
            New::Interface(interface) => Value::Address(interface.addr()),
            New::Subnet(subnet) => Value::Subnet(subnet),
            New::Range(first, last) => Value::Range(first, last),
        }
    }

    /// A network that stays, or only grows or shrinks, renumbers nothing.
    pub(crate) fn renumbers(&self) -> bool {
        let (old, new) = (self.old.extent(), self.target().extent());
        !old.contains(new) && !new.contains(old)
    }

    /// Where this pair puts an address that it covers, or `None` if the new side has no room.
    pub(super) fn move_address(&self, address: IpAddr) -> Option<IpAddr> {
        let (old, new) = (self.old.extent(), self.target().extent());
        let renumbered = || advance(new.first, distance(old.first, address)?);
        let to = if self.renumbers() { renumbered()? } else { address };
        (new.first..=new.last).contains(&to).then_some(to)
    }
}

fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

pub(crate) fn distance(from: IpAddr, to: IpAddr) -> Option<u128> {
    number(to).checked_sub(number(from))
}

pub(crate) fn advance(address: IpAddr, by: u128) -> Option<IpAddr> {
    let sum = number(address).checked_add(by)?;
    Some(match address {
        IpAddr::V4(_) => Ipv4Addr::from_bits(sum.try_into().ok()?).into(),
        IpAddr::V6(_) => Ipv6Addr::from_bits(sum).into(),
    })
}
