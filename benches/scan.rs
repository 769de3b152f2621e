//! Measures the peak memory of `reip scan` in a cluster, at two sizes.
//!
//! `cargo bench --bench scan`

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[cfg(target_os = "linux")]
#[allow(dead_code)]
#[path = "../tests/scan/crowd.rs"]
mod crowd;

#[cfg(target_os = "linux")]
fn main() {
    use std::env;
    use std::process::{Command, Stdio};
    use std::time::Instant;

    use nix::sys::resource::{UsageWho, getrusage};

    const REIP: &str = env!("CARGO_BIN_EXE_reip");
    const ROOT: &str = env!("CARGO_MANIFEST_DIR");

    let (this, var) = (env::current_exe().unwrap(), |name| env::var(name).unwrap());
    let run = |command: &mut Command| assert!(command.status().unwrap().success());
    match env::args().nth(1).as_deref() {
        Some("in-lab") => {
            println!("| Objects | Peak memory, MB | Time, s |\n|--:|--:|--:|");
            for numbers in [0..2_000, 2_000..20_000] {
                let size = numbers.end.to_string();
                crowd::add(numbers);
                run(Command::new(&this).args(["meter", &size]));
            }
        }
        // A process of its own, since the peak is that of all its children so far.
        Some("meter") => {
            let mut scan = Command::new(REIP);
            scan.args(["scan", &var("REIP_MAPPING"), "--kubeconfig", &var("KUBECONFIG")]);
            let started = Instant::now();
            let status = scan.stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap();
            assert_eq!(status.code(), Some(1));
            let peak = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap().max_rss() as f64 / 1024.0;
            let (size, time) = (env::args().nth(2).unwrap(), started.elapsed().as_secs_f64());
            println!("| {size} | {peak:.1} | {time:.1} |");
        }
        _ => run(Command::new(REIP)
            .args(["lab", "run", &format!("{ROOT}/tests/scan/bare"), "--"])
            .args([this.as_os_str(), "in-lab".as_ref()])
            .env("PATH", format!("{ROOT}/.tools/bin:{}", var("PATH")))),
    }
}

#[cfg(not(target_os = "linux"))]
fn main() {
    eprintln!("the lab needs Linux");
}
