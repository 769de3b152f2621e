//! What the next configs must have, besides the new addresses.

use std::net::IpAddr;
use std::path::PathBuf;

use derive_more::Display;

use super::Pin;
use crate::files::finding::shown;
use crate::model::{Host, Url, list};

#[derive(Clone, Debug, Display)]
pub enum Need {
    Pin(Pin),
    /// The endpoint moves, but it is in a variable, which may be encrypted.
    #[display(
        "the endpoint moves and no config keeps the token issuer, so the next apply makes every pod's token invalid"
    )]
    UnknownIssuer,
    #[display(
        "what generates the configs does not have {_0} as the endpoint, so the next apply changes it back"
    )]
    Endpoint(Url),
    #[display(
        "what generates the configs does not set the DNS servers {}, so the next apply changes them back",
        list(_0)
    )]
    Nameservers(Vec<IpAddr>),
    #[display(
        "what generates the configs does not set the time servers {}, so the next apply changes them back",
        list(_0)
    )]
    Ntp(Vec<Host>),
    #[display(
        "the config of {node} does not get the patch {}, so the next apply undoes it",
        shown(file)
    )]
    Patch {
        node: String,
        file: PathBuf,
    },
}

impl Need {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Pin(pin) => pin.name(),
            Self::UnknownIssuer => super::ISSUER,
            Self::Endpoint(_) => "endpoint",
            Self::Nameservers(_) => "nameservers",
            Self::Ntp(_) => "ntp",
            Self::Patch { .. } => "patch",
        }
    }

    pub fn advice(&self) -> String {
        match self {
            Self::Pin(pin) => pin.advice(),
            Self::UnknownIssuer => {
                "run this again with --state FILE after the move, and reip writes the patch".into()
            }
            Self::Endpoint(_) | Self::Nameservers(_) | Self::Ntp(_) => {
                "set this there, or in a patch that every node gets".into()
            }
            Self::Patch { node, file } => super::give_to_node(node, file),
        }
    }
}
