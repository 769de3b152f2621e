//! `reip scan`.

use super::{Outcome, Stop};

#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> Outcome {
    Err(Stop::refused(anyhow::anyhow!("`reip scan` is not built yet")))
}
