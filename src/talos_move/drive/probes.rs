//! Has a node find out whether a gateway, a resolver or a time server is there. Talos has no ping
//! and no lookup, so each is a side effect of another call.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::anyhow;
use backon::{ConstantBuilder, Retryable};

use super::TAKE_EFFECT;
use crate::clients::talos::{self, Client, kind};
use crate::config::Settings;
use crate::engine::Failure;
use crate::model::{Host, advice, list};
use crate::talos_move::runbook::Servers;

/// How Go reports an answer that a name does not exist.
const NO_SUCH_NAME: &str = "no such host";
const HOST_DNS: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 0, 0, 53));
/// Linux asks three times, a second apart.
const ARP_LOOKS: usize = 25;
const RESOLV_CONF_LIFE: Duration = Duration::from_secs(5);

/// A router may refuse, reject or drop a call. Only a failure to find it on the link shows that it
/// is not there.
pub(super) async fn gateway(client: &Client, gateway: IpAddr) -> Result<(), Failure> {
    let is_there = if gateway.is_ipv4() {
        // Any packet makes the node look for it, and only the time can be asked of any address.
        let send = async { client.check_time(&Host::Address(gateway)).await.is_ok() };
        let find = async {
            for _ in 0..ARP_LOOKS {
                if client.has_neighbour(gateway).await? {
                    return Ok(true);
                }
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
            Ok::<_, talos::Error>(false)
        };
        tokio::select! {
            biased;
            true = send => true,
            found = find => found?,
        }
    } else {
        // Talos shows no IPv6 neighbours. A rejection reads "permission denied" here, and a worker
        // forwards nothing.
        let answer = client.forwarding_to(gateway).version().await;
        !answer.is_err_and(|error| error.to_string().to_lowercase().contains("no route to host"))
    };
    is_there.then_some(()).ok_or_else(|| {
        Failure::fatal(anyhow!("nothing on the new network has the gateway's address")).advising(advice!(
            "Bring the gateway up and run `reip resume`; or, if its address is wrong, run `reip rollback` and correct \
             the mapping."
        ))
    })
}

pub(super) async fn time(client: &Client, servers: &[Host]) -> Result<(), Failure> {
    // One lost datagram is no reason to stop.
    if silence_of(client, servers).await?.is_none() {
        return Ok(());
    }
    let Some(errors) = silence_of(client, servers).await? else { return Ok(()) };
    Err(Failure::fatal(anyhow!("no NTP server answers on the new network ({errors})")).advising(advice!(
        "Without the time, etcd would not start after the reboot. Bring the server up and run `reip resume`; or, if \
         its address or the gateway's is wrong, run `reip rollback` and correct the mapping."
    )))
}

pub async fn servers(client: &Client, which: Servers, settings: &Settings) -> Result<(), Failure> {
    match which {
        Servers::Dns => resolvers(client, settings).await,
        Servers::Ntp => time_servers(client, settings).await,
    }
}

/// The node's time servers are those of the config that it is trying, and one of them answers.
async fn time_servers(client: &Client, tried: &Settings) -> Result<(), Failure> {
    let in_use = async || {
        let servers =
            client.get(kind::TIME_SERVERS, "timeservers").await?.unwrap_or_default().servers;
        Ok(servers.iter().filter_map(|server| server.parse().ok()).collect())
    };
    let servers = taken_up(&tried.ntp, in_use).await?;
    let is_off = client.get(kind::CLOCK, "node").await?.is_some_and(|clock| clock.disabled);
    if is_off || servers.is_empty() {
        return Ok(());
    }
    let errors = silence_of(client, &servers).await?;
    errors.map_or(Ok(()), |errors| {
        Err(Failure::transient(anyhow!("no NTP server answers ({errors})")))
    })
}

/// The node's resolvers are those of the config that it is trying, and they answer.
async fn resolvers(client: &Client, tried: &Settings) -> Result<(), Failure> {
    let servers = any_resolver(client, &tried.nameservers).await?;
    let endpoint = tried.endpoint.as_ref().filter(|_| tried.endpoint_address().is_none());
    if let Some(name) = endpoint.map(|endpoint| endpoint.host())
        && let Some(error) = failed_lookup(client, name).await?
    {
        return Err(Failure::transient(anyhow!(
            "{servers} cannot resolve the cluster endpoint ({error})"
        )));
    }
    Ok(())
}

/// The node has come to use `wanted`, and one of those that it uses answers. Gives their list.
pub(super) async fn any_resolver(client: &Client, wanted: &[IpAddr]) -> Result<String, Failure> {
    let in_use = async || {
        let servers = client.get(kind::RESOLVERS, "resolvers").await?.unwrap_or_default().servers;
        Ok(servers.iter().filter_map(talos::address).collect())
    };
    let servers = taken_up(wanted, in_use).await?;
    tokio::time::sleep(TAKE_EFFECT).await;
    let mut error = lookup_of_nothing(client).await?;
    // Without host DNS, Go may go on asking the old servers for a while. It says whom it asked.
    let was_asked = |server: &IpAddr| error.contains(&SocketAddr::new(*server, 53).to_string());
    if !servers.iter().chain([&HOST_DNS]).any(was_asked) {
        tokio::time::sleep(client.computer.time_scale().shorten(RESOLV_CONF_LIFE, 5)).await;
        error = lookup_of_nothing(client).await?;
    }
    let servers = list(servers);
    if !error.is_empty() && !error.contains(NO_SUCH_NAME) {
        // The rest of Talos's error is about NTP, which only carries the lookup.
        let cause = error.rsplit(": ").next().unwrap_or(&error);
        return Err(Failure::transient(anyhow!(
            "no answer from {servers} to a test lookup ({cause})"
        )));
    }
    Ok(servers)
}

/// Talos replies to an apply before its controllers have acted on it.
async fn taken_up<T: PartialEq>(
    wanted: &[T],
    in_use: impl AsyncFn() -> Result<Vec<T>, talos::Error>,
) -> Result<Vec<T>, Failure> {
    let look = async || match in_use().await? {
        servers if wanted.iter().all(|server| servers.contains(server)) => Ok(servers),
        _ => Err(Failure::transient(anyhow!("the node does not use the servers of its config"))),
    };
    look.retry(ConstantBuilder::new().with_delay(Duration::from_millis(200)).with_max_times(25))
        .await
}

/// A name that nobody has asked for is in no cache, and only a resolver can say that it does not
/// exist. The error is empty if one has made up an address.
async fn lookup_of_nothing(client: &Client) -> Result<String, Failure> {
    let name = Host::Name(format!("reip-{:016x}.invalid", fastrand::u64(..)));
    Ok(failed_lookup(client, &name).await?.unwrap_or_default())
}

/// What happens after the name is resolved does not matter: it need not be a time server's.
async fn failed_lookup(client: &Client, name: &Host) -> Result<Option<String>, Failure> {
    let error = silence_of(client, std::slice::from_ref(name)).await?;
    Ok(error.filter(|error| error.contains("lookup ")))
}

/// `None` if one of the servers tells the time.
async fn silence_of(client: &Client, servers: &[Host]) -> Result<Option<String>, Failure> {
    let mut errors = Vec::new();
    for server in servers {
        match client.check_time(server).await {
            Ok(()) => return Ok(None),
            Err(error) if error.is_answer() => errors.push(format!("{server}: {error}")),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(Some(list(errors)))
}
