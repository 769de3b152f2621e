//! Identities, kept apart by type.

use std::str::FromStr;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::net::stored_as_text;

macro_rules! text_id {
    ($($(#[$doc:meta])* $name:ident),+) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            /// The text comes from a peer and ends on a terminal, so control characters go.
            fn from(text: &str) -> Self {
                Self(text.trim().chars().filter(|c| !c.is_control()).collect())
            }
        }
    )+};
}

text_id! {
    /// Talos's ID for the cluster. Unlike etcd's, it survives a restore.
    ClusterId,
    /// Talos's ID for a machine. It survives new addresses and a wipe of `/var`.
    NodeId,
    /// A machine's hostname, which is also its name in etcd.
    NodeName,
    /// Changes with every boot.
    BootId
}

/// An etcd member or cluster ID, written in hexadecimal as etcdctl and talosctl do.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display,
)]
#[serde(try_from = "String", into = "String")]
#[display("{_0:016x}")]
pub struct MemberId(pub u64);

impl FromStr for MemberId {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u64::from_str_radix(text, 16).map(Self)
    }
}

/// A SHA-256. It stands for a config wherever the config's secrets must not.
#[derive(
    Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, derive_more::Debug,
)]
#[serde(transparent)]
#[debug("{}", self.short())]
pub struct Digest(#[serde(with = "hex")] [u8; 32]);

impl Digest {
    pub fn of(content: impl AsRef<[u8]>) -> Self {
        let mut bytes = [0; 32];
        bytes.copy_from_slice(
            ring::digest::digest(&ring::digest::SHA256, content.as_ref()).as_ref(),
        );
        Self(bytes)
    }

    pub fn short(&self) -> String {
        hex::encode(&self.0[..6])
    }
}

/// A Talos release line.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display,
)]
#[serde(try_from = "String", into = "String")]
#[display("{major}.{minor}")]
pub struct Version {
    pub major: u32,
    pub minor: u32,
}

impl Version {
    pub const OLDEST: Self = Self::v1(7);
    pub const NEWEST: Self = Self::v1(14);

    pub const fn v1(minor: u32) -> Self {
        Self { major: 1, minor }
    }
}

impl FromStr for Version {
    type Err = std::num::ParseIntError;

    fn from_str(tag: &str) -> Result<Self, Self::Err> {
        let mut parts = tag.trim_start_matches('v').split(['.', '-']);
        let mut number = || parts.next().unwrap_or_default().parse();
        Ok(Self { major: number()?, minor: number()? })
    }
}

/// One release of Talos, such as 1.12.6.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Release {
    pub line: Version,
    pub patch: u32,
}

impl Release {
    /// Earlier ones ship an etcd whose `force-new-cluster` can keep members and drop applied writes.
    pub fn can_force_new_cluster(self) -> bool {
        self.line >= Version::v1(12) || (self.line == Version::v1(10) && self.patch >= 9)
    }
}

impl FromStr for Release {
    type Err = std::num::ParseIntError;

    fn from_str(tag: &str) -> Result<Self, Self::Err> {
        Ok(Self { line: tag.parse()?, patch: tag.split(['.', '-']).nth(2).unwrap_or("0").parse()? })
    }
}

stored_as_text!(MemberId, Version);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cluster {
    pub id: ClusterId,
    pub name: String,
}
