//! The machine and time services: each method turns a request into a call of the emulation.

use std::future::ready;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use etcd_client::{AlarmAction, AlarmType};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Status, Streaming};

use super::{Reply, files};
use crate::lab::kubernetes;
use crate::lab::node::{Node, ServiceId, State};
use crate::lab::scenario::fault::{Call, Point};
use crate::lab::talos::etcd::{self, NoMemberId, Start};
use crate::lab::talos::{apply, containers, network, sequence};
use crate::proto::common::Data;
use crate::proto::machine::machine_service_server::MachineService;
use crate::proto::machine::*;
use crate::proto::time::time_service_server::TimeService;
use crate::proto::time::{CheckReplies, CheckReply, CheckRequest};

/// A unary response is a list of messages, one from each node that was asked.
macro_rules! reply {
    ($list:ident, $message:expr) => {
        Ok(Response::new($list { messages: vec![$message] }))
    };
}

#[tonic::async_trait]
impl MachineService for Node {
    async fn version(&self, _: Request<Nothing>) -> Reply<VersionReplies> {
        let tag = self.env.scenario.talos.to_string();
        let mode = if self.env.scenario.quirks.containers { "container" } else { "metal" };
        let reply = VersionReply {
            metadata: None,
            version: Some(version_reply::Build { tag, os: "linux".into(), arch: "amd64".into() }),
            platform: Some(version_reply::Platform { name: mode.into(), mode: mode.into() }),
            features: Some(version_reply::Features { rbac: self.config().rbac }),
        };
        reply!(VersionReplies, reply)
    }

    async fn hostname(&self, _: Request<Nothing>) -> Reply<TextReplies> {
        text(Node::read(self, State::hostname))
    }

    async fn read(&self, request: Request<ReadRequest>) -> Reply<BoxStream<Data>> {
        let content = files::read(self, &request.get_ref().path)?;
        Ok(Response::new(files::in_pieces(stream::iter([content]))))
    }

    async fn list(&self, request: Request<ListRequest>) -> Reply<BoxStream<FileInfo>> {
        Ok(Response::new(stream::iter(files::list(self, &request.get_ref().root)?).map(Ok).boxed()))
    }

    async fn processes(&self, _: Request<Nothing>) -> Reply<ProcessReplies> {
        let etcd = Node::read(self, |state| {
            let (command, executable) = ("etcd".into(), "/usr/local/bin/etcd".to_owned());
            let args = format!("{executable} {}", state.etcd_flags.join(" "));
            state.runs(ServiceId::Etcd).then_some(process_reply::Process {
                command,
                executable,
                args,
            })
        });
        reply!(ProcessReplies, ProcessReply { metadata: None, processes: Vec::from_iter(etcd) })
    }

    async fn image_list(&self, request: Request<ImageListRequest>) -> Reply<BoxStream<Image>> {
        let names = stream::iter(containers::images(self, request.get_ref().namespace()));
        Ok(Response::new(names.map(|name| Ok(Image { metadata: None, name })).boxed()))
    }

    async fn meta_write(&self, request: Request<MetaRequest>) -> Reply<Acks> {
        let MetaRequest { key, value } = request.into_inner();
        self.hardware.meta.lock().insert(meta_key(key)?, String::from_utf8_lossy(&value).into());
        self.update(|_| {});
        ack(Ok(()))
    }

    async fn meta_delete(&self, request: Request<MetaRequest>) -> Reply<Acks> {
        let removed = self.hardware.meta.lock().remove(&meta_key(request.get_ref().key)?);
        self.update(|_| {});
        ack(removed.map(drop).ok_or_else(|| Status::not_found("meta key not found")))
    }

    async fn kubeconfig(&self, _: Request<Nothing>) -> Reply<BoxStream<Data>> {
        control_plane_only(self, "kubeconfig")?;
        self.kubernetes().ok_or_else(|| Status::unimplemented("this lab runs no Kubernetes"))?;
        let text = kubernetes::admin_kubeconfig(&self.config()).map_err(failed)?;
        let bytes = files::archive("kubeconfig", text.as_bytes())?;
        Ok(Response::new(stream::iter([Ok(Data { metadata: None, bytes })]).boxed()))
    }

