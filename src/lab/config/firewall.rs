//! The ingress firewall: its documents, and the nftables ruleset that they stand for.

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use serde::Deserialize;

use super::field::{Documents, Field, word};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Firewall {
    default: Action,
    rules: Vec<Rule>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    #[default]
    Accept,
    Block,
}

#[derive(Clone, Debug, PartialEq)]
struct Rule {
    protocol: String,
    ports: Vec<(u16, u16)>,
    /// Subnets, each with its exception.
    sources: Vec<(IpNet, Option<IpNet>)>,
}

impl Firewall {
    pub fn read(documents: &Documents) -> Result<Self> {
        let mut firewall = Self::default();
        for document in &documents.others {
            match document.path.as_str() {
                "NetworkDefaultActionConfig" => firewall.default = document.get("ingress")?,
                "NetworkRuleConfig" => firewall.rules.push(Rule::read(document)?),
                _ => {}
            }
        }
        Ok(firewall)
    }

    pub fn is_active(&self) -> bool {
        *self != Self::default()
    }

    /// A script for `nft -f` that replaces whatever was there, in one step.
    pub fn ruleset(&self) -> String {
        let mut ingress = vec!["iifname lo accept".to_owned()];
        let mut chains = String::new();
        if self.default == Action::Block {
            // Connections that exist survive, which hides a lock-out until the next dial.
            ingress.push("ct state established,related accept; ct state invalid drop".into());
            ingress.push("meta l4proto { icmp, ipv6-icmp } accept".into());
        }
        for (number, rule) in self.rules.iter().enumerate() {
            // Even where the default is to accept, a rule shuts out all sources but its own.
            let (listed, others) = match self.default {
                Action::Block => ("accept", "return"),
                Action::Accept => ("return", "drop"),
            };
            let sources = rule.sources.iter().map(|(subnet, except)| {
                let from = if subnet.addr().is_ipv4() { "ip saddr" } else { "ip6 saddr" };
                let except =
                    except.map(|net| format!("{from} != {}", net.trunc())).unwrap_or_default();
                format!("{from} {} {except} {listed}; ", subnet.trunc())
            });
            chains +=
                &format!("chain rule{number} {{ {}{others}; }}\n", sources.collect::<String>());
            ingress.extend(rule.ports.iter().map(|(first, last)| {
                format!("meta l4proto {} th dport {first}-{last} jump rule{number}", rule.protocol)
            }));
        }
        let policy = if self.default == Action::Block { "drop" } else { "accept" };
        format!(
            "flush ruleset\ntable inet talos {{\n{chains}chain ingress {{\n\
             type filter hook input priority 0; policy {policy};\n{}\n}}\n}}\n",
            ingress.join("\n")
        )
    }
}

impl Rule {
    fn read(document: &Field) -> Result<Self> {
        let protocol: String = document.require("portSelector.protocol")?;
        ensure!(
            ["tcp", "udp", "icmp", "icmpv6"].contains(&&*protocol),
            "{protocol} is not a protocol"
        );
        let range = |item: &Field| {
            let text = word(item.value);
            let (first, last) = text.split_once('-').unwrap_or((&text, &text));
            let range = first.trim().parse().ok().zip(last.trim().parse().ok());
            range
                .filter(|(first, last)| first <= last)
                .with_context(|| format!("invalid port range: {text}"))
        };
        let source = |item: &Field| Ok((item.require("subnet")?, item.optional("except")?));
        let ports = document.map("portSelector.ports", range)?;
        let sources = document.map("ingress", source)?;
        ensure!(!ports.is_empty(), "portSelector.ports is required");
        Ok(Self { protocol, ports, sources })
    }
}
