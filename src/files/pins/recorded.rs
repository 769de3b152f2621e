//! The pins that a move's state file shows.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use super::{Form, Pin, SERVICE_ACCOUNT};
use crate::config::MachineConfig;
use crate::files::Request;
use crate::model::Digest;
use crate::model::yaml::Yaml;
use crate::state::{self, StoreError};
use crate::talos_move::runbook::{ConfigStage, Runbook};

/// Compares each node's config before the move with the one after it.
pub fn recorded(request: &Request) -> Result<Option<BTreeSet<Pin>>, StoreError> {
    let (state, folder) = state::peek::<Runbook>(request.state_file)?;
    let first = &state.runs().next().unwrap_or(&state.run).plan;
    let mut addresses = first.machines.values().flat_map(|machine| &machine.before);
    if !addresses.any(|own| request.mapping.interface(*own).is_some())
        && request.mapping.endpoint().is_none()
    {
        return Ok(None);
    }
    let files = fs::read_dir(&folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let texts = files
        .filter(|path| path.extension().is_some_and(|ending| ending == "yaml"))
        .filter_map(|path| fs::read_to_string(path).ok());
    let texts: BTreeMap<_, _> = texts.map(|text| (Digest::of(&text), text)).collect();
    let config = |digest: Option<&Digest>| {
        let config = digest
            .and_then(|digest| texts.get(digest))
            .and_then(|text| MachineConfig::parse(text).ok());
        config.ok_or_else(|| StoreError::Incomplete(folder.clone()))
    };
    let mut pins = BTreeSet::new();
    for (node, machine) in &state.run.plan.machines {
        let before = config(
            first.machines.get(node).unwrap_or(machine).configs.get(&ConfigStage::Original),
        )?;
        let after = config(machine.configs.get(&ConfigStage::Final))?;
        let form = |kind| if after.text().contains(kind) { Form::Document } else { Form::V1alpha1 };
        let (old, new) = (before.settings(), after.settings());
        let mut flags = new.token_flags.clone();
        flags.retain(|flag, _| !old.token_flags.contains_key(flag));
        pins.extend(
            (!flags.is_empty())
                .then(|| Pin::Issuer { flags, form: form("kind: KubeAPIServerConfig") }),
        );
        // The move leaves this issuer alone, but a generator takes it from the endpoint.
        let is_apart = |url: &String| new.endpoint.as_ref().is_none_or(|it| it.as_str() != url);
        let issuer = (old.endpoint != new.endpoint).then(|| issuer_of(&after)).flatten();
        pins.extend(issuer.filter(is_apart).map(|url| Pin::ServiceAccount { url }));
        let name = new.hostname.clone().filter(|_| old.hostname.is_none());
        pins.extend(name.map(|name| Pin::Hostname { name, form: form("kind: HostnameConfig") }));
    }
    Ok(Some(pins))
}

fn issuer_of(config: &MachineConfig) -> Option<String> {
    let yaml = Yaml::parse(config.text().to_owned()).ok()?;
    let (_, document) = yaml.of_kind(Some(SERVICE_ACCOUNT)).next_back()?;
    document.at("issuer.issuerURL").parsed()
}
