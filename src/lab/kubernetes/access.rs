//! Who a part of a node is to the API server, and which one it dials.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;

use crate::lab::kube::{Api, Credential};
use crate::lab::pki::{Key, Pair, Purpose, base64};
use crate::lab::talos::{self, Config, Node};
use crate::lab::yaml;

const RETRY: Duration = Duration::from_secs(5);

/// An API server's URL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server(pub String);

impl Server {
    pub fn endpoint(config: &Config) -> Self {
        Self(config.cluster.endpoint.clone())
    }

    pub fn prism(config: &Config) -> Option<Self> {
        config.kubernetes.prism_port.map(|port| Self(format!("https://127.0.0.1:{port}")))
    }

    pub fn local(config: &Config) -> Self {
        Self(format!("https://localhost:{}", config.kubernetes.api_port))
    }

    /// The one that the kubelet and the static pods use.
    pub fn nearest(config: &Config) -> Self {
        let direct = if config.role.runs_etcd() { Self::local } else { Self::endpoint };
        Self::prism(config).unwrap_or_else(|| direct(config))
    }

    pub fn host_and_port(&self) -> Result<(String, u16)> {
        let url: http::Uri = self.0.parse()?;
        let host = url.host().with_context(|| format!("no host in {:?}", self.0))?;
        Ok((host.trim_matches(['[', ']']).into(), url.port_u16().unwrap_or(443)))
    }

    pub async fn locate(&self, node: &Node) -> Result<SocketAddr> {
        Ok(match self.host_and_port()? {
            (host, port) if host == "localhost" => (Ipv4Addr::LOCALHOST, port).into(),
            (host, port) => (talos::resolve(node, &host).await?, port).into(),
        })
    }

    pub async fn dial(&self, node: &Node, credential: &Credential) -> Result<Api> {
        let (at, (name, _)) = (self.locate(node).await?, self.host_and_port()?);
        Api::at(at, &name, &node.config().kubernetes.authority, credential)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum User {
    Admin,
    Kubelet(String),
    ControllerManager,
    Scheduler,
}

impl User {
    /// Who Talos's own controllers are on a node of that name.
    pub fn talos(config: &Config, hostname: String) -> Self {
        if config.role.runs_etcd() { Self::Admin } else { Self::Kubelet(hostname) }
    }

    pub fn certificate(&self, authority: &Pair) -> Result<Pair> {
        let (name, group) = match self {
            Self::Admin => ("admin".into(), "system:masters"),
            Self::Kubelet(node) => (format!("system:node:{node}"), "system:nodes"),
            Self::ControllerManager => {
                ("system:kube-controller-manager".into(), "system:kube-controller-manager")
            }
            Self::Scheduler => ("system:kube-scheduler".into(), "system:kube-scheduler"),
        };
        authority.issue(Purpose::User { name: &name, group }, Key::ecdsa()?)
    }

    /// The lab signs for a kubelet, which skips its certificate request.
    pub fn credential(&self, node: &Node) -> Result<Credential> {
        self.certificate(node.world.kubernetes_authority()).map(Credential::Certificate)
    }
}

/// Has `work` done as `user`, on a new connection after every failure, until it succeeds.
pub async fn insist<F: Future<Output = Result<()>>>(
    node: &Node,
    who: &str,
    (server, user): (Server, User),
    work: impl Fn(Api) -> F,
) {
    let credential = match user.credential(node) {
        Ok(credential) => credential,
        Err(error) => return node.report(Err(error)),
    };
    let mut last = String::new();
    loop {
        let Err(error) = async { work(server.dial(node, &credential).await?).await }.await else {
            return;
        };
        let complaint = error.root_cause().to_string();
        if complaint != last {
            node.log(format_args!("{who}, at {}: {complaint}", server.0));
            last = complaint;
        }
        node.pause(RETRY).await;
    }
}

/// What `talosctl kubeconfig` gets.
pub fn admin_kubeconfig(config: &Config) -> Result<String> {
    kubeconfig(config, &Server::endpoint(config), &User::Admin)
}

pub fn kubeconfig(config: &Config, server: &Server, user: &User) -> Result<String> {
    let (cluster, authority) = (&config.cluster.name, &config.kubernetes.authority);
    let own = user.certificate(authority)?;
    let name = format!("{user:?}").to_lowercase() + "@" + cluster;
    let kubeconfig = json!({
        "apiVersion": "v1",
        "clusters": [{
            "cluster": {"certificate-authority-data": base64(&authority.crt), "server": server.0},
            "name": cluster,
        }],
        "contexts": [{"context": {"cluster": cluster, "namespace": "default", "user": name}, "name": name}],
        "current-context": name,
        "kind": "Config",
        "users": [{
            "name": name,
            "user": {"client-certificate-data": base64(&own.crt), "client-key-data": base64(&own.key.0)},
        }],
    });
    Ok(yaml::write(&kubeconfig, &[]))
}
