//! Proves that Kubernetes works at the new addresses.

mod checks;
mod evidence;

use super::backups::Backups;
use super::desired::{Addresses, DesiredState};
use super::read::Access;
use crate::clients::kube;
use crate::model::Check;

pub async fn run(
    access: &Access,
    addresses: &Addresses,
    desired: &DesiredState,
    backups: &Backups,
) -> Result<Vec<Check>, kube::Error> {
    let evidence = evidence::gather(access, addresses, desired, backups.token()).await?;
    Ok(checks::all(addresses, desired, &evidence))
}
