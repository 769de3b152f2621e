//! The Talos API of a node in the model: each call of reip's, answered from the world.

use std::net::IpAddr;
use std::time::Duration;

use prost::Message;
use reip::model::Service;
use reip::proto::machine::{self as pb, container_reply};
use reip::proto::{common, cosi};
use tonic::Status;

use super::ledger::Promise;
use super::site::{Defect, Site};
use super::{files, resources};
use crate::world::{Call, Config, Disk, Etcd, name_of};

const MEMBER: &str = "/var/lib/etcd/member";
pub const KUBELET: &str = "ghcr.io/siderolabs/kubelet:v1.34.2";

pub enum Reply {
    Messages(Vec<Vec<u8>>),
    Error(Status),
    /// As from an etcd without quorum.
    Never,
    Broken,
}

/// A call by one process to one node.
pub struct Request<'a> {
    pub site: &'a mut Site,
    pub process: usize,
    pub may_wipe: bool,
    pub node: usize,
}

fn one(message: impl Message) -> Reply {
    many([message])
}

pub fn many(messages: impl IntoIterator<Item = impl Message>) -> Reply {
    Reply::Messages(messages.into_iter().map(|message| message.encode_to_vec()).collect())
}

fn file(bytes: Vec<u8>) -> Reply {
    one(common::Data { metadata: None, bytes })
}

fn error(text: &str) -> Reply {
    Reply::Error(Status::unknown(text))
}

fn done() -> Reply {
    one(pb::Acks { messages: vec![pb::Ack::default()] })
}

fn read<T: Message + Default>(messages: &[Vec<u8>]) -> T {
    T::decode(&messages[0][..]).unwrap()
}

