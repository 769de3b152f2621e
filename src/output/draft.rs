//! A mapping to start from, so that the operator edits and never has to remember.

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::{bail, ensure};
use ipnet::IpNet;

use crate::mapping::{Mapping, Value};
use crate::model::list;
use crate::talos_move::inventory::{Inventory, Origin};
use crate::talos_move::plan::Uses;

/// Not an address, so the mapping is refused until it is replaced.
const UNDECIDED: &str = "NEW-ADDRESS";

/// Everything is kept, except what lies in the nodes' subnet of each family in `to`. Where they have
/// several, `from` says which.
pub fn mapping_draft(
    inventory: &Inventory,
    from: &[IpNet],
    to: &[IpNet],
) -> anyhow::Result<String> {
    let mut moves: Vec<(IpNet, IpNet)> = Vec::new();
    for new in to {
        let old = old_subnet(inventory, from, *new)?;
        ensure!(
            moves.iter().all(|(other, _)| *other != old),
            "--to takes one subnet for each IP family"
        );
        moves.push((old, *new));
    }
    if let Some(unused) = from.iter().find(|own| moves.iter().all(|(old, _)| old != *own)) {
        bail!("--from {unused} needs a --to of its own IP family");
    }
    let pairs: String = moves.iter().map(|(old, new)| format!("{old} -> {new}\n")).collect();
    let mapping = if moves.is_empty() {
        Mapping::from_addresses([])
    } else {
        Mapping::parse("--to", pairs.as_bytes())
    }?;

    let uses = Uses::of(inventory);
    let subnets =
        uses.subnets.iter().filter(|(subnet, _)| subnet.prefix_len() > 0).map(|(subnet, used)| {
            let new = match mapping.subnet(*subnet) {
                Some(moved) => yaml(moved.to),
                None if mapping.misfit(Value::Subnet(*subnet)).is_some() => "NEW-SUBNET".into(),
                None => "keep".into(),
            };
            (format!("{}: {new}", yaml(subnet)), used)
        });
    let is_real = |address: &IpAddr| !address.is_loopback() && !address.is_unspecified();
    let mut hosts: Vec<_> = uses.hosts.iter().filter(|(address, _)| is_real(address)).collect();
    hosts.sort_by_key(|(_, used)| (used.holder.is_none(), !used.is_ours()));
    let hosts = hosts.into_iter().map(|(address, used)| {
        let new = match mapping.address(*address) {
            Some(moved) => yaml(moved.to),
            None if mapping.does_not_fit(*address).is_some() => UNDECIDED.into(),
            None => "keep".into(),
        };
        (format!("{}: {new}", yaml(address)), used)
    });
    let lines: Vec<_> = subnets.chain(hosts).collect();
    let width = lines.iter().map(|(pair, _)| pair.len()).max().unwrap_or(0);

    let mut text = format!(
        "# Every address that cluster {} uses. On the right, put the new one, or `keep`.\n\
         # An address wins over its subnet. Check the result with `reip plan`.\n",
        inventory.cluster.name
    );
    text.extend(
        inventory
            .missing
            .iter()
            .map(|missing| format!("# Left out: {} ({})\n", missing.name, missing.error)),
    );
    if !inventory.discovery {
        text += "# Cluster discovery is off, so workers may be missing: add their addresses, or use -n.\n";
    }
    text += "addresses:\n";
    text.extend(lines.iter().map(|(pair, used)| format!("  {pair:width$}  # {used}\n")));
    text += "\n# Each of these replaces the whole setting on every node:\n\
             # nameservers: [ADDRESS]\n# ntp: [HOST]\n# endpoint: https://HOST:6443\n";
    let mut own = inventory.nodes.iter().flat_map(|node| &node.addresses);
    if own.any(|own| own.origin == Origin::Dhcp) {
        text += "\n# Addresses from DHCP become static. To change the reservations instead:\n\
                 # dhcp: keep\n";
    }
    Ok(text)
}

fn old_subnet(inventory: &Inventory, from: &[IpNet], new: IpNet) -> anyhow::Result<IpNet> {
    let is_kin = |net: &IpNet| net.addr().is_ipv4() == new.addr().is_ipv4();
    let addresses = inventory.nodes.iter().flat_map(|node| &node.addresses);
    let mut all = BTreeSet::from_iter(addresses.map(|own| own.net.trunc()).filter(is_kin));
    if let Some(chosen) = from.iter().copied().find(is_kin) {
        ensure!(
            all.contains(&chosen),
            "--from {chosen}: no node is in that subnet. They are in {}",
            list(&all)
        );
        return Ok(chosen);
    }
    // A single address, as on a loopback device, is no network to move.
    if all.iter().any(|net| net.prefix_len() < net.max_prefix_len()) {
        all.retain(|net| net.prefix_len() < net.max_prefix_len());
    }
    match Vec::from_iter(all)[..] {
        [] => bail!("--to {new}: the nodes have no address of that family"),
        [only] => Ok(only),
        ref several => bail!(
            "the nodes are in {}. Say with --from SUBNET which of them is to become {new}",
            list(several)
        ),
    }
}

/// Colons need quotes.
fn yaml(value: impl ToString) -> String {
    let text = value.to_string();
    if text.contains(':') { format!("\"{text}\"") } else { text }
}
