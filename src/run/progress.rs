//! What the executor tells whoever is watching. With `--json` these are the lines of output.

use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum Progress {
    Phase {
        title: String,
    },
    Step {
        step: usize,
        of: usize,
        title: String,
    },
    /// The intent is on disk, and the action is about to be sent.
    Acting {
        step: usize,
        action: String,
    },
    Acted {
        step: usize,
        action: String,
    },
    Retrying {
        step: usize,
        action: String,
        error: String,
    },
    Waiting {
        step: usize,
        obstacle: String,
        seconds: u64,
    },
    Note {
        text: String,
    },
    Check(crate::verify::Check),
    Done {
        step: usize,
    },
    Halted {
        step: usize,
        reason: String,
    },
}
