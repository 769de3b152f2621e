//! Runs many seeds, and says what they have found.

use std::collections::BTreeMap;
use std::env;
use std::io::Write;
use std::panic::catch_unwind;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::history::History;
use super::ledger::Promise;
use super::{is_verbose, simulate};

/// Such as `0..10000` or `17,755`. One seed alone also tells its story.
const SEEDS: &str = "REIP_SIM_SEEDS";
/// Each meets a rare trouble from which the way out is easy to get wrong.
const HARD: &str =
    "489,2244,3286,3637,4156,4396,4466,4760,5855,6095,6121,6473,7402,7489,7983,9122,9314,9360";

#[derive(Debug, PartialEq)]
struct Verdict {
    broken: Option<(Promise, String)>,
    /// How many commands it took to end healthy, or the stop that led nowhere.
    recovery: Result<usize, String>,
    story: Vec<String>,
}

fn play(seed: u64) -> Verdict {
    simulate(seed, async || {
        let mut history = History::draw(seed);
        history.unfold().await;
        let is_broken = history.operator.site.now().ledger.broken.is_some();
        let recovery = if is_broken { Ok(0) } else { history.operator.recover().await };
        let mut site = history.operator.site.now();
        Verdict {
            broken: site.ledger.broken.take(),
            recovery,
            story: std::mem::take(&mut site.story),
        }
    })
}

fn play_all(seeds: &[u64]) -> BTreeMap<u64, Verdict> {
    let next = AtomicUsize::new(0);
    let work = || {
        let own = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let verdicts = own.map_while(|index| seeds.get(index).copied()).map(|seed| {
            let mut verdict = catch_unwind(|| play(seed)).unwrap_or_else(|panic| Verdict {
                broken: Some((
                    Promise::NoPanic,
                    panic.downcast_ref::<String>().cloned().unwrap_or_default(),
                )),
                recovery: Ok(0),
                story: Vec::new(),
            });
            verdict.story.retain(|_| verdict.broken.is_some() || seeds.len() == 1);
            (seed, verdict)
        });
        Vec::from_iter(verdicts)
    };
    std::thread::scope(|scope| {
        let cores = std::thread::available_parallelism().unwrap().get();
        let threads = Vec::from_iter((0..cores).map(|_| scope.spawn(work)));
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    })
}

/// Without the names and numbers, so that stops of one kind count as one.
fn kind_of(text: &str) -> String {
    let words = text.split([' ', '(', ')']).filter(|word| !word.is_empty());
    let is_particular = |word: &str| word.contains(|c: char| c.is_ascii_digit());
    let mut words = Vec::from_iter(words.map(|word| if is_particular(word) { "…" } else { word }));
    words.dedup();
    words.join(" ").replace(" --fenced …", "").chars().take(170).collect()
}

/// The commonest first, each with its first seeds.
fn tally(found: impl Iterator<Item = (u64, String)>) -> String {
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    found.for_each(|(seed, text)| kinds.entry(kind_of(&text)).or_default().push(seed));
    let mut kinds = Vec::from_iter(kinds);
    kinds.sort_by_key(|(_, seeds)| std::cmp::Reverse(seeds.len()));
    let line = |(kind, seeds): &(String, Vec<u64>)| {
        format!("{:6} {kind} {:?}\n", seeds.len(), &seeds[..seeds.len().min(3)])
    };
    kinds.iter().map(line).collect()
}

#[test]
fn random_histories_break_no_promise_and_end_healthy() {
    let seeds = env::var(SEEDS).unwrap_or(format!("0..300,{HARD}"));
    let range = |text: &str| {
        let number = |text: &str| text.trim().parse::<u64>().expect(SEEDS);
        text.split_once("..")
            .map_or_else(|| number(text)..number(text) + 1, |(a, b)| number(a)..number(b))
    };
    let verdicts = play_all(&Vec::from_iter(seeds.split(',').flat_map(range)));
    let broken =
        || verdicts.iter().filter_map(|(seed, own)| Some((*seed, own.broken.as_ref()?, own)));
    let stuck =
        || verdicts.iter().filter_map(|(seed, own)| Some((*seed, own.recovery.clone().err()?)));
    let mut report = format!(
        "simulation: histories {}, broken promises {}, dead ends {}\n{}",
        verdicts.len(),
        broken().count(),
        stuck().count(),
        tally(broken().map(|(seed, (promise, how), _)| (seed, format!("{promise:?}: {how}")))),
    );
    if env::var_os(SEEDS).is_some() {
        report += &format!("Broken: {:?}\n", Vec::from_iter(broken().map(|(seed, ..)| seed)));
        report += &format!("Dead ends: {:?}\n", Vec::from_iter(stuck().map(|(seed, _)| seed)));
        report += &tally(stuck());
    }
    if let [only] = Vec::from_iter(verdicts.values())[..] {
        report += &(only.story.join("\n") + "\n");
    }
    // Unlike `eprintln!`, this is not captured.
    std::io::stderr().write_all(report.as_bytes()).unwrap();
    if let Some((seed, (promise, how), verdict)) = broken().next() {
        let is_short =
            |line: &&String| is_verbose() || !line.get(7..).unwrap_or("").starts_with("    ");
        let story = Vec::from_iter(verdict.story.iter().filter(is_short).cloned()).join("\n");
        panic!("seed {seed} breaks {promise:?}: {how}\n{story}\nRun it again with {SEEDS}={seed}.");
    }
    if let Some((seed, stop)) = stuck().next() {
        panic!("in seed {seed}, the advice ends at {stop}\nRun it again with {SEEDS}={seed}.");
    }
}

#[test]
fn a_seed_always_tells_the_same_story() {
    for seed in 0..8 {
        let story = || Vec::from_iter(play_all(&[seed]).into_values());
        assert_eq!(story(), story(), "seed {seed}");
    }
}
