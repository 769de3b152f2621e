//! Hands the real planner an inventory of the model, as the commands do with a cluster.

use std::collections::BTreeMap;

use ipnet::IpNet;
use reip::kubernetes::facts::NoKubernetes;
use reip::model::check::Severity;
use reip::model::{Cluster, Version};
use reip::talos_move::inventory::{Address, Endpoints, Inventory, Node, Origin, Sourced};
use reip::talos_move::plan::recovery::{
    Destination, EtcdCopy, Rescue, back, rescue, restore, toward,
};
use reip::talos_move::plan::{Finding, Options, Plan, Request, Work, plan};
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
    /// What a rescue reads from the disks.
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
        let plan = plan(Request { inventory, mapping, patches, options: scenario.options });
        let mut work = match scenario.has_moved_already {
            true => Inspection::of(world, true).rescue(None, Consent::default()).unwrap(),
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
        let key = (recovery, current, consent, Inspection::of(world, recovery == Recovery::Rescue));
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
    let (inventory, history, given) = (inspection.inventory(), current.history(), consent);
    let consent = consent.real();
    let moved = history[0];
    let plan = match recovery {
        Recovery::Rollback => {
            let origin = destination(moved, ConfigStage::Original, &history);
            let options = Options {
                carry: inspection.in_reach == Addresses::NEW,
                spare: origin.spare(),
                ..Options::default()
            };
            back(&inventory, &origin, &consent, options, None)
        }
        Recovery::Onward => {
            let end = destination(current, ConfigStage::Final, &history);
            let options = Options {
                carry: inspection.awaits_carry,
                spare: end.spare(),
                ..Options::default()
            };
            toward(&inventory, &end, &consent, options)
        }
        Recovery::Rescue => {
            return inspection
                .rescue(Some(&destination(current, ConfigStage::Final, &history)), given);
        }
        Recovery::Restore => {
            let end = if inspection.awaits_carry && current.earlier.is_none() {
                ConfigStage::Original
            } else {
                ConfigStage::Final
            };
            let destination = destination(current, end, &history);
            restore(&inventory, Some(&destination), &BTreeMap::new(), &consent)
        }
    };
    let idle = || Work {
        runbook: Runbook {
            purpose: Purpose::Rollback,
            phases: Vec::new(),
            ..moved.runbook.clone()
        },
        configs: BTreeMap::new(),
        notes: Vec::new(),
    };
    if plan.blockers() == 0 { Ok(plan.work.unwrap_or_else(idle)) } else { Err(blockers(&plan)) }
}

fn blockers(plan: &Plan<'_>) -> Vec<Finding> {
    let findings = plan.findings.iter().cloned();
    findings.filter(|finding| finding.severity() == Severity::Blocker).collect()
}

fn destination<'a>(book: &'a Book, end: ConfigStage, history: &[&'a Book]) -> Destination<'a> {
    let configs = book.configs.iter().filter(|((_, stage), _)| *stage == end);
    Destination {
        book: &book.runbook,
        end,
        configs: configs.map(|((node, _), config)| (node.clone(), config.source.clone())).collect(),
        history: history.iter().map(|book| &book.runbook).collect(),
    }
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

    fn rescue(
        &self,
        unfinished: Option<&Destination<'_>>,
        consent: Consent,
    ) -> Result<Work, Vec<Finding>> {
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
        let (patches, known, consent) = (BTreeMap::new(), Default::default(), consent.real());
        let plan = rescue(Rescue {
            inventory: &inventory,
            copies: &copies,
            mapping: None,
            patches: &patches,
            known: &known,
            named: &[],
            consent: &consent,
            rebuild: false,
            data_from: None,
            unfinished,
        });
        let blockers = blockers(&plan);
        plan.work.filter(|_| blockers.is_empty()).ok_or(blockers)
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
            alarms: Vec::new(),
            discovery: false,
            occupied: Default::default(),
            operator: self.in_reach.list().into_iter().map(source).collect(),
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
        leases: Vec::new(),
        peers: spec.list(),
        kubelet: config.addresses.list().into_iter().take(1).collect(),
        endpoints: Endpoints { configured: config.endpoint.list(), ..Endpoints::default() },
    }
}
