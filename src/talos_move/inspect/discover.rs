//! Finding all the nodes of a cluster: the union of what the talosconfig, etcd, Talos's discovery,
//! Kubernetes and the mapping know of.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::OnceLock;

use futures::StreamExt;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use super::dial::{AT_ONCE, READS_AT_ONCE, answering, open_through, read, visit};
use super::node::{NodeError, ips};
use super::{Holder, Session, Subnet, mark};
use crate::clients::Computer;
use crate::clients::etcd;
use crate::clients::talos::{Client, Error, Target, kind};
use crate::kubernetes::facts::{Kubernetes, NoKubernetes};
use crate::kubernetes::read::Reader;
use crate::mapping::{Mapping, Value};
use crate::model::{Host, NodeId, NodeName};
use crate::talos_move::inventory::{Access, Inventory, Missing, Node};

/// Where to begin.
#[derive(Clone, Debug, Default)]
pub struct Seeds {
    /// Ways in. It is enough that one answers.
    pub endpoints: Vec<Target>,
    /// Nodes that must be there.
    pub nodes: Vec<Target>,
    /// Where more nodes may be. The caller searches these, and adds what it finds to the endpoints.
    pub subnets: Vec<Subnet>,
}

#[derive(Debug)]
pub struct Inspection {
    pub inventory: Inventory,
    pub sessions: BTreeMap<NodeId, Session>,
}

impl Inspection {
    pub fn holders(&self) -> impl Iterator<Item = Holder> {
        self.inventory.control_planes().filter_map(|node| {
            let client = self.sessions.get(&node.id)?.client.clone();
            Some(Holder { node: node.name.clone(), client, live: node.live.clone() })
        })
    }
}

#[derive(Debug, thiserror::Error)]
pub enum InspectError {
    #[error("there is no node to ask: set endpoints in the talosconfig, or pass -e or -n")]
    NoSeeds,
    #[error("no node of the cluster could be read:{}", .0.iter().map(|line| format!("\n  {line}")).collect::<String>())]
    NobodyHome(Vec<String>),
    #[error(
        "{0} and {1} belong to different clusters. Check the talosconfig's endpoints and nodes, and the mapping"
    )]
    TwoClusters(IpAddr, IpAddr),
}

/// A hint that a node exists.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Lead {
    /// Its addresses, best first.
    targets: Vec<Target>,
    /// Set where silence means that a node is missing.
    expected: Option<NodeName>,
    is_member: bool,
}

impl Lead {
    fn guess(target: impl Into<Target>) -> Self {
        Self { targets: vec![target.into()], expected: None, is_member: false }
    }

    fn named(name: NodeName, addresses: impl IntoIterator<Item = IpAddr>, is_member: bool) -> Self {
        Self {
            targets: addresses.into_iter().map(Target::from).collect(),
            expected: Some(name),
            is_member,
        }
    }

    fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.targets.iter().filter_map(|target| target.host.address())
    }
}

type Forwarding = JoinHandle<Option<Session>>;

struct Search<'a> {
    computer: &'a Computer,
    turns: Semaphore,
    found: Vec<(Node, Session)>,
    failed: Vec<(Lead, String)>,
    /// Those that gave no sign of life, as behind a firewall, with any attempt through a control plane.
    silent: Vec<(Lead, String, Option<Forwarding>)>,
    control_plane: OnceLock<Client>,
    followed: BTreeSet<Lead>,
    discovery: bool,
    kubernetes: Result<Kubernetes, NoKubernetes>,
}

pub async fn inspect(
    computer: &Computer,
    seeds: &Seeds,
    mapping: Option<&Mapping>,
) -> Result<Inspection, InspectError> {
    let mut search = Search {
        computer,
        turns: Semaphore::new(READS_AT_ONCE),
        found: Vec::new(),
        failed: Vec::new(),
        silent: Vec::new(),
        control_plane: OnceLock::new(),
        followed: BTreeSet::new(),
        discovery: false,
        kubernetes: Err(NoKubernetes::Absent),
    };
    let named = seeds.nodes.iter().map(|node| Lead {
        expected: Some(node.to_string().as_str().into()),
        ..Lead::guess(node.clone())
    });
    let ways_in = seeds
        .endpoints
        .iter()
        .filter(|endpoint| !seeds.nodes.contains(endpoint))
        .cloned()
        .map(Lead::guess);
    let first_leads = named.chain(ways_in).collect();
    // Most new addresses are known before the cluster is, and silence takes a while to establish.
    let named_targets = BTreeSet::from_iter(
        mapping.into_iter().flat_map(Mapping::address_pairs).map(|(_, new)| new),
    );
    let explore = async {
        search.follow(first_leads).await;
        search.follow(mapping.into_iter().flat_map(old_addresses).map(Lead::guess).collect()).await;
        search.ask_kubernetes().await;
        let held = search.found.iter().flat_map(|(node, _)| &node.live.addresses);
        let targets = held.filter_map(|address| Some(mapping?.address(*address)?.to));
        answering(computer, targets.filter(|target| !named_targets.contains(target)).collect())
            .await
    };
    let (mut occupied, also_occupied) =
        tokio::join!(explore, answering(computer, named_targets.clone()));
    occupied.extend(also_occupied);
    // A node that answers on the new side has moved already; anything else there is in the way.
    let known = search.found.len();
    search.follow(occupied.iter().copied().map(Lead::guess).collect()).await;
    if search.found.len() > known && search.kubernetes.is_err() {
        search.ask_kubernetes().await;
    }
    search.retry_through_a_control_plane().await;
    occupied.retain(|address| !search.knows(*address));
    search.conclude(mapping, occupied).await
}

