//! What each node is to become in a rescue: it keeps its config, but for what the mapping says and
//! what the change of address has broken.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::diagnosis::{Diagnosis, actual_peers, lacks_kubelet_address};
use super::{Rescue, Symptom};
use crate::config::{ConfigError, rewrite};
use crate::mapping::{Mapping, Value};
use crate::model::NodeName;
use crate::talos_move::inventory::{Node, Origin};
use crate::talos_move::plan::recovery::repoint;
use crate::talos_move::plan::survivor::Endpoint;
use crate::talos_move::plan::{Finding, Options, Pin, Request, Target, preflight, uses};
use crate::talos_move::runbook::Purpose;

#[derive(Debug)]
pub(super) struct Wanted<'a> {
    pub targets: Vec<Target<'a>>,
    pub findings: Vec<Finding>,
}

/// Old address to new, for the nodes that have moved already. A rescue moves no node onto the address
/// of another, so a pair whose two sides are both in use counts as done.
pub(super) fn arrivals(
    request: &Rescue<'_>,
    diagnosis: &Diagnosis<'_>,
) -> BTreeMap<IpAddr, IpAddr> {
    let is_held = |address| request.inventory.holder(address).is_some();
    let by_mapping = request.mapping.into_iter().flat_map(|mapping| {
        let traded = mapping.address_pairs().filter(|&(old, new)| is_held(old) && is_held(new));
        traded.chain(uses::arrivals(mapping, request.inventory))
    });
    by_mapping.chain(diagnosis.moved()).collect()
}

impl<'a> Wanted<'a> {
    pub fn of(request: &Rescue<'a>, diagnosis: &Diagnosis<'a>) -> Self {
        let (inventory, none) = (request.inventory, Mapping::default());
        let (arrivals, given) = (arrivals(request, diagnosis), request.mapping.unwrap_or(&none));
        let rest = |mapping: &Mapping| {
            mapping.after_arrivals(&arrivals, |old| inventory.holder(old).is_some())
        };
        let (mut mapping, mut patches) = (rest(given), request.patches.clone());
        let mut findings = contradictions(given, diagnosis);

        let moves =
            |node: &&Node| node.addresses.iter().any(|own| mapping.interface(own.net).is_some());
        let nodes =
            Vec::from_iter(inventory.nodes.iter().filter(moves).map(|node| node.name.clone()));
        let has_the_time = inventory.control_planes().all(|node| node.live.time_synced);
        if diagnosis.has_quorum && has_the_time && !nodes.is_empty() {
            findings.push(Finding::StillToMove { nodes });
            (mapping, patches) = (rest(&none), BTreeMap::new());
        }
        let planned = Request {
            inventory,
            mapping: &mapping,
            patches: &patches,
            options: Options::default(),
        };
        let (mut targets, unwritable) = Target::all(inventory, &planned);
        findings.extend(unwritable);
        for target in &mut targets {
            let repaired = repair(target, request, &mapping);
            findings.extend(repaired.err().map(|error| Finding::unwritable(target.node, &error)));
        }
        let successor = |endpoint: IpAddr| {
            let listed =
                diagnosis.members.iter().find(|(member, _)| member.peers.contains(&endpoint));
            let by_etcd =
                listed.map(|(_, node)| mapping.after(node.unwrap_or(diagnosis.best).address));
            // A node that was away while the others were repaired takes their endpoint.
            let is_gone = !inventory.occupied.contains(&endpoint) && !given.keeps(endpoint);
            let theirs = diagnosis.best.config.settings().endpoint_address();
            by_etcd.or(theirs
                .filter(|own| is_gone && inventory.control_planes().any(|node| node.holds(*own))))
        };
        findings.extend(repoint(&mut targets, successor).err().map(|finding| *finding));
        if request.mapping.is_some() {
            // Giving a node its old name back is no renaming.
            let is_named_back = |node: &NodeName| {
                inventory
                    .nodes
                    .iter()
                    .any(|own| own.name == *node && own.short_hostname() != node.as_str())
            };
            let doubts = preflight::of_links(&planned, &targets).into_iter();
            findings
                .extend(doubts.filter(
                    |own| !matches!(own, Finding::Renames { node } if is_named_back(node)),
                ));
        }
        let mut wanted = Self { targets, findings };
        wanted.check_names();
        wanted.check_clocks(request);
        wanted.check_endpoint(request, given);
        let stale = preflight::stale_gateways(&wanted.targets).into_iter();
        let stale = stale.filter(|(gateway, _)| !given.keeps(*gateway));
        wanted
            .findings
            .extend(stale.map(|(gateway, nodes)| Finding::GatewayGone { gateway, nodes }));
        wanted.account_for_all(request, diagnosis, &arrivals);
        wanted
    }

