//! The comparisons. Contenders take turns, so that a busy moment hits them alike.

use anyhow::Result;

use crate::trial::{METER, Trial, trial};

const THREE_NODES: [&str; 2] = [
    include_str!("../../scenarios/three-nodes/scenario.yaml"),
    include_str!("../../scenarios/three-nodes/mapping.yaml"),
];
const MANY_WORKERS: [&str; 2] = [
    include_str!("../../scenarios/many-workers/scenario.yaml"),
    include_str!("../../scenarios/many-workers/mapping.yaml"),
];
const DHCP: [&str; 2] = [
    include_str!("../../scenarios/dhcp/scenario.yaml"),
    include_str!("../../scenarios/dhcp/mapping.yaml"),
];
const ALREADY_MOVED: [&str; 2] = [
    include_str!("../../scenarios/already-moved/scenario.yaml"),
    include_str!("../../scenarios/already-moved/mapping.yaml"),
];
const BOUND_ETCD: &str =
    "config: {controlplane: [{cluster: {etcd: {advertisedSubnets: [192.168.1.0/24]}}}]}\n";
const APPLY: &str = r#""$REIP" apply "$REIP_MAPPING" --yes --json"#;

/// Runs each contender `rounds` times, or as often as `ROUNDS` says.
fn contest<C>(
    rounds: usize,
    contenders: &[C],
    run: impl Fn(&C) -> Result<Trial>,
) -> Result<Vec<Vec<Trial>>> {
    let rounds = std::env::var("ROUNDS").map_or(Ok(rounds), |rounds| rounds.parse())?;
    let mut results = vec![Vec::new(); contenders.len()];
    for _ in 0..rounds {
        for (contender, trials) in contenders.iter().zip(&mut results) {
            trials.push(run(contender)?);
        }
    }
    Ok(results)
}

fn median(trials: &[Trial], figure: impl Fn(&Trial) -> f64) -> f64 {
    let mut figures: Vec<_> = trials.iter().map(figure).collect();
    figures.sort_by(f64::total_cmp);
    figures.get(figures.len() / 2).copied().unwrap_or(f64::NAN)
}

fn lost(trials: &[Trial]) -> u64 {
    trials.iter().map(|trial| trial.lost).sum()
}

const WAYS: [&str; 5] =
    ["talosctl script", "scale-down, etcd bound to a subnet", "scale-down", "rolling", "together"];

