//! Writes that a recovery must or may lose, and what the operator has agreed to.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::{Image, MemberId, NodeName, count};

/// What the operator has allowed beyond `--yes`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Consent {
    /// `/var` may be erased on a node whose etcd data could not be set aside.
    pub wipe: bool,
    /// It may run with full privileges to set etcd's data aside, in place of the kubelet's image.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<Image>,
    /// Machines that are switched off for good.
    pub fenced: BTreeSet<NodeName>,
    /// What the operator was shown before the yes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub losses: Vec<Loss>,
    /// That yes was given to this very process, so it includes what a serving etcd takes until it stops.
    #[serde(skip)]
    pub is_fresh: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "loss", rename_all = "kebab-case")]
pub enum Loss {
    /// The node's database has writes that the cluster will lack, or it serves and so can take some.
    Writes { node: NodeName, member: Option<MemberId>, keys: u64, revision: i64, serves: bool },
    /// Its log has writes that it has not applied, up to this raft index.
    Logged { node: NodeName, member: Option<MemberId>, writes: u64, last: u64 },
    /// Its data could not be read. Its log, if that could, is committed up to this raft index.
    Unread { node: NodeName, member: Option<MemberId>, committed: Option<u64>, serves: bool },
    /// A member that does not answer at these addresses.
    Unseen { node: NodeName, member: MemberId, peers: BTreeSet<IpAddr> },
}

impl Loss {
    pub fn node(&self) -> &NodeName {
        let (Self::Writes { node, .. }
        | Self::Logged { node, .. }
        | Self::Unread { node, .. }
        | Self::Unseen { node, .. }) = self;
        node
    }

    pub fn serves(&self) -> bool {
        matches!(self, Self::Writes { serves: true, .. } | Self::Unread { serves: true, .. })
    }

    fn member(&self) -> Option<MemberId> {
        match self {
            Self::Writes { member, .. }
            | Self::Unread { member, .. }
            | Self::Logged { member, .. } => *member,
            Self::Unseen { member, .. } => Some(*member),
        }
    }

    /// Whether it is `shown`, or less than that.
    fn is_within(&self, shown: &Self) -> bool {
        match (self, shown) {
            _ if self.serves() && !shown.serves() => false,
            (Self::Writes { revision, .. }, Self::Writes { revision: most, .. }) => {
                revision <= most
            }
            (Self::Logged { last, .. }, Self::Logged { last: most, .. }) => last <= most,
            (Self::Unread { committed, serves, .. }, Self::Unread { committed: most, .. }) => {
                committed == most && !serves
            }
            (Self::Unseen { .. }, Self::Unseen { .. }) => true,
            _ => false,
        }
    }
}

impl Consent {
    pub fn covers(&self, loss: &Loss) -> bool {
        let is_same =
            |shown: &&Loss| (shown.node(), shown.member()) == (loss.node(), loss.member());
        let mut shown = self.losses.iter().filter(is_same);
        match loss {
            Loss::Unseen { node, .. } => {
                self.fenced.contains(node) && shown.any(|shown| loss.is_within(shown))
            }
            _ => shown.any(|shown| loss.is_within(shown) || (self.is_fresh && shown.serves())),
        }
    }

    /// The machine has been seen again.
    pub fn lift_fence(&mut self, node: &NodeName) {
        self.fenced.remove(node);
        self.losses.retain(|loss| !matches!(loss, Loss::Unseen { .. }) || loss.node() != node);
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Writes { node, keys, revision, serves: true, .. } => write!(
                f,
                "etcd on {node} serves {} at revision {revision}, and what only it has or still takes is lost",
                count(*keys, "key")
            ),
            Self::Writes { node, keys, revision, .. } => write!(
                f,
                "{node} has {} at revision {revision}, with writes that reip does not find in the data that goes on",
                count(*keys, "key")
            ),
            Self::Logged { node, writes, .. } => write!(
                f,
                "etcd on {node} has not applied the last {} in its log, which may have been acknowledged and would be lost",
                count(*writes, "write")
            ),
            Self::Unread { node, .. } => write!(
                f,
                "the etcd data of {node} could not be read, so it may have newer writes that are lost"
            ),
            Self::Unseen { node, member, .. } => {
                write!(
                    f,
                    "{node} (member {member}) does not answer, so any write that only it has is lost"
                )
            }
        }
    }
}
