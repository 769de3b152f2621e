//! stderr: lines that stay and, on a terminal, a moving line below them for each step under way.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::{LazyLock, Once};
use std::thread;
use std::time::Duration;

use anstream::{AutoStream, ColorChoice};
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use parking_lot::Mutex;

const TICK: Duration = Duration::from_millis(125);
/// Leaves room for the lines that stay.
const MOST_MOVING: usize = 10;

pub(super) static SCREEN: LazyLock<Mutex<Screen>> = LazyLock::new(Mutex::default);

/// All drawing happens under its lock, so nothing comes between clearing and writing.
#[derive(Default)]
pub(super) struct Screen {
    /// Hidden unless stderr is a terminal that can move its cursor.
    area: MultiProgress,
    /// By step.
    moving: BTreeMap<usize, ProgressBar>,
}

/// For when other text will reach the terminal, which a moving line would overwrite.
pub fn keep_still() {
    SCREEN.lock().area.set_draw_target(ProgressDrawTarget::hidden());
}

/// Writes a line that stays. A terminal that has gone away must not end a run, so errors are dropped.
pub fn say(line: &str) {
    // indicatif's `suspend` panics on such errors. Its `println` pads a line instead of ending it,
    // which runs lines together in a copy or a recording.
    let screen = SCREEN.lock();
    if !screen.moving.is_empty() {
        let _ = screen.area.clear();
    }
    let _ = anstream::stderr().write_all(format!("{line}\n").as_bytes());
    screen.draw();
}

impl Screen {
    pub fn is_live(&self) -> bool {
        !self.area.is_hidden()
    }

    /// Adds a line that counts its own age.
    pub fn begin(&mut self, step: usize, label: &str, doing: &str) {
        static TICKER: Once = Once::new();
        if !self.is_live() {
            return;
        }
        let line = ProgressBar::hidden().with_style(style()).with_prefix(label.to_owned());
        self.moving.insert(step, line.with_finish(ProgressFinish::AndClear));
        self.update(step, doing);
        TICKER.call_once(|| drop(thread::Builder::new().spawn(tick)));
    }

    pub fn update(&self, step: usize, doing: &str) {
        if let Some(line) = self.moving.get(&step) {
            line.set_message(doing.replace(char::is_control, " "));
        }
    }

    pub fn end(&mut self, step: usize) {
        self.moving.remove(&step);
    }

    pub fn end_all(&mut self) {
        self.moving.clear();
    }

    fn draw(&self) {
        for line in self.moving.values().take(MOST_MOVING) {
            if line.is_hidden() {
                self.area.add(line.clone());
            }
            line.tick();
        }
    }
}

fn tick() {
    loop {
        thread::sleep(TICK);
        SCREEN.lock().draw();
    }
}

fn style() -> ProgressStyle {
    let template = match AutoStream::choice(&std::io::stderr()) {
        ColorChoice::Never => "    {spinner} {prefix} {elapsed:>3}  {wide_msg}",
        _ => "    {spinner:.cyan} {prefix:.bold} {elapsed:>3.cyan}  {wide_msg}",
    };
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner())
}
