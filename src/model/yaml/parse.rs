//! Builds the tree from the parser's events.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError, StrInput, StructureStyle};

use super::node::{Kind, Node};
use super::{Position, Yaml, YamlError};

/// How much aliases may add to a text, in bytes, were they all written out.
const MAX_ALIASED: usize = 4 << 20;
/// The deepest nesting, aliases included. Code that walks the tree recurses this far.
const MAX_DEPTH: usize = 100;
/// Limits the memory that the tree takes.
const MAX_VALUES: usize = 2_000_000;

impl Yaml {
    pub fn parse(text: String) -> Result<Self, YamlError> {
        Self::read(text, true)
    }

    /// Like [`Self::parse`], but a key may appear twice and may be a list or a map.
    pub fn parse_with_any_keys(text: String) -> Result<Self, YamlError> {
        Self::read(text, false)
    }

    fn read(text: String, checks_keys: bool) -> Result<Self, YamlError> {
        let options = granit_parser::options! {
            emit_comments: false,
            block_scalar_eof_without_line_feed: true,
        };
        let mut builder = Builder {
            text: &text,
            events: Parser::new_from_str_with_options(&text, options),
            anchors: HashMap::new(),
            aliases: Vec::new(),
            aliased: 0,
            deepest: 0,
            values: 0,
            checks_keys,
        };
        let documents = builder.documents()?;
        let (aliases, mut kinds) = (builder.aliases, HashMap::<_, Vec<_>>::new());
        for (index, root) in documents.iter().enumerate() {
            kinds.entry(root.at("kind").parsed()).or_default().push(index);
        }
        Ok(Self { text: text.into(), documents, kinds: kinds.into(), aliases })
    }
}

struct Anchor {
    node: Arc<Node>,
    /// Bytes and levels, with inner aliases written out.
    size: usize,
    height: usize,
}

struct Builder<'a> {
    text: &'a str,
    events: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Anchor>,
    aliases: Vec<Node>,
    aliased: usize,
    deepest: usize,
    values: usize,
    checks_keys: bool,
}

type Located<'a> = (Event<'a>, Range<usize>);

impl<'a> Builder<'a> {
    fn documents(&mut self) -> Result<Vec<Node>, YamlError> {
        let mut documents = Vec::new();
        loop {
            match self.next()? {
                (Event::StreamEnd, _) => return Ok(documents),
                (Event::DocumentStart(explicit, _), span) => {
                    let lead = if explicit { span.end } else { span.start };
                    let first = self.next()?;
                    documents.push(self.node(first, lead, 0)?);
                }
                _ => {}
            }
        }
    }