    fn check_names(&mut self) {
        let mut names = BTreeMap::new();
        for Target { node, .. } in &self.targets {
            let other = names.insert(&node.name, node.address);
            self.findings
                .extend(other.map(|other| Finding::NameTaken { address: node.address, other }));
        }
    }

    /// Nothing else can work until the members have the time. The configs of an unfinished move may bring it.
    fn check_clocks(&mut self, request: &Rescue<'_>) {
        let stays_without = |target: &&Target<'_>| {
            let is_changed = target.changes_servers()
                || target.pins.contains(&Pin::Patch)
                || target.config.default_gateways() != target.node.config.default_gateways();
            target.node.is_control_plane() && !target.node.live.time_synced && !is_changed
        };
        let nodes =
            Vec::from_iter(self.targets.iter().filter(stays_without).map(|target| target.node));
        let is_moving = request.unfinished.is_some_and(|end| end.book.purpose != Purpose::Rescue);
        let Some(first) = nodes.first().filter(|_| !is_moving) else { return };
        let leased = first.other_routes.iter().filter_map(|route| route.gateway);
        self.findings.push(Finding::NoTime {
            nodes: nodes.iter().map(|node| node.name.clone()).collect(),
            ntp: first.time_servers.value.clone(),
            resolvers: first.resolvers.value.clone(),
            gateways: first.config.default_gateways().into_iter().chain(leased).collect(),
        });
    }

    /// Once etcd lists a member at its new address, nothing shows which member had the old one.
    fn check_endpoint(&mut self, request: &Rescue<'_>, given: &Mapping) {
        let (all, mut gone) = (&self.targets, BTreeMap::<_, Vec<_>>::new());
        for target in
            all.iter().filter(|target| matches!(Endpoint::of(target, all), Endpoint::Outside(_)))
        {
            let is_gone = |endpoint: &IpAddr| {
                target.before().endpoint_address() == Some(*endpoint)
                    && !request.inventory.occupied.contains(endpoint)
                    && !given.keeps(*endpoint)
            };
            if let Some(endpoint) = target.after().endpoint_address().filter(is_gone) {
                gone.entry(endpoint).or_default().push(target.name().clone());
            }
        }
        let control_planes =
            || all.iter().filter(|own| own.node.is_control_plane()).map(Target::to).collect();
        let finding = |(endpoint, nodes)| Finding::EndpointGone {
            endpoint,
            control_planes: control_planes(),
            nodes,
        };
        self.findings.extend(gone.into_iter().map(finding));
    }

    /// Members that do not answer must be fenced. Any other node is named, and does not hold etcd up.
    fn account_for_all(
        &mut self,
        request: &Rescue<'_>,
        diagnosis: &Diagnosis<'_>,
        arrivals: &BTreeMap<IpAddr, IpAddr>,
    ) {
        let Rescue { inventory, known, consent, .. } = *request;
        let is_accounted_for = |name: &NodeName| {
            let address = name.as_str().parse().ok();
            let vacated = address.filter(|own| !may_have_a_new_holder(request, *own));
            let is_it = |node: &Node| {
                node.name == *name
                    || address.is_some_and(|own| node.holds(own))
                    || node.short_hostname().eq_ignore_ascii_case(name.as_str())
            };
            let mut members = diagnosis.members.iter().map(|(member, _)| member);
            consent.fenced.contains(name)
                || inventory.nodes.iter().any(is_it)
                || vacated.is_some_and(|old| arrivals.contains_key(&old))
                || members.any(|own| {
                    own.name.as_ref() == Some(name)
                        || vacated.is_some_and(|old| own.peers.contains(&old))
                })
        };
        let open = known.iter().filter(|name| !is_accounted_for(name)).cloned();
        let (addresses, mut nodes): (Vec<_>, Vec<_>) =
            open.partition(|name| name.as_str().parse::<IpAddr>().is_ok());
        // A silent address may be the new one of a member that is absent.
        if addresses.len() > diagnosis.absent().count() {
            nodes.extend(addresses);
        }
        let repointed =
            self.targets.iter().find(|own| own.before().endpoint != own.after().endpoint);
        let old_endpoint = repointed.and_then(|target| target.before().endpoint_address());
        let old_gateway = repointed.and_then(|target| {
            let (mut old, new) = (
                target.node.config.default_gateways().into_iter(),
                target.config.default_gateways(),
            );
            old.find(|gateway| !new.contains(gateway))
        });
        if !nodes.is_empty() {
            self.findings.push(Finding::Unreached { nodes, old_endpoint, old_gateway });
        } else if self.targets.iter().any(|own| own.config != own.node.config)
            && !inventory.discovery
            && inventory.kubernetes.is_err()
        {
            let workers = inventory.nodes.iter().filter(|node| !node.is_control_plane());
            self.findings.push(Finding::WorkersUncertain {
                found: workers.map(|node| node.name.clone()).collect(),
            });
        }
    }
}

