//! Goals that repair or rebuild etcd.

use std::net::IpAddr;

use super::{Goal, Situation, act, blocked};
use crate::model::{MemberId, NodeName, Service};
use crate::talos_move::runbook::{Action, ConfigStage, Obstacle};

impl Situation<'_> {
    /// Bootstrap checks nothing but the node's own directory, so it is sent only while every
    /// other control plane has no data and keeps its etcd stopped.
    pub(super) fn recovered(&self, node: &NodeName) -> Goal {
        let etcd = &self.up(node)?.etcd;
        let bootstrap = Action::Bootstrap { node: node.clone() };
        if etcd.has_data {
            // Bootstrap returns before it restores; a failure shows only in the service.
            if etcd.service == Service::Ended || !self.memory.ever_sent(&bootstrap) {
                return blocked(Obstacle::RecoveryFailed {
                    node: node.clone(),
                    note: etcd.note.clone(),
                });
            }
            return self.serving(node).map(drop);
        }
        for other in self.others() {
            if self.is_fenced(other) { self.stays_off(other)? } else { self.emptied(other)? }
        }
        if self.awaits_its_address(node)? {
            return act(Action::Apply { node: node.clone(), config: ConfigStage::Moved });
        }
        if !self.has_booted(node, ConfigStage::Moved)? || etcd.service == Service::Ended {
            self.saved(node, ConfigStage::Moved)?;
            return act(Action::Reboot { node: node.clone() });
        }
        self.has_clock(node)?;
        // It may pull etcd's image for minutes before it restores, and a second call would cancel that.
        if etcd.service != Service::Preparing || self.memory.recently_acknowledged(&bootstrap) > 0 {
            return self.unhealthy(node);
        }
        let upload = Action::Upload { node: node.clone() };
        act(if self.memory.recently_acknowledged(&upload) == 0 { upload } else { bootstrap })
    }

    pub(super) fn evicted(&self, id: MemberId) -> Goal {
        self.members()?
            .iter()
            .find(|member| member.id == id)
            .map_or(Ok(()), |member| self.remove(member))
    }

    pub(super) fn made_voter(&self, node: &NodeName) -> Goal {
        match self.member(node)? {
            Some(learner) if learner.is_learner => self.promote(learner),
            _ => Ok(()),
        }
    }

    /// Without port 2379, a reboot makes Talos correct the URL, if the member can still dial out.
    pub(super) fn corrected(&self, node: &NodeName) -> Goal {
        let peers = &self.machine(node)?.peers;
        let Some(member) = self.member(node)?.filter(|member| member.peers != *peers) else {
            return Ok(());
        };
        self.is_listed_for_no_other(node, member.id)?;
        let direct = Action::SetPeers {
            member: member.id,
            peers: peers.clone(),
            through: self.book.survivor.clone(),
        };
        if self.memory.recently_sent(&direct) < 2 {
            return act(direct);
        }
        let reboot = Action::Reboot { node: node.clone() };
        if self.memory.recently_sent(&reboot) == 0 {
            if self.up(node)?.etcd.is_serving() {
                self.whole()?;
            }
            return act(reboot);
        }
        self.registered(node)
    }

    /// etcd lists no two members at one address. Another that it lists at this node's cannot be
    /// dialled there, so it loses nothing by a loopback address until its own turn comes.
    fn is_listed_for_no_other(&self, node: &NodeName, own: MemberId) -> Goal {
        let (members, held) = (self.members()?, &self.up(node)?.addresses);
        let listed_at = |address: &IpAddr| members.iter().find(|it| it.peers.contains(address));
        let clash = self
            .machine(node)?
            .peers
            .iter()
            .filter(|peer| held.contains(peer))
            .find_map(|peer| Some((*peer, listed_at(peer).filter(|other| other.id != own)?)));
        let Some((address, other)) = clash else { return Ok(()) };
        let mut spares = (2..=u8::MAX).map(|host| IpAddr::from([127, 0, 0, host]));
        let spare = spares.find(|spare| listed_at(spare).is_none());
        let make_room = Action::SetPeers {
            member: other.id,
            peers: other
                .peers
                .iter()
                .copied()
                .filter(|peer| *peer != address)
                .chain(spare)
                .collect(),
            through: self.book.survivor.clone(),
        };
        if self.memory.recently_sent(&make_room) < 2 {
            return act(make_room);
        }
        blocked(Obstacle::ListedForAnother { node: node.clone(), address, member: other.id })
    }
}
