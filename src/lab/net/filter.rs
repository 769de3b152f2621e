//! What the switch drops: the firewalls and breakages that lie between machines, not in them.

use std::net::IpAddr;

use ipnet::IpNet;

use super::Port;

#[derive(Clone, Debug, PartialEq)]
pub enum Barrier {
    /// Lets nothing from `from` reach the machine, but for one TCP port.
    Shut { from: IpAddr, to: Port, except: Option<u16> },
}

/// A script for `nft -f` that replaces whatever was there, in one step.
pub fn ruleset(barriers: &[Barrier]) -> String {
    let rules: Vec<_> = barriers.iter().flat_map(Barrier::rules).collect();
    format!(
        "flush ruleset\ntable bridge lab {{\nchain wire {{\n\
         type filter hook forward priority 0; policy accept;\n{}\n}}\n}}\n",
        rules.join("\n")
    )
}

impl Barrier {
    fn rules(&self) -> Vec<String> {
        match self {
            Self::Shut { from, to, except } => {
                let path = format!("oifname {} {}", to.name(), matching("saddr", *from));
                let open = except.map(|port| format!("{path} tcp dport != {port} drop"));
                vec![open.unwrap_or(format!("{path} meta l4proto tcp drop"))]
            }
        }
    }
}

fn matching(field: &str, net: impl Into<IpNet>) -> String {
    let net = net.into().trunc();
    format!("{} {field} {net}", if net.addr().is_ipv4() { "ip" } else { "ip6" })
}
