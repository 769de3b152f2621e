//! The sample configs, and talosctl, which needs no network for any of this.

use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, OnceLock};

use reip::config::MachineConfig;
use reip::mapping::Mapping;

/// Moves everything that the shapes have on the old network.
pub const MOVE: &str = "\
192.168.1.0/24: 192.168.20.0/24
192.168.1.101: 192.168.20.11
192.168.1.102: 192.168.20.12
192.168.1.103: 192.168.20.13
fd00:1::/64: fd00:2::/64
";

pub struct Shape {
    pub name: &'static str,
    /// The part that a person wrote.
    pub fragment: MachineConfig,
    arguments: String,
    full: OnceLock<MachineConfig>,
}

impl Shape {
    /// What `talosctl gen config` makes of it.
    pub fn full(&self) -> &MachineConfig {
        self.full.get_or_init(|| {
            let files = [("secrets", SECRETS.as_str()), ("patch", self.fragment.text())];
            config(&talosctl(&self.arguments, &files).unwrap())
        })
    }
}

/// Throwaway keys. Making them takes seconds and each test is a process, so a file shares them.
static SECRETS: LazyLock<String> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let path = folder.join("talos-secrets.yaml");
    fs::read_to_string(&path).unwrap_or_else(|_| {
        let secrets = talosctl("gen secrets -o -", &[]).unwrap();
        let draft = tempfile::NamedTempFile::new_in(folder).unwrap();
        fs::write(&draft, &secrets).unwrap();
        draft.persist(path).unwrap();
        secrets
    })
});

pub static SHAPES: LazyLock<[Shape; 8]> = LazyLock::new(|| {
    [
        ("01-static-1.7", "v1.7", "1.30.3", 101, "controlplane"),
        ("02-vip-subnets-sans", "v1.11", "1.34.1", 100, "controlplane"),
        ("03-bond-vlan", "v1.11", "1.34.1", 100, "controlplane"),
        ("04-multidoc-1.12", "v1.12", "1.35.2", 100, "controlplane"),
        ("05-ingress-firewall", "v1.12", "1.35.2", 100, "controlplane"),
        ("06-dual-stack", "v1.12", "1.35.2", 100, "controlplane"),
        ("07-dhcp-only", "v1.11", "1.34.1", 100, "controlplane"),
        ("08-worker", "v1.11", "1.34.1", 100, "worker"),
    ]
    .map(|(name, talos, kubernetes, endpoint, kind)| {
        let path = root().join(format!("tests/rewrite/shapes/{name}.yaml"));
        let fragment = fs::read_to_string(path).unwrap();
        let arguments = format!(
            "gen config test https://192.168.1.{endpoint}:6443 --with-secrets secrets \
             --with-docs=false --with-examples=false --talos-version {talos} \
             --kubernetes-version {kubernetes} --output-types {kind} --config-patch @patch -o -"
        );
        Shape { name, fragment: config(&fragment), arguments, full: OnceLock::new() }
    })
});

/// The full config of the shape with this number.
pub fn shape(number: usize) -> &'static MachineConfig {
    SHAPES[number - 1].full()
}

pub fn config(text: &str) -> MachineConfig {
    MachineConfig::parse(text).unwrap()
}

pub fn mapping(text: &str) -> Mapping {
    Mapping::parse("mapping", text.as_bytes()).unwrap()
}

pub fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Runs talosctl in a folder that holds `files`, and returns its output or its complaint.
pub fn talosctl(arguments: &str, files: &[(&str, &str)]) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let fetched = Some(root().join(".tools/bin/talosctl")).filter(|path| path.exists());
    let output = Command::new(fetched.unwrap_or(PathBuf::from("talosctl")))
        .args(arguments.split_whitespace())
        .current_dir(&folder)
        .env("HOME", folder.path())
        .output()
        .expect("talosctl is missing: run `make tools`");
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

#[track_caller]
pub fn assert_valid(config: &MachineConfig, what: &str) {
    let verdict = talosctl("validate --mode metal --config config", &[("config", config.text())]);
    assert_eq!(verdict.err(), None, "{what}");
}

/// What talosctl makes of a config and a patch: its documents, in talosctl's own spelling.
pub fn talosctl_patch(config: &MachineConfig, patch: &str) -> Result<Vec<String>, String> {
    let files = [("config", config.text()), ("patch", patch)];
    let text = talosctl("machineconfig patch config --patch @patch", &files)?;
    Ok(text.split("\n---\n").map(|document| document.trim_end().to_owned()).collect())
}

pub fn normalized(config: &MachineConfig) -> Vec<String> {
    talosctl_patch(config, "machine: {}").unwrap()
}
