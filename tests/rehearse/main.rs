//! reip against the lab's faults, and the rehearsal that judges it.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[path = "../support/mod.rs"]
mod support;

mod causes;
mod faults;
mod guard;
mod leases;
mod outrun;
mod patience;
mod real_data;
mod redirect;
mod rescue;
mod restore;
mod round_trip;
mod survivor;
mod twin;
mod verdict;

use reip::lab::Audit;
use reip::rehearse::Verdict;
use support::{Lab, Output, reip, run};

const NEW: [&str; 3] = ["192.168.10.1", "192.168.10.2", "192.168.10.3"];

const IMPATIENT: &str = "--timeout=10s";

struct Rehearsal {
    output: Output,
    verdict: Verdict,
}

#[track_caller]
fn rehearse(scenario: &str, faults: &[&str], more: &[&str]) -> Rehearsal {
    let mut command = reip();
    command.args(["rehearse", "--json", "--scenario", scenario]);
    command.args(faults.iter().map(|fault| format!("--fault=fault: {fault}"))).args(more);
    let output = run(&mut command);
    let verdict = serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output}"));
    Rehearsal { output, verdict }
}

impl Rehearsal {
    /// Also asserts that so many faults struck, and that no write at all was lost.
    #[track_caller]
    fn passes(self, strikes: usize) -> Self {
        let Self { output, verdict } = &self;
        assert!(output.ok() && verdict.passed, "{output}");
        assert_eq!(verdict.strikes.len(), strikes, "{output}");
        assert_eq!(verdict.wiped, [""; 0], "{output}");
        assert!(verdict.writes.acknowledged > 0, "{output}");
        assert_eq!(verdict.loss.unwrap().lost, 0, "{output}");
        self
    }

    #[track_caller]
    fn shows(self, text: &str) -> Self {
        Self { output: self.output.says(text), ..self }
    }
}

trait Evidence {
    fn audit(&self) -> Audit;
    /// Each key under /lab/ with its value and revisions, as etcdctl prints them.
    fn keys(&self, address: &str) -> Vec<serde_json::Value>;
    /// Asks etcdctl and talosctl.
    fn assert_voters(&self, addresses: &[&str]);
    fn changing_calls(&self) -> usize;
    /// On a busy machine an impatient run may give up before it gets to the stop that is `wanted`.
    fn resume_until(&self, stop: Output, wanted: &str) -> Output;
}

impl Evidence for Lab {
    fn audit(&self) -> Audit {
        serde_json::from_str(&self.reip(&["lab", "audit"]).success().stdout).unwrap()
    }

    fn keys(&self, address: &str) -> Vec<serde_json::Value> {
        let get = ["get", "/lab/", "--prefix", "-w", "json"];
        let reply = support::eventually_some("etcd serves a read", || {
            serde_json::from_str::<serde_json::Value>(&self.etcdctl(address, &get).stdout).ok()
        });
        reply["kvs"].as_array().cloned().unwrap_or_default()
    }

    #[track_caller]
    fn assert_voters(&self, addresses: &[&str]) {
        let urls = Vec::from_iter(addresses.iter().map(|ip| format!("https://{ip}:2380")));
        for address in addresses {
            let members = self.members(address);
            assert!(members.iter().all(|member| !member.is_learner), "{members:?}");
            assert_eq!(Vec::from_iter(members.into_iter().flat_map(|it| it.peer_urls)), urls);
            let table = self.talosctl_at(address, &["etcd", "members"]).success();
            assert_eq!(table.stdout.lines().count(), 1 + urls.len(), "{table}");
            assert!(urls.iter().all(|url| table.stdout.contains(url)), "{table}");
        }
    }

    #[track_caller]
    fn resume_until(&self, mut stop: Output, wanted: &str) -> Output {
        for _ in 0..5 {
            if stop.status == 1 && !stop.stderr.contains(wanted) {
                stop = self.reip(&["resume", "--yes", IMPATIENT]);
            }
        }
        stop.exits(1).says(wanted)
    }

    fn changing_calls(&self) -> usize {
        let changes = |line: &&str| line.contains(": call ") && !line.ends_with("EtcdSnapshot");
        self.log().lines().filter(changes).count()
    }
}
