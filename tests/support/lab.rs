//! Runs a test where the operator would sit.

use std::cell::Cell;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::{env, fs, thread};

use reip::lab::Scenario;
use serde::Deserialize;

use super::process::{INSIDE, text};
use super::{Background, Output, eventually, eventually_some, reip, run, spawn, tool};

const SCENARIO: &str = "REIP_TEST_SCENARIO";

/// Runs the calling test again under `reip lab run SCENARIO`, in an empty folder, and there runs
/// `body`. Whatever else the test does, before and after, therefore happens twice.
///
/// `scenario` is a built-in name or an absolute path. If the test fails, its folder is kept.
#[track_caller]
pub fn in_lab(scenario: impl AsRef<Path>, body: impl FnOnce(&Lab)) {
    in_any_lab(scenario, || body(&Lab::current()));
}

/// [`in_lab`] for a lab of any sort, which `body` knows by its environment.
#[track_caller]
pub fn in_any_lab(scenario: impl AsRef<Path>, body: impl FnOnce()) {
    thread_local!(static CALLS: Cell<u32> = const { Cell::new(0) });
    let call = CALLS.replace(CALLS.get() + 1).to_string();
    match env::var(INSIDE) {
        Ok(wanted) if wanted == call => {
            body();
            fs::write(Path::new(&env::var("REIP_LAB_LOGS").unwrap()).join("passed"), "").unwrap();
        }
        Ok(_another_call) => {}
        Err(_) => run_inside(scenario.as_ref(), &call),
    }
}

#[track_caller]
fn run_inside(scenario: &Path, call: &str) {
    let test = thread::current().name().expect("call in_lab on the test's own thread").to_owned();
    let folder = tempfile::Builder::new().prefix("reip-test-").tempdir().unwrap();
    let [work, home, logs] = ["work", "home", "logs"].map(|name| folder.path().join(name));
    [&work, &home].map(fs::create_dir).into_iter().for_each(Result::unwrap);

    let mut lab = reip();
    lab.args(["lab", "run"]).arg(scenario).arg("--").arg(env::current_exe().unwrap());
    lab.args([&test, "--exact", "--nocapture", "--include-ignored"]).current_dir(&work);
    lab.env(INSIDE, call).env(SCENARIO, scenario).env("HOME", home).env("REIP_LAB_LOGS", &logs);
    lab.envs(env::var_os("REIP_LAB_CRDS").map(|folder| ("REIP_LAB_CRDS", folder)));
    lab.envs(env::var_os("REIP_RESCUE_SEED").map(|seed| ("REIP_RESCUE_SEED", seed)));
    // For snapshot tests.
    lab.env("INSTA_WORKSPACE_ROOT", env!("CARGO_MANIFEST_DIR"));
    lab.envs(env::var_os("INSTA_UPDATE").map(|mode| ("INSTA_UPDATE", mode)));
    let output = run(&mut lab);

    if !output.ok() || !logs.join("passed").exists() {
        let log = text(&logs.join("lab.log"));
        let lines: Vec<_> = log.lines().collect();
        let tail = lines.rchunks(60).next().unwrap_or_default().join("\n");
        panic!(
            "did not pass in the lab: {output}--- lab.log\n{tail}\n--- kept: {}",
            folder.keep().display()
        );
    }
    print!("{}{}", output.stdout, output.stderr);
}

/// A built-in scenario with more lines in its `scenario.yaml`.
pub fn variant(name: &str, more: &str) -> tempfile::TempDir {
    let (from, folder) = (
        Path::new(env!("CARGO_MANIFEST_DIR")).join("scenarios").join(name),
        tempfile::tempdir().unwrap(),
    );
    fs::copy(from.join("mapping.yaml"), folder.path().join("mapping.yaml")).unwrap();
    fs::write(folder.path().join("scenario.yaml"), text(&from.join("scenario.yaml")) + more + "\n")
        .unwrap();
    folder
}

#[derive(Debug)]
pub struct Lab {
    pub scenario: Scenario,
    /// The path of the scenario's mapping, ready to be an argument.
    pub mapping: String,
    pub talosconfig: PathBuf,
    pub logs: PathBuf,
}

