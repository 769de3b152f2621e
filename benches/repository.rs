//! Times `reip rewrite` and `reip scan` on a repository, and `--diff` and `--patch` on one long
//! config, each at two sizes.
//!
//! `cargo bench --bench repository`

use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Result, ensure};
use tempfile::TempDir;

const SIZES: [u32; 2] = [10_000, 100_000];
const ROUNDS: usize = 3;
/// Mappings that undo each other, so that every round has the same work.
const MAPPINGS: [&str; 2] = ["10.0.0.0/14: 10.8.0.0/14", "10.8.0.0/14: 10.0.0.0/14"];

fn main() -> Result<()> {
    println!("| Work | {} | {} | Ratio |\n|---|--:|--:|--:|", SIZES[0], SIZES[1]);
    let repositories = [repository(SIZES[0])?, repository(SIZES[1])?];
    compare("files: scan", &repositories, &["scan", "there", "repo"])?;
    compare("files: --diff", &repositories, &["rewrite", "there", "repo", "--diff"])?;
    compare("files: --in-place", &repositories, &["rewrite", "there", "repo", "--in-place"])?;
    let configs = [config(SIZES[0])?, config(SIZES[1])?];
    compare("entries: --diff", &configs, &["rewrite", "there", "config", "--diff"])?;
    compare("entries: --patch", &configs, &["rewrite", "there", "config", "--patch"])
}

/// Prints the median at each size.
fn compare(work: &str, folders: &[TempDir; 2], arguments: &[&str]) -> Result<()> {
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for (folder, times) in folders.iter().zip(&mut times) {
            times.push(seconds(folder.path(), arguments)?);
            if arguments.contains(&"--in-place") {
                seconds(folder.path(), &["rewrite", "back", "repo", "--in-place"])?;
            }
        }
    }
    let [small, large] = times.map(|mut times| {
        times.sort_by(f64::total_cmp);
        times[ROUNDS / 2]
    });
    println!("| {work} | {small:.2} s | {large:.2} s | {:.1} |", large / small);
    Ok(())
}

fn seconds(folder: &Path, arguments: &[&str]) -> Result<f64> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_reip"));
    command.args(arguments).current_dir(folder).stdin(Stdio::null());
    let start = Instant::now();
    let output = command.output()?;
    let elapsed = start.elapsed().as_secs_f64();
    let printed = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    let moved = if arguments.contains(&"back") { "-> 10.0." } else { "10.8." };
    ensure!(output.status.code() != Some(2) && printed.contains(moved), "{arguments:?} failed");
    Ok(elapsed)
}

fn folder() -> Result<TempDir> {
    let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR"))?;
    for (name, text) in ["there", "back"].into_iter().zip(MAPPINGS) {
        fs::write(folder.path().join(name), text)?;
    }
    Ok(folder)
}

fn address(number: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(Ipv4Addr::new(10, 0, 0, 1).to_bits() + number)
}

/// Files of about 1.5 kB, ten to a folder. One in ten has an old address, and one in ten of those
/// is a Talos patch.
fn repository(files: u32) -> Result<TempDir> {
    let folder = folder()?;
    let values: String = (0..30)
        .map(|n| format!("    app{n}: {{image: example.test/app:1.{n}.2, port: 80}}\n"))
        .collect();
    for number in 0..files {
        let app = folder.path().join(format!("repo/{}/{}", number / 1000, number / 10));
        let server = if number % 10 == 0 { address(number).to_string() } else { "nas.test".into() };
        let text = match number % 100 {
            0 => format!("machine:\n  certSANs: [{server}]\n  nodeAnnotations:\n{values}"),
            _ => format!(
                "apiVersion: helm.toolkit.fluxcd.io/v2\nkind: HelmRelease\nspec:\n  values:\n    server: {server}\n{values}"
            ),
        };
        fs::create_dir_all(&app)?;
        fs::write(app.join(format!("{number}.yaml")), text)?;
    }
    Ok(folder)
}

/// A third each of list items, map entries and documents, all of which change.
fn config(entries: u32) -> Result<TempDir> {
    let each = |entry: fn(u32, Ipv4Addr) -> String| {
        (0..entries / 3).map(|n| entry(n, address(n))).collect::<String>()
    };
    let text = format!(
        "machine:\n  certSANs:\n{}  nodeLabels:\n{}{}",
        each(|_, address| format!("    - {address}\n")),
        each(|n, address| format!("    peer{n}: {address}\n")),
        each(|n, address| format!(
            "---\napiVersion: v1alpha1\nkind: StaticHostConfig\nname: {address}\nhostnames: [host{n}]\n"
        )),
    );
    let folder = folder()?;
    fs::write(folder.path().join("config"), text)?;
    Ok(folder)
}
