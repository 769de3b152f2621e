//! What looks like an old address, and is listed but not changed.

use super::checkout::{Checkout, files};

const MAPPING: &str = "10.0.0.1: 10.20.0.1";

#[test]
fn versions_stay_and_the_addresses_among_them_move() {
    let archive = include_str!("lookalikes.txt");
    let (repo, mut wanted) = (Checkout::new(MAPPING, archive), files(archive));
    wanted.entry("addresses".into()).and_modify(|it| *it = it.replace("10.0.0.1", "10.20.0.1"));
    let ran = repo.reip("rewrite", ". -i");
    assert_eq!(repo.stored(), wanted);
    let left: usize = wanted.values().map(|text| text.matches("10.0.0.1").count()).sum();
    assert_eq!((ran.status, ran.err.matches("by hand: ").count()), (3, left), "{}", ran.err);
}

#[test]
fn binary_files_and_submodules_are_listed_and_not_edited() {
    let archive =
        "-- .gitattributes --\n*.pdf binary\n-- docs/map.pdf --\n10.0.0.1\n-- own --\n10.0.0.1\n";
    let repo = Checkout::new(MAPPING, archive);
    repo.write("docs/late", format!("10.0.0.1{}\0", " ".repeat(9000)));
    repo.write("lib/values.yaml", "10.0.0.1");
    repo.tool(&format!("git update-index --add --cacheinfo 160000,{},lib", "1".repeat(40)));
    let ran = repo.reip("rewrite", ". -i");
    assert_eq!((ran.status, &*repo.read("own")), (3, "10.20.0.1\n"));
    assert_eq!(ran.err.matches("binary files are not edited").count(), 2, "{}", ran.err);
    assert!(ran.err.contains("./lib/values.yaml:1: 10.0.0.1 -> 10.20.0.1: it is in a submodule"));
    repo.reip("rewrite", "docs -i");
    assert_eq!(repo.reip("scan", ".").out.lines().count(), 3);
}

#[test]
fn a_service_that_leaves_its_pool_is_reported_until_the_pool_follows() {
    let pool = "kind: CiliumLoadBalancerIPPool\nspec: {blocks: [{cidr: 192.168.1.0/24}]}\n";
    let service = "metadata: {annotations: {lbipam.cilium.io/ips: 192.168.1.121}}\n";
    let archive = format!("-- pool.yaml --\n{pool}-- service.yaml --\n{service}");
    let repo = Checkout::new("192.168.1.120-129: 192.168.6.120-129", &archive);
    let (ran, scan) = (repo.reip("rewrite", ". -i"), repo.reip("scan", "."));
    let finding = "./service.yaml:1: no load-balancer pool has 192.168.6.121";
    assert!(ran.status == 3 && ran.err.contains(finding), "{}", ran.err);
    assert!(scan.status == 1 && scan.out.contains(finding), "{}", scan.out);
    repo.write("pool.yaml", pool.replace("}]", "}, {start: 192.168.6.120, stop: 192.168.6.129}]"));
    assert_eq!((repo.reip("rewrite", ". -i").status, repo.reip("scan", ".").status), (0, 0));
}