/// A member, as etcd itself lists it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Member {
    #[serde(rename = "ID")]
    pub id: u64,
    pub name: String,
    #[serde(rename = "peerURLs")]
    pub peer_urls: Vec<String>,
    #[serde(rename = "clientURLs")]
    pub client_urls: Vec<String>,
    #[serde(rename = "isLearner")]
    pub is_learner: bool,
}

impl Member {
    /// A member that never started has neither a name nor client URLs.
    fn from_row(row: &str) -> Self {
        let cells: Vec<_> = row.split([' ', ',']).filter(|cell| !cell.is_empty()).collect();
        let urls = |port| {
            cells.iter().filter(|cell| cell.ends_with(port)).map(|url| url.to_string()).collect()
        };
        Self {
            id: u64::from_str_radix(cells[1], 16).unwrap(),
            name: if cells[2].contains("://") { "" } else { cells[2] }.into(),
            peer_urls: urls(":2380"),
            client_urls: urls(":2379"),
            is_learner: cells.last() == Some(&"true"),
        }
    }
}

impl Lab {
    fn current() -> Self {
        let var = |name| env::var(name).unwrap();
        Self {
            scenario: Scenario::load(var(SCENARIO)).unwrap(),
            mapping: var("REIP_MAPPING"),
            talosconfig: var("TALOSCONFIG").into(),
            logs: var("REIP_LAB_LOGS").into(),
        }
    }

    pub fn reip(&self, args: &[&str]) -> Output {
        self.spawn_reip(args).wait()
    }

    pub fn spawn_reip(&self, args: &[&str]) -> Background {
        spawn(reip().args(args))
    }

    /// Plays the outside world, as in `lab.world(&["power", "off", "cp1"])`. It must succeed.
    #[track_caller]
    pub fn world(&self, args: &[&str]) {
        run(reip().arg("lab").args(args)).success();
    }

    /// A power cut that ends when every machine is down. It returns once those at `back` answer.
    #[track_caller]
    pub fn power_cycle(&self, back: &[&str]) {
        let nodes = Vec::from_iter(self.scenario.nodes.iter().map(|node| node.name.as_str()));
        for state in ["off", "on"] {
            self.world(&[&["power", state], &nodes[..]].concat());
        }
        for address in back {
            eventually(&format!("{address} answers"), || {
                self.talosctl_at(address, &["version"]).ok()
            });
        }
    }

    /// Returns once `node` answers at `address` after the reboot that it has begun. An answer alone
    /// proves nothing: a node still gives them while it goes down, also at an address just added.
    #[track_caller]
    pub fn await_reboot(&self, node: &str, address: &str) {
        eventually(&format!("{node} has rebooted"), || {
            let log = self.log();
            let since = log.rsplit_once(&format!("{node}: reboot begins"));
            since.is_some_and(|(_, since)| since.contains(&format!("{node}: booting")))
                && self.talosctl_at(address, &["version"]).ok()
        });
    }

    /// Arms a hold, as in `lab.hold(&["midway", "--node", "cp2"])`.
    #[track_caller]
    pub fn hold(&self, args: &[&str]) -> Hold {
        let mut hold = spawn(reip().args(["lab", "hold"]).args(args));
        eventually("the hold is armed", || {
            !hold.is_running() || hold.stdout().starts_with("armed\n")
        });
        assert!(hold.stdout().starts_with("armed\n"), "{}", hold.wait());
        Hold(hold)
    }

    /// With the talosconfig's own endpoints and nodes.
    pub fn talosctl(&self, args: &[&str]) -> Output {
        run(tool("talosctl").args(args))
    }

    /// Dials one node directly.
    pub fn talosctl_at(&self, address: &str, args: &[&str]) -> Output {
        self.talosctl(&[&["-e", address, "-n", address], args].concat())
    }

    /// Hands over leadership first: a leader that leaves takes the next proposal with it.
    #[track_caller]
    pub fn leave_etcd(&self, address: &str) {
        self.talosctl_at(address, &["etcd", "forfeit-leadership"]).success();
        self.talosctl_at(address, &["etcd", "leave"]).success();
    }

    /// With the lab's admin kubeconfig, which names the endpoint that the cluster started with.
    pub fn kubectl(&self, args: &[&str]) -> Output {
        run(tool("kubectl").args(args))
    }

