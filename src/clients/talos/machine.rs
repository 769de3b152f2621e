//! The calls of the machine API, each with its deadline.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::IpAddr;
use std::time::Duration;

use tonic::Streaming;

use super::client::{MESSAGE_LIMIT, READ_DEADLINE, Route};
use super::error::printable;
use super::{Client, Error};
use crate::config::MachineConfig;
use crate::guard::{Permit, call};
use crate::model::{Alarm, BootId, Host, Member, MemberId, RaftStatus, Release, Service, Url};
use crate::proto::common::Data;
use crate::proto::machine::machine_service_client::MachineServiceClient;
use crate::proto::machine::{self as pb, Nothing};
use crate::proto::time::CheckRequest;
use crate::proto::time::time_service_client::TimeServiceClient;

pub(super) const CHANGE_DEADLINE: Duration = Duration::from_secs(60);
/// Longer than Talos's own waits inside the call, since cancelling it can strand the data.
const LEAVE_DEADLINE: Duration = Duration::from_secs(10 * 60);
const UPLOAD_DEADLINE: Duration = Duration::from_secs(60 * 60);
/// How long a tried config stays in force unless it is confirmed.
pub const TRY_TIMEOUT: Duration = Duration::from_secs(120);

const ETCD_DATABASE: &str = "/var/lib/etcd/member/snap/db";

/// The ways in which reip applies a config. None of them reboots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApplyMode {
    /// In force at once, and saved.
    Live,
    /// In force at once; reverts after this long unless applied again as `Live`.
    Try(Duration),
    /// Saved for the next boot.
    Staged,
}

#[derive(Clone, Copy, Debug)]
pub struct Build {
    pub release: Release,
    pub is_container: bool,
}

#[derive(Clone, Debug)]
pub struct EtcdService {
    pub state: Service,
    pub note: String,
    /// No health check has passed since the process started.
    pub was_never_healthy: bool,
}

/// Makes a unary call and takes the one reply out of its list.
macro_rules! unary {
    ($client:ident.$method:ident($request:expr), $name:literal, $deadline:expr) => {
        $client.call($name, $deadline, $client.machine().$method($request)).await.and_then(
            |reply| {
                reply.into_inner().messages.into_iter().next().ok_or(Error::Garbled { call: $name })
            },
        )
    };
}

pub(super) use unary;

impl Client {
    pub(super) fn machine(&self) -> MachineServiceClient<Route> {
        MachineServiceClient::new(self.route()).max_decoding_message_size(MESSAGE_LIMIT)
    }

    pub async fn version(&self) -> Result<Build, Error> {
        let reply = unary!(self.version(Nothing {}), "Version", READ_DEADLINE)?;
        let release = reply.version.and_then(|build| build.tag.parse().ok());
        Ok(Build {
            release: release.ok_or(Error::Garbled { call: "Version" })?,
            is_container: reply.platform.is_some_and(|platform| platform.mode == "container"),
        })
    }

    pub async fn boot_id(&self) -> Result<BootId, Error> {
        let bytes = self.read_small("/proc/sys/kernel/random/boot_id").await?;
        Ok(String::from_utf8_lossy(&bytes).as_ref().into())
    }

    /// The config of the next boot. Talos keeps this file mounted only before 1.10.
    pub async fn config_on_disk(&self) -> Result<Vec<u8>, Error> {
        self.read_small("/system/state/config.yaml").await
    }

