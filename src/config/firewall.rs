//! The ingress firewall: whom it lets in, and how to widen it for the time of a move.

use std::fmt;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;

use super::yaml::{Node, Yaml};
use super::{ConfigError, MachineConfig, identity};

const RULE: &str = "NetworkRuleConfig";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Protocol {
    Tcp,
    Udp,
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Tcp => "TCP",
            Self::Udp => "UDP",
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Firewall {
    blocks_by_default: bool,
    rules: Vec<Rule>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Rule {
    protocol: Option<Protocol>,
    ports: Vec<RangeInclusive<u16>>,
    sources: Vec<IpNet>,
}

impl Firewall {
    pub(super) fn read(yaml: &Yaml) -> Self {
        let action = yaml.root("NetworkDefaultActionConfig").at("ingress").text();
        let rule = |(_, root): (_, &Node)| Rule {
            protocol: match root.at("portSelector.protocol").text() {
                Some(name) if name.eq_ignore_ascii_case("tcp") => Some(Protocol::Tcp),
                Some(name) if name.eq_ignore_ascii_case("udp") => Some(Protocol::Udp),
                _ => None,
            },
            ports: root.at("portSelector.ports").items().iter().filter_map(ports).collect(),
            sources: admitted(root.at("ingress").items()),
        };
        Self {
            blocks_by_default: action.is_some_and(|action| action.eq_ignore_ascii_case("block")),
            rules: yaml.all(RULE).map(rule).collect(),
        }
    }

    /// Whether the firewall lets everything in.
    pub fn is_open(&self) -> bool {
        !self.blocks_by_default && self.rules.is_empty()
    }

    /// Whether a new connection from another machine gets through. Where the default is to
    /// accept, a rule still drops every source that it does not name on its ports.
    pub fn allows(&self, source: IpAddr, protocol: Protocol, port: u16) -> bool {
        let mut verdicts = (self.rules.iter())
            .filter(|rule| rule.protocol == Some(protocol))
            .filter(|rule| rule.ports.iter().any(|ports| ports.contains(&port)))
            .map(|rule| rule.sources.iter().any(|net| net.contains(&source)));
        if self.blocks_by_default { verdicts.any(|ok| ok) } else { verdicts.all(|ok| ok) }
    }
}

impl MachineConfig {
    /// Makes every rule also admit what the rule of that name in `other` admits, and no more.
    pub fn with_firewall_of(&self, other: &Self) -> Result<Self, ConfigError> {
        self.edited(|yaml| {
            for (path, rule) in self.yaml.all(RULE) {
                let twin = other.yaml.all(RULE).find(|(_, twin)| identity(twin) == identity(rule));
                if let Some((_, twin)) = twin {
                    let both = union(rule.at("ingress").items(), twin.at("ingress").items());
                    yaml.set(&path.at("ingress"), &Node::list(both))?;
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
