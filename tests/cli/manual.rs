//! The examples in the README, the docs and the help are true.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use reip::cli;
use reip::lab::Scenario;
use reip::mapping::Mapping;

use crate::support::{reip, run, tool};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

struct Page {
    path: PathBuf,
    prose: String,
    /// Each with its language.
    blocks: Vec<(String, String)>,
}

impl Page {
    fn read(path: PathBuf) -> Self {
        let text = fs::read_to_string(&path).unwrap();
        let parts = || text.split("```");
        let blocks = parts().skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
        let blocks = blocks.map(|(language, lines)| (language.into(), lines.into())).collect();
        Self { prose: parts().step_by(2).collect(), blocks, path }
    }

    fn blocks(&self, languages: &[&str]) -> impl Iterator<Item = &str> {
        let wanted = self.blocks.iter().filter(|(language, _)| languages.contains(&&**language));
        wanted.map(|(_, lines)| &**lines)
    }

    fn code_spans(&self) -> impl Iterator<Item = &str> {
        self.prose.split('`').skip(1).step_by(2)
    }

    fn has_anchor(&self, anchor: &str) -> bool {
        let headings = self.prose.lines().filter(|line| line.starts_with('#'));
        let slug = |heading: &str| {
            let title = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
            title.replace(|c: char| !c.is_alphanumeric() && c != '-', "")
        };
        headings.map(slug).any(|slug| slug == anchor)
    }
}

fn pages_under(folder: &Path) -> Vec<PathBuf> {
    let mut pages = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            pages.extend(pages_under(&path));
        } else if path.extension().is_some_and(|ending| ending == "md") {
            pages.push(path);
        }
    }
    pages
}

/// Fails with all that `check` finds on all pages.
#[track_caller]
fn on_every_page(mut check: impl FnMut(&Page) -> Vec<Result<(), String>>) {
    let pages = pages_under(&Path::new(ROOT).join("docs")).into_iter();
    let (mut checked, mut faults) = (0, String::new());
    for page in pages.chain([Path::new(ROOT).join("README.md")]).map(Page::read) {
        for outcome in check(&page) {
            checked += 1;
            faults.extend(outcome.err().map(|why| format!("{}: {why}\n", page.path.display())));
        }
    }
    assert!(checked > 3 && faults.is_empty(), "of {checked} checked:\n{faults}");
}

/// The words of a shell line's first command.
fn words(line: &str) -> Vec<String> {
    let mut quote = None;
    let is_blank = |c: char| {
        match quote {
            Some(open) if open == c => quote = None,
            None if "'\"".contains(c) => quote = Some(c),
            _ => {}
        }
        c.is_whitespace() && quote.is_none()
    };
    let words = line.split(is_blank).filter(|word| !word.is_empty());
    let own = words.take_while(|word| !word.starts_with(['#', '>', '|', '&', ';']));
    own.map(|word| word.trim_matches(['\'', '"']).into()).collect()
}

/// Checks each line of a script that runs reip.
fn run_lines(script: &str) -> Vec<Result<(), String>> {
    let check = |line: &str| {
        let words = words(line);
        cli::check_arguments(words.iter().map(OsString::from).collect())
            .map_err(|error| format!("{line}\n{error}"))?;
        let is_before_scenario = |pair: &&[String]| ["--scenario", "run"].contains(&&*pair[0]);
        match words.windows(2).find(is_before_scenario).map(|pair| &pair[1]) {
            Some(name) if !name.contains('/') => exists(&format!("scenarios/{name}")),
            _ => Ok(()),
        }
    };
    let script = script.replace("\\\n", " ");
    let lines = script.lines().map(|line| line.trim().trim_start_matches("$ "));
    lines.filter(|line| line.starts_with("reip ")).map(check).collect()
}

fn exists(path: &str) -> Result<(), String> {
    Path::new(ROOT).join(path).exists().then_some(()).ok_or(format!("there is no {path}"))
}

/// In a sentence a command may lack its values, but its names must be real.
fn names_are_real(mention: &str) -> Result<(), String> {
    let mut command = cli::command();
    command.build();
    let mut command = &command;
    let words = mention.split_whitespace().skip(1).take_while(|word| *word != "--");
    for word in words.map(|word| word.trim_matches(['[', ']'])) {
        if let Some(flag) = word.strip_prefix("--").and_then(|flag| flag.split('=').next()) {
            let mut flags = command.get_arguments().filter_map(clap::Arg::get_long);
            flags.find(|long| *long == flag).ok_or(format!("`{mention}`: no --{flag}"))?;
        } else if command.has_subcommands() && word.starts_with(char::is_lowercase) {
            let name = word.split(['\\', '|']).next().unwrap();
            command = command.find_subcommand(name).ok_or(format!("`{mention}`: no {name}"))?;
        }
    }
    Ok(())
}