/// Whether the operator may mean another node by an address that a member once had.
fn may_have_a_new_holder(request: &Rescue<'_>, address: IpAddr) -> bool {
    let pairs = || request.mapping.into_iter().flat_map(Mapping::address_pairs);
    let mut held = request.inventory.nodes.iter().flat_map(|node| &node.addresses);
    let may_be_leased = pairs().all(|(old, _)| old != address)
        && held.any(|own| own.origin == Origin::Dhcp && own.net.contains(&address));
    request.named.contains(&address) && (may_be_leased || pairs().any(|(_, new)| new == address))
}

/// A pair for a whole subnet only guesses at a node's address, so it cannot be wrong.
fn contradictions(mapping: &Mapping, diagnosis: &Diagnosis<'_>) -> Vec<Finding> {
    let of_members = diagnosis.readdressed().flat_map(|(member, node)| {
        let pairs = mapping.address_pairs().filter(|(old, _)| member.peers.contains(old));
        pairs
            .filter(|&(old, new)| !node.holds(old) && !node.holds(new))
            .map(move |pair| (pair, node))
    });
    let finding = |((old, new), node): (_, &Node)| Finding::Contradicted {
        line: mapping.pair_for(Value::Address(old)).map_or(0, |pair| pair.line),
        old,
        new,
        node: node.name.clone(),
        actual: node.address,
    };
    of_members.map(finding).collect()
}

fn repair<'a>(
    target: &mut Target<'a>,
    request: &Rescue<'a>,
    mapping: &Mapping,
) -> Result<(), ConfigError> {
    let node = target.node;
    // The node may still have what that rescue gave it for a while.
    if let Some(end) = request.unfinished.filter(|end| end.book.purpose == Purpose::Rescue) {
        *target = end.target(request.inventory, node);
        let rewritten = rewrite(&target.config, mapping)?;
        (target.config, target.changes) = (rewritten.config, rewritten.changes);
    }
    if node.short_hostname() != node.name.as_str() {
        target.config = target.config.with_hostname(node.name.as_str())?;
        target.pins.retain(|pin| !matches!(pin, Pin::Hostname(_)));
        target.pins.push(Pin::Hostname(node.name.to_string()));
    }
    let peers =
        BTreeSet::from_iter(actual_peers(node).into_iter().map(|own| target.successor(own)));
    if node.is_control_plane() && target.peers() != peers && !target.pins.contains(&Pin::Patch) {
        let peers = Vec::from_iter(peers);
        target.config = target.config.with_etcd_advertising(&peers, &peers)?;
        target.pins.push(Pin::EtcdAddress);
    }
    if lacks_kubelet_address(node, &target.config) {
        target.config = target.config.with_kubelet_addresses(&[target.to()])?;
        target.pins.push(Pin::KubeletAddress);
    }
    Ok(())
}

pub(super) fn outdated(targets: &[Target<'_>]) -> Option<Symptom> {
    let stale = Vec::from_iter(targets.iter().filter(|target| !target.changes.is_empty()));
    let addresses =
        stale.iter().flat_map(|target| &target.changes).map(|change| change.old.clone());
    let nodes = stale.iter().map(|target| target.name().clone()).collect();
    (!stale.is_empty()).then(|| Symptom::Outdated { nodes, addresses: addresses.collect() })
}
