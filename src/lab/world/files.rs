//! Where a lab keeps its files, and the environment that tells a command about them.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result};

const ROOT: &str = "REIP_LAB";
pub const LOGS: &str = "REIP_LAB_LOGS";

#[derive(Clone, Debug)]
pub struct Files {
    /// A tmpfs that only the lab sees.
    pub root: PathBuf,
    pub logs: PathBuf,
}

impl Files {
    pub fn under(root: PathBuf) -> Self {
        let logs = std::path::absolute(Self::wanted_logs()).unwrap_or_else(|_| root.join("logs"));
        Self { root, logs }
    }

    pub fn from_env() -> Result<Self> {
        let root =
            env::var_os(ROOT).context("this works only under `reip lab run SCENARIO -- CMD`")?;
        Ok(Self::under(root.into()))
    }

    /// Where the caller wants logs kept beyond the lab's end; empty if nowhere.
    pub fn wanted_logs() -> PathBuf {
        env::var_os(LOGS).unwrap_or_default().into()
    }

    pub fn env(&self) -> [(&'static str, PathBuf); 9] {
        [
            (ROOT, self.root.clone()),
            (LOGS, self.logs.clone()),
            ("REIP_LAB_DESK", self.desk()),
            ("TALOSCONFIG", self.talosconfig()),
            ("KUBECONFIG", self.kubeconfig()),
            ("REIP_MAPPING", self.mapping()),
            ("ETCDCTL_CACERT", self.etcd("ca.crt")),
            ("ETCDCTL_CERT", self.etcd("client.crt")),
            ("ETCDCTL_KEY", self.etcd("client.key")),
        ]
    }

    pub fn socket(&self) -> PathBuf {
        self.root.join("control")
    }

    pub fn disks(&self) -> PathBuf {
        self.root.join("disks")
    }

    pub fn desk(&self) -> PathBuf {
        self.root.join("desk")
    }

    pub fn talosconfig(&self) -> PathBuf {
        self.root.join("talosconfig")
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.root.join("kubeconfig")
    }

    pub fn mapping(&self) -> PathBuf {
        self.root.join("mapping.yaml")
    }

    pub fn etcd(&self, name: &str) -> PathBuf {
        self.root.join(format!("etcd-{name}"))
    }
}
