//! Lists, pipelines, simple commands and redirections.

use super::word::ends_word;
use super::{AMBIGUOUS, Assignment, Command, Form, INVALID, Joint, Reader, Redirect, Refusal, Script, name_length};

impl<'a> Reader<'a> {
    pub(super) fn list_to_end(&mut self) -> Result<Script<'a>, Refusal> {
        let script = self.list()?;
        if self.peek().is_some() || !self.awaited.is_empty() { Err(INVALID) } else { Ok(script) }
    }

    /// Reads commands up to the end of the text, or to something that closes a compound command.
    pub(super) fn list(&mut self) -> Result<Script<'a>, Refusal> {
        let mut script = Script::new();
        loop {
            self.skip_lines()?;
            let joint = script.last().map_or(Joint::Then, |command| command.joint);
            if self.at_list_end() {
                return if matches!(joint, Joint::Then | Joint::Background) { Ok(script) } else { Err(INVALID) };
            }
            let negated = joint != Joint::Pipe && self.next_token() == "!" && self.eat("!");
            self.skip_blanks()?;
            let mut command = self.command()?;
            command.negated = negated;
            if self.rest().starts_with("|&") {
                command.redirects.push(Redirect::Descriptor { is_input: false });
            }
            command.joint = self.joint()?;
            script.push(command);
        }
    }

    fn at_list_end(&self) -> bool {
        match self.peek() {
            None | Some(b')') => true,
            Some(b';') => matches!(self.peek_at(1), Some(b';' | b'&')),
            _ => matches!(self.next_token(), "then" | "elif" | "else" | "fi" | "do" | "done" | "esac" | "}"),
        }
    }

    /// The next word as written, if it is short enough to be a reserved one.
    pub(super) fn next_token(&self) -> &'a str {
        let rest = self.rest();
        rest.get(..rest.bytes().take(9).take_while(|byte| !ends_word(*byte)).count()).unwrap_or_default()
    }

    fn joint(&mut self) -> Result<Joint, Refusal> {
        let (joint, length) = match (self.peek(), self.peek_at(1)) {
            (Some(b'&'), Some(b'&')) => (Joint::And, 2),
            (Some(b'|'), Some(b'|')) => (Joint::Or, 2),
            (Some(b'|'), Some(b'&')) => (Joint::Pipe, 2),
            (Some(b'|'), _) => (Joint::Pipe, 1),
            (Some(b'&'), _) => (Joint::Background, 1),
            (Some(b'\n'), _) => (Joint::Then, 0),
            _ if self.at_list_end() => (Joint::Then, 0),
            (Some(b';'), _) => (Joint::Then, 1),
            _ => return Err(INVALID),
        };
        self.at += length;
        Ok(joint)
    }

    /// Skips blanks, escaped line breaks and a comment.
    pub(super) fn skip_blanks(&mut self) -> Result<(), Refusal> {
        loop {
            match self.peek() {
                Some(b' ' | b'\t') => self.at += 1,
                Some(b'\\') if self.peek_at(1) == Some(b'\n') => {
                    // With no blank on either side, it would join two tokens into one.
                    let before = self.at.checked_sub(1).and_then(|at| self.text.as_bytes().get(at).copied());
                    if ![before, self.peek_at(2)].iter().any(|byte| matches!(byte, None | Some(b' ' | b'\t'))) {
                        return Err(AMBIGUOUS);
                    }
                    self.at += 2;
                }
                Some(b'#') => _ = self.take_while(|byte| byte != b'\n'),
                _ => return Ok(()),
            }
        }
    }

    pub(super) fn skip_lines(&mut self) -> Result<(), Refusal> {
        self.skip_blanks()?;
        while self.eat("\n") {
            self.heredoc_bodies()?;
            self.skip_blanks()?;
        }
        Ok(())
    }

    pub(super) fn command(&mut self) -> Result<Command<'a>, Refusal> {
        let start = self.at;
        let compound = self.compound()?;
        let (mut assignments, mut words, mut redirects) = (Vec::new(), Vec::new(), Vec::new());
        let mut end = self.at;
        loop {
            self.skip_blanks()?;
            if self.redirect(&mut redirects)? {
            } else if compound.is_some() || !self.at_word() {
                break;
            } else if words.is_empty()
                && let Some(assignment) = self.assignment()?
            {
                assignments.push(assignment);
            } else {
                words.push(self.word()?);
            }
            end = self.at;
        }
        let form = match (compound, words.as_slice()) {
            _ if end == start => return Err(INVALID),
            (Some(form), _) => form,
            (None, [name]) if self.peek() == Some(b'(') && name.raw.len() == end - start => {
                let function = self.function(name)?;
                end = self.at;
                function
            }
            (None, _) => Form::Simple { assignments, words },
        };
        Ok(Command { span: start..end, form, redirects, negated: false, joint: Joint::Then })
    }

    fn assignment(&mut self) -> Result<Option<Assignment<'a>>, Refusal> {
        let start = self.at;
        let name = self.take(name_length(self.rest()));
        let appends = !name.is_empty() && self.eat("+=");
        if name.is_empty() || !(appends || self.eat("=")) {
            self.at = start;
            return Ok(None);
        }
        let is_array = self.eat("(");
        if appends || is_array {
            self.require_bash()?;
        }
        let mut values = Vec::new();
        if is_array {
            while self.skip_lines().map(|()| !self.eat(")"))? {
                // A subscript is arithmetic.
                if self.peek() == Some(b'[') || !self.at_word() {
                    return Err(AMBIGUOUS);
                }
                values.push(self.word()?);
            }
            if self.at_word() {
                return Err(AMBIGUOUS);
            }
        } else {
            values.push(self.word()?);
        }
        Ok(Some(Assignment { raw: self.since(start), name, values, replaces: !appends && !is_array }))
    }

    /// Reads a redirection, if one starts here.
    fn redirect(&mut self, redirects: &mut Vec<Redirect<'a>>) -> Result<bool, Refusal> {
        const OPERATORS: [&str; 12] = ["&>>", "&>", "<<<", "<<-", "<<", "<>", "<&", "<", ">>", ">|", ">&", ">"];
        let digits = self.rest().bytes().take_while(u8::is_ascii_digit).count();
        match (self.peek_at(digits), self.peek_at(digits + 1)) {
            (Some(b'<' | b'>'), Some(b'(')) => return Ok(false),
            // Only bash takes two digits for a descriptor.
            (Some(b'<' | b'>'), _) if digits > 1 => return Err(AMBIGUOUS),
            (Some(b'<' | b'>'), _) => {}
            (Some(b'&'), Some(b'>')) if digits == 0 => self.require_bash()?,
            _ => return Ok(false),
        }
        let descriptor = self.take(digits);
        let operator = OPERATORS.into_iter().find(|operator| self.eat(operator)).ok_or(INVALID)?;
        let is_input = descriptor == "0" || (descriptor.is_empty() && operator.starts_with('<'));
        self.skip_blanks()?;
        // zsh reads `>! a` as a write to `a`.
        if !self.at_word() || self.peek() == Some(b'!') {
            return Err(INVALID);
        }
        let word = self.word()?;
        redirects.push(match operator {
            "<<" | "<<-" | "<<<" if !is_input => return Err("it puts a here-document on another descriptor"),
            "<<" | "<<-" => Redirect::Heredoc(self.await_heredoc(&word, operator == "<<-")?),
            "<<<" => Redirect::Herestring(word),
            "<" if is_input => Redirect::Read(word),
            // `/dev/stdout` can open again, for writing, a file that was opened for reading.
            "<" | "<>" => Redirect::ReadWrite(word),
            "<&" | ">&" => match word.raw.as_bytes() {
                [b'-' | b'1'..=b'9'] => Redirect::Descriptor { is_input },
                // bash expands the word a second time, and takes a leading `-` for a token of its own.
                [first, ..] if operator == ">&" && word.pieces.is_empty() && !matches!(first, b'-' | b'0'..=b'9') => {
                    Redirect::Write(word)
                }
                _ => return Err("it redirects to a descriptor that cannot be followed"),
            },
            _ => Redirect::Write(word),
        });
        Ok(true)
    }
}
