//! Advice names its commands in plain text. Reading the source reaches every branch of every finding and obstacle.

use std::ffi::OsString;

use clap::error::ErrorKind;
use ignore::Walk;

/// What a message has in place of each placeholder, the more specific first.
const EXAMPLES: &[(&str, &str)] = &[
    ("COMMAND", "rescue"),
    ("{verb}", "restore"),
    ("{fences}", " --fenced cp1"),
    ("{image}", " --set-aside-image busybox:1"),
    ("IMAGE", "busybox:1"),
    ("{node}", "cp2"),
    ("{strategy}", "together"),
    ("{subnets}", "10.0.0.0/24"),
    ("SUBNET", "10.0.0.0/24"),
    (" {}", " default/name"),
    ("{}", " --fenced cp1"),
];

fn commands_in(source: &str) -> Vec<String> {
    let code = source.split("#[cfg(test)]").next().unwrap().lines().map(str::trim_start);
    let code = Vec::from_iter(code.filter(|line| !line.starts_with("//"))).join("\n");
    let code = code.replace("\\\n", "");
    let commands = code.split("`reip ").skip(1).map(|rest| rest.split('`').next().unwrap());
    commands.map(|command| format!("reip {command}")).collect()
}

fn complaint(command: &str) -> Option<String> {
    let line = EXAMPLES.iter().fold(command.to_owned(), |line, (from, to)| line.replace(from, to));
    let words = Vec::from_iter(shlex::split(&line).unwrap().into_iter().map(OsString::from));
    let is_only_a_name =
        words[1..].iter().all(|word| word.to_str().unwrap().chars().all(char::is_lowercase));
    let error = reip::cli::command().try_get_matches_from(words).err()?;
    let is_excused = is_only_a_name && error.kind() == ErrorKind::MissingRequiredArgument;
    (!is_excused).then(|| format!("{command}: {error}"))
}

#[test]
fn every_command_that_advice_names_is_one_that_reip_takes() {
    let files = Walk::new(concat!(env!("CARGO_MANIFEST_DIR"), "/src"))
        .map(|entry| entry.unwrap().into_path());
    let sources = files.filter_map(|path| std::fs::read_to_string(path).ok());
    let sources = sources.filter(|text| text.contains("advice!(") || text.contains("explained! {"));
    let commands = Vec::from_iter(sources.flat_map(|text| commands_in(&text)));
    assert!(commands.len() > 100);
    // `Invocation` puts a command together from words that it is given.
    let named = commands.iter().filter(|command| *command != "reip {}");
    assert_eq!(Vec::from_iter(named.filter_map(|command| complaint(command))), [""; 0]);
}

#[test]
fn a_misspelt_command_is_caught() {
    for command in ["reip resum", "reip rescue --rebuilt", "reip rollback --fenced"] {
        assert!(complaint(command).is_some(), "{command}");
    }
}