impl Search<'_> {
    fn knows(&self, address: IpAddr) -> bool {
        self.found.iter().any(|(node, _)| node.live.addresses.contains(&address))
    }

    async fn follow(&mut self, mut leads: Vec<Lead>) {
        while !leads.is_empty() {
            // A VIP or a stale record may lead to another node, so a named lead is met only by name.
            leads.retain(|lead| match &lead.expected {
                Some(name) if self.found.iter().any(|(node, _)| node.name == *name) => false,
                Some(_) => true,
                None => !lead.addresses().any(|address| self.knows(address)),
            });
            leads.retain(|lead| self.followed.insert(lead.clone()));
            let try_one = async |lead: Lead| {
                let outcome = visit(self.computer, &self.turns, &lead.targets, &self.control_plane);
                let outcome = outcome.await;
                let is_silent = !lead.is_member
                    && matches!(outcome, Err(NodeError::Talos(Error::Unreachable(_))));
                // Silence takes seconds there too, which pass while the other nodes are read.
                (outcome, is_silent.then(|| self.forward(&lead)), lead)
            };
            let visits = futures::stream::iter(std::mem::take(&mut leads)).map(try_one);
            for (outcome, silent, lead) in visits.buffered(AT_ONCE).collect::<Vec<_>>().await {
                match (outcome, silent) {
                    (Ok((node, session)), _) => leads.extend(self.admit(node, session, lead).await),
                    (Err(error), Some(begun)) => self.silent.push((lead, error.to_string(), begun)),
                    (Err(error), None) => self.failed.push((lead, error.to_string())),
                }
            }
        }
    }

    fn forward(&self, lead: &Lead) -> Option<Forwarding> {
        let unknown = lead.addresses().filter(|address| !self.knows(*address)).collect();
        Some(tokio::spawn(open_through(self.control_plane.get()?.clone(), unknown)))
    }

    async fn ask_kubernetes(&mut self) {
        let nodes = self.found.iter().map(|(node, session)| (node, &session.client));
        let read = async { Reader(&super::api_servers::through(nodes).await?).inventory().await };
        self.kubernetes = read.await.map_err(NoKubernetes::from);
        let nodes = self.kubernetes.iter().flat_map(|kubernetes| &kubernetes.nodes);
        let leads = nodes.filter(|node| node.is_talos).map(|node| {
            let name = node.item.name.split('.').next().unwrap_or_default();
            Lead::named(name.into(), node.addresses.clone(), false)
        });
        self.follow(leads.collect()).await;
    }

    /// Firewalls often let the operator reach only the control planes.
    async fn retry_through_a_control_plane(&mut self) {
        let silent = std::mem::take(&mut self.silent);
        let retry = async |(lead, error, begun): (Lead, String, Option<Forwarding>)| {
            let worker = async {
                let session = begun.or_else(|| self.forward(&lead))?.await.ok()??;
                let address = Some(session.client.address).filter(|at| !self.knows(*at))?;
                let node = read(&session, &self.turns).await.ok()?;
                (!node.is_control_plane() && node.holds(address)).then_some((node, session))
            };
            (worker.await, lead, error)
        };
        let outcomes: Vec<_> =
            futures::stream::iter(silent).map(retry).buffered(AT_ONCE).collect().await;
        for (outcome, lead, error) in outcomes {
            match outcome {
                Some((node, session)) => drop(self.admit(node, session, lead).await),
                None => self.failed.push((lead, error)),
            }
        }
    }

    /// Adds a node, and returns the leads that it gives.
    async fn admit(&mut self, node: Node, session: Session, lead: Lead) -> Vec<Lead> {
        if let Some((twin, _)) = self.found.iter().find(|(known, _)| known.id == node.id) {
            if twin.live.boot != node.live.boot {
                let error = format!(
                    "it has the same Talos identity as {}; was its disk cloned?",
                    twin.name
                );
                self.failed.push((
                    Lead { expected: Some(node.address.to_string().as_str().into()), ..lead },
                    error,
                ));
            }
            return Vec::new();
        }
        let members = node.live.etcd.members.iter().flatten();
        let members = members.filter_map(|member| {
            Some(Lead::named(member.name.clone()?, member.peers.clone(), true))
        });
        let mut leads: Vec<_> = members.collect();
        if node.is_control_plane() || self.found.is_empty() {
            for discovered in session.client.list(kind::DISCOVERED).await.unwrap_or_default() {
                self.discovery |= discovered.spec.node_id != node.id.as_str();
                let name = discovered.spec.hostname.split('.').next().unwrap_or_default();
                leads.push(Lead::named(
                    name.into(),
                    ips::<Vec<_>>(&discovered.spec.addresses),
                    false,
                ));
            }
        }
        self.found.push((node, session));
        leads
    }

    fn missing(&self, mapping: Option<&Mapping>) -> Vec<Missing> {
        let mut failed: Vec<_> = self.failed.iter().collect();
        // One node may be missed under several names; etcd's is the best.
        failed.sort_by_key(|(lead, _)| !lead.is_member);
        let (mut missing, mut reported) = (Vec::<Missing>::new(), BTreeSet::new());
        for (lead, error) in failed {
            let Some(name) = lead.expected.clone() else { continue };
            let has_moved = |address| {
                mapping
                    .and_then(|mapping| mapping.address(address))
                    .is_some_and(|moved| self.knows(moved.to))
            };
            let is_found = self.found.iter().any(|(node, _)| node.name == name)
                || (!lead.is_member && lead.addresses().any(has_moved));
            let is_repeat = missing.iter().any(|known| known.name == name)
                || lead.addresses().any(|address| reported.contains(&address));
            if !is_found && !is_repeat {
                reported.extend(lead.addresses());
                missing.push(Missing { name, is_member: lead.is_member, error: error.clone() });
            }
        }
        // Another machine answering at a member's address does not make that member present.
        for member in self
            .found
            .iter()
            .filter_map(|(node, _)| node.live.etcd.members.as_ref())
            .take(1)
            .flatten()
        {
            let is_it = |node: &Node| {
                member.name.as_ref() == Some(&node.name)
                    || node.live.etcd.status.is_some_and(|status| status.member == member.id)
            };
            if let Some(name) = member.name.clone()
                && !self.found.iter().any(|(node, _)| is_it(node))
                && missing.iter().all(|known| known.name != name)
            {
                missing.push(Missing {
                    name,
                    is_member: true,
                    error: "another node answers at its address".into(),
                });
            }
        }
        missing
    }

    async fn conclude(
        mut self,
        mapping: Option<&Mapping>,
        occupied: BTreeSet<IpAddr>,
    ) -> Result<Inspection, InspectError> {
        self.found.sort_by(|(a, _), (b, _)| {
            (!a.is_control_plane(), &a.name).cmp(&(!b.is_control_plane(), &b.name))
        });
        let Some((_, first)) = self.found.first() else {
            let line = |(lead, error): &(Lead, String)| {
                format!("{}: {error}", crate::model::text::list(&lead.targets))
            };
            let lines: BTreeSet<_> = self.failed.iter().map(line).collect();
            let lines: Vec<_> = lines.into_iter().take(8).collect();
            return Err(if lines.is_empty() {
                InspectError::NoSeeds
            } else {
                InspectError::NobodyHome(lines)
            });
        };
        if let Some((_, other)) =
            self.found.iter().find(|(_, session)| session.cluster.id != first.cluster.id)
        {
            return Err(InspectError::TwoClusters(first.client.address, other.client.address));
        }
        let (mut alarms, mut etcd_id) = (Ok(Vec::new()), None);
        if let Some((_, serving)) = self.found.iter().find(|(node, _)| node.live.etcd.is_serving())
        {
            let direct = async { etcd::Member::connect(&serving.client).await?.read().await };
            let (raised, reading) = tokio::join!(serving.client.etcd_alarms(), direct);
            alarms = raised.map_err(|error| error.to_string());
            etcd_id = reading.ok().map(|reading| reading.cluster);
        }
        let dialled = self.followed.iter().flat_map(Lead::addresses);
        let now = self
            .found
            .iter()
            .map(|(node, _)| node.address)
            .chain(dialled)
            .collect::<Vec<_>>()
            .into_iter();
        let then = now.clone().filter_map(|address| Some(mapping?.address(address)?.to));
        let control_planes = self.found.iter().filter(|(node, _)| node.is_control_plane());
        let inventory = Inventory {
            mark: mark::newest(control_planes.map(|(_, session)| &session.client)).await,
            cluster: first.cluster.clone(),
            missing: self.missing(mapping),
            alarms,
            discovery: self.discovery,
            occupied,
            operator: now
                .chain(then)
                .filter_map(|address| Some((address, self.computer.source_for(address)?)))
                .collect(),
            access: Access {
                is_proxied: self.computer.is_proxied(&Host::Address(first.client.address)),
                link: self.computer.link_to(first.client.address),
            },
            etcd_id,
            free_bytes: None,
            kubernetes: self.kubernetes,
            nodes: self.found.iter().map(|(node, _)| node.clone()).collect(),
        };
        Ok(Inspection {
            inventory,
            sessions: self.found.into_iter().map(|(node, session)| (node.id, session)).collect(),
        })
    }
}

fn old_addresses(mapping: &Mapping) -> impl Iterator<Item = IpAddr> {
    mapping.pairs().iter().filter_map(|pair| match pair.old {
        Value::Address(address) => Some(address),
        Value::Subnet(_) | Value::Range(..) => None,
    })
}
