//! How old the data is, by the times that Kubernetes wrote into it. etcd itself records none, and
//! the time of a file is only that of its last copy.

use std::collections::HashMap;

use jiff::Timestamp;
use prost::Message;

use super::{Snapshot, SnapshotError};

const LEASES: &str = "/registry/leases/";
const KUBE_SYSTEM: &str = "/registry/namespaces/kube-system";

impl Snapshot {
    /// When a Lease was last renewed, which a running Kubernetes does every few seconds. `None` if
    /// the data has no such Lease.
    pub fn written_at(&self) -> Result<Option<Timestamp>, SnapshotError> {
        let mut renewals = HashMap::new();
        for write in self.history()? {
            let write = write?;
            if let Some(value) = write.value_under(LEASES) {
                // A deletion has no value, so it takes the time away.
                let time = decode::<Lease>(value).and_then(|lease| lease.spec?.renewed?.parse());
                renewals.insert(write.key_id(), time);
            }
        }
        Ok(renewals.into_values().flatten().max())
    }

    /// When Kubernetes first started on this data. `None` if it holds no Kubernetes.
    pub fn created_at(&self) -> Result<Option<Timestamp>, SnapshotError> {
        let mut time = None;
        for write in self.history()? {
            if let Some(value) = write?.value_of(KUBE_SYSTEM) {
                time =
                    decode::<Namespace>(value).and_then(|found| found.metadata?.created?.parse());
            }
        }
        Ok(time)
    }
}

/// `None` for what is not stored as protobuf, such as an encrypted object.
fn decode<T: Message + Default>(value: &[u8]) -> Option<T> {
    let envelope = Envelope::decode(value.strip_prefix(b"k8s\0")?).ok()?;
    T::decode(envelope.object.as_slice()).ok()
}

#[derive(Message)]
struct Envelope {
    #[prost(bytes = "vec", tag = "2")]
    object: Vec<u8>,
}

#[derive(Message)]
struct Lease {
    #[prost(message, optional, tag = "2")]
    spec: Option<LeaseSpec>,
}

#[derive(Message)]
struct LeaseSpec {
    #[prost(message, optional, tag = "4")]
    renewed: Option<Time>,
}

#[derive(Message)]
struct Namespace {
    #[prost(message, optional, tag = "1")]
    metadata: Option<Metadata>,
}

#[derive(Message)]
struct Metadata {
    #[prost(message, optional, tag = "8")]
    created: Option<Time>,
}

#[derive(Message)]
struct Time {
    /// Absent from a time that was never set.
    #[prost(int64, optional, tag = "1")]
    seconds: Option<i64>,
    #[prost(int32, tag = "2")]
    nanoseconds: i32,
}

impl Time {
    fn parse(self) -> Option<Timestamp> {
        Timestamp::new(self.seconds?, self.nanoseconds).ok()
    }
}
