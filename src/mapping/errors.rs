//! What is wrong with a mapping file, shown without giving away what else the file may hold.

use std::fmt;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Origin, Renderer, Snippet};

use super::read::Source;
use super::read::words::is_harmless;

const MOST_SHOWN: usize = 20;
const LONGEST_LINE_SHOWN: usize = 300;

/// Everything that is wrong with a mapping file, in the order of its lines.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{report}")]
pub struct MappingErrors {
    report: String,
}

/// One mistake. Its texts are built from parsed values, never from the file's own words.
#[derive(Clone, Debug)]
struct Problem {
    span: Range<usize>,
    what: String,
    fix: String,
}

/// The first problems of a file, and a count of them all.
#[derive(Debug, Default)]
pub(super) struct Problems {
    first: Vec<Problem>,
    count: usize,
}

impl Problems {
    pub fn add(&mut self, span: &Range<usize>, what: impl fmt::Display, fix: impl fmt::Display) {
        self.count += 1;
        let position = self.first.partition_point(|problem| problem.span.start <= span.start);
        if position < MOST_SHOWN {
            let (what, fix) = (what.to_string(), fix.to_string());
            self.first.insert(position, Problem { span: span.clone(), what, fix });
            self.first.truncate(MOST_SHOWN);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }
}

impl MappingErrors {
    /// An error about the file as a whole.
    pub(super) fn whole(name: &str, message: impl fmt::Display) -> Self {
        Self { report: format!("{name} {message}") }
    }

    pub(super) fn listed(name: &str, source: &Source, problems: &Problems) -> Self {
        let mut parts = vec![match problems.count {
            1 => format!("{name} has a mistake"),
            count @ ..=MOST_SHOWN => format!("{name} has {count} mistakes"),
            count => format!("{name} has {count} mistakes; these are the first {MOST_SHOWN}"),
        }];
        parts.extend(problems.first.iter().map(|problem| render(name, source, problem)));
        Self { report: parts.join("\n\n") }
    }
}

fn render(name: &str, source: &Source, problem: &Problem) -> String {
    let (number, line_start, line) = source.line_at(problem.span.start);
    let column = |offset: usize| {
        line.get(..offset.saturating_sub(line_start)).unwrap_or(line).chars().count()
    };
    let columns = column(problem.span.start)..column(problem.span.end);
    let title = Level::ERROR.primary_title(&problem.what);
    let group = match masked(line) {
        Some(line) => title.element(
            Snippet::source(line)
                .path(name)
                .line_start(number)
                .annotation(AnnotationKind::Primary.span(columns)),
        ),
        None => title.element(Origin::path(name).line(number).char_column(columns.start + 1)),
    };
    Renderer::plain().render(&[group.element(Level::HELP.message(&problem.fix))])
}

/// The line with one ASCII character for each of its own, and stars for every word that is neither
/// address nor keyword: any file may be passed by mistake. `None` if nothing worth seeing is left.
fn masked(line: &str) -> Option<String> {
    if line.len() > LONGEST_LINE_SHOWN {
        return None;
    }
    let is_gap = |c: char| c.is_whitespace() || ",;|\"'[]{}=<>#→".contains(c);
    let mut shown = String::new();
    let mut worth_seeing = false;
    for piece in line.split_inclusive(is_gap) {
        let word = piece.trim_end_matches(is_gap);
        if word.is_ascii() && is_harmless(word) {
            worth_seeing |= word.contains(char::is_alphanumeric);
            shown += word;
        } else {
            shown.extend(word.chars().map(|_| '*'));
        }
        shown.extend(piece.chars().next_back().filter(|c| is_gap(*c)).map(|gap| match gap {
            '→' => '>',
            gap if gap.is_whitespace() => ' ',
            gap => gap,
        }));
    }
    worth_seeing.then_some(shown)
}
