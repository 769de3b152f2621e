//! A Talos node that Cluster API owns is not moved in place.

use std::fs;

use crate::support::in_lab;

#[test]
fn apply_refuses_it_and_points_to_capi() {
    let folder = tempfile::tempdir().unwrap();
    let scenario = include_str!("../../scenarios/single-node/scenario.yaml").to_owned()
        + "config: {all: [{machine: {nodeAnnotations: {cluster.x-k8s.io/machine: cp-x7k2p}}}]}\n";
    fs::write(folder.path().join("scenario.yaml"), scenario).unwrap();
    let mapping = include_str!("../../scenarios/single-node/mapping.yaml");
    fs::write(folder.path().join("mapping.yaml"), mapping).unwrap();
    in_lab(folder.path(), |lab| {
        lab.reip(&["apply", &lab.mapping, "--yes"])
            .exits(2)
            .says("cp1 belongs to Cluster API")
            .says("reip capi plan");
    });
}
