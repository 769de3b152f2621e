//! The age of the data. The files in `objects` are what kube-apiserver 1.34 stored in etcd.

use crate::etcd::{Etcd, open};

fn object(text: &str) -> Vec<u8> {
    hex::decode(text.replace('\n', "")).unwrap()
}

async fn dates(etcd: &mut Etcd) -> [String; 2] {
    let snapshot = open(&etcd.snapshot().await);
    [snapshot.created_at(), snapshot.written_at()]
        .map(|time| time.unwrap().map_or("unknown".into(), |time| time.to_string()))
}

#[tokio::test]
async fn the_dates_are_those_of_kube_system_and_of_the_newest_lease_that_is_alive() {
    let lease = include_str!("objects/lease.hex").replace('\n', "");
    let mut etcd = Etcd::start().await;
    etcd.put("/registry/leases/cut/short", &object(&lease)[..100]).await;
    etcd.put("/registry/leases/is/encrypted", "k8s:enc:secretbox:v1:key:...").await;
    etcd.put("/registry/pods/no/lease", object(&lease)).await;
    assert_eq!(dates(&mut etcd).await, ["unknown", "unknown"]);

    let namespace = object(include_str!("objects/namespace.hex"));
    etcd.put("/registry/namespaces/kube-system", namespace).await;
    let a_second_earlier = lease.replace("08bf949abe06", "08be949abe06");
    etcd.put("/registry/leases/kube-node-lease/cp1", object(&lease)).await;
    etcd.put("/registry/leases/kube-node-lease/cp2", object(&a_second_earlier)).await;
    assert_eq!(dates(&mut etcd).await, ["2027-01-01T01:07:42Z", "2025-03-04T05:06:07.123456Z"]);
    etcd.delete("/registry/leases/kube-node-lease/cp1").await;
    assert_eq!(dates(&mut etcd).await[1], "2025-03-04T05:06:06.123456Z");
}
