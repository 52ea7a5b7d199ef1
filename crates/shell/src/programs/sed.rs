//! What a sed script does besides filtering text.

use super::values::Act;

/// A script that is not understood [escapes](Act::Escapes).
pub fn acts(script: &str) -> Vec<Act> {
    let mut reader = Reader { rest: script, acts: Vec::new() };
    while !reader.rest.is_empty() {
        if reader.command().is_none() {
            return vec![Act::Escapes];
        }
    }
    reader.acts
}

struct Reader<'a> {
    rest: &'a str,
    acts: Vec<Act>,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        let next = chars.next();
        self.rest = chars.as_str();
        next
    }

    fn skip(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    fn line(&mut self) -> &'a str {
        self.skip(|c| c != '\n')
    }

    /// Reads one command, or one piece of an address.
    fn command(&mut self) -> Option<()> {
        match self.next()? {
            ' ' | '\t' | '\n' | ';' | '{' | '}' | '!' | '0'..='9' | '$' | ',' | '~' | '+' => {}
            '=' | 'd' | 'D' | 'F' | 'g' | 'G' | 'h' | 'H' | 'l' | 'n' | 'N' | 'p' | 'P' | 'q' | 'Q' | 'x' | 'z' => {}
            start @ ('/' | '\\') => {
                let delimiter = if start == '/' { start } else { self.delimiter()? };
                self.delimited(delimiter, true)?;
                self.skip(|c| matches!(c, 'I' | 'M'));
            }
            '#' => _ = self.line(),
            // GNU ends a label at a blank or `;`, and what follows is read as commands.
            ':' | 'b' | 't' | 'T' => {
                self.skip(|c| c == ' ');
                self.skip(|c| c.is_ascii_alphanumeric() || c == '_');
                if !self.rest.is_empty() && !self.rest.starts_with([';', '\n', '}', ' ']) {
                    return None;
                }
            }
            'a' | 'i' | 'c' => {
                while self.line().bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1 {
                    // Text that goes on in the next `-e` would be taken for commands, and hide some.
                    self.next().filter(|_| !self.rest.is_empty())?;
                }
            }
            'r' | 'R' => {
                let name = self.line().trim_ascii_start();
                self.acts.push(Act::Reads(name.to_owned()));
            }
            'w' | 'W' => {
                let name = self.line().trim_ascii_start();
                self.acts.push(Act::Writes(name.to_owned()));
            }
            command @ ('s' | 'y') => {
                let delimiter = self.delimiter()?;
                self.delimited(delimiter, command == 's')?;
                self.delimited(delimiter, false)?;
                // The flags `e` and `w` are then read as the commands that they resemble.
                self.skip(|c| {
                    command == 's' && matches!(c, 'g' | 'p' | 'i' | 'I' | 'm' | 'M' | '0'..='9' | ' ' | '\t')
                });
            }
            _ => return None,
        }
        Some(())
    }

    fn delimiter(&mut self) -> Option<char> {
        self.next().filter(|c| c.is_ascii_punctuation() && !matches!(c, '\\' | '[' | ']'))
    }

    fn delimited(&mut self, delimiter: char, is_regex: bool) -> Option<()> {
        loop {
            match self.next()? {
                c if c == delimiter => return Some(()),
                '\\' => _ = self.next()?,
                '\n' => return None,
                '[' if is_regex => self.brackets()?,
                _ => {}
            }
        }
    }

    /// In brackets, the delimiter and the backslash are plain characters.
    fn brackets(&mut self) -> Option<()> {
        self.rest = self.rest.strip_prefix('^').unwrap_or(self.rest);
        self.rest = self.rest.strip_prefix(']').unwrap_or(self.rest);
        loop {
            match self.next()? {
                ']' => return Some(()),
                '[' if self.rest.starts_with(':') => {
                    self.next();
                    self.skip(|c| c.is_ascii_lowercase());
                    self.rest = self.rest.strip_prefix(":]")?;
                }
                '[' if self.rest.starts_with(['.', '=']) => return None,
                '\n' => return None,
                _ => {}
            }
        }
    }
}
