//! Finds, starts and stops the real programs that the lab runs.

use std::env;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::io::AsyncWriteExt;
use tokio::process::Child;

/// Makes a Go program spend less time on collecting garbage and on waking idle threads.
pub const LEAN_GO: [(&str, &str); 2] = [("GOGC", "400"), ("GOMAXPROCS", "1")];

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

/// Only a lab with firewall rules needs nft, so it is looked up at its first use.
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

/// The programs that a lab with Kubernetes needs.
pub struct Programs {
    pub api_server: PathBuf,
    pub controller_manager: PathBuf,
}

impl Programs {
    pub fn find() -> Result<Self> {
        Ok(Self {
            api_server: of_kubernetes("kube-apiserver")?,
            controller_manager: of_kubernetes("kube-controller-manager")?,
        })
    }
}

pub fn of_kubernetes(name: &str) -> Result<PathBuf> {
    find(name, "--version", "Kubernetes v1.").with_context(|| missing(name))
}

/// A command that takes nothing from the caller's environment, where `ETCD_*` would be settings.
pub fn command(program: &Path) -> tokio::process::Command {
    let mut command = tokio::process::Command::new(program);
    command.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
    command.stdin(Stdio::null()).process_group(0).kill_on_drop(true);
    command
}

/// Starts a server, and appends its output to the file `log`.
pub fn spawn(command: &mut tokio::process::Command, log: &Path) -> Result<Child> {
    let log = append(log)?;
    Ok(command.stdout(log.try_clone()?).stderr(log).spawn()?)
}

/// Sends SIGTERM, and SIGKILL if the process still runs after `grace`.
pub async fn terminate(mut process: Child, grace: Duration) -> Result<()> {
    let Some(pid) = process.id() else { return Ok(()) };
    kill(Pid::from_raw(pid.try_into()?), Signal::SIGTERM)?;
    if tokio::time::timeout(grace, process.wait()).await.is_err() {
        process.kill().await?;
    }
    Ok(())
}

pub fn append(path: &Path) -> std::io::Result<File> {
    File::options().create(true).append(true).open(path)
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

fn missing(what: &str) -> String {
    let fix = "In a checkout of reip, run `make tools`";
    format!("the lab needs {what} and found none on PATH or in .tools/bin. {fix}")
}

fn advice(what: &str) -> String {
    missing(what) + "; on Debian 13, `apt install etcd-server etcd-client nftables`"
}
