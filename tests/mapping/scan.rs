//! `reip scan` on a repository.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

const MAPPING: &str = "10.0.1.0/24: 10.0.2.0/25\n10.0.1.1: 10.0.2.9\nfd00::1: fd01::1\n\
                       10.0.5.1: 10.0.5.2\n10.0.5.2: 10.0.5.1";

/// The exit status and stdout of a scan among these files.
fn scan(files: &[(&str, &[u8])], arguments: &[&str]) -> (i32, String) {
    let folder = TempDir::new().unwrap();
    for (name, bytes) in [("map.yaml", MAPPING.as_bytes())].iter().chain(files) {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_reip"));
    command.env_clear().env("HOME", folder.path()).current_dir(&folder);
    let output = command.args(["scan", "map.yaml"]).args(arguments).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
}

#[test]
fn lists_leftovers_in_text_and_names_without_their_lines() {
    let utf16: Vec<_> = "\u{feff}\r\n10.0.1.7".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let files: [(&str, &[u8]); _] = [
        (".env", b"DB=postgres://admin:hunter2@10.0.1.1/db\n\xff\nPEER=[FD00:0::1]:80"),
        ("10.0.1.3/talos-10-0-1-4.yaml", b"hostname: talos-10-0-1-4\nhost: a-10-0-1-5.nip.io"),
        ("pools.yaml", b"10.0.1.0/24 10.0.1.200\n10.0.0.9-10.0.1.9 10.0.0.0/8\n10.0.5.1"),
        ("windows.txt", &utf16),
    ];
    let (status, output) = scan(&files, &["."]);
    assert_eq!(status, 1);
    insta::assert_snapshot!(output);
}

#[test]
fn passes_over_what_git_would_and_what_records_the_move() {
    let files: [(&str, &[u8]); _] = [
        (".gitignore", b"rendered/"),
        ("rendered/cp1.yaml", b"10.0.1.1"),
        (".git/config", b"10.0.1.1"),
        ("reip-state.json", b"10.0.1.1"),
        ("reip-state.d/cp1.yaml", b"10.0.1.1"),
        ("image.png", b"PNG\0 10.0.1.1"),
    ];
    assert_eq!(scan(&files, &["."]), (0, String::new()));
    assert_eq!(scan(&files, &["rendered"]).0, 1);
}

#[test]
fn a_pinned_issuer_is_no_leftover_but_its_neighbours_are() {
    let config = r#"extraArgs:
  service-account-issuer: https://10.0.1.1:6443
  api-audiences:
    - https://[fd00::1]:6443
    - "vault,https://10.0.1.1:6443"
  oidc-issuer-url: https://10.0.1.2
json: {"api-audiences": ["https://10.0.1.1"], "endpoint": "https://10.0.1.3"}
flags: --api-audiences=https://10.0.1.1 --server=https://10.0.1.4
---
kind: KubeServiceAccountConfig
issuer:
  issuerURL: https://10.0.1.1:6443
---
issuerURL: https://10.0.1.5
"#;
    let (_, output) = scan(&[("a", config.as_bytes())], &["a"]);
    let found: Vec<_> = output.lines().map(|line| line.split(' ').nth(1).unwrap()).collect();
    assert_eq!(found, ["10.0.1.2", "10.0.1.3", "10.0.1.4", "10.0.1.5"]);
}

#[test]
fn no_address_is_lost_or_cut_between_the_pieces_of_a_large_file() {
    let text = format!("{}\n{}", "10.0.1.11,é".repeat(20_000), "x 10.0.1.11\n".repeat(12_000));
    let (_, output) = scan(&[("a", text.as_bytes())], &["a"]);
    assert_eq!(output.matches(" 10.0.1.11 -> ").count(), 32_000);
    assert!(output.ends_with("a:12001: 10.0.1.11 -> 10.0.2.11\n"));
}

#[test]
fn prints_json() {
    let read = |text: &[u8]| -> serde_json::Value {
        serde_json::from_str(&scan(&[("a", text)], &["a", "--json"]).1).unwrap()
    };
    assert_eq!(read(b""), serde_json::json!([]));
    assert_eq!(
        read(b"10.0.1.1\n10.0.1.200"),
        serde_json::json!([
            {"path": "a", "line": 1, "old": "10.0.1.1", "new": "10.0.2.9", "also_new": false},
            {"path": "a", "line": 2, "old": "10.0.1.200", "new": null, "also_new": false},
        ])
    );
}

#[test]
fn bad_input_is_status_2() {
    assert_eq!(scan(&[], &["missing"]), (2, String::new()));
    assert_eq!(scan(&[("map.yaml", b"10.0.1.1: nowhere")], &["."]), (2, String::new()));
}
