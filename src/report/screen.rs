//! stderr: lines that stay and, on a terminal, a moving line below them for each step under way.

use std::io::Write;
use std::sync::LazyLock;
use std::time::Duration;

use anstream::{AutoStream, ColorChoice};
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

const TICK: Duration = Duration::from_millis(125);
const MOST_LINES: usize = 10;

/// Hidden unless stderr is a terminal that can move its cursor.
static LIVE: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// For when other text will reach the terminal, which a moving line would overwrite.
pub fn keep_still() {
    LIVE.set_draw_target(ProgressDrawTarget::hidden());
}

pub(super) fn is_live() -> bool {
    !LIVE.is_hidden()
}

/// Writes a line that stays. A terminal that has gone away must not end a run, so errors are
/// dropped; `MultiProgress::suspend` would panic on them.
pub fn say(line: &str) {
    let _ = match is_live() {
        true if has_colour() => LIVE.println(line),
        true => LIVE.println(anstream::adapter::strip_str(line).to_string()),
        false => anstream::stderr().write_all(format!("{line}\n").as_bytes()),
    };
}

/// A line that counts its own age, and vanishes when dropped. It is hidden until it is shown.
pub(super) fn moving_line(label: String) -> ProgressBar {
    let template = match has_colour() {
        true => "    {spinner:.cyan} {prefix:.bold} {elapsed:>3.cyan}  {wide_msg}",
        false => "    {spinner} {prefix} {elapsed:>3}  {wide_msg}",
    };
    let style = ProgressStyle::with_template(template);
    ProgressBar::hidden()
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()))
        .with_prefix(label)
        .with_finish(ProgressFinish::AndClear)
}

/// Shows as many of the lines as leave room for the rest of the screen.
pub(super) fn show<'a>(lines: impl Iterator<Item = &'a ProgressBar>) {
    for line in lines.take(MOST_LINES).filter(|line| line.is_hidden()) {
        LIVE.add(line.clone()).enable_steady_tick(TICK);
    }
}

fn has_colour() -> bool {
    AutoStream::choice(&std::io::stderr()) != ColorChoice::Never
}
