//! `reip rewrite`, as an operator runs it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use reip::config::rewrite;
use tempfile::TempDir;

use crate::support::*;

struct Folder(TempDir);

struct Ran {
    status: i32,
    out: String,
    err: String,
}

impl Folder {
    /// Holds `files`, and the usual mapping unless they bring another.
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        for (name, text) in [("map", MOVE)].iter().chain(files) {
            fs::write(folder.path(name), text).unwrap();
        }
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn rewrite(&self, arguments: &str) -> Ran {
        self.reip(&format!("rewrite map {arguments}"))
    }

    fn reip(&self, arguments: &str) -> Ran {
        let mut command = Command::new(env!("CARGO_BIN_EXE_reip"));
        command.args(arguments.split(' ')).current_dir(&self.0);
        let output = command.env_clear().output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|b| String::from_utf8(b).unwrap());
        Ran { status: output.status.code().unwrap(), out, err }
    }
}

fn moved(text: &str) -> String {
    rewrite(&config(text), &mapping(MOVE)).unwrap().config.text().to_owned()
}

#[test]
fn the_config_goes_to_stdout_and_the_remarks_to_stderr() {
    let init = shape(4).text().replace("type: controlplane", "type: init");
    let folder = Folder::with(&[("cp", &init)]);
    let ran = folder.rewrite("cp");
    assert!(ran.status == 0 && ran.out == moved(shape(4).text()) && folder.read("cp") == init);
    insta::assert_snapshot!(ran.err);
}

#[test]
fn the_printed_patch_works_with_talosctl() {
    let folder = Folder::with(&[("cp", shape(4).text()), ("worker", shape(8).text())]);
    let ran = folder.rewrite("--patch cp");
    let wanted = normalized(&config(&moved(shape(4).text())));
    assert!(talosctl_patch(shape(4), &ran.out).unwrap() == wanted);
    assert!(!ran.err.contains("secret"));
    assert!(folder.rewrite("--patch worker").err.contains("may be secret"));
}

#[test]
fn a_mapping_patch_applies_to_the_node_that_it_names() {
    let folder = Folder::with(&[
        ("map", "addresses: {192.168.1.1: 192.168.1.2}\npatches: {cp1: mtu, cp9: mtu}"),
        ("mtu", "machine: {network: {interfaces: [{interface: eth0, mtu: 9000}]}}"),
        ("cp1", shape(1).text()),
        ("cp2", shape(2).text()),
    ]);
    let ran = folder.rewrite("--in-place cp1 cp2");
    assert!(folder.read("cp1").contains("mtu: 9000") && !folder.read("cp2").contains("mtu:"));
    assert!(ran.err.contains("the patch for cp9 was not applied"), "{}", ran.err);

    fs::write(folder.path("mtu"), "machine:\n  time: {$patch: replace}").unwrap();
    let ran = folder.rewrite("cp1");
    assert_eq!(ran.status, 2);
    assert!(ran.err.starts_with("error: cp1: the patch mtu: line 2, column 18"), "{}", ran.err);
}

#[test]
#[cfg(unix)]
fn in_place_keeps_the_mode_the_link_and_the_encoding() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let text = format!("\u{feff}{}", SHAPES[0].fragment.text().replace('\n', "\r\n"));
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let folder = Folder::with(&[("real", &text)]);
    fs::write(folder.path("wide"), utf16(&text)).unwrap();
    fs::set_permissions(folder.path("real"), fs::Permissions::from_mode(0o640)).unwrap();
    symlink("real", folder.path("link")).unwrap();

    let ran = folder.rewrite("--in-place link wide");
    assert_eq!((ran.status, ran.out.as_str()), (0, ""));
    assert_eq!(folder.read("real"), moved(&text));
    assert_eq!(fs::read(folder.path("wide")).unwrap(), utf16(&moved(&text)));
    assert_eq!(folder.path("real").metadata().unwrap().permissions().mode() & 0o777, 0o640);
    assert!(folder.path("link").is_symlink());
    assert_eq!(fs::read_dir(&folder.0).unwrap().count(), 4);
}

#[test]
fn one_bad_file_leaves_all_as_they_were() {
    let good = SHAPES[0].fragment.text();
    let folder = Folder::with(&[("good", good), ("bad", "machine: [\n")]);
    let ran = folder.rewrite("--in-place good bad absent");
    assert_eq!((ran.status, folder.read("good").as_str()), (2, good));
    for complaint in ["bad: line ", "absent: cannot be read"] {
        assert!(ran.err.contains(complaint), "{}", ran.err);
    }
}

