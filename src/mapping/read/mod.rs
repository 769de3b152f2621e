//! From the bytes of a file to a mapping. Each form finds cells; `draft` makes pairs of them.

mod cell;
mod draft;
mod foreign;
mod source;
mod tree;
pub(super) mod words;
mod yaml;

pub(super) use source::Source;

use super::{MAX_BYTES, Mapping, MappingErrors};
use draft::Draft;

pub(super) fn mapping(name: &str, bytes: &[u8]) -> Result<Mapping, MappingErrors> {
    if bytes.len() > MAX_BYTES {
        let verdict = format!("is larger than {} MiB, the limit for a mapping", MAX_BYTES >> 20);
        return Err(MappingErrors::whole(name, verdict));
    }
    let source = Source::decode(bytes);
    if let Some(verdict) = foreign::recognise(bytes, source.text()) {
        return Err(MappingErrors::whole(name, verdict));
    }
    let mut draft = Draft::new(&source);
    yaml::read(&mut draft);
    draft.finish(name)
}
