//! Finds the real programs that the lab runs.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use tokio::io::AsyncWriteExt;

#[derive(Debug)]
pub struct Tools {
    pub etcd: PathBuf,
    pub etcdctl: PathBuf,
}

impl Tools {
    pub fn find() -> Result<Self> {
        Ok(Self {
            etcd: find("etcd", "--version", "etcd Version: 3.5.").context(advice("etcd 3.5"))?,
            etcdctl: find("etcdctl", "version", "etcdctl version: 3.5.")
                .context(advice("etcdctl 3.5"))?,
        })
    }
}

/// Looked up only once a node has firewall rules.
pub fn nft() -> Result<PathBuf> {
    static NFT: LazyLock<Option<PathBuf>> = LazyLock::new(|| find("nft", "--version", "nftables"));
    NFT.clone().context(advice("nft, for firewall rules,"))
}

/// Has nft run a script in the calling thread's namespace.
pub async fn load_rules(script: String) -> Result<()> {
    let mut nft = command(&nft()?);
    let mut nft = nft.args(["-f", "-"]).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    nft.stdin.take().context("no pipe to nft")?.write_all(script.as_bytes()).await?;
    let output = nft.wait_with_output().await?;
    ensure!(output.status.success(), "nft: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

pub fn kube_apiserver() -> Result<PathBuf> {
    of_kubernetes("kube-apiserver")
}

pub fn kube_controller_manager() -> Result<PathBuf> {
    of_kubernetes("kube-controller-manager")
}

fn of_kubernetes(name: &str) -> Result<PathBuf> {
    find(name, "--version", "Kubernetes v1.").with_context(|| {
        format!(
            "the lab needs {name} and found none on PATH or in .tools/bin. In a checkout of reip, \
             run `make tools`"
        )
    })
}

/// A command that takes nothing from the caller's environment, where `ETCD_*` would be settings.
pub fn command(program: &Path) -> tokio::process::Command {
    let mut command = tokio::process::Command::new(program);
    command.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
    command.stdin(Stdio::null()).process_group(0).kill_on_drop(true);
    command
}

fn find(name: &str, ask: &str, answer: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let own = env::current_exe().unwrap_or_default();
    let checkouts = own.ancestors().map(|dir| dir.join(".tools/bin"));
    env::split_paths(&path).chain(checkouts).map(|dir| dir.join(name)).find(|program| {
        let mut probe = Command::new(program);
        probe.arg(ask).env_clear().env("PATH", &path);
        program.is_file()
            && probe.output().is_ok_and(|out| out.stdout.starts_with(answer.as_bytes()))
    })
}

fn advice(what: &str) -> String {
    format!(
        "the lab needs {what} and found none on PATH or in .tools/bin. In a checkout of reip, run \
         `make tools`; on Debian 13, `apt install etcd-server etcd-client nftables`"
    )
}
