//! A cluster, a move, and how much may go wrong.

use std::net::IpAddr;

use reip::config::{MachineConfig, rewrite};
use reip::mapping::Mapping;
use reip::talos_move::plan::{Options, Work};
use reip::talos_move::runbook::{Action, Obstacle};

use crate::world::{Addresses, Cluster, Config, Machine, Member, World};

pub type Verdict = reip::engine::Verdict<Action, Obstacle>;

#[derive(Clone, Copy)]
pub struct Scenario {
    pub members: usize,
    /// They come after the members.
    pub workers: usize,
    pub options: Options,
    /// How many node faults may strike. Crashes and lost replies are not limited.
    pub faults: u8,
    /// How many steps of a phase are interleaved, where reip would run them all at once.
    pub at_once: usize,
    /// The cluster endpoint is a VIP; otherwise it is the address of node1.
    pub has_vip: bool,
    /// node2 is of type `init`.
    pub has_init: bool,
    /// etcd listens only on its subnet.
    pub has_etcd_subnet: bool,
    /// node1 and node2 trade addresses; otherwise all go to the new subnet.
    pub swaps: bool,
    pub is_routed: bool,
    pub is_etcd_port_open: bool,
    /// A container can run on the nodes.
    pub can_set_aside: bool,
    pub allows_wipe: bool,
    /// The operator may end the move at any moment, and roll back.
    pub rolls_back: bool,
    /// All members were moved at once by hand, and the first run is a rescue.
    pub has_moved_already: bool,
    /// Somebody may resume any older copy of the state file that the mark on the cluster lets through.
    pub has_second_operator: bool,
    /// For showing that the check rejects what is unsafe.
    pub ignores_the_mark: bool,
    pub spoil_plan: fn(&mut Work),
    pub spoil_verdict: fn(Verdict) -> Verdict,
}

impl Scenario {
    pub fn new(members: usize, faults: u8) -> Self {
        Self {
            members,
            workers: 0,
            has_moved_already: false,
            has_second_operator: false,
            ignores_the_mark: false,
            options: Options::default(),
            faults,
            at_once: members,
            has_vip: false,
            has_init: false,
            has_etcd_subnet: false,
            swaps: false,
            is_routed: false,
            is_etcd_port_open: false,
            can_set_aside: true,
            allows_wipe: false,
            rolls_back: false,
            spoil_plan: |_| {},
            spoil_verdict: |verdict| verdict,
        }
    }

    pub fn nodes(&self) -> std::ops::Range<usize> {
        0..self.members + self.workers
    }

    pub fn old_address(&self, node: usize) -> IpAddr {
        [192, 168, 1, 101 + node as u8].into()
    }

    pub fn new_address(&self, node: usize) -> IpAddr {
        match node {
            0 | 1 if self.swaps => self.old_address(1 - node),
            _ if self.swaps => self.old_address(node),
            _ => [192, 168, 10, 1 + node as u8].into(),
        }
    }

    pub fn mapping(&self) -> Mapping {
        let pairs = self.nodes().map(|node| (self.old_address(node), self.new_address(node)));
        let moving = pairs.filter(|(old, new)| old != new);
        let mut text: String = moving.map(|(old, new)| format!("{old}: {new}\n")).collect();
        if !self.swaps {
            text += "192.168.1.0/24: 192.168.10.0/24\n192.168.1.1: 192.168.10.254\n";
        }
        Mapping::parse("mapping.yaml", text.as_bytes()).unwrap()
    }

    pub fn original(&self, node: usize) -> MachineConfig {
        let kind = if self.has_init && node == 1 { "init" } else { "controlplane" };
        let kind = if node < self.members { kind } else { "worker" };
        let (vip, endpoint) = match self.has_vip {
            true if node >= self.members => ("", "192.168.1.100"),
            true => ("        vip:\n          ip: 192.168.1.100\n", "192.168.1.100"),
            false => ("", "192.168.1.101"),
        };
        let etcd = match self.has_etcd_subnet && node < self.members {
            true => "  etcd:\n    advertisedSubnets:\n      - 192.168.1.0/24\n",
            false => "",
        };
        let (number, address) = (node + 1, self.old_address(node));
        MachineConfig::parse(format!(
            "version: v1alpha1
machine:
  type: {kind}
  network:
    hostname: node{number}
    interfaces:
      - interface: eth0
        addresses:
          - {address}/24
        routes:
          - network: 0.0.0.0/0
            gateway: 192.168.1.1
{vip}cluster:
  controlPlane:
    endpoint: https://{endpoint}:6443
{etcd}"
        ))
        .unwrap()
    }

    /// Unless it has moved already, a healthy cluster, led by node2 if there is one.
    pub fn world(&self) -> World {
        let machine = |node| {
            let machine = Machine::new(Config::of(&self.original(node)));
            let moved =
                || Config::of(&rewrite(&self.original(node), &self.mapping()).unwrap().config);
            if self.has_moved_already { Machine::new(moved()) } else { machine }
        };
        let mut cluster = Cluster { leader: Some(1 % self.members), ..Cluster::default() };
        for node in 0..self.members {
            let peers = Addresses::of([self.old_address(node)]);
            cluster.members[node] =
                Some(Member { is_learner: false, has_started: true, peers, clients: peers });
        }
        let world = World {
            machines: self.nodes().map(machine).collect(),
            clusters: vec![cluster],
            keeps_one_cluster: true,
            side: None,
            is_routed: self.is_routed,
            in_reach: if self.options.carry { Addresses::OLD } else { Addresses::ALL },
            awaits_carry: self.options.carry,
            is_etcd_port_open: self.is_etcd_port_open,
            stranger: Addresses::NONE,
            is_given_up: false,
            harm: None,
        };
        world.with(|_| {})
    }
}
