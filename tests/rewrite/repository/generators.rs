//! A setting counts only where the repository's own tool will use it.

use super::checkout::Checkout;

const MAPPING: &str = "192.168.1.0/24: 192.168.10.0/24";
const TALCONFIG: &str = "\
endpoint: https://192.168.1.100:6443
nodes:
  - hostname: cp1
    ipAddress: 192.168.1.101
    controlPlane: true
  - hostname: cp2
    ipAddress: 192.168.1.102
    controlPlane: true
";
const EXPORT: &str = "-- export.yaml --\nversion: v1alpha1\nmachine:\n  type: controlplane\n\
                      cluster:\n  controlPlane:\n    endpoint: https://192.168.1.100:6443\n";
const ISSUER: &str = "reip-patches/token-issuer.yaml";
const NOTHING: [&str; 0] = [];

/// What a scan finds lacking after a rewrite. Both must end accordingly.
#[track_caller]
fn lacks(repo: &Checkout) -> Vec<String> {
    let (ran, scan) = (repo.reip("rewrite", ". -i"), repo.reip("scan", ". --json"));
    let found: Vec<serde_json::Value> = serde_json::from_str(&scan.out).unwrap();
    let wanted = if found.is_empty() { (0, 0) } else { (3, 1) };
    assert_eq!((ran.status, scan.status), wanted, "{}", ran.err);
    found.iter().map(|entry| entry["lacks"].as_str().unwrap_or("an address").into()).collect()
}

fn replace(repo: &Checkout, name: &str, old: &str, new: &str) {
    assert!(repo.read(name).contains(old));
    repo.write(name, repo.read(name).replacen(old, new, 1));
}

fn share_the_issuer(repo: &Checkout) {
    let shared = format!("controlPlane: {{patches: ['@./{ISSUER}']}}\nnodes:");
    replace(repo, "talconfig.yaml", "nodes:", &shared);
}

#[test]
fn the_issuer_must_reach_every_control_plane_of_a_talconfig() {
    let repo = Checkout::new(MAPPING, &format!("{EXPORT}-- talconfig.yaml --\n{TALCONFIG}"));
    assert_eq!(lacks(&repo), ["token-issuer"]);
    share_the_issuer(&repo);
    assert_eq!(lacks(&repo), NOTHING);
    replace(&repo, "talconfig.yaml", "cp2\n", "cp2\n    overridePatches: true\n");
    assert_eq!(lacks(&repo), ["token-issuer"]);
    replace(&repo, "talconfig.yaml", "cp2\n", &format!("cp2\n    patches: ['@{ISSUER}']\n"));
    assert_eq!(lacks(&repo), NOTHING);
}

#[test]
fn the_issuer_must_be_in_a_patch_that_a_script_uses() {
    let script =
        "-- generate --\ntalosctl gen config home https://192.168.1.100:6443 -o export.yaml\n";
    let repo = Checkout::new(MAPPING, &format!("{EXPORT}{script}"));
    assert_eq!(lacks(&repo), ["token-issuer"]);
    repo.write("patches/tokens.yaml", repo.read(ISSUER));
    assert_eq!(lacks(&repo), ["token-issuer"]);
    replace(&repo, "generate", " -o", " --config-patch @patches/tokens.yaml -o");
    assert_eq!(lacks(&repo), NOTHING);
}

#[test]
fn an_endpoint_in_an_encrypted_variable_needs_the_issuer_too_and_is_not_shown() {
    let talconfig = TALCONFIG.replace("192.168.1.100", "${VIP}");
    let archive =
        format!("-- talconfig.yaml --\n{talconfig}-- talenv.sops.yaml --\nVIP: 192.168.1.100\n");
    let repo = Checkout::new(MAPPING, &archive);
    assert_eq!(lacks(&repo), ["token-issuer"]);
    assert!(!repo.reip("scan", ".").out.contains(".100") && !repo.file(ISSUER).exists());
}

#[test]
fn talos_1_14_gets_the_issuer_in_its_own_document() {
    let archive = format!("-- talconfig.yaml --\ntalosVersion: v1.14.0\n{TALCONFIG}");
    let repo = Checkout::new(MAPPING, &archive);
    assert_eq!(lacks(&repo), ["token-issuer"]);
    let document =
        "kind: KubeServiceAccountConfig\nissuer:\n  issuerURL: \"https://192.168.1.100:6443\"\n";
    assert!(repo.read(ISSUER).ends_with(document));
    share_the_issuer(&repo);
    assert_eq!(lacks(&repo), NOTHING);
}

#[test]
fn a_new_endpoint_is_written_into_a_talconfig_or_reported() {
    let mapping = format!("addresses: {{{MAPPING}}}\nendpoint: https://k8s.example.test:6443");
    let repo = Checkout::new(&mapping, &format!("-- talconfig.yaml --\n{TALCONFIG}"));
    assert_eq!(lacks(&repo), ["token-issuer"]);
    assert!(repo.read("talconfig.yaml").starts_with("endpoint: https://k8s.example.test:6443\n"));
    assert!(repo.read(ISSUER).contains("https://192.168.1.100:6443"));
    share_the_issuer(&repo);
    replace(&repo, "talconfig.yaml", "k8s.example.test", "${HOST}");
    repo.write("talenv.yaml", "HOST: old.example.test");
    assert_eq!(lacks(&repo), ["endpoint"]);
    repo.write("talenv.yaml", "HOST: k8s.example.test");
    assert_eq!(lacks(&repo), NOTHING);
}

#[test]
fn a_patch_and_the_servers_must_reach_their_nodes() {
    let mapping = format!(
        "addresses: {{{MAPPING}}}\nnameservers: [9.9.9.9]\npatches: {{192.168.1.102: vlan.yaml}}"
    );
    let talconfig = TALCONFIG.replace("192.168.1.100", "k8s.example.test");
    let repo = Checkout::new(&mapping, &format!("-- talconfig.yaml --\n{talconfig}"));
    let interfaces = "[{interface: eth0, vlans: [{vlanId: 20, addresses: [192.168.10.102/24]}]}]";
    repo.write("../vlan.yaml", format!("machine: {{network: {{interfaces: {interfaces}}}}}"));
    assert_eq!(lacks(&repo), ["nameservers", "patch"]);
    replace(&repo, "talconfig.yaml", "nodes:", "controlPlane: {nameservers: [9.9.9.9]}\nnodes:");
    let without = repo.read("talconfig.yaml");
    let (by_name, by_value) =
        ("patches: ['@../vlan.yaml']", format!("networkInterfaces: {interfaces}"));
    for (node, setting, lacking) in
        [("cp1", by_name, 1), ("cp2", by_name, 0), ("cp2", &by_value, 0)]
    {
        repo.write("talconfig.yaml", without.replace(node, &format!("{node}\n    {setting}")));
        assert_eq!(lacks(&repo).len(), lacking, "{node}: {setting}");
    }
}
