//! Bringing back the one member that has the data and no quorum, with etcd's `force-new-cluster`.
//!
//! The flag drops all other members at every start of the process. So it is there for one boot, while
//! no other etcd can run, and a second boot without it comes before anybody joins.

use super::leave::{ETCD_STOPPED, etcd_stopped};
use super::{Goal, Situation, act, blocked, wait};
use crate::model::{Live, NodeName, RaftStatus, Service, Temporary};
use crate::talos_move::runbook::{Action, ConfigStage, Obstacle};

impl Situation<'_> {
    pub(super) fn forced(&self, node: &NodeName) -> Goal {
        self.others().try_for_each(|other| self.kept_out(other))?;
        if self.up(node)?.etcd.is_serving() {
            return Ok(());
        }
        self.saved(node, ConfigStage::Moved)?;
        act(Action::Force { node: node.clone() })
    }

    /// For a survivor without quorum. A power cut before etcd has saved the last removal leaves it
    /// waiting for a member that has gone, and so does the death of the second member.
    pub(super) fn revived(&self, survivor: &Live) -> Goal {
        let is_only_slow = survivor.etcd.status.is_some_and(RaftStatus::has_leader);
        let is_stuck =
            survivor.etcd.service == Service::Running && !is_only_slow && self.is_past_grace();
        let node = self.book.survivor.clone();
        // The guard refuses this for a member that only needs time.
        let force = Action::Force { node: node.clone() };
        let refusals =
            self.memory.recently_sent(&force) - self.memory.recently_acknowledged(&force);
        if !is_stuck || refusals >= 2 || !self.has_every_write()? {
            return Ok(());
        }
        if !survivor.release.can_force_new_cluster() {
            return blocked(Obstacle::QuorumLost { node });
        }
        self.others().try_for_each(|other| self.kept_out(other))?;
        act(force)
    }

    /// Of two members, each has every write that was acknowledged. An etcd that still runs may only
    /// be cut off, and is waited for.
    fn has_every_write(&self) -> Goal<bool> {
        let mut partners = 0;
        for other in self.others() {
            let can_be_held = self.machine(other)?.configs.contains_key(&ConfigStage::EtcdStopped);
            match self.observation(other)?.live() {
                _ if self.is_fenced(other) => partners += 1,
                _ if !can_be_held => return Ok(false),
                Some(live) if !live.etcd.has_data => {}
                Some(live)
                    if live.time_synced
                        && matches!(live.etcd.service, Service::Waiting | Service::Ended) =>
                {
                    partners += 1
                }
                _ => return Ok(false),
            }
        }
        Ok(partners <= 1 && self.others().next().is_some())
    }

    fn kept_out(&self, node: &NodeName) -> Goal {
        if self.is_fenced(node) { self.stays_off(node) } else { self.held(node) }
    }

    /// Nothing that reip has changed in the node's config for a moment is still there. Every look at
    /// a node passes here, so no step can forget it.
    pub(super) fn undisturbed(&self, node: &NodeName, live: &Live) -> Goal {
        let undo = |change| act(Action::Undo { node: node.clone(), change });
        let (flag, reboot) = (Temporary::ForceNewCluster, Action::Reboot { node: node.clone() });
        match live.temporary {
            // Without the time its etcd has not started, and another config may be what it needs.
            Some(Temporary::ForceNewCluster) if !live.time_synced => Ok(()),
            // It has been reset since, and would found a cluster as it joins one.
            Some(Temporary::ForceNewCluster) if !live.etcd.has_data => {
                let (machine, node) = (self.machine(node)?, node.clone());
                match etcd_stopped(machine, live) {
                    _ if machine.is(live.next_boot(), ETCD_STOPPED) => act(reboot),
                    config if machine.configs.contains_key(&config) => {
                        act(Action::Stage { node, config })
                    }
                    _ => blocked(Obstacle::Emptied { node }),
                }
            }
            Some(Temporary::ForceNewCluster) if !live.etcd.is_serving() => {
                wait(Obstacle::Unhealthy {
                    node: node.clone(),
                    note: live.etcd.note.clone(),
                    silent: Vec::new(),
                })
            }
            Some(Temporary::ForceNewCluster) if live.will_force => undo(flag),
            Some(Temporary::ForceNewCluster) => act(reboot),
            Some(change) => undo(change),
            None if !live.will_force => Ok(()),
            None if *node != self.book.survivor || live.etcd.is_serving() => undo(flag),
            None if self.others_are_out()? => act(reboot),
            None => undo(flag),
        }
    }

    fn others_are_out(&self) -> Goal<bool> {
        for other in self.others() {
            let is_out = match self.observation(other)?.live() {
                Some(live) => self.is_held(other, live),
                None => self.is_fenced(other),
            };
            if !is_out {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