    /// Talos answers before `/var` is mounted, when the database would seem to be missing. It lists
    /// etcd only after that.
    ///
    /// Every look at a control plane makes this call, so none passes with another's certificate.
    pub async fn etcd_service(&self) -> Result<EtcdService, Error> {
        self.require_name()?;
        let reply = unary!(self.service_list(Nothing {}), "ServiceList", READ_DEADLINE)?;
        let Some(etcd) = reply.services.into_iter().find(|service| service.id == "etcd") else {
            return Err(Error::Starting);
        };
        let state = match etcd.state.as_str() {
            "Running" if etcd.health.is_some_and(|health| health.healthy) => Service::Healthy,
            "Running" | "Stopping" => Service::Running,
            "Preparing" => Service::Preparing,
            "Finished" | "Failed" | "Skipped" => Service::Ended,
            _ => Service::Waiting,
        };
        let events = etcd.history.map(|history| history.events).unwrap_or_default();
        let is_healthy =
            |event: &pb::service::Transition| event.message == "Health check successful";
        let latest = events.iter().rfind(|event| event.state != "Running" || is_healthy(event));
        Ok(EtcdService {
            state,
            note: events.last().map(|event| printable(&event.message)).unwrap_or_default(),
            was_never_healthy: latest.is_some_and(|event| !is_healthy(event)),
        })
    }

    /// An etcd that started without quorum never answers, and Talos sets no deadline of its own.
    pub async fn etcd_status(&self, deadline: Duration) -> Result<RaftStatus, Error> {
        let reply = unary!(self.etcd_status(Nothing {}), "EtcdStatus", deadline)?;
        let status = reply.status.ok_or(Error::Garbled { call: "EtcdStatus" })?;
        Ok(RaftStatus {
            member: MemberId(status.member_id),
            leader: MemberId(status.leader),
            is_learner: status.is_learner,
            committed: status.raft_index,
            applied: status.raft_applied_index,
            db_bytes: status.db_size.try_into().unwrap_or_default(),
        })
    }

    /// The members as this node's own etcd lists them, in order of ID.
    pub async fn etcd_members(&self, deadline: Duration) -> Result<Vec<Member>, Error> {
        self.members(true, deadline).await
    }

    /// The members of whichever etcd the node's endpoints lead to. A Leave or a join goes there.
    pub async fn members_at_its_endpoints(&self) -> Result<Vec<Member>, Error> {
        self.members(false, READ_DEADLINE).await
    }

    async fn members(&self, query_local: bool, deadline: Duration) -> Result<Vec<Member>, Error> {
        let request = pb::MemberListRequest { query_local };
        let reply = unary!(self.etcd_member_list(request), "EtcdMemberList", deadline)?;
        let mut members: Vec<_> = reply.members.iter().map(member).collect();
        members.sort();
        Ok(members)
    }

    pub async fn etcd_alarms(&self) -> Result<Vec<Alarm>, Error> {
        let reply = unary!(self.etcd_alarm_list(Nothing {}), "EtcdAlarmList", READ_DEADLINE)?;
        let raised = reply.alarms.iter().filter(|alarm| alarm.kind != pb::alarm::Kind::None as i32);
        let alarm = |alarm: &pb::Alarm| Alarm {
            member: MemberId(alarm.member_id),
            is_corruption: alarm.kind() == pb::alarm::Kind::Corrupt,
        };
        Ok(raised.map(alarm).collect())
    }

    /// Has the node query an NTP server.
    pub async fn check_time(&self, server: &Host) -> Result<(), Error> {
        let mut time = TimeServiceClient::new(self.route());
        let request = time.time_check(CheckRequest { server: server.to_string() });
        self.call("TimeCheck", CHANGE_DEADLINE, request).await.map(drop)
    }

    /// Has the node validate a config. This cancels the rollback of a pending try.
    pub async fn dry_run(&self, config: &MachineConfig) -> Result<(), Error> {
        let request =
            pb::ApplyRequest { dry_run: true, ..apply_request(config, ApplyMode::Staged) };
        unary!(self.apply_configuration(request), "ApplyConfiguration", CHANGE_DEADLINE).map(drop)
    }

    pub async fn apply(&self, config: Permit<call::Apply>, mode: ApplyMode) -> Result<(), Error> {
        let request = apply_request(&config.0, mode);
        unary!(self.apply_configuration(request), "ApplyConfiguration", CHANGE_DEADLINE).map(drop)
    }