fn by(way: &str, members: usize, more: &str) -> Result<Trial> {
    let [mut scenario, mut mapping] = THREE_NODES.map(String::from);
    for n in 4..=members {
        let node =
            format!("  - {{name: cp{n}, role: controlplane, addresses: [192.168.1.10{n}/24]}}\n");
        scenario = scenario.replace("  - {name: w1", &(node + "  - {name: w1"));
        mapping += &format!("  192.168.1.10{n}: 192.168.10.{n}\n");
    }
    let routed = format!("{scenario}routed: true\n{more}");
    match way {
        "talosctl script" => trial(&routed, &mapping, "true", &format!(r#""$BY_HAND" {members}"#)),
        "scale-down, etcd bound to a subnet" => {
            trial(&(routed + BOUND_ETCD), &mapping, "true", APPLY)
        }
        strategy => trial(&routed, &mapping, "true", &format!("{APPLY} --strategy {strategy}")),
    }
}

/// With boots of a minute, the contenders mostly wait, and so run side by side.
pub fn boots() -> Result<()> {
    println!(
        "\n| Control planes | | Total, s | Of the script's | Total / floor | On one member, s | Longest gap, s | Writes lost |\n|---|---|---|---|---|---|---|---|"
    );
    for members in [3, 5] {
        let trials = std::thread::scope(|scope| {
            let started = WAYS.map(|way| {
                // Their busy beginnings are not to coincide.
                std::thread::sleep(std::time::Duration::from_secs(15));
                scope.spawn(move || by(way, members, "quirks: {boot_seconds: 60}\n"))
            });
            started
                .into_iter()
                .map(|own| own.join().unwrap_or_else(|_| anyhow::bail!("a trial panicked")))
                .collect::<Result<Vec<_>>>()
        })?;
        let script = trials.first().map_or(f64::NAN, |trial| trial.seconds);
        for (way, Trial { seconds, floor, alone, longest_gap, lost, .. }) in
            WAYS.iter().zip(&trials)
        {
            let (share, over) = (seconds / script, seconds / floor);
            println!(
                "| {members} | {way} | {seconds:.0} | {share:.2} | {over:.2} | {alone:.0} | {longest_gap:.1} | {lost} |"
            );
        }
    }
    Ok(())
}

pub fn strategies() -> Result<()> {
    let results = contest(3, &WAYS, |way| by(way, 3, ""))?;
    println!(
        "\n| | Total, s | Floor, s | Total / floor | Longest gap, s (worst run) | Writes lost | Member IDs |\n|---|---|---|---|---|---|---|"
    );
    for (way, trials) in WAYS.iter().zip(&results) {
        println!(
            "| {way} | {:.1} | {:.1} | {:.2} | {:.2} ({:.2}) | {} | {} |",
            median(trials, |trial| trial.seconds),
            median(trials, |trial| trial.floor),
            median(trials, |trial| trial.seconds / trial.floor),
            median(trials, |trial| trial.longest_gap),
            trials.iter().map(|trial| trial.longest_gap).fold(0.0, f64::max),
            lost(trials),
            if trials.iter().all(|trial| trial.kept_member_ids) { "kept" } else { "new" },
        );
    }
    println!("\n| | Gaps, s | Without etcd's election timer, s |\n|---|---|---|");
    for (way, trials) in WAYS.iter().zip(&results).take(2) {
        let gaps: Vec<_> = trials.iter().map(|trial| format!("{:.2}", trial.longest_gap)).collect();
        let rest = median(trials, |trial| trial.longest_gap - trial.election);
        println!("| {way} | {} | {rest:.2} |", gaps.join(", "));
    }
    Ok(())
}

pub fn workers() -> Result<()> {
    let [scenario, mapping] = MANY_WORKERS;
    let counts = [10, 100];
    let results = contest(1, &counts, |count| {
        let scenario = scenario.replace("count: 100", &format!("count: {count}"));
        trial(&scenario, mapping, "true", &format!("{APPLY} --parallel {count}"))
    })?;
    println!(
        "\n| Workers, all at once | Total, s | Peak memory, MB | Writes lost |\n|---|---|---|---|"
    );
    for (count, trials) in counts.iter().zip(&results) {
        let (seconds, memory) =
            (median(trials, |trial| trial.seconds), median(trials, |trial| trial.peak_megabytes));
        println!("| {count} | {seconds:.1} | {memory:.0} | {} |", lost(trials));
    }
    Ok(())
}

pub fn large() -> Result<()> {
    let [scenario, mapping] = THREE_NODES;
    let prelude = format!(
        r#""$REIP" lab seed 16000 --size 64000
        "$METER" {METER} prelude.json talosctl -e 192.168.1.101 -n 192.168.1.101 etcd snapshot talosctl.snapshot
        test "$(stat -c %s talosctl.snapshot)" -ge 1000000000; rm talosctl.snapshot"#
    );
    let trials = contest(1, &[()], |()| trial(scenario, mapping, &prelude, APPLY))?.concat();
    println!(
        "\n| 1 GB: total, s | Peak memory, MB | reip's snapshot, s | talosctl's, s | Writes lost |\n|---|---|---|---|---|"
    );
    println!(
        "| {:.0} | {:.0} | {:.1} | {:.1} | {} |",
        median(&trials, |trial| trial.seconds),
        median(&trials, |trial| trial.peak_megabytes),
        median(&trials, |trial| trial.snapshot_seconds),
        median(&trials, |trial| trial.prelude_seconds),
        lost(&trials),
    );
    Ok(())
}

/// All four nodes get other leases, so that every address in the talosconfig is dead and etcd has no
/// quorum. reip has its real waits.
pub fn search() -> Result<()> {
    let [scenario, mapping] = DHCP;
    let scenario = format!("{scenario}discovery: true\n");
    let until = [
        (
            "Finding four nodes in a /24",
            "certificate: 192.168.10.23, 192.168.10.57, 192.168.10.88, 192.168.10.140",
        ),
        ("That, reading them and planning their rescue", "What to expect"),
    ];
    let results = contest(3, &until, |(_, line)| {
        let prelude = format!(
            r#"set -o pipefail
            for lease in cp1:57 cp2:23 cp3:140 w1:88; do "$REIP" lab lease "${{lease%:*}}" "192.168.10.${{lease#*:}}/24"; done
            "$REIP" lab power off cp1 cp2 cp3 w1; "$REIP" lab power on cp1 cp2 cp3 w1
            for node in 192.168.10.{{57,23,140,88}}; do
                timeout 60 sh -c "until talosctl -e $node -n $node version; do sleep 1; done"
            done
            env -u REIP_TIME_SCALE "$REIP" rescue -n 192.168.10.0/24 --yes 2>&1 | {{ "$METER" {METER} prelude.json grep -qF '{line}'; cat; }}"#
        );
        trial(&scenario, mapping, &prelude, "true")
    })?;
    println!();
    for ((work, _), trials) in until.iter().zip(&results) {
        println!("{work}: {:.1} s", median(trials, |trial| trial.prelude_seconds));
    }
    Ok(())
}

/// `cp1` has quorum alone. The other two were removed, and still have their data.
pub fn rejoin() -> Result<()> {
    let remove = r#"at="talosctl -e 192.168.1.101 -n 192.168.1.101"
        "$REIP" lab seed 100
        for n in 3 2; do
            talosctl -e 192.168.1.10$n -n 192.168.1.10$n etcd forfeit-leadership
            id=$($at etcd members | awk -v name=cp$n '$3 == name { print $2 }')
            timeout 60 sh -c "until $at etcd remove-member $id; do sleep 1; done"
        done
        "$REIP" lab seed 20"#;
    rescue("in which two members rejoin", THREE_NODES, remove, "")
}

/// etcd has no quorum. One member goes on alone, and the other two join it.
pub fn rebuild() -> Result<()> {
    let flags = "--rebuild -n 192.168.10.1,192.168.10.2,192.168.10.3";
    rescue("with --rebuild", ALREADY_MOVED, "true", flags)
}

fn rescue(what: &str, [scenario, mapping]: [&str; 2], damage: &str, flags: &str) -> Result<()> {
    let boot: u32 = std::env::var("BOOT_SECONDS").map_or(Ok(60), |seconds| seconds.parse())?;
    let scenario = format!("{scenario}quirks: {{boot_seconds: {boot}}}\n");
    let prelude =
        format!(r#"{damage}; "$METER" {METER} prelude.json "$REIP" rescue --yes {flags} >&2"#);
    let trials = contest(1, &[()], |()| trial(&scenario, mapping, &prelude, "true"))?.concat();
    anyhow::ensure!(trials.iter().all(|trial| trial.members == 3), "a member is still out");
    let seconds = median(&trials, |trial| trial.prelude_seconds);
    println!(
        "\nA rescue {what}: {seconds:.0} s, or {:.2} boots of {boot} s; {} writes lost",
        seconds / f64::from(boot),
        lost(&trials)
    );
    Ok(())
}
