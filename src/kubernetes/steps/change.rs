//! The requests that steps ask for. Objects come in batches, which keeps the journal short.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::engine::Weight;
use crate::kubernetes::facts::Item;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "change", rename_all = "kebab-case")]
pub enum Change {
    IssueToken,
    /// Only the journal learns of this: pods created after `newest` need no restart.
    #[serde(alias = "census")]
    NotePods {
        newest: Timestamp,
        /// How many pods each controller has that work, where that is to be kept up.
        available: BTreeMap<String, usize>,
    },
    /// Gives an add-on's object the final addresses.
    Edit {
        object: Item,
    },
    Annotate {
        node: Box<Item>,
        key: String,
        address: IpAddr,
    },
    Cordon {
        node: Item,
    },
    Uncordon {
        node: Item,
    },
    /// Those that a disruption budget holds back stay.
    Evict {
        pods: Vec<Item>,
    },
    Delete {
        objects: Vec<Item>,
    },
    /// Saves each in the folder, deletes it, and creates its copy once it is gone.
    Recreate {
        objects: Vec<Item>,
    },
    /// Creates the copies that a `Recreate` has left undone.
    PutBack {
        objects: Vec<Item>,
    },
    AddServiceRange,
    Verify,
    UpdateKubeconfig,
}

impl Change {
    pub fn weight(&self) -> Weight {
        match self {
            Self::IssueToken | Self::NotePods { .. } | Self::Verify => Weight::Reading,
            Self::Edit { .. }
            | Self::Annotate { .. }
            | Self::Cordon { .. }
            | Self::Uncordon { .. }
            | Self::Evict { .. }
            | Self::Delete { .. }
            | Self::Recreate { .. }
            | Self::PutBack { .. }
            | Self::AddServiceRange
            | Self::UpdateKubeconfig => Weight::Changing,
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (verb, objects) = match self {
            Self::IssueToken => return f.write_str("asking for a token"),
            Self::NotePods { .. } => return f.write_str("noting which pods there are"),
            Self::Edit { object } => return write!(f, "updating {object}"),
            Self::Annotate { node, key, address } => {
                return write!(f, "setting {key} of {node} to {address}");
            }
            Self::Cordon { node } => return write!(f, "cordoning {node}"),
            Self::Uncordon { node } => return write!(f, "uncordoning {node}"),
            Self::AddServiceRange => return f.write_str("adding a temporary ServiceCIDR"),
            Self::Verify => return f.write_str("verifying"),
            Self::UpdateKubeconfig => return f.write_str("updating the kubeconfig"),
            Self::Evict { pods } => ("evicting", pods),
            Self::Delete { objects } => ("deleting", objects),
            Self::Recreate { objects } => ("recreating", objects),
            Self::PutBack { objects } => ("putting back", objects),
        };
        match objects.as_slice() {
            [] => write!(f, "{verb} nothing"),
            [only] => write!(f, "{verb} {only}"),
            [first, rest @ ..] => write!(f, "{verb} {first} and {} more", rest.len()),
        }
    }
}
