//! Why a config cannot be read or changed. No error quotes a value, which may be a secret.

use std::net::IpAddr;

use derive_more::Display;

use crate::model::yaml::{Position, YamlError};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConfigError {
    #[error(transparent)]
    Yaml(#[from] YamlError),
    #[error("{}", lines(.0))]
    Collisions(Vec<Collision>),
    #[error("in the patch, {0}")]
    InPatch(Box<Self>),
    #[error("no link in the config has the address {0}")]
    NoSuchAddress(IpAddr),
    #[error(
        "cannot tell which selector or alias in the config stands for the link {0}; \
         give the node its static address in a patch"
    )]
    AmbiguousLink(String),
    #[error("the talosconfig has no context named {0}")]
    NoSuchContext(String),
}

fn lines(collisions: &[Collision]) -> String {
    collisions.iter().map(Collision::to_string).collect::<Vec<_>>().join("\n")
}

/// Two things that the mapping would turn into one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Collision {
    #[error(
        "{first} and {second} would both be {target}; map one of them elsewhere with a pair \
         such as `{}: NEW-ADDRESS`", first.address
    )]
    Addresses { first: Claim, second: Claim, target: IpAddr },
    #[error("{first} and {second} would get the same name; remove one, or map it elsewhere")]
    Names { first: String, second: String },
    #[error("{0}: this key would equal one before it; remove one, or map it elsewhere")]
    Keys(Position),
}

/// An address, and where the config uses it.
#[derive(Clone, Debug, PartialEq, Eq, Display)]
#[display("{address} ({place}, {at})")]
pub struct Claim {
    pub address: IpAddr,
    pub place: String,
    pub at: Position,
}
