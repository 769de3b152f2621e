//! Adds, replaces and removes values, in the style of their surroundings.

use std::ops::Range;

use granit_parser::ScalarStyle;

use super::node::{Kind, Node};
use super::splice::{line_end, line_start};
use super::{Path, Splice, Step, Yaml, YamlError, render};

type Edited = Result<(), YamlError>;

impl Yaml {
    /// Makes `path` hold `value`, creating the maps on the way. What is equal already stays.
    pub fn set(&mut self, path: &Path, value: &Node) -> Edited {
        let old = self.get(path);
        if old == value {
            return Ok(());
        }
        if !old.items().is_empty() && !value.items().is_empty() {
            self.set_items(path, value.items())?;
        } else {
            self.put(path, value)?;
        }
        if self.get(path) == value { Ok(()) } else { Err(uneditable(path)) }
    }

    /// Appends to the list at `path`, creating it if need be.
    pub fn push(&mut self, path: &Path, item: &Node) -> Edited {
        let count = self.get(path).items().len();
        if count == 0 {
            return self.set(path, &Node::list([item.clone()]));
        }
        while self.unshare(&self.get(path).span(), false)? {}
        self.edit(path, self.appended(self.get(path), item))?;
        if self.get(&path.index(count)) == item { Ok(()) } else { Err(uneditable(path)) }
    }

    /// Like [`Self::set`] for each list in the order of the text, but those that only grow cost
    /// one parse together.
    pub fn set_lists(&mut self, lists: &[(Path, Node)]) -> Edited {
        let mut splices = Vec::new();
        for (path, value) in lists.iter().filter(|_| self.aliases.is_empty()) {
            let old = self.get(path);
            let added = value.items().strip_prefix(old.items()).filter(|_| !old.items().is_empty());
            splices.extend(added.into_iter().flatten().map(|item| self.appended(old, item)));
        }
        if let Some((path, _)) = lists.first() {
            self.splice(&splices).map_err(|_| uneditable(path))?;
        }
        lists.iter().try_for_each(|(path, value)| self.set(path, value))
    }

    fn appended(&self, list: &Node, item: &Node) -> Splice {
        let list = list.resolved();
        match list.items().last() {
            Some(last) if list.is_flow() => self.after_flow(last, last, &render::flow(item)),
            _ => self.below(list, &render::block_item(item, self.step())),
        }
    }

    /// Removes an entry, an item or a document, if it is there.
    pub fn remove(&mut self, path: &Path) -> Edited {
        let Some((parent_path, step)) = path.split_last() else {
            return self.remove_document(path);
        };
        if self.get(&parent_path).child(step).is_none() {
            return Ok(());
        }
        self.isolate(&parent_path, path)?;
        let parent = self.get(&parent_path).resolved();
        if !parent.merged().is_empty() {
            let rest = parent.fields().filter(|(key, _)| *step != Step::Key((*key).to_owned()));
            let rest = Node::map(rest.map(|(key, value)| (key, value.clone())));
            return self.set(&parent_path, &rest);
        }
        let (members, index) = self.members(parent, step).ok_or_else(|| uneditable(path))?;
        let own = members.get(index).ok_or_else(|| uneditable(path))?;
        let previous = index.checked_sub(1).and_then(|index| members.get(index));
        let range = match (previous, members.get(index + 1)) {
            (None, None) if parent.is_list() => return self.set(&parent_path, &Node::list([])),
            (None, None) => return self.set(&parent_path, &Node::map([])),
            (Some(previous), None) if parent.is_flow() => previous.end..own.end,
            (_, Some(next)) if parent.is_flow() || !self.starts_line(own.start) => {
                own.start..next.start
            }
            _ => self.whole_lines(own),
        };
        self.edit(path, Splice { range, text: String::new() })
    }

    pub fn add_document(&mut self, root: &Node) -> Result<Path, YamlError> {
        let path = Path::document(self.documents.len());
        let open = if self.text.ends_with(['\n', '\r']) { "" } else { self.newline() };
        let lines = ["---".to_owned()].into_iter().chain(render::block(root, self.step()));
        let text = lines.fold(open.to_owned(), |text, line| text + &line + self.newline());
        self.edit(&path, Splice { range: self.text.len()..self.text.len(), text })?;
        Ok(path)
    }

