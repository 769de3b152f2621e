//! Goals for one node's config and power, whatever it means to etcd.

use std::net::IpAddr;

use super::{Goal, Situation, act, blocked, wait};
use crate::engine::Job;
use crate::model::{BootId, Digest, Live, NodeName, Observation, Stage, Version};
use crate::talos_move::runbook::{Action, ConfigStage, Loan, Obstacle, Step};

impl<'a> Situation<'a> {
    /// The node answers, is who it should be, and nobody else has changed its config.
    pub(super) fn up(&self, node: &NodeName) -> Goal<&'a Live> {
        let live = self.present(node)?;
        self.undisturbed(node, live).map(|()| live)
    }

    /// Likewise, but it may have a change that reip has made for a moment.
    pub(super) fn present(&self, node: &NodeName) -> Goal<&'a Live> {
        let machine = self.machine(node)?;
        let (observation, node) = (self.observation(node)?, node.clone());
        match observation {
            Observation::Stranger(address) => {
                blocked(Obstacle::Stranger { node, address: *address })
            }
            Observation::Silent(error) => {
                let is_survivor = node == self.book.survivor;
                wait(Obstacle::Silent {
                    node,
                    at: machine.addresses(),
                    error: error.clone(),
                    is_survivor,
                    is_worker: !machine.is_control_plane(),
                    others: Some(Vec::new()),
                    how_to_reach: self.book.how_to_reach(),
                })
            }
            Observation::Up(live) if live.stage == Stage::GoingDown => {
                wait(Obstacle::GoingDown { node })
            }
            Observation::Up(live)
                if machine.knows(live.running) && machine.knows(live.next_boot()) =>
            {
                Ok(live)
            }
            Observation::Up(_) => blocked(Obstacle::ConfigChanged { node }),
        }
    }

    /// The control planes but for the survivor.
    pub(super) fn others(&self) -> impl Iterator<Item = &'a NodeName> + use<'a> {
        let book = self.book;
        book.control_planes().map(|(node, _)| node).filter(|node| **node != book.survivor)
    }

    pub(super) fn config(&self, node: &NodeName, stage: ConfigStage) -> Goal<Digest> {
        match self.machine(node)?.configs.get(&stage) {
            Some(digest) => Ok(*digest),
            None => blocked(Obstacle::Unplanned { node: node.clone(), stage }),
        }
    }

    pub(super) fn saved(&self, node: &NodeName, config: ConfigStage) -> Goal {
        if self.up(node)?.next_boot() == self.config(node, config)? {
            return Ok(());
        }
        act(Action::Stage { node: node.clone(), config })
    }

    /// For a node that could not be reached again if a power cut lost the config: one that is carried,
    /// or a worker once the control planes have left its network.
    pub(super) fn on_disk(&self, node: &NodeName, config: ConfigStage) -> Goal {
        self.saved(node, config)?;
        let live = self.up(node)?;
        let is_written_at_once = live.release.line < Version::v1(10);
        if is_written_at_once || live.saved.is_none() {
            return Ok(());
        }
        self.once(Action::AwaitDisk { node: node.clone(), boot: live.boot.clone() }, || Ok(()))
    }

    pub(super) fn in_force(&self, node: &NodeName, config: ConfigStage) -> Goal {
        let (live, wanted) = (self.up(node)?, self.config(node, config)?);
        if live.running == wanted && live.next_boot() == wanted {
            return Ok(());
        }
        act(Action::Apply { node: node.clone(), config })
    }

    /// For a config that could cut the operator off. A try shows as running but not saved.
    pub(super) fn tried(&self, node: &NodeName, config: ConfigStage, via: IpAddr) -> Goal {
        let (live, wanted) = (self.up(node)?, self.config(node, config)?);
        if live.running != wanted {
            let attempt = Action::Try { node: node.clone(), config };
            if self.memory.recently_acknowledged(&attempt) > 0 {
                return blocked(Obstacle::try_reverted(node, self.machine(node)?, config, via));
            }
            return act(attempt);
        }
        let address = self.machine(node)?.to;
        if !live.addresses.contains(&address) {
            return wait(Obstacle::Address { node: node.clone(), address });
        }
        if live.saved == Some(wanted) {
            return Ok(());
        }
        act(Action::Confirm { node: node.clone(), config, via })
    }

    /// The pins outlast the address, or etcd and the kubelet could move to it.
    pub(super) fn lent(&self, Loan { node, address, workers, .. }: &Loan) -> Goal {
        // One worker may be missed both by its name and at its address.
        let addresses = workers.iter().filter(|own| own.as_str().parse::<IpAddr>().is_ok()).count();
        let count = addresses.max(workers.len() - addresses);
        self.once(Action::AwaitWorkers { node: node.clone(), count }, || {
            self.tried(node, ConfigStage::OldEndpoint, self.machine(node)?.to)
        })?;
        self.in_force(node, ConfigStage::FinalPinned)?;
        if self.up(node)?.addresses.contains(address) {
            return wait(Obstacle::StillHeld { node: node.clone(), address: *address });
        }
        Ok(())
    }

    /// A staged config comes into force only by a boot. Where the config is the same as before,
    /// as with DHCP, the old address shows that the boot is still to come.
    pub(super) fn has_booted(&self, node: &NodeName, config: ConfigStage) -> Goal<bool> {
        let (live, machine) = (self.up(node)?, self.machine(node)?);
        let keeps_old = matches!(config, ConfigStage::NewPeerUrl | ConfigStage::SpareAddress);
        Ok(live.running == self.config(node, config)?
            && (keeps_old || live.addresses.is_disjoint(&machine.retired())))
    }

    pub(super) fn rebooted(&self, node: &NodeName, boot: &BootId) -> Goal {
        if self.up(node)?.boot == *boot {
            act(Action::Reboot { node: node.clone() })
        } else {
            self.has_clock(node)
        }
    }

    pub(super) fn booted(&self, node: &NodeName, config: ConfigStage) -> Goal {
        self.saved(node, config)?;
        if self.has_booted(node, config)? {
            return self.has_clock(node);
        }
        let reboot = Action::Reboot { node: node.clone() };
        if self.up(node)?.running == self.config(node, config)?
            && self.memory.recently_acknowledged(&reboot) > 0
        {
            return wait(Obstacle::Address { node: node.clone(), address: self.machine(node)?.to });
        }
        act(reboot)
    }

    /// Only saves time. Whatever this leaves undone, the step that waits for the node sees to.
    pub(super) fn rebooting(&self, node: &NodeName, config: ConfigStage) -> Goal {
        let reboot = Action::Reboot { node: node.clone() };
        if self.memory.recently_acknowledged(&reboot) > 0 || self.has_booted(node, config)? {
            return Ok(());
        }
        if *node == self.book.survivor {
            self.alone()?;
        } else if !self.machine(node)?.is_control_plane() {
            self.finds_trustd(node, config)?;
        } else if !self.is_idle(node)? {
            return Ok(());
        }
        self.saved(node, config)?;
        act(reboot)
    }

    /// A worker that boots with no control plane to sign its certificate never starts its API.
    pub(super) fn finds_trustd(&self, node: &NodeName, config: ConfigStage) -> Goal {
        if self.machine(node)?.is_control_plane() || self.has_booted(node, config)? {
            return Ok(());
        }
        self.up(&self.book.survivor).map(drop)
    }

    pub(super) fn has_clock(&self, node: &NodeName) -> Goal {
        if self.up(node)?.time_synced {
            Ok(())
        } else {
            wait(Obstacle::Clock { node: node.clone() })
        }
    }

    pub(super) fn shut_down(&self, node: &NodeName) -> Goal {
        let order = Action::ShutDown { node: node.clone() };
        // One that has left keeps its etcd stopped, or an early boot would have it join a cluster that is
        // about to be switched off.
        let rejoins = self.book.steps().any(|step| *step == Step::Join { node: node.clone() });
        let config = if rejoins { ConfigStage::MovedEtcdStopped } else { ConfigStage::Moved };
        if self.memory.ever_sent(&order) {
            // It may even be back already, if the operator carried it while reip was not running.
            if self.observation(node)?.live().is_none() || self.has_booted(node, config)? {
                return Ok(());
            }
        }
        // If one of those that go later is lost, this one may be needed here.
        let own = Step::ShutDown { node: node.clone() };
        let later = self.book.phases.iter().skip_while(|phase| !phase.steps.contains(&own)).skip(1);
        for step in later.flat_map(|phase| &phase.steps) {
            if let Step::ShutDown { node } = step
                && !self.is_fenced(node)
            {
                self.up(node)?;
            }
        }
        self.on_disk(node, config)?;
        act(order)
    }
}
