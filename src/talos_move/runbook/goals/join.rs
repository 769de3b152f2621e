//! Bringing control planes back into etcd.

use std::time::Duration;

use super::{Goal, Situation, act, wait};
use crate::engine::Cause;
use crate::model::{Member, NodeName, Service};
use crate::talos_move::runbook::{Action, ConfigStage, Obstacle};

/// How long a learner keeps trying. Each control plane that has left can cost it 45 seconds.
const SELF_PROMOTION: Duration = Duration::from_secs(10 * 60);

impl Situation<'_> {
    pub(super) fn joined(&self, node: &NodeName) -> Goal {
        let live = self.up(node)?;
        let has_moved = self.has_booted(node, ConfigStage::Moved)?;
        match self.member(node)? {
            Some(learner) if learner.is_learner => self.promoted(node, learner),
            Some(voter) if !live.etcd.has_data => self.remove(voter),
            Some(voter) if has_moved => {
                self.saved(node, ConfigStage::Moved)?;
                self.serving_as(node, voter)?;
                self.caught_up(node)?;
                self.registered(node)
            }
            Some(_) => self.out_of_etcd(node),
            None if live.etcd.has_data => self.cleared(node),
            None if self.is_idle(node)? => self.launched(node),
            None if has_moved => self.asking(node),
            None => self.called_off(node),
        }
    }

    fn launched(&self, node: &NodeName) -> Goal {
        self.gate()?;
        self.saved(node, ConfigStage::Moved)?;
        let (is_waiting, node) = (self.awaits_its_address(node)?, node.clone());
        act(if is_waiting { Action::ApplyToJoin { node } } else { Action::RebootToJoin { node } })
    }

    /// An etcd that has been waiting for an address since the boot starts as soon as it has one.
    pub(super) fn awaits_its_address(&self, node: &NodeName) -> Goal<bool> {
        let is_waiting = self.up(node)?.etcd.service == Service::Waiting;
        Ok(is_waiting && self.has_booted(node, ConfigStage::MovedEtcdStopped)?)
    }

    fn asking(&self, node: &NodeName) -> Goal {
        self.has_clock(node)?;
        // etcd takes one learner at a time, so whoever is ahead in the queue comes first.
        self.whole()?;
        // Talos resolves the cluster endpoint only at boot, so a fixed name needs another. Any
        // other fix lets the node in by itself, at a moment that a reboot must not cut in half.
        let has_had_its_chance = self.memory.stopped == Some(Cause::Join) && self.is_past_grace();
        let reboot = Action::RebootToJoin { node: node.clone() };
        if has_had_its_chance && self.memory.recently_acknowledged(&reboot) == 0 {
            return self.called_off(node);
        }
        wait(Obstacle::Joining { node: node.clone(), note: self.up(node)?.etcd.note.clone() })
    }

    /// Never holds: once the learner is a voter, its caller takes another path.
    ///
    /// A learner promotes itself, but only for ten minutes and not across a reboot. One that has
    /// data must never be rebooted: it may be half a directory.
    pub(super) fn promoted(&self, node: &NodeName, learner: &Member) -> Goal {
        let etcd = &self.up(node)?.etcd;
        if etcd.status.is_some() && self.is_overdue(Cause::Learner) {
            return self.promote(learner);
        }
        // Without data it has never started, and its own entry keeps it from asking again.
        let is_down = !etcd.has_data || matches!(etcd.service, Service::Waiting | Service::Ended);
        if is_down && self.is_past_grace() {
            // A start that fails for want of the entry leaves half a directory.
            self.stays_out(node)?;
            return self.remove(learner);
        }
        wait(Obstacle::Learner { member: learner.id })
    }

    /// Without port 2379 a learner can only be waited for, or replaced once Talos has given up.
    pub(super) fn promote(&self, learner: &Member) -> Goal {
        let promote = Action::Promote { member: learner.id, through: self.book.survivor.clone() };
        if self.memory.recently_sent(&promote) < 3 {
            return act(promote);
        }
        let has_given_up = self.memory.waited >= self.memory.time_scale.shorten(SELF_PROMOTION, 10);
        if self.memory.stopped == Some(Cause::Learner) || has_given_up {
            return self.remove(learner);
        }
        wait(Obstacle::Learner { member: learner.id })
    }
}