    pub async fn reboot(&self, _: Permit<call::Reboot>) -> Result<(), Error> {
        let request = pb::RebootRequest { mode: pb::reboot_request::Mode::Default.into() };
        unary!(self.reboot(request), "Reboot", CHANGE_DEADLINE).map(drop)
    }

    /// Stops services in order, but skips the drain: Kubernetes may be gone already.
    pub async fn shut_down(&self, _: Permit<call::Reboot>) -> Result<(), Error> {
        unary!(self.shutdown(pb::ShutdownRequest { force: true }), "Shutdown", CHANGE_DEADLINE)
            .map(drop)
    }

    /// Erases one volume and reboots. Every field is spelt out: their zero values erase the disk.
    pub async fn wipe(&self, _: Permit<call::Wipe>, label: &str) -> Result<(), Error> {
        let request = pb::ResetRequest {
            graceful: false,
            reboot: true,
            partitions: vec![pb::reset_request::Partition { label: label.to_owned(), wipe: true }],
            user_disks: Vec::new(),
            mode: pb::reset_request::Mode::SystemDisk.into(),
        };
        unary!(self.reset(request), "Reset", CHANGE_DEADLINE).map(drop)
    }

    pub async fn restart_service(&self, id: &str) -> Result<(), Error> {
        let request = pb::ServiceRequest { id: id.into() };
        unary!(self.service_restart(request), "ServiceRestart", CHANGE_DEADLINE).map(drop)
    }

    pub async fn forfeit_leadership(&self) -> Result<(), Error> {
        unary!(self.etcd_forfeit_leadership(Nothing {}), "EtcdForfeitLeadership", CHANGE_DEADLINE)
            .map(drop)
    }

    pub async fn leave_etcd(&self, _: Permit<call::Leave>) -> Result<(), Error> {
        unary!(self.etcd_leave_cluster(Nothing {}), "EtcdLeaveCluster", LEAVE_DEADLINE).map(drop)
    }

    pub async fn remove_member(&self, member: Permit<call::Remove>) -> Result<(), Error> {
        let request = pb::RemoveMemberRequest { member_id: member.0.0 };
        unary!(self.etcd_remove_member_by_id(request), "EtcdRemoveMemberByID", CHANGE_DEADLINE)
            .map(drop)
    }

    /// Stores a snapshot on the node, unchecked, for [`Self::bootstrap_from_upload`].
    pub async fn upload_snapshot(&self, mut file: impl Read + Send + 'static) -> Result<(), Error> {
        // A read error cuts the upload short, which the node's hash check then catches.
        let pieces = std::iter::from_fn(move || {
            let mut bytes = Vec::new();
            let length = file.by_ref().take(256 << 10).read_to_end(&mut bytes).ok()?;
            (length > 0).then_some(Data { metadata: None, bytes })
        });
        unary!(self.etcd_recover(tokio_stream::iter(pieces)), "EtcdRecover", UPLOAD_DEADLINE)
            .map(drop)
    }

    /// Starts an empty cluster. Only the conformance suite wants that.
    pub async fn bootstrap_empty(&self, _: Permit<call::Restore>) -> Result<(), Error> {
        let request = pb::BootstrapRequest { recover_etcd: false, skip_hash_check: false };
        unary!(self.bootstrap(request), "Bootstrap", CHANGE_DEADLINE).map(drop)
    }

    pub async fn bootstrap_from_upload(&self, _: Permit<call::Restore>) -> Result<(), Error> {
        let request = pb::BootstrapRequest { recover_etcd: true, skip_hash_check: false };
        unary!(self.bootstrap(request), "Bootstrap", CHANGE_DEADLINE).map(drop)
    }

    /// A stream that was cut short can end without an error, so the caller checks the content.
    pub async fn download_snapshot(&self, into: &mut impl Write) -> Result<(), Error> {
        let stream = self
            .call("EtcdSnapshot", CHANGE_DEADLINE, self.machine().etcd_snapshot(Nothing {}))
            .await?;
        self.drain("EtcdSnapshot", stream.into_inner(), into, |_| false).await
    }

