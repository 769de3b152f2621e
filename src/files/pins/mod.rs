//! What a move adds to the machine configs, and a repository must have too: without the token
//! issuer every pod's token is rejected, and without its hostname a node becomes a new Node.

mod evidence;
mod recorded;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use derive_more::Display;
use serde_json::json;

pub use evidence::{Evidence, Pins};

const FOLDER: &str = "reip-patches";
const ISSUER: &str = "token-issuer";
const HOSTNAME: &str = "hostname";

/// Newer Talos has a document for what older Talos has in v1alpha1, and rejects a mix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Form {
    V1alpha1,
    Document,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Display)]
pub enum Pin {
    #[display(
        "no config keeps {} as the token issuer and audience, so the next apply makes every pod's token invalid",
        flags.values().next().map_or("", String::as_str)
    )]
    Issuer { flags: BTreeMap<&'static str, String>, form: Form },
    #[display("no config sets the hostname {name}, so the next apply renames that node")]
    Hostname { name: String, form: Form },
}

impl Pin {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Issuer { .. } => ISSUER,
            Self::Hostname { .. } => HOSTNAME,
        }
    }

    /// Its patch's path in the repository.
    pub fn file(&self) -> PathBuf {
        Path::new(FOLDER).join(match self {
            Self::Issuer { .. } => format!("{ISSUER}.yaml"),
            Self::Hostname { name, .. } => {
                format!(
                    "{HOSTNAME}-{}.yaml",
                    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
                )
            }
        })
    }

    pub fn patch(&self) -> String {
        match self {
            Self::Issuer { flags, form } => {
                let (head, indent) = match form {
                    Form::V1alpha1 => ("cluster:\n  apiServer:\n    extraArgs:", "      "),
                    Form::Document => {
                        ("apiVersion: v1alpha1\nkind: KubeAPIServerConfig\nextraArgs:", "  ")
                    }
                };
                let flags: String = flags
                    .iter()
                    .map(|(flag, url)| format!("{indent}{flag}: {}\n", json!(url)))
                    .collect();
                format!(
                    "# For every control plane. Pods' tokens carry this URL; nothing connects to it.\n{head}\n{flags}"
                )
            }
            Self::Hostname { name, form: Form::V1alpha1 } => {
                format!("machine:\n  network:\n    hostname: {}\n", json!(name))
            }
            Self::Hostname { name, form: Form::Document } => {
                format!(
                    "apiVersion: v1alpha1\nkind: HostnameConfig\nauto: \"off\"\nhostname: {}\n",
                    json!(name)
                )
            }
        }
    }

    /// Where the patch goes.
    pub fn advice(&self) -> String {
        let file = self.file();
        let file = file.display();
        let (whom, flag, list, resource) = match self {
            Self::Issuer { .. } => (
                "every control plane",
                "gen config … --config-patch-control-plane",
                "controlPlane.patches",
                "the control planes' talos_machine_configuration",
            ),
            Self::Hostname { name, .. } => (
                name.as_str(),
                "machineconfig patch … --patch",
                "that node's patches",
                "that node's talos_machine_configuration_apply",
            ),
        };
        format!(
            "give {file} to {whom}, with its path adjusted:\n    \
             talosctl:  {flag} @{file}\n    \
             talhelper: \"@./{file}\" in {list}\n    \
             Terraform: file(\"{file}\") in config_patches of {resource}"
        )
    }
}

/// Whether this is one of the patches that a rewrite adds.
pub fn is_patch(path: &Path) -> bool {
    path.parent().is_some_and(|folder| folder.ends_with(FOLDER))
}
