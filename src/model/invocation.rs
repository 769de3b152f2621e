//! How reip was called, so that each command which it names runs as printed.

use super::advice::shell;
use super::{Advice, NodeName, Stop};

#[derive(Clone, Debug, Default)]
pub struct Invocation {
    /// The flags that lead to the cluster and the state file, each with its value.
    pub connection: Vec<Vec<String>>,
    /// A fence holds for one run, so every command that plans another needs it again.
    pub fenced: Vec<NodeName>,
    /// The state file is out of date, and stays so until a run has begun with it.
    pub takes_over: bool,
    /// The command itself, with what only that is given again.
    pub verb: &'static str,
    pub mapping: Option<String>,
    pub flags: Vec<Vec<String>>,
}

impl Invocation {
    /// Completes each command between backticks, where `COMMAND` stands for this one. Doing that twice changes nothing more.
    pub fn complete(&self, advice: Advice) -> Advice {
        let complete = |(part, words): (&str, Option<_>)| match words {
            Some(words) => format!("reip {}", shell(&self.add_to(words, &advice.text))),
            None => part.into(),
        };
        Advice { text: Vec::from_iter(advice.parts().map(complete)).join("`") }
    }

    /// A refusal may name commands in its cause too.
    pub fn complete_stop(&self, stop: Stop) -> Stop {
        let text = format!("{:#}", stop.cause);
        let complete = self.complete(Advice { text: text.clone() }).text;
        let cause = if complete == text { stop.cause } else { anyhow::anyhow!(complete) };
        Stop { cause, next: stop.next.map(|next| self.complete(next)), ..stop }
    }

    fn add_to(&self, mut words: Vec<String>, whole_text: &str) -> Vec<String> {
        if let Some(verb) =
            words.first_mut().filter(|verb| *verb == "COMMAND" && !self.verb.is_empty())
        {
            *verb = self.verb.into();
        }
        let verb = words.first().cloned().unwrap_or_default();
        let is_own = verb == self.verb;
        let plans = ["rollback", "restore", "rescue"].contains(&&*verb);
        if !plans && !["apply", "plan", "resume", "status", "verify"].contains(&&*verb) {
            return words;
        }
        // A run remembers its fences. A command that has only planned has stored none.
        let takes_fences = plans || is_own || (verb == "resume" && !self.verb.is_empty());
        let rest = words.split_off(1);
        let is_for_a_mapping = is_own || rest.iter().any(|word| word == "MAPPING");
        let mapping = self.mapping.iter().find(|_| is_for_a_mapping);
        let mut rest = rest
            .into_iter()
            .filter(|word| mapping.is_none_or(|own| word != "MAPPING" && word != own))
            .peekable();
        words.extend(mapping.cloned().or_else(|| rest.next_if(|word| !word.starts_with('-'))));
        let rest = Vec::from_iter(rest);
        let lacks = |flag: &&Vec<String>| flag.first().is_some_and(|name| !rest.contains(name));
        // Advice that speaks of one of this command's flags is about choosing it anew.
        let is_settled = |flag: &&Vec<String>| {
            is_own && flag.first().is_some_and(|name| !whole_text.contains(name))
        };
        words.extend(
            self.connection
                .iter()
                .filter(lacks)
                .chain(self.flags.iter().filter(is_settled))
                .flatten()
                .cloned(),
        );
        let take_over = "--take-over".to_owned();
        let is_due = self.takes_over && takes_fences && !rest.contains(&take_over);
        words.extend(is_due.then_some(take_over));
        let fences =
            self.fenced.iter().map(ToString::to_string).filter(|node| {
                takes_fences && !rest.windows(2).any(|pair| pair == ["--fenced", node])
            });
        let fences = Vec::from_iter(fences.flat_map(|node| ["--fenced".into(), node]));
        [words, rest, fences].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::advice;

    #[test]
    fn every_command_gets_the_connection_and_only_the_same_one_its_own_flags() {
        let invocation = Invocation {
            connection: vec![vec!["--state".into(), "my move.json".into()]],
            fenced: vec!["cp3".into()],
            takes_over: false,
            verb: "rescue",
            mapping: Some("m.yaml".into()),
            flags: vec![vec!["--rebuild".into()]],
        };
        let advice =
            advice!("`reip rescue`, `reip resume`, `reip apply MAPPING`, `reip scan` or `a: b`");
        let advice = invocation.complete(advice);
        assert_eq!(
            advice.text,
            "`reip rescue m.yaml --state 'my move.json' --rebuild --fenced cp3`, \
             `reip resume --state 'my move.json' --fenced cp3`, \
             `reip apply m.yaml --state 'my move.json'`, `reip scan` or `a: b`"
        );
        let [_, resume] = &advice.commands()[..] else { panic!("{:?}", advice.commands()) };
        assert_eq!(resume.words(), ["resume", "--state", "my move.json", "--fenced", "cp3"]);
        assert_eq!(invocation.complete(advice.clone()), advice);
    }
}
