//! Reads text files, and replaces them all or not at all.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use tempfile::NamedTempFile;

use crate::cli::Stop;

const MAX_BYTES: u64 = 16 << 20;
const STDIN: &str = "-";

pub struct TextFile {
    path: PathBuf,
    text: String,
    /// Talos also reads UTF-16, which is what PowerShell's `>` writes.
    encoding: &'static Encoding,
}

impl TextFile {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let source: Box<dyn Read> = match path == Path::new(STDIN) {
            true => Box::new(io::stdin()),
            false => Box::new(File::open(path).context("cannot be read")?),
        };
        let mut bytes = Vec::new();
        source.take(MAX_BYTES + 1).read_to_end(&mut bytes).context("cannot be read")?;
        ensure!(bytes.len() as u64 <= MAX_BYTES, "is larger than {} MiB", MAX_BYTES >> 20);
        let encoding = Encoding::for_bom(&bytes).map_or(UTF_8, |(encoding, _)| encoding);
        let (text, damaged) = encoding.decode_without_bom_handling(&bytes);
        if damaged || text.contains('\0') {
            let good = text.split(['\0', char::REPLACEMENT_CHARACTER]).next().unwrap_or_default();
            bail!(
                "line {}: not {} text; save the file as UTF-8",
                good.matches('\n').count() + 1,
                encoding.name()
            );
        }
        Ok(Self { path: path.to_owned(), text: text.into_owned(), encoding })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    fn encode(&self, text: &str) -> Vec<u8> {
        match self.encoding {
            encoding if encoding == UTF_16LE => {
                text.encode_utf16().flat_map(u16::to_le_bytes).collect()
            }
            encoding if encoding == UTF_16BE => {
                text.encode_utf16().flat_map(u16::to_be_bytes).collect()
            }
            _ => text.as_bytes().to_vec(),
        }
    }

    /// Writes `text` beside the file, ready to take its place. A symbolic link is followed.
    fn stage(&self, text: &str) -> anyhow::Result<Staged> {
        ensure!(self.path != Path::new(STDIN), "it is standard input");
        let target = fs::canonicalize(&self.path)?;
        let metadata = fs::metadata(&target)?;
        ensure!(metadata.is_file(), "it is not a regular file");
        let mut new = NamedTempFile::with_prefix_in(".reip-", target.parent().unwrap_or(&target))?;
        new.write_all(&self.encode(text))?;
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, fchown};
            // Only root can give a file away; for anyone else it becomes theirs, as in an editor.
            let _ = fchown(&new, Some(metadata.uid()), Some(metadata.gid()));
        }
        new.as_file().set_permissions(metadata.permissions())?;
        new.as_file().sync_all()?;
        Ok(Staged { new: new.into_temp_path(), target })
    }
}

struct Staged {
    new: tempfile::TempPath,
    target: PathBuf,
}

impl Staged {
    fn commit(self) -> anyhow::Result<()> {
        self.new.persist(&self.target).map_err(|error| error.error.into())
    }
}

/// Nothing is replaced until every new file is on disk, and then each by one rename.
pub fn replace_all(changes: &[(&TextFile, &str)]) -> Result<(), Stop> {
    let cannot = |file: &TextFile| format!("cannot replace {}", file.path.display());
    let unchanged = |error: anyhow::Error| Stop::refused(anyhow!("{error:#}; no file was changed"));
    let staged = changes.iter().map(|(file, text)| file.stage(text).with_context(|| cannot(file)));
    let staged = staged.collect::<Result<Vec<_>, _>>().map_err(unchanged)?;
    for (done, (staged, (file, _))) in staged.into_iter().zip(changes).enumerate() {
        let Err(error) = staged.commit().with_context(|| cannot(file)) else { continue };
        let stuck: Vec<_> = (changes.iter().take(done))
            .filter(|(file, _)| file.stage(&file.text).and_then(Staged::commit).is_err())
            .map(|(file, _)| file.path.display().to_string())
            .collect();
        return Err(match stuck.is_empty() {
            true => unchanged(error),
            false => Stop::failed(anyhow!("{error:#}; these stay rewritten: {}", stuck.join(", "))),
        });
    }
    Ok(())
}
