//! A real kube-apiserver on a real etcd, both on the lab's own loopback.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::json;
use tokio::process::Child;

use crate::lab::host::kube::{Api, LONGEST_WAIT};
use crate::lab::host::pki::{self, Key, Pair, Purpose};
use crate::lab::host::tools::{self, Tools};
use crate::lab::host::{Files, yaml};

const SERVER: &str = "https://127.0.0.1:6443";
const ETCD: &str = "http://127.0.0.1:2379";

/// Dropping it ends both processes.
pub struct ApiServer {
    pub api: Api,
    /// Signs for the server, and for its webhooks.
    pub authority: Pair,
    _processes: [Child; 2],
}

impl ApiServer {
    /// Writes the kubeconfig, and returns once the server is ready.
    pub async fn start(files: &Files) -> Result<Self> {
        let authority = Pair::authority("kubernetes", Key::ecdsa()?)?;
        let serving = loopback_certificate(&authority)?;
        let token = hex::encode(pki::random::<16>()?);
        let file = |name: &str, content: &str| -> Result<String> {
            let path = files.root.join(format!("kube-{name}"));
            fs::write(&path, content)?;
            Ok(path.display().to_string())
        };
        let signing_key = file("accounts.key", &Key::ecdsa()?.0)?;
        let etcd_flags = [
            format!("--data-dir={}", files.disks().join("kube-etcd").display()),
            format!("--listen-client-urls={ETCD}"),
            format!("--advertise-client-urls={ETCD}"),
        ];
        let server_flags = [
            format!("--etcd-servers={ETCD}"),
            format!("--tls-cert-file={}", file("server.crt", &serving.crt)?),
            format!("--tls-private-key-file={}", file("server.key", &serving.key.standard()?)?),
            format!("--token-auth-file={}", file("tokens", &format!("{token},admin,1\n"))?),
            format!("--service-account-key-file={signing_key}"),
            format!("--service-account-signing-key-file={signing_key}"),
            format!("--service-account-issuer={SERVER}"),
            "--service-cluster-ip-range=10.96.0.0/24".into(),
            "--advertise-address=127.0.0.1".into(),
            "--endpoint-reconciler-type=none".into(),
            // With a handful of objects, these only cost time.
            "--watch-cache=false".into(),
            "--enable-priority-and-fairness=false".into(),
        ];
        let spawn = |program: &std::path::Path, log: &str, flags: &[String]| {
            let mut command = tools::command(program);
            tools::spawn(command.envs(tools::LEAN_GO).args(flags), &files.logs.join(log))
        };
        let etcd = spawn(&Tools::find()?.etcd, "kube-etcd.log", &etcd_flags)?;
        let mut server =
            spawn(&tools::of_kubernetes("kube-apiserver")?, "kube-apiserver.log", &server_flags)?;

        let kubeconfig = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": {"server": SERVER, "certificate-authority-data": pki::base64(&authority.crt)}}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "admin"}}],
        });
        fs::write(files.kubeconfig(), yaml::write(&kubeconfig, &[]))?;
        let api = Api::new(&files.kubeconfig()).await?;
        let is_ready = async || {
            api.get("/readyz").await.is_ok()
                && api.get("/api/v1/namespaces/kube-system").await.is_ok()
        };
        tokio::select! {
            ready = until("kube-apiserver is ready", is_ready) => ready?,
            status = server.wait() => bail!("kube-apiserver ended with {}; set REIP_LAB_LOGS to keep its log", status?),
        }
        Ok(Self { api, authority, _processes: [etcd, server] })
    }
}

pub fn loopback_certificate(authority: &Pair) -> Result<Pair> {
    authority.issue(Purpose::Server(&["127.0.0.1".into()]), Key::ecdsa()?)
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) -> Result<()> {
    let poll = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    let finished = tokio::time::timeout(LONGEST_WAIT, poll).await.ok();
    finished.with_context(|| format!("timed out waiting until {what}"))
}
