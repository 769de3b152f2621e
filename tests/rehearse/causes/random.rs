//! A random mix of causes, and an operator who does only what each "Next:" line says.

use std::fs;

use super::{NODES, OLD, assert_rescued, lease, next};
use crate::support::{Lab, eventually, in_lab};

/// Replaces the seeds of the tests below, as in `REIP_RESCUE_SEED=17`.
const SEED: &str = "REIP_RESCUE_SEED";
const MOST_COMMANDS: usize = 7;

#[derive(Debug)]
struct Breakage {
    is_dhcp: bool,
    names_follow: bool,
    /// Where each node ends up.
    addresses: Vec<String>,
    /// The address of the dead router, and that of its successor.
    router: Option<(&'static str, &'static str)>,
    is_worker_off: bool,
}

impl Breakage {
    fn draw(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let is_dhcp = random.u8(..3) > 0;
        let old = [101, 102, 103, 111];
        let mut free = Vec::from_iter(120..250);
        random.shuffle(&mut free);
        let (subnet, hosts) = match random.u8(..4) {
            0 => (10, free[..4].to_vec()),
            1 => {
                (1, (0..4).map(|node| if random.bool() { free[node] } else { old[node] }).collect())
            }
            2 if is_dhcp => {
                let mut hosts = old.to_vec();
                random.shuffle(&mut hosts);
                (1, hosts)
            }
            2 => (1, old.to_vec()),
            _ => (1, free[..4].to_vec()),
        };
        // A lease comes from the router, so only static addresses outlive it.
        let router = if subnet == 1 {
            ("192.168.1.1", "192.168.1.253")
        } else {
            ("192.168.10.254", "192.168.10.253")
        };
        let router = Some(router).filter(|_| !is_dhcp && (hosts == old || random.bool()));
        Self {
            is_dhcp,
            names_follow: is_dhcp && random.bool(),
            addresses: hosts.iter().map(|host| format!("192.168.{subnet}.{host}")).collect(),
            router,
            is_worker_off: random.u8(..4) == 0,
        }
    }

    fn old() -> impl Iterator<Item = &'static str> {
        OLD.into_iter().chain(["192.168.1.111"])
    }

    fn scenario(&self) -> tempfile::TempDir {
        let source = if self.is_dhcp { "dhcp" } else { "v1alpha1" };
        let hostname = if self.names_follow { "address" } else { "name" };
        let nodes = String::from_iter(NODES.iter().zip(Self::old()).map(|(name, address)| {
            let role = if *name == "w1" { "worker" } else { "controlplane" };
            format!("  - {{name: {name}, role: {role}, addresses: [{address}/24], source: {source}, hostname: {hostname}}}\n")
        }));
        let scenario = format!(
            "version: 1
networks:
  - {{subnet: 192.168.1.0/24, gateway: 192.168.1.1, operator: 192.168.1.50}}
  - {{subnet: 192.168.10.0/24, gateway: 192.168.10.254, operator: 192.168.10.50}}
outside: {{servers: [192.168.1.253, 192.168.10.253]}}
discovery: true
keys: 100
nodes:
{nodes}"
        );
        // All that the operator knows, for when reip asks for a mapping.
        let pairs = Self::old().zip(self.addresses.iter().map(String::as_str)).chain(self.router);
        let mapping = String::from_iter(pairs.map(|(old, new)| format!("{old}: {new}\n")));
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("scenario.yaml"), scenario).unwrap();
        fs::write(folder.path().join("mapping.yaml"), mapping).unwrap();
        folder
    }

    fn inflict(&self, lab: &Lab) {
        let addresses = Vec::from_iter(self.addresses.iter().map(String::as_str));
        if self.is_dhcp {
            lease(lab, &addresses);
        } else {
            self.edit_by_hand(lab);
        }
        self.router
            .iter()
            .for_each(|(dead, _)| lab.world(&["fault", "no-gateway", "--address", dead]));
        lab.power_cycle(&addresses[..3]);
        if self.is_worker_off {
            lab.world(&["power", "off", "w1"]);
        }
    }

    /// Each node gets its own address and its router, and nothing else is thought of.
    fn edit_by_hand(&self, lab: &Lab) {
        for (old, new) in Self::old().zip(&self.addresses).filter(|(old, new)| old != new) {
            let mut config = lab.config(old).replace(&format!("{old}/24"), &format!("{new}/24"));
            if new.starts_with("192.168.10.") {
                for end in ["\n", " #"] {
                    config = config
                        .replace(&format!("192.168.1.1{end}"), &format!("192.168.10.254{end}"));
                }
            }
            fs::write("by-hand.yaml", config).unwrap();
            lab.talosctl_at(old, &["apply-config", "--mode=staged", "-f", "by-hand.yaml"])
                .success();
            lab.talosctl_at(old, &["shutdown", "--force", "--wait=false"]).success();
        }
        let edited = Self::old().zip(&self.addresses).filter(|(old, new)| old != new);
        edited.for_each(|(old, _)| {
            eventually("it is down", || !lab.talosctl_at(old, &["version"]).ok())
        });
    }
}

