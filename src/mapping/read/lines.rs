//! Plain lines of `old -> new`, with any arrow or only blanks between the two.

use std::ops::Range;

use super::cell::Cell;
use super::draft::Draft;
use super::words::{self, Order, SETTINGS};

/// The longer spellings first.
const ARROWS: [&str; 12] =
    ["-->", "==>", "->", "=>", "=", ">", "→", "⇒", "⟶", "➔", "➜", "\u{f0e0}"];
const MOST_WORDS: usize = 100;

pub fn has_arrow(line: &str) -> bool {
    ARROWS.iter().any(|arrow| line.contains(arrow))
}

/// Reads the lines in one stretch of the source.
pub fn read(draft: &mut Draft, span: Range<usize>) {
    let mut start = span.start;
    let text = draft.source.text().get(span).unwrap_or_default();
    let mut content =
        text.lines().filter(|line| !words::is_semicolon_comment(line)).map(words::without_comment);
    let has_arrows = content.any(|line| has_arrow(line) && words::mentions_address(line));
    let mut reader =
        Reader { order: Order::OldFirst, has_pairs: false, has_header: false, has_arrows };
    for line in text.split_inclusive('\n') {
        if !words::is_semicolon_comment(line) {
            reader.line(draft, line.trim_end(), start);
        }
        start += line.len();
    }
}

struct Reader {
    order: Order,
    has_pairs: bool,
    has_header: bool,
    has_arrows: bool,
}

impl Reader {
    fn line(&mut self, draft: &mut Draft, line: &str, start: usize) {
        let content = words::without_comment(line);
        let span = start..start + content.len();
        if !words::mentions_address(content) {
            return self.heading(draft, line, span);
        }
        let tokens = tokens(content, start);
        let (label, rest) = tokens.split_at(tokens.iter().take_while(|t| !t.is_address()).count());
        let Some((first, rest)) = rest.split_first() else { return not_a_pair(draft, &span) };
        let is_arrow = |token: &&Cell| ARROWS.contains(&&*token.text) || token.text == "to";
        let (arrow, rest) = rest.split_at(rest.iter().take_while(is_arrow).count());
        let Some((second, remark)) = rest.split_first() else {
            return draft.pair(first, &Cell::new("", span));
        };
        let is_sideways = label.iter().any(|word| words::is_side(&word.text)) && arrow.is_empty();
        let around = [start..first.span.start, second.span.end..span.end];
        let around = around.map(|span| draft.source.text().get(span).unwrap_or_default());
        let has_more_addresses = around.into_iter().any(words::mentions_address);
        let has_comma = draft
            .source
            .text()
            .get(first.span.clone())
            .is_some_and(|word| word.ends_with([',', ';']));
        let is_named = |word: &Cell| self.has_arrows || words::names_a_list(&word.text);
        let is_list = arrow.is_empty()
            && second.is_address()
            && !self.has_header
            && !is_sideways
            && (has_comma || label.iter().any(is_named));
        self.has_pairs = true;
        if !has_more_addresses {
            remark.iter().for_each(|word| draft.skip_remark(word));
        }
        match (self.order, arrow.is_empty()) {
            _ if has_more_addresses || remark.iter().any(Cell::is_keep) => not_a_pair(draft, &span),
            _ if is_list => list_or_pair(draft, &span),
            (Order::OldFirst, _) | (Order::Unclear, false) if !is_sideways => {
                draft.pair(first, second)
            }
            (Order::NewFirst, true) if !is_sideways => draft.pair(second, first),
            _ => draft.problems.add(
                &span,
                "it is ambiguous which address is old and which new",
                "write `old -> new`, under no heading that says otherwise",
            ),
        }
    }

    /// A line without addresses: a title, a header, a comment, or a pair gone wrong.
    fn heading(&mut self, draft: &mut Draft, line: &str, span: Range<usize>) {
        let content = words::without_comment(line).trim();
        match words::order(line) {
            Some(Order::Unclear) if content.is_empty() => {}
            Some(order) => (self.order, self.has_header) = (order, true),
            None => {
                let mut words = content.split([' ', '\t', '=', ',', ';']);
                let typos = words.clone().filter(|word| words::resembles_address(word)).count();
                let is_setting = words.next().is_some_and(|word| SETTINGS.contains(&word));
                let joins_words = has_arrow(content) && content.contains(char::is_alphanumeric);
                let is_heading = content.starts_with('=');
                if is_setting
                    || typos > 1
                    || joins_words && !is_heading && (self.has_pairs || typos > 0)
                {
                    not_a_pair(draft, &span);
                }
            }
        }
    }
}

/// Words and arrows. `a - b` and `a /24` are one word each.
fn tokens(line: &str, offset: usize) -> Vec<Cell> {
    let arrow_at = |text: &str| ARROWS.into_iter().find(|arrow| text.starts_with(arrow));
    let mut spans: Vec<Range<usize>> = Vec::new();
    let text = |span: &Range<usize>| line.get(span.clone()).unwrap_or_default();
    let mut rest = line.trim_start();
    while !rest.is_empty() && spans.len() < MOST_WORDS {
        let mut tails = rest.char_indices().map(|(at, _)| rest.split_at(at).1);
        let tail =
            tails.find(|tail| tail.starts_with(char::is_whitespace) || arrow_at(tail).is_some());
        let length = arrow_at(rest).map_or(rest.len() - tail.unwrap_or_default().len(), str::len);
        let start = line.len() - rest.len();
        let (word, tail) = rest.split_at(length);
        let continues = |last: &&mut Range<usize>| {
            let joins = text(last).ends_with(['-', '/']) || word.starts_with(['-', '/']);
            let is_remark = word == "-" && !opens_with_address(tail);
            joins && !is_remark && arrow_at(word).is_none() && words::mentions_address(text(last))
        };
        match spans.last_mut().filter(continues) {
            Some(last) => last.end = start + length,
            None => spans.push(start..start + length),
        }
        rest = tail.trim_start();
    }
    let cell = |span: Range<usize>| {
        let word = text(&span).trim_end_matches([',', ';', '.']);
        let word = word.strip_suffix(':').filter(|word| !word.ends_with(':')).unwrap_or(word);
        Cell::loose(word, offset + span.start..offset + span.end)
    };
    spans.into_iter().map(cell).collect()
}

fn opens_with_address(text: &str) -> bool {
    let word = text.split_whitespace().next().unwrap_or_default();
    word.parse::<u8>().is_ok() || words::mentions_address(word)
}

pub fn list_or_pair(draft: &mut Draft, span: &Range<usize>) {
    let fix = "for a pair, write `old -> new`, or name the columns `old` and `new`; new DNS or \
                time servers go under `nameservers:` or `ntp:` in a YAML mapping";
    draft.problems.add(
        span,
        "it is ambiguous whether this is a pair or a list of two addresses",
        fix,
    );
}

fn not_a_pair(draft: &mut Draft, span: &Range<usize>) {
    let fix = "write one `old -> new` a line, and start a remark with `#`";
    draft.problems.add(span, "this line is not a pair", fix);
}
