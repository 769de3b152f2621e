//! Keeps the certificates of the Talos API and of etcd in step with the node's names and addresses.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::select_ok;
use rustls::RootCertStore;
use rustls::server::WebPkiClientVerifier;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::api;
use crate::lab::host::pki::{Key, Pair, Purpose};
use crate::lab::host::replace_file;
use crate::lab::node::{Node, ServiceId, State};

const TRUSTD_PORT: u16 = 50001;
/// A new certificate comes this long after the change of address.
const LAG: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(2);

pub const ETCD_SECRETS: &str = "/system/secrets/etcd";

pub async fn for_api(node: Node) {
    let wanted = |state: &State| {
        let config = &state.config.value;
        let names = [state.own_names(), config.cert_sans.clone()].concat();
        (!state.accumulated.is_empty()).then(|| (names, config.authority.clone()))
    };
    let renew = async |(names, authority)| {
        node.pause(LAG).await;
        node.report(renew_api(&node, names, authority).await);
    };
    node.follow_some(wanted, renew).await;
}

#[expect(deprecated, reason = "ring, the only provider that reip builds, is not post-quantum")]
async fn renew_api(node: &Node, names: Vec<String>, authority: Pair) -> Result<()> {
    let own = if node.config().role.runs_etcd() {
        authority.issue(Purpose::Server(&names), Key::ed25519()?)?
    } else {
        from_trustd(node, names).await
    };
    let mut roots = RootCertStore::empty();
    roots.add(authority.der()?)?;
    let mut tls = own.server_tls(WebPkiClientVerifier::builder(roots.into()).build()?)?;
    tls.alpn_protocols = vec![b"h2".into()];
    node.update(|state| state.api_tls = Some(tls.into()));
    Ok(())
}

/// Only the path to trustd is real: this travels as plain JSON.
#[derive(Serialize, Deserialize)]
struct SigningRequest {
    token: String,
    names: Vec<String>,
}

/// Tries until it succeeds. Meanwhile the worker keeps its old certificate or, after a boot, has no
/// API.
async fn from_trustd(node: &Node, names: Vec<String>) -> Pair {
    let request = SigningRequest { token: node.config().token.clone(), names };
    loop {
        let endpoints =
            node.until_some(|state| Some(state.endpoints()).filter(|all| !all.is_empty())).await;
        let answers =
            select_ok(endpoints.into_iter().map(|host| Box::pin(ask_trustd(host, &request))));
        if let Ok(Ok((signed, _))) = tokio::time::timeout(TIMEOUT, answers).await {
            return signed;
        }
        node.pause(Duration::from_secs(2)).await;
    }
}

async fn ask_trustd(host: IpAddr, request: &SigningRequest) -> Result<Pair> {
    let mut trustd = TcpStream::connect((host, TRUSTD_PORT)).await?;
    trustd.write_all(&serde_json::to_vec(request)?).await?;
    trustd.shutdown().await?;
    receive(&mut trustd).await
}

pub async fn trustd(node: Node) -> Result<()> {
    node.until(|state| state.time_synced).await;
    let listener = api::listen(TRUSTD_PORT).await?;
    node.update(|state| state.set_running(ServiceId::Trustd));
    loop {
        let ((mut worker, _), config) = (listener.accept().await?, node.config());
        tokio::spawn(async move {
            let SigningRequest { token, names } = receive(&mut worker).await?;
            ensure!(token == config.token, "wrong token");
            let signed = config.authority.issue(Purpose::Server(&names), Key::ed25519()?)?;
            Ok(worker.write_all(&serde_json::to_vec(&signed)?).await?)
        });
    }
}

async fn receive<T: serde::de::DeserializeOwned>(stream: &mut TcpStream) -> Result<T> {
    let mut message = Vec::new();
    stream.read_to_end(&mut message).await?;
    Ok(serde_json::from_slice(&message)?)
}

/// etcd reads the files at every handshake, so it needs no restart.
pub async fn for_etcd(node: Node) -> Result<()> {
    // One key for the whole boot, or etcd could read a new certificate with the old key.
    let key = Key::ecdsa()?;
    node.until(|state| state.time_synced && !state.accumulated.is_empty()).await;
    let wanted = |state: &State| (state.own_names(), state.config.value.etcd.authority.clone());
    let renew = async |(names, authority)| {
        let renewed = renew_etcd(&node, names, &authority, &key);
        node.report(renewed.context("cannot issue etcd's certificates"));
    };
    node.follow(wanted, renew).await;
    Ok(())
}

fn renew_etcd(node: &Node, mut names: Vec<String>, authority: &Pair, key: &Key) -> Result<()> {
    let peer = authority.issue(Purpose::Peer(&names), key.clone())?;
    names.extend(["localhost", "127.0.0.1", "::1"].map(String::from));
    let server = authority.issue(Purpose::Peer(&names), key.clone())?;
    let put = |name, pem| replace_file(&node.path(ETCD_SECRETS), name, pem);
    put("ca.crt", &authority.crt)?;
    put("key", &key.0)?;
    put("peer.crt", &peer.crt)?;
    put("server.crt", &server.crt)?;
    let admin = authority.issue(Purpose::Client("talos"), Key::ecdsa()?)?;
    node.update(|state| state.etcd_admin.set(Some(admin)));
    Ok(())
}
