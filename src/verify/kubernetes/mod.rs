//! Proves that Kubernetes works at the new addresses.

mod checks;
mod evidence;

use super::{Check, Outcome};
use crate::kube;
use crate::runbook::Runbook;
use crate::state::{Keepsakes, Store};
use crate::survey::Fleet;
use crate::survey::kubernetes::Access;

pub async fn run(store: &Store<Runbook>, fleet: &Fleet) -> Vec<Check> {
    let book = store.state().run.plan.clone();
    if book.kubernetes.is_none() {
        return unchecked("it did not answer when the plan was made");
    }
    let keepsakes = Keepsakes::within(&store.folder());
    let checks = async { through(&fleet.kubernetes.access().await?, &book, &keepsakes).await };
    checks.await.unwrap_or_else(|error| unchecked(&error.to_string()))
}

pub async fn through(
    access: &Access,
    book: &Runbook,
    keepsakes: &Keepsakes,
) -> Result<Vec<Check>, kube::Error> {
    let Some(aim) = &book.kubernetes else { return Ok(Vec::new()) };
    Ok(checks::all(book, aim, &evidence::gather(access, book, aim, keepsakes.token()).await?))
}

fn unchecked(why: &str) -> Vec<Check> {
    let detail =
        format!("Nodes, endpoints, certificates, tokens and ranges were not checked: {why}");
    vec![Check { claim: "Kubernetes works", outcome: Outcome::Unproven, detail }]
}
