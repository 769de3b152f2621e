//! The files and logs that a node lets a client read.

use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path};
use std::{fs, io};

use flate2::Compression;
use flate2::write::GzEncoder;
use futures::{Stream, StreamExt, stream};
use tonic::Status;
use tonic::codegen::BoxStream;

use crate::lab::node::Node;
use crate::proto::common::Data;
use crate::proto::machine::{FileInfo, LogsRequest};

const PIECE: usize = 1024;

pub fn read(node: &Node, path: &str) -> Result<Vec<u8>, Status> {
    // Since 1.10 the STATE partition is mounted only while Talos itself needs it.
    let is_old = node.version().minor < 10;
    let on_disk = is_on_disk(path);
    let content = match path {
        "/proc/sys/kernel/random/boot_id" => Some(format!("{}\n", node.boot_id).into()),
        // A node's tasks run on the thread that holds its network namespace.
        "/proc/net/arp" => fs::read("/proc/thread-self/net/arp").ok(),
        "/system/state/config.yaml" if is_old => {
            node.hardware.saved.lock().as_ref().map(|config| config.text.clone().into())
        }
        _ if on_disk && node.path(path).is_dir() => {
            return Err(Status::unknown("path must be a regular file"));
        }
        _ if on_disk => fs::read(node.path(path)).ok(),
        _ => None,
    };
    let missing = if is_old { Status::unknown } else { Status::not_found };
    content.ok_or_else(|| missing(format!("stat {path}: no such file or directory")))
}

/// The folder itself, and then what lies directly in it.
pub fn list(node: &Node, root: &str) -> Result<Vec<FileInfo>, Status> {
    let folder = Some(node.path(root)).filter(|folder| is_on_disk(root) && folder.exists());
    let folder = folder
        .ok_or_else(|| Status::unknown(format!("lstat {root}: no such file or directory")))?;
    let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
    let mut names =
        Vec::from_iter(entries.filter_map(|entry| entry.file_name().into_string().ok()));
    names.sort();
    let describe = |name: String| {
        let found = fs::metadata(folder.join(&name)).ok()?;
        let (path, modified, is_dir) = (format!("{root}/{name}"), found.mtime(), found.is_dir());
        Some(FileInfo { path, modified, is_dir, name, ..FileInfo::default() })
    };
    Ok([".".into()].into_iter().chain(names).filter_map(describe).collect())
}

fn is_on_disk(path: &str) -> bool {
    path.starts_with("/var/")
        && Path::new(path).components().all(|part| part != Component::ParentDir)
}

/// Only etcd has a log, and following it is not emulated.
pub fn log(node: &Node, request: &LogsRequest) -> Result<Vec<u8>, Status> {
    let whole = fs::read(node.env.log.path(&node.hardware.spec.name, "etcd")).unwrap_or_default();
    let this_boot = whole.get(node.etcd_log_start..).unwrap_or_default();
    if request.id != "etcd" || this_boot.is_empty() {
        return Err(Status::unknown(format!("log {:?} was not registered", request.id)));
    }
    let lines: Vec<_> = this_boot.split_inclusive(|byte| *byte == b'\n').collect();
    let skipped =
        usize::try_from(request.tail_lines).map_or(0, |tail| lines.len().saturating_sub(tail));
    Ok(lines.into_iter().skip(skipped).flatten().copied().collect())
}

/// One file as a `.tar.gz`.
pub fn archive(name: &str, content: &[u8]) -> io::Result<Vec<u8>> {
    let mut header = tar::Header::new_ustar();
    header.set_size(content.len() as u64);
    header.set_mode(0o600);
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    archive.append_data(&mut header, name, content)?;
    // Talos never closes the archive, so the two empty blocks that should end it are missing.
    std::mem::replace(archive.get_mut(), GzEncoder::new(Vec::new(), Compression::none())).finish()
}

pub fn in_pieces(blobs: impl Stream<Item = Vec<u8>> + Send + 'static) -> BoxStream<Data> {
    let pieces = |blob: Vec<u8>| {
        Vec::from_iter(blob.chunks(PIECE).map(|piece| Data { metadata: None, bytes: piece.into() }))
    };
    blobs.map(pieces).flat_map(stream::iter).map(Ok).boxed()
}
