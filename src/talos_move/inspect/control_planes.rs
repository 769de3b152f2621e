//! New connections to the control planes of a runbook, wherever they are just now.

use std::net::IpAddr;

use futures::FutureExt;
use futures::future::{join_all, select_ok};

use super::{Session, mark};
use crate::clients::Computer;
use crate::clients::talos::{Client, Error};
use crate::model::Mark;
use crate::talos_move::runbook::{Machine, Runbook};

#[derive(Debug)]
pub struct ControlPlanes {
    pub computer: Computer,
    pub machines: Vec<Machine>,
}

impl ControlPlanes {
    pub fn of(computer: &Computer, book: &Runbook) -> Self {
        let machines = book.control_planes().map(|(_, own)| own.clone()).collect();
        Self { computer: computer.clone(), machines }
    }

    pub async fn mark(&self) -> Option<Mark> {
        mark::newest(&self.reachable().await).await
    }

    pub async fn reachable(&self) -> Vec<Client> {
        join_all(self.machines.iter().map(|own| self.dial(own)))
            .await
            .into_iter()
            .flatten()
            .collect()
    }

    /// At whichever of its addresses it answers first.
    pub async fn dial(&self, machine: &Machine) -> Result<Client, Error> {
        let at =
            async |address: IpAddr| match Session::open(&self.computer, &address.into()).await? {
                session if session.id == machine.id => Ok(session.client),
                _ => Err(Error::Unreachable(format!("another node has {address}"))),
            };
        Ok(select_ok(machine.addresses().into_iter().map(|own| at(own).boxed_local())).await?.0)
    }
}