    async fn logs(&self, request: Request<LogsRequest>) -> Reply<BoxStream<Data>> {
        Ok(Response::new(files::in_pieces(stream::iter([files::log(self, request.get_ref())?]))))
    }

    async fn events(&self, request: Request<EventsRequest>) -> Reply<BoxStream<Event>> {
        let EventsRequest { tail_events, with_actor_id, .. } = request.into_inner();
        let past = Node::read(self, |state| state.events.len());
        let first = usize::try_from(tail_events).map_or(0, |tail| past.saturating_sub(tail));
        let events = stream::unfold((self.clone(), first), |(node, next)| async move {
            let event = node.until_some(|state| state.events.get(next).cloned()).await;
            Some((event, (node, next + 1)))
        });
        let wanted = events.filter(move |event| {
            ready(with_actor_id.is_empty() || event.actor_id == with_actor_id)
        });
        // The first, empty item says that the client is subscribed.
        Ok(Response::new(stream::iter([Event::default()]).chain(wanted).map(Ok).boxed()))
    }

    async fn apply_configuration(&self, request: Request<ApplyRequest>) -> Reply<ApplyReplies> {
        reply!(ApplyReplies, apply::apply(self, request.into_inner()).await?)
    }

    async fn reboot(&self, request: Request<RebootRequest>) -> Reply<TextReplies> {
        let force = request.get_ref().mode() == reboot_request::Mode::Force
            && self.env.scenario.talos.minor >= 12;
        text(self.intercept(Call::Reboot).around(async { sequence::reboot(self, force) }).await?)
    }

    async fn shutdown(&self, request: Request<ShutdownRequest>) -> Reply<TextReplies> {
        let shutdown = async { sequence::shutdown(self, request.get_ref().force) };
        text(self.intercept(Call::Shutdown).around(shutdown).await?)
    }

    async fn reset(&self, request: Request<ResetRequest>) -> Reply<TextReplies> {
        let reset = async { sequence::reset(self, request.into_inner()) };
        text(self.intercept(Call::Reset).around(reset).await??)
    }

    async fn service_list(&self, _: Request<Nothing>) -> Reply<ServiceReplies> {
        let services = Node::read(self, |state| {
            Vec::from_iter(state.services.iter().map(|(id, service)| Service {
                id: id.name(),
                state: format!("{:?}", service.state),
                history: Some(service::History { events: service.history.clone() }),
                health: Some(service.health.clone()),
            }))
        });
        reply!(ServiceReplies, ServiceReply { metadata: None, services })
    }

    async fn service_start(&self, request: Request<ServiceRequest>) -> Reply<TextReplies> {
        control_service(self, &request.get_ref().id, "start", Some(true))
    }

    async fn service_stop(&self, request: Request<ServiceRequest>) -> Reply<TextReplies> {
        control_service(self, &request.get_ref().id, "stop", Some(false))
    }

    async fn service_restart(&self, request: Request<ServiceRequest>) -> Reply<TextReplies> {
        control_service(self, &request.get_ref().id, "restart", None)
    }

    async fn etcd_member_list(&self, request: Request<MemberListRequest>) -> Reply<MemberReplies> {
        control_plane_only(self, "member list")?;
        let mut client = if request.get_ref().query_local {
            etcd::local(self).await
        } else {
            etcd::anywhere(self).await.map_err(failed)?
        };
        // Talos asks for a leader, and lists linearizably.
        if client.status().await.map_err(from_etcd)?.leader() == 0 {
            return Err(Status::unknown("etcdserver: no leader"));
        }
        client.get("health", None).await.map_err(from_etcd)?;
        let list = etcd::members(&mut client).await.map_err(failed)?;
        let members = Vec::from_iter(list.iter().map(|member| Member {
            id: member.id(),
            hostname: member.name().into(),
            peer_urls: member.peer_urls().into(),
            client_urls: member.client_urls().into(),
            is_learner: member.is_learner(),
        }));
        let names = members.iter().map(|member| member.hostname.clone()).collect();
        reply!(MemberReplies, MemberReply { metadata: None, names, members })
    }

