//! Taking control planes out of etcd, and keeping them out.
//!
//! A node that has left rejoins on any reboot. If that fell between the survivor's move and the
//! update of its peer URL, the join would fail in the way that ends in a second cluster. So each
//! node's etcd is kept stopped once it has left.

use super::{Goal, Situation, act, ask, wait};
use crate::engine::{Cause, Job};
use crate::model::{Live, Member, NodeName, Service};
use crate::talos_move::runbook::{Action, ConfigStage, Machine, Obstacle, Step};

pub(super) const ETCD_STOPPED: &[ConfigStage] =
    &[ConfigStage::EtcdStopped, ConfigStage::SpareAddress, ConfigStage::MovedEtcdStopped];

/// The config that keeps etcd stopped on the network where the node is now.
pub(super) fn etcd_stopped(machine: &Machine, live: &Live) -> ConfigStage {
    match machine.is(live.running, &[ConfigStage::Moved, ConfigStage::MovedEtcdStopped]) {
        true => ConfigStage::MovedEtcdStopped,
        false => ConfigStage::EtcdStopped,
    }
}

impl Situation<'_> {
    pub(super) fn out_of_etcd(&self, node: &NodeName) -> Goal {
        let live = self.up(node)?;
        if self.is_idle(node)? {
            return self.stays_out(node);
        }
        if !live.etcd.has_data && self.up(&self.book.survivor)?.etcd.status.is_none() {
            return self.called_off(node);
        }
        match self.member(node)? {
            Some(learner) if learner.is_learner => self.promoted(node, learner),
            Some(voter) if self.is_held_back(node, live) => self.remove(voter),
            Some(voter) => self.left(node, live, voter),
            None if live.etcd.has_data => self.cleared(node),
            // It is about to join. Letting it finish and leave again is cleaner than cutting in.
            None if !self.is_overdue(Cause::Join) => {
                wait(Obstacle::Joining { node: node.clone(), note: live.etcd.note.clone() })
            }
            None => self.called_off(node),
        }
    }

    /// For a restore, where there is no cluster to leave.
    pub(super) fn emptied(&self, node: &NodeName) -> Goal {
        if self.up(node)?.etcd.has_data {
            return self.cleared(node);
        }
        if self.is_idle(node)? { self.stays_out(node) } else { self.called_off(node) }
    }

    pub(super) fn can_set_aside(&self, node: &NodeName) -> Goal {
        if !self.up(node)?.etcd.has_data {
            return Ok(());
        }
        // The kubelet waits for the time.
        self.once(Action::ProveSetAside { node: node.clone() }, || self.has_clock(node))
    }

    /// The survivor is the only member, and will remain so.
    pub(super) fn alone(&self) -> Goal {
        self.others()
            .filter(|node| !self.is_fenced(node))
            .try_for_each(|node| self.out_of_etcd(node))?;
        // Nobody else has data, so a survivor whose etcd is down has no quorum to lose.
        let listed = self.up(&self.book.survivor)?.etcd.members.as_deref().unwrap_or_default();
        if listed.len() > 1 { self.whole() } else { Ok(()) }
    }

    /// It has no data, and its etcd will not start during this boot.
    pub(super) fn is_idle(&self, node: &NodeName) -> Goal<bool> {
        let live = self.up(node)?;
        let is_off = live.etcd.service == Service::Ended
            || self.machine(node)?.is(live.running, ETCD_STOPPED);
        Ok(is_off && !live.etcd.has_data)
    }

    /// Its next boot keeps etcd stopped, on whichever network it is now.
    pub(super) fn stays_out(&self, node: &NodeName) -> Goal {
        let (machine, live) = (self.machine(node)?, self.up(node)?);
        if machine.is(live.running, ETCD_STOPPED) && machine.is(live.next_boot(), ETCD_STOPPED) {
            return Ok(());
        }
        self.saved(node, etcd_stopped(machine, live))
    }

    /// Only a reboot stops a node that is asking to join. Should it get in meanwhile, the reboot
    /// may leave it half a directory, from which etcd would start a second cluster unless it is kept stopped.
    pub(super) fn called_off(&self, node: &NodeName) -> Goal {
        self.stays_out(node)?;
        act(Action::Reboot { node: node.clone() })
    }

    /// A member that is to leave, and has come back since the plan was made, can do that by itself.
    pub(super) fn held_unless_back(&self, node: &NodeName) -> Goal {
        let leaves = self.book.steps().any(|step| *step == Step::Leave { node: node.clone() });
        if leaves && self.up(node)?.etcd.is_serving() { Ok(()) } else { self.held(node) }
    }

    /// Its etcd does not run, and will not in this boot or the next.
    pub(super) fn held(&self, node: &NodeName) -> Goal {
        self.stays_out(node)?;
        if self.is_held(node, self.up(node)?) { Ok(()) } else { self.called_off(node) }
    }

    pub(super) fn is_held(&self, node: &NodeName, live: &Live) -> bool {
        self.machine(node).is_ok_and(|own| {
            let has_left = live.etcd.service == Service::Ended && !live.etcd.has_data;
            (has_left || own.is(live.running, ETCD_STOPPED))
                && own.is(live.next_boot(), ETCD_STOPPED)
        })
    }

    /// It has data, but its etcd does not start: it got in just as it was called off.
    pub(super) fn is_held_back(&self, node: &NodeName, live: &Live) -> bool {
        live.etcd.has_data && self.machine(node).is_ok_and(|own| own.is(live.running, ETCD_STOPPED))
    }

    fn left(&self, node: &NodeName, live: &Live, member: &Member) -> Goal {
        if !live.etcd.has_data {
            return self.remove(member);
        }
        if !self.machine(node)?.is(live.running, &[ConfigStage::Moved]) {
            self.saved(node, ConfigStage::NotInit)?;
        }
        self.whole()?;
        self.follower(node)?;
        act(Action::Leave { node: node.clone() })
    }

    /// For data that is no member's, as after a Leave that was cut off or a join that failed. Taking it
    /// from under an etcd that keeps restarting would found a second cluster, so the node first boots
    /// without one.
    pub(super) fn cleared(&self, node: &NodeName) -> Goal {
        self.held(node)?;
        // The kubelet waits for the time.
        self.has_clock(node)?;
        let (boot, node) = (self.up(node)?.boot.clone(), node.clone());
        let set_aside = Action::SetAside { node: node.clone(), boot };
        match self.memory.recently_acknowledged(&set_aside) {
            0 => act(set_aside),
            _ if self.consent.wipe => act(Action::Wipe { node }),
            _ => ask(Obstacle::Stranded { node }),
        }
    }
}