    fn next(&mut self) -> Result<Located<'a>, YamlError> {
        let end = self.text.len();
        match self.events.next_event() {
            Some(Ok((event, span))) => Ok((event, span.byte_range().unwrap_or(end..end))),
            Some(Err(error)) => Err(syntax_error(self.text, &error)),
            None => Err(YamlError::at(self.text, end, "the text ends too early")),
        }
    }

    fn node(&mut self, first: Located<'a>, lead: usize, depth: usize) -> Result<Node, YamlError> {
        let (event, span) = first;
        let (aliased_before, deepest_before) = (self.aliased, self.deepest);
        self.deepest = depth;
        self.values += 1;
        self.check_limits(span.start)?;
        let (anchor, (span, kind)) = match event {
            Event::Scalar(text, style, anchor, _) => {
                (anchor, self.scalar(text.into_owned(), style, span, lead))
            }
            Event::SequenceStart(style, anchor, _) => {
                (anchor, self.list(style == StructureStyle::Flow, span.start, lead, depth)?)
            }
            Event::MappingStart(style, anchor, _) => {
                (anchor, self.map(style == StructureStyle::Flow, span.start, depth)?)
            }
            Event::Alias(anchor) => (0, self.alias(anchor, span, depth)?),
            _ => return Err(YamlError::at(self.text, span.start, "expected a value")),
        };
        let node = Node { lead, span, kind };
        if anchor != 0 {
            let size = node.span.len() + 1 + self.aliased - aliased_before;
            let height = self.deepest - depth;
            self.anchors.insert(anchor, Anchor { node: Arc::new(node.clone()), size, height });
        }
        if matches!(node.kind, Kind::Alias(_)) {
            self.aliases.push(node.clone());
        }
        self.deepest = self.deepest.max(deepest_before);
        Ok(node)
    }

    fn scalar(
        &self,
        text: String,
        style: ScalarStyle,
        span: Range<usize>,
        lead: usize,
    ) -> (Range<usize>, Kind) {
        let written = self.text.get(span.clone()).unwrap_or_default();
        let (span, text) = match style {
            // The parser makes up a place, and sometimes a `~`, for a value that was left out.
            ScalarStyle::Plain if text.is_empty() || (text == "~" && written != "~") => {
                (lead..lead, String::new())
            }
            // A block scalar without content is only its header.
            ScalarStyle::Literal | ScalarStyle::Folded if text.bytes().all(|b| b == b'\n') => {
                let indicator = if style == ScalarStyle::Literal { b'|' } else { b'>' };
                let header = self.after(indicator, lead..self.text.len()).unwrap_or(span.end);
                let rest = self.text.get(header..).unwrap_or_default();
                let hints = rest.bytes().take_while(|b| b"+-123456789".contains(b)).count();
                (header.saturating_sub(1)..header + hints, text)
            }
            // The span of a block scalar runs on to the next token.
            ScalarStyle::Literal | ScalarStyle::Folded => {
                let kept = match written.rsplit_once('\n') {
                    Some((lines, _)) if text.ends_with("\n\n") => lines.trim_end_matches('\r'),
                    _ => written.trim_ascii_end(),
                };
                let end = match text.trim_end_matches('\n').ends_with([' ', '\t']) {
                    true => super::splice::line_end(self.text, span.start + kept.len()),
                    false => span.start + kept.len(),
                };
                (span.start..end, text)
            }
            _ => (span, text),
        };
        (span, Kind::Scalar { text, style })
    }

    fn list(
        &mut self,
        flow: bool,
        start: usize,
        lead: usize,
        depth: usize,
    ) -> Result<(Range<usize>, Kind), YamlError> {
        let mut items: Vec<Node> = Vec::new();
        loop {
            let (event, span) = self.next()?;
            let previous = items.last().map(|item| item.span.end);
            if matches!(event, Event::SequenceEnd) {
                let first_dash = items.first().map_or(start, |item| item.lead.saturating_sub(1));
                let block = first_dash..previous.unwrap_or(start);
                let span = if flow { start..self.past(b']', previous, start) } else { block };
                return Ok((span, Kind::List { flow, items: items.into() }));
            }
            let lead = match (flow, previous) {
                (true, None) => Some(start + 1),
                (true, Some(end)) => self.after(b',', end..span.end),
                (false, _) => self.after(b'-', previous.unwrap_or(lead)..self.text.len()),
            };
            let lead = lead.unwrap_or(span.start);
            items.push(self.node((event, span), lead, depth + 1)?);
        }
    }

    fn map(
        &mut self,
        flow: bool,
        start: usize,
        depth: usize,
    ) -> Result<(Range<usize>, Kind), YamlError> {
        let mut entries: Vec<(Node, Node)> = Vec::new();
        loop {
            let (event, span) = self.next()?;
            if matches!(event, Event::MappingEnd) {
                self.check_keys(&entries)?;
                let last = entries.last().map(|(_, value)| value.span.end);
                // `[key: value]` holds a flow map without braces.
                let braced = flow && self.text.as_bytes().get(start) == Some(&b'{');
                let end = if braced { self.past(b'}', last, start) } else { last.unwrap_or(start) };
                return Ok((start..end, Kind::Map { flow, entries: entries.into() }));
            }
            let lead = span.start;
            let key = self.node((event, span), lead, depth + 1)?;
            let (event, span) = self.next()?;
            let lead = self.after(b':', key.span.end..span.end + 1).unwrap_or(key.span.end);
            entries.push((key, self.node((event, span), lead, depth + 1)?));
        }
    }

    fn alias(
        &mut self,
        anchor: usize,
        span: Range<usize>,
        depth: usize,
    ) -> Result<(Range<usize>, Kind), YamlError> {
        let Some(anchor) = self.anchors.get(&anchor) else {
            return Err(YamlError::at(self.text, span.start, "this alias contains itself"));
        };
        self.aliased += anchor.size;
        self.deepest = depth + anchor.height;
        self.check_limits(span.start)?;
        Ok((span, Kind::Alias(Arc::clone(&anchor.node))))
    }

    fn check_limits(&self, offset: usize) -> Result<(), YamlError> {
        let reason = if self.deepest > MAX_DEPTH {
            format!("values are nested more than {MAX_DEPTH} deep")
        } else if self.aliased > MAX_ALIASED {
            format!("aliases expand to more than {} MiB", MAX_ALIASED >> 20)
        } else if self.values > MAX_VALUES {
            format!("there are more than {MAX_VALUES} keys and values")
        } else {
            return Ok(());
        };
        Err(YamlError::at(self.text, offset, reason))
    }

    fn check_keys(&self, entries: &[(Node, Node)]) -> Result<(), YamlError> {
        let mut seen = HashSet::with_capacity(entries.len());
        for (key, _) in entries.iter().filter(|_| self.checks_keys) {
            if key.is_map() || key.is_list() {
                let reason = "a key must be a word; if this is a template, render it first";
                return Err(YamlError::at(self.text, key.span.start, reason));
            }
            if !seen.insert(key.text()) {
                return Err(YamlError::DuplicateKey(Position::of(self.text, key.span.start)));
            }
        }
        Ok(())
    }

    /// The end of a flow collection that opens at `start` and whose last value ends at `last`.
    fn past(&self, bracket: u8, last: Option<usize>, start: usize) -> usize {
        let from = last.unwrap_or(start + 1);
        self.after(bracket, from..self.text.len()).unwrap_or(from)
    }

    /// The offset after the first `indicator` in `gap`, which starts between two values.
    fn after(&self, indicator: u8, gap: Range<usize>) -> Option<usize> {
        let (mut in_comment, mut in_property) = (false, false);
        for (offset, &byte) in gap.clone().zip(self.text.as_bytes().get(gap.start..)?) {
            match byte {
                b'\n' | b'\r' => (in_comment, in_property) = (false, false),
                _ if in_comment => {}
                b'-' | b':' | b'#' if in_property => {}
                _ if byte == indicator => return Some(offset + 1),
                b' ' | b'\t' => in_property = false,
                b'#' => in_comment = true,
                b'&' | b'!' => in_property = true,
                _ => {}
            }
        }
        None
    }
}

fn syntax_error(text: &str, error: &ScanError) -> YamlError {
    // Text pasted from a web page may have these. The parser can report them one line late.
    let nearby = || text.lines().skip(error.marker().line().saturating_sub(2)).take(2);
    let reason = match error.kind() {
        _ if nearby().any(|line| line.starts_with("```")) => "remove the Markdown fence".to_owned(),
        _ if nearby().any(|line| line.contains('\u{a0}')) => {
            "this line or the one above has a no-break space; use a plain one".to_owned()
        }
        // This is the only message of the parser that quotes the text.
        ErrorKind::UnexpectedCharacter { .. } => "unexpected character".to_owned(),
        _ => error.info(),
    };
    let (line, column) = (error.marker().line(), error.marker().col() + 1);
    let at = Position { line, column, offset: error.marker().byte_offset().unwrap_or_default() };
    YamlError::Invalid { at, reason: format!("not valid YAML: {reason}") }
}
