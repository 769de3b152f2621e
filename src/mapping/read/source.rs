//! The text of a mapping file, whichever program saved it.

/// Decoded text with `\n` line ends and with plain blanks and dashes in place of typographic ones.
#[derive(Debug)]
pub struct Source {
    text: String,
    line_starts: Vec<usize>,
}

impl Source {
    pub fn new(text: &str) -> Self {
        let text: String = text.replace("\r\n", "\n").chars().filter_map(plain).collect();
        let text: String = text.split_inclusive('\n').map(without_fence).collect();
        let ends = text.bytes().enumerate().filter(|(_, byte)| *byte == b'\n');
        let line_starts = [0].into_iter().chain(ends.map(|(end, _)| end + 1)).collect();
        Self { text, line_starts }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// The number of the line that holds a byte, from 1.
    pub fn line_number(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|start| *start <= offset)
    }

    /// The number, the offset and the text of the line that holds a byte.
    pub fn line_at(&self, offset: usize) -> (usize, usize, &str) {
        let number = self.line_number(offset);
        let start = self.line_starts.get(number - 1).copied().unwrap_or_default();
        let line = self.text.get(start..).and_then(|rest| rest.lines().next());
        (number, start, line.unwrap_or_default())
    }
}

/// Empties a line that opens or closes a Markdown code block.
fn without_fence(line: &str) -> &str {
    let language = line.trim().strip_prefix("```");
    if language.is_some_and(|name| name.chars().all(char::is_alphabetic)) { "\n" } else { line }
}

/// Undoes what word processors, wikis and chat programs do to pasted text.
fn plain(c: char) -> Option<char> {
    match c {
        '\r' | '\u{2028}' | '\u{2029}' => Some('\n'),
        '\u{a0}' | '\u{2000}'..='\u{200a}' | '\u{202f}' | '\u{3000}' => Some(' '),
        '\u{2010}'..='\u{2015}' | '\u{2212}' => Some('-'),
        '\u{1a}' | '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => None,
        _ => Some(c),
    }
}
