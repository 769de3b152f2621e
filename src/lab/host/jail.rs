//! Runs a container's command with real programs, in namespaces of its own.
//!
//! A twin has the pods of a real config, so the command must not reach this computer. Its root holds
//! only copies of a few programs and the folders that it is given, and it has no network.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, unshare};
use nix::unistd::{chdir, pivot_root};
use tokio::sync::oneshot;

const PROGRAMS: [&str; 4] = ["sh", "grep", "mv", "sync"];
/// A command that is meant to run for ever is ended after this long.
const LIMIT: Duration = Duration::from_secs(15);

#[derive(Debug, Default)]
pub struct Jail {
    /// An empty folder, on which only the command sees its root.
    pub mount_point: PathBuf,
    /// Each is copied from this computer's `PATH` to a path inside.
    pub programs: Vec<(&'static str, &'static str)>,
    /// Paths inside, and their text. Each may be run.
    pub files: Vec<(&'static str, String)>,
    /// Paths inside, and the folders that appear there.
    pub mounts: Vec<(String, PathBuf)>,
    /// Folders inside that can be neither read nor written.
    pub hidden: Vec<String>,
}

impl Jail {
    pub async fn run(self, command: Vec<String>) -> Result<()> {
        let (report, outcome) = oneshot::channel();
        // Namespaces belong to threads, so this one is of no use afterwards.
        std::thread::Builder::new().name("container".into()).spawn(move || {
            let _ = report.send(self.enter().and_then(|()| execute(&command)));
        })?;
        outcome.await?
    }

    fn enter(&self) -> Result<()> {
        static LIBRARIES: LazyLock<Vec<PathBuf>> = LazyLock::new(libraries);
        let (root, libraries) = (&self.mount_point, &*LIBRARIES);
        fs::create_dir_all(root)?;
        unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWPID)?;
        let tmpfs = |at: &Path, flags| mount(Some("tmpfs"), at, Some("tmpfs"), flags, None::<&str>);
        tmpfs(root, MsFlags::empty())?;
        for library in libraries {
            install(&self.place(library)?, &fs::read(library)?)?;
        }
        for (name, path) in &self.programs {
            let program = on_path(name).with_context(|| format!("the lab needs {name} on PATH"))?;
            install(&self.place(path)?, &fs::read(program)?)?;
        }
        for (path, text) in &self.files {
            install(&self.place(path)?, text.as_bytes())?;
        }
        for (path, folder) in &self.mounts {
            let path = self.place(path)?;
            fs::create_dir_all(&path)?;
            mount(Some(folder), &path, None::<&str>, MsFlags::MS_BIND, None::<&str>)?;
        }
        chdir(root)?;
        pivot_root(".", ".")?;
        umount2(".", MntFlags::MNT_DETACH)?;
        chdir("/")?;
        let mut hidden = self.hidden.iter().map(Path::new).filter(|path| path.is_dir());
        Ok(hidden.try_for_each(|path| tmpfs(path, MsFlags::MS_RDONLY))?)
    }

    /// Where a path inside is while the root is being filled. Makes the folders that lead there.
    fn place(&self, path: impl AsRef<Path>) -> Result<PathBuf> {
        let mut place = self.mount_point.clone();
        for part in path.as_ref().components() {
            ensure!(part != Component::ParentDir, "a path leads out of the container");
            if let Component::Normal(name) = part {
                fs::create_dir_all(&place)?;
                place.push(name);
            }
        }
        Ok(place)
    }
}

/// Linux runs no file that is open for writing, and a process that another thread has just forked
/// holds this one open for a moment. The lock lasts as long as any copy of the descriptor does.
fn install(path: &Path, program: &[u8]) -> Result<()> {
    let mut file = File::create(path)?;
    file.lock()?;
    file.write_all(program)?;
    file.set_permissions(fs::Permissions::from_mode(0o755))?;
    drop(file);
    Ok(File::open(path)?.lock_shared()?)
}

fn execute(command: &[String]) -> Result<()> {
    let (program, arguments) = command.split_first().context("no command specified")?;
    let (mut output, writer) = std::io::pipe()?;
    let mut process = Command::new(program)
        .args(arguments)
        .env_clear()
        .env("PATH", "/bin")
        .stdin(Stdio::piped())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .spawn()
        .with_context(|| format!("cannot run {program}"))?;
    drop(process.stdin.take());
    let end = Instant::now() + LIMIT;
    while process.try_wait()?.is_none() && Instant::now() < end {
        std::thread::sleep(Duration::from_millis(10));
    }
    // It is the first process of its namespace, so all others end with it.
    process.kill()?;
    let (status, mut said) = (process.wait()?, Vec::new());
    output.by_ref().take(1024).read_to_end(&mut said)?;
    ensure!(status.success(), "{status}: {}", String::from_utf8_lossy(&said).trim_end());
    Ok(())
}

fn on_path(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    std::env::split_paths(&path).map(|folder| folder.join(name)).find(|file| file.is_file())
}

/// A program that is linked statically has none, and then `ldd` fails.
fn libraries() -> Vec<PathBuf> {
    let programs = PROGRAMS.into_iter().filter_map(on_path);
    let lists = programs.filter_map(|program| Command::new("ldd").arg(program).output().ok());
    let text =
        String::from_iter(lists.map(|list| String::from_utf8_lossy(&list.stdout).into_owned()));
    let paths = text.split_whitespace().filter(|word| word.starts_with('/')).map(PathBuf::from);
    Vec::from_iter(std::collections::BTreeSet::from_iter(paths))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_runs_as_soon_as_it_is_installed_while_other_threads_fork() {
        let (folder, program) = (tempfile::tempdir().unwrap(), fs::read("/bin/sh").unwrap());
        let run = |name: String| {
            let path = folder.path().join(name);
            install(&path, &program).unwrap();
            assert!(Command::new(path).args(["-c", ":"]).status().unwrap().success());
        };
        std::thread::scope(|scope| {
            for thread in 0..8 {
                scope.spawn(move || (0..100).for_each(|turn| run(format!("{thread}-{turn}"))));
            }
        });
    }
}
