//! Which clusters and machines the operator means.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};

use crate::capi::Management;
use crate::capi::inventory::Inventory;
use crate::model::{Id, Object, list};

#[derive(Debug, clap::Args)]
pub struct Choice {
    /// Change this cluster; may be repeated [default: all that use a pool in the mapping]
    #[arg(long, value_name = "[NAMESPACE/]NAME", conflicts_with_all = ["selector", "all"])]
    cluster: Vec<String>,

    /// Change the clusters with these labels, one after another
    #[arg(long, short = 'l', value_name = "LABELS", conflicts_with = "all")]
    selector: Option<String>,

    /// Change all clusters, one after another
    #[arg(long)]
    all: bool,

    /// Give only these machines the new range, such as machinedeployment/edge; may be repeated
    #[arg(long, value_name = "KIND/[NAMESPACE/]NAME")]
    only: Vec<String>,
}

impl Choice {
    pub async fn clusters(
        &self,
        management: &Management,
        inventory: &Inventory,
    ) -> Result<Option<BTreeSet<Id>>> {
        let all: Vec<_> = inventory.of_kind("Cluster").map(Object::id).collect();
        if let Some(labels) = &self.selector {
            ensure!(
                !labels.trim().is_empty(),
                "--selector is empty; to change every cluster, pass --all"
            );
            let found = management.clusters_labelled(labels).await.context("--selector")?;
            ensure!(!found.is_empty(), "--selector {labels} matches no cluster");
            return Ok(Some(found));
        }
        if self.cluster.is_empty() {
            return Ok(self.all.then(|| all.into_iter().collect()));
        }
        self.cluster
            .iter()
            .map(|name| one("--cluster", name, &all))
            .collect::<Result<_>>()
            .map(Some)
    }

    pub fn owners(
        &self,
        inventory: &Inventory,
        clusters: Option<&BTreeSet<Id>>,
    ) -> Result<BTreeSet<Id>> {
        let find = |word: &String| {
            let Some((kind, name)) = word.split_once('/') else {
                bail!("--only {word}: say what it is, as in machinedeployment/{word}");
            };
            let owners = inventory.owners.iter().filter(|owner| {
                owner.id.kind.eq_ignore_ascii_case(kind)
                    && clusters.is_none_or(|chosen| chosen.contains(&owner.cluster))
            });
            one(
                &format!("--only {kind}"),
                name,
                &owners.map(|owner| owner.id.clone()).collect::<Vec<_>>(),
            )
        };
        self.only.iter().map(find).collect()
    }
}

pub fn one(flag: &str, name: &str, among: &[Id]) -> Result<Id> {
    let found: Vec<_> = among.iter().filter(|id| id.name == name || id.path() == name).collect();
    match found.as_slice() {
        [id] => Ok((*id).clone()),
        [] => bail!(
            "{flag}: there is no {name}; the choices are {}",
            list(among.iter().map(Id::path))
        ),
        _ => bail!("{flag}: {name} could be any of {}", list(found.iter().map(|id| id.path()))),
    }
}
