//! One node tries new DNS and NTP servers before any other gets them. A dead one does no harm
//! while a node runs, and stalls its next boot.

use super::{Goal, Situation, act, blocked};
use crate::model::NodeName;
use crate::talos_move::runbook::{Action, ConfigStage, Obstacle, Servers};

/// Both must fit into the time for which Talos keeps a try.
const ATTEMPTS: usize = 2;

impl Situation<'_> {
    pub(super) fn servers_proven(&self, node: &NodeName, servers: &[Servers]) -> Goal {
        let (live, config) = (self.up(node)?, ConfigStage::Moved);
        let wanted = self.config(node, config)?;
        if live.running == wanted && live.saved == Some(wanted) {
            return Ok(());
        }
        let proof = |servers: &Servers| Action::Prove { node: node.clone(), servers: *servers };
        let unproven =
            servers.iter().find(|own| self.memory.recently_acknowledged(&proof(own)) == 0);
        if let Some(&servers) =
            unproven.filter(|own| self.memory.recently_sent(&proof(own)) >= ATTEMPTS)
        {
            self.in_force(node, ConfigStage::FirewallOpen)?;
            return blocked(Obstacle::ServersDead { node: node.clone(), servers });
        }
        match unproven {
            Some(servers) if live.running == wanted => act(proof(servers)),
            _ => self.tried(node, config, self.machine(node)?.to),
        }
    }
}
