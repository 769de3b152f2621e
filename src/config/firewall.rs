//! The ingress firewall: whom it lets in, and how to widen it for the time of a move.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use derive_more::Display;
use ipnet::IpNet;

use super::{ConfigError, MachineConfig, identity};
use crate::model::yaml::{Node, Yaml};

const DEFAULT_ACTION: &str = "NetworkDefaultActionConfig";
const RULE: &str = "NetworkRuleConfig";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display(rename_all = "UPPERCASE")]
pub enum Protocol {
    Tcp,
    Udp,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Firewall {
    blocks_by_default: bool,
    rules: Vec<Rule>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Rule {
    protocol: Option<Protocol>,
    ports: Vec<RangeInclusive<u16>>,
    /// As written.
    subnets: Vec<IpNet>,
    /// Without the exceptions.
    sources: Vec<IpNet>,
}

impl Rule {
    fn read(root: &Node) -> Self {
        let ingress = root.at("ingress").items();
        Self {
            protocol: match root.at("portSelector.protocol").text() {
                Some(name) if name.eq_ignore_ascii_case("tcp") => Some(Protocol::Tcp),
                Some(name) if name.eq_ignore_ascii_case("udp") => Some(Protocol::Udp),
                _ => None,
            },
            ports: root.at("portSelector.ports").items().iter().filter_map(ports).collect(),
            subnets: ingress.iter().filter_map(|entry| entry.at("subnet").parsed()).collect(),
            sources: admitted(ingress),
        }
    }

    fn admits(&self, source: IpAddr) -> bool {
        self.sources.iter().any(|net| net.contains(&source))
    }

    fn shares_a_port(&self, other: &Self) -> bool {
        let meets = |a: &RangeInclusive<u16>| {
            other.ports.iter().any(|b| a.start() <= b.end() && b.start() <= a.end())
        };
        self.protocol == other.protocol && self.ports.iter().any(meets)
    }
}

impl Firewall {
    pub(super) fn read(yaml: &Yaml) -> Self {
        let action = yaml.root(DEFAULT_ACTION).at("ingress").text();
        Self {
            blocks_by_default: action.is_some_and(|action| action.eq_ignore_ascii_case("block")),
            rules: yaml.all(RULE).map(|(_, root)| Rule::read(root)).collect(),
        }
    }

    /// Whether the firewall lets everything in.
    pub fn is_open(&self) -> bool {
        !self.blocks_by_default && self.rules.is_empty()
    }

    /// Whether a new connection from another machine gets through. Where the default is to
    /// accept, a rule still drops every source that it does not name on its ports.
    pub fn allows(&self, source: IpAddr, protocol: Protocol, port: u16) -> bool {
        let mut verdicts = self.rules_on(protocol, port).map(|rule| rule.admits(source));
        if self.blocks_by_default { verdicts.any(|ok| ok) } else { verdicts.all(|ok| ok) }
    }

    pub fn has_rule_on(&self, protocol: Protocol, port: u16) -> bool {
        self.rules_on(protocol, port).next().is_some()
    }

    /// The subnet by which a rule on this port admits the source.
    pub fn subnet_for(&self, source: IpAddr, protocol: Protocol, port: u16) -> Option<IpNet> {
        let rules = self.rules_on(protocol, port).filter(|rule| rule.admits(source));
        rules.flat_map(|rule| &rule.subnets).find(|net| net.contains(&source)).copied()
    }

    fn rules_on(&self, protocol: Protocol, port: u16) -> impl Iterator<Item = &Rule> {
        self.rules.iter().filter(move |rule| {
            rule.protocol == Some(protocol) && rule.ports.iter().any(|ports| ports.contains(&port))
        })
    }
}

impl MachineConfig {
    /// Makes the firewall also admit what that of `other` admits. Rules pair up by name, or, where
    /// a patch adds or removes one, by port.
    pub fn with_firewall_of(&self, other: &Self) -> Result<Self, ConfigError> {
        let (ours, theirs) = (&self.settings.firewall, &other.settings.firewall);
        if ours == theirs || ours.is_open() {
            return Ok(self.clone());
        }
        let their_rules = || other.yaml.all(RULE).map(|(_, root)| root).zip(&theirs.rules);
        self.edited(|yaml| {
            let (mut widened, mut unpaired) = (Vec::new(), Vec::new());
            for ((path, root), rule) in self.yaml.all(RULE).zip(&ours.rules) {
                let has_same_name = |other: &Node| identity(other) == identity(root);
                let is_alone = !their_rules().any(|(other, _)| has_same_name(other));
                let is_new = |other: &Node| {
                    self.yaml.all(RULE).all(|(_, own)| identity(own) != identity(other))
                };
                let partners = their_rules().filter(|(node, other)| {
                    has_same_name(node) || (other.shares_a_port(rule) && (is_alone || is_new(node)))
                });
                let partners: Vec<_> = partners.collect();
                if partners.is_empty() && !theirs.blocks_by_default {
                    unpaired.push(path.clone());
                }
                let both =
                    partners.iter().fold(root.at("ingress").items().to_vec(), |all, (other, _)| {
                        union(&all, other.at("ingress").items())
                    });
                widened.push((path.at("ingress"), Node::list(both)));
            }
            yaml.set_lists(&widened)?;
            // Nothing guards these ports on the other side.
            unpaired.iter().rev().try_for_each(|path| yaml.remove(path))?;
            if ours.blocks_by_default
                && !theirs.blocks_by_default
                && let Some(action) = yaml.find(DEFAULT_ACTION)
            {
                yaml.set(&action.at("ingress"), &Node::string("accept"))?;
            }
            Ok(())
        })
    }

    /// Makes every rule that admits one of `like` admit `guest` too.
    pub fn admitting(&self, guest: IpAddr, like: &[IpAddr]) -> Result<Self, ConfigError> {
        let entry = [Node::map([("subnet", Node::string(IpNet::from(guest)))])];
        self.edited(|yaml| {
            for ((path, root), rule) in self.yaml.all(RULE).zip(&self.settings.firewall.rules) {
                if like.iter().any(|source| rule.admits(*source)) {
                    let wider = union(root.at("ingress").items(), &entry);
                    yaml.set(&path.at("ingress"), &Node::list(wider))?;
                }
            }
            Ok(())
        })
    }
}

fn union(ours: &[Node], theirs: &[Node]) -> Vec<Node> {
    let wanted = IpNet::aggregate(&[admitted(ours), admitted(theirs)].concat());
    if admitted(ours) == wanted {
        return ours.to_vec();
    }
    let added = theirs.iter().filter(|entry| !ours.contains(entry));
    let joined: Vec<_> = ours.iter().chain(added).cloned().collect();
    if admitted(&joined) == wanted {
        return joined;
    }
    // An exception on one side would cut into the other, so spell the sources out.
    wanted.iter().map(|net| Node::map([("subnet", Node::string(net))])).collect()
}

/// The sources of a rule, in a form that is equal for equal sets. In Talos an `except` holds
/// for the whole rule, not only for the subnet beside it.
fn admitted(ingress: &[Node]) -> Vec<IpNet> {
    let nets = |key| ingress.iter().filter_map(move |entry| entry.at(key).parsed::<IpNet>());
    let subnets = nets("subnet").map(|net| net.trunc()).collect();
    IpNet::aggregate(&nets("except").fold(subnets, |nets: Vec<_>, hole| {
        nets.into_iter().flat_map(|net| without(net, hole)).collect()
    }))
}

fn without(net: IpNet, hole: IpNet) -> Vec<IpNet> {
    if hole.contains(&net) {
        Vec::new()
    } else if net.contains(&hole) {
        let halves = net.subnets(net.prefix_len() + 1).into_iter().flatten();
        halves.flat_map(|half| without(half, hole)).collect()
    } else {
        vec![net]
    }
}

fn ports(node: &Node) -> Option<RangeInclusive<u16>> {
    let text = node.text()?;
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(first.trim().parse().ok()?..=last.trim().parse().ok()?)
}
