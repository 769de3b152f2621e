//! The arguments of `reip apply`, which a rehearsal takes too and passes on.

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command, Error, FromArgMatches};

use crate::cli::{Stop, apply};

/// These lead to the real cluster, and so never reach a lab.
pub const CONNECTION: [&str; 6] =
    ["talosconfig", "kubeconfig", "context", "endpoints", "nodes", "state"];
/// These are about the rehearsal's own output.
const OUTPUT: [&str; 3] = ["json", "report", "yes"];

#[derive(Debug)]
pub struct Passed(ArgMatches);

impl Passed {
    pub fn has(&self, id: &str) -> bool {
        self.0.value_source(id) == Some(ValueSource::CommandLine)
    }

    pub fn parse<T: FromArgMatches>(&self) -> Result<T, Stop> {
        T::from_arg_matches(&self.0).map_err(Stop::refused)
    }

    /// The flags that say how to move.
    pub fn moving(&self) -> Vec<String> {
        self.flags(|id| !CONNECTION.contains(&id) && !OUTPUT.contains(&id))
    }

    /// Those of the flags that were given, each as one word.
    pub fn flags(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<String> {
        let mut words = Vec::new();
        for arg in apply::Args::augment_args(Command::new("apply")).get_arguments() {
            let id = arg.get_id().as_str();
            let Some(long) = arg.get_long().filter(|_| is_wanted(id) && self.has(id)) else {
                continue;
            };
            if arg.get_action().takes_values() {
                let values = self.0.get_raw(id).into_iter().flatten();
                words.extend(values.map(|value| format!("--{long}={}", value.display())));
            } else {
                words.push(format!("--{long}"));
            }
        }
        words
    }
}

impl Args for Passed {
    fn augment_args(command: Command) -> Command {
        let command =
            apply::Args::augment_args(command).mut_arg("mapping", |arg| arg.required(false));
        CONNECTION
            .iter()
            .fold(command, |command, id| command.mut_arg(id, |arg| arg.requires("mapping")))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Passed {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        Ok(Self(matches.clone()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        self.0.clone_from(matches);
        Ok(())
    }
}