    pub fn etcdctl(&self, address: &str, args: &[&str]) -> Output {
        let endpoint = SocketAddr::new(address.parse::<IpAddr>().unwrap(), 2379);
        run(tool("etcdctl").arg(format!("--endpoints=https://{endpoint}")).args(args))
    }

    /// Sorted by name. Waits until the etcd at `address` answers. Where the scenario has a
    /// firewall, which keeps the operator from etcd, it asks through Talos.
    #[track_caller]
    pub fn members(&self, address: &str) -> Vec<Member> {
        let mut members: Vec<Member> = if text(&self.configs()[0]).contains("NetworkRuleConfig") {
            let table = eventually_some("Talos lists etcd's members", || {
                Some(self.talosctl_at(address, &["etcd", "members"])).filter(Output::ok)
            });
            table.stdout.lines().skip(1).map(Member::from_row).collect()
        } else {
            serde_json::from_value(self.member_list(address)["members"].take()).unwrap()
        };
        members.sort_by(|a, b| a.name.cmp(&b.name));
        members
    }

    #[track_caller]
    pub fn cluster_id(&self, address: &str) -> u64 {
        self.member_list(address)["header"]["cluster_id"].as_u64().unwrap()
    }

    /// The running config, byte for byte.
    #[track_caller]
    pub fn config(&self, address: &str) -> String {
        let resource =
            self.talosctl_at(address, &["get", "mc", "v1alpha1", "-o", "json"]).success();
        let resource: serde_json::Value = serde_json::from_str(&resource.stdout).unwrap();
        resource["spec"].as_str().unwrap().to_owned()
    }

    /// Every config so far, in order: `NNN-NODE-initial.yaml`, then `NNN-NODE-MODE.yaml` for each
    /// that a node was sent, dry runs included.
    pub fn configs(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.logs.join("configs")).unwrap();
        let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        paths
    }

    /// Has the real talosctl validate all of [`Self::configs`].
    #[track_caller]
    pub fn validate_configs(&self) {
        let mut seen = std::collections::HashSet::new();
        for config in self.configs().into_iter().filter(|path| seen.insert(text(path))) {
            run(tool("talosctl").args(["validate", "--mode", "metal", "--config"]).arg(config))
                .success();
        }
    }

    /// Whether talosctl still reads the file that the lab has put in the node's `/var`.
    pub fn has_its_volume(&self, through: &str, node: &str) -> bool {
        self.talosctl(&["-e", through, "-n", node, "read", "/var/local-volume"]).stdout == "kept\n"
    }

    /// Changes a node's config as `talosctl patch` does, which writes all of it anew.
    #[track_caller]
    pub fn patch(&self, address: &str, patch: &str) {
        self.talosctl_at(address, &["patch", "mc", "--mode=no-reboot", "--patch", patch]).success();
    }

    /// What the machines have done so far. Each changing call is a line with `NODE: call METHOD`.
    pub fn log(&self) -> String {
        text(&self.logs.join("lab.log"))
    }

    #[track_caller]
    fn member_list(&self, address: &str) -> serde_json::Value {
        eventually_some(&format!("etcd at {address} lists its members"), || {
            serde_json::from_str(&self.etcdctl(address, &["member", "list", "-w", "json"]).stdout)
                .ok()
        })
    }
}

/// An armed `reip lab hold`. Dropping it disarms it.
#[derive(Debug)]
pub struct Hold(Background);

impl Hold {
    /// `NODE METHOD`, once a call is held.
    pub fn caught(&self) -> Option<String> {
        Some(self.0.stdout().strip_prefix("armed\n")?.strip_suffix('\n')?.to_owned())
    }

    #[track_caller]
    pub fn wait(self) -> String {
        eventually_some("a call is held", || self.caught())
    }

    /// Waits for a call to be held, or for `client` to end without making one.
    pub fn wait_on(self, client: &mut Background) -> Option<String> {
        let deadline = std::time::Instant::now() + 5 * super::PATIENCE;
        while self.caught().is_none() && client.is_running() {
            assert!(std::time::Instant::now() < deadline, "no call came:\n{}", client.stderr());
            thread::sleep(std::time::Duration::from_millis(10));
        }
        self.caught()
    }
}