fn is_rescued_by_following_the_advice(seed: u64) {
    let seed = std::env::var(SEED).map_or(seed, |seed| seed.parse().expect(SEED));
    let breakage = Breakage::draw(seed);
    in_lab(breakage.scenario().path(), |lab| {
        println!("seed {seed}: {breakage:?}");
        breakage.inflict(lab);
        let addresses = Vec::from_iter(breakage.addresses.iter().map(String::as_str));
        // The operator names the worker, since nothing else may know of it.
        let mut command = format!("rescue -n {}", addresses[3]);
        for _ in 0..MOST_COMMANDS {
            println!("reip {command}");
            let output = lab.reip(&Vec::from_iter(command.split(' ').chain(["--yes"])));
            if output.ok() {
                assert_rescued(lab, &addresses[..3], &addresses[3..]);
                let config = lab.config(addresses[3]);
                let leads_to =
                    |member: &&str| config.contains(&format!("endpoint: https://{member}:6443"));
                assert!(addresses[..3].iter().any(leads_to), "the worker's endpoint is dead");
                return assert!(breakage.router.is_none_or(|(_, new)| config.contains(new)));
            }
            let advice = next(&output);
            println!("Next: {advice}");
            if breakage
                .router
                .is_some_and(|(dead, _)| advice.contains(&format!("also answers at {dead} ")))
            {
                lab.world(&["repair"]);
            }
            if let Some((_, route)) = advice.split_once("on your router, to ") {
                let words = Vec::from_iter(route.split([' ', ',']));
                lab.world(&["route", words[0], words[2]]);
            }
            if advice.starts_with("Bring it back") {
                lab.world(&["power", "on", "w1"]);
                // Without a certificate, it answers only during the next rescue.
                eventually("the worker answers", || {
                    advice.contains("certificate")
                        || lab.talosctl_at(addresses[3], &["version"]).ok()
                });
            }
            let first = advice.split('`').find_map(|quoted| quoted.strip_prefix("reip "));
            command = first
                .unwrap_or_else(|| panic!("no command: {output}"))
                .replace("MAPPING", &lab.mapping);
        }
        panic!("{MOST_COMMANDS} commands were not enough");
    });
}

#[test]
fn seed_1() {
    is_rescued_by_following_the_advice(1);
}

#[test]
fn seed_2() {
    is_rescued_by_following_the_advice(2);
}

/// The worker has the old address of a member.
#[test]
fn seed_11() {
    is_rescued_by_following_the_advice(11);
}

/// The worker boots after the rescue, with a dead gateway and a dead endpoint.
#[test]
fn seed_39() {
    is_rescued_by_following_the_advice(39);
}
