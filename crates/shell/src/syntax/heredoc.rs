//! Here-documents.

use super::{AMBIGUOUS, Piece, Reader, Refusal, Word};

pub struct Awaited {
    index: usize,
    delimiter: String,
    quoted: bool,
    strips_tabs: bool,
}

impl Reader<'_> {
    /// Notes that a body follows this line, and returns the index that it will have.
    pub(super) fn await_heredoc(&mut self, word: &Word<'_>, strips_tabs: bool) -> Result<usize, Refusal> {
        let mut delimiter = String::from(if word.pieces.is_empty() { word.raw } else { "" });
        for piece in &word.pieces {
            match piece {
                Piece::Bare(text) => delimiter += text,
                Piece::Quoted(text) => delimiter += text,
                _ => return Err(AMBIGUOUS),
            }
        }
        if delimiter.is_empty() || word.raw.contains(['$', '\n', '\t']) {
            return Err(AMBIGUOUS);
        }
        let index = self.heredocs.len();
        self.heredocs.push(Word::default());
        self.awaited.push(Awaited { index, delimiter, quoted: word.raw.contains(['\'', '"', '\\']), strips_tabs });
        Ok(index)
    }

    /// Reads the bodies that start here, just after a line break.
    pub(super) fn heredoc_bodies(&mut self) -> Result<(), Refusal> {
        for awaited in std::mem::take(&mut self.awaited) {
            let start = self.at;
            let end = self.skip_body(&awaited)?;
            let raw = self.text.get(start..end).unwrap_or_default();
            let mut pieces = Vec::new();
            if !awaited.quoted {
                let after = std::mem::replace(&mut self.at, start);
                self.up_to(end, |reader| reader.quoted_text(None, &mut pieces))?;
                self.at = after;
            } else {
                pieces.push(Piece::Quoted(raw.into()));
            }
            if awaited.strips_tabs {
                strip_tabs(&mut pieces);
            }
            if let Some(body) = self.heredocs.get_mut(awaited.index) {
                *body = Word { raw, pieces };
            }
        }
        Ok(())
    }

    /// Moves past the closing line, and returns where that line starts.
    fn skip_body(&mut self, awaited: &Awaited) -> Result<usize, Refusal> {
        let delimiter = awaited.delimiter.as_str();
        let mut continued = false;
        for line in self.rest().split_inclusive('\n') {
            let start = self.at;
            self.at += line.len();
            let line = line.strip_suffix('\n').unwrap_or(line);
            let line = if awaited.strips_tabs { line.trim_start_matches('\t') } else { line };
            if line == delimiter {
                return if continued { Err(AMBIGUOUS) } else { Ok(start) };
            }
            // bash joins continued lines before it looks for the delimiter, and in `$(…)` it accepts `EOF)`.
            let joined = line.strip_suffix('\\').filter(|_| !awaited.quoted);
            continued = joined.is_some();
            if joined.is_some_and(|start| delimiter.starts_with(start))
                || (self.in_substitution && line.starts_with(delimiter) && (continued || line.contains(')')))
            {
                return Err(AMBIGUOUS);
            }
        }
        Err("a here-document is not closed")
    }
}

fn strip_tabs(pieces: &mut [Piece<'_>]) {
    let mut at_line_start = true;
    for piece in pieces {
        let Piece::Quoted(text) = piece else {
            at_line_start = false;
            continue;
        };
        text.to_mut().retain(|c| {
            let is_indent = at_line_start && c == '\t';
            at_line_start = is_indent || c == '\n';
            !is_indent
        });
    }
}
