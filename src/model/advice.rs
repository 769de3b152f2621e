//! What the operator should do next: sentences for a person, and the same commands as data.

use std::borrow::Cow;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::NodeName;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Advice {
    pub text: String,
    /// Those that the text names and that can be run as they stand, in its order.
    pub commands: Vec<Command>,
}

/// Like `format!`, with a [`Command`] for each `{}`. The text and the list thus cannot differ.
macro_rules! advice {
    ($text:literal $(, $command:expr)* $(,)?) => {
        $crate::model::Advice { text: format!($text $(, $command)*), commands: vec![$($command),*] }
    };
}
pub(crate) use advice;

/// A command line of reip's.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display)]
#[display("`reip {}`", shell(&self.words()))]
pub struct Command {
    #[serde(rename = "command")]
    pub verb: Verb,
    pub arguments: Vec<String>,
    /// Each is passed with `--fenced`, and must be switched off first.
    pub fenced: Vec<NodeName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verb {
    Resume,
    Rollback,
    Restore,
    Rescue,
}

pub const RESUME: Command = Command::of(Verb::Resume);
pub const ROLLBACK: Command = Command::of(Verb::Rollback);
pub const RESTORE: Command = Command::of(Verb::Restore);
pub const RESCUE: Command = Command::of(Verb::Rescue);

impl Command {
    const fn of(verb: Verb) -> Self {
        Self { verb, arguments: Vec::new(), fenced: Vec::new() }
    }

    pub fn with(mut self, argument: impl ToString) -> Self {
        self.arguments.push(argument.to_string());
        self
    }

    pub fn fencing<'a>(mut self, nodes: impl IntoIterator<Item = &'a NodeName>) -> Self {
        self.fenced.extend(nodes.into_iter().cloned());
        self
    }

    /// `None` for another command, or for one with a word in capitals that the operator has to fill in.
    pub(super) fn from_words(words: &[String]) -> Option<Self> {
        let ([verb], rest) = words.split_first_chunk()?;
        let mut command =
            [RESUME, ROLLBACK, RESTORE, RESCUE].into_iter().find(|own| own.words() == [&**verb])?;
        let mut rest = rest.iter();
        while let Some(word) = rest.next() {
            match word.as_str() {
                "--fenced" => command.fenced.push(rest.next()?.as_str().into()),
                "MAPPING" | "NODE" | "FILE" | "SUBNET" | "IMAGE" => return None,
                _ => command.arguments.push(word.clone()),
            }
        }
        Some(command)
    }

    /// All that follows `reip`.
    pub fn words(&self) -> Vec<String> {
        let verb = match self.verb {
            Verb::Resume => "resume",
            Verb::Rollback => "rollback",
            Verb::Restore => "restore",
            Verb::Rescue => "rescue",
        };
        let fences = self.fenced.iter().flat_map(|node| ["--fenced".into(), node.to_string()]);
        [verb.into()].into_iter().chain(self.arguments.clone()).chain(fences).collect()
    }
}

impl Advice {
    /// This, and then the other.
    pub fn and(self, other: Self) -> Self {
        Self {
            text: format!("{} {}", self.text, other.text),
            commands: [self.commands, other.commands].concat(),
        }
    }

    pub fn replacing(mut self, old: &Command, new: Command) -> Self {
        self.text =
            self.text.replace(&format!("go back with {old}"), &format!("plan again with {new}"));
        self.text = self.text.replace(&old.to_string(), &new.to_string());
        self.commands.iter_mut().filter(|own| *own == old).for_each(|own| *own = new.clone());
        self
    }
}

/// A list of addresses needs no quotes, though its commas would get them.
pub(super) fn shell(words: &[String]) -> String {
    let quoted = |word: &String| match shlex::try_quote(&word.replace(',', "")) {
        Ok(Cow::Borrowed(_)) => word.clone(),
        _ => shlex::try_quote(word).unwrap_or_default().into_owned(),
    };
    Vec::from_iter(words.iter().map(quoted)).join(" ")
}
