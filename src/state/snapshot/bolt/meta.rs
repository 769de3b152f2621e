//! The two pages at the start of the file. Commits write them in turn, so one survives a crash.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;

use super::{Fault, field, page};

const MAGIC: u32 = 0xED0C_DAED;
const VERSION: u32 = 2;
const META_PAGE: u16 = 4;
/// Has bbolt take every page that no tree uses as free, which is how etcd runs it on Linux.
const NO_FREE_LIST: u64 = u64::MAX;
/// The length of the fields that the checksum covers and follows.
const FIELDS: usize = 56;

#[derive(Clone, Copy, Debug)]
pub struct Meta {
    pub page_size: u64,
    pub root: u64,
    /// How many pages are in use; the file may be longer.
    pub pages: u64,
    transaction: u64,
}

impl Meta {
    pub fn newest(file: &File) -> Result<Self, Fault> {
        let mut newest = Self::read(file, 0)?;
        // The second lies one page in, and the first may not be there to say how far that is.
        for page_size in page_sizes() {
            let second = Self::read(file, page_size)?.filter(|meta| meta.page_size == page_size);
            if second.is_some() {
                newest = second.into_iter().chain(newest).max_by_key(|meta| meta.transaction);
                break;
            }
        }
        newest.ok_or(Fault::NotADatabase)
    }

    /// Both pages. They describe the same trees, so it does not matter which one bbolt takes.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for id in 0..2 {
            let shorts = [MAGIC, VERSION, self.page_size as u32, 0].map(u32::to_le_bytes);
            let transaction = self.transaction & !1 | id;
            let longs = [self.root, 0, NO_FREE_LIST, self.pages, transaction].map(u64::to_le_bytes);
            let fields = [shorts.as_flattened(), longs.as_flattened()].concat();
            bytes.extend(page::header(id, META_PAGE, 0, 0));
            bytes.extend(&fields);
            bytes.extend(fnv1a(&fields).to_le_bytes());
            bytes.resize(((id + 1) * self.page_size) as usize, 0);
        }
        bytes
    }

    fn read(file: &File, page: u64) -> Result<Option<Self>, Fault> {
        let mut bytes = [0; FIELDS + 8];
        match file.read_exact_at(&mut bytes, page + page::HEADER as u64) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(None),
            result => result?,
        }
        let short = |offset| field(&bytes, offset).map(u32::from_le_bytes);
        let long = |offset| field(&bytes, offset).map(u64::from_le_bytes);
        let meta = Self {
            page_size: short(8)?.into(),
            root: long(16)?,
            pages: long(40)?,
            transaction: long(48)?,
        };
        let valid = (short(0)?, short(4)?) == (MAGIC, VERSION)
            && long(FIELDS)? == fnv1a(&field::<FIELDS>(&bytes, 0)?)
            && page_sizes().any(|size| size == meta.page_size);
        Ok(valid.then_some(meta))
    }
}

/// bbolt uses the page size of the machine that made the file.
fn page_sizes() -> impl Iterator<Item = u64> {
    (10..=16).map(|power| 1 << power)
}

fn fnv1a(bytes: &[u8]) -> u64 {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    bytes.iter().copied().fold(0xcbf2_9ce4_8422_2325, step)
}
