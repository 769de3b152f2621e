//! The files that the static pods mount.

use anyhow::Result;

use super::Component;
use crate::lab::config::Config;
use crate::lab::host::pki::{Key, Pair, Purpose};
use crate::lab::host::{nth, replace_file};
use crate::lab::kubernetes::access::{Server, User, kubeconfig};
use crate::lab::node::{Node, State};

pub const FOLDER: &str = "/system/secrets/kubernetes";

/// Changes with whatever makes Talos generate these files anew.
pub fn version(config: &Config) -> String {
    let (cluster, kubernetes) = (&config.cluster, &config.kubernetes);
    let names = (&cluster.endpoint, &kubernetes.cert_sans, &cluster.service_subnets);
    let accounts = (&kubernetes.accounts.issuers, &kubernetes.accounts.audiences);
    format!("{names:?} {accounts:?} {:?}", Server::nearest(config))
}

pub fn write(node: &Node, component: Component) -> Result<()> {
    let config = node.config();
    let put = |name, content: &str| put(node, component, name, content);
    put("ca.crt", &config.kubernetes.authority.crt)?;
    put("service-account.key", &config.kubernetes.accounts.key.0)?;
    if component == Component::ApiServer {
        let client =
            config.etcd.authority.issue(Purpose::Client("kube-apiserver"), Key::ecdsa()?)?;
        put("etcd-client-ca.crt", &config.etcd.authority.crt)?;
        put("etcd-client.crt", &client.crt)?;
        put("etcd-client.key", &client.key.0)
    } else {
        let server = Server::nearest(&config);
        put("kubeconfig", &kubeconfig(&config, &server, &User::ControllerManager)?)
    }
}

/// The API server notices a new certificate by itself.
pub async fn keep_serving_certificate(node: Node) -> Result<()> {
    // One key for the whole boot, or it could read a new certificate with the old key.
    let key = Key::ecdsa()?;
    put(&node, Component::ApiServer, "apiserver.key", &key.0)?;
    node.until(|state| !state.accumulated.is_empty()).await;
    let renew = async |names: Vec<String>| {
        let issued = node.config().kubernetes.authority.issue(Purpose::Server(&names), key.clone());
        let write = |own: Pair| put(&node, Component::ApiServer, "apiserver.crt", &own.crt);
        node.report(issued.and_then(write));
    };
    node.follow(names, renew).await;
    Ok(())
}

fn names(state: &State) -> Vec<String> {
    let (cluster, kubernetes) = (&state.config.value.cluster, &state.config.value.kubernetes);
    let mut names = state.own_names();
    names.extend(kubernetes.cert_sans.iter().chain([&cluster.endpoint_host]).cloned());
    names.extend(cluster.service_subnets.iter().map(|range| nth(*range, 1).to_string()));
    names.extend(
        ["kubernetes", "kubernetes.default", "kubernetes.default.svc", "localhost", "127.0.0.1"]
            .map(String::from),
    );
    names.push(format!("kubernetes.default.svc.{}", kubernetes.dns_domain));
    names.sort();
    names.dedup();
    names
}

fn put(node: &Node, component: Component, name: &str, content: &str) -> Result<()> {
    replace_file(&node.path(FOLDER).join(component.name()), name, content)
}
