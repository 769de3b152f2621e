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
    /// Makes each `reip rescue` in it complete, with the arguments that led to the nodes this time.
    pub fn rescuing_with(mut self, arguments: &[String]) -> Self {
        let complete = format!("`reip rescue {}", shell(arguments));
        self.text = self.text.replace("`reip rescue", complete.trim_end());
        for command in self.commands.iter_mut().filter(|command| command.verb == Verb::Rescue) {
            command.arguments.splice(..0, arguments.iter().cloned());
        }
        self
    }
}

/// A list of addresses needs no quotes, though its commas would get them.
fn shell(words: &[String]) -> String {
    let quoted = |word: &String| match shlex::try_quote(&word.replace(',', "")) {
        Ok(Cow::Borrowed(_)) => word.clone(),
        _ => shlex::try_quote(word).unwrap_or_default().into_owned(),
    };
    Vec::from_iter(words.iter().map(quoted)).join(" ")
}
