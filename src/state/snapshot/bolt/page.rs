//! One node of a tree: a header, a table of elements, then their keys and values.

use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::{Database, Entry, Fault, field};

pub const HEADER: usize = 16;
const ELEMENT: u64 = 16;
const BRANCH: u16 = 1;
const LEAF: u16 = 2;
const BUCKET_FLAG: u64 = 1;

/// bbolt's own limit.
const LONGEST_KEY: u64 = 32 << 10;
/// Far above what etcd accepts: 1.5 MiB, unless raised.
const LONGEST_VALUE: u64 = 64 << 20;

#[derive(Debug)]
pub enum Element {
    Child { first_key: Vec<u8>, page: u64 },
    Entry(Entry),
}

#[derive(Debug)]
pub struct Page {
    /// The first page of the node. What overflows it is read when it is needed.
    head: Vec<u8>,
    offset: u64,
    length: u64,
    is_leaf: bool,
    elements: Range<u64>,
    /// Where the last element's data ended. Data lies in order, so no byte is read twice.
    consumed: u64,
}

impl Page {
    /// The node that starts at page `id`, and the pages that it takes up.
    pub fn read(database: &Database, id: u64) -> Result<(Self, Range<u64>), Fault> {
        let (size, in_use) = (database.meta.page_size, 2..database.meta.pages);
        if !in_use.contains(&id) {
            return Err(Fault::Damaged("a page points outside the file"));
        }
        let mut head = vec![0; size as usize];
        database.file.read_exact_at(&mut head, id * size)?;
        let pages = 1 + u64::from(u32::from_le_bytes(field(&head, 12)?));
        if u64::from_le_bytes(field(&head, 0)?) != id || id + pages > in_use.end {
            return Err(Fault::Damaged("a page is not the one that should be there"));
        }
        Ok((Self::new(head, id * size, pages * size)?, id..id + pages))
    }

    pub fn inline(bytes: &[u8]) -> Result<Self, Fault> {
        Self::new(bytes.to_vec(), 0, bytes.len() as u64)
    }

    fn new(head: Vec<u8>, offset: u64, length: u64) -> Result<Self, Fault> {
        let count = u64::from(u16::from_le_bytes(field(&head, 10)?));
        let is_leaf = match u16::from_le_bytes(field(&head, 8)?) {
            LEAF => true,
            BRANCH if count > 0 => false,
            _ => return Err(Fault::Damaged("a page is neither branch nor leaf")),
        };
        let consumed = HEADER as u64 + count * ELEMENT;
        Ok(Self { head, offset, length, is_leaf, elements: 0..count, consumed })
    }

    pub fn next(&mut self, database: &Database) -> Result<Option<Element>, Fault> {
        let Some(index) = self.elements.next() else { return Ok(None) };
        let start = HEADER as u64 + index * ELEMENT;
        let element = self.bytes(database, start, ELEMENT)?;
        let number = |offset| field(&element, offset).map(|bytes| u32::from_le_bytes(bytes).into());
        let (position, key_length, value_length): (u64, u64, u64) = if self.is_leaf {
            (number(4)?, number(8)?, number(12)?)
        } else {
            (number(0)?, number(4)?, 0)
        };
        if start + position != self.consumed
            || key_length > LONGEST_KEY
            || value_length > LONGEST_VALUE
        {
            return Err(Fault::Damaged("an entry is out of place in its page"));
        }
        let key = self.bytes(database, self.consumed, key_length)?;
        let value = self.bytes(database, self.consumed + key_length, value_length)?;
        self.consumed += key_length + value_length;
        Ok(Some(if self.is_leaf {
            Element::Entry(Entry { key, value, is_bucket: number(0)? & BUCKET_FLAG != 0 })
        } else {
            Element::Child { first_key: key, page: u64::from_le_bytes(field(&element, 8)?) }
        }))
    }

    fn bytes(&self, database: &Database, start: u64, length: u64) -> Result<Vec<u8>, Fault> {
        if start + length > self.length {
            return Err(Fault::Damaged("an entry runs over the end of its page"));
        }
        let range = usize::try_from(start).ok().zip(usize::try_from(start + length).ok());
        if let Some(bytes) = range.and_then(|(start, end)| self.head.get(start..end)) {
            return Ok(bytes.to_vec());
        }
        let mut bytes = vec![0; length as usize];
        database.file.read_exact_at(&mut bytes, self.offset + start)?;
        Ok(bytes)
    }
}

pub fn header(id: u64, kind: u16, count: u16, overflow: u32) -> Vec<u8> {
    [&id.to_le_bytes()[..], &kind.to_le_bytes(), &count.to_le_bytes(), &overflow.to_le_bytes()]
        .concat()
}

/// A leaf that starts at page `id` and fills whole pages. The entries must be in order.
pub fn leaf(id: u64, entries: &[Entry], page_size: u64) -> Result<Vec<u8>, Fault> {
    let too_large = |_| Fault::Damaged("a bucket is far larger than etcd makes it");
    let count = u16::try_from(entries.len()).map_err(too_large)?;
    let (mut table, mut data) = (Vec::new(), Vec::new());
    for Entry { key, value, is_bucket } in entries {
        let position = entries.len() * ELEMENT as usize - table.len() + data.len();
        for number in [usize::from(*is_bucket), position, key.len(), value.len()] {
            table.extend(u32::try_from(number).map_err(too_large)?.to_le_bytes());
        }
        data.extend(key.iter().chain(value));
    }
    let pages = (HEADER + table.len() + data.len()).div_ceil(page_size as usize);
    let overflow = u32::try_from(pages - 1).map_err(too_large)?;
    let mut bytes = [header(id, LEAF, count, overflow), table, data].concat();
    bytes.resize(pages * page_size as usize, 0);
    Ok(bytes)
}