    fn remove_document(&mut self, path: &Path) -> Edited {
        while self.unshare(&self.get(path).span(), true)? {}
        let Some(root) = self.documents.get(path.document) else { return Ok(()) };
        let range = self.whole_lines(&(root.lead..root.span.end));
        self.edit(path, Splice { range, text: String::new() })
    }

    /// Keeps the items that stay, with their comments, when the order allows it.
    fn set_items(&mut self, path: &Path, items: &[Node]) -> Edited {
        for (index, item) in items.iter().enumerate() {
            let rest = self.get(path).items().get(index..).unwrap_or_default();
            match rest.iter().position(|old| old == item) {
                Some(skipped) => (0..skipped).try_for_each(|_| self.remove(&path.index(index)))?,
                None if rest.is_empty() => self.push(path, item)?,
                None => self.set(&path.index(index), item)?,
            }
        }
        let surplus = items.len()..self.get(path).items().len();
        surplus.rev().try_for_each(|index| self.remove(&path.index(index)))
    }

    fn put(&mut self, path: &Path, value: &Node) -> Edited {
        let Some((parent_path, step)) = path.split_last() else {
            while self.unshare(&self.get(path).span(), true)? {}
            let root = self.documents.get(path.document).ok_or_else(|| uneditable(path))?;
            return self.edit(path, Splice { range: root.span(), text: render::flow(value) });
        };
        if let (Step::Key(key), []) = (step, self.get(&parent_path).written_entries()) {
            return self.set(&parent_path, &Node::map([(key.as_str(), value.clone())]));
        }
        self.isolate(&parent_path, path)?;
        let parent = self.get(&parent_path).resolved();
        let splice = match step {
            Step::Index(index) => {
                let old = parent.items().get(*index).ok_or_else(|| uneditable(path))?;
                self.replace(parent, old, value)
            }
            Step::Key(name) => {
                let entries = parent.written_entries();
                match (entries.iter().find(|(key, _)| key.text() == Some(name)), entries.last()) {
                    (Some((_, old)), _) => self.replace(parent, old, value),
                    (None, Some((key, last))) if parent.is_flow() => {
                        self.after_flow(key, last, &render::flow_entry(name, value))
                    }
                    _ => self.below(parent, &render::block_entry(name, value, self.step())),
                }
            }
        };
        self.edit(path, splice)
    }

    /// Makes sure that no alias sees a change to the child at `path`.
    fn isolate(&mut self, parent: &Path, path: &Path) -> Edited {
        while self.unshare(&self.get(parent).span(), false)? {}
        // An alias that is itself replaced leaves its anchor alone.
        while !matches!(self.get(path).kind, Kind::Alias(_))
            && self.unshare(&self.get(path).span(), true)?
        {}
        Ok(())
    }

    fn replace(&self, parent: &Node, old: &Node, value: &Node) -> Splice {
        let whole = old.lead..old.span.end;
        let nested = render::is_nested(value);
        let text = match (&old.kind, value.text()) {
            (Kind::Scalar { style: ScalarStyle::DoubleQuoted, .. }, Some(text))
                if !render::is_literal(text) =>
            {
                render::quoted(text)
            }
            _ if parent.is_flow() => render::flow(value),
            _ if !nested => render::inline(value),
            _ if parent.is_list() => {
                let lines = self.lines(&render::block(value, self.step()), self.column(parent) + 2);
                return Splice { range: whole, text: format!(" {}", lines.trim_start()) };
            }
            _ => {
                // A comment after the old value stays on the line of the key.
                let end = line_end(&self.text, old.span.end);
                let comment = self.text.get(old.span.end..end).unwrap_or_default();
                let column = self.column(parent) + self.step();
                let lines = self.lines(&render::block(value, self.step()), column);
                return Splice { range: old.lead..end, text: format!("{comment}{lines}") };
            }
        };
        let before = self.text.get(old.lead..old.span.start).unwrap_or_default();
        let stands_alone =
            parent.is_flow() || (!before.is_empty() && before.trim_matches(' ').is_empty());
        if stands_alone && !old.span.is_empty() {
            Splice { range: old.span.clone(), text }
        } else {
            Splice { range: whole, text: format!(" {text}") }
        }
    }

