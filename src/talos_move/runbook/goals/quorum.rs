//! Goals for etcd as a whole.

use super::{Goal, Situation, act, blocked, wait};
use crate::model::{Live, Member, NodeName, Observation, Service};
use crate::talos_move::runbook::{Action, ConfigStage, Obstacle};

impl<'a> Situation<'a> {
    /// The node's etcd has quorum.
    pub(super) fn serving(&self, node: &NodeName) -> Goal<&'a Live> {
        let live = self.up(node)?;
        if live.etcd.is_serving() {
            return Ok(live);
        }
        self.has_clock(node)?;
        self.unhealthy(node)
    }

    /// If it lasts, the cause may be another member, without which there is no quorum.
    pub(super) fn unhealthy<T>(&self, node: &NodeName) -> Goal<T> {
        let mut silent = Vec::new();
        for (other, _) in self.book.control_planes().filter(|_| self.is_past_grace()) {
            match self.observation(other)? {
                Observation::Up(_) => {}
                Observation::Stranger(_) if !self.is_fenced(other) => drop(self.up(other)?),
                Observation::Stranger(_) | Observation::Silent(_) => silent.push(other.clone()),
            }
        }
        let note = self.up(node)?.etcd.note.clone();
        wait(Obstacle::Unhealthy { node: node.clone(), note, silent })
    }

    /// It serves as this member, and not as a namesake in another cluster.
    pub(super) fn serving_as(&self, node: &NodeName, member: &Member) -> Goal {
        let listed = self.serving(node)?.etcd.members.as_deref().unwrap_or_default();
        let is_shared = |own: &Member| listed.iter().any(|other| other.id == own.id);
        if is_shared(member) && self.member(&self.book.survivor)?.is_none_or(is_shared) {
            return Ok(());
        }
        blocked(Obstacle::OtherCluster { node: node.clone() })
    }

    /// Talos has noticed too. Only then does it start the API server and stand for the VIP.
    fn healthy(&self, node: &NodeName) -> Goal {
        if self.serving(node)?.etcd.service == Service::Healthy {
            Ok(())
        } else {
            self.unhealthy(node)
        }
    }

    pub(super) fn members(&self) -> Goal<&'a [Member]> {
        let node = &self.book.survivor;
        let live = self.up(node)?;
        if !live.etcd.has_data {
            return blocked(Obstacle::Emptied { node: node.clone() });
        }
        if !live.etcd.is_serving() {
            self.revived(live)?;
        }
        let members = self.serving(node)?.etcd.members.as_deref().unwrap_or_default();
        // It may have been reset and bootstrapped since, and its list would then condemn the others.
        if self.book.lineage.survivor.is_some_and(|id| members.iter().all(|member| member.id != id))
        {
            return blocked(Obstacle::OtherCluster { node: node.clone() });
        }
        Ok(members)
    }

    pub(super) fn member(&self, node: &NodeName) -> Goal<Option<&'a Member>> {
        Ok(self.members()?.iter().find(|member| self.book.owner(member) == Some(node)))
    }

    pub(super) fn remove<T>(&self, member: &Member) -> Goal<T> {
        act(Action::Remove { member: member.id, through: self.book.survivor.clone() })
    }

    /// Every member is a voter that serves, so that one may be taken away or added.
    pub(super) fn whole(&self) -> Goal {
        let members = self.members()?;
        // etcd lets no live member go while a dead one is listed.
        if let Some(lost) = members
            .iter()
            .find(|member| self.book.owner(member).is_some_and(|node| self.is_fenced(node)))
        {
            let through = self.book.survivor.clone();
            if self.memory.recently_sent(&Action::Remove { member: lost.id, through }) >= 3 {
                return blocked(Obstacle::Unremovable { member: lost.id });
            }
            return self.remove(lost);
        }
        for member in members {
            match self.book.owner(member) {
                // One that never started blocks every joiner, and Talos does not clean it up.
                None if member.is_learner && member.name.is_none() && self.is_past_grace() => {
                    self.remove(member)?
                }
                Some(node) if member.is_learner => self.promoted(node, member)?,
                None if member.is_learner => wait(Obstacle::Learner { member: member.id })?,
                None => blocked(Obstacle::UnknownVoter { member: member.id })?,
                Some(node) if self.is_held_back(node, self.up(node)?) || self.is_idle(node)? => {
                    self.remove(member)?
                }
                Some(node) => self.serving_as(node, member)?,
            }
        }
        Ok(())
    }

    /// etcd lists the node under its new peer URLs. Talos sees to that once etcd is healthy.
    pub(super) fn registered(&self, node: &NodeName) -> Goal {
        let wanted = &self.machine(node)?.peers;
        let listed = self.member(node)?.map(|member| member.peers.clone()).unwrap_or_default();
        if listed == *wanted {
            return Ok(());
        }
        wait(Obstacle::PeerUrl { node: node.clone(), listed, wanted: wanted.clone() })
    }

    pub(super) fn advertised(&self, node: &NodeName) -> Goal {
        self.in_force(node, ConfigStage::NewPeerUrl)?;
        self.registered(node)
    }

    pub(super) fn rebooted_alone(&self, node: &NodeName) -> Goal {
        if !self.has_booted(node, ConfigStage::Moved)? {
            self.alone()?;
        }
        self.booted(node, ConfigStage::Moved)
    }

    /// A joiner that meets a stale peer URL dies leaving half a data directory, from which its
    /// next boot founds a second cluster. Health does not show a stale URL.
    pub(super) fn gate(&self) -> Goal {
        self.whole()?;
        let mut nodes = self.members()?.iter().filter_map(|member| self.book.owner(member));
        nodes.try_for_each(|node| self.registered(node))
    }

    /// Losing the leader stops writes for an election; handing over does not. It is only a
    /// courtesy, so it is not insisted on.
    pub(super) fn follower(&self, node: &NodeName) -> Goal {
        let forfeit = Action::Forfeit { node: node.clone() };
        let leads_others = self.up(node)?.etcd.is_leader() && self.members()?.len() > 1;
        if leads_others && self.memory.recently_sent(&forfeit) < 2 { act(forfeit) } else { Ok(()) }
    }

    pub(super) fn restarted(&self, node: &NodeName, config: ConfigStage) -> Goal {
        // A member that is not serving adds nothing to the quorum, so it may go at any time.
        let etcd = &self.up(node)?.etcd;
        let may_count =
            etcd.status.is_some() || etcd.is_serving() || etcd.service == Service::Healthy;
        if !self.has_booted(node, config)? && may_count {
            self.whole()?;
            self.follower(node)?;
        }
        self.booted(node, config)?;
        self.healthy(node)?;
        self.caught_up(node)?;
        self.registered(node)
    }

    /// The node is looked at after the survivor, so under load it can still be seen to catch up.
    pub(super) fn caught_up(&self, node: &NodeName) -> Goal {
        const SLACK: u64 = 100;
        let committed =
            self.serving(&self.book.survivor)?.etcd.status.map(|status| status.committed);
        let applied = self.serving(node)?.etcd.status.map(|status| status.applied);
        match (applied, committed) {
            (Some(applied), Some(committed)) if applied.saturating_add(SLACK) >= committed => {
                Ok(())
            }
            _ => wait(Obstacle::Behind { node: node.clone() }),
        }
    }

    /// Nothing is still in motion, so that verification judges the outcome.
    pub(super) fn settled(&self) -> Goal {
        self.gate()?;
        for (node, machine) in self.book.machines.iter().filter(|(node, _)| !self.is_fenced(node)) {
            self.up(node)?;
            if machine.is_control_plane() {
                self.healthy(node)?;
            }
        }
        Ok(())
    }
}