#[test]
fn a_saved_plan_with_a_byte_order_mark_is_still_a_plan() {
    let ran = Folder::with(&[("map", "\u{feff}{\"reip_plan\": 99}"), ("a", "")]).rewrite("a");
    assert!(ran.status == 2 && ran.err.contains("a plan of a newer reip"), "{}", ran.err);
}

#[test]
fn a_patch_that_is_too_large_is_refused() {
    let patch = "#".repeat(reip::mapping::MAX_BYTES + 1);
    let map = "addresses: {192.168.1.1: 192.168.1.2}\npatches: {cp1: patch}";
    let ran = Folder::with(&[("map", map), ("patch", &patch)]).reip("plan map --talosconfig none");
    assert!(ran.status == 2 && ran.err.contains("larger than 16 MiB"), "{}", ran.err);
}

#[test]
fn a_new_netmask_that_is_none_is_refused() {
    for (cell, status) in [("#DIV/0!", 2), ("#N/A", 2), ("ask Sam", 2), ("", 0), ("-", 0)] {
        let map = format!("Old IP,New IP,New netmask\n10.0.0.1,10.0.1.1,{cell}\n");
        let ran = Folder::with(&[("map", &map), ("a", "")]).rewrite("a");
        assert_eq!(
            (ran.status, ran.err.contains("not a netmask")),
            (status, status == 2),
            "{cell}"
        );
    }
}

const PLANTED: &str = "\
machine:
  env: {TOKEN_FOR_A: SECRET, https_proxy: 'http://SECRET:SECRET@192.168.1.10:3128'}
  files: [{path: /var/a, content: \"nas=192.168.1.10 SECRET\\nSECRET\\n\"}]
  install: {extraKernelArgs: ['siderolink.api=https://192.168.1.10/?jointoken=SECRET']}
  kubelet: {extraArgs: {a: SECRET 192.168.1.10}}
  registries:
    mirrors: {a: {endpoints: ['https://SECRET@192.168.1.10/SECRET', 'https://SECRET/SECRET@192.168.1.10']}}
    config: {192.168.1.10: {auth: {username: SECRET, password: SECRET}}}
cluster:
  extraManifestHeaders: {Authorization: SECRET}
  inlineManifests: [{name: a, contents: \"kind: Secret\\nhost: 192.168.1.10\\nname: SECRET\\n\"}]
---
{apiVersion: v1alpha1, kind: FutureConfig, credentials: [SECRET, 192.168.1.10]}
";

#[test]
fn no_secret_shows_in_a_diff_or_an_error() {
    let text = shape(1).patched(PLANTED).unwrap().text().to_owned();
    let generated =
        text.lines().filter_map(|line| line.trim().split_once(": ")).filter(|(key, _)| {
            ["key", "crt", "token", "id", "secret", "secretboxEncryptionSecret"].contains(key)
        });
    let mut secrets: Vec<_> = generated.map(|(_, value)| value).collect();
    assert!(secrets.len() >= 14);
    secrets.push("SECRET");
    let assert_clean = |ran: &Ran| {
        let shown = format!("{}{}", ran.out, ran.err);
        assert!(
            !secrets.iter().any(|secret| shown.contains(&secret[secret.len() - 6..])),
            "a secret shows"
        );
    };

    // Every line is shown: as a changed line, since all line ends differ, and with a comment.
    let commented = config(&text.replace("    ca:\n", "    ca: # key: SECRET\n"));
    let out = reip::config::diff(&commented, &config(&text.replace('\n', "\r\n"))).plain();
    assert!(out.lines().count() > 2 * text.lines().count());
    assert_clean(&Ran { status: 0, out, err: format!("{commented:?}") });

    let ran = Folder::with(&[("cp", &text)]).rewrite("--diff cp");
    assert!(ran.out.starts_with("--- cp\n+++ cp\n@@ ") && ran.out.contains("192.168.20.10"));
    assert_clean(&ran);

    for damage in
        ["token: \"", "token: @", "token: *", "token: !x!", "token: [", "token: a: ", "\ttoken: "]
    {
        let ran = Folder::with(&[("cp", &text.replacen("token: ", damage, 1))]).rewrite("cp");
        assert!(ran.status == 2 && ran.err.starts_with("error: cp: line "), "{damage}");
        assert_clean(&ran);
    }
}
