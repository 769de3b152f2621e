//! The SHA-256 that etcd appends to a snapshot.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use ring::digest::{Context, SHA256, SHA256_OUTPUT_LEN};

use super::Fault;

/// A database is a whole number of these, so what is left over tells whether a checksum follows.
const SECTOR: u64 = 512;
const BUFFER: usize = 1 << 20;

/// Passes a database on, and ends it with its checksum.
pub struct Writer<W> {
    into: W,
    hash: Context,
}

impl<W: Write> Writer<W> {
    pub fn new(into: W) -> Self {
        Self { into, hash: Context::new(&SHA256) }
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.hash.update(bytes);
        self.into.write_all(bytes)
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.into.write_all(self.hash.finish().as_ref())
    }
}

/// Checks the checksum, and says whether there was one.
pub fn verify(file: &File, size: u64) -> Result<bool, Fault> {
    let body = size - size % SECTOR;
    if size == body {
        return Ok(false);
    }
    if size - body != SHA256_OUTPUT_LEN as u64 {
        return Err(Fault::Truncated);
    }
    let mut hash = Context::new(&SHA256);
    let mut buffer = vec![0; BUFFER];
    for offset in (0..body).step_by(BUFFER) {
        buffer.truncate(usize::try_from(body - offset).unwrap_or(BUFFER));
        file.read_exact_at(&mut buffer, offset)?;
        hash.update(&buffer);
    }
    let mut stored = [0; SHA256_OUTPUT_LEN];
    file.read_exact_at(&mut stored, body)?;
    if hash.finish().as_ref() == stored { Ok(true) } else { Err(Fault::Checksum) }
}
