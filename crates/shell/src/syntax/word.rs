//! Words: quoting, and everything that starts with `$`.

use super::{AMBIGUOUS, INVALID, Piece, Reader, Refusal, Script, Word, name_length};

const UNCLOSED: Refusal = "a quote is not closed";
const EXPANSION: Refusal = "it uses a form of `${…}` that can run code or set variables";

pub fn ends_word(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b';' | b'&' | b'|' | b'(' | b')' | b'<' | b'>')
}

fn is_bare(byte: u8) -> bool {
    !ends_word(byte) && !matches!(byte, b'\'' | b'"' | b'\\' | b'$' | b'`') && !byte.is_ascii_control()
}

fn expands(bare: &str) -> bool {
    bare.starts_with('=') || bare.bytes().any(|byte| matches!(byte, b'*' | b'?' | b'[' | b'{' | b'~'))
}

impl<'a> Reader<'a> {
    pub(super) fn at_word(&self) -> bool {
        self.peek().is_some_and(|byte| !ends_word(byte)) || self.at_process()
    }

    fn at_process(&self) -> bool {
        matches!(self.peek(), Some(b'<' | b'>')) && self.peek_at(1) == Some(b'(')
    }

    /// Reads a word, which is empty if none starts here.
    pub(super) fn word(&mut self) -> Result<Word<'a>, Refusal> {
        let start = self.at;
        let bare = self.take_while(is_bare);
        if !self.at_word() && !expands(bare) {
            return Ok(Word { raw: bare, pieces: Vec::new() });
        }
        self.at = start;
        let mut pieces = Vec::new();
        while self.at_word() && !self.rest().starts_with("\\\n") {
            match self.peek() {
                Some(b'\'') => {
                    self.at += 1;
                    let length = self.rest().find('\'').ok_or(UNCLOSED)?;
                    pieces.push(Piece::Quoted(self.take(length).into()));
                    self.at += 1;
                }
                Some(b'"') => self.double_quotes(&mut pieces)?,
                Some(b'\\') => pieces.push(self.escaped()?),
                Some(b'$' | b'`') => pieces.push(self.expansion(false)?),
                Some(b'<' | b'>') => pieces.push(Piece::Process(self.substitution()?)),
                Some(byte) if is_bare(byte) => pieces.push(Piece::Bare(self.take_while(is_bare))),
                _ => return Err("it holds a control character, such as a carriage return"),
            }
        }
        let raw = self.since(start);
        // The word must not go on after an escaped line break, and `{name}>` would assign to a variable.
        if (self.rest().starts_with("\\\n") && !matches!(self.peek_at(2), None | Some(b' ' | b'\t')))
            || (raw.starts_with('{') && raw.ends_with('}') && raw != "{}" && matches!(self.peek(), Some(b'<' | b'>')))
        {
            return Err(AMBIGUOUS);
        }
        Ok(Word { raw, pieces })
    }

    fn escaped(&mut self) -> Result<Piece<'a>, Refusal> {
        self.at += 1;
        let length = self.rest().chars().next().ok_or(INVALID)?.len_utf8();
        Ok(Piece::Quoted(self.take(length).into()))
    }

    fn double_quotes(&mut self, pieces: &mut Vec<Piece<'a>>) -> Result<(), Refusal> {
        self.at += 1;
        if self.peek() == Some(b'"') {
            pieces.push(Piece::Quoted("".into()));
        }
        self.quoted_text(Some(b'"'), pieces)?;
        if self.eat("\"") { Ok(()) } else { Err(UNCLOSED) }
    }

    /// Reads the inside of double quotes or of a here-document, up to `closer` or the end.
    pub(super) fn quoted_text(&mut self, closer: Option<u8>, pieces: &mut Vec<Piece<'a>>) -> Result<(), Refusal> {
        while let Some(byte) = self.peek().filter(|byte| Some(*byte) != closer) {
            let start = self.at;
            match (byte, self.peek_at(1)) {
                (b'\\', Some(b'\n')) => {
                    self.at += 2;
                    pieces.push(Piece::Quoted("".into()));
                }
                (b'\\', Some(next)) if matches!(next, b'$' | b'`' | b'\\') || Some(next) == closer => {
                    pieces.push(self.escaped()?);
                }
                (b'$' | b'`', _) => pieces.push(self.expansion(true)?),
                _ => {
                    self.at += usize::from(byte == b'\\');
                    self.take_while(|byte| !matches!(byte, b'\\' | b'$' | b'`') && Some(byte) != closer);
                    pieces.push(Piece::Quoted(self.since(start).into()));
                }
            }
        }
        Ok(())
    }

    /// Reads what starts with `$` or a backtick.
    fn expansion(&mut self, quoted: bool) -> Result<Piece<'a>, Refusal> {
        if self.peek() == Some(b'`') {
            return Ok(Piece::Substitution { script: self.backticks()?, quoted });
        }
        if self.eat("$((") {
            let expression = self.nested(|reader| reader.arithmetic("))"))?;
            self.at += 2;
            return Ok(Piece::Arithmetic(expression));
        }
        if self.peek_at(1) == Some(b'(') {
            return Ok(Piece::Substitution { script: self.substitution()?, quoted });
        }
        self.at += 1;
        match (self.peek(), self.peek_at(1)) {
            (Some(b'{'), _) => self.nested(|reader| reader.braced(quoted)),
            (Some(b'\''), _) if !quoted => self.escape_string(),
            (Some(b'"'), _) if !quoted => Err("it holds text that the shell would translate"),
            (Some(b'['), _) | (Some(b'\\'), Some(b'\n')) => Err(AMBIGUOUS),
            // Brace expansion would join this `$` to what follows the braces.
            (Some(b',' | b'}'), _) if !quoted => Err(AMBIGUOUS),
            // zsh's flags, as in `$=name`.
            (Some(b'=' | b'~' | b'^' | b'+'), Some(b'A'..=b'Z' | b'a'..=b'z' | b'_')) => Err(AMBIGUOUS),
            _ => match self.parameter_name() {
                "" => Ok(Piece::Quoted("$".into())),
                _ if self.rest().starts_with("\\\n") && self.peek_at(2) != Some(b' ') => Err(AMBIGUOUS),
                // zsh takes this for a subscript.
                name if self.peek() == Some(b'[') => {
                    Ok(Piece::Derived { name, operand: Vec::new(), quoted, operator: "" })
                }
                name => Ok(Piece::Variable { name, quoted }),
            },
        }
    }

    fn parameter_name(&mut self) -> &'a str {
        match self.peek() {
            Some(b'0'..=b'9' | b'@' | b'*' | b'#' | b'?' | b'$' | b'!' | b'-') => self.take(1),
            _ => self.take(name_length(self.rest())),
        }
    }

    /// Reads `{…}` after a `$`.
    fn braced(&mut self, mut quoted: bool) -> Result<Piece<'a>, Refusal> {
        self.at += 1;
        let is_length = self.peek_at(1) != Some(b'}') && self.eat("#");
        let name = self.parameter_name();
        if name.is_empty() || (name == "!" && self.peek() != Some(b'}')) {
            return Err(EXPANSION);
        }
        let is_element = self.eat("[");
        if is_element {
            // `"${a[@]}"` is several words in spite of its quotes.
            quoted &= self.take_while(|byte| matches!(byte, b'0'..=b'9' | b'@' | b'*')) != "@";
            if !self.eat("]") {
                return Err(EXPANSION);
            }
        }
        if self.eat("}") {
            return Ok(match (is_length, is_element, name) {
                (true, ..) | (_, _, "PIPESTATUS") => Piece::Arithmetic(Vec::new()),
                (_, true, _) => Piece::Derived { name, operand: Vec::new(), quoted, operator: "" },
                _ => Piece::Variable { name, quoted },
            });
        }
        let mut operand = Vec::new();
        let operators = [":-", ":+", ":?", "-", "+", "?", "##", "#", "%%", "%", "/", "^", ","];
        let operator = operators.into_iter().find(|operator| self.eat(operator)).unwrap_or_default();
        if !operator.is_empty() {
            let start = self.at;
            self.operand(&mut operand)?;
            quoted &= !self.since(start).contains('@');
        } else if self.eat(":") {
            self.take_while(|byte| matches!(byte, b'0'..=b'9' | b':' | b' ' | b'-'));
        }
        if self.eat("}") { Ok(Piece::Derived { name, operand, quoted, operator }) } else { Err(EXPANSION) }
    }

    /// Reads the operand of `${name:-…}` and the like. What single quotes and brackets mean there depends on the
    /// operator, the shell and the quotes outside, so they are refused.
    fn operand(&mut self, pieces: &mut Vec<Piece<'a>>) -> Result<(), Refusal> {
        loop {
            match self.peek() {
                Some(b'}') => return Ok(()),
                Some(b'"') => {
                    let start = self.at;
                    self.double_quotes(pieces)?;
                    if self.since(start).contains(['\\', '\'']) {
                        return Err(AMBIGUOUS);
                    }
                }
                Some(b'\\') if self.peek_at(1) != Some(b'\n') => pieces.push(self.escaped()?),
                Some(b'$') => pieces.push(self.expansion(true)?),
                None | Some(b'\'' | b'`' | b'{' | b'(' | b'\\' | b'\n') => return Err(AMBIGUOUS),
                _ => pieces.push(Piece::Bare(self.take_while(|byte| !b"}\"\\$'`{(\n".contains(&byte)))),
            }
        }
    }

    /// Reads `'…'` after a `$`.
    fn escape_string(&mut self) -> Result<Piece<'a>, Refusal> {
        self.require_bash()?;
        self.at += 1;
        let mut text = String::new();
        loop {
            text += self.take_while(|byte| !matches!(byte, b'\'' | b'\\'));
            if self.eat("'") {
                return Ok(Piece::Quoted(text.into()));
            }
            let code = self.peek_at(1).ok_or(UNCLOSED)?;
            self.at += if code.is_ascii_digit() { 1 } else { 2 };
            text.push(match code {
                b'n' => '\n',
                b't' => '\t',
                b'r' => '\r',
                b'e' | b'E' => '\x1b',
                b'\\' | b'\'' | b'"' => char::from(code),
                b'x' => self.character_code(16, 2)?,
                b'0'..=b'7' => self.character_code(8, 3)?,
                _ => return Err("it holds an escape that is not analysed"),
            });
        }
    }

    fn character_code(&mut self, radix: u32, most: usize) -> Result<char, Refusal> {
        let digits = self.take(self.rest().chars().take(most).take_while(|c| c.is_digit(radix)).count());
        match u8::from_str_radix(digits, radix) {
            Ok(code @ 1..=127) => Ok(char::from(code)),
            _ => Err("it holds bytes that are not text"),
        }
    }

    /// Reads `$(…)`, `<(…)` or `>(…)`.
    fn substitution(&mut self) -> Result<Script<'a>, Refusal> {
        self.apart(|reader| {
            let keywords = &mut reader.keywords()?;
            reader.keyword(keywords)?;
            reader.block(keywords)
        })
    }

    fn backticks(&mut self) -> Result<Script<'a>, Refusal> {
        self.at += 1;
        let (inside, _) = self.rest().split_once('`').ok_or(UNCLOSED)?;
        if inside.contains('\\') {
            return Err("it has a backslash between backticks");
        }
        let script = self.apart(|reader| reader.up_to(reader.at + inside.len(), Self::list_to_end))?;
        self.at += 1;
        Ok(script)
    }

    /// Reads a script inside a word. No here-document may cross its edge.
    fn apart(&mut self, read: impl FnOnce(&mut Self) -> Result<Script<'a>, Refusal>) -> Result<Script<'a>, Refusal> {
        let start = self.at;
        let outer = (std::mem::take(&mut self.awaited), std::mem::replace(&mut self.in_substitution, true));
        let script = self.nested(read)?;
        if !self.awaited.is_empty() || (!outer.0.is_empty() && self.since(start).contains('\n')) {
            return Err(AMBIGUOUS);
        }
        (self.awaited, self.in_substitution) = outer;
        Ok(script)
    }

    /// Reads an arithmetic expression, and stops before `closer`.
    pub(super) fn arithmetic(&mut self, closer: &str) -> Result<Vec<Piece<'a>>, Refusal> {
        let (mut pieces, mut open, mut start) = (Vec::new(), 0_usize, self.at);
        loop {
            match self.peek() {
                _ if open == 0 && self.rest().starts_with(closer) => {
                    pieces.push(Piece::Bare(self.since(start)));
                    return Ok(pieces);
                }
                Some(b'$') => {
                    pieces.push(Piece::Bare(self.since(start)));
                    pieces.push(self.expansion(true)?);
                    start = self.at;
                    continue;
                }
                Some(b'(') => open += 1,
                Some(b')') if open > 0 => open -= 1,
                Some(byte) if byte.is_ascii_alphanumeric() || b" \t_+-*/%<>=!&|^~?:,".contains(&byte) => {}
                _ => return Err("it holds arithmetic that is not analysed"),
            }
            self.at += 1;
        }
    }
}