    /// Adds lines at the end of a block collection.
    fn below(&self, collection: &Node, lines: &[String]) -> Splice {
        let end = line_end(&self.text, collection.span.end);
        Splice { range: end..end, text: self.lines(lines, self.column(collection)) }
    }

    /// Adds to a flow collection, whose last member runs from `first` to `last`.
    fn after_flow(&self, first: &Node, last: &Node, member: &str) -> Splice {
        let start = first.span.start;
        let gap = match self.starts_line(start) {
            true => format!("{}{}", self.newline(), self.before(start)),
            false => " ".to_owned(),
        };
        Splice { range: last.span.end..last.span.end, text: format!(",{gap}{member}") }
    }

    /// Where each entry or item of `parent` is written, and which of them `step` names.
    fn members(&self, parent: &Node, step: &Step) -> Option<(Vec<Range<usize>>, usize)> {
        match step {
            Step::Key(name) => {
                let entries = parent.written_entries();
                let index = entries.iter().position(|(key, _)| key.text() == Some(name))?;
                Some((entries.iter().map(|(k, v)| k.span.start..v.span.end).collect(), index))
            }
            Step::Index(index) => {
                let start = |item: &Node| match self.text.get(item.lead..) {
                    Some(rest) if parent.is_flow() => self.text.len() - rest.trim_start().len(),
                    _ => item.lead.saturating_sub(1),
                };
                Some((parent.items().iter().map(|i| start(i)..i.span.end).collect(), *index))
            }
        }
    }

    fn edit(&mut self, path: &Path, splice: Splice) -> Edited {
        self.splice(&[splice]).map_err(|_| uneditable(path))
    }
}

/// The layout of the text.
impl Yaml {
    /// Each line after a line break and `column` spaces.
    fn lines(&self, lines: &[String], column: usize) -> String {
        let newline = self.newline();
        lines.iter().flat_map(|line| [newline.to_owned(), render::indented(line, column)]).collect()
    }

    /// The lines that `span` touches, and one line break.
    fn whole_lines(&self, span: &Range<usize>) -> Range<usize> {
        let (start, end) = (line_start(&self.text, span.start), line_end(&self.text, span.end));
        match self.text.get(end..).unwrap_or_default() {
            "" => self.text.get(..start).map_or(0, |s| s.trim_end_matches(['\n', '\r']).len())..end,
            rest if rest.starts_with("\r\n") => start..end + 2,
            _ => start..end + 1,
        }
    }

    fn before(&self, offset: usize) -> &str {
        self.text.get(line_start(&self.text, offset)..offset).unwrap_or_default()
    }

    fn starts_line(&self, offset: usize) -> bool {
        self.before(offset).trim().is_empty()
    }

    fn column(&self, collection: &Node) -> usize {
        self.before(collection.span.start).len()
    }

    fn newline(&self) -> &'static str {
        match self.text.get(line_end(&self.text, 0)..).unwrap_or_default().as_bytes() {
            [b'\r', b'\n', ..] => "\r\n",
            [b'\r', ..] => "\r",
            _ => "\n",
        }
    }

    /// By how much the text indents a map within a map.
    fn step(&self) -> usize {
        let steps = self.documents.iter().flat_map(|root| {
            let inner = root.written_entries().iter().map(|(_, value)| value);
            let inner = inner.filter(|value| matches!(value.kind, Kind::Map { flow: false, .. }));
            inner.map(|map| self.column(map).saturating_sub(self.column(root)))
        });
        steps.into_iter().find(|step| *step > 0).unwrap_or(2)
    }
}

fn uneditable(path: &Path) -> YamlError {
    let place = match path.steps.is_empty() {
        true => format!("document {}", path.document + 1),
        false => path.to_string(),
    };
    YamlError::Uneditable { place }
}
