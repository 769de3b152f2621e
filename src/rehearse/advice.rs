//! Picks the next command from those that reip's advice names. Pure.

use super::process::Run;
use crate::model::{Command, NodeName, Verb};

/// What the operator knows beyond what reip says.
#[derive(Clone, Copy, Debug)]
pub struct Knowledge<'a> {
    /// The machines that will never come back.
    pub dead: &'a [String],
    pub has_state: bool,
    /// Whether to roll back at the first chance.
    pub goes_back: bool,
}

/// How often a command is tried against the same stop before the next that is offered.
const TRIES: usize = 2;

/// Takes nothing from outside the advice, except that a killed run is resumed and that a command
/// which changed nothing may be given again. `None` means that the advice is used up.
pub fn next_command(runs: &[Run], knows: Knowledge<'_>) -> Option<Vec<String>> {
    let last = runs.last()?;
    let went_back = runs.iter().any(|run| run.is("rollback"));
    let wants_back = knows.goes_back && knows.has_state && !went_back;
    if last.exit.is_none() {
        let is_unbegun = !last.has_begun() && !last.is("apply");
        return Some(match () {
            () if wants_back => words("rollback"),
            () if is_unbegun || !knows.has_state => last.command.clone(),
            () => words("resume"),
        });
    }

    let is_dead = |node: &NodeName| knows.dead.iter().any(|dead| dead == node.as_str());
    let mut offers = last.offers.clone();
    offers.retain(|offer| offer.fenced.iter().all(is_dead));
    // It would end with 0, and the rehearsal with it.
    offers.retain(|offer| offer.arguments.iter().all(|word| word != "--dry-run"));
    // A restore always loses writes, so it is no answer to a stop that merely repeats.
    offers.retain(|offer| {
        !knows.dead.is_empty() || offer.verb != Verb::Restore || last.is("restore")
    });
    // Waiting for a dead machine is of no use.
    offers.sort_by_key(|own| (!(wants_back && own.verb == Verb::Rollback), own.fenced.is_empty()));
    let fences = last.unfenced.iter().filter(|node| is_dead(node));
    let fences = fences.flat_map(|node| ["--fenced".into(), node.to_string()]);
    let again = (!last.has_begun()).then(|| last.command.iter().cloned().chain(fences).collect());
    let offers = Vec::from_iter(again.into_iter().chain(offers.iter().map(Command::words)));
    let repeats = repeats(runs);
    // Things that were repaired may take a while to come back, so the last offer gets one more try.
    let last_try = offers.last().filter(|_| repeats == offers.len() * TRIES);
    offers.get(repeats / TRIES).or(last_try).cloned()
}

/// How many runs in a row before the last one stopped as it did.
pub fn repeats(runs: &[Run]) -> usize {
    let gist = |run: &Run| run.reason.replace(|c: char| c.is_ascii_digit(), "");
    let Some((last, earlier)) = runs.split_last() else { return 0 };
    earlier.iter().rev().take_while(|run| gist(run) == gist(last)).count()
}

fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(String::from).collect()
}

#[cfg(test)]
mod tests {
    use super::super::process::Phase;
    use super::*;
    use crate::model::Advice;

    fn stop(command: &str, phases: usize, advice: &str) -> Run {
        let phases = vec![Phase { title: String::new(), seconds: 0.0 }; phases];
        Run {
            command: words(command),
            exit: Some(1),
            offers: Advice { text: advice.into() }.commands(),
            phases,
            ..Run::default()
        }
    }

    fn next(run: &Run, times: usize, dead: &[String]) -> Option<String> {
        let knows = Knowledge { dead, has_state: true, goes_back: false };
        next_command(&vec![run.clone(); times], knows).map(|command| command.join(" "))
    }

    #[test]
    fn only_the_dead_are_fenced() {
        let run = stop("apply", 2, "`reip resume` or `reip restore --fenced cp1`");
        assert_eq!(next(&run, 1, &["cp1".into()]).unwrap(), "restore --fenced cp1");
        assert_eq!(next(&run, 1, &["cp2".into()]).unwrap(), "resume");
        assert_eq!(next(&run, 4, &[]), None);
    }

    #[test]
    fn a_dry_run_is_no_way_on() {
        let run = stop("resume", 2, "`reip resume` or `reip rescue --dry-run --fenced cp1`");
        assert_eq!(next(&run, 1, &["cp1".into()]).unwrap(), "resume");
    }

    #[test]
    fn what_does_not_help_gives_way_to_the_next_offer() {
        let run = stop("resume", 2, "`reip resume` or `reip rollback`");
        assert_eq!(next(&run, 2, &[]).unwrap(), "resume");
        assert_eq!(next(&run, 3, &[]).unwrap(), "rollback");
    }

    #[test]
    fn a_refusal_is_answered_with_the_flag_that_it_names() {
        let run = Run { unfenced: vec!["cp1".into()], ..stop("rescue", 1, "") };
        assert_eq!(next(&run, 1, &["cp1".into()]).unwrap(), "rescue --fenced cp1");
    }
}
