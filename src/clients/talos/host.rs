//! The calls about a node's own files, processes, images and META keys.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::{sleep, timeout};

use super::client::READ_DEADLINE;
use super::error::printable;
use super::machine::{CHANGE_DEADLINE, unary};
use super::{Client, Error};
use crate::guard::{Permit, call};
pub use crate::model::script::ETCD_FOLDER;
use crate::model::script::Move;
use crate::model::{Host, Image, Url};
use crate::proto::machine::container_reply::Event;
use crate::proto::machine::debug_service_client::DebugServiceClient;
use crate::proto::machine::{self as pb, ImageNamespace, Nothing, container_request};

/// Long enough for a second ARP request.
const LOOK: Duration = Duration::from_millis(1250);

impl Client {
    /// What lies directly in a folder. Nothing, if there is no such folder.
    pub async fn entries(&self, folder: &str) -> Result<Vec<String>, Error> {
        let request = pb::ListRequest { root: folder.into() };
        let all = async { self.machine().list(request).await?.into_inner().try_collect().await };
        let files: Vec<pb::FileInfo> = match self.call("List", READ_DEADLINE, all).await {
            Err(error) if error.is_not_found() => Vec::new(),
            listed => listed?,
        };
        let entry = |file: pb::FileInfo| match file.error.is_empty() {
            true => Ok(file.name),
            false => Err(Error::Garbled { call: "List" }),
        };
        files
            .into_iter()
            .filter(|file| file.name != "." || !file.error.is_empty())
            .map(entry)
            .collect()
    }

    /// As Talos judges it, when it decides whether to join.
    pub async fn has_etcd_data(&self) -> Result<bool, Error> {
        Ok(!self.entries(ETCD_FOLDER).await?.is_empty())
    }

    /// Where the running etcd listens for its peers. Empty if none runs.
    pub async fn etcd_listeners(&self) -> Result<BTreeSet<IpAddr>, Error> {
        let reply = unary!(self.processes(Nothing {}), "Processes", READ_DEADLINE)?;
        // A pod may run an etcd too.
        let is_own = |flag: &str| flag.ends_with("/system/secrets/etcd/peer.crt");
        let etcd = reply.processes.iter().filter(|process| process.command == "etcd");
        let flags =
            etcd.map(|process| process.args.split(' ')).filter(|flags| flags.clone().any(is_own));
        let urls = flags.flatten().filter_map(|flag| flag.strip_prefix("--listen-peer-urls="));
        let urls = urls.flat_map(|urls| urls.split(',')).filter_map(|url| url.parse::<Url>().ok());
        Ok(urls.filter_map(|url| url.host().address()).collect())
    }

    /// Whether something on one of the node's links has answered to this IPv4 address.
    pub async fn has_neighbour(&self, address: IpAddr) -> Result<bool, Error> {
        let table = self.read_small("/proc/net/arp").await?;
        Ok(String::from_utf8_lossy(&table).lines().any(|line| {
            // The third column has the flags, which are 0 until there is an answer.
            matches!(Vec::from_iter(line.split_whitespace())[..],
                [listed, _, flags, ..] if listed.parse() == Ok(address) && flags != "0x0")
        }))
    }

    /// Whether the node finds a host at an address on its link. Linux lists a neighbour for up to a minute
    /// after it has gone, so one that is listed and does not answer is watched for that long.
    pub async fn finds(&self, address: IpAddr, patience: Duration) -> Result<bool, Error> {
        let (through, host) = (self.forwarding_to(address), Host::Address(address));
        for _ in 0..=patience.div_duration_f32(LOOK) as usize {
            // Talos has no ping. Either call makes the node look for the address.
            let (call, time) = (through.version(), self.check_time(&host));
            let (answer, ..) = tokio::join!(timeout(LOOK, call), timeout(LOOK, time), sleep(LOOK));
            let is_from_a_host = |error: Error| {
                let text = error.to_string().to_lowercase();
                ["refused", "certificate", "handshake"].iter().any(|sign| text.contains(sign))
            };
            if answer.is_ok_and(|answer| answer.err().is_none_or(is_from_a_host)) {
                return Ok(true);
            }
            if !self.has_neighbour(address).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub async fn images(&self, namespace: ImageNamespace) -> Result<Vec<Image>, Error> {
        let request = pb::ImageListRequest { namespace: namespace.into() };
        let names = async {
            let images = self.machine().image_list(request).await?.into_inner();
            images.map_ok(|image| image.name).try_collect().await
        };
        let names: Vec<String> = self.call("ImageList", READ_DEADLINE, names).await?;
        Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
    }

    pub async fn set_data_aside(
        &self,
        _: Permit<call::SetAside>,
        image: (ImageNamespace, &Image),
        script: &Move,
    ) -> Result<Option<String>, Error> {
        self.run_container(image, script.command()).await
    }

    pub async fn prove_set_aside(
        &self,
        proof: Permit<call::Prove>,
        image: (ImageNamespace, &Image),
    ) -> Result<Option<String>, Error> {
        self.run_container(image, proof.0.command()).await
    }

    /// Runs a privileged container of an image that the node has, with the node's root at `/host`. Gives
    /// what it printed if it fails. Needs Talos 1.13.
    async fn run_container(
        &self,
        (namespace, image): (ImageNamespace, &Image),
        args: Vec<String>,
    ) -> Result<Option<String>, Error> {
        let containerd = container_request::Containerd { driver: 1, namespace: namespace.into() };
        let image = image.to_string();
        let spec =
            container_request::Spec { containerd: Some(containerd), image, args, profile: 1 };
        // Both streams stay open, so the exit code is the only end.
        let requests =
            stream::iter([pb::ContainerRequest { spec: Some(spec) }]).chain(stream::pending());
        let run = async {
            let mut debug = DebugServiceClient::new(self.route());
            let (mut replies, mut output) =
                (debug.container_run(requests).await?.into_inner(), Vec::new());
            while let Some(reply) = replies.message().await? {
                match reply.event {
                    Some(Event::ExitCode(0)) => return Ok(None),
                    Some(Event::ExitCode(_)) => break,
                    Some(Event::Output(bytes)) if output.len() < 1024 => output.extend(bytes),
                    Some(Event::Output(_)) | None => {}
                }
            }
            Ok(Some(printable(&String::from_utf8_lossy(&output))))
        };
        self.call("ContainerRun", 5 * CHANGE_DEADLINE, run).await
    }

    pub async fn write_meta(&self, key: u8, value: String) -> Result<(), Error> {
        let request = pb::MetaRequest { key: key.into(), value: value.into() };
        unary!(self.meta_write(request), "MetaWrite", CHANGE_DEADLINE).map(drop)
    }
}
