//! Reads reip's advice as an operator would, and picks the next command from it. Pure.

use super::process::Run;

/// What the operator knows beyond reip's words.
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

    let mut offers = offered(&last.advice);
    if !last.has_begun() {
        offers.insert(0, with_flags_asked_for(last, knows.dead));
    }
    offers.retain(|offer| fenced(offer).all(|node| knows.dead.contains(node)));
    // A restore always loses writes, so it is no answer to a stop that merely repeats.
    offers.retain(|offer| !knows.dead.is_empty() || !is("restore", offer) || last.is("restore"));
    // Waiting for a dead machine is of no use.
    offers.sort_by_key(|offer| {
        (!(wants_back && is("rollback", offer)), fenced(offer).next().is_none())
    });
    let repeats = repeats(runs);
    // Things that were mended may take a while to come back, so the last offer gets one more try.
    let last_try = offers.last().filter(|_| repeats == offers.len() * TRIES);
    offers.get(repeats / TRIES).or(last_try).cloned()
}

/// How many runs in a row before the last one stopped as it did.
pub fn repeats(runs: &[Run]) -> usize {
    let gist = |run: &Run| run.reason.replace(|c: char| c.is_ascii_digit(), "");
    let Some((last, earlier)) = runs.split_last() else { return 0 };
    earlier.iter().rev().take_while(|run| gist(run) == gist(last)).count()
}

/// The reip commands in backquotes, in order, but for those with a blank to fill in.
fn offered(advice: &str) -> Vec<Vec<String>> {
    let quoted = advice.split('`').skip(1).step_by(2);
    let commands = quoted.filter_map(|text| text.strip_prefix("reip "));
    commands.filter(|text| !text.contains(char::is_uppercase)).map(words).collect()
}

fn with_flags_asked_for(run: &Run, dead: &[String]) -> Vec<String> {
    let mut command = run.command.clone();
    for flag in dead.iter().map(|node| format!("--fenced {node}")) {
        if run.advice.contains(&flag) && !command.join(" ").contains(&flag) {
            command.extend(words(&flag));
        }
    }
    command
}

fn fenced(command: &[String]) -> impl Iterator<Item = &String> {
    let pairs = command.iter().zip(command.iter().skip(1));
    pairs.filter(|(flag, _)| *flag == "--fenced").map(|(_, node)| node)
}

fn is(verb: &str, command: &[String]) -> bool {
    command.first().is_some_and(|first| first == verb)
}

fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(String::from).collect()
}

#[cfg(test)]
mod tests {
    use super::super::process::Phase;
    use super::*;

    fn stop(command: &str, phases: usize, advice: &str) -> Run {
        let phases = vec![Phase { title: String::new(), seconds: 0.0 }; phases];
        Run {
            command: words(command),
            exit: Some(1),
            advice: advice.into(),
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
        let run =
            stop("apply", 2, "Run `reip resume`. If it is lost, run `reip restore --fenced cp1`.");
        assert_eq!(next(&run, 1, &["cp1".into()]).unwrap(), "restore --fenced cp1");
        assert_eq!(next(&run, 1, &["cp2".into()]).unwrap(), "resume");
        assert_eq!(next(&run, 4, &[]), None);
    }

    #[test]
    fn what_does_not_help_gives_way_to_the_next_offer() {
        let run =
            stop("resume", 2, "Read `talosctl dmesg`, run `reip resume`, or `reip rollback`.");
        assert_eq!(next(&run, 2, &[]).unwrap(), "resume");
        assert_eq!(next(&run, 3, &[]).unwrap(), "rollback");
    }

    #[test]
    fn a_refusal_is_answered_with_the_flag_that_it_names() {
        let run = stop("rescue", 1, "Switch it off, and say so with --fenced cp1.");
        assert_eq!(next(&run, 1, &["cp1".into()]).unwrap(), "rescue --fenced cp1");
    }
}