    /// The database file as it lies on disk, for an etcd that does not answer.
    pub async fn download_database(&self, into: &mut impl Write) -> Result<(), Error> {
        self.read_until(ETCD_DATABASE, into, |_| false).await
    }

    /// Reads a file piece by piece, until it ends or the caller has enough.
    pub async fn read_until<W: Write>(
        &self,
        path: &str,
        into: &mut W,
        has_enough: impl Fn(&W) -> bool,
    ) -> Result<(), Error> {
        let stream = self.call("Read", READ_DEADLINE, self.open(path)).await?;
        self.drain("Read", stream, into, has_enough).await
    }

    pub(super) async fn open(&self, path: &str) -> tonic::Result<Streaming<Data>> {
        Ok(self.machine().read(pb::ReadRequest { path: path.to_owned() }).await?.into_inner())
    }

    /// A kubeconfig for the cluster's administrator. Only a control plane has one to give.
    pub async fn kubeconfig(&self) -> Result<String, Error> {
        let stream = async { Ok(self.machine().kubeconfig(Nothing {}).await?.into_inner()) };
        let archive = self.gather("Kubeconfig", stream).await?;
        first_file(&archive).ok_or(Error::Garbled { call: "Kubeconfig" })
    }

    pub(super) async fn read_small(&self, path: &str) -> Result<Vec<u8>, Error> {
        self.gather("Read", self.open(path)).await
    }

    async fn gather(
        &self,
        call: &'static str,
        stream: impl Future<Output = tonic::Result<Streaming<Data>>>,
    ) -> Result<Vec<u8>, Error> {
        let whole = async {
            let (mut stream, mut bytes) = (stream.await?, Vec::new());
            while let Some(piece) = stream.message().await?
                && bytes.len() < MESSAGE_LIMIT
            {
                bytes.extend(piece.bytes);
            }
            Ok(bytes)
        };
        self.call(call, READ_DEADLINE, whole).await
    }

    /// The deadline is for each piece, since no limit suits every database size.
    async fn drain<W: Write>(
        &self,
        call: &'static str,
        mut stream: Streaming<Data>,
        into: &mut W,
        has_enough: impl Fn(&W) -> bool,
    ) -> Result<(), Error> {
        while let Some(piece) = self.call(call, CHANGE_DEADLINE, stream.message()).await? {
            into.write_all(&piece.bytes)
                .map_err(|error| Error::LocalFile(format!("cannot write the snapshot: {error}")))?;
            if has_enough(into) {
                break;
            }
        }
        Ok(())
    }
}

/// Talos leaves out the padding and the end of the tar, so nothing past the file is read.
fn first_file(tar_gz: &[u8]) -> Option<String> {
    let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(tar_gz));
    let file = archive.entries().ok()?.next()?.ok()?;
    std::io::read_to_string(file.take(MESSAGE_LIMIT as u64)).ok()
}

fn apply_request(config: &MachineConfig, mode: ApplyMode) -> pb::ApplyRequest {
    let (mode, timeout) = match mode {
        ApplyMode::Live => (pb::ApplyMode::NoReboot, TRY_TIMEOUT),
        ApplyMode::Try(timeout) => (pb::ApplyMode::Try, timeout),
        ApplyMode::Staged => (pb::ApplyMode::Staged, TRY_TIMEOUT),
    };
    pb::ApplyRequest {
        data: config.text().into(),
        mode: mode.into(),
        dry_run: false,
        try_timeout: timeout.try_into().ok(),
    }
}

fn member(listed: &pb::Member) -> Member {
    let addresses = |urls: &[String]| -> BTreeSet<IpAddr> {
        urls.iter().filter_map(|url| url.parse::<Url>().ok()?.host().address()).collect()
    };
    Member {
        id: MemberId(listed.id),
        name: (!listed.hostname.is_empty()).then(|| listed.hostname.as_str().into()),
        peers: addresses(&listed.peer_urls),
        clients: addresses(&listed.client_urls),
        is_learner: listed.is_learner,
    }
}
