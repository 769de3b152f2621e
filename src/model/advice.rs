//! What the operator should do next: sentences for a person, and the commands in them as data.

use std::borrow::Cow;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::NodeName;

/// Commands stand between backticks. A test gives every one in the source to the real parser.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Display)]
pub struct Advice {
    pub text: String,
}

/// Like `format!`.
macro_rules! advice {
    ($($text:tt)+) => {
        $crate::model::Advice { text: format!($($text)+) }
    };
}
pub(crate) use advice;

/// Something that stands in the way. `Grade` is the severity of a finding, or the cause of an obstacle.
pub trait Explain<Grade> {
    fn explain(&self) -> (Grade, Advice);
}

/// Declares `enum Name: Grade`, and implements [`Explain`] from the `#[fix(GRADE, "text", …)]` of each variant.
///
/// `GRADE` is a variant of `Grade`, or a block. The text is formatted with the fields in scope, so the field of a
/// tuple variant has a name too. Of several `#[fix(GRADE if CONDITION, …)]` the first that holds counts, and the
/// compiler demands a last one without a condition.
macro_rules! explained {
    (
        $(#[$attribute:meta])*
        pub enum $name:ident: $Grade:ident {$(
            #[error $reason:tt]
            $(#[fix($grade:tt $(if $(let $pattern:pat =)? $condition:expr)?, $($text:tt)+)])+
            $variant:ident
            $({ $($(#[$field_attribute:meta])* $field:ident: $type:ty),+ $(,)? })?
            $(($only:ident: $only_type:ty))?,
        )+}
    ) => {
        $(#[$attribute])*
        pub enum $name {$(
            #[error $reason]
            $variant $({ $($(#[$field_attribute])* $field: $type),+ })? $(($only_type))?,
        )+}

        impl $crate::model::Explain<$Grade> for $name {
            #[allow(unused_variables, reason = "a fix need not name every field")]
            fn explain(&self) -> ($Grade, $crate::model::Advice) {
                use $Grade::*;
                match self {$(
                    Self::$variant $({ $($field),+ })? $(($only))? => match () {$(
                        () $(if $(let $pattern =)? $condition)? => ($grade, $crate::model::advice!($($text)+)),
                    )+},
                )+}
            }
        }
    };
}
pub(crate) use explained;

/// A command line of reip's.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Command {
    #[serde(rename = "command")]
    pub verb: Verb,
    pub arguments: Vec<String>,
    /// Each is passed with `--fenced`, and must be switched off first.
    pub fenced: Vec<NodeName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display)]
#[serde(rename_all = "kebab-case")]
#[display(rename_all = "kebab-case")]
pub enum Verb {
    Resume,
    Rollback,
    Restore,
    Rescue,
}

impl Command {
    /// `None` for another command, or for one with a word in capitals that the operator has to fill in.
    fn from_words(words: Vec<String>) -> Option<Self> {
        let mut words = words.into_iter();
        let verb = serde_json::from_value(words.next()?.into()).ok()?;
        let mut command = Self { verb, arguments: Vec::new(), fenced: Vec::new() };
        while let Some(word) = words.next() {
            match word.as_str() {
                "--fenced" => command.fenced.push(words.next()?.as_str().into()),
                "MAPPING" | "NODE" | "FILE" | "SUBNET" | "IMAGE" => return None,
                _ => command.arguments.push(word),
            }
        }
        Some(command)
    }

    /// All that follows `reip`.
    pub fn words(&self) -> Vec<String> {
        let fences = self.fenced.iter().flat_map(|node| ["--fenced".into(), node.to_string()]);
        [self.verb.to_string()].into_iter().chain(self.arguments.clone()).chain(fences).collect()
    }
}

impl Advice {
    /// Those that the text names and that can be run as they stand, in its order.
    pub fn commands(&self) -> Vec<Command> {
        self.parts().filter_map(|(_, words)| Command::from_words(words?)).collect()
    }

    /// The text, cut at its backticks. A command of reip's comes with the words that follow `reip`.
    pub(super) fn parts(&self) -> impl Iterator<Item = (&str, Option<Vec<String>>)> {
        self.text.split('`').enumerate().map(|(index, part)| {
            (part, part.strip_prefix("reip ").filter(|_| index % 2 == 1).and_then(shlex::split))
        })
    }

    /// This, and then the other.
    pub fn and(self, other: Self) -> Self {
        advice!("{self} {other}")
    }

    /// For a run that cannot be rolled back.
    pub fn without_rollback(self) -> Self {
        let text =
            self.text.replace("go back with `reip rollback`", "plan again with `reip rescue`");
        Self { text: text.replace("`reip rollback`", "`reip rescue`") }
    }
}

/// To follow a command directly: ` --fenced NODE` for each node.
pub(crate) fn fences<'a>(nodes: impl IntoIterator<Item = &'a NodeName>) -> String {
    nodes.into_iter().map(|node| format!(" --fenced {node}")).collect()
}

/// A list of addresses needs no quotes, though its commas would get them.
pub(super) fn shell(words: &[String]) -> String {
    let quoted = |word: &String| match shlex::try_quote(&word.replace(',', "")) {
        Ok(Cow::Borrowed(_)) => word.clone(),
        _ => shlex::try_quote(word).unwrap_or_default().into_owned(),
    };
    Vec::from_iter(words.iter().map(quoted)).join(" ")
}
