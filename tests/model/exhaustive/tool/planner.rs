//! Hands the real planner an inventory of the model, as the commands do with a cluster.

use std::collections::BTreeMap;

use ipnet::IpNet;
use reip::kubernetes::facts::NoKubernetes;
use reip::model::check::Severity;
use reip::model::{Cluster, NodeName, Version};
use reip::talos_move::inventory::{Address, Endpoints, Inventory, Node, Origin, Sourced};
use reip::talos_move::plan::{
    self, End, EtcdCopy, Finding, Options, Order, Plan, Request, Work, plan,
};
use reip::talos_move::runbook::{ConfigStage, Purpose, Runbook};

use super::{Book, Consent};
use crate::intern::{Map, Ref};
use crate::scenario::Scenario;
use crate::world::{Addresses, Disk, Member, Showing, World, member_id, name_of};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Recovery {
    Rollback,
    Restore,
    Rescue,
    /// `reip resume` without the survivor.
    Onward,
}

const RESCUE: Order = Order::Rescue { data_from: None, rebuild: false };
const RESTORE: Order = Order::Restore { snapshot: None, from_another_cluster: false };

#[derive(Clone)]
pub enum Planned {
    Book(Ref<Book>),
    Refused(Vec<Finding>),
}

/// All that an inventory depends on.
#[derive(PartialEq, Eq, Hash)]
struct Inspection {
    in_reach: Addresses,
    awaits_carry: bool,
    /// What a recovery reads from the disks.
    data: Vec<(Disk, Option<Member>)>,
    nodes: Vec<Option<(Showing, Addresses, Addresses)>>,
}

#[derive(Default)]
pub struct Planner {
    plans: Map<(Recovery, Ref<Book>, Consent, Inspection), Planned>,
    books: Vec<Ref<Book>>,
}

impl Planner {
    pub fn plans(&self) -> usize {
        self.plans.len() + 1
    }

    pub fn first(scenario: &Scenario, world: &World) -> Ref<Book> {
        let (inventory, mapping) = (&Inspection::of(world, false).inventory(), &scenario.mapping());
        let patches = &BTreeMap::new();
        let plan = plan(Request {
            inventory,
            mapping,
            patches,
            options: scenario.options,
            recovery: None,
        });
        let mut work = match scenario.has_moved_already {
            true => {
                Inspection::of(world, true).plan(RESCUE, None, Consent::default()).unwrap().unwrap()
            }
            false => {
                assert_eq!(blockers(&plan), []);
                plan.work.unwrap()
            }
        };
        (scenario.spoil_plan)(&mut work);
        Ref::new(Book::new(work, None, scenario))
    }

    pub fn recover(
        &mut self,
        recovery: Recovery,
        current: Ref<Book>,
        consent: Consent,
        world: &World,
        scenario: &Scenario,
    ) -> Planned {
        let key =
            (recovery, current, consent, Inspection::of(world, recovery != Recovery::Restore));
        if let Some(known) = self.plans.get(&key) {
            return known.clone();
        }
        let planned = match work(recovery, &current, consent, &key.3) {
            Ok(work) => Planned::Book(self.shelve(work, current, scenario)),
            Err(findings) => Planned::Refused(findings),
        };
        self.plans.insert(key, planned.clone());
        planned
    }

    fn shelve(&mut self, work: Work, earlier: Ref<Book>, scenario: &Scenario) -> Ref<Book> {
        let mut books = self.books.iter().copied();
        let same = books.find(|book| book.earlier == Some(earlier) && book.runbook == work.runbook);
        same.unwrap_or_else(|| {
            *self.books.push_mut(Ref::new(Book::new(work, Some(earlier), scenario)))
        })
    }
}

fn work(
    recovery: Recovery,
    current: &Book,
    consent: Consent,
    inspection: &Inspection,
) -> Result<Work, Vec<Finding>> {
    let moved = current.history()[0];
    let is_first = inspection.awaits_carry && current.earlier.is_none();
    let (order, book, stage) = match recovery {
        Recovery::Rollback => (Order::Rollback, moved, ConfigStage::Original),
        Recovery::Onward => (Order::Resume, current, ConfigStage::Final),
        Recovery::Rescue if is_first => (RESCUE, current, ConfigStage::Original),
        Recovery::Rescue => (RESCUE, current, ConfigStage::Final),
        Recovery::Restore if is_first => (RESTORE, current, ConfigStage::Original),
        Recovery::Restore => (RESTORE, current, ConfigStage::Final),
    };
    let history = current.history();
    let load = |node: &NodeName, digest| {
        let mut configs = history.iter().flat_map(|book| &book.configs);
        let found = configs.find(|((own, _), config)| own == node && config.digest == digest);
        found.map(|(_, config)| config.source.clone()).ok_or(digest)
    };
    let books = Vec::from_iter(history.iter().map(|book| &book.runbook));
    let end = End::of((&book.runbook, stage), &books, &inspection.inventory(), load).unwrap();
    let idle = || Work {
        runbook: Runbook {
            purpose: Purpose::Rollback,
            phases: Vec::new(),
            ..moved.runbook.clone()
        },
        configs: BTreeMap::new(),
    };
    let work = inspection.plan(order, Some(end), consent)?;
    work.or_else(|| (recovery == Recovery::Rollback).then(idle)).ok_or(Vec::new())
}

