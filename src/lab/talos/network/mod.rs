//! Makes the node's namespace agree with its config: addresses, routes and firewall.

pub mod time;
pub mod vip;

use std::collections::BTreeSet;
use std::net::IpAddr;

use crate::lab::config::Firewall;
use crate::lab::host::tools;
use crate::lab::net::{Claim, Device, Stack};
use crate::lab::node::layers::{Layers, OnLink, Spec};
use crate::lab::node::{Node, State};

pub async fn control(node: Node, stack: Stack) {
    let inputs = |state: &State| (state.config.updates, state.vips.clone(), state.renewals);
    let mut enforced = Firewall::default();
    loop {
        let (seen, config, old) =
            node.read(|state| (inputs(state), state.config(), state.network.clone()));
        if config.firewall != enforced {
            node.report(tools::load_rules(config.firewall.ruleset()).await);
            enforced = config.firewall.clone();
        }
        let new = Layers::resolve(&config, &node.provided.lock(), &seen.1, old.default_address);
        reconcile(&node, &stack, &old, &new).await;
        node.env.record(&node.hardware.spec.name, claim(&node, &new, &seen.1));
        if new.held() != old.held() {
            node.log(format_args!("addresses: {:?}", new.held()));
        }
        node.update(|state| state.adopt_network(new));
        node.until(|state| inputs(state) != seen).await;
    }
}

/// Adds everything again after removing: Linux drops secondary addresses and routes along with the
/// address that they depend on.
async fn reconcile(node: &Node, stack: &Stack, old: &Layers, new: &Layers) {
    let (addresses, routes) = (present(&new.addresses), present(&new.routes));
    for (device, route) in present(&old.routes).into_iter().filter(|route| !routes.contains(route))
    {
        node.report(stack.remove_route(device, route).await);
    }
    let before: BTreeSet<_> = present(&old.addresses).into_iter().collect();
    for &(device, net) in before.iter().filter(|address| !addresses.contains(address)) {
        node.report(stack.remove_address(device, net).await);
    }
    for (device, net) in addresses {
        node.report(stack.add_address(device, net).await);
        let is_new_vip =
            !before.contains(&(device, net)) && node.read(|state| state.vips.contains(&net.addr()));
        if let (true, IpAddr::V4(vip)) = (is_new_vip, net.addr()) {
            node.report(Stack::announce(vip));
        }
    }
    for (device, route) in routes {
        node.report(stack.add_route(device, route).await);
    }
}

fn present<T: Copy>(specs: &[Spec<OnLink<T>>]) -> Vec<(Device, T)> {
    specs.iter().filter_map(|spec| Some((spec.value.device?, spec.value.item))).collect()
}

fn claim(node: &Node, network: &Layers, vips: &BTreeSet<IpAddr>) -> Claim {
    let on_wire = present(&network.addresses).into_iter().filter(|(on, _)| *on == Device::Wire);
    let own = on_wire.map(|(_, net)| net).filter(|net| !vips.contains(&net.addr())).collect();
    Claim { fixed_at: node.hardware.fixed_at, own, shared: vips.clone() }
}
