//! After a rewrite, Terraform's next plan destroys nothing that reip has not named.

use super::checkout::Checkout;

const MAPPING: &str = "10.0.0.0/24: 10.0.1.0/24";
const MODULE: &str = include_str!("terraform.txt");

#[test]
fn opentofu_destroys_nothing_after_a_rewrite() {
    let repo = Checkout::new(MAPPING, MODULE);
    repo.tool("tofu init");
    repo.tool("tofu apply -auto-approve");
    // The second move comes before the first is applied, and the third goes back.
    for mapping in [MAPPING, "10.0.1.0/24: 10.0.2.0/24", "10.0.2.0/24: 10.0.1.0/24"] {
        repo.write("../map", mapping);
        assert_eq!(repo.reip("rewrite", ". -i").status, 0);
        let plan = repo.tool("tofu plan -no-color");
        assert!(plan.contains("0 to add, 1 to change, 0 to destroy"), "{mapping}: {plan}");
        if mapping != MAPPING {
            repo.tool("tofu apply -auto-approve");
        }
    }
}

#[test]
fn keys_that_change_get_moved_blocks_which_are_no_leftovers() {
    let repo = Checkout::new(MAPPING, MODULE);
    assert!(repo.reip("rewrite", ". --diff").out.contains("+moved {"));
    let ran = repo.reip("rewrite", ". -i");
    assert_eq!(ran.status, 0, "{}", ran.err);
    insta::assert_snapshot!("moved", repo.read("reip-moved.tf"));
    let after = repo.stored();
    assert_eq!((repo.reip("rewrite", ". -i").status, repo.reip("scan", ".").status), (0, 0));
    assert_eq!(repo.stored(), after);
}

#[test]
fn what_no_moved_block_can_save_is_named() {
    let archive = r#"-- nodes.yaml --
10.0.0.5: cp1
-- main.tf --
locals { nodes = { cp1 = "10.0.0.5", cp2 = "8.8.8.8" } }
resource "talos_machine" "node" {
  for_each = local.nodes
  node     = each.value
}
resource "null_resource" "wait" { triggers = { ip = local.nodes.cp1 } }
resource "null_resource" "same" { triggers = { ip = local.nodes.cp2 } }
resource "dns_record" "read" { for_each = yamldecode(file("nodes.yaml")) }
resource "dns_record" "swapped" { for_each = toset(["10.9.0.1", "10.9.0.2"]) }
resource "dns_record" "odd" { ttl = 1 % 0 }
resource "proxmox_vm_qemu" "cp1" {
  ipconfig0 = "ip=10.0.0.5/24"
  network { tag = 20 }
}
locals { vlans = [{ vlanId = 20, addresses = ["10.0.0.5/24"] }] }
"#;
    let mapping = "10.0.0.5: 10.0.1.5\n10.9.0.1: 10.9.0.2\n10.9.0.2: 10.9.0.1";
    let ran = Checkout::new(mapping, archive).reip("rewrite", ". -i");
    assert_eq!(ran.status, 3, "{}", ran.err);
    insta::assert_snapshot!("named", ran.err);
}