impl Request<'_> {
    pub fn answer(mut self, path: &str, messages: &[Vec<u8>]) -> Reply {
        let (node, world) = (self.node, &self.site.world);
        match path {
            "/cosi.resource.State/Get" => {
                let cosi::GetRequest { r#type, id, .. } = read(messages);
                return resources::get(self.site, node, &r#type, &id);
            }
            "/cosi.resource.State/List" => {
                let cosi::ListRequest { r#type, namespace, .. } = read(messages);
                return resources::list(self.site, node, &namespace, &r#type);
            }
            _ => {}
        }
        match path.rsplit('/').next().unwrap() {
            "Version" => {
                let tag = self.site.pace.talos.into();
                let version = Some(pb::version_reply::Build { tag, ..Default::default() });
                one(pb::VersionReplies {
                    messages: vec![pb::VersionReply { version, ..Default::default() }],
                })
            }
            "Read" => self.read(&read::<pb::ReadRequest>(messages).path),
            "List" => self.list(&read::<pb::ListRequest>(messages).root),
            "Processes" => self.processes(),
            "ImageList" => one(pb::Image { metadata: None, name: KUBELET.into() }),
            "Kubeconfig" => Reply::Error(Status::unimplemented("no Kubernetes")),
            "TimeCheck" => error("no answer"),
            "ServiceList" => self.services(),
            "EtcdStatus" => self.status(),
            "EtcdMemberList" => self.members(read::<pb::MemberListRequest>(messages).query_local),
            "EtcdAlarmList" if self.has(Defect::AlarmListFails) => {
                error("etcdserver: request timed out")
            }
            "EtcdAlarmList" => done(),
            "EtcdSnapshot" if world.accepts(node, Call::Snapshot) => {
                self.copy(files::with_checksum)
            }
            "EtcdSnapshot" => Reply::Never,
            "MetaWrite" if self.has(Defect::MetaIsReadOnly) => error("read-only file system"),
            "MetaWrite" => {
                let pb::MetaRequest { key, value } = read(messages);
                self.site.nodes[node].meta.insert(key, String::from_utf8(value).unwrap());
                done()
            }
            "ApplyConfiguration" => self.apply(read(messages)),
            "Reboot" => self.obey(Call::Reboot),
            "Shutdown" => self.obey(Call::ShutDown),
            "Reset" => self.obey(Call::Wipe),
            "ServiceRestart" => done(),
            "EtcdForfeitLeadership" => self.obey(Call::Forfeit),
            "EtcdLeaveCluster" if self.site.loses_a_reply && self.site.random.bool() => {
                self.obey(Call::HalfLeave)
            }
            "EtcdLeaveCluster" => self.obey(Call::Leave),
            "EtcdRemoveMemberByID" => {
                self.remove(read::<pb::RemoveMemberRequest>(messages).member_id)
            }
            "EtcdRecover" => self.upload(messages),
            "Bootstrap" => self.obey(Call::Bootstrap),
            "ContainerRun" => {
                self.run(&read::<pb::ContainerRequest>(messages).spec.unwrap().args.join(" "));
                one(pb::ContainerReply { event: Some(container_reply::Event::ExitCode(0)) })
            }
            other => panic!("the simulation does not know the call {other}"),
        }
    }

    fn has(&self, defect: Defect) -> bool {
        self.site.nodes[self.node].faults.contains(&defect)
    }

    fn boot_id(&self) -> String {
        format!("{:08x}-{:04x}", self.site.nodes[self.node].boot, self.node)
    }

    fn read(&mut self, path: &str) -> Reply {
        let replica = self.site.data.replicas[self.node].as_ref();
        match (path, replica) {
            ("/proc/sys/kernel/random/boot_id", _) => file(self.boot_id().into()),
            ("/proc/net/arp", _) => self.neighbours(),
            (_, Some(replica)) if path.ends_with(".wal") => file(files::log(replica)),
            (_, Some(_)) if path.ends_with("/snap/db") => self.copy(|database| database),
            _ => error("no such file or directory"),
        }
    }

    /// The routers, and the VIPs, which only a member with quorum holds.
    fn neighbours(&self) -> Reply {
        let world = &self.site.world;
        let holders = world.nodes().filter(|node| {
            world.serves(*node) && world.machines[*node].side == world.machines[self.node].side
        });
        let vips = holders.flat_map(|node| world.machines[node].running.vips.list());
        let routers = [[192, 168, 1, 1], [192, 168, 10, 254]].map(IpAddr::from);
        let lines = vips.chain(routers).map(|address| format!("{address} 0x1 0x2\n"));
        file(String::from_iter(lines).into())
    }

    fn copy(&mut self, finish: fn(Vec<u8>) -> Vec<u8>) -> Reply {
        let database = self.site.data.replicas[self.node].as_ref().unwrap().database.clone();
        let mut bytes = finish(files::database(&database, self.site.copies.len()));
        if self.has(Defect::CopyFails) {
            return Reply::Error(Status::unavailable("connection reset by peer"));
        } else if self.has(Defect::CopyIsCutShort) {
            bytes.truncate(2100);
        } else {
            self.site.copies.push(database);
        }
        file(bytes)
    }

    fn list(&self, folder: &str) -> Reply {
        let (site, node) = (&self.site, self.node);
        let entry = |name: &str| pb::FileInfo { name: name.into(), ..Default::default() };
        let has_it = match folder.strip_prefix(MEMBER) {
            Some("") => return many(site.nodes[node].files.iter().map(|name| entry(name))),
            Some("/wal") => site.data.replicas[node].is_some(),
            _ if folder == "/var/lib/etcd" => site.world.machines[node].disk != Disk::Empty,
            _ => site.nodes[node].set_aside.contains_key(folder),
        };
        let name = if folder.ends_with("/wal") { "0-0.wal" } else { "member" };
        many(has_it.then(|| entry(name)))
    }

    fn processes(&self) -> Reply {
        let process = self.site.world.process(self.node).map(|process| {
            let everywhere = process.listens == crate::world::Addresses::ALL;
            let hosts =
                if everywhere { [IpAddr::from([0; 4])].into() } else { process.listens.list() };
            let urls =
                Vec::from_iter(hosts.iter().map(|host| format!("https://{host}:2380"))).join(",");
            let args =
                format!("--listen-peer-urls={urls} --peer-cert-file=/system/secrets/etcd/peer.crt");
            pb::process_reply::Process { command: "etcd".into(), args, ..Default::default() }
        });
        let processes = Vec::from_iter(process);
        one(pb::ProcessReplies { messages: vec![pb::ProcessReply { metadata: None, processes }] })
    }

    fn services(&self) -> Reply {
        let service = self.site.world.service(self.node);
        let state = match service {
            Service::Waiting => "Waiting",
            Service::Preparing => "Preparing",
            Service::Running | Service::Healthy => "Running",
            Service::Ended => "Finished",
        };
        let health =
            Some(pb::Health { healthy: service == Service::Healthy, ..Default::default() });
        let services =
            vec![pb::Service { id: "etcd".into(), state: state.into(), health, history: None }];
        one(pb::ServiceReplies { messages: vec![pb::ServiceReply { metadata: None, services }] })
    }

    fn status(&self) -> Reply {
        let Site { world, data, .. } = &self.site;
        let (Some(process), Some(own)) = (world.process(self.node), &data.replicas[self.node])
        else {
            return error("connection refused");
        };
        let leader = world.leader_of(self.node).and_then(|leader| data.replicas[leader].as_ref());
        let status = Some(pb::MemberStatus {
            member_id: own.member,
            leader: leader.map_or(0, |leader| leader.member),
            is_learner: !world.is_voter(self.node),
            raft_index: own.database.index,
            raft_applied_index: own.database.index,
            ..Default::default()
        });
        let messages = vec![pb::EtcdStatusReply { metadata: None, status }];
        if process.had_quorum { one(pb::EtcdStatusReplies { messages }) } else { Reply::Never }
    }

    fn members(&self, is_local: bool) -> Reply {
        let (world, node) = (&self.site.world, self.node);
        let cluster = match is_local {
            true if world.follows(node) && !world.is_voter(node) => {
                return error("rpc not supported for learner");
            }
            true => world.cluster_of(node).filter(|_| world.serves(node)),
            false => world.cluster_at_endpoint(node),
        };
        let Some(cluster) = cluster else { return Reply::Never };
        let urls = |addresses: crate::world::Addresses, port| {
            addresses.list().iter().map(|at| format!("https://{at}:{port}")).collect()
        };
        let members =
            self.site.data.clusters[cluster].1.listed().map(|(node, id, own)| pb::Member {
                id,
                hostname: if own.has_started { name_of(node).to_string() } else { String::new() },
                peer_urls: urls(own.peers, 2380),
                client_urls: urls(own.clients, 2379),
                is_learner: own.is_learner,
            });
        let reply = pb::MemberReply { members: members.collect(), ..Default::default() };
        one(pb::MemberReplies { messages: vec![reply] })
    }

    fn apply(&mut self, request: pb::ApplyRequest) -> Reply {
        let node = self.node;
        if request.dry_run {
            self.site.change(|world| world.machines[node].reverts_to = None);
            return done();
        }
        let text = str::from_utf8(&request.data).unwrap();
        let config = Config::parse(text);
        let call = match request.mode() {
            pb::ApplyMode::Staged => Call::Stage(config),
            pb::ApplyMode::NoReboot => Call::Apply(config),
            pb::ApplyMode::Try => Call::Try(config),
            mode => panic!("reip has applied a config in the mode {mode:?}"),
        };
        if !matches!(call, Call::Stage(_)) {
            if config.is_init != self.site.world.machines[node].running.is_init {
                return Reply::Error(Status::invalid_argument(
                    "can't be applied in immediate mode",
                ));
            }
            self.site.nodes[node].has_new_config = true;
            self.site.restart_try(node, Duration::try_from(request.try_timeout.unwrap()).unwrap());
        }
        let reply = self.obey(call);
        if matches!(call, Call::Try(_)) {
            self.run(text);
        }
        reply
    }

    /// Does what the script of a container or a static pod would, if the text has one.
    fn run(&mut self, text: &str) {
        let (node, words) = (self.node, text.split([' ', '"', '\'', '\n']));
        let Some(path) =
            words.filter_map(|word| word.strip_prefix("/host/")).rfind(|it| it.contains('-'))
        else {
            return;
        };
        if self.site.world.machines[node].disk == Disk::Empty || !text.contains(&self.boot_id()) {
            return;
        }
        if let Some(name) = path.strip_prefix("var/lib/etcd/member/") {
            self.site.nodes[node].files.push(name.into());
        } else {
            let replica = self.site.data.replicas[node].clone();
            self.site.nodes[node].set_aside.insert(format!("/{path}"), replica);
            self.obey(Call::SetAside { works: true });
        }
    }

    fn remove(&mut self, member: u64) -> Reply {
        let Some(cluster) = self.site.world.cluster_at_endpoint(self.node) else {
            return Reply::Never;
        };
        let listed = self.site.data.clusters[cluster].1.listed().find(|(_, id, _)| *id == member);
        match listed {
            Some((node, ..)) => self.obey(Call::Remove(node)),
            None => Reply::Error(Status::not_found("member not found")),
        }
    }

    fn upload(&mut self, pieces: &[Vec<u8>]) -> Reply {
        let bytes = |piece: &Vec<u8>| common::Data::decode(&piece[..]).unwrap().bytes;
        let file = Vec::from_iter(pieces.iter().flat_map(bytes));
        let (serial, compacted) =
            files::read_snapshot(&file).expect("a snapshot with its checksum");
        let mut database = (*self.site.copies[serial]).clone();
        assert!(compacted > database.revision(), "a restore leaves watchers waiting");
        database.compacted = compacted;
        self.site.data.uploads[self.node] = Some(database);
        self.obey(Call::Upload)
    }

    fn obey(&mut self, call: Call) -> Reply {
        let (site, node) = (&mut *self.site, self.node);
        let etcd = site.world.machines[node].etcd;
        if !site.world.accepts(node, call) || (call == Call::Bootstrap && etcd == Etcd::Waiting) {
            return error("unhealthy cluster");
        }
        site.tell(format_args!("    {}: {call:?}", name_of(node)));
        if call == Call::Wipe && !self.may_wipe {
            site.ledger
                .accuse(Promise::NothingIsErasedUnasked, format!("{} was wiped", name_of(node)));
        }
        site.nodes[node].was_rebooted |= matches!(call, Call::Reboot | Call::SetAside { .. });
        site.ledger.note_change(self.process, node);
        site.change(|world| world.obey(node, call));
        site.audit();
        site.changes.send_modify(|changes| *changes += 1);
        if std::mem::take(&mut site.loses_a_reply) { Reply::Broken } else { done() }
    }
}