    async fn etcd_status(&self, _: Request<Nothing>) -> Reply<EtcdStatusReplies> {
        control_plane_only(self, "etcd status")?;
        if self.read(|state| state.member.is_none()) {
            self.log("is asked about an etcd that is not healthy");
        }
        let status = etcd::local(self).await.status().await.map_err(from_etcd)?;
        let status = MemberStatus {
            member_id: status.header().map_or(0, |header| header.member_id()),
            protocol_version: status.version().into(),
            storage_version: status.storage_version().into(),
            db_size: status.db_size(),
            db_size_in_use: status.raft_used_db_size(),
            leader: status.leader(),
            raft_index: status.raft_index(),
            raft_term: status.raft_term(),
            raft_applied_index: status.raft_applied_index(),
            errors: status.errors().into(),
            is_learner: status.is_learner(),
        };
        reply!(EtcdStatusReplies, EtcdStatusReply { metadata: None, status: Some(status) })
    }

    async fn etcd_alarm_list(&self, _: Request<Nothing>) -> Reply<AlarmReplies> {
        control_plane_only(self, "etcd alarm list")?;
        let list = etcd::local(self).await.alarm(AlarmAction::Get, AlarmType::None, None).await;
        let alarms = list.map_err(from_etcd)?.alarms().to_vec().into_iter();
        let alarms =
            alarms.map(|alarm| Alarm { member_id: alarm.member_id(), kind: alarm.alarm() as i32 });
        reply!(AlarmReplies, AlarmReply { metadata: None, alarms: alarms.collect() })
    }

    async fn etcd_forfeit_leadership(&self, _: Request<Nothing>) -> Reply<TextReplies> {
        control_plane_only(self, "etcd forfeit leadership")?;
        let successor =
            self.intercept(Call::EtcdForfeitLeadership).around(etcd::forfeit(self)).await?;
        let successor = successor.context("failed to forfeit leadership").map_err(failed)?;
        text(successor.unwrap_or_default())
    }

    async fn etcd_leave_cluster(&self, _: Request<Nothing>) -> Reply<Acks> {
        control_plane_only(self, "etcd leave")?;
        let call = self.intercept(Call::EtcdLeaveCluster);
        let left = call.around(etcd::leave(self, call.reach(Point::Midway))).await?;
        ack(left.map_err(|error| failed(error.context("failed to leave cluster"))))
    }

    async fn etcd_remove_member_by_id(&self, request: Request<RemoveMemberRequest>) -> Reply<Acks> {
        control_plane_only(self, "etcd remove member")?;
        let removal = etcd::remove(self, request.get_ref().member_id);
        ack(self.intercept(Call::EtcdRemoveMemberByID).around(removal).await?.map_err(|error| {
            let text = format!("{error:#}");
            if text.contains("member not found") { Status::not_found(text) } else { failed(error) }
        }))
    }

    async fn etcd_snapshot(&self, _: Request<Nothing>) -> Reply<BoxStream<Data>> {
        control_plane_only(self, "etcd snapshot")?;
        let open = async { etcd::local(self).await.snapshot().await };
        let call = self.intercept(Call::EtcdSnapshot);
        let mut snapshot = call.around(open).await?.map_err(from_etcd)?;
        let first = snapshot.message().await.ok().flatten();
        let mut head = first.map(|first| first.blob().to_vec()).unwrap_or_default();
        let second_half = head.split_off(head.len() / 2);
        // An error on the way ends the stream as if it were complete.
        let blobs = stream::unfold(snapshot, |mut snapshot| async {
            let blob = snapshot.message().await.ok()??.blob().to_vec();
            Some((blob, snapshot))
        });
        let rest = async move {
            let goes_on = call.reach(Point::Midway).await.is_ok();
            stream::iter([second_half]).chain(blobs).take_while(move |_| ready(goes_on))
        };
        Ok(Response::new(files::in_pieces(stream::iter([head]).chain(rest.flatten_stream()))))
    }