fn blockers(plan: &Plan<'_>) -> Vec<Finding> {
    let findings = plan.findings.iter().cloned();
    findings.filter(|finding| finding.severity() == Severity::Blocker).collect()
}

impl Inspection {
    fn of(world: &World, reads_disks: bool) -> Self {
        let node = |node| {
            let reached = world.reached(node);
            (!reached.is_empty()).then(|| (world.showing(node), reached, world.machines[node].spec))
        };
        Self {
            in_reach: world.in_reach,
            awaits_carry: world.awaits_carry,
            data: world
                .nodes()
                .filter(|_| reads_disks)
                .map(|node| (world.machines[node].disk, world.member(node)))
                .collect(),
            nodes: world.nodes().map(node).collect(),
        }
    }

    fn plan(
        &self,
        order: Order,
        end: Option<End>,
        consent: Consent,
    ) -> Result<Option<Work>, Vec<Finding>> {
        let members = self
            .data
            .iter()
            .enumerate()
            .filter_map(|(node, (_, member))| Some(member.as_ref()?.listed(node)));
        let copy = |(node, (disk, _)): (usize, &(Disk, _))| {
            let (Some(_), Disk::Member { missed, .. }) = (&self.nodes[node], disk) else {
                return None;
            };
            let (member, members) = (Some(member_id(node)), members.clone().collect());
            Some((
                name_of(node),
                EtcdCopy {
                    member,
                    members,
                    revision: 9 - i64::from(*missed),
                    ..EtcdCopy::default()
                },
            ))
        };
        let (inventory, copies) =
            (self.inventory(), self.data.iter().enumerate().filter_map(copy).collect());
        let carry = match order {
            Order::Rollback => self.in_reach == Addresses::NEW,
            _ => order == Order::Resume && self.awaits_carry,
        };
        let options =
            Options { carry, spare: end.as_ref().and_then(End::spare), ..Options::choosing(None) };
        let recovery =
            plan::Recovery { order, end, copies, consent: consent.real(), ..Default::default() };
        let (mapping, patches) = (&Default::default(), &BTreeMap::new());
        let plan = plan(Request {
            inventory: &inventory,
            mapping,
            patches,
            options,
            recovery: Some(&recovery),
        });
        if plan.blockers() == 0 { Ok(plan.work) } else { Err(blockers(&plan)) }
    }

    fn inventory(&self) -> Inventory {
        let present = self.nodes.iter().enumerate().filter_map(|(index, seen)| {
            seen.as_ref().map(|(showing, reached, spec)| node(index, showing, *reached, *spec))
        });
        let source = |to: std::net::IpAddr| {
            let subnet = Addresses::of([to]).subnets();
            (to, subnet.list().pop_last().unwrap())
        };
        Inventory {
            cluster: Cluster { id: "model".into(), name: "model".into() },
            nodes: present.collect(),
            missing: Vec::new(),
            alarms: Ok(Vec::new()),
            discovery: false,
            occupied: Default::default(),
            operator: self.in_reach.list().into_iter().map(source).collect(),
            access: Default::default(),
            etcd_id: None,
            free_bytes: None,
            kubernetes: Err(NoKubernetes::Absent),
            mark: None,
        }
    }
}

fn node(index: usize, showing: &Showing, reached: Addresses, spec: Addresses) -> Node {
    let (name, config) = (name_of(index), showing.running);
    let address = |own| Address {
        net: IpNet::new(own, 24).unwrap(),
        link: "eth0".into(),
        origin: Origin::Config,
    };
    Node {
        id: name.as_str().into(),
        hostname: Sourced { value: name.to_string(), origin: Origin::Config },
        name,
        version: Version::v1(12),
        address: reached.list().pop_first().unwrap(),
        is_forwarded: false,
        config: config.unforced().source.clone(),
        is_container: false,
        etcd_listens: match showing.listens {
            Some(Addresses::ALL) => [[0, 0, 0, 0].into()].into(),
            bound => bound.unwrap_or_default().list(),
        },
        live: showing.live(),
        may_be_trying: false,
        will_stop_etcd: false,
        is_cluster_api: false,
        addresses: config.addresses.list().into_iter().map(address).collect(),
        other_routes: Vec::new(),
        resolvers: Sourced::default(),
        time_servers: Sourced::default(),
        leased_domains: Vec::new(),
        leases: Vec::new(),
        peers: spec.list(),
        kubelet: config.addresses.list().into_iter().take(1).collect(),
        endpoints: Endpoints { configured: config.endpoint.list(), ..Endpoints::default() },
    }
}
