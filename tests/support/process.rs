//! Programs under test: bounded in time, and kept from the developer's own clusters.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::NamedTempFile;

const LONGEST_RUN: Duration = Duration::from_secs(900);

#[derive(Clone, Debug)]
pub struct Output {
    pub command: String,
    /// As a shell gives it: 128 plus the signal, for a process that was killed.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn ok(&self) -> bool {
        self.status == 0
    }

    #[track_caller]
    pub fn success(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{self}");
        self
    }

    /// Asserts that stdout or stderr contains `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stdout.contains(text) || self.stderr.contains(text), "no {text:?} in {self}");
        self
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { command, status, stdout, stderr } = self;
        write!(f, "`{command}`, status {status}\n--- stdout\n{stdout}--- stderr\n{stderr}")
    }
}

/// A running program. Dropping it kills it.
#[derive(Debug)]
pub struct Background {
    command: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Background {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        text(self.stdout.path())
    }

    pub fn stderr(&self) -> String {
        text(self.stderr.path())
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Sends what Ctrl-C does.
    pub fn interrupt(&self) {
        kill(Pid::from_raw(self.id().try_into().unwrap()), Signal::SIGINT).unwrap();
    }

    /// Sends SIGKILL.
    pub fn kill(mut self) -> Output {
        self.child.kill().unwrap();
        self.wait()
    }

    /// Kills it if it takes absurdly long.
    pub fn wait(mut self) -> Output {
        let deadline = Instant::now() + LONGEST_RUN;
        while self.is_running() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(10));
        }
        self.child.kill().unwrap();
        let exit = self.child.wait().unwrap();
        let status = exit.code().or(exit.signal().map(|signal| 128 + signal)).unwrap();
        Output {
            command: self.command.clone(),
            status,
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn spawn(command: &mut Command) -> Background {
    let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
    command.stdin(Stdio::null()).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let words: Vec<_> = words.map(OsStr::to_string_lossy).collect();
    Background { command: words.join(" "), child: command.spawn().unwrap(), stdout, stderr }
}

pub fn run(command: &mut Command) -> Output {
    spawn(command).wait()
}

/// The reip under test.
pub fn reip() -> Command {
    isolated(env!("CARGO_BIN_EXE_reip"))
}

/// A real tool, from `.tools/bin` or else from PATH.
#[track_caller]
pub fn tool(name: &str) -> Command {
    let found = search_path().into_iter().map(|dir| dir.join(name)).find(|path| path.is_file());
    isolated(found.unwrap_or_else(|| panic!("the tests need {name}: run `make tools`")))
}

/// Outside a lab, a program gets an empty environment and a home that does not exist. Inside, the
/// environment is the lab's own.
fn isolated(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    if env::var_os(INSIDE).is_none() {
        command
            .env_clear()
            .env("HOME", "/nonexistent")
            .env("PATH", env::join_paths(search_path()).unwrap());
        command
            .envs(env::vars_os().filter(|(name, _)| name == "TMPDIR" || name == "RUST_BACKTRACE"));
    }
    command
}

/// Set for a test that runs inside a lab.
pub(super) const INSIDE: &str = "REIP_TEST_LAB";

fn search_path() -> Vec<PathBuf> {
    let own = Path::new(env!("CARGO_MANIFEST_DIR")).join(".tools/bin");
    [own].into_iter().chain(env::split_paths(&env::var_os("PATH").unwrap_or_default())).collect()
}

pub(super) fn text(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}