#[test]
fn every_command_line_parses() {
    on_every_page(|page| page.blocks(&["sh"]).flat_map(run_lines).collect());
    on_every_page(|page| {
        let transcripts = page.blocks(&["console"]).flat_map(str::lines);
        let typed = transcripts.filter(|line| line.starts_with("$ ")).flat_map(run_lines);
        let mentions = page.code_spans().filter(|span| span.starts_with("reip "));
        typed.chain(mentions.map(names_are_real)).collect()
    });
}

#[test]
fn every_mapping_and_scenario_reads() {
    let check = |text: &str| {
        let is_pair = text.starts_with(|c: char| c.is_ascii_digit());
        let settings = ["addresses:", "nameservers:", "ntp:", "endpoint:", "patches:", "dhcp:"];
        if is_pair || settings.iter().any(|setting| text.starts_with(setting)) {
            return Some(mapping(text));
        }
        text.starts_with("version: 1\n").then(|| scenario(text))
    };
    on_every_page(|page| {
        let tables = page.blocks(&["csv"]).map(mapping);
        page.blocks(&["yaml"]).filter_map(check).chain(tables).collect()
    });
}

fn scenario(text: &str) -> Result<(), String> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("scenario.yaml"), text).unwrap();
    fs::write(folder.path().join("mapping.yaml"), "").unwrap();
    Scenario::load(folder.path()).map(drop).map_err(|error| format!("{error:#}"))
}

fn mapping(text: &str) -> Result<(), String> {
    Mapping::parse("example", text.as_bytes()).map(drop).map_err(|errors| errors.to_string())
}

#[test]
fn every_link_file_and_make_target_exists() {
    let makefile = fs::read_to_string(Path::new(ROOT).join("Makefile")).unwrap();
    on_every_page(|page| {
        let link = |target: &str| {
            let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
            let path = if file.is_empty() { &page.path } else { &page.path.with_file_name(file) };
            let leads_on =
                path.exists() && (anchor.is_empty() || Page::read(path.clone()).has_anchor(anchor));
            leads_on.then_some(()).ok_or(format!("{target} leads nowhere"))
        };
        let targets = page.prose.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        let links = targets.filter(|target| !target.contains("://")).map(link);

        let folders =
            ["src/", "tests/", "scripts/", "scenarios/", "schema/", "benches/", ".github/"];
        let is_own = |span: &&str| {
            folders.iter().any(|folder| span.starts_with(folder))
                && !span.contains(|c: char| c.is_uppercase() || " *".contains(c))
        };
        let files = page.code_spans().filter(is_own).map(exists);

        let lines = page.code_spans().chain(page.blocks(&["sh"]).flat_map(str::lines));
        let goals = lines.filter_map(|line| line.strip_prefix("make ")?.split(' ').next());
        let goals = goals.map(|goal| {
            makefile.contains(&format!("\n{goal}:")).then_some(()).ok_or(format!("no make {goal}"))
        });
        links.chain(files).chain(goals).collect()
    });
}

#[test]
fn the_readme_lists_every_page() {
    let readme = fs::read_to_string(Path::new(ROOT).join("README.md")).unwrap();
    on_every_page(|page| {
        let path = page.path.strip_prefix(ROOT).unwrap().to_str().unwrap();
        let is_listed = path == "README.md" || readme.contains(&format!("]({path})"));
        vec![is_listed.then_some(()).ok_or("the README has no link to it".into())]
    });
}

#[test]
fn every_command_has_examples_that_parse() {
    let top = cli::command();
    for command in top.get_subcommands().chain([&top]) {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let examples: Result<Vec<()>, _> = run_lines(&help).into_iter().collect();
        assert!(!examples.unwrap().is_empty(), "{} has no example", command.get_name());
    }
}

#[test]
fn bash_completes_commands_and_flags() {
    let script = run(reip().args(["completions", "bash"])).success().stdout;
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("script"), script).unwrap();
    let complete = |typed: &str| {
        let ask = format!(
            r#". ./script; COMP_WORDS=(reip {typed}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _reip reip "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}""#
        );
        run(tool("bash").args(["-c", &ask]).current_dir(&folder)).success().stdout
    };
    assert_eq!(complete("rol"), "rollback\n");
    assert_eq!(complete("plan --rep"), "--report\n");
    assert_eq!(complete("apply --strategy to"), "together\n");
}

#[test]
fn every_command_has_a_man_page() {
    let folder = tempfile::tempdir().unwrap();
    let pages = folder.path().join("man1");
    run(reip().arg("man").arg(&pages)).success();
    for command in cli::command().get_subcommands() {
        let page = fs::read_to_string(pages.join(format!("reip-{}.1", command.get_name())));
        assert!(page.unwrap().contains("Example"), "{}", command.get_name());
    }
    run(reip().arg("man").arg(pages.join("reip.1"))).exits(2).says("cannot write into");
}
