//! Every event of this process as a line of JSON, kept beside the state file once there is one.

use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::path::Path;

use parking_lot::Mutex;

const FILE: &str = "events.jsonl";

static TRANSCRIPT: Mutex<Transcript> = Mutex::new(Transcript { lines: String::new(), file: None });

struct Transcript {
    lines: String,
    file: Option<File>,
}

/// A run does not depend on its transcript, so write errors are dropped.
pub(super) fn add(line: &str) {
    let (mut transcript, line) = (TRANSCRIPT.lock(), format!("{line}\n"));
    transcript.lines += &line;
    if let Some(file) = &mut transcript.file {
        let _ = file.write_all(line.as_bytes());
    }
}

/// Appends the events so far to those in a state's folder, and each later one as it comes.
pub fn keep_in(folder: &Path) {
    let mut transcript = TRANSCRIPT.lock();
    if transcript.file.is_none()
        && let Ok(mut file) = OpenOptions::new().create(true).append(true).open(folder.join(FILE))
    {
        // A power cut may have torn the last line.
        let is_torn = kept_in(folder).chars().next_back().is_some_and(|last| last != '\n');
        let _ = write!(file, "{}{}", if is_torn { "\n" } else { "" }, transcript.lines);
        transcript.file = Some(file);
    }
}

/// What earlier commands left in a state's folder.
pub fn kept_in(folder: &Path) -> String {
    String::from_utf8_lossy(&fs::read(folder.join(FILE)).unwrap_or_default()).into_owned()
}

/// The events of this process.
pub fn own() -> String {
    TRANSCRIPT.lock().lines.clone()
}
