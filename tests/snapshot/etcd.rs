//! A real one-member etcd on loopback.

use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use etcd_client::{Client, CompactionOptions};
use reip::state::snapshot::Snapshot;
use tempfile::{NamedTempFile, TempDir};

fn tool(name: &str) -> Command {
    let fetched = Path::new(env!("CARGO_MANIFEST_DIR")).join(".tools/bin").join(name);
    Command::new(if fetched.exists() { fetched } else { PathBuf::from(name) })
}

pub struct Etcd {
    pub client: Client,
    pub peer_url: String,
    process: Process,
    folder: TempDir,
}

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Etcd {
    pub async fn start() -> Self {
        Self::start_on(None).await
    }

    /// Starts a new cluster with the keys of a snapshot.
    pub async fn restore(snapshot: &[u8]) -> Self {
        Self::start_on(Some(snapshot)).await
    }

    async fn start_on(snapshot: Option<&[u8]>) -> Self {
        // Another test may take a port between our finding it free and etcd's binding it.
        for _ in 0..5 {
            if let Some(etcd) = Self::try_start(snapshot).await {
                return etcd;
            }
        }
        panic!("etcd did not start");
    }

    async fn try_start(snapshot: Option<&[u8]>) -> Option<Self> {
        let folder = TempDir::new().unwrap();
        let [client_url, peer_url] = [(); 2]
            .map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
            .map(|listener| format!("http://{}", listener.local_addr().unwrap()));
        let identity = [
            "--name=cp1".to_owned(),
            format!("--data-dir={}/data", folder.path().display()),
            format!("--initial-cluster=cp1={peer_url}"),
            format!("--initial-advertise-peer-urls={peer_url}"),
        ];
        if let Some(snapshot) = snapshot {
            let file = saved(snapshot);
            let mut restore = tool("etcdctl");
            restore.args(["snapshot", "restore"]).arg(file.path()).args(&identity);
            assert!(restore.output().expect("etcdctl is installed").status.success());
        }
        let child = tool("etcd")
            .args(identity)
            .args(["--listen-peer-urls", &peer_url, "--listen-client-urls", &client_url])
            .args(["--advertise-client-urls", &client_url, "--unsafe-no-fsync"])
            .args(["--heartbeat-interval=10", "--election-timeout=100"])
            .stderr(Stdio::null())
            .spawn();
        let mut process = Process(child.expect("etcd is installed"));
        for _ in 0..1200 {
            if process.0.try_wait().unwrap().is_some() {
                break;
            }
            let answer = tokio::time::timeout(Duration::from_secs(1), ours(&client_url, &peer_url));
            if let Ok(Some(client)) = answer.await {
                return Some(Self { client, peer_url, process, folder });
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        None
    }

    pub async fn put(&mut self, key: &str, value: impl Into<Vec<u8>>) -> i64 {
        self.client.put(key, value, None).await.unwrap().header().unwrap().revision()
    }

    pub async fn delete(&mut self, key: &str) -> i64 {
        self.client.delete(key, None).await.unwrap().header().unwrap().revision()
    }

    pub async fn compact(&mut self, revision: i64) {
        let physical = CompactionOptions::new().with_physical();
        self.client.compact(revision, Some(physical)).await.unwrap();
    }

    pub async fn snapshot(&mut self) -> Vec<u8> {
        let mut stream = self.client.snapshot().await.unwrap();
        let mut bytes = Vec::new();
        while let Some(chunk) = stream.message().await.unwrap() {
            bytes.extend(chunk.blob());
        }
        bytes
    }

    /// The database file as a crash leaves it.
    pub fn kill(self) -> Vec<u8> {
        drop(self.process);
        fs::read(self.folder.path().join("data/member/snap/db")).unwrap()
    }
}

/// A client, once the etcd that answers is the one with our peer URL.
async fn ours(client_url: &str, peer_url: &str) -> Option<Client> {
    let mut client = Client::connect([client_url], None).await.ok()?;
    let list = client.member_list().await.ok()?;
    (list.members().first()?.peer_urls() == [peer_url]).then_some(client)
}

pub fn saved(bytes: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    file
}

#[track_caller]
pub fn open(bytes: &[u8]) -> Snapshot {
    Snapshot::open(saved(bytes).path()).unwrap()
}
