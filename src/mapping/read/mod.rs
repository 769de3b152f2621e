//! From the bytes of a file to a mapping. Each form finds cells; `draft` makes pairs of them.

mod cell;
mod delimited;
mod draft;
mod foreign;
mod form;
mod header;
mod lines;
mod source;
mod table;
pub(super) mod words;
mod yaml;

pub(super) use source::Source;

use super::{MAX_BYTES, Mapping, MappingErrors};
use crate::model::decode;
use draft::Draft;
use form::Form;

pub(super) fn mapping(name: &str, bytes: &[u8]) -> Result<Mapping, MappingErrors> {
    if bytes.len() > MAX_BYTES {
        let message = format!("is larger than {} MiB, the limit for a mapping", MAX_BYTES >> 20);
        return Err(MappingErrors::whole(name, message));
    }
    if foreign::is_workbook(bytes) {
        let message = "looks like a spreadsheet workbook: save the sheet as CSV";
        return Err(MappingErrors::whole(name, message));
    }
    let (text, _) = decode(bytes).map_err(|why| MappingErrors::whole(&format!("{name}:"), why))?;
    let source = Source::new(&text);
    if let Some(message) = foreign::recognise(source.text()) {
        return Err(MappingErrors::whole(name, message));
    }
    let mut draft = Draft::new(&source);
    match form::of(source.text()) {
        Form::Yaml => yaml::read(&mut draft),
        Form::Table(delimiter) => delimited::read(&mut draft, delimiter),
        Form::Lines => lines::read(&mut draft, 0..source.text().len()),
    }
    draft.finish(name)
}
