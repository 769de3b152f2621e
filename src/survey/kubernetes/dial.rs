//! Finding an API server that answers.

use std::net::SocketAddr;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;

use crate::cluster::Node;
use crate::kube::{self, Credentials, Error};
use crate::survey::Survey;
use crate::talos;

const DEADLINE: Duration = Duration::from_secs(20);

pub async fn connect(survey: &Survey) -> Result<kube::Client, Error> {
    let nodes = survey.inventory.nodes.iter();
    through(nodes.filter_map(|node| Some((node, &survey.sessions.get(&node.id)?.client)))).await
}

pub(in crate::survey) async fn through<'a>(
    nodes: impl Iterator<Item = (&'a Node, &'a talos::Client)>,
) -> Result<kube::Client, Error> {
    let serving: Vec<_> = nodes.filter(|(node, _)| node.live.etcd.is_serving()).collect();
    let (_, talos) = serving.first().ok_or(Error::Unreachable("etcd is down".into()))?;
    let servers = serving.iter();
    let servers =
        servers.map(|(node, _)| SocketAddr::new(node.address, node.config.settings().api_port));
    any_of(&credentials(talos).await?, servers).await
}

pub(super) async fn credentials(control_plane: &talos::Client) -> Result<Credentials, Error> {
    match control_plane.kubeconfig().await {
        Ok(kubeconfig) => Credentials::parse(&kubeconfig).await,
        Err(error) if error.is_unimplemented() => Err(Error::Absent),
        Err(error) => Err(Error::Unreachable(error.to_string())),
    }
}

/// The control planes are asked themselves, since the endpoint may be what is moving. But a
/// firewall may leave it as the only way in.
pub(super) async fn any_of(
    credentials: &Credentials,
    servers: impl Iterator<Item = SocketAddr>,
) -> Result<kube::Client, Error> {
    let clients = servers.map(|server| credentials.at(server, None));
    let attempts = clients.chain([credentials.endpoint()]);
    let mut attempts: FuturesUnordered<_> =
        attempts.map(async |client| answering(client?).await).collect();
    let mut first_error = None;
    while let Some(outcome) = attempts.next().await {
        match outcome {
            Ok(client) => return Ok(client),
            Err(error) => drop(first_error.get_or_insert(error)),
        }
    }
    Err(first_error.unwrap_or(Error::Unreachable("there is none".into())))
}

/// Reads from etcd, so a server that runs without it does not count.
pub async fn answering(client: kube::Client) -> Result<kube::Client, Error> {
    let reply = tokio::time::timeout(DEADLINE, client.cluster()).await;
    reply.map_err(|_| Error::Unreachable(format!("no reply in {DEADLINE:?}")))??;
    Ok(client)
}
