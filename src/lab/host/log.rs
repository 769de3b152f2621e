//! The lab's record of what happened: one log for all machines, and every config they were sent.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

use anyhow::{Context, Result};

use super::tools::append;

pub struct Log {
    folder: PathBuf,
    log: File,
    started: Instant,
    configs: AtomicU32,
}

impl Log {
    pub fn open(folder: &Path) -> Result<Self> {
        let log = fs::create_dir_all(folder.join("configs"))
            .and_then(|()| append(&folder.join("lab.log")))
            .with_context(|| format!("cannot keep logs in {}", folder.display()))?;
        // An earlier lab may have used the same folder.
        let configs = u32::try_from(fs::read_dir(folder.join("configs"))?.count())?.into();
        Ok(Self { folder: folder.into(), log, started: Instant::now(), configs })
    }

    pub fn write(&self, who: &str, what: impl Display) {
        let line = format!("{:8.3} {who}: {what}\n", self.started.elapsed().as_secs_f64());
        let _ = (&self.log).write_all(line.as_bytes());
    }

    /// Tells `init` that the lab is up, so that it starts the command.
    pub fn announce_ready(&self) -> Result<()> {
        // Until now Ctrl-C ended the lab. From here on it is for the command.
        nix::unistd::setsid()?;
        self.write("lab", "ready");
        println!("ready");
        Ok(())
    }

    pub fn keep_config(&self, node: &str, occasion: &str, config: &[u8]) {
        let number = self.configs.fetch_add(1, Ordering::SeqCst) + 1;
        let name = format!("configs/{number:03}-{node}-{occasion}.yaml");
        if let Err(error) = fs::write(self.folder.join(&name), config) {
            self.write(node, format_args!("cannot write {name}: {error}"));
        }
    }

    pub fn path(&self, node: &str, program: &str) -> PathBuf {
        self.folder.join(format!("{node}-{program}.log"))
    }

    pub fn tail(&self) -> String {
        let log = fs::read_to_string(self.folder.join("lab.log")).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        lines.rchunks(30).next().unwrap_or_default().join("\n")
    }
}
