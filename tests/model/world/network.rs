//! Two subnets of eight addresses each.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;
use std::ops::{BitAnd, BitOr, Sub};

const OLD_HOSTS: [u8; 8] = [100, 101, 102, 103, 104, 105, 150, 200];
const NEW_HOSTS: [u8; 8] = [1, 2, 3, 4, 5, 100, 150, 200];

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Addresses(u16);

impl Addresses {
    pub const NONE: Self = Self(0);
    pub const OLD: Self = Self(0x00ff);
    pub const NEW: Self = Self(0xff00);
    pub const ALL: Self = Self(0xffff);

    fn known() -> impl Iterator<Item = IpAddr> {
        let old = OLD_HOSTS.into_iter().map(|host| [192, 168, 1, host]);
        old.chain(NEW_HOSTS.into_iter().map(|host| [192, 168, 10, host])).map(IpAddr::from)
    }

    pub fn of(addresses: impl IntoIterator<Item = IpAddr>) -> Self {
        let bit = |address| Self::known().position(|known| known == address).unwrap();
        Self(addresses.into_iter().fold(0, |bits, address| bits | 1 << bit(address)))
    }

    /// Empty for an address that no machine of the model can have.
    pub fn at(address: IpAddr) -> Self {
        Self::of(Self::known().filter(|known| *known == address))
    }

    pub fn list(self) -> BTreeSet<IpAddr> {
        let present = Self::known().enumerate().filter(|(bit, _)| self.0 >> bit & 1 == 1);
        present.map(|(_, address)| address).collect()
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// All addresses of the subnets that these are in.
    pub fn subnets(self) -> Self {
        let whole = |subnet| if self.meets(subnet) { subnet } else { Self::NONE };
        whole(Self::OLD) | whole(Self::NEW)
    }
}

impl BitAnd for Addresses {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for Addresses {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Sub for Addresses {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl fmt::Debug for Addresses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::ALL { f.write_str("all") } else { self.list().fmt(f) }
    }
}
