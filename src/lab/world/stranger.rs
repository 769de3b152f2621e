//! Machines that are not the cluster's, at addresses that the cluster wants.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::Result;
use ipnet::IpNet;

use super::{Machine, World};
use crate::lab::generate::{self, Secrets};
use crate::lab::net::{Claim, Device, Namespace, Port};
use crate::lab::scenario::{Network, Node, Site};

#[derive(Debug)]
pub enum Stranger {
    Host { name: String, port: Port, namespace: Namespace },
    Talos(Arc<Machine>),
}

impl Stranger {
    pub async fn host(world: &World, number: u8, address: IpAddr) -> Result<Self> {
        let (name, net, network) = place(world, number, address)?;
        let (port, namespace) = (Port::Machine(number), Namespace::new(&name).await?);
        world.switch.plug(port, &namespace.stack).await?;
        world.switch.patch(port, Some(network.site)).await?;
        let stack = namespace.stack.clone();
        namespace.spawn(async move { stack.connect().await }).await??;
        namespace.stack.add_address(Device::Wire, net).await?;
        world.stake(
            &name,
            Claim { fixed_at: Some(network.site), own: [net].into(), ..Claim::default() },
        );
        Ok(Self::Host { name, port, namespace })
    }

    /// The only control plane of a cluster with other secrets, waiting to be bootstrapped.
    pub async fn talos(world: &Arc<World>, number: u8, address: IpAddr) -> Result<Self> {
        let (name, net, network) = place(world, number, address)?;
        let node = Node::control_plane(name, net);
        let theirs =
            world.scenario.alone(node.clone(), Network { site: Site::Old, ..network.clone() });
        let config = generate::machine_config(&theirs, &node, &Secrets::new()?)?;
        let mut machine = Machine::new(world, number, &node, &config)?;
        machine.fixed_at = Some(network.site);
        let machine = Arc::new(machine);
        machine.power_on(world, None).await;
        machine.next_console(None).await?.until_api_answers().await;
        Ok(Self::Talos(machine))
    }

    pub async fn leave(self, world: &World) -> Result<()> {
        match self {
            Self::Talos(machine) => drop(machine.power_off().await),
            Self::Host { name, port, namespace } => {
                world.switch.unplug(port).await?;
                world.claims.release(&name);
                namespace.close().await;
            }
        }
        Ok(())
    }
}

fn place(world: &World, number: u8, address: IpAddr) -> Result<(String, IpNet, &Network)> {
    let network = world.scenario.network_around(address)?;
    Ok((format!("stranger-{number}"), IpNet::new(address, network.subnet.prefix_len())?, network))
}
