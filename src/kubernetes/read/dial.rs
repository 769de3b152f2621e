//! Finding an API server that answers.

use std::net::SocketAddr;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;

use crate::clients::kube::{self, Credentials, Error};
use crate::kubernetes::facts::NoKubernetes;

const DEADLINE: Duration = Duration::from_secs(20);

#[derive(Clone, Debug)]
pub struct Access {
    pub credentials: kube::Credentials,
    pub client: kube::Client,
}

impl From<kube::Error> for NoKubernetes {
    fn from(error: kube::Error) -> Self {
        if error == kube::Error::Absent { Self::Absent } else { Self::Silent(error.to_string()) }
    }
}

/// The control planes are asked themselves, since the endpoint may be what is moving. But a
/// firewall may leave it as the only way in.
pub async fn any_of(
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