    async fn etcd_recover(&self, request: Request<Streaming<Data>>) -> Reply<Acks> {
        control_plane_only(self, "etcd recover")?;
        let store = async {
            let snapshot = request.into_inner().map_ok(|piece| piece.bytes).try_concat().await?;
            std::fs::create_dir_all(self.path("/var/lib"))?;
            Ok(std::fs::write(self.path(etcd::RECOVERY_SNAPSHOT), snapshot)?)
        };
        ack(self.intercept(Call::EtcdRecover).around(store).await?)
    }

    async fn bootstrap(&self, request: Request<BootstrapRequest>) -> Reply<Acks> {
        ack(self.intercept(Call::Bootstrap).around(bootstrap(self, request.into_inner())).await?)
    }
}

#[tonic::async_trait]
impl TimeService for Node {
    async fn time_check(&self, request: Request<CheckRequest>) -> Reply<CheckReplies> {
        let server = request.into_inner().server;
        let answer = network::time::query(self, &server).await;
        answer.map_err(|error| {
            Status::unknown(format!("error querying NTP server {server:?}: {error}"))
        })?;
        let now = Some(SystemTime::now().into());
        reply!(CheckReplies, CheckReply { metadata: None, server, local: now, remote: now })
    }
}

/// Looks only at the local folder, and returns before any restore has run.
async fn bootstrap(node: &Node, request: BootstrapRequest) -> Result<(), Status> {
    if !node.config().role.runs_etcd() {
        let refused = if node.version().minor < 13 {
            Status::failed_precondition
        } else {
            Status::unimplemented
        };
        return Err(refused("bootstrap can only be performed on a control plane node"));
    }
    let synced = node.within(Duration::from_secs(5), node.until(|state| state.time_synced)).await;
    synced.ok_or_else(|| Status::failed_precondition("time is not in sync yet"))?;
    if etcd::has_data(node) {
        return Err(Status::already_exists("etcd data directory is not empty"));
    }
    etcd::stop(node).await;
    if etcd::has_data(node) {
        return Err(Status::unknown("etcd data directory is not empty"));
    }
    let BootstrapRequest { recover_etcd, skip_hash_check } = request;
    let how = if recover_etcd { Start::Recover { skip_hash_check } } else { Start::Bootstrap };
    etcd::start(node, how);
    Ok(())
}

/// Only the kubelet can be started or restarted. Asking for what is so already always succeeds.
fn control_service(
    node: &Node,
    name: &str,
    verb: &str,
    runs_after: Option<bool>,
) -> Reply<TextReplies> {
    let found = node.read(|state| {
        state.services.keys().find(|id| id.name() == name).map(|id| (*id, state.runs(*id)))
    });
    let (id, runs) =
        found.ok_or_else(|| Status::unknown(format!("service {name:?} not defined")))?;
    if id == ServiceId::Kubelet && runs_after.is_none() {
        node.update(|state| state.kubernetes.kubelet_restarts += 1);
    }
    if runs_after == Some(runs) || (id == ServiceId::Kubelet && verb != "stop") {
        text(format!("Service {name:?}: {verb} done"))
    } else {
        Err(Status::unknown(format!("service {name:?} doesn't support {verb} operation via API")))
    }
}

fn meta_key(key: u32) -> Result<u8, Status> {
    key.try_into().map_err(|_| Status::invalid_argument("key must be a uint8"))
}

fn control_plane_only(node: &Node, what: &str) -> Result<(), Status> {
    let refused =
        || Status::unimplemented(format!("{what} is only available on control plane nodes"));
    node.config().role.runs_etcd().then_some(()).ok_or_else(refused)
}

fn text(text: String) -> Reply<TextReplies> {
    reply!(TextReplies, TextReply { metadata: None, text })
}

fn ack(outcome: Result<(), Status>) -> Reply<Acks> {
    outcome.map(|()| Response::new(Acks { messages: vec![Ack::default()] }))
}

fn failed(error: anyhow::Error) -> Status {
    if let Some(status) = error.downcast_ref::<Status>() {
        return status.clone();
    }
    let status = if error.is::<NoMemberId>() { Status::deadline_exceeded } else { Status::unknown };
    status(format!("{error:#}"))
}

fn from_etcd(error: etcd_client::Error) -> Status {
    failed(etcd::plain(error))
}
