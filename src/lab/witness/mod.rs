//! Writes to etcd and asks it what it holds, so that no verdict rests on reip's own report.
//!
//! The witness has a client inside each control plane's namespace and dials etcd on the loopback, so
//! neither a new address nor a firewall hides a member from it.

mod audit;
mod kubernetes;
mod ledger;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use etcd_client::{Client, ConnectOptions};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

pub use audit::{Audit, Servers};
pub use kubernetes::KubernetesAudit;
use ledger::{Ack, Ledger};
pub use ledger::{Loss, Writes};

use crate::lab::host::pki::{Key, Pair, Purpose};
use crate::lab::net::{Namespace, Stack};

const PREFIX: &str = "/lab/";
const PAUSE: Duration = Duration::from_millis(20);
const DEADLINE: Duration = Duration::from_millis(300);
/// How long a writer that was switched on may take to connect, before its silence counts.
const WARM_UP: Duration = Duration::from_secs(2);
const SEEDING: Duration = Duration::from_secs(60);

pub struct Witness {
    options: ConnectOptions,
    /// One client for each control plane that runs, made in that node's namespace.
    clients: Mutex<BTreeMap<String, Client>>,
    is_writing: watch::Sender<bool>,
    next_key: AtomicU64,
    ledger: Mutex<Ledger>,
}

/// Keeps the witness connected to one node, for one boot.
pub struct Connection {
    witness: Arc<Witness>,
    node: String,
    _thread: Namespace,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.witness.clients.lock().remove(&self.node);
    }
}

impl Witness {
    pub fn new(authority: &Pair) -> Result<Self> {
        let own = authority.issue(Purpose::Client("witness"), Key::ecdsa()?)?;
        Ok(Self {
            options: ConnectOptions::new().with_tls(own.client_tls(authority, "localhost")?),
            clients: Mutex::default(),
            is_writing: watch::Sender::new(false),
            next_key: AtomicU64::new(0),
            ledger: Mutex::default(),
        })
    }

    /// The client has a thread of its own, so that a busy Talos does not look like a silent etcd.
    pub async fn connect(self: &Arc<Self>, node: &str, stack: &Stack) -> Result<Connection> {
        let thread = Namespace::beside("witness", stack).await?;
        let connect = Client::connect(["https://127.0.0.1:2379"], Some(self.options.clone()));
        let client = thread.spawn(connect).await??;
        self.clients.lock().insert(node.into(), client.clone());
        thread.spawn(self.clone().write_steadily(client));
        Ok(Connection { witness: self.clone(), node: node.into(), _thread: thread })
    }

    pub async fn start_writing(&self) {
        let asked = Instant::now();
        self.is_writing.send_replace(true);
        while asked.elapsed() < WARM_UP && !self.ledger.lock().has_ack_since(asked) {
            sleep(PAUSE).await;
        }
        self.ledger.lock().open(Instant::now());
    }

    pub async fn stop_writing(&self) {
        self.is_writing.send_replace(false);
        self.ledger.lock().close(Instant::now());
        sleep(DEADLINE).await;
    }

    /// Writes `keys` values of `size` bytes, through whichever members take them.
    pub async fn seed(&self, keys: u64, size: usize) -> Result<()> {
        let one = async || {
            loop {
                for mut client in self.clients().into_values().rev() {
                    let value = std::iter::repeat_with(|| fastrand::u8(b'a'..=b'z')).take(size);
                    if self.put(&mut client, value.collect(), WARM_UP).await {
                        return;
                    }
                }
                sleep(PAUSE).await;
            }
        };
        let puts = stream::iter(0..keys).map(|_| timeout(SEEDING, one()));
        puts.buffer_unordered(32).try_collect().await.context("etcd takes no writes")
    }

    async fn write_steadily(self: Arc<Self>, mut client: Client) {
        let mut is_writing = self.is_writing.subscribe();
        while is_writing.wait_for(|on| *on).await.is_ok() {
            self.put(&mut client, b"written".into(), DEADLINE).await;
            sleep(PAUSE).await;
        }
    }

    /// No key is sent twice, so a write that timed out cannot move the revision of one that did not.
    async fn put(&self, client: &mut Client, value: Vec<u8>, deadline: Duration) -> bool {
        let key = self.next_key.fetch_add(1, Ordering::Relaxed);
        let reply = timeout(deadline, client.put(format!("{PREFIX}{key:08}"), value, None)).await;
        let Ok(Ok(reply)) = reply else { return false };
        let Some(header) = reply.header() else { return false };
        let mut ledger = self.ledger.lock();
        let (cluster, revision) = (header.cluster_id(), header.revision());
        ledger.record(Ack { key, cluster, revision, at: Instant::now() });
        true
    }

    /// Makes `node` the leader, by way of another if it leads already, so that the outcome does not
    /// depend on who won the last election. If it is no voter, some other voter takes over.
    pub async fn change_leader(&self, node: &str) -> Result<()> {
        if self.hand_over(node).await? == node {
            self.hand_over(node).await?;
        }
        Ok(())
    }

    /// Has the leader give way, to `node` if that can be. Returns the name of the old leader.
    async fn hand_over(&self, node: &str) -> Result<String> {
        let (mut leader, mut successors) = (None, Vec::new());
        for (name, mut client) in self.clients() {
            let Ok(Ok(status)) = timeout(WARM_UP, client.status()).await else { continue };
            match status.header().map(|header| header.member_id()) {
                Some(id) if id == status.leader() => leader = Some((name, client)),
                Some(id) if !status.is_learner() => successors.push((name != node, id)),
                _ => {}
            }
        }
        let ((name, mut leader), (_, successor)) = leader
            .zip(successors.into_iter().min())
            .context("etcd has no leader, or no other voter")?;
        timeout(2 * WARM_UP, leader.move_leader(successor)).await??;
        Ok(name)
    }

    /// Takes note that etcd was rebuilt from a snapshot that ends at `revision`.
    pub fn restored(&self, revision: i64) {
        self.ledger.lock().restored(revision);
    }

    fn clients(&self) -> BTreeMap<String, Client> {
        self.clients.lock().clone()
    }
}
