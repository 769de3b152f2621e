//! A text file, in whichever encoding it was saved.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};

use crate::mapping::guess_encoding;

const MAX_BYTES: usize = 16 << 20;
/// Git too calls a file binary if it has a NUL character this near its start.
const BYTES_JUDGED: usize = 8000;
pub(super) const STDIN: &str = "-";

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("cannot be read: {0}")]
    Io(io::Error),
    #[error("is not text")]
    Binary,
    #[error("is larger than {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    #[error("line {line}: not {encoding} text; save the file as UTF-8")]
    Damaged { line: usize, encoding: &'static str },
}

pub struct TextFile {
    path: PathBuf,
    text: String,
    /// Talos also reads UTF-16, which is what PowerShell's `>` writes.
    encoding: &'static Encoding,
}

/// The text may hold secrets.
impl std::fmt::Debug for TextFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TextFile").field("path", &self.path).finish_non_exhaustive()
    }
}

/// Reads a file up to just past the limit, and gives the rest unread.
pub(super) fn start_of(path: &Path) -> io::Result<(Vec<u8>, Box<dyn Read>)> {
    let mut source: Box<dyn Read> = match path == Path::new(STDIN) {
        true => Box::new(io::stdin()),
        false => Box::new(File::open(path)?),
    };
    let mut bytes = Vec::with_capacity(BYTES_JUDGED);
    source.by_ref().take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok((bytes, source))
}

impl TextFile {
    pub fn read(path: &Path) -> Result<Self, ReadError> {
        Self::decode(path, &start_of(path).map_err(ReadError::Io)?.0)
    }

    pub(super) fn decode(path: &Path, bytes: &[u8]) -> Result<Self, ReadError> {
        let encoding =
            Encoding::for_bom(bytes).map_or_else(|| guess_encoding(bytes), |(marked, _)| marked);
        let (text, damaged) = encoding.decode_without_bom_handling(bytes);
        if text.bytes().take(BYTES_JUDGED).any(|byte| byte == 0) {
            return Err(ReadError::Binary);
        }
        if bytes.len() > MAX_BYTES {
            return Err(ReadError::TooLarge);
        }
        if damaged {
            let good = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
            return Err(ReadError::Damaged {
                line: good.matches('\n').count() + 1,
                encoding: encoding.name(),
            });
        }
        Ok(Self { path: path.to_owned(), text: text.into_owned(), encoding })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub(super) fn encode(&self, text: &str) -> Vec<u8> {
        match self.encoding {
            encoding if encoding == UTF_16LE => {
                text.encode_utf16().flat_map(u16::to_le_bytes).collect()
            }
            encoding if encoding == UTF_16BE => {
                text.encode_utf16().flat_map(u16::to_be_bytes).collect()
            }
            encoding => encoding.encode(text).0.into_owned(),
        }
    }
}
