//! Which API server each part of a node connects to, and as which user.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;

use crate::lab::config::Config;
use crate::lab::host::kube::{Api, Credential};
use crate::lab::host::pki::{Key, Pair, Purpose, base64};
use crate::lab::host::{host_of, lowercase, yaml};
use crate::lab::node::{Node, dns};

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
        let host = host_of(&url).with_context(|| format!("no host in {:?}", self.0))?;
        Ok((host.into(), url.port_u16().unwrap_or(443)))
    }

    pub async fn locate(&self, node: &Node) -> Result<SocketAddr> {
        Ok(match self.host_and_port()? {
            (host, port) if host == "localhost" => (Ipv4Addr::LOCALHOST, port).into(),
            (host, port) => (dns::resolve(node, &host).await?, port).into(),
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
        self.certificate(&node.env.secrets.kubernetes).map(Credential::Certificate)
    }
}

/// Has `work` done as `user`, on a new connection after every failure, until it succeeds.
pub async fn retry<F: Future<Output = Result<()>>>(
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
        let message = error.root_cause().to_string();
        if message != last {
            node.log(format_args!("{who}, at {}: {message}", server.0));
            last = message;
        }
        node.pause(RETRY).await;
    }
}

/// Connects to a control plane's own API server. Call this on the node's thread.
pub async fn local_admin(node: &Node) -> Result<Api> {
    Server::local(&node.config()).dial(node, &User::Admin.credential(node)?).await
}

/// What `talosctl kubeconfig` gets.
pub fn admin_kubeconfig(config: &Config) -> Result<String> {
    kubeconfig(config, &Server::endpoint(config), &User::Admin)
}

pub fn kubeconfig(config: &Config, server: &Server, user: &User) -> Result<String> {
    let (cluster, authority) = (&config.cluster.name, &config.kubernetes.authority);
    let own = user.certificate(authority)?;
    let name = lowercase(user) + "@" + cluster;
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
