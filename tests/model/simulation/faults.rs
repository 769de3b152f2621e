//! What the world, and people other than the operator, do to the cluster.

use std::time::Duration;

use reip::config::rewrite;
use tokio::time::{Instant, sleep};

use super::operator::Operator;
use super::site::Defect;
use crate::world::{Call, Config, Disk, Power, name_of};

/// A set of nodes, with one bit for each.
pub type Nodes = u8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// They stay off.
    PowerOff(Nodes),
    PowerCut(Nodes),
    /// All machines that are off, fenced or not.
    PowerOn,
    /// Likewise, with their disks wiped first.
    PowerOnWiped,
    /// After a power cut, etcd takes minutes to read its data.
    SlowStart(Nodes),
    /// These are on one side, and the operator may be cut off from the rest.
    Partition {
        side: Nodes,
        with_operator: bool,
    },
    /// Partitions, slow starts and defects end.
    Heal,
    Reset(Nodes),
    /// Each is reset if it has data, and the first is bootstrapped.
    Bootstrap(Nodes),
    Defect(Nodes, Defect),
    LostReply,
    /// Every node gets its new config by hand, and reboots.
    MovedByHand,
}

impl Operator {
    pub fn suffer(&mut self, fault: Fault) {
        let site = &mut *self.site.now();
        let all = site.world.nodes();
        let among =
            |nodes: Nodes| Vec::from_iter(all.clone().filter(|node| nodes >> node & 1 == 1));
        let named = match fault {
            Fault::PowerOff(nodes)
            | Fault::PowerCut(nodes)
            | Fault::SlowStart(nodes)
            | Fault::Partition { side: nodes, .. }
            | Fault::Reset(nodes)
            | Fault::Bootstrap(nodes)
            | Fault::Defect(nodes, _) => among(nodes),
            Fault::PowerOn | Fault::PowerOnWiped => {
                let is_off = |node: &usize| site.world.machines[*node].power == Power::Cut;
                all.clone().filter(is_off).collect()
            }
            Fault::Heal | Fault::LostReply | Fault::MovedByHand => all.clone().collect(),
        };
        let names = Vec::from_iter(named.iter().map(|node| name_of(*node).to_string())).join(", ");
        site.tell(format_args!("FAULT {fault:?}: {names}"));
        site.disturbed = Some(Instant::now());
        site.write();
        let is_on = |power| !matches!(power, Power::Cut | Power::Off);
        let on = Vec::from_iter(
            named.iter().copied().filter(|it| is_on(site.world.machines[*it].power)),
        );
        match fault {
            Fault::PowerOff(_) | Fault::PowerCut(_) | Fault::SlowStart(_) => {
                on.iter().for_each(|node| site.cut_power(*node));
                for &node in on.iter().filter(|_| !matches!(fault, Fault::PowerOff(_))) {
                    site.world.machines[node].is_slow = matches!(fault, Fault::SlowStart(_));
                    site.power_on(node);
                }
            }
            Fault::PowerOn => {
                for node in named {
                    // A promise that is broken excuses the cluster that it brings back.
                    if self.fenced.remove(&node) {
                        site.ledger.excused.extend(site.world.cluster_of(node));
                    }
                    site.power_on(node);
                }
            }
            Fault::PowerOnWiped => {
                self.fenced.clear();
                named.iter().for_each(|node| site.erase(*node, &self.fenced));
            }
            Fault::Partition { with_operator, .. } => site.change(|world| {
                all.for_each(|node| world.machines[node].side = named.contains(&node).into());
                world.side = with_operator.then_some(1);
            }),
            Fault::Heal => {
                site.nodes.iter_mut().for_each(|node| node.faults.clear());
                site.change(|world| {
                    world.side = None;
                    world.machines.iter_mut().for_each(|own| (own.side, own.is_slow) = (0, false));
                });
            }
            Fault::Reset(_) => on.iter().for_each(|node| site.erase(*node, &self.fenced)),
            Fault::Bootstrap(_) => {
                let has_data = |node: &usize| site.world.machines[*node].disk != Disk::Empty;
                Vec::from_iter(on.iter().copied().filter(has_data))
                    .iter()
                    .for_each(|it| site.erase(*it, &self.fenced));
                let Some(&node) = on.first() else { return };
                site.change(|world| world.machines[node].power = Power::Up);
                if site.world.accepts(node, Call::Bootstrap) {
                    site.ledger.excused.insert(site.world.clusters.len());
                    site.data.uploads[node] = None;
                    site.change(|world| world.obey(node, Call::Bootstrap));
                }
            }
            Fault::Defect(_, defect) => {
                named.iter().for_each(|node| _ = site.nodes[*node].faults.insert(defect))
            }
            Fault::LostReply => site.loses_a_reply = true,
            Fault::MovedByHand => site.change(|world| {
                let mapping = self.scenario.mapping();
                for machine in &mut world.machines {
                    machine.saved =
                        Config::of(&rewrite(&machine.saved.source, &mapping).unwrap().config);
                    machine.stop(Power::Booting);
                }
            }),
        }
        site.write();
    }

    /// Time passes, and clients write at its end.
    pub async fn pause(&self, seconds: u64) {
        sleep(Duration::from_secs(seconds)).await;
        self.site.now().write();
    }
}
